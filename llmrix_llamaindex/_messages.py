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
from llmrix_llamaindex._media import parts_of

ROLES = {role: role.value for role in MessageRole} | {
    MessageRole.CHATBOT: "assistant",
    MessageRole.MODEL: "assistant",
}
SYSTEM_ROLES = ("system", "developer")


def to_wire(messages: Sequence[ChatMessage], *, foreign: bool = False) -> list[dict[str, Any]]:
    """If `foreign`, what LlamaIndex's OpenAI classes send: no thinking, and media unknown to us."""
    sent: list[dict[str, Any]] = []
    media: list[dict[str, Any]] = []
    for message in messages:
        # Servers take media only from the user, and nothing between the results of one step.
        if media and ROLES[message.role] != sent[-1]["role"]:
            sent.append({"role": "user", "content": media})
            media = []
        sent.append(_to_wire(message, foreign, media))
    if media:
        sent.append({"role": "user", "content": media})
    return sent


def reply_of(response: ChatResponse | CompletionResponse) -> dict[str, Any]:
    """As much of another model's answer as it takes to know it again in a later window."""
    if isinstance(response, CompletionResponse):
        return {"role": "assistant", "content": response.text}
    blocks = response.message.blocks
    calls = [{"id": block.tool_call_id} for block in blocks if block.block_type == "tool_call"]
    return {"role": "assistant", "content": response.message.content, "tool_calls": calls}


def _to_wire(message: ChatMessage, foreign: bool, media: list[dict[str, Any]]) -> dict[str, Any]:
    wire: dict[str, Any] = {"role": ROLES[message.role]}
    text, has_media = "", False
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
            if not foreign and block.content:
                wire["reasoning_content"] = wire.get("reasoning_content", "") + block.content
            if not foreign and (details := block.additional_information.get("reasoning_details")):
                wire.setdefault("reasoning_details", []).extend(details)
        elif block.block_type != "cache":
            if foreign:
                raise UnsupportedRequestError(f"LLMRix cannot follow a {type(block).__name__}")
            has_media = True
    wire["content"] = text
    if has_media:
        _add_media(wire, message, media)
    if message.additional_kwargs:
        _add_extras(wire, message.additional_kwargs)
    if "tool_calls" in wire and not wire["content"]:
        wire["content"] = None
    return wire


def _add_media(wire: dict[str, Any], message: ChatMessage, media: list[dict[str, Any]]) -> None:
    """A model's own media is not sent back. A tool's or the system's is added to `media`."""
    if wire["role"] == "assistant":
        return
    parts = [part for block in message.blocks for part in parts_of(block)]
    if wire["role"] == "user":
        wire["content"] = parts
    else:
        wire["content"] = "".join(part.get("text", "") for part in parts)
        media += [part for part in parts if part["type"] != "text"]


def _add_extras(wire: dict[str, Any], extras: dict[str, Any]) -> None:
    """Memories and agents keep their own notes here too, so only known keys are sent."""
    if wire["role"] == "tool":
        if "tool_call_id" in extras:
            wire["tool_call_id"] = extras["tool_call_id"]
    elif "name" in extras:
        wire["name"] = extras["name"]
    if wire["role"] == "assistant" and (audio_id := extras.get("reference_audio_id")):
        wire["audio"] = {"id": audio_id}
    # Where histories from before `ToolCallBlock` hold their calls.
    if "tool_calls" not in wire and (calls := extras.get("tool_calls")):
        wire["tool_calls"] = [
            call.model_dump(exclude_none=True) if isinstance(call, BaseModel) else call
            for call in calls
        ]
