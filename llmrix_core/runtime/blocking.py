"""The runtime of sync callers. None of its coroutines ever suspends."""

import threading
import time
from asyncio import CancelledError
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from llmrix_core.runtime.base import Job, Request, Response, T, drive
from llmrix_core.runtime.watchdog import cancellation

if TYPE_CHECKING:
    from llmrix_core.runtime.via_httpx import HttpxTransport
    from llmrix_core.runtime.via_stdlib import StdlibTransport


class BlockingRuntime:
    blocking = True

    def __init__(self, http_client: Any = None) -> None:
        self._http_client = http_client
        self._transport: StdlibTransport | HttpxTransport | None = None
        self._made: list[StdlibTransport | HttpxTransport] = []

    def load(self) -> "StdlibTransport | HttpxTransport":
        if self._transport is None:
            # Threads may race to make it, and all must take the same one.
            self._made.append(self._make_transport())
            self._transport = self._made[0]
        return self._transport

    async def open(self, request: Request, deadline: float) -> Response:
        return self.load().open(request, deadline)

    async def sleep(self, seconds: float) -> None:
        if (cancellation.get() or threading.Event()).wait(seconds):
            raise CancelledError

    async def gather(self, jobs: Sequence[Job[T]], limit: int) -> list[T]:
        if len(jobs) == 1:
            return [await jobs[0]()]
        cancelled, threads = threading.Event(), ThreadPoolExecutor(limit, "llmrix")
        try:
            futures = [threads.submit(copy_context().run, _run, job, cancelled) for job in jobs]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
            return [future.result() for future in futures]
        finally:
            cancelled.set()
            threads.shutdown(cancel_futures=True)

    async def offload(self, function: Callable[[], T], deadline: float) -> T:
        return in_thread(function).result(deadline - time.monotonic())

    def close(self) -> None:
        if self._transport is not None:
            self._transport.close()

    def _make_transport(self) -> "StdlibTransport | HttpxTransport":
        if self._http_client is not None:
            from llmrix_core.runtime.via_httpx import HttpxTransport

            return HttpxTransport(self._http_client)
        from llmrix_core.runtime.via_stdlib import StdlibTransport

        return StdlibTransport()


def _run(job: Job[T], cancelled: threading.Event) -> T:
    cancellation.set(cancelled)
    return drive(job())


def in_thread(function: Callable[[], T]) -> Future[T]:
    """Run on a daemon thread: unlike a pool's, a hung one does not hold up the process's exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return future
