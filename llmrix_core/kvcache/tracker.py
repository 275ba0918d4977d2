"""Follows each session's chains from call to call, and releases what they leave behind.

Invariants:
- A window is recorded only once a server has accepted it.
- A release goes to the target that holds the old window, before the new one is sent.
- A chain has a record for each target that has held it, so that a session's end reaches them all.
- A release never raises, and never takes longer than its timeout.
"""

import logging
import os
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from xxhash import xxh3_64_hexdigest

from llmrix_core.config.schema import State
from llmrix_core.errors import StateUnavailableError
from llmrix_core.events import CacheReleased, EventBus
from llmrix_core.kvcache.chains import find_chain, to_drop, with_other_system
from llmrix_core.kvcache.churn import ChurnWarner
from llmrix_core.kvcache.diff import Cut, find_cut
from llmrix_core.kvcache.releasers import Releaser, SentWindow, Stale
from llmrix_core.kvcache.session import Session
from llmrix_core.kvcache.window import Window
from llmrix_core.runtime.base import Runtime
from llmrix_core.runtime.forks import after_fork
from llmrix_core.state.bounded import BoundedTable
from llmrix_core.state.contract import Chain, SessionUpdate, Store
from llmrix_core.types.hints import Lane
from llmrix_core.types.messages import text_of
from llmrix_core.types.releases import Release

logger = logging.getLogger("llmrix")

# A reply this long is not expected to turn up in another conversation by chance.
_DISTINCTIVE_CHARS = 40
_NO_LANE = Lane()
# A record's id is its chain's, in this many characters, and then its target's.
_FAMILY = 16


@dataclass(slots=True, repr=False)
class Turn:
    """One call's place in its session, from before it is sent until its reply is in."""

    session: Session
    window: Window
    chain_id: str
    lane: str
    target: str
    previous: Chain | None
    cut: Cut | None
    rewrites: int
    dropped: Sequence[str]
    owner: str
    model: str = ""
    began: float = field(default_factory=time.monotonic)


