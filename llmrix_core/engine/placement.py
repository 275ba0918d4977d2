"""Where a call would go: its ranking, and the explanation of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from llmrix_core.engine.failover import turn_to_last_resort
from llmrix_core.engine.operation import Engine, Operation
from llmrix_core.runtime.base import Runtime
from llmrix_core.selection.filter import LATE_REASONS
from llmrix_core.selection.route import Ranking, Route
from llmrix_core.selection.strategies.base import RoutingRequest
from llmrix_core.state.contract import Admission
from llmrix_core.types.hints import RoutingHints
from llmrix_core.types.learning import Insight


@dataclass(frozen=True, slots=True)
class Explanation:
    """A routing decision that was not carried out.

    Attributes:
        selected: The target that the call would try first. If all are cooling down, it is the
            one that would be probed.
        eligible: The targets that could serve it now, best first.
        excluded: For each other target, the reason.
        pinned: The target that the conversation is pinned to.
        insight: The topic and the records that a `semantic` or `bandit` route went by.
    """

    route: str
    strategy: str
    selected: str | None
    eligible: Sequence[str]
    excluded: Mapping[str, str]
    pinned: str | None
    insight: Insight | None = None


def place(
    engine: Engine,
    route: Route,
    operation: Operation[Any],
    hints: RoutingHints,
    insight: Insight | None = None,
) -> tuple[Ranking, Admission]:
    needs = operation.needs
    pins = route.pins and (operation.session or route.strategy.pins_without_session)
    affinity = operation.affinity() if pins else None
    request = RoutingRequest(needs.operation, operation.messages, hints, affinity, 0, insight)
    ranking = route.rank(needs, request, engine.store.loads)
    if insight is not None and ranking.seats and (insight.preferred or insight.context is not None):
        # The route has chosen a model, so a pin only chooses among its replicas.
        chosen = {engine.targets[ranking.seats[0].id].name, *insight.preferred}
        ranking.crowded.update(t.id for t in route.targets if t.name not in chosen)
    return ranking, Admission(
        lease="",
        seats=ranking.seats,
        tokens=needs.input_tokens,
        quotas=route.quotas(hints),
        session=operation.session.key if operation.session else affinity,
        pin=route.pin if affinity else None,
        crowded=ranking.crowded,
    )


async def explain(
    engine: Engine, runtime: Runtime, route: Route, operation: Operation[Any], hints: RoutingHints
) -> Explanation:
    # Every seat is inspected first, which also brings a shared store's loads up to date.
    whole_pool = Admission("", list(route.seats.values()), operation.needs.input_tokens)
    refusals = (await engine.store.inspect(runtime, whole_pool)).refusals
    advisor = engine.advisors.get(route)
    advice = await advisor.advise(runtime, operation, hints, inf) if advisor else None
    insight = advice.insight if advice else None
    ranking, admission = place(engine, route, operation, hints, insight)
    verdict = await engine.store.inspect(runtime, admission)
    if verdict.seat is None and turn_to_last_resort(admission, verdict):
        verdict = await engine.store.inspect(runtime, admission)

    excluded = dict(ranking.excluded)
    for target_id, (reason, _) in refusals.items():
        if reason in ("cooldown", "rest"):
            excluded[target_id] = "cooldown"
        elif target_id not in excluded or excluded[target_id] in LATE_REASONS:
            excluded[target_id] = reason
    if verdict.over_quota is not None:
        meter, refusal = verdict.over_quota
        excluded = dict.fromkeys(route.seats, f"{meter.name}-{refusal.reason}") | excluded
    selected = verdict.seat.id if verdict.seat else None
    eligible = [seat.id for seat in ranking.seats if seat.id not in excluded]
    eligible.sort(key=lambda target_id: target_id != selected)
    return Explanation(
        route.name, route.strategy_name, selected, eligible, excluded, verdict.pinned, insight
    )
