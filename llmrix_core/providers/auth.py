"""How a request proves who sends it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True, slots=True, repr=False)
class Credentials:
    """What an authenticator is given: the request, and its integration's key and `options`."""

    method: str
    url: str
    body: bytes | None
    api_key: str
    options: Mapping[str, Any]


# Called for each request, on the caller's thread or loop. It returns the headers to add.
Authenticator: TypeAlias = Callable[[Credentials], Mapping[str, str]]

# The built-in ones: the header that carries the key, and what stands before the key.
KEY_HEADERS = {
    "bearer": ("authorization", "Bearer "),
    "api-key": ("api-key", ""),
    "x-api-key": ("x-api-key", ""),
}
