"""The default blocking transport."""

import os
import socket
import threading
from functools import lru_cache, partial
from time import monotonic
from typing import Any
from urllib.parse import unquote

import urllib3

from llmrix_core.errors import ConfigurationError
from llmrix_core.runtime.base import Request
from llmrix_core.runtime.network import Address
from llmrix_core.runtime.responses import BlockingResponse
from llmrix_core.runtime.watchdog import Alarm

_IDLE_CONNECTIONS = 256
_READ_SIZE = 256 * 1024

_this_thread = threading.local()


class _Pool(urllib3.HTTPConnectionPool):
    """Leaves all waiting, past the connect, to the alarm. urllib3 has no public way to."""

    def _get_conn(self, timeout: float | None = None) -> Any:
        connection: Any = super()._get_conn(timeout)
        _this_thread.alarm.shut_down = lambda: connection.sock.shutdown(socket.SHUT_RDWR)
        return connection

    def _validate_conn(self, conn: Any) -> None:
        super()._validate_conn(conn)
        if conn.is_closed:
            conn.connect()
        conn.timeout = None  # Else the connect timeout would also bound a slow upload.


class _TlsPool(_Pool, urllib3.HTTPSConnectionPool):
    pass


class Urllib3Transport:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._pools: dict[object, urllib3.HTTPConnectionPool] = {}

    def open(self, request: Request, deadline: float) -> BlockingResponse:
        if self._pid != os.getpid():
            # A forked child must not talk over its parent's sockets.
            self._pid, self._pools = os.getpid(), {}
        address = request.address
        origin, path = _split(address)
        pool = self._pools.get(origin) or self._pools.setdefault(origin, _pool(address))
        connect = min(request.connect_timeout, max(deadline - monotonic(), 0.001))
        alarm = _this_thread.alarm = Alarm()
        send = partial(
            pool.urlopen,
            request.method,
            path,
            request.body,
            request.headers,
            retries=False,
            redirect=False,
            assert_same_host=False,
            timeout=urllib3.Timeout(connect=connect, read=None),
            preload_content=False,
        )
        try:
            response = alarm.run(send, deadline)
        finally:
            del _this_thread.alarm
        alarm.shut_down = partial(urllib3.HTTPResponse.shutdown, response)  # type: ignore[arg-type]
        if "transfer-encoding" in response.headers:
            next_piece = partial(next, response.stream(_READ_SIZE, decode_content=True), b"")
        else:
            next_piece = partial(response.read1, _READ_SIZE)
        close = partial(_close, response)
        return BlockingResponse(response.status, response.headers, next_piece, close, alarm)

    def close(self) -> None:
        pools, self._pools = self._pools, {}
        for pool in pools.values():
            pool.close()


def _close(response: urllib3.BaseHTTPResponse) -> None:
    # A body that was read to its end has given its connection back already.
    response.close()
    if isinstance(response, urllib3.HTTPResponse):  # A recorder's stand-in has no connection.
        response.release_conn()


@lru_cache(maxsize=4096)
def _split(address: Address) -> tuple[object, str]:
    """What addresses that can share a connection have in common, and what to ask for on it."""
    url = urllib3.util.parse_url(address.url)
    # A proxy tunnels HTTPS, but is told a plain request's whole URL.
    path = address.url if address.proxy and url.scheme == "http" else url.request_uri
    return (url.scheme, url.netloc, address.ca_file, address.proxy), path


def _pool(address: Address) -> urllib3.HTTPConnectionPool:
    if address.proxy is None:
        manager = urllib3.PoolManager(maxsize=_IDLE_CONNECTIONS, ssl_context=address.tls)
    else:
        proxy = urllib3.util.parse_url(address.proxy)
        if proxy.scheme not in ("http", "https"):
            raise ConfigurationError(f"for a {proxy.scheme} proxy, pass your own http_client")
        credentials = proxy.auth and unquote(proxy.auth)
        manager = urllib3.ProxyManager(
            proxy._replace(auth=None).url,
            proxy_headers=urllib3.make_headers(proxy_basic_auth=credentials),
            proxy_ssl_context=address.tls if proxy.scheme == "https" else None,
            maxsize=_IDLE_CONNECTIONS,
            ssl_context=address.tls,
        )
    manager.pool_classes_by_scheme = {"http": _Pool, "https": _TlsPool}
    return manager.connection_from_url(address.url)
