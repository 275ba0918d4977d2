"""A streamed chat, as its caller holds it."""

from collections.abc import Callable
from threading import Lock
from typing import Self

from llmrix_core.engine.call import Call
from llmrix_core.engine.chat import Chat
from llmrix_core.errors import IncompleteStreamError
from llmrix_core.runtime.base import drive
from llmrix_core.runtime.collector import is_collecting
from llmrix_core.types.replies import ChatChunk, ChatReply


class _Stream:
    def __init__(self, call: Call[ChatReply], chat: Chat) -> None:
        self._call, self._chunks = call, chat.chunks
        self._started = self._more = self._closed = False
        self._on_chunk: Callable[[ChatChunk], None] | None = None
        self.reply: ChatReply | None = None
        # The reader, a closer and the collector may all come at once. Who takes this ends the call.
        self._ending = Lock()

    @property
    def target(self) -> str | None:
        """The target that answers, once output has begun."""
        attempt = self._call.attempt
        return attempt.answerer if attempt else self.reply.target if self.reply else None

    @property
    def attempts(self) -> int:
        """How many tries the call has made."""
        return self._call.attempts

    @property
    def buffered(self) -> int:
        """How many chunks can be taken without waiting."""
        return len(self._chunks)

    def tap(self, on_chunk: Callable[[ChatChunk], None]) -> Self:
        """Show each chunk to `on_chunk` before it is handed out. It replaces any earlier tap."""
        self._on_chunk = on_chunk
        return self

    async def _start(self) -> None:
        if self._started:
            return
        self._started = True
        self._more = await self._call.start()
        self.reply = self.reply or self._call.outcome
        if self._closed:  # By another thread or task, while this one waited for the first output.
            await self._close()

    async def _fill(self) -> bool:
        """Wait until there is a chunk to hand out, or none ever will be."""
        if not self._started:
            await self._start()
        call = self._call
        if not self._chunks and call.attempt is not None:
            try:
                self._more = self._more and await call.attempt.advance()
            except BaseException as error:
                if not self._closed and self._ending.acquire(blocking=False):
                    await call.fail(error)
                if not (self._closed and isinstance(error, Exception)):
                    raise
            if not self._chunks and not self._closed and self._ending.acquire(blocking=False):
                self.reply = await call.finish()
                self._chunks.append(ChatChunk(reply=self.reply))
        if not (self._chunks or self._closed or self.reply):
            raise IncompleteStreamError("this stream has already failed, or was cancelled")
        return bool(self._chunks) and not self._closed

    def _pop(self) -> ChatChunk:
        chunk = self._chunks.popleft()
        if self._on_chunk is not None:
            self._on_chunk(chunk)
        return chunk

    async def _close(self) -> None:
        self._started = self._closed = True
        attempt = self._call.attempt
        if attempt is None or attempt.latency is None or not self._ending.acquire(blocking=False):
            return
        if is_collecting():
            self._call.abandon()
        else:
            self.reply = await self._call.finish()

    def __del__(self) -> None:
        if self._call.attempt is not None and self._ending.acquire(blocking=False):
            self._call.abandon()


class ChatStream(_Stream):
    """The chunks of an answer. Leaving the `with` block early stops the upstream.

        with router.stream("Hi") as chunks:
            for chunk in chunks:
                print(chunk.text, end="")
        chunks.reply.usage

    Entering the block waits for the first output, failing over as needed. Once output has begun
    nothing is replayed: a failure raises, and the error's `partial` holds what had arrived.
    """

    def __enter__(self) -> Self:
        drive(self._start())
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> ChatChunk:
        if (len(self._chunks) and not self._closed) or drive(self._fill()):
            return self._pop()
        raise StopIteration

    def close(self) -> None:
        """Stop the upstream and free the lease. `reply` then holds what had arrived."""
        drive(self._close())


class AsyncChatStream(_Stream):
    """The async twin of `ChatStream`, for `async with` and `async for`."""

    async def __aenter__(self) -> Self:
        await self._start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> ChatChunk:
        if (self._chunks and not self._closed) or await self._fill():
            return self._pop()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Stop the upstream and free the lease. `reply` then holds what had arrived."""
        await self._close()
