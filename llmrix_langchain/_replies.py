"""The router's replies and chunks, as LangChain's messages.

LangChain names each after its run. `id=None` spares it making a UUID first, for every chunk.
"""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, InvalidToolCall, ToolCall
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import invalid_tool_call, tool_call, tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult

from llmrix_core import ChatChunk, ChatReply, Usage
from llmrix_langchain._content import PROVIDER

_LLM_OUTPUT = ("token_usage", "model_name", "system_fingerprint")
_FROM_BODY = ("id", "system_fingerprint", "service_tier")
# It has `_content` read the blocks of a chunk.
_OURS = {"model_provider": PROVIDER}
_FINISH_REASONS = {
    "stop": "stop",
    "length": "length",
    "tool_calls": "tool_call",
    "function_call": "tool_call",
    "content_filter": "content_filter",
}


def to_result(reply: ChatReply) -> ChatResult:
    """A whole answer, as `_generate` returns it. The first choice has the usage of them all."""
    generations = [_generation(reply)]
    for other in reply.alternatives:
        other.target, other.request_id = reply.target, reply.request_id
        other.attempts, other.raw = reply.attempts, reply.raw
        generations.append(_generation(other))
    metadata = generations[0].message.response_metadata
    output = {name: metadata[name] for name in _LLM_OUTPUT if name in metadata}
    return ChatResult(generations=generations, llm_output=output)


def combined(outputs: Sequence[dict[str, Any] | None]) -> dict[str, Any]:
    """The `llm_output` of several prompts. A hit in the response cache has none."""
    total: dict[str, Any] = {}
    for output in filter(None, outputs):
        usage = _summed(total.get("token_usage"), output.get("token_usage"))
        total = output | {"token_usage": usage}
    return total


def _summed(left: Any, right: Any) -> Any:
    if isinstance(left, dict) and isinstance(right, dict):
        return {key: _summed(left.get(key), right.get(key)) for key in left | right}
    if isinstance(left, int | float) and isinstance(right, int | float):
        return left + right
    return right if left is None else left


def _generation(reply: ChatReply) -> ChatGeneration:
    info: dict[str, Any] = {"finish_reason": reply.finish_reason}
    if reply.logprobs:
        info["logprobs"] = reply.logprobs
    return ChatGeneration(message=to_message(reply), generation_info=info)


def to_message(reply: ChatReply) -> AIMessage:
    """A whole answer, or as much of one as arrived."""
    calls, invalid = _tool_calls(reply)
    return AIMessage(
        content=reply.text,
        id=None,
        additional_kwargs=_beside_text(reply) | reply.extras,
        tool_calls=calls,
        invalid_tool_calls=invalid,
        usage_metadata=_usage(reply.usage),
        response_metadata=_metadata(reply),
    )


def to_chunks(chunk: ChatChunk) -> list[ChatGenerationChunk]:
    """A piece of an answer. Only the last has metadata, since adding chunks joins their strings."""
    if (reply := chunk.reply) is not None:
        last = AIMessageChunk(
            content="",
            id=None,
            additional_kwargs=dict(reply.extras),
            usage_metadata=_usage(reply.usage),
            response_metadata=_metadata(reply),
            chunk_position="last",
        )
        info = {"finish_reason": reply.finish_reason}
        return [ChatGenerationChunk(message=last, generation_info=info)]
    if not (chunk.tool_calls or chunk.reasoning or chunk.refusal or chunk.logprobs):
        return [ChatGenerationChunk(message=AIMessageChunk(content=chunk.text, id=None))]
    # LangChain reads content blocks rightly only from a chunk that holds one kind of output.
    messages = [
        AIMessageChunk(content="", id=None, additional_kwargs={name: text}, response_metadata=_OURS)
        for name, text in _beside_text(chunk).items()
    ]
    if chunk.text or not (messages or chunk.tool_calls):
        messages.append(AIMessageChunk(content=chunk.text, id=None))
    if chunk.tool_calls:
        calls = [
            tool_call_chunk(name=call.name, args=call.arguments, id=call.id, index=call.position)
            for call in chunk.tool_calls
        ]
        messages.append(
            AIMessageChunk(content="", id=None, tool_call_chunks=calls, response_metadata=_OURS)
        )
    pieces = [ChatGenerationChunk(message=message) for message in messages]
    if chunk.logprobs:
        pieces[-1].generation_info = {"logprobs": chunk.logprobs}
    return pieces


def _beside_text(output: ChatReply | ChatChunk) -> dict[str, Any]:
    fields = {"reasoning_content": output.reasoning} if output.reasoning else {}
    if output.refusal:
        fields["refusal"] = output.refusal
    return fields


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
    if (heard := _audio_tokens(usage, "prompt_tokens_details")) is not None:
        counts.setdefault("input_token_details", {})["audio"] = heard
    if (spoken := _audio_tokens(usage, "completion_tokens_details")) is not None:
        counts.setdefault("output_token_details", {})["audio"] = spoken
    return counts


def _audio_tokens(usage: Usage, side: str) -> int | None:
    details = usage.raw.get(side)
    count = details.get("audio_tokens") if isinstance(details, dict) else None
    return count if isinstance(count, int) else None


def _metadata(reply: ChatReply) -> dict[str, Any]:
    metadata = {
        "request_id": reply.request_id,
        "target": reply.target,
        "attempts": reply.attempts,
        "cost_usd": reply.cost_usd,
        **reply.metadata,
        "model_name": reply.raw.get("model") or reply.target,
        "model_provider": PROVIDER,
    }
    for name in _FROM_BODY:
        if value := reply.raw.get(name):
            metadata[name] = value
    if reply.usage is not None:
        metadata["token_usage"] = reply.usage.raw
    if reply.finish_reason:
        reason = "refusal" if reply.refusal else _FINISH_REASONS.get(reply.finish_reason, "other")
        # A forced tool call ends with `stop`.
        if reason == "stop" and reply.tool_calls:
            reason = "tool_call"
        metadata |= {"finish_reason": reply.finish_reason, "normalized_finish_reason": reason}
    return metadata
