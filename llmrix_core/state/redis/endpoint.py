"""Where Redis is and how to log in, as the URI says. No message here quotes the URI."""

from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import redis
import redis.asyncio
from redis.connection import AbstractConnection, parse_url

from llmrix_core.errors import ConfigurationError

# Seconds of silence after which Redis counts as unreachable.
PATIENCE = 1.0

_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (*_FILES, "ssl_password", "ssl_cert_reqs", "ssl_check_hostname")
_OPTIONS = ("db", "username", "password", "client_name")
_CLASSES = {"redis": "Connection", "rediss": "SSLConnection", "unix": "UnixDomainSocketConnection"}


class Node(NamedTuple):
    """A host and port, or a socket's path and 0."""

    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}" if self.port else self.host


class Endpoint:
    """Makes bare connections. Unlike redis-py's clients, they never send a command twice."""

    def __init__(self, uri: str) -> None:
        scheme, options = _parse(uri.strip())
        self._class = _CLASSES[scheme]
        if scheme == "unix":
            self.seed = Node(options.pop("path"), 0)
        else:
            self.seed = Node(options.pop("host"), options.pop("port", 6379))
        # These two spare a new connection the round trips of HELLO and CLIENT SETINFO.
        self._options: dict[str, Any] = options | {"protocol": 2, "driver_info": None}

    def blocking(self, node: Node) -> AbstractConnection:
        made: AbstractConnection = getattr(redis, self._class)(**self._arguments(node, PATIENCE))
        return made

    def asynchronous(self, node: Node) -> redis.asyncio.Connection:
        made: redis.asyncio.Connection = getattr(redis.asyncio, self._class)(
            **self._arguments(node, None)
        )
        return made

    def describe(self, error: Exception) -> str:
        # A server that does not know AUTH repeats its arguments.
        text = str(error).partition(", with args")[0].rstrip(".") or type(error).__name__
        password = self._options.get("password")
        return text.replace(password, "***") if password else text

    def _arguments(self, node: Node, timeout: float | None) -> dict[str, Any]:
        place = node._asdict() if node.port else {"path": node.host}
        return (
            self._options | place | {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        )


def _parse(uri: str) -> tuple[str, dict[str, Any]]:
    options: dict[str, Any] | None
    try:
        parts, options = urlsplit(uri), parse_url(uri)  # type: ignore[no-untyped-call]
        (parts.hostname or "").encode("idna")
    except ValueError:
        options = None  # Raised below, so that the error's context holds no piece of the URI.
    # A bare / ? or # ends the password early, and its start would be taken for the host or port.
    if options is None or "@" in parts.query or "#" in uri:
        raise _malformed()
    if parts.scheme == "unix":
        if parts.netloc.rpartition("@")[2] or "path" not in options:
            raise _malformed()
    elif not parts.hostname or parts.port == 0 or not (parts.path.strip("/") or "0").isdecimal():
        raise _malformed()

    options.pop("connection_class", None)
    allowed = (*_OPTIONS, *_TLS_OPTIONS) if parts.scheme == "rediss" else _OPTIONS
    place = ("path",) if parts.scheme == "unix" else ("host", "port")
    if options.keys() - {*allowed, *place}:
        raise _mistake(f"has an unknown option. Expected any of: {', '.join(allowed)}")
    if options.get("ssl_cert_reqs", "none") not in ("none", "optional", "required"):
        raise _mistake("expected none, optional or required for ssl_cert_reqs")
    for name in _FILES:
        if name in options and not Path(options[name]).exists():
            raise _mistake(f"the file that {name} names does not exist")
    return parts.scheme, options


def _malformed() -> ConfigurationError:
    return _mistake(
        "expected redis://[user:password@]host[:port][/db], the same with rediss://, or "
        "unix:///path. In a password, write / ? # @ [ ] and % in percent-encoding"
    )


def _mistake(problem: str) -> ConfigurationError:
    return ConfigurationError(f"state.redis.uri: {problem}")
