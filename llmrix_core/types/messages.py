"""OpenAI's chat format, the core's only message model."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypeAlias, TypedDict


class FunctionCall(TypedDict):
    """A function's name, and its arguments as JSON text."""

    name: str
    arguments: str


class ToolCall(TypedDict):
    """One call that a model asks for."""

    id: str
    type: Literal["function"]
    function: FunctionCall


class Message(TypedDict):
    """A chat message. Keys beyond these pass through to the server."""

    role: str
    content: NotRequired[str | list[dict[str, Any]] | None]
    name: NotRequired[str]
    tool_calls: NotRequired[list[ToolCall]]
    tool_call_id: NotRequired[str]
    refusal: NotRequired[str]
    reasoning_content: NotRequired[str]
    reasoning_details: NotRequired[list[dict[str, Any]]]


# Inputs are typed as mappings so that a caller's plain dicts fit.
Messages: TypeAlias = Sequence[Mapping[str, Any]]
Tools: TypeAlias = Sequence[Mapping[str, Any]]

SYSTEM_ROLES = frozenset({"system", "developer"})


def text_of(message: Mapping[str, Any]) -> str:
    """A message's text, whether its content is a string or a list of parts."""
    content = message.get("content")
    if isinstance(content, str):
        return content
    return "".join(part.get("text") or "" for part in content or ())


def count_system(messages: Messages) -> int:
    """How many messages make up the system prompt."""
    for index, message in enumerate(messages):
        if message["role"] not in SYSTEM_ROLES:
            return index
    return len(messages)
