"""The lowest priority first, and equals in the route's order."""

from collections.abc import Sequence

from llmrix_core.selection.strategies.base import Candidate, RoutingRequest, Strategy


class Priority(Strategy):
    pins = True
    # A prompt that is sent again and again must find its way back to the first choice.
    pins_without_session = False

    def rank(self, request: RoutingRequest, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        return sorted(candidates, key=lambda candidate: candidate.target.priority)
