"""The router's replies and chunks, as LangChain's messages.

LangChain names each after its run. `id=None` spares it making a UUID first, for every chunk.
"""

import json
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, InvalidToolCall, ToolCall
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import invalid_tool_call, tool_call, tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from llmrix_core import ChatChunk, ChatReply, Usage

PROVIDER = "llmrix"

_FINISH_REASONS = {
    "stop": "stop",
    "length": "length",
    "tool_calls": "tool_call",
    "function_call": "tool_call",
    "content_filter": "content_filter",
}


def to_result(reply: ChatReply) -> ChatResult:
    """A whole answer, as `_generate` returns it."""
    return ChatResult(generations=[ChatGeneration(message=to_message(reply))])


def to_message(reply: ChatReply) -> AIMessage:
    """A whole answer, or as much of one as arrived."""
    calls, invalid = _tool_calls(reply)
    return AIMessage(
        content=reply.text,
        id=None,
        additional_kwargs=_beside_text(reply) | _reasoning_details(reply),
        tool_calls=calls,
        invalid_tool_calls=invalid,
        usage_metadata=_usage(reply.usage),
        response_metadata=_metadata(reply),
    )


def to_chunk(chunk: ChatChunk) -> ChatGenerationChunk:
    """A piece of an answer. Only the last has metadata, since adding chunks joins their strings."""
    if (reply := chunk.reply) is not None:
        message = AIMessageChunk(
            content="",
            id=None,
            additional_kwargs=_reasoning_details(reply),
            usage_metadata=_usage(reply.usage),
            response_metadata=_metadata(reply),
            chunk_position="last",
        )
    elif chunk.tool_calls or chunk.reasoning or chunk.refusal:
        calls = [
            tool_call_chunk(name=call.name, args=call.arguments, id=call.id, index=call.position)
            for call in chunk.tool_calls
        ]
        message = AIMessageChunk(
            content=chunk.text,
            id=None,
            additional_kwargs=_beside_text(chunk),
            tool_call_chunks=calls,
        )
    else:
        message = AIMessageChunk(content=chunk.text, id=None)
    return ChatGenerationChunk(message=message)


def _beside_text(output: ChatReply | ChatChunk) -> dict[str, Any]:
    fields = {"reasoning_content": output.reasoning} if output.reasoning else {}
    if output.refusal:
        fields["refusal"] = output.refusal
    return fields


def _reasoning_details(reply: ChatReply) -> dict[str, Any]:
    details = reply.extras.get("reasoning_details")
    return {"reasoning_details": details} if details else {}


def _tool_calls(reply: ChatReply) -> tuple[list[ToolCall], list[InvalidToolCall]]:
    calls, invalid = [], []
    for call in reply.tool_calls:
        name, text = call["function"]["name"], call["function"]["arguments"]
        try:
            # Not strict, as in a stream: models put raw line breaks in their strings.
            arguments = json.loads(text or "{}", strict=False)
        except (ValueError, RecursionError):
            arguments = None
        if isinstance(arguments, dict):
            calls.append(tool_call(name=name, args=arguments, id=call["id"]))
        else:
            error = "the arguments are not a JSON object"
            invalid.append(invalid_tool_call(name=name, args=text, id=call["id"], error=error))
    return calls, invalid


def _usage(usage: Usage | None) -> UsageMetadata | None:
    if usage is None:
        return None
    counts = UsageMetadata(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        total_tokens=usage.total_tokens,
    )
    # A count that the server did not report is left out, since it is not zero.
    if usage.cached_tokens is not None:
        counts["input_token_details"] = {"cache_read": usage.cached_tokens}
    if usage.cache_write_tokens is not None:
        counts.setdefault("input_token_details", {})["cache_creation"] = usage.cache_write_tokens
    if usage.reasoning_tokens is not None:
        counts["output_token_details"] = {"reasoning": usage.reasoning_tokens}
    return counts


def _metadata(reply: ChatReply) -> dict[str, Any]:
    metadata = {
        "request_id": reply.request_id,
        "target": reply.target,
        "attempts": reply.attempts,
        "cost_usd": reply.cost_usd,
        "model_name": reply.raw.get("model") or reply.target,
        "model_provider": PROVIDER,
    }
    if reply.finish_reason:
        reason = "refusal" if reply.refusal else _FINISH_REASONS.get(reply.finish_reason, "other")
        # A forced tool call ends with `stop`.
        if reason == "stop" and reply.tool_calls:
            reason = "tool_call"
        metadata |= {"finish_reason": reply.finish_reason, "normalized_finish_reason": reason}
    return metadata
