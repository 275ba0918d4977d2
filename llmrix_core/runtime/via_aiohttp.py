"""The default async transport."""

import asyncio
import os
import weakref
from collections.abc import AsyncGenerator
from functools import lru_cache, partial
from time import monotonic
from typing import NamedTuple

import aiohttp
from yarl import URL

from llmrix_core.runtime.base import IDLE_SECONDS, Request, connection_error
from llmrix_core.runtime.responses import AsyncResponse

_Keeper = AsyncGenerator[aiohttp.ClientSession, None]
_parsed = lru_cache(maxsize=4096)(URL)


class _OfLoop(NamedTuple):
    session: aiohttp.ClientSession
    keeper: _Keeper
    # Kept from the collector, which would release their connections from any thread.
    responses: set[aiohttp.ClientResponse]


class AiohttpTransport:
    """Keeps a session for each event loop, since a connection belongs to the loop that made it."""

    def __init__(self) -> None:
        self._sessions: dict[tuple[int, asyncio.AbstractEventLoop], _OfLoop] = {}
        # Collected in a cycle with their keepers, the sessions would each complain in the log.
        weakref.finalize(self, _let_go, self._sessions).atexit = False

    async def open(self, request: Request, deadline: float) -> AsyncResponse:
        key = os.getpid(), asyncio.get_running_loop()
        if key not in self._sessions:
            self._forget_closed_loops()
            keeper = _keep_session()
            self._sessions[key] = _OfLoop(await anext(keeper), keeper, set())
        session, _, responses = self._sessions[key]
        address = request.address
        try:
            async with asyncio.timeout(deadline - monotonic()):
                response = await session.request(
                    request.method,
                    _parsed(address.url),
                    data=request.body,
                    headers=request.headers,
                    allow_redirects=False,
                    proxy=address.proxy,
                    ssl=address.tls or True,
                    timeout=_timeout(request.connect_timeout),
                )
        except (aiohttp.ClientError, OSError) as error:
            if deadline <= monotonic() + 0.001:
                raise TimeoutError from None
            raise connection_error(error) from None
        responses.add(response)

        async def close() -> None:
            responses.discard(response)
            # With the body unread this cuts the connection, which stops the upstream's work.
            response.release()

        ready = partial(_arrived, response.content)
        wait = partial(_next_to_arrive, response.content)
        return AsyncResponse(response.status, response.headers, wait, close, ready)

    async def aclose(self) -> None:
        if kept := self._sessions.pop((os.getpid(), asyncio.get_running_loop()), None):
            await kept.keeper.aclose()

    def close(self) -> None:
        _let_go(self._sessions)

    def _forget_closed_loops(self) -> None:
        for key in [key for key in self._sessions.copy() if key[1].is_closed()]:
            self._sessions.pop(key, None)


def _let_go(sessions: dict[tuple[int, asyncio.AbstractEventLoop], _OfLoop]) -> None:
    """Drop this process's keepers. Each one's loop then closes its session."""
    for key in [key for key in sessions.copy() if key[0] == os.getpid()]:
        sessions.pop(key, None)


def _arrived(content: aiohttp.StreamReader) -> bytes | None:
    if (error := content.exception()) is None:
        return content.read_nowait() or (b"" if content.at_eof() else None)
    # aiohttp would raise at once, and so lose what had arrived before the connection broke.
    content.set_exception(None)  # type: ignore[arg-type]
    piece = content.read_nowait()
    content.set_exception(error)
    if not piece:
        raise error
    return piece


async def _next_to_arrive(content: aiohttp.StreamReader) -> bytes:
    try:
        return await content.readany()
    except aiohttp.ClientError:
        if piece := _arrived(content):
            return piece
        raise


async def _keep_session() -> _Keeper:
    """A loop closes its async generators as it ends, and this one then closes its session."""
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS),
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        yield session


@lru_cache(maxsize=16)
def _timeout(connect: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total=None, connect=connect, ceil_threshold=float("inf"))
