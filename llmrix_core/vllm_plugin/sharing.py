"""Turns openJiuwen's `cache_sharing` with a `cache_salt` into vLLM's `session_id`.

Left as a salt, it would stop conversations from sharing their system prompt. This is middleware
because vLLM refuses a salt such as an e-mail address before any route sees it.
"""

import json

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from llmrix_core.vllm_plugin.protocol import label_of


class SharingMiddleware:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].endswith("/v1/chat/completions"):
            await self._app(scope, receive, send)
            return

        async def receive_whole() -> Message:
            pieces = []
            while (message := await receive())["type"] == "http.request":
                pieces.append(message.get("body", b""))
                if not message.get("more_body"):
                    return {"type": "http.request", "body": _relabelled(b"".join(pieces))}
            return message

        await self._app(scope, receive_whole, send)


def _relabelled(raw: bytes) -> bytes:
    if b'"cache_sharing"' not in raw:
        return raw
    try:
        body = json.loads(raw)
    except (ValueError, RecursionError):
        return raw  # vLLM will say what is wrong with it.
    if not isinstance(body, dict) or (label := label_of(body)) is None:
        return raw
    del body["cache_salt"], body["cache_sharing"]
    return json.dumps(body | {"session_id": label}).encode()
