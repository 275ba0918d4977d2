"""Drives a generation, and writes it as a chat completion or as server-sent events."""

from __future__ import annotations

import secrets
import time
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import orjson
from starlette.requests import ClientDisconnect, Request

from llmrix_core.local._requests import ChatRequest, Refusal
from llmrix_core.local._worker import Worker

if TYPE_CHECKING:
    from llmrix_core.local._generation import Generation


class Completion:
    def __init__(
        self, generation: Generation, body: ChatRequest, request: Request, worker: Worker
    ) -> None:
        self._generation, self._request, self._worker = generation, request, worker
        self._include_usage = body.stream_options.include_usage
        self._head = {
            "id": f"chatcmpl-{secrets.token_hex(8)}",
            "object": "chat.completion.chunk" if body.stream else "chat.completion",
            "created": int(time.time()),
            "model": body.model,
        }

    async def whole(self) -> dict[str, Any]:
        reply = self._generation.reply
        while not reply.finish_reason:
            await self._step()
        message: dict[str, Any] = {"role": "assistant", "content": reply.text}
        if reply.tool_calls:
            message |= {"content": reply.text or None, "tool_calls": reply.tool_calls}
        choice = {"index": 0, "message": message, "finish_reason": reply.finish_reason}
        return {**self._head, "choices": [choice], "usage": self._generation.usage}

    async def events(self) -> AsyncIterator[bytes]:
        reply = self._generation.reply
        yield self._chunk({"role": "assistant", "content": ""})
        try:
            while not reply.finish_reason:
                if text := await self._step():
                    yield self._chunk({"content": text})
        except ClientDisconnect:
            return
        except Refusal as refusal:
            yield _event(refusal.body)
            return
        for index, call in enumerate(reply.tool_calls):
            yield self._chunk({"tool_calls": [{"index": index, **call}]})
        yield self._chunk({}, reply.finish_reason)
        if self._include_usage:
            yield _event({**self._head, "choices": [], "usage": self._generation.usage})
        yield b"data: [DONE]\n\n"

    async def _step(self) -> str:
        if await self._request.is_disconnected():
            raise ClientDisconnect
        return await self._worker.run(self._generation.step)

    def _chunk(self, delta: dict[str, Any], finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return _event({**self._head, "choices": [choice]})


def _event(data: object) -> bytes:
    return b"data: " + orjson.dumps(data) + b"\n\n"
