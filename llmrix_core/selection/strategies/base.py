"""What a strategy is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from llmrix_core.providers.target import Target
from llmrix_core.types.hints import RoutingHints
from llmrix_core.types.learning import Insight
from llmrix_core.types.messages import Messages


@dataclass(slots=True, eq=False)
class Candidate:
    """A target that fits the request and is not cooling down.

    Attributes:
        in_flight: Its calls under way.
        latency: Its recent time to the first output in seconds, or `None` if it has none.
        conversations: How many were placed on it lately.
        cost: This request's estimate in USD, or `None` if the target has no prices.
    """

    target: Target
    in_flight: int
    latency: float | None
    conversations: float
    cost: float | None


@dataclass(slots=True, repr=False)
class RoutingRequest:
    """The call to rank for.

    Attributes:
        messages: Empty unless it is a chat.
        affinity: The same for every call of one conversation, on every worker.
        turn: How many calls the route has had in this process.
        insight: What the engine found out for a `semantic` or `bandit` route.
    """

    operation: str
    messages: Messages
    hints: RoutingHints
    affinity: str | None
    turn: int = 0
    insight: Insight | None = None


class Strategy(ABC):
    """Ranks candidates. The first is tried first, and the others are the order of failover.

        class Shortest(Strategy):
            def rank(self, request, candidates):
                return sorted(candidates, key=lambda c: len(c.target.id))

        Router.from_file("llmrix.yaml", strategies={"shortest": Shortest()})

    `rank` runs on the caller's thread or loop, and for `explain` too. So it does no I/O and keeps
    no state. A candidate that it leaves out is not tried.
    """

    # Whether a conversation returns to the target that last served it.
    pins = False
    # Whether a call without a session counts as a conversation, by its opening messages.
    pins_without_session = True

    @abstractmethod
    def rank(self, request: RoutingRequest, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        """Order the candidates, best first. They come in the route's own order."""

    def overloaded(self, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        """The candidates that are so busy that a pin to them should be given up."""
        return ()
