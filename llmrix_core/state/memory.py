"""The store of a single process."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic

from llmrix_core.config.schema import State
from llmrix_core.runtime.base import Runtime
from llmrix_core.runtime.forks import after_fork
from llmrix_core.state.bounded import BoundedTable
from llmrix_core.state.contract import (
    BUSY,
    LATENCY_WEIGHT,
    Admission,
    Chain,
    Load,
    Penalty,
    Refusal,
    Seat,
    SessionUpdate,
    Settlement,
    Verdict,
)
from llmrix_core.state.meters import Meters

# Roughly what Python spends on a session or a chain, besides the hashes.
_OVERHEAD_BYTES = 600


@dataclass(slots=True)
class _Health(Load):
    failures: int = 0
    leases: set[str] = field(default_factory=set)
    probe: str | None = None


@dataclass(slots=True)
class _Session:
    pins: dict[str, str] = field(default_factory=dict)
    chains: dict[str, Chain] = field(default_factory=dict)


class MemoryStore:
    """Leases need no expiry here: they end with their call, or with the process."""

    def __init__(self, settings: State, target_ids: Iterable[str], window: float = 60) -> None:
        local = settings.local
        self._health = {target_id: _Health() for target_id in target_ids}
        self._meters = Meters(window, local.max_quota_partitions, local.quota_idle_timeout)
        bounds = local.max_sessions, local.max_session_bytes, settings.session_ttl
        self._sessions = BoundedTable[_Session](*bounds)
        # Every call without a session id leaves a pin, and those must not push out real sessions.
        self._bare_pins = BoundedTable[_Session](*bounds)
        self._ended_at = BoundedTable[float](*bounds)
        self._lock = threading.Lock()
        after_fork(self._start_afresh)

    @property
    def loads(self) -> Mapping[str, Load]:
        return self._health

    async def admit(self, runtime: Runtime, admission: Admission) -> Verdict:
        with self._lock:
            now = monotonic()
            verdict = self._judge(admission, now, every_seat=False)
            if (seat := verdict.seat) is not None:
                self._reserve(seat, admission, verdict, now)
            return verdict

    async def inspect(self, runtime: Runtime, admission: Admission) -> Verdict:
        with self._lock:
            return self._judge(admission, monotonic(), every_seat=True)

    async def recover(self, runtime: Runtime, seat: Seat) -> None:
        with self._lock:
            health = self._health[seat.id]
            if health.rest_until <= monotonic():
                health.cooldown_until, health.failures, health.probe = 0.0, 0, None

    async def settle(self, runtime: Runtime, settlement: Settlement) -> bool:
        with self._lock:
            now, health = monotonic(), self._health[settlement.seat.id]
            health.leases.discard(settlement.lease)
            health.in_flight = len(health.leases)
            if (sample := settlement.latency) is not None:
                old = health.recent_latency(now)
                health.latency = sample if old is None else old + LATENCY_WEIGHT * (sample - old)
                health.latency_at = now
            for correction in settlement.corrections:
                self._meters.correct(correction, now)
            if settlement.session is not None:
                self._remember(settlement.session)
            if settlement.success:
                health.failures = 0
            return settlement.penalty is not None and _penalise(health, settlement.penalty, now)

    async def chains(self, runtime: Runtime, session: str) -> Sequence[Chain]:
        with self._lock:
            return _chains_of(self._sessions.get(session))

    async def remember(self, runtime: Runtime, update: SessionUpdate) -> None:
        with self._lock:
            self._remember(update)

    async def forget(self, runtime: Runtime, session: str) -> Sequence[Chain]:
        with self._lock:
            self._ended_at.put(session, monotonic(), 0)
            return _chains_of(self._sessions.pop(session) or self._bare_pins.pop(session))

    async def aclose(self) -> None:
        """No write is ever left under way."""

    def close(self) -> None:
        """There is nothing to let go of."""

    def _judge(self, admission: Admission, now: float, *, every_seat: bool) -> Verdict:
        verdict = Verdict()
        for meter in admission.quotas:
            if refusal := self._meters.refusal(meter, admission.tokens, now):
                verdict.over_quota = meter, refusal
                return verdict
        seats = admission.seats
        key = admission.session
        if key and (session := self._sessions.get(key) or self._bare_pins.get(key)):
            verdict.chains = _chains_of(session)
            verdict.pinned = session.pins.get(admission.pin or "")
            if verdict.pinned and verdict.pinned not in admission.crowded:
                seats = _pinned_first(seats, verdict.pinned)
        for seat in seats:
            if refusal := self._refusal(seat, admission, now):
                verdict.refusals[seat.id] = refusal
            elif verdict.seat is None:
                verdict.seat, verdict.probe = seat, self._health[seat.id].needs_probe
                if not every_seat:
                    break
        return verdict

    def _refusal(self, seat: Seat, admission: Admission, now: float) -> Refusal | None:
        health = self._health[seat.id]
        if health.rest_until > now:
            return Refusal("rest", health.rest_until - now)
        if health.needs_probe:
            cooling = health.cooldown_until > now or health.probe in health.leases
            if cooling and not admission.last_resort:
                return Refusal("cooldown", max(health.cooldown_until - now, 0))
        if seat.max_concurrency is not None and health.in_flight >= seat.max_concurrency:
            return BUSY
        return seat.meter and self._meters.refusal(seat.meter, admission.tokens, now)

    def _reserve(self, seat: Seat, admission: Admission, verdict: Verdict, now: float) -> None:
        health = self._health[seat.id]
        health.leases.add(admission.lease)
        health.in_flight = len(health.leases)
        if verdict.probe:
            health.probe = admission.lease
        if admission.pin and verdict.pinned != seat.id:
            health.conversations = health.recent_conversations(now) + 1
            health.conversations_at = now
        meters = (*admission.quotas, seat.meter) if seat.meter else admission.quotas
        verdict.charged_in = self._meters.charge(meters, 1, admission.tokens, now)

    def _remember(self, update: SessionUpdate) -> None:
        if (ended_at := self._ended_at.get(update.key)) is not None and ended_at > update.began:
            update.too_late = True
            return
        session = self._sessions.get(update.key) or self._bare_pins.pop(update.key) or _Session()
        if update.pin is not None:
            session.pins[update.pin[0]] = update.pin[1]
        for chain_id in update.dropped_chains:
            session.chains.pop(chain_id, None)
        if update.chain is not None:
            session.chains[update.chain.id] = update.chain
        size = _OVERHEAD_BYTES
        for chain in session.chains.values():
            size += _OVERHEAD_BYTES + len(chain.messages) + len(chain.tools)
        table = self._sessions if session.chains else self._bare_pins
        table.put(update.key, session, size)

    def _start_afresh(self) -> None:
        """A forked child has none of its parent's calls in flight, nor the thread with the lock."""
        self._lock = threading.Lock()
        for health in self._health.values():
            health.leases, health.in_flight = set(), 0


def _chains_of(session: _Session | None) -> Sequence[Chain]:
    return () if session is None else tuple(session.chains.values())


def _pinned_first(seats: Sequence[Seat], pinned_id: str) -> Sequence[Seat]:
    for index, pinned in enumerate(seats):
        if pinned.id == pinned_id:
            place = next(i for i, seat in enumerate(seats) if seat.priority >= pinned.priority)
            return [*seats[:place], pinned, *seats[place:index], *seats[index + 1 :]]
    return seats


def _penalise(health: _Health, penalty: Penalty, now: float) -> bool:
    health.failures += 1
    if health.failures < penalty.threshold and not health.needs_probe:
        return False
    was_cooling = health.cooldown_until > now
    health.failures = 0
    health.cooldown_until = max(health.cooldown_until, now + penalty.cooldown)
    if penalty.is_rest:
        health.rest_until = max(health.rest_until, now + penalty.cooldown)
    return not was_cooling
