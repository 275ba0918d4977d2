"""The router's sync and async calls behind one face, so that a caller is written once."""

import asyncio
import contextlib
import threading
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

from llmrix_core import ChatChunk, Router


class Sync:
    """None of its coroutines suspends."""

    name = "sync"

    def __init__(self, router: Router) -> None:
        self.router, self.stream = router, router.stream

    async def call(self, method: str, *args: Any, **options: Any) -> Any:
        return getattr(self.router, method)(*args, **options)

    async def next(self, chunks: Any) -> ChatChunk | None:
        return next(chunks, None)

    async def close(self, chunks: Any) -> None:
        chunks.close()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)  # noqa: ASYNC251

    def wrapped(self, chunks: Any) -> Iterator[ChatChunk]:
        """The generator that a framework puts around a stream."""
        with chunks:
            yield from chunks

    @contextlib.asynccontextmanager
    async def cancelled_after(self, seconds: float, chunks: Any) -> AsyncIterator[None]:
        """A thread cannot be cancelled, but another can close the stream that it reads."""
        if chunks is not None:
            threading.Timer(seconds, chunks.close).start()
        yield


class Async:
    name = "async"

    def __init__(self, router: Router) -> None:
        self.router, self.stream = router, router.astream

    async def call(self, method: str, *args: Any, **options: Any) -> Any:
        return await getattr(self.router, f"a{method}")(*args, **options)

    async def next(self, chunks: Any) -> ChatChunk | None:
        return await anext(chunks, None)

    async def close(self, chunks: Any) -> None:
        await chunks.aclose()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def wrapped(self, chunks: Any) -> AsyncIterator[ChatChunk]:
        async with chunks:
            async for chunk in chunks:
                yield chunk

    @contextlib.asynccontextmanager
    async def cancelled_after(self, seconds: float, chunks: Any) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds) as limit:
                yield
        except TimeoutError:
            if not limit.expired():
                raise
