"""Sliding-window counts of requests and tokens, in this process."""

from collections import OrderedDict
from collections.abc import Sequence

from llmrix_core.state.contract import WINDOW_SLICES, Correction, Meter, Refusal

_REASONS = ("requests-per-minute", "tokens-per-minute")


class _Tally:
    """One meter's [requests, tokens]: for each slice that still counts, and in total."""

    __slots__ = ("slices", "total", "used_at")

    def __init__(self) -> None:
        self.slices: dict[int, list[int]] = {}
        self.total = [0, 0]
        self.used_at = 0.0

    def expire(self, current: int) -> None:
        while self.slices and (oldest := next(iter(self.slices))) < current - WINDOW_SLICES:
            requests, tokens = self.slices.pop(oldest)
            self.total[0] -= requests
            self.total[1] -= tokens

    def add(self, index: int, requests: int, tokens: int) -> None:
        counts = self.slices.setdefault(index, [0, 0])
        counts[0] += requests
        counts[1] += tokens
        self.total[0] += requests
        self.total[1] += tokens


class Meters:
    """Not thread-safe. A partition that still counts is never dropped: that would reset it."""

    def __init__(self, window: float, max_partitions: int, idle_timeout: float) -> None:
        self._slice = window / WINDOW_SLICES
        self._max_partitions = max_partitions
        self._idle_timeout = max(idle_timeout, window + self._slice)
        self._of_targets: OrderedDict[str, _Tally] = OrderedDict()
        self._partitions: OrderedDict[str, _Tally] = OrderedDict()

    def refusal(self, meter: Meter, tokens: int, now: float) -> Refusal | None:
        if meter.tokens is not None and tokens > meter.tokens:
            return Refusal("tokens-per-minute", None)
        tally = self._table(meter).get(meter.key)
        if tally is None:
            return self._lack_of_room(now) if meter.name else None
        tally.expire(int(now / self._slice))
        refusal = None
        for kind, limit, wanted in ((0, meter.requests, 1), (1, meter.tokens, tokens)):
            if limit is not None and (excess := tally.total[kind] + wanted - limit) > 0:
                wait = self._time_to_shed(tally, kind, excess) - now
                reason, other_wait = refusal or (_REASONS[kind], 0)
                refusal = Refusal(reason, max(wait, other_wait or 0))
        return refusal

    def charge(self, meters: Sequence[Meter], requests: int, tokens: int, now: float) -> int:
        """Returns the slice that was charged."""
        current = int(now / self._slice)
        for meter in meters:
            table = self._table(meter)
            tally = table.get(meter.key) or table.setdefault(meter.key, _Tally())
            tally.add(current, requests, tokens)
            tally.used_at = now
            table.move_to_end(meter.key)
        return current

    def correct(self, correction: Correction, now: float) -> None:
        meters, charged_in, tokens = correction
        if tokens > 0:
            self.charge(meters, 0, tokens, now)
            return
        for meter in meters:
            tally = self._table(meter).get(meter.key)
            if tally is not None and charged_in in tally.slices:
                tally.add(charged_in, 0, tokens)

    def _table(self, meter: Meter) -> OrderedDict[str, _Tally]:
        return self._partitions if meter.name else self._of_targets

    def _lack_of_room(self, now: float) -> Refusal | None:
        while self._partitions:
            wait = next(iter(self._partitions.values())).used_at + self._idle_timeout - now
            if wait > 0:
                full = len(self._partitions) >= self._max_partitions
                return Refusal("too-many-partitions", wait) if full else None
            self._partitions.popitem(last=False)
        return None

    def _time_to_shed(self, tally: _Tally, kind: int, excess: int) -> float:
        for index, counts in tally.slices.items():
            excess -= counts[kind]
            if excess <= 0:
                return (index + WINDOW_SLICES + 1) * self._slice
        raise AssertionError("a request within the limit fits an empty window")
