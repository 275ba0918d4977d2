"""What sets one vendor's API apart from OpenAI's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from llmrix_core.providers.dialects import Dialect
from llmrix_core.types.capabilities import FEATURES
from llmrix_core.types.messages import Messages
from llmrix_core.wire.prompt import Prompt
from llmrix_core.wire.tool_calls import sanitise

_REASONING_KEYS = ("reasoning_content", "reasoning", "reasoning_details")


@dataclass(frozen=True, kw_only=True)
class Provider:
    """A vendor that speaks OpenAI's wire format, give or take.

        acme = Provider(name="acme", base_url="https://llm.acme.example/v1")
        Router.from_file("llmrix.yaml", providers=[acme])

    Attributes:
        base_url: Used when an integration gives none.
        api_path: Added to a base URL that names no API version.
        any_path: A base URL with a path is used as it is, even without a version.
        key_variable: Where the `model=` shorthand looks for a key for the default URL.
        token_limit_field: The name that `max_tokens` and `max_completion_tokens` are sent under.
            `None` sends the one that the caller used.
        reasoning_field: The name that an assistant's reasoning is sent back under, if it is.
        reasoning_details: Whether `reasoning_details` is sent back too.
        sanitises_tool_calls: Whether tool calls are cut down to the InferenceAffinity fields.
        batch_inputs: The most texts in one embeddings or rerank request.
        batch_tokens: The most estimated tokens in one.
        dialect: Its cache fields and its release call.
        adapt: Changes a chat body in place, just before it is sent.
        cannot_honour: Given a chat's parameters, why this vendor must not get it, if so.
        is_gateway: It is an LLMRix gateway, whose models are its routes.
    """

    name: str
    base_url: str | None = None
    api_path: str = "/v1"
    any_path: bool = False
    key_variable: str | None = None
    operations: frozenset[str] = frozenset({"chat", "embeddings", "rerank"})
    features: frozenset[str] = FEATURES
    token_limit_field: str | None = "max_tokens"
    reasoning_field: str | None = "reasoning_content"
    reasoning_details: bool = False
    sanitises_tool_calls: bool = False
    batch_inputs: int = 256
    batch_tokens: int = 100_000
    dialect: Dialect = field(default_factory=Dialect)
    adapt: Callable[[dict[str, Any]], None] | None = None
    cannot_honour: Callable[[Mapping[str, Any]], str | None] | None = None
    is_gateway: bool = False

    def wire_messages(self, prompt: Prompt) -> Messages:
        """The messages as this vendor is sent them. The caller's own are never changed."""
        messages = prompt.messages
        if prompt.has_reasoning:
            messages = [self._with_own_reasoning(message) for message in messages]
        return sanitise(messages) if self.sanitises_tool_calls else messages

    def _with_own_reasoning(self, message: Mapping[str, Any]) -> Mapping[str, Any]:
        if message.keys().isdisjoint(_REASONING_KEYS):
            return message
        sent = {key: value for key, value in message.items() if key not in _REASONING_KEYS}
        reasoning = message.get("reasoning_content", message.get("reasoning"))
        if reasoning is not None and self.reasoning_field:
            sent[self.reasoning_field] = reasoning
        if self.reasoning_details and (details := message.get("reasoning_details")):
            sent["reasoning_details"] = details
        return sent
