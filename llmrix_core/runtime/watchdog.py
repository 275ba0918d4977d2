"""Wakes blocking reads at their deadlines.

A socket timeout is no deadline: every byte that trickles in starts it again.
"""

import threading
import time
from asyncio import CancelledError
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar

from llmrix_core.runtime.base import T, connection_error
from llmrix_core.runtime.forks import after_fork

_TICK = 0.05
_TICKS_BEFORE_RESTING = 40

# Blocking code's way to be cancelled: once this event is set, its waits raise `CancelledError`.
cancellation = ContextVar[threading.Event | None]("llmrix_cancellation", default=None)


class Alarm:
    """Bounds the blocking calls on one socket. `shut_down` must wake them from another thread."""

    __slots__ = ("_cancellation", "_deadline", "failed", "rang", "shut_down")

    def __init__(self) -> None:
        self.shut_down: Callable[[], object] = lambda: None
        self.rang = self.failed = False
        self._cancellation = cancellation.get()
        self._deadline = 0.0

    def run(self, blocking_call: Callable[[], T], deadline: float) -> T:
        self._deadline, failed_before = deadline, self.failed
        self.failed = True  # Until it returns, which is also what another thread must assume.
        if not self.is_due():
            try:
                _watchdog.watch(self)
                result = blocking_call()
                if not self.rang:  # A socket that was shut down reads like a clean end.
                    self.failed = failed_before
                    return result
            except Exception as error:
                if not (self.rang or self.is_due()):
                    raise connection_error(error) from None
            finally:
                _watchdog.unwatch(self)
        raise CancelledError if self._is_cancelled() else TimeoutError

    def is_due(self) -> bool:
        return self._deadline <= time.monotonic() or self._is_cancelled()

    def is_waiting(self) -> bool:
        return _watchdog.watches(self)

    def _is_cancelled(self) -> bool:
        return self._cancellation is not None and self._cancellation.is_set()

    def ring(self) -> None:
        self.rang = True
        with suppress(Exception):  # The socket may not be open yet, or may just have closed.
            self.shut_down()


class _Watchdog:
    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._watched: set[Alarm] = set()
        self._running = False
        self._lock = threading.Lock()

    def watch(self, alarm: Alarm) -> None:
        self._watched.add(alarm)
        if not self._running:
            with self._lock:
                if not self._running:
                    threading.Thread(target=self._run, name="llmrix-watchdog", daemon=True).start()
                    self._running = True  # Only now: a start that failed must be tried again.

    def unwatch(self, alarm: Alarm) -> None:
        self._watched.discard(alarm)

    def watches(self, alarm: Alarm) -> bool:
        return alarm in self._watched

    def _ring_those_due(self) -> None:
        """Apart from `_run`, where the loop's variable would keep the last connection open."""
        for alarm in self._watched.copy():
            if alarm.is_due():
                alarm.ring()

    def _run(self) -> None:
        while True:
            for _ in range(_TICKS_BEFORE_RESTING):
                time.sleep(_TICK)
                self._ring_those_due()
            with self._lock:
                # Cleared before the look, so that a read that starts now starts a new thread.
                self._running = False
                if not self._watched:
                    return
                self._running = True


_watchdog = _Watchdog()
