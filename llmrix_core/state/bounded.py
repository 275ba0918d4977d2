"""A table that cannot grow without end."""

from collections import OrderedDict
from time import monotonic
from typing import Generic, TypeVar

V = TypeVar("V")


class BoundedTable(Generic[V]):
    """Drops the entries written longest ago, by count, bytes and idle time. Not thread-safe."""

    def __init__(self, max_entries: int, max_bytes: int, max_idle: float) -> None:
        self._max_entries, self._max_bytes, self._max_idle = max_entries, max_bytes, max_idle
        self._entries: OrderedDict[str, tuple[V, int, float]] = OrderedDict()
        self._bytes = 0

    def get(self, key: str) -> V | None:
        entry = self._entries.get(key)
        return entry[0] if entry is not None and entry[2] > monotonic() else None

    def pop(self, key: str) -> V | None:
        value = self.get(key)
        if (entry := self._entries.pop(key, None)) is not None:
            self._bytes -= entry[1]
        return value

    def put(self, key: str, value: V, size: int) -> None:
        entries, now = self._entries, monotonic()
        if (replaced := entries.pop(key, None)) is not None:
            self._bytes -= replaced[1]
        if size > self._max_bytes:
            return  # It would only push everything else out before it went itself.
        entries[key] = value, size, now + self._max_idle
        self._bytes += size
        while (
            len(entries) > self._max_entries
            or self._bytes > self._max_bytes
            or next(iter(entries.values()))[2] < now
        ):
            self._bytes -= entries.popitem(last=False)[1][1]
