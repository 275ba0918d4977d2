"""Whether a router could serve a call now, judged from its store without calling any model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from llmrix_core.errors import StateUnavailableError
from llmrix_core.providers.target import Target
from llmrix_core.runtime.base import Runtime
from llmrix_core.selection.route import Route
from llmrix_core.state.contract import Admission, Refusal, Store

TargetState: TypeAlias = Literal["available", "cooldown", "saturated"]


@dataclass(frozen=True, slots=True)
class Health:
    """A router's readiness.

    Attributes:
        status: Whether all, some or none of the routes have an available target.
        routes: For each route, whether it has one.
        targets: The state of each target that is in a route, by id.
        error: Why the shared state or a gateway could not be read. `targets` lacks what it knows.
    """

    status: Literal["UP", "DEGRADED", "DOWN"]
    routes: Mapping[str, bool]
    targets: Mapping[str, TargetState]
    error: str | None = None


async def check_health(runtime: Runtime, store: Store, routes: Mapping[str, Route]) -> Health:
    seats = {seat.id: seat for route in routes.values() for seat in route.seats.values()}
    try:
        # One token, so that a token limit that is exactly used up refuses.
        verdict = await store.inspect(runtime, Admission("", list(seats.values()), tokens=1))
    except StateUnavailableError as error:
        # Calls fail closed without their store.
        return Health("DOWN", dict.fromkeys(routes, False), {}, error.message)
    targets = {target_id: _state(verdict.refusals.get(target_id)) for target_id in seats}
    ready = {
        name: any(targets[t.id] == "available" for t in route.targets if _is_used(t, route))
        for name, route in routes.items()
    }
    return health_of(ready, targets)


def health_of(
    ready: Mapping[str, bool], targets: Mapping[str, TargetState], error: str | None = None
) -> Health:
    if all(ready.values()):
        return Health("UP", ready, targets, error)
    return Health("DEGRADED" if any(ready.values()) else "DOWN", ready, targets, error)


def _state(refusal: Refusal | None) -> TargetState:
    if refusal is None:
        return "available"
    return "cooldown" if refusal.reason in ("cooldown", "rest") else "saturated"


def _is_used(target: Target, route: Route) -> bool:
    """A route never fails over to a second embedding model."""
    only_embeds = set(target.model.operations) == {"embeddings"}
    return not only_embeds or target.model.name == route.embedding_model
