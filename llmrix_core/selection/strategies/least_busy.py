"""The fewest calls in flight, then priority."""

from collections.abc import Sequence

from llmrix_core.selection.strategies.base import Candidate, RoutingRequest, Strategy


class LeastBusy(Strategy):
    def rank(self, request: RoutingRequest, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        return sorted(candidates, key=lambda c: (c.in_flight, c.target.priority))
