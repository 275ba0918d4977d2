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
)

from llmrix_core import InvalidRequestError
from llmrix_langchain._content import to_parts

_encode_arguments = json.JSONEncoder(ensure_ascii=False).encode


def to_wire(messages: Sequence[BaseMessage], *, reasoning: bool = True) -> list[dict[str, Any]]:
    """Convert a prompt. Without `reasoning`, an assistant's reasoning is left out."""
    wire: list[dict[str, Any]] = []
    try:
        for message in messages:
            # `isinstance` is slow on pydantic's classes, so the usual ones go by exact type.
            convert = _CONVERTERS.get(type(message)) or _converter_for(message)
            content, extra = message.content, message.additional_kwargs
            is_text = type(content) is str
            sent = convert(message, content if is_text else to_parts(content))
            if reasoning and convert is _assistant and (extra or not is_text):
                _add_reasoning(sent, message)
            name = message.name or extra.get("name")
            if name and convert is not _tool:
                sent["name"] = name
            wire.append(sent)
    except (AttributeError, KeyError, TypeError, ValueError):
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
    calls, extra = [], message.additional_kwargs
    for call in message.tool_calls:
        calls.append(_call(call, _encode_arguments(call["args"])))
    for invalid in message.invalid_tool_calls:
        calls.append(_call(invalid, invalid["args"] or ""))
    if calls:
        sent = {"role": "assistant", "content": content or None, "tool_calls": calls}
    elif function := extra.get("function_call"):
        sent = {"role": "assistant", "content": content or None, "function_call": function}
    else:
        sent = {"role": "assistant", "content": content}
    # The server keeps a spoken answer, and takes it back by its id.
    if (audio := extra.get("audio")) and "id" in audio:
        sent["audio"] = {"id": audio["id"]}
    return sent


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
