"""The models of the request's topic, then the others. Each group is ranked as `balanced` does."""

from collections.abc import Sequence

from llmrix_core.selection.strategies.balanced import Balanced
from llmrix_core.selection.strategies.base import Candidate, RoutingRequest


class Semantic(Balanced):
    def rank(self, request: RoutingRequest, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        preferred = request.insight.preferred if request.insight else ()
        first = [c for c in candidates if c.target.name in preferred]
        others = [c for c in candidates if c.target.name not in preferred]
        return [*super().rank(request, first), *super().rank(request, others)]
