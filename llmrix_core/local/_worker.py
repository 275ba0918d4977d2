"""The thread that runs models, which leaves the event loop free to answer releases.

It is no ThreadPoolExecutor: those refuse work once the main thread has ended, and hold up the
exit for as long as a download takes.
"""

import asyncio
import atexit
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from llmrix_core.errors import ConfigurationError
from llmrix_core.local._requests import Refusal

T = TypeVar("T")

_EXIT_WAIT_SECONDS = 10


class Worker:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="llmrix-local-model", daemon=True)

    def start(self) -> None:
        # The first finalizer installs weakref's exit hook. That must run after the join, or a
        # torch import that ends during the exit leaves finalizers that fail noisily.
        weakref.finalize(self, lambda: None)
        # A daemon thread that is inside torch when the interpreter ends aborts the process.
        atexit.register(self._join)
        self._thread.start()

    def stop(self) -> None:
        """Let the thread end after its present job, without waiting for that."""
        self._jobs.put(None)

    async def run(self, job: Callable[[], T]) -> T:
        future: Future[T] = Future()
        self._jobs.put((future, job))
        return await asyncio.wrap_future(future)

    def _join(self) -> None:
        self._thread.join(_EXIT_WAIT_SECONDS)

    def _work(self) -> None:
        while item := self._jobs.get():
            _settle(*item)
            del item  # or an abandoned generation's tensors would live until the next job
        atexit.unregister(self._join)


def _settle(future: Future[Any], job: Callable[[], Any]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(job())
    except ConfigurationError as error:
        future.set_exception(Refusal(500, str(error)))
    except Exception as error:
        # Only the type is passed on, because the message may quote the prompt.
        future.set_exception(Refusal(500, f"The model failed with {type(error).__name__}."))
