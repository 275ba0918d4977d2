"""LlamaIndex's messages, as a server is sent them."""

import json
from collections.abc import Sequence
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    MessageRole,
)
from pydantic import BaseModel

from llmrix_core import UnsupportedRequestError

_ROLES = {role: role.value for role in MessageRole} | {
    MessageRole.CHATBOT: "assistant",
    MessageRole.MODEL: "assistant",
}


def to_wire(messages: Sequence[ChatMessage], *, thinking: bool = True) -> list[dict[str, Any]]:
    """Without `thinking`, this is also what LlamaIndex's OpenAI classes send."""
    return [_to_wire(message, thinking) for message in messages]


def reply_of(response: ChatResponse | CompletionResponse) -> dict[str, Any]:
    """As much of another model's answer as it takes to know it again in a later window."""
    if isinstance(response, CompletionResponse):
        return {"role": "assistant", "content": response.text}
    blocks = response.message.blocks
    calls = [{"id": block.tool_call_id} for block in blocks if block.block_type == "tool_call"]
    return {"role": "assistant", "content": response.message.content, "tool_calls": calls}


def _to_wire(message: ChatMessage, thinking: bool) -> dict[str, Any]:
    wire: dict[str, Any] = {"role": _ROLES[message.role]}
    text = ""
    # By tag, since `isinstance` on these abstract models is slow when it misses.
    for block in message.blocks:
        if block.block_type == "text":
            text += block.text
        elif block.block_type == "tool_call":
            arguments = block.tool_kwargs
            if not isinstance(arguments, str):
                arguments = json.dumps(arguments)
            function = {"name": block.tool_name, "arguments": arguments}
            call = {"id": block.tool_call_id, "type": "function", "function": function}
            wire.setdefault("tool_calls", []).append(call)
        elif block.block_type == "thinking":
            if thinking and block.content:
                wire["reasoning_content"] = wire.get("reasoning_content", "") + block.content
            if thinking and (details := block.additional_information.get("reasoning_details")):
                wire.setdefault("reasoning_details", []).extend(details)
        elif block.block_type != "cache":
            raise UnsupportedRequestError(f"LLMRix cannot send a {type(block).__name__}")
    if message.additional_kwargs:
        _add_extras(wire, message.additional_kwargs)
    wire["content"] = text or (None if "tool_calls" in wire else "")
    return wire


def _add_extras(wire: dict[str, Any], extras: dict[str, Any]) -> None:
    """Memories and agents keep their own notes here too, so only known keys are sent."""
    if wire["role"] == "tool":
        if "tool_call_id" in extras:
            wire["tool_call_id"] = extras["tool_call_id"]
    elif "name" in extras:
        wire["name"] = extras["name"]
    # Where histories from before `ToolCallBlock` hold their calls.
    if "tool_calls" not in wire and (calls := extras.get("tool_calls")):
        wire["tool_calls"] = [
            call.model_dump(exclude_none=True) if isinstance(call, BaseModel) else call
            for call in calls
        ]
