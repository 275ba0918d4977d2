"""Lets one test body drive either runtime."""

import asyncio
import contextlib
import threading


class Loop:
    """An event loop on a thread of its own."""

    def __init__(self):
        ready = threading.Event()

        async def serve():
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            ready.set()
            await self._stop.wait()

        self._thread = threading.Thread(target=asyncio.run, args=(serve(),), daemon=True)
        self._thread.start()
        ready.wait()

    def run(self, awaitable):
        async def wait():
            return await awaitable

        return asyncio.run_coroutine_threadsafe(wait(), self._loop).result()

    def close(self):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()


class ThroughAsync:
    """Looks like its subject, but `chat` awaits `achat`, and so on for every async twin."""

    def __init__(self, subject, loop):
        self.subject, self._loop = subject, loop

    def __getattr__(self, name):
        twin = getattr(self.subject, f"a{name}", None)
        if twin is None:
            return getattr(self.subject, name)
        if name == "stream":
            return lambda *args, **kwargs: _Stream(twin(*args, **kwargs), self._loop)
        return lambda *args, **kwargs: self._loop.run(twin(*args, **kwargs))


class _Stream:
    def __init__(self, stream, loop):
        self._stream, self._loop = stream, loop

    def __enter__(self):
        self._loop.run(self._stream.__aenter__())
        return self

    def __exit__(self, *exc_info):
        self.close()

    def __iter__(self):
        return self

    def __next__(self):
        with contextlib.suppress(StopAsyncIteration):
            return self._loop.run(anext(self._stream))
        raise StopIteration

    def close(self):
        self._loop.run(self._stream.aclose())

    @property
    def reply(self):
        return self._stream.reply
