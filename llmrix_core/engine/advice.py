"""What a route that learns adds to a call. Its strategy stays pure, so the I/O is done here."""

from typing import TYPE_CHECKING, Any, Protocol

from llmrix_core.runtime.base import Runtime
from llmrix_core.types.hints import RoutingHints
from llmrix_core.types.learning import Insight

if TYPE_CHECKING:
    from llmrix_core.engine.operation import Operation


class Advice(Protocol):
    """One call's."""

    insight: Insight

    async def attempt_ended(
        self, runtime: Runtime, model: str, request_id: str, *, answered: bool
    ) -> None:
        """Learn from an attempt. A store that is away costs the lesson, never the answer."""


class Advisor(Protocol):
    """One route's."""

    async def advise(
        self, runtime: Runtime, operation: "Operation[Any]", hints: RoutingHints, deadline: float
    ) -> Advice | None:
        """Find what the strategy needs to know. It changes nothing of the route's state."""
