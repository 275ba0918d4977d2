"""The gateway's paths, as an ASGI app."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial

from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from llmrix_core.router import Router
from llmrix_core.server import chat, feedback, media, responses, retrieval, sessions, status, videos
from llmrix_core.server.auth import Gate, Verifier
from llmrix_core.server.endpoint import Endpoint, Handler
from llmrix_core.server.failures import Refusal
from llmrix_core.server.fields import check_extra_fields
from llmrix_core.server.visit import Visit

_ENDPOINTS: dict[str, Handler] = {
    "POST /v1/chat/completions": chat.complete,
    "POST /v1/responses": responses.respond,
    "POST /v1/embeddings": retrieval.embed,
    "POST /v1/rerank": retrieval.rerank,
    "POST /v1/audio/transcriptions": media.transcribe,
    "POST /v1/audio/translations": media.translate,
    "POST /v1/audio/speech": media.speak,
    "POST /v1/images/generations": media.generate_image,
    "POST /v1/images/edits": media.edit_image,
    "POST /v1/videos": videos.create,
    "GET /v1/videos/{id}": videos.get,
    "DELETE /v1/videos/{id}": videos.delete,
    "GET /v1/videos/{id}/content": videos.content,
    "POST /v1/videos/{id}/remix": videos.remix,
    "POST /v1/explain": chat.explain,
    "POST /v1/feedback": feedback.give,
    "POST /v1/sessions/end": sessions.end_session,
    "GET /v1/models": status.list_models,
    "GET /v1/models/{model:path}": status.get_model,
}


def create_app(
    router: Router,
    *,
    verifier: Verifier | None = None,
    metric_labels: Mapping[str, str] | None = None,
) -> Starlette:
    """Serve a router over OpenAI's HTTP API.

        app = create_app(Router.from_file("llmrix.yaml"))      # uvicorn my_module:app

    The settings are the router's `http` keys, and the app closes the router when it shuts down.

    Args:
        verifier: Says whose each bearer key is, in place of `http.auth`.
        metric_labels: Added to every series, to tell apart workers that share a port.
    """
    check_extra_fields(router.config.http.extra_fields)
    endpoint = partial(Endpoint, router, Gate(router.config, verifier))
    handlers = _ENDPOINTS | {"GET /metrics": partial(status.metrics, metric_labels or {})}
    routes = [
        Route(name.split()[1], endpoint(handler), methods=name.split()[:1])
        for name, handler in handlers.items()
    ]
    routes.append(Route("/health", endpoint(status.health, is_public=True), methods=["GET"]))
    routes.append(Route("/{rest:path}", endpoint(_no_such_endpoint)))
    router.subscribe(sessions.note_release)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with router:
            yield

    return Starlette(routes=routes, lifespan=lifespan)


async def _no_such_endpoint(visit: Visit) -> Response:
    message = f"no such method and path. The gateway serves: {', '.join(_ENDPOINTS)}"
    raise Refusal(404, message, code="unknown_url")
