"""What an evaluation asks, and what it gets back."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from llmrix_core.errors import LLMRixError
from llmrix_core.types.messages import Messages, text_of

_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Count = Annotated[int, Field(ge=0)]


class EvaluationError(LLMRixError, ValueError):
    """A data set, a scorer or a folder of results cannot be used."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Answer:
    """One call's outcome. `None` means unknown, which is not zero.

    Attributes:
        error: The class of the failure, such as `ModelTimeoutError`. `message` is its text.
        seconds: To the whole answer, retries included.
        earlier_failures: How often the same call failed in earlier runs.
    """

    target: str | None = None
    text: str | None = None
    error: str | None = None
    message: str | None = None
    finish_reason: str | None = None
    seconds: _Amount | None = None
    cost_usd: _Amount | None = None
    input_tokens: _Count | None = None
    output_tokens: _Count | None = None
    earlier_failures: _Count = 0

    @property
    def failed(self) -> bool:
        """Whether the call ended in an error."""
        return self.error is not None


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedAnswer(Answer):
    """An answer from a shadow log. The caller was given the `primary` one."""

    role: Literal["primary", "shadow"]


@dataclass(frozen=True, slots=True)
class Sample:
    """One request of a data set.

        Sample("Capital of France?", expected="Paris", id="fr")

    Attributes:
        input: A string, or messages in OpenAI's format.
        expected: The right answer, or several of which any will do.
        id: Its name in the results. By default, its place in the data set, from 1.
        fields: A line's other keys, for your own scorer.
        answers: The answers that a shadow log recorded, on the route `route`.
        line: Where it stands in its file.
    """

    input: str | Messages
    expected: str | Sequence[str] | None = None
    id: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    answers: Sequence[RecordedAnswer] = ()
    route: str | None = None
    line: int | None = field(default=None, compare=False)

    @property
    def accepted(self) -> tuple[str, ...]:
        """Every right answer."""
        return (self.expected,) if isinstance(self.expected, str) else tuple(self.expected or ())

    @property
    def prompt(self) -> str:
        """The input's text. A conversation has each message's role before it."""
        if isinstance(self.input, str):
            return self.input
        if len(self.input) == 1:
            return text_of(self.input[0])
        return "\n\n".join(f"{message['role']}: {text_of(message)}" for message in self.input)

    @property
    def primary_text(self) -> str | None:
        """What the caller of a recorded request was told, if anything."""
        texts = (a.text for a in self.answers if a.role == "primary" and not a.failed)
        return next(texts, None) or None
