"""What the engine needs from the outside world.

The engine is written once, as coroutines over a `Runtime`. An async caller awaits them. A sync
caller gives them blocking I/O, so they never suspend and `drive` runs them on its own thread.
Deadlines are `time.monotonic()` values, and one that passes raises `TimeoutError`.
"""

import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeVar

from llmrix_core.errors import ModelConnectionError, ResponseTooLargeError
from llmrix_core.runtime.network import Address

T = TypeVar("T")
Job: TypeAlias = Callable[[], Coroutine[Any, Any, T]]

# An idle connection goes before uvicorn's 5 s drop it under a request, and long before a load
# balancer forgets it in silence.
IDLE_SECONDS = 4


@dataclass(slots=True, repr=False)
class Request:
    method: str
    address: Address
    headers: Mapping[str, str]
    body: bytes | None
    connect_timeout: float


class Response(Protocol):
    status: int
    headers: Mapping[str, str]

    async def read(self, deadline: float) -> bytes:
        """The next bytes to arrive, or none at the end."""

    async def close(self) -> None:
        """Give the connection back if the body was read, and else cut it."""

    def abandon(self) -> None:
        """Close from another thread, once the reader is gone."""


class Runtime(Protocol):
    blocking: bool

    def load(self) -> object:
        """Import the HTTP library, if this is the first call: no target should pay for that."""

    async def open(self, request: Request, deadline: float) -> Response:
        """Send a request and wait for the reply's headers."""

    async def sleep(self, seconds: float) -> None: ...

    async def gather(self, jobs: Sequence[Job[T]], limit: int) -> list[T]:
        """Run jobs, `limit` at a time. The first error cancels the others."""

    async def offload(self, function: Callable[[], T], deadline: float) -> T:
        """Run someone else's blocking function, and stop waiting for it at the deadline."""


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that was given the blocking runtime."""
    try:
        coroutine.send(None)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
    coroutine.close()
    raise RuntimeError("a coroutine suspended under the blocking runtime")


async def read_body(response: Response, deadline: float, limit: int) -> bytes:
    pieces, size = [], 0
    while piece := await response.read(deadline):
        pieces.append(piece)
        size += len(piece)
        if size > limit:
            raise too_large(limit)
    return b"".join(pieces)


def too_large(limit: int) -> ResponseTooLargeError:
    return ResponseTooLargeError(
        f"the reply passed the limit of {limit:,} bytes (execution.max-response-bytes)"
    )


def connection_error(error: BaseException) -> ModelConnectionError:
    """Name the root cause alone: a library's own exception may hold the request's headers."""
    while (cause := error.__cause__ or error.__context__) is not None and not (
        isinstance(error, OSError) and type(error).__module__ in ("builtins", "socket", "ssl")
    ):
        error = cause
    detail = getattr(error, "strerror", None) or type(error).__name__
    if isinstance(error, ConnectionError) and error.errno:
        detail = os.strerror(error.errno)  # asyncio's own wording names the address instead.
    remedy = "Check the base URL, and that the server is running."
    if "CERTIFICATE_VERIFY" in detail:
        remedy = "For a private CA, set ca-file."
    elif "WRONG_VERSION_NUMBER" in detail or "RECORD_LAYER_FAILURE" in detail:
        remedy = "If the server has no TLS, start its URL with http://."
    return ModelConnectionError(f"the connection failed: {detail}. {remedy}")
