"""The runtime of async callers."""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic
from typing import TYPE_CHECKING, Any

from llmrix_core.runtime.base import Job, Request, Response, T
from llmrix_core.runtime.blocking import in_thread

if TYPE_CHECKING:
    from llmrix_core.runtime.via_aiohttp import AiohttpTransport
    from llmrix_core.runtime.via_httpx import AsyncHttpxTransport


class AsyncRuntime:
    blocking = False

    def __init__(self, http_client: Any = None) -> None:
        self._http_client = http_client
        self._transport: AiohttpTransport | AsyncHttpxTransport | None = None
        self._made: list[AiohttpTransport | AsyncHttpxTransport] = []

    def load(self) -> "AiohttpTransport | AsyncHttpxTransport":
        if self._transport is None:
            # Threads may race to make it, and all must take the same one.
            self._made.append(self._make_transport())
            self._transport = self._made[0]
        return self._transport

    async def open(self, request: Request, deadline: float) -> Response:
        return await self.load().open(request, deadline)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def gather(self, jobs: Sequence[Job[T]], limit: int) -> list[T]:
        turns = asyncio.Semaphore(limit)

        async def run(job: Job[T]) -> T:
            async with turns:
                return await job()

        if len(jobs) == 1:
            return [await jobs[0]()]
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(run(job)) for job in jobs]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return [task.result() for task in tasks]

    async def offload(self, function: Callable[[], T], deadline: float) -> T:
        async with asyncio.timeout(deadline - monotonic()):
            return await asyncio.wrap_future(in_thread(function))

    async def aclose(self) -> None:
        if self._transport is not None:
            await self._transport.aclose()

    def close(self) -> None:
        if self._transport is not None:
            self._transport.close()

    def _make_transport(self) -> "AiohttpTransport | AsyncHttpxTransport":
        if self._http_client is not None:
            from llmrix_core.runtime.via_httpx import AsyncHttpxTransport

            return AsyncHttpxTransport(self._http_client)
        from llmrix_core.runtime.via_aiohttp import AiohttpTransport

        return AiohttpTransport()
