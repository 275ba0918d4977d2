"""Scripted replicas in a process of their own. A base URL is `/whole/v1` or `/stream/v1`."""

import asyncio
import multiprocessing
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import orjson
import uvloop

from benchmarks.speed.texts import ANSWER, TOKEN

# One that LiteLLM has a price for. With an unknown name, each of its requests takes twice the CPU.
MODEL = "gpt-4o-mini"
CHUNKS = 50

_REPLICAS = 3
_ABOUT = {"id": "chatcmpl-1", "created": 1, "model": MODEL}
_USAGE = {"prompt_tokens": 20, "completion_tokens": 18, "total_tokens": 38}
_NOT_FOUND = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"


@contextmanager
def running() -> Iterator[list[str]]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(_REPLICAS)]
    server = multiprocessing.get_context("fork").Process(
        target=lambda: uvloop.run(_serve(listeners)), daemon=True
    )
    server.start()
    try:
        yield [f"http://127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]
    finally:
        server.kill()


async def _serve(listeners: list[socket.socket]) -> None:
    replies = {b"/whole/v1/chat/completions": _whole(), b"/stream/v1/chat/completions": _stream()}

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, OSError):
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                length = head.partition(b"content-length:")[2].partition(b"\r")[0]
                await reader.readexactly(int(length or 0))
                writer.write(replies.get(head.split(None, 2)[1], _NOT_FOUND))
        writer.close()

    servers = [await asyncio.start_server(converse, sock=listener) for listener in listeners]
    await asyncio.gather(*(server.serve_forever() for server in servers))


def _whole() -> bytes:
    choice = {"index": 0, "message": {"role": "assistant", "content": ANSWER}}
    choices = [choice | {"finish_reason": "stop"}]
    document = {**_ABOUT, "object": "chat.completion", "choices": choices, "usage": _USAGE}
    return _reply(b"application/json", [orjson.dumps(document)])


def _stream() -> bytes:
    def event(**fields: Any) -> bytes:
        return b"data: %b\n\n" % orjson.dumps(
            {**_ABOUT, "object": "chat.completion.chunk", **fields}
        )

    def delta(finish_reason: str | None = None, **fields: str) -> bytes:
        return event(choices=[{"index": 0, "delta": fields, "finish_reason": finish_reason}])

    events = [delta(role="assistant", content=""), *[delta(content=TOKEN)] * CHUNKS, delta("stop")]
    events += [event(choices=[], usage=_USAGE), b"data: [DONE]\n\n"]
    return _reply(b"text/event-stream", events)


def _reply(content_type: bytes, pieces: list[bytes]) -> bytes:
    head = b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ntransfer-encoding: chunked\r\n\r\n"
    chunks = (b"%x\r\n%b\r\n" % (len(piece), piece) for piece in (*pieces, b""))
    return head % content_type + b"".join(chunks)
