"""Transports over a user's own httpx client, with its proxies, certificates and hooks."""

import asyncio
import socket
from functools import partial
from time import monotonic
from typing import Any

from llmrix_core.runtime.base import Request, connection_error
from llmrix_core.runtime.responses import AsyncResponse, BlockingResponse
from llmrix_core.runtime.watchdog import Alarm


class HttpxTransport:
    def __init__(self, client: Any) -> None:
        self._client = client

    def open(self, request: Request, deadline: float) -> BlockingResponse:
        outgoing = _build(self._client, request, max(deadline - monotonic(), 0.001))
        alarm = Alarm()
        response = alarm.run(partial(self._client.send, outgoing, stream=True), deadline)
        # From here the alarm keeps time, and a stream may outlive the deadline for its headers.
        outgoing.extensions["timeout"]["read"] = None
        if network := response.extensions.get("network_stream"):
            alarm.shut_down = lambda: network.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
        next_piece = partial(next, response.iter_bytes(), b"")
        return BlockingResponse(
            response.status_code, response.headers, next_piece, response.close, alarm
        )

    def close(self) -> None:
        """The client is its owner's to close."""


class AsyncHttpxTransport:
    def __init__(self, client: Any) -> None:
        self._client = client

    async def open(self, request: Request, deadline: float) -> AsyncResponse:
        try:
            async with asyncio.timeout(deadline - monotonic()):
                response = await self._client.send(_build(self._client, request, None), stream=True)
        except TimeoutError:
            raise
        except Exception as error:
            raise connection_error(error) from None
        next_piece = partial(anext, response.aiter_bytes(), b"")
        return AsyncResponse(response.status_code, response.headers, next_piece, response.aclose)

    async def aclose(self) -> None:
        """The client is its owner's to close."""

    def close(self) -> None:
        """The client is its owner's to close."""


def _build(client: Any, request: Request, timeout: float | None) -> Any:
    connect = min(request.connect_timeout, timeout or request.connect_timeout)
    timeouts = {"connect": connect, "read": timeout, "write": timeout, "pool": timeout}
    return client.build_request(
        request.method,
        request.address.url,
        headers=request.headers,
        content=request.body,
        extensions={"timeout": timeouts},
    )
