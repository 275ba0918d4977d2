"""What one router has done in this process, as plain numbers.

Invariants:
- Every key comes from the configuration or from code, so the tallies do not grow with traffic.
- A count that no server has reported is `None`, not zero.
- A forked child starts from zero, so that adding up processes counts each call once.
"""

import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace

from llmrix_core import events
from llmrix_core.observability.labels import outcome_of
from llmrix_core.runtime.forks import after_fork

# Upper bounds in seconds, from an embedding next door to a reasoning model's long answer.
BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)
# Another library's call may name no target, and a shared store one that this router lacks.
UNKNOWN_TARGET = "unknown"


@dataclass(slots=True)
class Durations:
    """How many samples fell into each of `BUCKETS`, and then how many beyond them."""

    counts: list[int] = field(default_factory=lambda: [0] * (len(BUCKETS) + 1))
    seconds: float = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.seconds += seconds


@dataclass(slots=True)
class TargetTally:
    """One target's share.

    Attributes:
        attempts: By the name of the error's class. `None` counts the successes.
        cacheable_tokens: The input tokens of those replies that reported cached tokens. The hit
            rate is `cached_tokens` over this.
        cache_hits: Replies that reported cached tokens above zero. `cache_misses` reported zero.
        releases: By outcome.
    """

    attempts: dict[str | None, int] = field(default_factory=lambda: defaultdict(int))
    retries: int = 0
    cooldowns: int = 0
    first_token: Durations = field(default_factory=Durations)
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    cacheable_tokens: int = 0
    cache_hits: int = 0
    cache_misses: int = 0
    cost_usd: float | None = None
    releases: dict[str, int] = field(default_factory=lambda: defaultdict(int))


@dataclass(slots=True)
class Totals:
    """Calls begun, the durations of ended ones by outcome, and each target's share by its id."""

    targets: dict[str, TargetTally]
    requests: int = 0
    durations: dict[str, Durations] = field(
        default_factory=lambda: {name: Durations() for name in ("success", "failure", "cancelled")}
    )
    fugu_turns: dict[tuple[str, str], Durations] = field(default_factory=dict)  # target, role
    fugu_runs: dict[tuple[str, str], Durations] = field(default_factory=dict)  # outcome, reason


class Tallies:
    def __init__(self, target_ids: Iterable[str]) -> None:
        self._target_ids = tuple(target_ids)
        self._start_afresh()
        after_fork(self._start_afresh)

    def listen(self, bus: events.EventBus) -> None:
        bus.on(events.RequestStarted, self._request_started)
        bus.on(events.FirstTokenReceived, self._first_token)
        bus.on(events.UsageRecorded, self._usage)
        bus.on(events.AttemptCompleted, self._attempt_completed)
        bus.on(events.TargetCooldown, self._cooldown)
        bus.on(events.RequestCompleted, self._request_completed)
        bus.on(events.CacheReleased, self._released)
        bus.on(events.FuguTurnCompleted, self._fugu_turn)
        bus.on(events.FuguCompleted, self._fugu_run)

    def snapshot(self) -> Totals:
        """A copy that later calls do not change. Calls wait for one target's copy at most."""
        totals = self._totals
        with self._lock:
            copy = deepcopy(replace(totals, targets={}))
            copy.targets = dict(totals.targets)
        for target_id, tally in copy.targets.items():
            with self._lock:
                copy.targets[target_id] = deepcopy(tally)
        return copy

    def _start_afresh(self) -> None:
        # Re-entrant: the garbage collector may end a dropped call while this thread counts.
        self._lock = threading.RLock()
        self._totals = Totals({target_id: TargetTally() for target_id in self._target_ids})

    def _request_started(self, event: events.RequestStarted) -> None:
        with self._lock:
            self._totals.requests += 1

    def _first_token(self, event: events.FirstTokenReceived) -> None:
        with self._lock:
            self._totals.targets[event.target].first_token.add(event.seconds)

    def _usage(self, event: events.UsageRecorded) -> None:
        tally, usage = self._totals.targets[event.target], event.usage
        with self._lock:
            tally.input_tokens = (tally.input_tokens or 0) + usage.input_tokens
            tally.output_tokens = (tally.output_tokens or 0) + usage.output_tokens
            if (cached := usage.cached_tokens) is not None:
                tally.cached_tokens = (tally.cached_tokens or 0) + cached
                tally.cacheable_tokens += usage.input_tokens
                if cached:
                    tally.cache_hits += 1
                else:
                    tally.cache_misses += 1
            if (written := usage.cache_write_tokens) is not None:
                tally.cache_write_tokens = (tally.cache_write_tokens or 0) + written
            if (reasoning := usage.reasoning_tokens) is not None:
                tally.reasoning_tokens = (tally.reasoning_tokens or 0) + reasoning
            if event.cost_usd is not None:
                tally.cost_usd = (tally.cost_usd or 0) + event.cost_usd

    def _attempt_completed(self, event: events.AttemptCompleted) -> None:
        tally = self._totals.targets[event.target]
        with self._lock:
            tally.attempts[event.error_type] += 1
            if event.attempt > 1:
                tally.retries += 1

    def _cooldown(self, event: events.TargetCooldown) -> None:
        with self._lock:
            self._totals.targets[event.target].cooldowns += 1

    def _request_completed(self, event: events.RequestCompleted) -> None:
        durations = self._totals.durations[outcome_of(event.error_type)]
        with self._lock:
            durations.add(event.seconds)

    def _released(self, event: events.CacheReleased) -> None:
        targets, release = self._totals.targets, event.release
        with self._lock:
            tally = targets.get(release.target) or targets.setdefault(UNKNOWN_TARGET, TargetTally())
            tally.releases[release.outcome] += 1

    def _fugu_turn(self, event: events.FuguTurnCompleted) -> None:
        key = event.target, event.role
        with self._lock:
            self._totals.fugu_turns.setdefault(key, Durations()).add(event.seconds)

    def _fugu_run(self, event: events.FuguCompleted) -> None:
        key = "success" if event.success else "failure", event.termination
        with self._lock:
            self._totals.fugu_runs.setdefault(key, Durations()).add(event.seconds)
