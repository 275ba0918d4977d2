"""LangChain's tools and tool choices, as the fields of a request."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, TypeAlias

from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from llmrix_core import InvalidRequestError
from llmrix_core.errors import unknown_name

ToolLike: TypeAlias = dict[str, Any] | type | Callable[..., Any] | BaseTool
ToolChoice: TypeAlias = Mapping[str, Any] | str | bool | None

_MODES = {"auto": "auto", "none": "none", "required": "required", "any": "required"}

# An agent binds its tools anew for every call. By `id`, since a tool has no hash.
_converted: dict[int, tuple[tuple[Any, ...], dict[str, Any]]] = {}


def tool_schema(tool: ToolLike, strict: bool | None = None) -> dict[str, Any]:
    """A tool in OpenAI's format. The result is shared, and must not be changed."""
    if isinstance(tool, BaseTool) and isinstance(tool.args_schema, type):
        made_of: tuple[Any, ...] = strict, tool.name, tool.description, tool.args_schema
    elif isinstance(tool, type | FunctionType):
        made_of = (strict,)
    else:
        return convert_to_openai_tool(tool, strict=strict)
    held = _converted.get(id(tool))
    if held is not None and held[0] == made_of:
        return held[1]
    schema = convert_to_openai_tool(tool, strict=strict)
    if held is None:
        weakref.finalize(tool, _converted.pop, id(tool), None)
    _converted[id(tool)] = made_of, schema
    return schema


def tool_fields(
    tools: Sequence[ToolLike], choice: ToolChoice, strict: bool | None
) -> dict[str, Any]:
    """`tools` and `tool_choice`. With no tools there is neither, since servers refuse that."""
    if not tools:
        return {}
    schemas = [tool_schema(tool, strict) for tool in tools]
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
