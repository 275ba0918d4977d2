"""The lowest priority first, and equals in the route's order."""

from collections.abc import Sequence

from llmrix_core.selection.strategies.base import Candidate, RoutingRequest, Strategy


class Priority(Strategy):
    pins = True

    def rank(self, request: RoutingRequest, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        return sorted(candidates, key=lambda candidate: candidate.target.priority)
