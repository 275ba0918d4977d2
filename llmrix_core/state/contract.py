"""What every store does. An attempt asks it twice: `admit` before, and `settle` after.

Invariants:
- Checking a limit and reserving against it are one step. A refusal reserves nothing.
- A meter admits no more than its limit in any stretch of one window's length.
- A store holds hashes and counts, never a conversation's text or a caller's ids.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import exp, inf
from typing import NamedTuple, Protocol

from llmrix_core.runtime.base import Runtime

# A window is counted in this many slices. A slice counts until all of it has left the window.
WINDOW_SLICES = 60
# The weight of a new sample in a target's latency.
LATENCY_WEIGHT = 0.2
# A latency older than this says nothing, and the next sample replaces it.
LATENCY_LIFETIME = 120.0
# A conversation placed this long ago counts for 1/e of a new one.
CONVERSATION_LIFETIME = 600.0


class Meter(NamedTuple):
    """A limit over a sliding window. Its key is safe to use as part of a Redis key."""

    name: str  # "quota", "tenant-quota", or "" for a target's own
    key: str
    requests: int | None
    tokens: int | None


@dataclass(frozen=True, slots=True, eq=False)
class Seat:
    """A target, as far as a store needs to know it."""

    id: str
    priority: int
    max_concurrency: int | None = None
    meter: Meter | None = None


@dataclass(slots=True)
class Load:
    """A target's state as last seen. Times are `time.monotonic()` values of this process.

    `cooldown_until` is 0 for a healthy target. Once it has passed, one probe is let through, and
    it stays set until a probe succeeds. Until `rest_until`, which a server asked for, not even a
    call with nowhere else to go is let through. A rest alone needs no probe after it.
    """

    in_flight: int = 0
    cooldown_until: float = 0.0
    rest_until: float = 0.0
    latency: float = 0.0
    latency_at: float | None = None
    conversations: float = 0.0
    conversations_at: float = 0.0

    @property
    def needs_probe(self) -> bool:
        return self.cooldown_until > self.rest_until

    def recent_latency(self, now: float) -> float | None:
        fresh = self.latency_at is not None and now - self.latency_at < LATENCY_LIFETIME
        return self.latency if fresh else None

    def recent_conversations(self, now: float) -> float:
        age = max(now - self.conversations_at, 0)
        return self.conversations * exp(-age / CONVERSATION_LIFETIME)


class Chain(NamedTuple):
    """The last window of one line of prompts, as hashes of 16 hex digits each."""

    id: str
    lane: str
    target: str
    owner: str  # what the server was told owns the window, before hashing; empty if nothing
    messages: str
    system_count: int
    tools: str
    anchor: str  # the last message before the reply that is no tool result
    reply: str  # empty if the reply is not known
    distinctive: bool  # whether the reply is unlikely to occur in another conversation
    turns: int
    used_at: float  # `time.time()`; only orders one session's chains
    rewrites: int = 0  # a bit for each recent turn that changed the prefix, the newest lowest


@dataclass(slots=True)
class Admission:
    """A request for a seat.

    Attributes:
        lease: A unique id for the attempt.
        seats: Best first. The first one that is not cooling down or at a limit is reserved.
        tokens: The estimate to charge.
        quotas: Route and tenant meters, charged if a seat is.
        session: The key under which the pin and the chains are kept.
        pin: Which of the session's pins to follow. Its seat moves ahead of the first seat of
            the same or a worse priority, unless it is in `crowded`. Any other seat that is
            reserved gains a conversation.
        last_resort: Ignore cooldowns, but not rests.
    """

    lease: str
    seats: Sequence[Seat]
    tokens: int
    quotas: Sequence[Meter] = ()
    session: str | None = None
    pin: str | None = None
    crowded: Collection[str] = ()
    last_resort: bool = False


class Refusal(NamedTuple):
    """Why not, and in how many seconds that may change. `None` if waiting cannot help.

    The reason is `cooldown`, `rest`, `max-concurrency`, `requests-per-minute`,
    `tokens-per-minute` or `too-many-partitions`.
    """

    reason: str
    retry_after: float | None


# No one knows when a call in flight will end, so this is only when to ask again.
BUSY = Refusal("max-concurrency", 0.05)


@dataclass(slots=True)
class Verdict:
    """A store's answer to an `Admission`.

    Attributes:
        seat: The one that was reserved, if any.
        refusals: By target id, for each seat that was passed over.
        over_quota: The route or tenant meter that refused. Then no seat was looked at.
        pinned: The id that the pin held.
        chains: The session's, in no particular order.
        probe: The seat had not yet recovered from a cooldown.
        charged_in: The slice that the estimate was charged to.
    """

    seat: Seat | None = None
    refusals: dict[str, Refusal] = field(default_factory=dict)
    over_quota: tuple[Meter, Refusal] | None = None
    pinned: str | None = None
    chains: Sequence[Chain] = ()
    probe: bool = False
    charged_in: int = 0


class Penalty(NamedTuple):
    """A failure. The `threshold`-th in a row starts a cooldown, and so does that of a probe."""

    threshold: int
    cooldown: float
    is_rest: bool = False


class Correction(NamedTuple):
    """Real tokens less the estimate. A surplus is charged now; a refund goes to its own slice.

    A target's own meter can only be that of the settlement's seat.
    """

    meters: Sequence[Meter]
    charged_in: int
    tokens: int


@dataclass(slots=True)
class SessionUpdate:
    """What to remember of a session. Writing it restarts the session's idle time.

    A call that was under way when its session ended must not bring the session back. So if the
    session ended after `began`, a `time.monotonic()` value, the store only sets `too_late`.
    """

    key: str
    pin: tuple[str, str] | None = None  # its name, and a target's id
    chain: Chain | None = None
    dropped_chains: Sequence[str] = ()
    began: float = inf
    too_late: bool = False


@dataclass(slots=True)
class Settlement:
    """The end of an attempt. It frees the lease. A success resets the count of failures."""

    lease: str
    seat: Seat
    success: bool = False
    penalty: Penalty | None = None
    latency: float | None = None
    corrections: Sequence[Correction] = ()
    session: SessionUpdate | None = None


class Store(Protocol):
    """Methods raise `StateUnavailableError` when the state cannot be reached."""

    @property
    def loads(self) -> Mapping[str, Load]:
        """Every target's load, by id, without I/O."""

    async def admit(self, runtime: Runtime, admission: Admission) -> Verdict: ...

    async def inspect(self, runtime: Runtime, admission: Admission) -> Verdict:
        """What `admit` would answer, with a refusal for every seat that has one. No writes."""

    async def recover(self, runtime: Runtime, seat: Seat) -> None:
        """End a cooldown: a probe gave output."""

    async def settle(self, runtime: Runtime, settlement: Settlement) -> bool:
        """Returns whether this started a cooldown."""

    async def chains(self, runtime: Runtime, session: str) -> Sequence[Chain]: ...

    async def remember(self, runtime: Runtime, update: SessionUpdate) -> None: ...

    async def forget(self, runtime: Runtime, session: str) -> Sequence[Chain]:
        """Drop a session's pins and chains, note that it has ended, and return the chains."""

    async def aclose(self) -> None:
        """Finish the running loop's writes and close its connections. `close` does the rest."""

    def close(self) -> None: ...
