"""How a release reaches a server: in a target's dialect, or through someone's `release` method."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any, NamedTuple, Protocol

import orjson

from llmrix_core.errors import LLMRixError
from llmrix_core.kvcache.diff import Cut
from llmrix_core.kvcache.session import Session, owner_at
from llmrix_core.providers.dialects import ReleaseCall
from llmrix_core.providers.target import Target
from llmrix_core.runtime.base import Runtime, read_body
from llmrix_core.state.contract import Chain
from llmrix_core.types.releases import Outcome
from llmrix_core.wire.json import encode

logger = logging.getLogger("llmrix")

_PAUSE_AFTER_404 = 300.0
_MAX_REPLY_BYTES = 2**20


class SentWindow(NamedTuple):
    """A window as it went out. It stays in this process, and only where a release needs it."""

    model: str
    messages_json: bytes
    tools_json: bytes | None


class ManualRelease(NamedTuple):
    """A release that a caller asks for, and no tracker has found."""

    target: Target
    call: ReleaseCall
    window: SentWindow
    cut: Cut


class Result(NamedTuple):
    outcome: Outcome
    blocks: int | None = None


@dataclass(slots=True, repr=False)
class Stale:
    """The part of a chain to release. `window` is `None` if this process has no current copy."""

    session: Session
    chain: Chain
    cut: Cut
    window: SentWindow | None
    session_ended: bool


class Releaser(Protocol):
    """`release` never raises for a server's fault, and returns by its deadline."""

    def needs_window(self, target: str, owner: str) -> bool: ...

    def scope(self, stale: Stale) -> object:
        """Equal for the chains of an ended session that one call releases together."""

    async def release(self, runtime: Runtime, stale: Stale, deadline: float) -> Result: ...


class TargetReleaser:
    """Releases on the target that holds the chain, with that target's own credentials."""

    def __init__(self, targets: Mapping[str, Target]) -> None:
        self._targets = targets
        self._paused_until: dict[str, float] = {}

    def needs_window(self, target: str, owner: str) -> bool:
        return bool(owner) and self._targets[target].provider.dialect.keeps_windows

    def scope(self, stale: Stale) -> object:
        call = self._call_for(stale)
        if isinstance(call, ReleaseCall) and not call.with_window:
            return stale.chain.target, encode(call.body)
        return stale.chain.id

    async def release(self, runtime: Runtime, stale: Stale, deadline: float) -> Result:
        call = self._call_for(stale)
        if not isinstance(call, ReleaseCall):
            return Result(call)
        if call.with_window and stale.window is None:
            return Result("stale")
        target = self._targets[stale.chain.target]
        return await self.send(runtime, target, call, stale.window, stale.cut, deadline)

    async def send(
        self,
        runtime: Runtime,
        target: Target,
        call: ReleaseCall,
        window: SentWindow | None,
        cut: Cut,
        deadline: float,
    ) -> Result:
        if self._is_paused(target):
            return Result("unsupported")
        body = {**call.body, **(_window_fields(window, cut) if call.with_window and window else {})}
        try:
            # The deadline is the only bound, so a connection that hangs counts as a timeout.
            request = target.server.request(call.path, encode(body), 3600, at_root=call.at_root)
            response = await runtime.open(request, deadline)
            try:
                answer = await read_body(response, deadline, _MAX_REPLY_BYTES)
            finally:
                await response.close()
        except TimeoutError:
            logger.warning("A cache release on %s timed out", target.id)
            return Result("timeout")
        except LLMRixError as error:
            logger.warning("A cache release on %s failed: %s", target.id, error.message)
            return Result("failed")
        return self._result(target, call, response.status, answer)

    def _call_for(self, stale: Stale) -> ReleaseCall | Outcome:
        # A shared store may name a target that this worker's configuration no longer has.
        if (target := self._targets.get(stale.chain.target)) is None:
            return "unsupported" if stale.chain.owner else "untagged"
        owner = owner_at(target.server, stale.session.tenant, stale.session, stale.chain.owner)
        dialect = target.provider.dialect
        call = dialect.on_end(owner) if stale.session_ended else dialect.on_rewrite(owner)
        if call == "unsupported" or self._is_paused(target):
            return "unsupported"
        return call if stale.chain.owner else "untagged"

    def _is_paused(self, target: Target) -> bool:
        return self._paused_until.get(target.id, 0) > monotonic()

    def _result(self, target: Target, call: ReleaseCall, status: int, answer: bytes) -> Result:
        if status in (404, 405):
            if target.id not in self._paused_until:
                logger.warning(
                    "%s has no %s, so its cache is not released. On vLLM, use provider 'vllm' and "
                    "add the LLMRix plugin to the server: see docs/vllm-plugin.md",
                    target.id,
                    call.path,
                )
            self._paused_until[target.id] = monotonic() + _PAUSE_AFTER_404
            return Result("unsupported")
        if not 200 <= status < 300:
            logger.warning("A cache release on %s failed: HTTP %d", target.id, status)
            return Result("failed")
        try:
            blocks = int(orjson.loads(answer)["block_released"]) if call.confirms else None
        except (LookupError, TypeError, ValueError):
            blocks = None
        if blocks is None:
            return Result("requested")
        return Result("released" if blocks else "nothing-held", blocks)


def _window_fields(window: SentWindow, cut: Cut) -> dict[str, Any]:
    fields = {
        "model": window.model,
        "messages": orjson.Fragment(window.messages_json),
        "messages_released_index": cut.message_index,
    }
    # The server finds the blocks by rendering the old prompt, which the tools are part of.
    if window.tools_json is not None:
        fields["tools"] = orjson.Fragment(window.tools_json)
    if cut.tool_index is not None:
        fields["tools_released_index"] = cut.tool_index
    return fields


class SupportsRelease(Protocol):
    """Anything with the `release` method of `InferenceAffinityModel`. It may be `async`."""

    @property
    def release(self) -> Callable[..., Any]: ...


class ModelReleaser:
    """Releases through a model's own method, under the session's id as it was given."""

    def __init__(self, model: SupportsRelease) -> None:
        self._model = model

    def needs_window(self, target: str, owner: str) -> bool:
        return True

    def scope(self, stale: Stale) -> object:
        return stale.chain.id

    async def release(self, runtime: Runtime, stale: Stale, deadline: float) -> Result:
        if stale.window is None:
            return Result("stale")
        method = self._model.release
        if not runtime.blocking:
            method = getattr(self._model, "arelease", method)
        arguments = stale.session.id, orjson.loads(stale.window.messages_json)
        keywords = {
            "messages_released_index": stale.cut.message_index,
            "tools": orjson.loads(stale.window.tools_json or b"null"),
            "tools_released_index": stale.cut.tool_index,
        }

        def call_on_thread() -> Any:
            result = method(*arguments, **keywords)
            return asyncio.run(result) if inspect.iscoroutine(result) else result

        try:
            if inspect.iscoroutinefunction(method) and not runtime.blocking:
                done = await asyncio.wait_for(
                    method(*arguments, **keywords), deadline - monotonic()
                )
            else:
                done = await runtime.offload(call_on_thread, deadline)
        except Exception as error:
            logger.warning("A cache release failed with %s", type(error).__name__)
            return Result("timeout" if isinstance(error, TimeoutError) else "failed")
        return Result("failed" if done is False else "released")
