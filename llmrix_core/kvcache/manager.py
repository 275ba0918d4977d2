"""The public face of cache tracking, for calls that do not go through a router's engine."""

import weakref
from collections import deque
from time import monotonic

from llmrix_core.config.loading import validate
from llmrix_core.config.schema import Execution, State
from llmrix_core.errors import ConfigurationError, InvalidRequestError
from llmrix_core.events import CacheReleased, EventBus
from llmrix_core.kvcache.releasers import ModelReleaser, SupportsRelease
from llmrix_core.kvcache.session import Session, session_of
from llmrix_core.kvcache.tracker import Tracker, Turn
from llmrix_core.kvcache.window import Window
from llmrix_core.runtime.asynchronous import AsyncRuntime
from llmrix_core.runtime.base import Runtime, drive
from llmrix_core.runtime.blocking import BlockingRuntime
from llmrix_core.state.memory import MemoryStore
from llmrix_core.types.hints import Lane
from llmrix_core.types.messages import Messages, Tools
from llmrix_core.types.releases import Release
from llmrix_core.wire.prompt import read_prompt

_RELEASES_KEPT = 256


class KVCacheManager:
    """Releases the part of a conversation's KV cache that its newest window no longer starts with.

    A router has one already, as `router.cache`, and feeds it every call. Alone, it works over any
    object with `release`:

        manager = KVCacheManager(model)
        manager.observe("t1", messages, tools)      # before each call to the model
        manager.end_session("t1")

    A release that fails is reported and never raised, and one that hangs is given up after
    `release_timeout` seconds. The other arguments bound what is remembered.
    """

    def __init__(
        self,
        model: SupportsRelease,
        *,
        release_timeout: float = 1,
        max_sessions: int = 100_000,
        max_window_bytes: int = 128 * 2**20,
        session_ttl: float = 3600,
    ) -> None:
        if not callable(getattr(model, "release", None)):
            raise ConfigurationError(
                "expected an object with a release method. A router's own manager is router.cache"
            )
        bounds = {"max_sessions": max_sessions, "max_window_bytes": max_window_bytes}
        state = validate(State, {"session_ttl": session_ttl, "local": bounds})
        execution = validate(Execution, {"release_timeout": release_timeout})
        bus = EventBus()
        tracker = Tracker(MemoryStore(state, ()), ModelReleaser(model), bus, state)
        self._wire(tracker, bus, (BlockingRuntime(), AsyncRuntime()), execution.release_timeout)

    def _wire(
        self, tracker: Tracker, bus: EventBus, runtimes: tuple[Runtime, Runtime], timeout: float
    ) -> None:
        self._tracker, self._bus, self._timeout = tracker, bus, timeout
        self._blocking, self._async = runtimes
        self._releases = self.watch()

    @property
    def releases(self) -> list[Release]:
        """The latest 256 releases, oldest first."""
        return list(self._releases.copy())

    def watch(self) -> deque[Release]:
        """A log that receives each release from now on, for as long as you keep it."""
        log = deque[Release](maxlen=_RELEASES_KEPT)
        weak_log = weakref.ref(log)

        def note(event: CacheReleased) -> None:
            if (kept := weak_log()) is not None:
                kept.append(event.release)

        weakref.finalize(log, self._bus.on(CacheReleased, note))
        return log

    def observe(
        self,
        session_id: str,
        messages: str | Messages,
        tools: Tools | None = None,
        *,
        tenant: str | None = None,
        chain: str | Lane | None = None,
    ) -> Release | None:
        """Note the window that is about to be sent, and release what it makes stale."""
        return drive(self._observe(self._blocking, session_id, messages, tools, tenant, chain))

    async def aobserve(
        self,
        session_id: str,
        messages: str | Messages,
        tools: Tools | None = None,
        *,
        tenant: str | None = None,
        chain: str | Lane | None = None,
    ) -> Release | None:
        """The async twin of `observe`."""
        return await self._observe(self._async, session_id, messages, tools, tenant, chain)

    def end_session(self, session_id: str, *, tenant: str | None = None) -> list[Release]:
        """Release all that a session holds, and forget it."""
        return drive(self._end(self._blocking, required_session(session_id, tenant)))

    async def aend_session(self, session_id: str, *, tenant: str | None = None) -> list[Release]:
        """The async twin of `end_session`."""
        return await self._end(self._async, required_session(session_id, tenant))

    async def _observe(
        self,
        runtime: Runtime,
        session_id: str,
        messages: str | Messages,
        tools: Tools | None,
        tenant: str | None,
        chain: str | Lane | None,
    ) -> Release | None:
        turn, release = await self._begin(runtime, session_id, messages, tools, tenant, chain)
        await self._tracker.remember(runtime, turn, None, self._timeout)
        return release

    async def _begin(
        self,
        runtime: Runtime,
        session_id: str,
        messages: str | Messages,
        tools: Tools | None,
        tenant: str | None,
        chain: str | Lane | None,
    ) -> tuple[Turn, Release | None]:
        session, prompt = required_session(session_id, tenant), read_prompt(messages, tools)
        window = Window(prompt.messages, prompt.encoded_tools, session.seed)
        chains = await self._tracker.store.chains(runtime, session.key)
        turn = self._tracker.begin(session, chains, window, chain)
        turn.owner = ""  # The caller sends the request, so it carries no owner of ours.
        return turn, await self._tracker.release(runtime, turn, monotonic() + self._timeout)

    async def _end(self, runtime: Runtime, session: Session) -> list[Release]:
        return await self._tracker.end(runtime, session, self._timeout)


def required_session(session_id: str, tenant: str | None) -> Session:
    if (session := session_of(session_id, tenant)) is None:
        raise InvalidRequestError("session_id must not be empty")
    return session
