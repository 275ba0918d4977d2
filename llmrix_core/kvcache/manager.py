"""The public face of cache tracking, for calls that do not go through a router's engine."""

import weakref
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any, Self

from llmrix_core.config.loading import validate
from llmrix_core.config.schema import Execution, State
from llmrix_core.errors import ConfigurationError, InvalidRequestError
from llmrix_core.events import CacheReleased, Event, EventBus
from llmrix_core.kvcache.releasers import ModelReleaser, Releaser, SupportsRelease
from llmrix_core.kvcache.session import Session, owner_at, session_of
from llmrix_core.kvcache.tracker import Tracker, Turn, name_hash
from llmrix_core.kvcache.window import Window
from llmrix_core.providers.target import Target
from llmrix_core.runtime.asynchronous import AsyncRuntime
from llmrix_core.runtime.base import Runtime, drive
from llmrix_core.runtime.blocking import BlockingRuntime
from llmrix_core.state.contract import SessionUpdate
from llmrix_core.state.memory import MemoryStore
from llmrix_core.types.hints import Lane
from llmrix_core.types.messages import Messages, Tools
from llmrix_core.types.releases import Release
from llmrix_core.wire.prompt import read_prompt

_RELEASES_KEPT = 256


@dataclass(frozen=True, slots=True)
class Binding:
    """Ties another library's model to one session on one target.

    `fields` go into the body of each of its requests, so that the server knows their owner.
    """

    session_id: str
    tenant: str | None
    target: str
    model: str
    owner: str
    fields: Mapping[str, Any]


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
        releaser, bus = ModelReleaser(model), EventBus()
        tracker = Tracker(MemoryStore(state, ()), releaser, bus, state)
        runtimes = BlockingRuntime(), AsyncRuntime()
        self._wire(tracker, tracker, bus, runtimes, execution.release_timeout, {})

    @classmethod
    def _of_router(
        cls,
        tracker: Tracker,
        releaser: Releaser,
        bus: EventBus,
        runtimes: tuple[Runtime, Runtime],
        state: State,
        timeout: float,
        targets: Mapping[str, Target],
    ) -> Self:
        # Untagged calls release nothing, so watching them is worth no trip to a shared store.
        untagged = Tracker(MemoryStore(state, ()), releaser, bus, state)
        manager = cls.__new__(cls)
        manager._wire(tracker, untagged, bus, runtimes, timeout, targets)
        return manager

    def _wire(
        self,
        tracker: Tracker,
        untagged: Tracker,
        bus: EventBus,
        runtimes: tuple[Runtime, Runtime],
        timeout: float,
        targets: Mapping[str, Target],
    ) -> None:
        self._tracker, self._untagged, self._bus = tracker, untagged, bus
        self._blocking, self._async = runtimes
        self._timeout, self._targets = timeout, targets
        self._releases = self.watch()

    @property
    def releases(self) -> list[Release]:
        """The latest 256 releases, oldest first."""
        return list(self._releases.copy())

    def watch(self) -> deque[Release]:
        """A log that receives each release from now on, for as long as you keep it."""
        log = deque[Release](maxlen=_RELEASES_KEPT)
        weak_log = weakref.ref(log)

        def note(event: Event) -> None:
            if type(event) is CacheReleased and (kept := weak_log()) is not None:
                kept.append(event.release)

        weakref.finalize(log, self._bus.subscribe(note))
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
        return drive(self._end(self._blocking, session_id, tenant))

    async def aend_session(self, session_id: str, *, tenant: str | None = None) -> list[Release]:
        """The async twin of `end_session`."""
        return await self._end(self._async, session_id, tenant)

    def bind(
        self,
        session_id: str,
        *,
        base_url: str | None = None,
        model: str | None = None,
        tenant: str | None = None,
        name: str = "",
    ) -> Binding:
        """Find the router's target that another library's model calls, and name its owner."""
        found = [
            target
            for target in self._targets.values()
            if "chat" in target.capabilities
            and (base_url is None or target.server.is_at(base_url))
            and model in (None, target.model.name)
        ]
        if not found or len({(t.server.base_url, t.model.name) for t in found}) > 1:
            raise ConfigurationError(
                "the model's base URL and name must be those of exactly one of the router's "
                f"chat targets: {', '.join(self._targets) or '(none)'}"
            )
        target, session = found[0], _session(session_id, tenant)
        owner_id = name_hash(session, f"bound:{name}")
        fields = _owner_fields(target, session, owner_id)
        return Binding(session.id, tenant, target.id, target.model.name, owner_id, fields)

    def start_turn(
        self,
        caller: Binding | str,
        messages: str | Messages,
        tools: Tools | None = None,
        *,
        tenant: str | None = None,
        chain: str | Lane | None = None,
    ) -> Turn:
        """Like `observe`, for a caller that will see the reply and pass it to `finish_turn`.

        Replies tell a trimmed conversation from a side call far more surely than windows alone.
        Given a session's id in place of a `Binding`, a router reports rewrites as `untagged`,
        and does no I/O.
        """
        return drive(self._start(self._blocking, caller, messages, tools, tenant, chain))[0]

    async def astart_turn(
        self,
        caller: Binding | str,
        messages: str | Messages,
        tools: Tools | None = None,
        *,
        tenant: str | None = None,
        chain: str | Lane | None = None,
    ) -> Turn:
        """The async twin of `start_turn`."""
        return (await self._start(self._async, caller, messages, tools, tenant, chain))[0]

    def label_turn(self, turn: Turn) -> dict[str, Any]:
        """Make a bound turn's chain its owner, and return the fields to send for the binding's.

        Under a binding's one owner, vLLM takes a side call for a rewrite of the conversation.
        """
        turn.owner = turn.chain_id
        return _owner_fields(self._targets[turn.target], turn.session, turn.owner)

    def finish_turn(self, turn: Turn, reply: Mapping[str, Any]) -> None:
        """Record a turn that the server answered. `reply` is the assistant's message."""
        drive(self._finish(self._blocking, turn, reply))

    async def afinish_turn(self, turn: Turn, reply: Mapping[str, Any]) -> None:
        """The async twin of `finish_turn`."""
        await self._finish(self._async, turn, reply)

    async def _observe(
        self,
        runtime: Runtime,
        session_id: str,
        messages: str | Messages,
        tools: Tools | None,
        tenant: str | None,
        chain: str | Lane | None,
    ) -> Release | None:
        turn, release = await self._start(runtime, session_id, messages, tools, tenant, chain)
        await self._finish(runtime, turn, None)
        return release

    async def _start(
        self,
        runtime: Runtime,
        caller: Binding | str,
        messages: str | Messages,
        tools: Tools | None,
        tenant: str | None,
        chain: str | Lane | None,
    ) -> tuple[Turn, Release | None]:
        prompt = read_prompt(messages, tools)
        if isinstance(caller, Binding):
            tracker, session = self._tracker, _session(caller.session_id, caller.tenant)
            sent = self._targets[caller.target].provider.wire_messages(prompt)
        else:
            tracker, session, sent = self._untagged, _session(caller, tenant), prompt.messages
        window = Window(sent, prompt.encoded_tools, session.seed)
        turn = tracker.begin(
            session, await tracker.store.chains(runtime, session.key), window, chain
        )
        if isinstance(caller, Binding):
            turn.owner, turn.target, turn.model = caller.owner, caller.target, caller.model
        elif self._targets:
            turn.owner = ""
        return turn, await tracker.release(runtime, turn, monotonic() + self._timeout)

    async def _finish(self, runtime: Runtime, turn: Turn, reply: Mapping[str, Any] | None) -> None:
        tracker = self._tracker if turn.owner else self._untagged
        update: SessionUpdate = tracker.finish(turn, reply)
        await tracker.store.remember(runtime, update)

    async def _end(self, runtime: Runtime, session_id: str, tenant: str | None) -> list[Release]:
        session = _session(session_id, tenant)
        releases = await self._tracker.end(runtime, session, self._timeout)
        await self._untagged.store.forget(runtime, session.key)
        return releases


def _owner_fields(target: Target, session: Session, owner_id: str) -> dict[str, Any]:
    owner = owner_at(target.server, session.tenant, session, owner_id)
    dialect = target.provider.dialect
    return dialect.labels(owner) | (dialect.isolation(owner) if session.tenant else {})


def _session(session_id: str, tenant: str | None) -> Session:
    if (session := session_of(session_id, tenant)) is None:
        raise InvalidRequestError("session_id must not be empty")
    return session
