"""The engine's routes."""

import asyncio
import base64
import secrets
import struct
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from llmrix_core.local import _weights
from llmrix_core.local._cache import KVCache
from llmrix_core.local._completion import Completion
from llmrix_core.local._requests import (
    ChatRequest,
    EmbeddingsRequest,
    Refusal,
    ReleaseRequest,
    RerankRequest,
)
from llmrix_core.local._worker import Worker

_BATCH = 16


class App:
    def __init__(
        self, served: _weights.Served, api_key: str, cache: KVCache, worker: Worker
    ) -> None:
        self._served, self._cache, self._worker = served, cache, worker
        self._api_key = api_key.encode()
        self._created = int(time.time())
        self._routes: dict[str, tuple[str, Callable[[Request], Awaitable[Response]]]] = {
            "/v1/models": ("GET", self._models),
            "/v1/chat/completions": ("POST", self._chat),
            "/v1/embeddings": ("POST", self._embeddings),
            "/v1/rerank": ("POST", self._rerank),
            "/v1/release_kv_cache": ("POST", self._release),
            "/release_kv_cache": ("POST", self._release),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Only stop() cancels a request, and uvicorn would log that as a crash.
        with suppress(ClientDisconnect, asyncio.CancelledError):
            try:
                response = await self._route(Request(scope, receive))
            except Refusal as refusal:
                response = JSONResponse(refusal.body, refusal.status)
            await response(scope, receive, send)

    async def _route(self, request: Request) -> Response:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        matches = secrets.compare_digest(key.encode("latin-1"), self._api_key)
        if not matches or scheme.lower() != "bearer":
            raise Refusal(401, "Unauthorized: send the engine's api_key as a Bearer token.")
        if (route := self._routes.get(request.scope["path"])) is None:
            raise Refusal(404, f"No such route. This engine has: {', '.join(self._routes)}.")
        method, handler = route
        if request.method != method:
            raise Refusal(405, f"This route takes {method}.")
        return await handler(request)

    async def _models(self, request: Request) -> Response:
        data = {}
        for operation, names in self._served.items():
            for name in names:
                length = await self._worker.run(partial(_weights.context_length, operation, name))
                data[name] = {
                    "id": name,
                    "object": "model",
                    "created": self._created,
                    "owned_by": "llmrix",
                    "max_model_len": length,
                }
        return JSONResponse({"object": "list", "data": list(data.values())})

    async def _chat(self, request: Request) -> Response:
        body = ChatRequest.parse(await request.body())
        model = await self._model("chat", body.model)
        # Only now, when the worker has paid for importing torch.
        from llmrix_core.local._generation import Generation

        completion = Completion(Generation(model, self._cache, body), body, request, self._worker)
        if body.stream:
            return StreamingResponse(completion.events(), media_type="text/event-stream")
        return JSONResponse(await completion.whole())

    async def _release(self, request: Request) -> Response:
        """Never goes through the worker, so it does not wait for a generation."""
        body = ReleaseRequest.parse(await request.body())
        self._check_served("chat", body.model)
        released = 0
        if body.messages_released_index == 0:
            released = self._cache.release(body.owner, body.prefix_ids(), None)
        elif not body.keeps_everything and self._cache.knows(body.owner):
            cut = _weights.loaded("chat", body.model).template.cut(body)
            released = self._cache.release(body.owner, body.prefix_ids(), cut)
        return JSONResponse({"cache_salt": body.cache_salt, "block_released": released})

    async def _embeddings(self, request: Request) -> Response:
        body = EmbeddingsRequest.parse(await request.body())
        model = await self._model("embeddings", body.model)
        vectors, usage = await self._in_batches(request, model.embed, body.input)
        if body.dimensions not in (None, size := len(vectors[0])):
            raise Refusal(400, f"This model's vectors have {size} dimensions.", "dimensions")
        if body.encoding_format == "base64":
            vectors = [base64.b64encode(struct.pack(f"<{size}f", *v)).decode() for v in vectors]
        data = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(vectors)]
        return JSONResponse({"object": "list", "model": body.model, "data": data, "usage": usage})

    async def _rerank(self, request: Request) -> Response:
        body = RerankRequest.parse(await request.body())
        model = await self._model("rerank", body.model)
        score = partial(model.score, body.query)
        scores, usage = await self._in_batches(request, score, body.documents)
        results = []
        for index in sorted(range(len(scores)), key=lambda i: -scores[i])[: body.top_n or None]:
            results.append({"index": index, "relevance_score": scores[index]})
            if body.return_documents:
                results[-1]["document"] = {"text": body.documents[index]}
        return JSONResponse({"model": body.model, "results": results, "usage": usage})

    async def _in_batches(
        self, request: Request, run: Callable[[list[str]], tuple[list[Any], int]], texts: list[str]
    ) -> tuple[list[Any], dict[str, int]]:
        results, total = [], 0
        for start in range(0, len(texts), _BATCH):
            if await request.is_disconnected():
                raise ClientDisconnect
            batch, tokens = await self._worker.run(partial(run, texts[start : start + _BATCH]))
            results += batch
            total += tokens
        return results, {"prompt_tokens": total, "total_tokens": total}

    async def _model(self, operation: _weights.Operation, name: str) -> Any:
        self._check_served(operation, name)
        if (model := _weights.loaded(operation, name)) is not None:
            return model
        return await self._worker.run(partial(_weights.load, operation, name))

    def _check_served(self, operation: _weights.Operation, name: str) -> None:
        if name not in (names := self._served[operation]):
            served = ", ".join(names) or "none"
            message = f"The model `{name}` does not exist. Models for {operation}: {served}."
            raise Refusal(404, message, "model")
