"""One short request to a gateway. It is no call: it has no events, and counts against nothing."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Generic

from llmrix_core import errors
from llmrix_core.config.schema import Execution
from llmrix_core.providers import relayed
from llmrix_core.providers.target import Target
from llmrix_core.runtime.base import Runtime, T, read_body
from llmrix_core.wire import failures
from llmrix_core.wire.json import WRONG_SHAPE, decode


@dataclass(frozen=True, slots=True, repr=False)
class Question(Generic[T]):
    """`read` turns the reply's JSON into the answer. `seconds` bounds each gateway's turn."""

    path: str
    read: Callable[[Any], T]
    execution: Execution
    seconds: float
    body: bytes | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    async def put(self, runtime: Runtime, target: Target) -> T:
        try:
            return await self._exchange(runtime, target)
        except TimeoutError:
            error: errors.LLMRixError
            error = errors.ModelTimeoutError(f"the gateway said nothing for {self.seconds:g} s")
        except errors.LLMRixError as failure:
            error = failure
        if not error.is_relayed:
            error.target = target.id
        error.__context__ = None  # A library's own exception may hold the request's headers.
        raise error

    async def put_to_any(self, runtime: Runtime, replicas: Iterable[Target]) -> T:
        """The first answer. If there is none, an error that waiting will not mend comes first."""
        failed: list[errors.LLMRixError] = []
        for target in replicas:
            try:
                return await self.put(runtime, target)
            except errors.LLMRixError as error:
                if error.is_relayed:
                    raise
                failed.append(error)
        raise min(failed, key=lambda error: error.retryable)

    async def _exchange(self, runtime: Runtime, target: Target) -> T:
        runtime.load()
        is_health, deadline = self.path == "/health", monotonic() + self.seconds
        request = target.server.request(
            self.path,
            self.body,
            self.execution.connect_timeout,
            headers=self.headers,
            at_root=is_health,
        )
        response = await runtime.open(request, deadline)
        try:
            body = await read_body(response, deadline, self.execution.max_response_bytes)
        finally:
            await response.close()
        says_down = is_health and body.startswith(b'{"status"')
        if response.status != 200 and not says_down:
            error = relayed.from_response(response.status, response.headers, body)
            if error.status is not None and not error.is_relayed:
                failures.make_safe(error, target.server.secrets(request.headers), ())
            raise error
        try:
            return self.read(decode(body))
        except (errors.ModelUnavailableError, *WRONG_SHAPE):
            raise errors.ConfigurationError(
                f"the reply to {self.path} is not an LLMRix gateway's. Check the URL; for any "
                "other server, use Router.for_model"
            ) from None
