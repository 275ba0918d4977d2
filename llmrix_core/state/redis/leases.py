"""Renews this process's leases while their calls live, and frees those that no call will settle.

The work has a thread of its own, so a caller that blocks its event loop keeps its lease.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from time import monotonic

from llmrix_core.state.redis.endpoint import PATIENCE

logger = logging.getLogger("llmrix")

_RETRY_DELAY = 0.25
# In an outage every call adds one. Those past this many are left to expire.
_MAX_ABANDONED = 10_000


class LeaseKeeper:
    """`renew` takes the held leases as "target lease", and the ids of the abandoned ones."""

    def __init__(self, ttl: float, renew: Callable[[Sequence[str], Sequence[str]], None]) -> None:
        self._ttl, self._renew = ttl, renew
        self.start_afresh()

    def start_afresh(self) -> None:
        """A forked child has none of its parent's calls, nor its thread."""
        self._held: dict[str, str] = {}
        self._abandoned: dict[str, float] = {}
        self._wake = threading.Condition()
        self._running = self.is_closed = False

    def hold(self, lease: str, target: str) -> None:
        with self._wake:
            self._held[lease], self.is_closed = target, False
            self._start()

    def stop_renewing(self, lease: str) -> None:
        with self._wake:
            self._held.pop(lease, None)

    def abandon(self, lease: str) -> None:
        """Free a lease that Redis may hold, or may be about to grant."""
        with self._wake:
            if not self._abandoned:
                self._wake.notify()
            if len(self._abandoned) < _MAX_ABANDONED:
                self._abandoned[lease] = monotonic()
                self._start()

    def close(self) -> None:
        """Give up every lease. The thread tries once to free them, and ends."""
        with self._wake:
            self._abandoned |= dict.fromkeys(self._held, monotonic())
            self._held, self.is_closed = {}, True
            self._wake.notify()

    def _start(self) -> None:
        if not self._running:
            self._running = True
            threading.Thread(target=self._run, name="llmrix-leases", daemon=True).start()

    def _run(self) -> None:
        interval, failing = self._ttl / 3, False
        due = monotonic() + interval
        while True:
            with self._wake:
                # It stays until a renewal is due, which spares short calls a new thread each.
                if not (self._held or self._abandoned) and (self.is_closed or due <= monotonic()):
                    self._running = False
                    return
                if failing or self._abandoned:
                    self._wake.wait(min(_RETRY_DELAY, interval))
                else:
                    self._wake.wait(due - monotonic())
                started, abandoned = monotonic(), dict(self._abandoned)
                held = dict(self._held) if due <= started else {}
            if not (held or abandoned):
                continue
            failing = not self._send(held, abandoned, quietly=failing)
            if due <= started and not failing:
                due = started + interval
            # Past its deadline an admission grants nothing, and past its life a lease is gone.
            done_before = started - (self._ttl if failing else 2 * PATIENCE)
            with self._wake:
                for lease, since in abandoned.items():
                    if since < done_before or self.is_closed:
                        self._abandoned.pop(lease, None)
                # The renewal may have brought back a lease that was settled meanwhile.
                for lease in held.keys() - self._held.keys():
                    self.abandon(lease)

    def _send(self, held: dict[str, str], abandoned: dict[str, float], *, quietly: bool) -> bool:
        try:
            self._renew([f"{target} {lease}" for lease, target in held.items()], list(abandoned))
        except Exception as error:  # Whatever it was, the thread must live to try again.
            if held and not quietly:
                logger.warning("%d leases were not renewed: %s", len(held), error)
            return False
        return True
