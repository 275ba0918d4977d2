"""One exchange with one target: send, read under the deadlines, and close."""

from collections.abc import Mapping
from contextlib import suppress
from time import monotonic
from typing import Generic

from llmrix_core.config.schema import Execution
from llmrix_core.engine.operation import Operation, R, Reader
from llmrix_core.errors import (
    IncompleteStreamError,
    LLMRixError,
    ModelConnectionError,
    ModelTimeoutError,
)
from llmrix_core.providers.target import Target
from llmrix_core.runtime.base import Response, Runtime
from llmrix_core.state.contract import Seat, Verdict
from llmrix_core.wire import failures

_MAX_ERROR_BYTES = 2**20
# The status has said that the attempt failed. Its reason is not worth a long wait.
_WAIT_FOR_ERROR_BODY = 2.0


class Attempt(Generic[R]):
    """`latency` is the time to the first output, once there is some. `expired` names the setting
    whose deadline passed, if one did, and `waited` is how long the target had been silent by then.
    `answerer` is the target's id, or that of the one behind it if it is a gateway.
    """

    def __init__(
        self,
        operation: Operation[R],
        target: Target,
        seat: Seat,
        verdict: Verdict,
        lease: str,
        number: int,
        execution: Execution,
        call_deadline: float,
    ) -> None:
        self.target, self.verdict, self.lease, self.number = target, verdict, lease, number
        self.seat, self.answerer = seat, target.id
        self.started = monotonic()
        self.latency: float | None = None
        self.expired: str | None = None
        self.waited = 0.0
        self.response: Response | None = None
        self._operation, self._execution, self._call_deadline = operation, execution, call_deadline
        self._sent_headers: Mapping[str, str] = {}

    async def send(self, runtime: Runtime, body: bytes, headers: Mapping[str, str]) -> bool:
        """Wait for the first output. Returns whether more may follow."""
        operation, execution = self._operation, self._execution
        setting, allowed = "attempt_timeout", execution.attempt_timeout
        if operation.streams and (execution.first_token_timeout or allowed) < allowed:
            setting, allowed = "first_token_timeout", execution.first_token_timeout or allowed
        sent_at = self._waiting_since = monotonic()
        deadline = min(sent_at + allowed, self._call_deadline)
        try:
            request = self.target.server.request(
                operation.path,
                body,
                execution.connect_timeout,
                headers=headers,
                item=operation.item,
            )
            self._sent_headers = request.headers
            response = self.response = await runtime.open(request, deadline)
            if not 200 <= response.status < 300:
                raise await _failure(self.target, response, deadline)
            self.reader: Reader[R] = operation.reader(response, execution.max_response_bytes)
            more = await self.reader.advance(deadline)
        except (TimeoutError, LLMRixError) as error:
            raise self._explained(error, setting, deadline) from None
        self.latency = monotonic() - sent_at
        return more

    async def advance(self) -> bool:
        """Wait for further output. Time that the caller spends between reads is not idle time."""
        now = self._waiting_since = monotonic()
        deadline = min(now + self._execution.stream_idle_timeout, self._call_deadline)
        try:
            return await self.reader.advance(deadline)
        except ModelConnectionError as error:
            cut = IncompleteStreamError(f"the stream was cut off: {error.message}")
            raise self._explained(cut, "", deadline) from None
        except (TimeoutError, LLMRixError) as error:
            raise self._explained(error, "stream_idle_timeout", deadline) from None

    def _explained(self, error: Exception, setting: str, deadline: float) -> LLMRixError:
        if not isinstance(error, LLMRixError):
            self.waited = monotonic() - self._waiting_since
            self.expired = "timeout" if deadline >= self._call_deadline else setting
            seconds = getattr(self._execution, self.expired)
            name = self.expired.replace("_", "-")
            error = ModelTimeoutError(f"timed out after {seconds:g} s (execution.{name})")
        elif error.is_relayed:
            return error  # The gateway has judged it, and made it safe.
        elif error.status is not None:
            secrets = self.target.server.secrets(self._sent_headers)
            failures.make_safe(error, secrets, self._operation.texts())
        error = self._operation.judge(error, self.response)
        error.target = self.target.id
        return error


async def _failure(target: Target, response: Response, deadline: float) -> LLMRixError:
    body, deadline = bytearray(), min(deadline, monotonic() + _WAIT_FOR_ERROR_BODY)
    with suppress(TimeoutError, ModelConnectionError):
        while len(body) < _MAX_ERROR_BYTES and (piece := await response.read(deadline)):
            body += piece
    read = target.relay.failure if target.relay else failures.from_response
    return read(response.status, response.headers, bytes(body))
