"""The default blocking transport: `http.client`, with its idle connections kept for a while.

Past the connect a socket has no timeout. All waiting is left to the alarm.
"""

import os
import socket
import ssl
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from http.client import HTTPConnection, HTTPResponse, IncompleteRead
from math import inf
from time import monotonic
from typing import Any, TypeAlias, cast

from urllib3.util import wait_for_read

from llmrix_core.runtime.base import IDLE_SECONDS, Request
from llmrix_core.runtime.blocking import in_thread
from llmrix_core.runtime.connections import Path, path_to
from llmrix_core.runtime.responses import BlockingResponse
from llmrix_core.runtime.watchdog import Alarm

_IDLE_CONNECTIONS = 256
_READ_SIZE = 256 * 1024
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32

# Each connection with the time since which it is idle, oldest first.
_Pool: TypeAlias = list[tuple[float, HTTPConnection]]


class ConnectError(Exception):
    """Nothing of the request was sent."""


class StdlibTransport:
    def __init__(self) -> None:
        # By process too: a forked child must not talk over its parent's sockets.
        self._idle: dict[object, _Pool] = {}
        weakref.finalize(self, _close_all, self._idle)

    def open(self, request: Request, deadline: float) -> BlockingResponse:
        path = path_to(request.address)
        key = os.getpid(), path.origin
        idle = self._idle.setdefault(key, [])
        connection, alarm = _take(idle) or path.connection(), Alarm()
        try:
            exchange = partial(_exchange, connection, path, request, alarm, deadline)
            response = alarm.run(exchange, deadline)
        except BaseException:
            connection.close()
            raise

        def close() -> None:
            alarm.shut_down = lambda: None  # The socket may soon be another call's.
            is_read = response.isclosed() or response.length == 0
            is_clean = is_read and not (alarm.failed or alarm.rang)
            response.close()
            has_room = self._idle.get(key) is idle and len(idle) < _IDLE_CONNECTIONS
            if is_clean and has_room and connection.sock is not None and response.status >= 200:
                idle.append((monotonic(), connection))
            else:
                connection.close()

        read: Callable[[], bytes] = partial(_read, response)
        if response.headers.get("content-encoding") in ("gzip", "deflate"):
            read = partial(next, _inflated(read), b"")
        headers: Any = response.headers
        return BlockingResponse(response.status, headers, read, close, alarm)

    def close(self) -> None:
        _close_all(self._idle)


def _take(idle: _Pool) -> HTTPConnection | None:
    with suppress(IndexError):
        _close_older(idle, monotonic() - IDLE_SECONDS)
        while True:
            connection = idle.pop()[1]
            if not wait_for_read(connection.sock, 0):  # Else the server has hung up.
                return connection
            connection.close()
    return None


def _exchange(
    connection: HTTPConnection, path: Path, request: Request, alarm: Alarm, deadline: float
) -> HTTPResponse:
    if connection.sock is None:
        _connect(connection, request.connect_timeout, deadline)
    alarm.shut_down = partial(_shut_down, connection.sock)
    headers = {**request.headers, **path.headers} if path.headers else request.headers
    # A server may refuse an upload and hang up before it is all sent.
    with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
        connection.request(request.method, path.target, request.body, headers)
    response: Any = connection.getresponse()
    while 101 < response.status < 200:  # `http.client` takes early hints for the answer.
        response.headers = None
        response.begin()
    return cast("HTTPResponse", response)


def _connect(connection: HTTPConnection, timeout: float, deadline: float) -> None:
    """On a thread, since no alarm can end a name lookup, or the tries of each address in turn."""
    connection.timeout = min(timeout, max(deadline - monotonic(), 0.001))
    connecting = in_thread(connection.connect)
    try:
        connecting.result(deadline - monotonic())
    except Exception as error:
        connecting.add_done_callback(lambda _: connection.close())
        raise ConnectError from error
    if connection.sock is not None:  # A recorder's stand-in has no socket.
        connection.sock.settimeout(None)


def _shut_down(sock: Any) -> None:
    """Not by `SSLSocket`'s own method: it drops TLS first, and a send would go in the clear."""
    outermost = getattr(sock, "socket", sock)  # TLS within TLS wraps its socket.
    socket.socket.shutdown(outermost, socket.SHUT_RDWR)


def _read(response: HTTPResponse) -> bytes:
    piece = response.read1(_READ_SIZE)
    if not piece and isinstance(response.length, int) and response.length:
        raise IncompleteRead(b"")
    return piece


def _inflated(read: Callable[[], bytes]) -> Iterator[bytes]:
    """In bounded pieces, so that the limit on a reply's size holds for a compressed one."""
    inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
    while piece := (inflater.unused_data if inflater.eof else inflater.unconsumed_tail) or read():
        if inflater.eof:  # Another member follows.
            inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        if data := inflater.decompress(piece, _READ_SIZE):
            yield data
    yield inflater.flush()


def _close_older(idle: _Pool, moment: float) -> None:
    """Raises `IndexError` once the pool is empty, which another thread may bring about."""
    while idle[0][0] < moment:
        idle.pop(0)[1].close()


def _close_all(pools: dict[object, _Pool]) -> None:
    with suppress(KeyError):
        while True:
            with suppress(IndexError):
                _close_older(pools.popitem()[1], inf)
