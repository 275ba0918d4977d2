"""LangChain's tools and tool choices, as the fields of a request."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from llmrix_core import InvalidRequestError
from llmrix_core.errors import unknown_name

ToolLike: TypeAlias = dict[str, Any] | type | Callable[..., Any] | BaseTool
ToolChoice: TypeAlias = Mapping[str, Any] | str | bool | None

_MODES = {"auto": "auto", "none": "none", "required": "required", "any": "required"}


def tool_fields(
    tools: Sequence[ToolLike], choice: ToolChoice, strict: bool | None
) -> dict[str, Any]:
    """`tools` and `tool_choice`. With no tools there is neither, since servers refuse that."""
    if not tools:
        return {}
    schemas = [convert_to_openai_tool(tool, strict=strict) for tool in tools]
    if not choice:
        return {"tools": schemas}
    return {"tools": schemas, "tool_choice": _choice(choice, schemas)}


def _choice(choice: ToolChoice, schemas: Sequence[Mapping[str, Any]]) -> ToolChoice:
    if not isinstance(choice, str):
        return "required" if choice is True else choice
    names = [schema["function"]["name"] for schema in schemas if "function" in schema]
    if choice in names:
        return {"type": "function", "function": {"name": choice}}
    if choice not in _MODES:
        raise InvalidRequestError(unknown_name("tool_choice", choice, [*names, *_MODES]))
    return _MODES[choice]
