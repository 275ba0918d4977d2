"""What calls return."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from llmrix_core.types.messages import Message, ToolCall


@dataclass(slots=True)
class Usage:
    """Token counts as the server reported them. `None` means not reported, which is not zero.

    Cached and cache-write tokens are part of `input_tokens`, and reasoning tokens are part of
    `output_tokens`. `raw` is the server's own usage object.
    """

    input_tokens: int
    output_tokens: int = 0
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    raw: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def total_tokens(self) -> int:
        """The input's and the output's together."""
        return self.input_tokens + self.output_tokens


@dataclass(slots=True, kw_only=True)
class Reply:
    """What every reply says about the call that fetched it.

    Attributes:
        target: The id of the target that answered.
        request_id: The id that the call's events and logs carry.
        attempts: How many tries it took, the successful one included.
        usage: `None` if the server reported none.
        cost_usd: `None` if a price or the usage is unknown.
        via: If `target` is behind a gateway, this router's own target that led there.
    """

    target: str = ""
    request_id: str = ""
    attempts: int = 0
    usage: Usage | None = None
    cost_usd: float | None = None
    via: str | None = field(default=None, repr=False)


def total_cost(replies: Sequence[Reply]) -> float | None:
    """A total with an unknown part is unknown."""
    costs = [reply.cost_usd for reply in replies if reply.cost_usd is not None]
    return sum(costs) if len(costs) == len(replies) else None


@dataclass(slots=True, kw_only=True)
class ChatReply(Reply):
    """A model's whole answer.

    Attributes:
        extras: The message's other fields, such as `reasoning_details`, `audio` or `annotations`.
        raw: The server's body. For a stream, its first event.
        alternatives: The further choices of a request with `n` above 1.
        parsed: What an `output_parser` made of the text.
        metadata: What the route has to say, such as `fugu.turns` and `fugu.termination`.
    """

    text: str = ""
    reasoning: str = ""
    refusal: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    finish_reason: str | None = None
    logprobs: dict[str, Any] | None = field(default=None, repr=False)
    extras: dict[str, Any] = field(default_factory=dict, repr=False)
    raw: Mapping[str, Any] = field(default_factory=dict, repr=False)
    alternatives: Sequence["ChatReply"] = field(default=(), repr=False)
    parsed: Any = field(default=None, repr=False)
    metadata: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def message(self) -> Message:
        """The answer as the next request's history should hold it."""
        content = self.text or (None if self.tool_calls else "")
        optional = {
            "tool_calls": self.tool_calls,
            "refusal": self.refusal,
            "reasoning_content": self.reasoning,
            "reasoning_details": self.extras.get("reasoning_details"),
        }
        present = {key: value for key, value in optional.items() if value}
        return cast(Message, {"role": "assistant", "content": content, **present})


class ToolCallDelta(NamedTuple):
    """A piece of a tool call. `position` tells calls apart; `id` comes once, on the first piece."""

    position: int
    id: str | None
    name: str | None
    arguments: str


@dataclass(slots=True)
class ChatChunk:
    """A piece of a streamed answer.

    The last chunk has no output of its own. Its `reply` is the whole answer, with the finish
    reason, usage, target and cost.
    """

    text: str = ""
    reasoning: str = ""
    refusal: str = ""
    tool_calls: Sequence[ToolCallDelta] = ()
    logprobs: dict[str, Any] | None = None
    extras: dict[str, Any] | None = None
    reply: ChatReply | None = None
    parsed: Any = None


@dataclass(slots=True, kw_only=True)
class EmbeddingsReply(Reply):
    """One vector for each text, in the texts' order."""

    vectors: list[list[float]] = field(default_factory=list, repr=False)


class RankedDocument(NamedTuple):
    """A document's place in the caller's list, and its score exactly as the server gave it."""

    position: int
    score: float
    text: str


@dataclass(slots=True, kw_only=True)
class RerankReply(Reply):
    """The documents, most relevant first."""

    results: list[RankedDocument] = field(default_factory=list, repr=False)
