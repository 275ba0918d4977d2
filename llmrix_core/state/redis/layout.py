"""Format version 1: the names of keys and fields, and how a chain is stored.

Workers of different releases share one Redis. A change that they could misread needs a new version.
"""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from urllib.parse import quote, unquote

import orjson

from llmrix_core.state.contract import Chain, Meter

VERSION = 1


class Keys:
    """A deployment's keys. They share one hash tag, so any script may use them on a cluster."""

    def __init__(self, prefix: str) -> None:
        name = escape(prefix)
        tag = blake2b(name.encode(), digest_size=4).hexdigest()
        self._base = f"{name}:v{VERSION}:{{{tag}}}:"
        self.of_targets = [self._base + key for key in ("health", "changes", "leases", "meters")]

    def session(self, key: str) -> str:
        return f"{self._base}session:{key}"

    def bandit(self, name: str) -> str:
        return f"{self._base}bandit:{name}"

    def quota(self, meter: Meter) -> str:
        return f"{self._base}{meter.name}:{meter.key}"


@lru_cache(maxsize=4096)
def escape(name: str) -> str:
    """Keep a user's name from being read as a hash tag, a pattern or a separator."""
    return quote(name, safe="/:#@", errors="surrogatepass")


def unescape(name: str) -> str:
    return unquote(name, errors="surrogatepass")


def pin_field(name: str) -> str:
    return f"pin:{escape(name)}"


def chain_field(chain_id: str) -> str:
    return f"chain:{chain_id}"


def encode_chain(chain: Chain) -> bytes:
    return orjson.dumps(chain._asdict())


def decode_chains(stored: Iterable[bytes]) -> list[Chain]:
    """Fields that a later release added are passed over."""
    records = (Chain._field_defaults | orjson.loads(one) for one in stored)
    return [Chain._make(map(record.__getitem__, Chain._fields)) for record in records]
