"""The part of a stored history that is sent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from llama_index.core.base.llms.types import ChatMessage

from llmrix_core import kept_in_steps
from llmrix_llamaindex._messages import ROLES


@dataclass(frozen=True, slots=True, repr=False)
class Trimmer:
    """Trims one history in steps, alone or with the steps of a turn that is under way."""

    roles: list[str]
    tokens: list[int]
    limit: int
    keep: float
    count: Callable[[ChatMessage], int]

    @property
    def in_turn(self) -> bool:
        """Whether the user still waits for an answer."""
        return bool(self.roles) and self.roles[-1] in ("user", "tool")

    def kept(self, question_tokens: int = 0) -> list[int]:
        """The indexes to send. A finished turn is cut as the next question will cut it."""
        # So an answer that is too long to keep leaves the window, and fails no later turn.
        return self._with([], []) if self.in_turn else self._with(["user"], [question_tokens])[:-1]

    def kept_with(self, steps: Sequence[ChatMessage]) -> list[int]:
        """The same cut as the memory will make once it holds `steps` too."""
        # ReAct gives a tool's result as the user's message, which would pass for a new turn.
        roles = ["assistant" if ROLES[step.role] == "assistant" else "tool" for step in steps]
        return self._with(roles, list(map(self.count, steps)))

    def _with(self, roles: list[str], tokens: list[int]) -> list[int]:
        return kept_in_steps(self.roles + roles, self.tokens + tokens, self.limit, self.keep)
