"""What happens around every endpoint: its id, its key, its body, its errors and its end."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from llmrix_core.router import Router
from llmrix_core.server.auth import Gate
from llmrix_core.server.bodies import read_body
from llmrix_core.server.failures import Failure
from llmrix_core.server.visit import Visit

Handler: TypeAlias = Callable[[Visit], Awaitable[Response]]

_REQUEST_ID = re.compile(r"[A-Za-z0-9._:-]{1,128}")


class Endpoint:
    """An ASGI app over a handler. A public one lets in a request with no key, and no routes."""

    def __init__(
        self, router: Router, gate: Gate, handler: Handler, *, is_public: bool = False
    ) -> None:
        self._router, self._gate, self._handler = router, gate, handler
        self._is_public = is_public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = {k.decode("latin-1"): v.decode(errors="replace") for k, v in scope["headers"]}
        request_id = headers.get("x-request-id", "")
        if not _REQUEST_ID.fullmatch(request_id):
            request_id = os.urandom(16).hex()
        has_begun = False

        def begin(message: Message) -> Awaitable[None]:
            nonlocal has_begun
            has_begun = True
            return send(message)

        try:
            with suppress(ClientDisconnect):
                visit = await self._admit(Request(scope, receive), headers, request_id)
                await self._answer_while_wanted(visit, scope, receive, begin)
        except (Exception, asyncio.CancelledError) as error:
            if not has_begun:
                await Failure(error, request_id, self._router).response()(scope, receive, send)
            if has_begun or not isinstance(error, Exception):
                raise

    async def _admit(self, request: Request, headers: dict[str, str], request_id: str) -> Visit:
        """The key comes first, so that a stranger's body is never read."""
        caller = await self._gate.admit(headers, is_public=self._is_public)
        limit = 0 if self._is_public else self._router.config.http.max_body_bytes
        body = await read_body(request, headers.get("content-length", ""), limit)
        path, query = request.path_params, request.scope["query_string"]
        is_alone = self._gate.has_one_caller
        return Visit(self._router, caller, is_alone, request_id, headers, path, query, body)

    async def _answer_while_wanted(
        self, visit: Visit, scope: Scope, receive: Receive, send: Send
    ) -> None:
        async def expire_on_disconnect() -> None:
            await receive()  # The body has been read, so no other message is left.
            patience.reschedule(0)

        try:
            async with asyncio.timeout(None) as patience:
                watcher = asyncio.create_task(expire_on_disconnect())
                try:
                    response = await self._handler(visit)
                    response.raw_headers.append((b"x-request-id", visit.request_id.encode()))
                    await response(scope, receive, send)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if not patience.expired():
                raise
