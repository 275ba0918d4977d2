"""Wakes blocking reads at their deadlines.

A socket timeout is no deadline: every byte that trickles in starts it again.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from llmrix_core.runtime.base import T, connection_error

_TICK = 0.05
_TICKS_BEFORE_RESTING = 40


class Alarm:
    """Bounds the blocking calls on one socket. `shut_down` must wake them from another thread."""

    __slots__ = ("deadline", "rang", "shut_down")

    def __init__(self, shut_down: Callable[[], object] = lambda: None) -> None:
        self.shut_down = shut_down
        self.deadline = 0.0
        self.rang = False

    def run(self, blocking_call: Callable[[], T], deadline: float) -> T:
        if deadline <= time.monotonic():
            raise TimeoutError
        self.deadline = deadline
        _watchdog.watch(self)
        try:
            result = blocking_call()
        except Exception as error:
            late = self.rang or deadline <= time.monotonic()
            raise (TimeoutError() if late else connection_error(error)) from None
        finally:
            _watchdog.unwatch(self)
        if self.rang:
            raise TimeoutError  # A socket that was shut down reads like a clean end.
        return result

    def ring(self) -> None:
        self.rang = True
        with suppress(Exception):  # The socket may not be open yet, or may just have closed.
            self.shut_down()


class _Watchdog:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._watched: set[Alarm] = set()
        self._running = False
        self._lock = threading.Lock()

    def watch(self, alarm: Alarm) -> None:
        self._watched.add(alarm)
        if not self._running:
            with self._lock:
                if not self._running:
                    self._running = True
                    threading.Thread(target=self._run, name="llmrix-watchdog", daemon=True).start()

    def unwatch(self, alarm: Alarm) -> None:
        self._watched.discard(alarm)

    def _run(self) -> None:
        while True:
            for _ in range(_TICKS_BEFORE_RESTING):
                time.sleep(_TICK)
                now = time.monotonic()
                for alarm in self._watched.copy():
                    if alarm.deadline <= now:
                        alarm.ring()
            with self._lock:
                # Cleared before the look, so that a read that starts now starts a new thread.
                self._running = False
                if not self._watched:
                    return
                self._running = True


_watchdog = _Watchdog()
