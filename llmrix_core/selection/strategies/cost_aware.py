"""The lowest estimate for input and output. Targets without prices come last."""

from collections.abc import Sequence

from llmrix_core.selection.strategies.base import Candidate, RoutingRequest, Strategy


class CostAware(Strategy):
    def rank(self, request: RoutingRequest, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        return sorted(candidates, key=lambda c: (c.cost is None, c.cost or 0, c.target.priority))
