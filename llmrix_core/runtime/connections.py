"""Which blocking connection reaches an address, directly or through its proxy."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from http import client
from typing import Any, NamedTuple
from urllib.parse import unquote

from urllib3.connection import HTTPSConnection, ProxyConfig
from urllib3.util import Url, make_headers, parse_url

from llmrix_core.errors import ConfigurationError
from llmrix_core.runtime.network import Address


class Path(NamedTuple):
    """Addresses with one `origin` share connections. `target` and `headers` go into a request."""

    origin: object
    target: str
    headers: Mapping[str, str]
    connection: Callable[[], client.HTTPConnection]


@lru_cache(maxsize=4096)
def path_to(address: Address) -> Path:
    url = parse_url(address.url)
    origin = url.scheme, url.netloc, address.ca_file, address.proxy
    if address.proxy is None:
        return Path(origin, url.request_uri, {}, partial(_direct, url, address))
    proxy = _proxy_url(address.proxy)
    if proxy.scheme not in ("http", "https"):
        raise ConfigurationError(f"for a {proxy.scheme} proxy, pass your own http_client")
    credentials = make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth))
    if url.scheme == "http":
        return Path(origin, url.url, credentials, partial(_direct, proxy, address))
    return Path(origin, url.request_uri, {}, partial(_Tunnel, url, proxy, credentials, address))


def _proxy_url(text: str) -> Url:
    with suppress(ValueError):  # Its message would quote the password.
        return parse_url(text)
    raise ConfigurationError(
        "the proxy's URL in the environment is not valid; percent-encode its user and password"
    )


def _direct(url: Url, address: Address) -> client.HTTPConnection:
    if url.scheme == "https":
        return client.HTTPSConnection(url.netloc or "", context=address.tls)
    return client.HTTPConnection(url.netloc or "")


class _Tunnel(client.HTTPSConnection):
    """urllib3 digs it, since the proxy may speak TLS too, and `http.client` cannot nest that."""

    def __init__(self, url: Url, proxy: Url, credentials: dict[str, str], address: Address) -> None:
        super().__init__(url.netloc or "", context=address.tls)
        self._url, self._proxy, self._credentials, self._tls = url, proxy, credentials, address.tls

    def connect(self) -> None:
        proxy, scheme = self._proxy, self._proxy.scheme or ""
        digger: Any = HTTPSConnection(
            (proxy.host or "").strip("[]"),
            proxy.port or (443 if scheme == "https" else 80),
            timeout=self.timeout,
            ssl_context=self._tls,
            proxy=proxy,
            proxy_config=ProxyConfig(self._tls, False, None, None),
        )
        digger.set_tunnel(self._url.host, self.port, self._credentials, scheme)
        try:
            digger.connect()
        finally:
            self.sock = digger.sock
