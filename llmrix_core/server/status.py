"""What the gateway says of itself. A caller learns of its own routes, and of no others."""

from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.responses import Response

from llmrix_core.errors import PermissionDeniedError
from llmrix_core.providers.target import Target
from llmrix_core.selection.route import Route
from llmrix_core.server.failures import Refusal
from llmrix_core.server.replies import Json
from llmrix_core.server.visit import Visit
from llmrix_core.types.capabilities import OPERATIONS


async def list_models(visit: Visit) -> Json:
    return Json({"object": "list", "data": [_model(visit, r) for r in visit.routes().values()]})


async def get_model(visit: Visit) -> Json:
    return Json(_model(visit, visit.route(visit.path["model"], "chat")))


async def health(visit: Visit) -> Json:
    found = await visit.router.ahealth()
    document: dict[str, Any] = {"status": found.status}
    if routes := visit.routes():
        own = {target.id for route in routes.values() for target in route.targets}
        document["routes"] = {name: found.routes[name] for name in routes}
        document["targets"] = {name: state for name, state in found.targets.items() if name in own}
    return Json(document, 503 if found.status == "DOWN" else 200, {"cache-control": "no-store"})


async def metrics(labels: Mapping[str, str], visit: Visit) -> Response:
    if not visit.caller.metrics:
        message = "this key may not read metrics; use one with 'metrics: true'"
        raise Refusal(403, message, kind=PermissionDeniedError)
    families = list(visit.router.metrics.collect())
    for family in families:
        family.samples = [s._replace(labels={**s.labels, **labels}) for s in family.samples]
    text = generate_latest(SimpleNamespace(collect=lambda: families))
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _model(visit: Visit, route: Route) -> dict[str, Any]:
    about = _abilities(route.targets)
    about["default_for"] = [op for op in about["operations"] if visit.default_route(op) is route]
    about["targets"] = [
        {"id": target.id, **_abilities([target]), "declares_features": bool(target.model.features)}
        for target in route.targets
    ]
    model = {"id": route.name, "object": "model", "created": 0, "owned_by": "llmrix.model.router"}
    return model | {"llmrix": about}


def _abilities(targets: Iterable[Target]) -> dict[str, Any]:
    """What at least one of them can do. The context is a chat's, if any of them chats."""
    targets = list(targets)
    offered = frozenset[str]().union(*(target.capabilities for target in targets))
    chatting = [target for target in targets if "chat" in target.capabilities]
    limits = [target.model.max_input_tokens or 0 for target in chatting or targets]
    return {
        "operations": sorted(offered & OPERATIONS),
        "capabilities": sorted(offered - OPERATIONS),
        "max_input_tokens": max(limits) if all(limits) else None,
    }
