"""A draw in proportion to `weight`. Targets of weight 0 come last, by priority."""

import math
import random
from collections.abc import Sequence

from llmrix_core.selection.strategies.base import Candidate, RoutingRequest, Strategy


class WeightedRandom(Strategy):
    def rank(self, request: RoutingRequest, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        return sorted(candidates, key=_finishing_time)


def _finishing_time(candidate: Candidate) -> tuple[float, int]:
    # In a race of exponential clocks, each wins in proportion to its rate, at every place.
    weight = candidate.target.model.weight
    return random.expovariate(weight) if weight else math.inf, candidate.target.priority
