"""LangChain's messages, in OpenAI's format.

The same message must always give the same dict, whichever output version stored it: any
difference is a rewrite of the window. A server must also render it as it renders `ChatOpenAI`'s,
or the release of a bound model's window would match nothing.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    FunctionMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_openai_data_block,
    is_data_content_block,
)

from llmrix_core import InvalidRequestError

# These blocks travel in the message's other fields.
_NOT_CONTENT = frozenset(
    {"reasoning", "thinking", "tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use"}
)
_CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
_encode_arguments = json.JSONEncoder(ensure_ascii=False).encode


def to_wire(messages: Sequence[BaseMessage], *, reasoning: bool = True) -> list[dict[str, Any]]:
    """Convert a prompt. Without `reasoning`, an assistant's reasoning is left out."""
    wire: list[dict[str, Any]] = []
    try:
        for message in messages:
            # `isinstance` is slow on pydantic's classes, so the usual ones go by exact type.
            convert = _CONVERTERS.get(type(message)) or _converter_for(message)
            content = message.content
            sent = convert(message, content if type(content) is str else _parts(content))
            if reasoning and convert is _assistant:
                _add_reasoning(sent, message)
            if message.name and convert is not _tool:
                sent["name"] = message.name
            wire.append(sent)
    except (KeyError, TypeError, ValueError):
        # The cause would quote the message.
        raise InvalidRequestError(
            f"messages[{len(wire)}] has no form in OpenAI's chat format: "
            "check its class, its content blocks and its tool calls' arguments"
        ) from None
    return wire


def _user(message: HumanMessage, content: Any) -> dict[str, Any]:
    return {"role": "user", "content": content}


def _system(message: SystemMessage, content: Any) -> dict[str, Any]:
    return {"role": message.additional_kwargs.get("__openai_role__", "system"), "content": content}


def _tool(message: ToolMessage, content: Any) -> dict[str, Any]:
    return {"role": "tool", "content": content, "tool_call_id": message.tool_call_id}


def _function(message: FunctionMessage, content: Any) -> dict[str, Any]:
    return {"role": "function", "content": content}


def _any_role(message: ChatMessage, content: Any) -> dict[str, Any]:
    return {"role": message.role, "content": content}


def _assistant(message: AIMessage, content: Any) -> dict[str, Any]:
    if type(content) is list and len(content) == 1 and content[0].keys() == {"type", "text"}:
        content = content[0]["text"]
    if not (message.tool_calls or message.invalid_tool_calls):
        return {"role": "assistant", "content": content}
    calls = [_call(call, _encode_arguments(call["args"])) for call in message.tool_calls]
    calls += [_call(call, call["args"] or "") for call in message.invalid_tool_calls]
    return {"role": "assistant", "content": content or None, "tool_calls": calls}


_CONVERTERS: dict[type[BaseMessage], Any] = {
    HumanMessage: _user,
    AIMessage: _assistant,
    ToolMessage: _tool,
    SystemMessage: _system,
    ChatMessage: _any_role,
    FunctionMessage: _function,
}


def _converter_for(message: BaseMessage) -> Any:
    for base in type(message).__mro__:
        if base in _CONVERTERS:
            return _CONVERTERS[base]
    raise TypeError


def _call(call: Mapping[str, Any], arguments: str) -> dict[str, Any]:
    function = {"name": call["name"], "arguments": arguments}
    return {"id": call["id"], "type": "function", "function": function}


def _add_reasoning(sent: dict[str, Any], message: BaseMessage) -> None:
    extra = message.additional_kwargs
    text = extra.get("reasoning_content")
    if not text and type(message.content) is list:
        blocks = (block for block in message.content if isinstance(block, dict))
        text = "".join(b.get("reasoning") or "" for b in blocks if b.get("type") == "reasoning")
    if text:
        sent["reasoning_content"] = text
    if details := extra.get("reasoning_details"):
        sent["reasoning_details"] = details


def _parts(content: str | Sequence[str | dict[str, Any]]) -> str | list[dict[str, Any]]:
    if isinstance(content, str):
        return str(content)
    parts = []
    for block in content:
        if isinstance(block, str):
            parts.append({"type": "text", "text": block})
        elif block["type"] == "text":
            marks = {key: block[key] for key in _CACHE_MARKS if key in block}
            parts.append({"type": "text", "text": block["text"], **marks})
        elif block["type"] not in _NOT_CONTENT:
            is_data = is_data_content_block(block)
            parts.append(convert_to_openai_data_block(block) if is_data else block)
    return parts or ""
