"""A scripted upstream on a real loopback socket, for faults and for services out of reach.

A step is a function that answers one request. Chats take the next step of the script, and when
the script is empty, the default. `on(path, step)` sets what any other path does.
"""

import base64
import contextlib
import json
import select
import socket
import struct
import sys
import threading
import time
from collections import deque
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
PING = b": ping\n\n"
DONE = b"data: [DONE]\n\n"


@dataclass
class Received:
    path: str
    headers: dict
    body: dict


class Exchange(BaseHTTPRequestHandler):
    """What a step is given: the request as `received`, and the means to answer it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.received = Received(self.path, headers, json.loads(raw or b"{}"))
        self.server.upstream.step_for(self.received)(self)

    do_GET = do_POST  # noqa: N815

    def handle(self):
        upstream = self.server.upstream
        upstream.connections += 1
        upstream.sockets.add(self.connection)
        try:
            with contextlib.suppress(OSError):
                super().handle()
        finally:
            upstream.sockets.discard(self.connection)

    def log_message(self, *args):
        pass

    def send_whole(self, body, status=200, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        defaults = {"content-type": "application/json", "content-length": len(data)}
        self.send_head(status, defaults | (headers or {}))
        self.wfile.write(data)

    def send_head(self, status, headers):
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self.wfile.write(f"HTTP/1.1 {status} Scripted\r\n{lines}\r\n".encode())

    def start_chunks(self, content_type="text/event-stream"):
        self.send_head(200, {"content-type": content_type, "transfer-encoding": "chunked"})

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def client_stays(self, seconds):
        """Wait, and say whether the client is still there."""
        return not select.select([self.connection], [], [], seconds)[0]


class Upstream:
    def __init__(self, tls=None):
        self.requests = []
        self.connections = 0
        self.sockets = set()
        self.default = answer("OK")
        self._script = deque()
        self._by_path = {
            "/release_kv_cache": whole({"block_released": 3}),
            "/close_session": whole(b""),
            "/embeddings": embed_by_length,
            "/rerank": rank_by_length,
        }
        self._server = _Server(("127.0.0.1", 0), Exchange)
        self._server.upstream = self
        if tls is not None:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.root = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.root}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def script(self, *steps):
        self._script.extend(steps)
        return self

    def always(self, step):
        self.default = step
        return self

    def on(self, path, step):
        self._by_path[path] = step
        return self

    def step_for(self, received):
        self.requests.append(received)
        for path, step in self._by_path.items():
            if received.path.partition("?")[0].endswith(path):
                return step
        try:
            return self._script.popleft()
        except IndexError:
            return self.default

    def bodies(self, path):
        return [request.body for request in self.requests if path in request.path]

    @property
    def chats(self):
        return self.bodies("/chat/completions")

    @property
    def releases(self):
        return self.bodies("/release_kv_cache")

    def stop(self):
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self.sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, client_address):
        """Clients hang up on purpose here, so only a step's own bugs are printed."""
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


def event(data):
    return b"data: %b\n\n" % json.dumps(data, ensure_ascii=False).encode()


def delta(finish_reason=None, **fields):
    choice = {"index": 0, "delta": fields, "finish_reason": finish_reason}
    return event({"id": "chat-1", "model": "scripted", "choices": [choice]})


ROLE = delta(role="assistant", content="")
STOP = delta("stop")


def tool_call(name, arguments, id="call_1"):
    return {
        "id": id,
        "type": "function",
        "function": {"name": name, "arguments": json.dumps(arguments)},
    }


def answer(text="", *, tool_calls=(), reasoning=None, usage=USAGE, pause=0):
    """A good answer, whole or streamed as the request asks. `pause` comes before it."""
    finish_reason = "tool_calls" if tool_calls else "stop"

    def step(exchange):
        if pause and not exchange.client_stays(pause):
            return
        if not exchange.received.body.get("stream"):
            message = {"role": "assistant", "content": text or None}
            message |= {"tool_calls": list(tool_calls)} if tool_calls else {}
            message |= {"reasoning_content": reasoning} if reasoning else {}
            choice = {"index": 0, "message": message, "finish_reason": finish_reason}
            body = {"id": "chat-1", "object": "chat.completion", "created": 1, "model": "scripted"}
            exchange.send_whole(body | {"choices": [choice], "usage": usage})
            return
        pieces = [ROLE, *(delta(reasoning_content=piece) for piece in _pieces(reasoning or ""))]
        pieces += [delta(content=piece) for piece in _pieces(text)]
        for index, call in enumerate(tool_calls):
            opening = {**call, "index": index, "function": {"name": call["function"]["name"]}}
            pieces.append(delta(tool_calls=[opening]))
            for piece in _pieces(call["function"]["arguments"]):
                pieces.append(
                    delta(tool_calls=[{"index": index, "function": {"arguments": piece}}])
                )
        pieces += [delta(finish_reason), event({"choices": [], "usage": usage}), DONE]
        stream(*pieces)(exchange)

    return step


def _pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def whole(body, status=200, headers=None):
    return lambda exchange: exchange.send_whole(body, status, headers)


def failure(status, message="scripted failure", headers=None, **fields):
    return whole({"error": {"message": message, **fields}}, status, headers)


def end(exchange):
    exchange.send_chunk(b"")


def stream(*pieces, then=end, content_type="text/event-stream"):
    """Send bytes as they are; a number is a pause. `then` is the step that follows."""

    def step(exchange):
        exchange.start_chunks(content_type)
        for piece in pieces:
            if isinstance(piece, bytes):
                exchange.send_chunk(piece)
            elif not exchange.client_stays(piece):
                return
        then(exchange)

    return step


def hang(exchange):
    """Say nothing until the client goes away."""
    exchange.client_stays(60)
    exchange.close_connection = True


def reset(exchange):
    exchange.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    cut(exchange)


def cut(exchange):
    exchange.close_connection = True


def repeat(piece, every=0.02):
    """Within a stream, send one piece until the client goes away, or for a minute."""

    def step(exchange):
        stop_at = time.monotonic() + 60
        while exchange.client_stays(every) and time.monotonic() < stop_at:
            exchange.send_chunk(piece)
        cut(exchange)

    return step


def embed_by_length(exchange):
    """Each text's vector is [its length, 1]."""
    body = exchange.received.body
    vectors = [[float(len(text)), 1.0] for text in body["input"]]
    if body.get("encoding_format") == "base64":
        vectors = [base64.b64encode(struct.pack("<2f", *vector)).decode() for vector in vectors]
    data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    exchange.send_whole({"data": data, "usage": {"prompt_tokens": len(data)}})


def rank_by_length(exchange):
    """The longest document is the most relevant."""
    body = exchange.received.body
    results = [{"index": i, "relevance_score": len(d)} for i, d in enumerate(body["documents"])]
    results.sort(key=lambda result: -result["relevance_score"])
    exchange.send_whole({"results": results[: body.get("top_n")], "usage": {"total_tokens": 7}})


def eventually(condition, seconds=10):
    """Wait for something that another thread does."""
    stop_at = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < stop_at, "the condition never came true"
        time.sleep(0.01)
