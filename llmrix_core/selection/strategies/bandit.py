"""Models by the upper confidence bound of their reward. Replicas are ranked as `balanced` does.

If no attempt fails and every answer gets its feedback, this is plain UCB: an untried model first,
then the highest `mean + exploration * sqrt(ln(N + 1) / n)`.
"""

import math
from collections.abc import Mapping, Sequence

from llmrix_core.selection.strategies.balanced import Balanced
from llmrix_core.selection.strategies.base import Candidate, RoutingRequest
from llmrix_core.types.learning import Arm, Insight

_UNTRIED = Arm()


class Bandit(Balanced):
    def rank(self, request: RoutingRequest, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        balanced = super().rank(request, candidates)
        if (insight := request.insight) is None:
            return balanced
        replicas: dict[str, list[Candidate]] = {}
        for candidate in balanced:
            replicas.setdefault(candidate.target.name, []).append(candidate)
        in_flight = {name: sum(c.in_flight for c in peers) for name, peers in replicas.items()}
        bounds = _upper_bounds(insight, in_flight)
        ranked = sorted(replicas, key=lambda name: (name not in insight.preferred, -bounds[name]))
        rank_peers = super().rank
        return [c for name in ranked for c in rank_peers(request, replicas[name])]


def _upper_bounds(insight: Insight, in_flight: Mapping[str, int]) -> dict[str, float]:
    arms = insight.arms.values()
    answers = sum(arm.answers for arm in arms)
    log_tries = math.log(max(1, answers + sum(arm.failures for arm in arms)) + 1)
    # An answer is evidence only as often as answers get feedback. Counting each model's own
    # feedback instead would send every call to the one whose feedback is still on its way.
    rated = min(1, max(1, sum(arm.rewards for arm in arms)) / max(1, answers))
    best_mean = max((arm.reward_sum / arm.rewards for arm in arms if arm.rewards), default=1.0)

    def bound(arm: Arm, under_way: int) -> float:
        # An untried model may hang, so its first calls count before they have ended.
        answered = arm.answers if arm.answers or arm.failures else under_way
        if not (tries := answered + arm.failures):
            return math.inf
        mean = arm.reward_sum / arm.rewards if arm.rewards else best_mean
        doubt = math.sqrt(log_tries / (answered * rated + arm.failures))
        return mean * answered / tries + insight.exploration * doubt

    return {name: bound(insight.arms.get(name, _UNTRIED), n) for name, n in in_flight.items()}
