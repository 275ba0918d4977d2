"""Replies whose reads keep a deadline, whichever HTTP library fetched them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from time import monotonic

from llmrix_core.runtime.base import connection_error
from llmrix_core.runtime.watchdog import Alarm

# Kept from the collector, which would run the library's own clean-up under its pool's lock.
_open: set["BlockingResponse"] = set()


class BlockingResponse:
    """Reads on the caller's thread, under an alarm."""

    __slots__ = ("_alarm", "_close", "_next", "headers", "status")

    def __init__(
        self,
        status: int,
        headers: Mapping[str, str],
        next_piece: Callable[[], bytes],
        close: Callable[[], object],
        alarm: Alarm,
    ) -> None:
        self.status, self.headers = status, headers
        self._next, self._close, self._alarm = next_piece, close, alarm
        _open.add(self)

    async def read(self, deadline: float) -> bytes:
        return self._alarm.run(self._next, deadline)

    async def close(self) -> None:
        if self._alarm.is_waiting():
            self._alarm.ring()  # Another thread is reading, and holds the lock that closing takes.
        self.abandon()

    def abandon(self) -> None:
        with suppress(KeyError):  # Only once: the connection may be another call's by now.
            _open.remove(self)
            self._close()


class AsyncResponse:
    """Reads on the event loop. `ready` gives what has arrived already, which needs no timer."""

    __slots__ = ("_close", "_loop", "_ready", "_wait", "headers", "status")

    def __init__(
        self,
        status: int,
        headers: Mapping[str, str],
        wait: Callable[[], Awaitable[bytes]],
        close: Callable[[], Awaitable[None]],
        ready: Callable[[], bytes | None] = lambda: None,
    ) -> None:
        self.status, self.headers, self._close = status, headers, close
        self._wait, self._ready = wait, ready
        self._loop = asyncio.get_running_loop()

    async def close(self) -> None:
        await self._close()

    def abandon(self) -> None:
        with suppress(RuntimeError):  # A closed loop has closed its connections too.
            self._loop.call_soon_threadsafe(lambda: asyncio.ensure_future(self.close()))

    async def read(self, deadline: float) -> bytes:
        remaining = deadline - monotonic()
        if remaining <= 0:
            raise TimeoutError
        try:
            if (piece := self._ready()) is not None:
                return piece
            async with asyncio.timeout(remaining):
                return await self._wait()
        except TimeoutError:
            raise
        except Exception as error:
            raise connection_error(error) from None
