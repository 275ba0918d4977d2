"""Connections for async callers: one for each event loop and node, which its callers share.

Commands that come together are sent together. A caller that is cancelled leaves the connection
and the others' replies alone.
"""

import asyncio
import os
import weakref
from collections.abc import AsyncGenerator, Coroutine, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from redis.asyncio import Connection
from redis.exceptions import ReadOnlyError, RedisError, ResponseError

from llmrix_core.state.redis.endpoint import PATIENCE, Endpoint, Node

T = TypeVar("T")
_Batch = list[tuple[Sequence[Any], asyncio.Future[Any]]]
_TICKS = 5


class AsyncChannel:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._loops: _ByLoop = {}
        weakref.finalize(self, _close_soon, self._loops).atexit = False

    async def send(self, node: Node, command: Sequence[Any]) -> Any:
        """Returns the reply, or the exception that came instead."""
        lines = (await self._own()).lines
        if node not in lines:
            lines[node] = _Line(self._endpoint.asynchronous(node))
        return await lines[node].submit(command)

    async def spawn(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start work that outlives its caller, and that closing waits for. Never suspends."""
        tasks = (await self._own()).tasks
        task = asyncio.create_task(coroutine)
        tasks.add(task)
        task.add_done_callback(tasks.discard)
        return task

    async def aclose(self) -> None:
        key = os.getpid(), asyncio.get_running_loop()
        if own := self._loops.get(key):
            await own.finish_tasks()  # First, since they look their line up here.
            self._loops.pop(key, None)
            await own.aclose()

    def close(self) -> None:
        """From any thread. Each loop closes its connections when it next runs."""
        _close_soon(self._loops)

    async def _own(self) -> "_OfLoop":
        key = os.getpid(), asyncio.get_running_loop()
        if key not in self._loops:
            for old in [old for old in self._loops.copy() if old[1].is_closed()]:
                self._loops.pop(old, None)
            _open.difference_update([own for own in _open.copy() if own.loop.is_closed()])
            self._loops[key] = _OfLoop(key[1])
            await anext(self._loops[key].keeper)
        return self._loops[key]


class _OfLoop:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop, self.keeper = loop, self._keep()
        self.lines: dict[Node, _Line] = {}
        self.tasks: set[asyncio.Task[Any]] = set()
        self._closer: asyncio.Task[None] | None = None
        self._ending = False
        _open.add(self)

    async def finish_tasks(self) -> None:
        if self.tasks:
            await asyncio.wait(self.tasks)

    def start_closing(self) -> None:
        if not self._ending:
            self._closer = self.loop.create_task(self.aclose())

    async def aclose(self) -> None:
        # The keeper goes last: if this is cancelled, the loop's end still finds it.
        await self._close_lines()
        if not self._ending:
            await self.keeper.aclose()

    async def _close_lines(self) -> None:
        await self.finish_tasks()
        for line in list(self.lines.values()):
            await line.close()

    async def _keep(self) -> AsyncGenerator[None, None]:
        """A loop closes its async generators as it ends, and this one then closes the lines."""
        try:
            yield
        finally:
            self._ending = True
            if self._closer and self._closer is not asyncio.current_task():
                await asyncio.wait([self._closer])
            await self._close_lines()
            _open.discard(self)


_ByLoop = dict[tuple[int, asyncio.AbstractEventLoop], _OfLoop]
# Held until closed. A keeper that is collected just as its loop ends would never get to run.
_open: set[_OfLoop] = set()


def _close_soon(loops: _ByLoop) -> None:
    # A forked child leaves its parent's alone: closing one would touch the parent's poller.
    for key in [key for key in loops.copy() if key[0] == os.getpid()]:
        if own := loops.pop(key, None):
            with suppress(RuntimeError):  # The loop has ended, and closed them as it did.
                own.loop.call_soon_threadsafe(own.start_closing)


class _Line:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._transport: asyncio.WriteTransport | None = None
        self._queue: _Batch = []
        self._sender: asyncio.Task[None] | None = None
        self._silent_ticks = 0

    def submit(self, command: Sequence[Any]) -> asyncio.Future[Any]:
        reply = asyncio.get_running_loop().create_future()
        self._queue.append((command, reply))
        if self._sender is None:
            self._send_next()
        return reply

    async def close(self) -> None:
        try:
            while self._sender is not None:
                await asyncio.wait([self._sender])
        finally:
            await self._hang_up()

    async def _hang_up(self) -> None:
        # A polite TLS close waits for Redis, which may be frozen, on a loop that may be ending.
        if self._transport is not None:
            self._transport.abort()
            self._transport = None
        await self._connection.disconnect()

    def _send_next(self, finished: object = None) -> None:
        self._sender = None
        if any(not reply.done() for _, reply in self._queue):
            self._sender = asyncio.create_task(self._send())
            self._sender.add_done_callback(self._send_next)

    async def _send(self) -> None:
        batch, self._queue = [entry for entry in self._queue if not entry[1].done()], []
        if not batch:
            return
        failure: Exception = ConnectionAbortedError("the event loop is ending")
        try:
            async with asyncio.timeout(None) as limit:
                self._silent_ticks = 0
                self._tick(limit)
                try:
                    await self._exchange(batch)
                finally:
                    self._timer.cancel()
        except Exception as error:
            # Those in the queue have waited on the same silence.
            failure, batch, self._queue = error, batch + self._queue, []
            await self._hang_up()
        finally:
            for _, reply in batch:
                if not reply.done():
                    reply.set_result(failure)

    def _tick(self, limit: asyncio.Timeout) -> None:
        """A blocked loop costs one tick however long it lasts, so Redis is not blamed for it."""
        if self._silent_ticks == _TICKS:
            limit.reschedule(0)
        else:
            self._silent_ticks += 1
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(PATIENCE / _TICKS, self._tick, limit)

    async def _exchange(self, batch: _Batch) -> None:
        connection = self._connection
        if connection.is_connected and await self._was_closed():
            await self._hang_up()
        if not connection.is_connected:
            await connection.connect()  # type: ignore[no-untyped-call]
            self._transport = connection._writer.transport if connection._writer else None
        await connection.send_packed_command(connection.pack_commands(c for c, _ in batch))
        for _, reply in batch:
            try:
                result = await connection.read_response()
            except ReadOnlyError:
                raise  # A primary became a replica, and its name may now lead elsewhere.
            except ResponseError as refusal:
                result = refusal
            self._silent_ticks = 0
            if not reply.done():
                reply.set_result(result)

    async def _was_closed(self) -> bool:
        try:
            return bool(await self._connection.can_read())
        except RedisError:
            return True
