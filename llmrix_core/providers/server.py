"""One server at one URL: its addresses, its headers and its secrets."""

import re
from collections.abc import Mapping
from hashlib import blake2b
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from llmrix_core.config.fields import check_header
from llmrix_core.config.schema import Integration
from llmrix_core.errors import AuthenticationError
from llmrix_core.providers.auth import KEY_HEADERS, Authenticator, Credentials
from llmrix_core.providers.provider import Provider
from llmrix_core.runtime.base import Request
from llmrix_core.runtime.network import Address, proxy_for

_CHAT_PATH = "/chat/completions"
_VERSION = re.compile(r"/v\d+\w*(/|$)")
_PLAIN = {
    "content-type": "application/json",
    # A compressor on the way would hold a stream's chunks back.
    "accept-encoding": "identity",
    "user-agent": "llmrix",
}
_PRINTABLE = "".join(map(chr, range(32, 127)))
# A shorter key is a placeholder, such as EMPTY, for a server that checks none.
_SHORTEST_REAL_KEY = 16


class Item(NamedTuple):
    """A request about one of the things under a path, such as a job. `tail` is already quoted."""

    method: str
    tail: str
    query: str


class Server:
    def __init__(
        self,
        url: str,
        api_key: str,
        provider: Provider,
        settings: Integration,
        authenticator: Authenticator | None,
        session_key: str | None,
    ) -> None:
        parts = urlsplit(url)
        self._origin = f"{parts.scheme}://{parts.netloc}"
        self._path = _api_path(parts.path, provider)
        self._query = f"?{parts.query}" if parts.query else ""
        self.base_url = self._origin + self._path
        self._api_key, self._settings, self._authenticator = api_key, settings, authenticator
        self._headers = _headers(api_key, settings)
        self._addresses: dict[tuple[str, bool], Address] = {}
        # Every worker derives the same key, so all of them name a session alike.
        key = session_key or f"{self.base_url}\n{api_key}"
        self._hash_key = blake2b(key.encode(), digest_size=32).digest()
        self.job_key = blake2b(key=self._hash_key, person=b"job ids").digest()
        self.has_secret = bool(session_key) or len(api_key) >= _SHORTEST_REAL_KEY

    def request(
        self,
        path: str,
        body: bytes | None,
        connect_timeout: float,
        *,
        headers: Mapping[str, str] | None = None,
        at_root: bool = False,
        item: Item | None = None,
    ) -> Request:
        address = self._addresses.get((path, at_root)) or self._add_address(path, at_root)
        method = "GET" if body is None else "POST"
        if item is not None:
            method, address, body = item.method, self._address_of(item, address), body or None
        sent = {**self._headers, **headers} if headers else self._headers
        if self._authenticator is not None:
            given = Credentials(method, address.url, body, self._api_key, self._settings.options)
            sent = sent | _authenticate(self._authenticator, given)
        return Request(method, address, sent, body, connect_timeout)

    def is_at(self, url: str) -> bool:
        return url.rstrip("/").removesuffix("/v1") == self.base_url.removesuffix("/v1")

    def pseudonym(self, identity: bytes) -> str:
        """What this server is told in place of a tenant's or a session's id."""
        return blake2b(identity, key=self._hash_key, digest_size=16).hexdigest()

    def secrets(self, sent: Mapping[str, str]) -> list[str]:
        """What in a request's headers must not turn up in an error."""
        values = [value.rpartition(" ")[2] for name, value in sent.items() if name not in _PLAIN]
        return [value for value in (self._api_key, *values) if len(value) >= 4]

    def is_impersonated_by(self, headers: Mapping[str, str]) -> bool:
        """Whether a call's own headers replace the configured credentials."""
        return any(
            name in self._headers or name == "authorization" for name in headers.keys() - _PLAIN
        )

    def _address_of(self, item: Item, parent: Address) -> Address:
        """Not kept, as there is no end to them."""
        query = "&".join(filter(None, (self._query[1:], item.query)))
        url = parent.url.removesuffix(self._query) + item.tail + (query and f"?{query}")
        return Address(url, parent.ca_file, parent.proxy)

    def _add_address(self, path: str, at_root: bool) -> Address:
        prefix = self._path.removesuffix("/v1") if at_root else self._path
        url = self._origin + prefix + path + self._query
        address = Address(url, self._settings.ca_file, proxy_for(url))
        return self._addresses.setdefault((path, at_root), address)


def _api_path(path: str, provider: Provider) -> str:
    path = path.rstrip("/")
    if path.endswith(_CHAT_PATH):
        return path.removesuffix(_CHAT_PATH)
    if not path:
        return provider.api_path
    return path if provider.any_path or _VERSION.search(path) else f"{path}/v1"


def _headers(api_key: str, settings: Integration) -> dict[str, str]:
    headers = dict(_PLAIN)
    for name, value in (("http-referer", settings.site_url), ("x-title", settings.app_name)):
        if value:
            headers[name] = quote(value, safe=_PRINTABLE)
    if api_key and settings.authenticator in KEY_HEADERS:
        name, prefix = KEY_HEADERS[settings.authenticator]
        headers[name] = prefix + api_key
    return headers | {k.lower(): v.get_secret_value() for k, v in settings.headers.items()}


def _authenticate(authenticator: Authenticator, given: Credentials) -> dict[str, str]:
    try:
        headers = authenticator(given)
        for name, value in headers.items():
            check_header(name, value)
    except Exception as error:
        # Its own message may hold a secret.
        raise AuthenticationError(f"the authenticator raised {type(error).__name__}") from None
    return {name.lower(): value for name, value in headers.items()}
