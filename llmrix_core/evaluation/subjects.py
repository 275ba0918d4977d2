"""What is compared, a target or a whole route, and the settings that its answers depend on."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from llmrix_core.config.files import read_file
from llmrix_core.errors import unknown_name
from llmrix_core.evaluation.files import file_errors
from llmrix_core.evaluation.samples import EvaluationError
from llmrix_core.providers.target import Target
from llmrix_core.router import Router
from llmrix_core.types.hints import NO_HINTS, RoutingHints


class Subject(NamedTuple):
    name: str
    route: str
    hints: RoutingHints
    settings: object


def subjects_of(router: Router, routes: Sequence[str], whole: bool) -> list[Subject]:
    """A target that several of the routes share is asked once, through the first."""
    subjects: dict[str, Subject] = {}
    for given in routes or (None,):
        route = route_name(router, given, "chat")
        targets = router.routes[route].offering("chat")
        if whole or is_fugu(router, route):
            name = f"route {route}"
            subjects[name] = Subject(name, route, NO_HINTS, describe_route(router, route))
            continue
        for target in targets:
            if target.id not in subjects:
                settings = _describe_target(router, target, "priority", "weight")
                subjects[target.id] = Subject(target.id, route, _only(router, target), settings)
    return list(subjects.values())


def route_name(router: Router, given: str | None, operation: str) -> str:
    if given is not None and given not in router.routes:
        raise EvaluationError(unknown_name("route", given, router.routes))
    name = router.routes.resolve(given, operation).name
    if not router.routes[name].offering(operation):
        raise EvaluationError(f"route {name!r} has no target for {operation}; name one that has")
    return name


def is_fugu(router: Router, route: str) -> bool:
    return router.routes[route].strategy_name == "fugu"


def describe_route(router: Router, name: str) -> object:
    route = router.routes[name]
    settings = route.settings.model_dump(
        exclude={"quota", "tenant_quota", "shadow"}, exclude_defaults=True
    )
    semantic, fugu = settings.get("semantic"), settings.get("fugu", {})
    parts: list[object] = [_describe_target(router, target) for target in route.targets]
    if (semantic and "classifier" not in semantic) or "embeddings_route" in fugu:
        embedder = router.routes.resolve((semantic or fugu).get("embeddings_route"), "embeddings")
        parts += [_describe_target(router, target) for target in embedder.targets]
    if manifest := fugu.pop("policy_manifest", None):
        # A policy that was trained again keeps its file's name.
        with file_errors(manifest):
            policy = read_file(manifest)
            parts += [policy, blake2b((manifest.parent / policy["model"]).read_bytes()).hexdigest()]
    return name, settings, parts


def _describe_target(router: Router, target: Target, *left_out: str) -> object:
    """Defaults are left out, so that a key which a later version adds changes nothing."""
    name, replica = target.name.partition("/")[0], target.id.removeprefix(target.name)
    integration = next(i for key, i in router.config.integrations.items() if key.lower() == name)
    # As configured: an embedded engine has another port in each run.
    urls = integration.base_url
    return (
        target.id,
        urls[int(replica[1:]) - 1] if replica and urls else urls,
        integration.model_dump(exclude={"base_url", "api_key", "models"}, exclude_defaults=True),
        target.model.model_dump(exclude={"limits", *left_out}, exclude_defaults=True),
    )


def _only(router: Router, target: Target) -> RoutingHints:
    """By denial: a router upstream that is sent the hints would find none of ours to allow."""
    return RoutingHints(denied_models=router.targets.keys() - {target.id})