class Tracker:
    def __init__(self, store: Store, releaser: Releaser, bus: EventBus, settings: State) -> None:
        self.store = store
        self._releaser, self._bus = releaser, bus
        self._windows = BoundedTable[tuple[str, SentWindow]](
            settings.local.max_sessions, settings.local.max_window_bytes, settings.session_ttl
        )
        self._churn = ChurnWarner()
        self._renew_lock()
        after_fork(self._renew_lock)

    def begin(
        self,
        session: Session,
        chains: Sequence[Chain],
        window: Window,
        chain: str | Lane | None,
        target: str = "",
    ) -> Turn:
        place = _NO_LANE if chain is None else chain
        if isinstance(place, Lane):
            lane = name_hash(session, f"lane:{place.name}")
            in_lane = _latest_records(chains, lane)
            previous = find_chain(in_lane, window, place.summary_at)
            family = previous.id[:_FAMILY] if previous else os.urandom(8).hex()
        else:
            family = lane = name_hash(session, f"chain:{place}")
            in_lane = _latest_records(chains, lane)
            previous = in_lane[0] if in_lane else None
        chain_id = family + name_hash(session, target)[:8]
        cut = find_cut(previous, window) if previous else None
        rewrites = self._count_rewrites(previous, cut, in_lane, window)
        dropped = () if chain_id in [known.id for known in chains] else to_drop(chains)
        return Turn(
            session, window, chain_id, lane, target, previous, cut, rewrites, dropped, chain_id
        )

    async def release(
        self, runtime: Runtime, turn: Turn, deadline: float, request_id: str = ""
    ) -> Release | None:
        """Release what the turn's window leaves behind of its chain's last one."""
        if turn.previous is None or turn.cut is None:
            return None
        stale = self._stale(turn.session, turn.previous, turn.cut, session_ended=False)
        return await self._send(runtime, stale, deadline, request_id)

    def finish(self, turn: Turn, reply: Mapping[str, Any] | None) -> SessionUpdate:
        """What the store should remember, now that the server has accepted the window."""
        window = turn.window
        if self._releaser.needs_window(turn.target, turn.owner):
            sent = SentWindow(turn.model, window.messages_json, window.tools_json)
            hashes = window.hashes + window.tool_hashes
            size = len(hashes) + len(sent.messages_json) + len(sent.tools_json or b"")
            with self._windows_lock:
                self._windows.put(turn.session.key + turn.chain_id, (hashes, sent), size)
        answered = window.speaker_before(len(window.messages))
        chain = Chain(
            id=turn.chain_id,
            lane=turn.lane,
            target=turn.target,
            owner=turn.owner,
            messages=window.hashes,
            system_count=window.system_count,
            tools=window.tool_hashes,
            anchor="" if answered is None else window.gist(window.messages[answered]),
            reply="" if reply is None else window.gist(reply),
            distinctive=reply is not None and _is_distinctive(reply),
            turns=turn.previous.turns + 1 if turn.previous else 1,
            used_at=time.time(),
            rewrites=turn.rewrites,
        )
        return SessionUpdate(turn.session.key, chain=chain, dropped_chains=turn.dropped)

    async def remember(
        self, runtime: Runtime, turn: Turn, reply: Mapping[str, Any] | None, timeout: float
    ) -> None:
        update = self.finish(turn, reply)
        update.began = turn.began
        try:
            await self.store.remember(runtime, update)
        except StateUnavailableError as error:
            # The answer may be in already, and a missed release costs far less than losing it.
            logger.warning("A turn was not recorded: %s", error)
        if update.too_late:
            await self.end_late(runtime, turn.session, update, timeout)

    async def end(self, runtime: Runtime, session: Session, timeout: float) -> list[Release]:
        chains = await self.store.forget(runtime, session.key)
        stale = [self._stale(session, chain, Cut(0), session_ended=True) for chain in chains]
        distinct = {self._releaser.scope(one): one for one in stale}.values()
        deadline = time.monotonic() + timeout
        jobs = [partial(self._send, runtime, one, deadline, "") for one in distinct]
        return await runtime.gather(jobs, limit=len(jobs)) if jobs else []

    async def end_late(
        self, runtime: Runtime, session: Session, update: SessionUpdate, timeout: float
    ) -> None:
        """Release the window of a call that was under way when its session ended."""
        if update.chain is None:
            return
        stale = self._stale(session, update.chain, Cut(0), session_ended=True)
        with suppress(StateUnavailableError):
            # If the id is in use again, a release by session would hit the new conversation.
            if not await self.store.chains(runtime, session.key):
                await self._send(runtime, stale, time.monotonic() + timeout, "")

    def _renew_lock(self) -> None:
        self._windows_lock = threading.Lock()

    def _count_rewrites(
        self, previous: Chain | None, cut: Cut | None, in_lane: Sequence[Chain], window: Window
    ) -> int:
        if previous is None and in_lane:
            previous, cut = with_other_system(in_lane, window), Cut(0)
        if previous is None:
            return 0
        return self._churn.note(previous, cut, previous.tools != window.tool_hashes)

    def _stale(self, session: Session, chain: Chain, cut: Cut, *, session_ended: bool) -> Stale:
        look_up = self._windows.pop if session_ended else self._windows.get
        with self._windows_lock:
            hashes, window = look_up(session.key + chain.id) or (None, None)
        # Another worker may have served the chain since, and then our copy is not what it sent.
        is_current = hashes == chain.messages + chain.tools
        return Stale(session, chain, cut, window if is_current else None, session_ended)

    async def _send(
        self, runtime: Runtime, stale: Stale, deadline: float, request_id: str
    ) -> Release:
        outcome, blocks = await self._releaser.release(runtime, stale, deadline)
        release = Release(
            session_id=stale.session.id,
            tenant=stale.session.tenant,
            target=stale.chain.target,
            message_index=stale.cut.message_index,
            tool_index=stale.cut.tool_index,
            reason="end" if stale.session_ended else "rewrite",
            outcome=outcome,
            blocks=blocks,
        )
        self._bus.emit(CacheReleased(request_id, release))
        return release


def name_hash(session: Session, name: str) -> str:
    return xxh3_64_hexdigest(name.encode(errors="surrogatepass"), session.seed)


def _latest_records(chains: Sequence[Chain], lane: str) -> list[Chain]:
    """Each of a lane's chains, as the target that served it last has it."""
    in_lane = [chain for chain in chains if chain.lane == lane]
    if len(in_lane) < 2:
        return in_lane
    in_lane.sort(key=lambda chain: (chain.turns, chain.used_at))
    return list({chain.id[:_FAMILY]: chain for chain in in_lane}.values())


def _is_distinctive(reply: Mapping[str, Any]) -> bool:
    return bool(reply.get("tool_calls")) or len(text_of(reply)) >= _DISTINCTIVE_CHARS
