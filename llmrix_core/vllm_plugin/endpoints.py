"""The API server's half: `/release_kv_cache`, as a `vllm.endpoint_plugins` entry point."""

import os
from argparse import Namespace
from hmac import compare_digest
from http import HTTPStatus
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse

from llmrix_core.vllm_plugin.protocol import BadReleaseError, Release, read_release
from llmrix_core.vllm_plugin.rendering import WindowRenderer
from llmrix_core.vllm_plugin.sharing import SharingMiddleware
from llmrix_core.vllm_plugin.startup import (
    NAME,
    RELEASE_METHOD,
    SCHEDULER_FLAG,
    SetupError,
    logger,
    reaching_into_vllm,
    unsupported,
)


class Endpoints:
    name = NAME
    required_tasks = ("generate",)

    def attach_router(self, app: Starlette) -> None:
        for path in ("/release_kv_cache", "/v1/release_kv_cache"):
            app.add_route(path, self._serve, methods=["POST"])
        app.add_middleware(SharingMiddleware)

    async def init_state(self, engine_client: Any, state: Any, args: Namespace) -> None:
        with reaching_into_vllm():
            # `call_utility_async` would give only the first data-parallel engine's count.
            self._call_engines = engine_client.engine_core.call_utility_all_async
            self._renderer = WindowRenderer(state)
            self._adapters = state.openai_serving_models.lora_requests
            keys = args.api_key or [os.environ.get("VLLM_API_KEY")]
        self._keys = [key.encode() for key in keys if key]
        await self._check_engines()
        logger.info("The LLMRix plugin is serving /release_kv_cache")

    async def _check_engines(self) -> None:
        """Release a window of nobody's, so that what would fail later fails now."""
        try:
            counts = await self._call_engines(RELEASE_METHOD, "", None, [0])
        except Exception as error:  # vLLM raises no narrower class for a missing method.
            raise SetupError(
                f"VLLM_PLUGINS names {NAME}, but the engine does not run its scheduler. "
                f"Add {SCHEDULER_FLAG}"
            ) from error
        if None in counts:
            raise unsupported("a trial release failed, as the engine's log shows")

    async def _serve(self, request: Request) -> JSONResponse:
        # vLLM's own check leaves the root path open.
        if not self._is_authorized(request):
            return JSONResponse({"error": "Unauthorized"}, HTTPStatus.UNAUTHORIZED)
        try:
            release = read_release(await request.body())
            counts = await self._release(release)
        except BadReleaseError as error:
            return _error(HTTPStatus.BAD_REQUEST, str(error))
        if None in counts:
            return _error(HTTPStatus.SERVICE_UNAVAILABLE, "release is off: see the server's log")
        label = release.salt or release.session_id
        return JSONResponse({"cache_salt": label, "block_released": sum(counts)})

    def _is_authorized(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        matches = [compare_digest(token.encode(), key) for key in self._keys]
        return not self._keys or (scheme.lower() == "bearer" and any(matches))

    async def _release(self, release: Release) -> list[Any]:
        if release.session_id is None:
            return []  # Without sharing, a salt isolates, and owns nothing.
        arguments: list[Any] = [release.session_id, release.salt]
        if release.window is not None:
            if release.message_index is None and release.tool_index is None:
                return []
            arguments += await self._renderer.find_cut(release.window, release)
            if lora := self._adapters.get(release.window.get("model")):
                arguments.append([lora.lora_name, lora.lora_int_id, lora.lora_path])
        return list(await self._call_engines(RELEASE_METHOD, *arguments))


def _error(status: HTTPStatus, message: str) -> JSONResponse:
    error = {"message": message, "type": status.phrase, "param": None, "code": status.value}
    return JSONResponse({"error": error}, status)
