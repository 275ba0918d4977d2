"""A thread that cleans up after calls that were dropped without being ended.

A finaliser can run while its thread holds any lock, so all that it may do is hand the work over.
"""

import logging
import threading
from collections.abc import Callable
from queue import SimpleQueue

from llmrix_core.runtime.forks import after_fork

logger = logging.getLogger("llmrix")


class _Janitor:
    def __init__(self) -> None:
        self._reset()
        after_fork(self._reset)

    def _reset(self) -> None:
        self._jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._started = threading.Lock()

    def start(self) -> None:
        if self._started.acquire(blocking=False):
            threading.Thread(target=self._run, name="llmrix-janitor", daemon=True).start()

    def submit(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)

    def _run(self) -> None:
        while True:
            try:
                self._jobs.get()()
            except Exception:
                logger.exception("Cleaning up an abandoned call failed")


janitor = _Janitor()
