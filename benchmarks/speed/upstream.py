"""A scripted upstream in a process of its own, so that no contender pays for it.

A base URL ends in `/<script>/<size>/v1`, which says how its chats are answered.
"""

import asyncio
import base64
import multiprocessing
import random
import socket
import ssl
from array import array
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import orjson
import trustme

from benchmarks.speed.texts import ANSWER, DIMENSIONS, MODEL, TOKEN

REPLICAS = 3
_ARGUMENT_PIECE = 200
_USAGE = {"prompt_tokens": 20, "completion_tokens": 18, "total_tokens": 38}
_ABOUT = {"id": "chatcmpl-1", "created": 1, "model": MODEL}
# The headers that uvicorn sends, since parsing them is part of what a call costs.
_OK = b"HTTP/1.1 200 OK\r\ndate: Mon, 04 Jan 2027 00:00:00 GMT\r\nserver: uvicorn\r\n"
_WHOLE_HEAD = _OK + b"content-type: application/json\r\ncontent-length: %d\r\n\r\n"
_STREAM_HEAD = _OK + b"content-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


class Upstream(NamedTuple):
    origins: list[str]
    tls_origins: list[str]
    ca_file: str


@contextmanager
def running() -> Iterator[Upstream]:
    plain, secure = (
        [socket.create_server(("127.0.0.1", 0), backlog=1024) for _ in range(REPLICAS)]
        for _ in range(2)
    )
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    listeners = dict.fromkeys(plain) | dict.fromkeys(secure, tls)
    server = multiprocessing.get_context("fork").Process(
        target=lambda: asyncio.run(_serve(listeners)), daemon=True
    )
    server.start()
    try:
        with TemporaryDirectory() as folder:
            authority.cert_pem.write_to_path(ca_file := str(Path(folder, "ca.pem")))
            yield Upstream(_origins("http", plain), _origins("https", secure), ca_file)
    finally:
        server.kill()


def _origins(scheme: str, listeners: list[socket.socket]) -> list[str]:
    return [f"{scheme}://127.0.0.1:{listener.getsockname()[1]}" for listener in listeners]


async def _serve(listeners: dict[socket.socket, ssl.SSLContext | None]) -> None:
    for listener, tls in listeners.items():
        await asyncio.start_server(_converse, sock=listener, ssl=tls, backlog=1024)
    await asyncio.Event().wait()


async def _converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with suppress(asyncio.IncompleteReadError, OSError):
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            body = await reader.readexactly(int(head.partition("content-length:")[2].split()[0]))
            _, script, size, _, operation, *_ = head.split()[1].split("/")
            if operation == "embeddings":
                request = orjson.loads(body)
                writer.write(_embeddings(len(request["input"]), request.get("encoding_format")))
            elif operation == "rerank":
                writer.write(_ranking(len(orjson.loads(body)["documents"])))
            elif script == "paced":
                for piece in _text_stream(int(size)):
                    writer.write(piece)
                    await asyncio.sleep(0.001)
            else:
                if script == "slow":
                    await asyncio.sleep(int(size) / 1000)
                writer.write(_chat(script, int(size)))
    writer.close()


@cache
def _chat(script: str, size: int) -> bytes:
    if script == "burst":
        return b"".join(_text_stream(size))
    if script == "arguments":
        return b"".join(_arguments_stream(size))
    text = ANSWER
    if script == "records":
        records = [{"name": f"step {number}", "seconds": number} for number in range(size)]
        text = orjson.dumps({"steps": records}).decode()
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return _whole({**_ABOUT, "object": "chat.completion", "choices": [choice], "usage": _USAGE})


@cache
def _embeddings(count: int, encoding: str | None) -> bytes:
    numbers = random.Random(0)
    floats = array("f", (numbers.uniform(-1, 1) for _ in range(DIMENSIONS)))
    vector = base64.b64encode(floats).decode() if encoding == "base64" else floats.tolist()
    data = [{"object": "embedding", "index": i, "embedding": vector} for i in range(count)]
    return _whole({"object": "list", "model": MODEL, "data": data, "usage": _USAGE})


@cache
def _ranking(count: int) -> bytes:
    scores = random.Random(0)
    results = [{"index": i, "relevance_score": scores.random()} for i in range(count)]
    return _whole({"results": results, "usage": _USAGE})


def _whole(document: dict[str, Any]) -> bytes:
    body = orjson.dumps(document)
    return _WHOLE_HEAD % len(body) + body


@cache
def _text_stream(chunks: int) -> list[bytes]:
    return _stream([{"content": TOKEN}] * chunks, "stop")


def _arguments_stream(size: int) -> list[bytes]:
    text = orjson.dumps({"query": TOKEN * (size // len(TOKEN))}).decode()
    opening = {"id": "call_0", "type": "function", "function": {"name": "tool_0", "arguments": ""}}
    pieces = (
        {"function": {"arguments": text[start : start + _ARGUMENT_PIECE]}}
        for start in range(0, len(text), _ARGUMENT_PIECE)
    )
    deltas = [{"tool_calls": [{"index": 0, **call}]} for call in (opening, *pieces)]
    return _stream(deltas, "tool_calls")


def _stream(deltas: list[dict[str, Any]], finish_reason: str) -> list[bytes]:
    """Each event is an HTTP chunk of its own, as real servers send them."""
    choices = [
        {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None}
        for delta in ({"role": "assistant", "content": ""}, *deltas, {})
    ]
    choices[-1]["finish_reason"] = finish_reason
    about = {**_ABOUT, "object": "chat.completion.chunk"}
    events = [orjson.dumps({**about, "choices": [choice]}) for choice in choices]
    events += [orjson.dumps({**about, "choices": [], "usage": _USAGE}), b"[DONE]"]
    lines = [b"data: %b\n\n" % event for event in events]
    *pieces, last = (b"%x\r\n%b\r\n" % (len(line), line) for line in lines)
    return [_STREAM_HEAD, *pieces, last + b"0\r\n\r\n"]
