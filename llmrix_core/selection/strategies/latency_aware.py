"""The shortest recent time to the first output, then priority.

A target with no recent sample goes first, one call at a time, so that it gets one.
"""

import math
from collections.abc import Sequence

from llmrix_core.selection.strategies.base import Candidate, RoutingRequest, Strategy


class LatencyAware(Strategy):
    def rank(self, request: RoutingRequest, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        return sorted(candidates, key=lambda c: (_expected(c), c.in_flight, c.target.priority))


def _expected(candidate: Candidate) -> float:
    if candidate.latency is not None:
        return candidate.latency
    return math.inf if candidate.in_flight else 0
