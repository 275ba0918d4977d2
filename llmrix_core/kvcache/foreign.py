"""A router's cache manager, which also follows models of other libraries on its targets."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from time import monotonic
from typing import Any

from llmrix_core.errors import ConfigurationError
from llmrix_core.events import EventBus
from llmrix_core.kvcache.manager import KVCacheManager, required_session
from llmrix_core.kvcache.releasers import ManualRelease, TargetReleaser
from llmrix_core.kvcache.session import Session, owner_at
from llmrix_core.kvcache.tracker import Tracker, Turn, name_hash
from llmrix_core.kvcache.window import Window
from llmrix_core.providers.target import Target
from llmrix_core.runtime.base import Runtime, drive
from llmrix_core.types.hints import Lane
from llmrix_core.types.messages import Messages, Tools
from llmrix_core.types.releases import Outcome, Release
from llmrix_core.wire.prompt import read_prompt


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


class RouterCacheManager(KVCacheManager):
    """`router.cache`. The router feeds it its own calls, and the adapters those of other models.

    A call that is not bound named no owner, so its rewrites are only reported, as `untagged`. That
    is worth no trip to a shared store: `untagged` follows such calls in this process.
    """

    end_at_gateways: Callable[[Runtime, Session], Awaitable[list[Release]]] | None = None

    def __init__(
        self,
        tracker: Tracker,
        untagged: Tracker,
        releaser: TargetReleaser,
        bus: EventBus,
        runtimes: tuple[Runtime, Runtime],
        timeout: float,
        targets: Mapping[str, Target],
    ) -> None:
        self._wire(untagged, bus, runtimes, timeout)
        self._tagged, self._releaser, self._targets = tracker, releaser, targets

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
        if all(target.relay for target in found or self._targets.values()):
            raise ConfigurationError(
                "a model behind a gateway cannot be bound, since the gateway does the releasing. "
                "Point the model at the gateway, and have it send the header X-Session-Id"
            )
        if not found or len({(t.server.base_url, t.model.name) for t in found}) > 1:
            raise ConfigurationError(
                "the model's base URL and name must be those of exactly one of the router's "
                f"chat targets: {', '.join(self._targets) or '(none)'}"
            )
        target, session = found[0], required_session(session_id, tenant)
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
        Given a session's id in place of a `Binding`, it does no I/O.
        """
        return drive(self._start(self._blocking, caller, messages, tools, tenant, chain))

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
        return await self._start(self._async, caller, messages, tools, tenant, chain)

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

    def send_release(self, release: ManualRelease) -> Outcome:
        """Send a release that the caller has worked out. No session is read or changed."""
        return drive(self._send(self._blocking, release))

    async def asend_release(self, release: ManualRelease) -> Outcome:
        """The async twin of `send_release`."""
        return await self._send(self._async, release)

    async def _send(self, runtime: Runtime, release: ManualRelease) -> Outcome:
        return (await self._releaser.send(runtime, *release, monotonic() + self._timeout)).outcome

    async def _start(
        self,
        runtime: Runtime,
        caller: Binding | str,
        messages: str | Messages,
        tools: Tools | None,
        tenant: str | None,
        chain: str | Lane | None,
    ) -> Turn:
        if not isinstance(caller, Binding):
            return (await self._begin(runtime, caller, messages, tools, tenant, chain))[0]
        session, prompt = (
            required_session(caller.session_id, caller.tenant),
            read_prompt(messages, tools),
        )
        sent = self._targets[caller.target].provider.wire_messages(prompt)
        window = Window(sent, prompt.encoded_tools, session.seed)
        chains = await self._tagged.store.chains(runtime, session.key)
        turn = self._tagged.begin(session, chains, window, chain, caller.target)
        turn.owner, turn.model = caller.owner, caller.model
        await self._tagged.release(runtime, turn, monotonic() + self._timeout)
        return turn

    async def _finish(self, runtime: Runtime, turn: Turn, reply: Mapping[str, Any]) -> None:
        tracker = self._tagged if turn.owner else self._tracker
        await tracker.remember(runtime, turn, reply, self._timeout)

    async def _end(self, runtime: Runtime, session: Session) -> list[Release]:
        await self._tracker.store.forget(runtime, session.key)
        releases = await self._tagged.end(runtime, session, self._timeout)
        if self.end_at_gateways is not None:
            releases += await self.end_at_gateways(runtime, session)
        return releases


def with_owner(body: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    """A model's `extra_body` with its owner's fields. An object in both keeps the keys of both."""
    merged = dict(body)
    for name, value in fields.items():
        own = body.get(name)
        merged[name] = own | value if isinstance(own, dict) and isinstance(value, dict) else value
    return merged


def _owner_fields(target: Target, session: Session, owner_id: str) -> dict[str, Any]:
    owner = owner_at(target.server, session.tenant, session, owner_id)
    dialect = target.provider.dialect
    return dialect.labels(owner) | (dialect.isolation(owner) if session.tenant else {})
