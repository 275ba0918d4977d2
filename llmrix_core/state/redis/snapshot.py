"""This process's copy of the targets' loads, which each script's reply brings up to date."""

import threading
from collections.abc import Iterable, Mapping
from time import monotonic
from typing import Any

from llmrix_core.state.contract import Load
from llmrix_core.state.redis.layout import unescape


class Snapshot:
    """A reply holds the changes from version `since` to `version`, and all if `since` is 0."""

    def __init__(self, target_ids: Iterable[str]) -> None:
        self.loads = {target_id: Load() for target_id in target_ids}
        self.cursor = {"epoch": 0, "since": 0}
        self._expected = dict.fromkeys(self.loads, 0)
        self._clock_offset: float | None = None
        # Re-entrant: the collector may close an admission that was under way on a dead loop.
        self._lock = threading.RLock()

    def redis_time(self, moment: float) -> float | None:
        """The latest that Redis's clock may read at a `monotonic()` moment, if it is known."""
        return None if self._clock_offset is None else self._clock_offset + moment * 1000

    def expect(self, target_id: str, calls: int) -> None:
        """Count calls whose admission is under way, or a burst would all rank one target first."""
        with self._lock:
            self._expected[target_id] += calls
            self.loads[target_id].in_flight += calls

    def update(self, reply: Mapping[str, Any], sent_at: float) -> None:
        self._clock_offset = reply["now"] - sent_at * 1000
        zero = monotonic() - reply["now"] / 1000
        fresh = {unescape(name): _load(zero, *values) for name, values in reply["loads"].items()}
        with self._lock:
            seen = self.cursor
            if not reply["since"]:
                fresh = {target_id: Load() for target_id in self.loads} | fresh
            elif reply["epoch"] != seen["epoch"] or not (
                reply["since"] <= seen["since"] <= reply["version"]
            ):
                return  # Another thread's reply overtook this one.
            for target_id, load in fresh.items():
                if target_id in self.loads:
                    load.in_flight += self._expected[target_id]
                    self.loads[target_id] = load
            self.cursor = {"epoch": reply["epoch"], "since": reply["version"]}

    def start_afresh(self) -> None:
        self._lock = threading.RLock()
        for target_id, calls in self._expected.items():
            self.expect(target_id, -calls)


def _load(
    zero: float,
    in_flight: int,
    cooldown_until: float,
    rest_until: float,
    latency: float,
    latency_at: float,
    conversations: float,
    conversations_at: float,
) -> Load:
    """`zero` is the `monotonic()` value at which Redis's clock read 0."""
    return Load(
        in_flight,
        cooldown_until and zero + cooldown_until / 1000,
        rest_until and zero + rest_until / 1000,
        latency,
        zero + latency_at / 1000 if latency_at else None,
        conversations,
        zero + conversations_at / 1000,
    )
