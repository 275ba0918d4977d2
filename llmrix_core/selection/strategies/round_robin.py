"""Each candidate in turn."""

from collections.abc import Sequence

from llmrix_core.selection.strategies.base import Candidate, RoutingRequest, Strategy


class RoundRobin(Strategy):
    def rank(self, request: RoutingRequest, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        start = request.turn % len(candidates)
        return [*candidates[start:], *candidates[:start]]
