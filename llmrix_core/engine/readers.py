"""Reading a reply off the wire, whole or as events."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Generic

from llmrix_core.engine.operation import R
from llmrix_core.errors import IncompleteStreamError, LLMRixError, ModelConnectionError
from llmrix_core.runtime.base import Response, read_body, too_large
from llmrix_core.types.replies import ChatChunk, ChatReply, ToolCallDelta
from llmrix_core.wire.chat import ReplyAssembler, decode_chat
from llmrix_core.wire.prompt import tokens_in
from llmrix_core.wire.sse import EventDecoder

# Once the answer is whole, these bound the wait for its usage and for the end of the body.
_WAIT_FOR_USAGE = 5.0
_WAIT_FOR_END = 0.1


class WholeReader(Generic[R]):
    def __init__(self, response: Response, limit: int, decode: Callable[[bytes], R]) -> None:
        self._response, self._limit, self._decode = response, limit, decode

    async def advance(self, deadline: float) -> bool:
        self._reply = self._decode(await read_body(self._response, deadline, self._limit))
        return False

    def reply(self) -> R:
        return self._reply

    def output_tokens(self) -> int:
        return _estimate(self._reply) if isinstance(self._reply, ChatReply) else 0


class StreamReader:
    """Puts a chat stream's output into `chunks`. Pings and roles are read, but are not output."""

    def __init__(
        self,
        response: Response,
        limit: int,
        chunks: deque[ChatChunk],
        assembler: type[ReplyAssembler] = ReplyAssembler,
        decode: Callable[[bytes], ChatReply] = decode_chat,
    ) -> None:
        self._response, self._limit, self._chunks = response, limit, chunks
        self._events, self._assembler, self._decode = EventDecoder(), assembler(), decode
        self._size = 0
        self._ended = False
        self._failure: LLMRixError | None = None
        self._whole: ChatReply | None = None

    async def advance(self, deadline: float) -> bool:
        if not self._size and "json" in self._response.headers.get("content-type", ""):
            # Some servers ignore `stream`, and some put an error under status 200.
            self._whole = self._decode(await read_body(self._response, deadline, self._limit))
            self._chunks.append(as_chunk(self._whole))
            return False
        while not self._chunks:
            if self._failure is not None:
                raise self._failure
            if self._ended:
                if self._assembler.finish_reason is None:
                    raise IncompleteStreamError("the stream ended before its finish reason")
                return False
            if self._assembler.finish_reason is None:
                self._take(await self._response.read(deadline))
            else:
                deadline = min(deadline, monotonic() + _WAIT_FOR_USAGE)
                await self._take_trailer(deadline)
            if self._ended and self._failure is None:
                await self._drain()
        return True

    def reply(self) -> ChatReply:
        return self._whole or self._assembler.reply()

    def output_tokens(self) -> int:
        return _estimate(self.reply())

    def _take(self, piece: bytes) -> None:
        self._size += len(piece)
        self._ended = not piece
        try:
            if self._size > self._limit:
                raise too_large(self._limit)
            for data in self._events.feed(piece or b"\n\n"):
                if data.startswith(b"[DONE]"):
                    self._ended = True
                    return
                if (chunk := self._assembler.add_event(data)) is not None:
                    self._chunks.append(chunk)
        except LLMRixError as error:
            # The output that came before it is still delivered, however the bytes were split.
            if self._assembler.finish_reason is not None:
                self._ended = True
            elif piece:
                self._failure = error

    async def _take_trailer(self, deadline: float) -> None:
        try:
            self._take(await self._response.read(deadline))
        except (TimeoutError, ModelConnectionError):
            self._ended = True  # The answer is whole. Only its usage is lost.

    async def _drain(self) -> None:
        """A connection can be used again only if its body was read to the end."""
        with suppress(TimeoutError, ModelConnectionError):
            await self._response.read(monotonic() + _WAIT_FOR_END)


def as_chunk(reply: ChatReply) -> ChatChunk:
    calls = [
        ToolCallDelta(position, call["id"], call["function"]["name"], call["function"]["arguments"])
        for position, call in enumerate(reply.tool_calls)
    ]
    extras = reply.extras or None
    return ChatChunk(reply.text, reply.reasoning, reply.refusal, calls, reply.logprobs, extras)


def _estimate(reply: ChatReply) -> int:
    arguments = sum(len(call["function"]["arguments"]) for call in reply.tool_calls)
    return tokens_in(len(reply.text) + len(reply.reasoning) + arguments)
