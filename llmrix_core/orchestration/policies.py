"""What a Fugu policy sees, what it answers, and the one that is built in."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from llmrix_core.config.orchestration import FuguSettings
from llmrix_core.types.hints import RoutingHints
from llmrix_core.types.messages import Messages

Role: TypeAlias = Literal["worker", "thinker", "verifier"]


class FuguStep(NamedTuple):
    """One turn: a model of the route, as `integration/model`, and its role."""

    candidate: str
    role: Role


@dataclass(slots=True, repr=False)
class FuguState:
    """A run so far.

    Attributes:
        candidates: The route's models that fit the request, in the route's order.
        embedding: That of the last user message, if the route has `fugu.embeddings-route`.
        turns: The turns taken, each with the model that really answered.
        answer: The worker's latest, or `None` before its first.
        suggestion: What a thinker or a rejecting verifier has said since.
    """

    messages: Messages
    hints: RoutingHints
    candidates: Sequence[str]
    max_turns: int
    embedding: Sequence[float] = ()
    turns: list[FuguStep] = field(default_factory=list)
    answer: str | None = None
    suggestion: str | None = None


# Picks the next turn, or ends the run with a reason. It runs on the caller's thread or loop.
FuguPolicy: TypeAlias = Callable[[FuguState], FuguStep | str]


def revise_until_accepted(settings: FuguSettings, state: FuguState) -> FuguStep:
    """Answer, verify, and after a rejection revise: through the thinker, if the route has one."""
    worker = settings.worker or state.candidates[0]
    last = state.turns[-1].role if state.turns else None
    if last == "worker":
        others = (name for name in state.candidates if name != worker)
        return FuguStep(settings.verifier or next(others, worker), "verifier")
    has_time_to_think = state.max_turns - len(state.turns) > 1
    if last == "verifier" and settings.thinker and has_time_to_think:
        return FuguStep(settings.thinker, "thinker")
    return FuguStep(worker, "worker")
