"""The router's replies and chunks, as LlamaIndex's responses."""

from typing import Any

from llama_index.core.base.llms.types import (
    AudioBlock,
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    ContentBlock,
    LogProb,
    MessageRole,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)

from llmrix_core import ChatChunk, ChatReply, ToolCallDelta
from llmrix_llamaindex._json import Fields, GrowingObject


def chat_response(reply: ChatReply, delta: str | None = None) -> ChatResponse:
    blocks: list[ContentBlock] = []
    details = reply.extras.get("reasoning_details")
    if reply.reasoning or details:
        thinking = ThinkingBlock(
            content=reply.reasoning or None,
            num_tokens=reply.usage.reasoning_tokens if reply.usage else None,
            additional_information={"reasoning_details": details} if details else {},
        )
        blocks.append(thinking)
    if (text := reply.text + reply.refusal) or not reply.tool_calls:
        blocks.append(TextBlock(text=text))
    for call in reply.tool_calls:
        # Arguments stay as text, so that the next prompt repeats what the server has cached.
        name, arguments = call["function"]["name"], call["function"]["arguments"] or "{}"
        blocks.append(ToolCallBlock(tool_call_id=call["id"], tool_name=name, tool_kwargs=arguments))
    notes: dict[str, Any] = {}
    if reply.tool_calls:
        # LlamaIndex's streaming programs and token counter still look for the calls here.
        notes["tool_calls"] = [Fields(call) for call in reply.tool_calls]
    if (audio := reply.extras.get("audio")) and audio.get("data"):
        blocks.append(AudioBlock(audio=audio["data"].encode()))
        notes["reference_audio_id"] = audio.get("id")
    message = ChatMessage(role=MessageRole.ASSISTANT, blocks=blocks, additional_kwargs=notes)
    return ChatResponse(message=message, delta=delta, **_details(reply))


def completion_response(reply: ChatReply, delta: str | None = None) -> CompletionResponse:
    return CompletionResponse(text=reply.text + reply.refusal, delta=delta, **_details(reply))


def _details(reply: ChatReply) -> dict[str, Any]:
    # A stream's `raw` is its first event, and `TokenCountingHandler` looks for the usage there.
    raw = Fields(reply.raw, usage=reply.usage.raw if reply.usage else None)
    logprobs = _logprobs(reply.logprobs) if reply.logprobs else None
    return {"raw": raw, "logprobs": logprobs, "additional_kwargs": _facts(reply)}


def _logprobs(given: dict[str, Any]) -> list[list[LogProb]]:
    """For each token its likeliest alternatives, or itself where none were asked for."""
    return [
        [
            LogProb(token=one["token"], logprob=one["logprob"], bytes=one.get("bytes") or [])
            for one in token.get("top_logprobs") or [token]
        ]
        for token in given.get("content") or ()
    ]


def _facts(reply: ChatReply) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "target": reply.target,
        "request_id": reply.request_id,
        "attempts": reply.attempts,
        "cost_usd": reply.cost_usd,
        **reply.metadata,
        "finish_reason": reply.finish_reason,
    }
    if (usage := reply.usage) is not None:
        facts["prompt_tokens"] = usage.input_tokens
        facts["completion_tokens"] = usage.output_tokens
        facts["total_tokens"] = usage.total_tokens
        facts["cached_tokens"] = usage.cached_tokens
        facts["reasoning_tokens"] = usage.reasoning_tokens
    if reply.refusal:
        facts["refusal"] = reply.refusal
    return facts


class _GrowingCall:
    __slots__ = ("_arguments", "_id", "_name", "block", "note")

    def __init__(self, call_id: str | None) -> None:
        self._id, self._name, self._arguments = call_id, "", GrowingObject()

    def add(self, delta: ToolCallDelta) -> None:
        self._name += delta.name or ""
        self._arguments.add(delta.arguments)
        name, arguments = self._name, self._arguments
        self.block = ToolCallBlock(
            tool_call_id=self._id, tool_name=name, tool_kwargs=arguments.value
        )
        function = {"name": name, "arguments": arguments.text}
        self.note = Fields(id=self._id, type="function", function=function)


class GrowingChat:
    """Makes each chunk into the whole message so far. Only the blocks that changed are rebuilt."""

    __slots__ = ("_calls", "_text", "_thinking")

    def __init__(self) -> None:
        self._thinking: list[ThinkingBlock] = []
        self._text: list[TextBlock] = []
        self._calls: dict[int, _GrowingCall] = {}

    def add(self, chunk: ChatChunk) -> ChatResponse:
        if chunk.reply is not None:
            return chat_response(chunk.reply, "")
        facts = {}
        if delta := chunk.text + chunk.refusal:
            self._text = [TextBlock(text=self._text[0].text + delta if self._text else delta)]
        if chunk.reasoning:
            before = self._thinking[0].content if self._thinking else None
            self._thinking = [ThinkingBlock(content=(before or "") + chunk.reasoning)]
            facts["thinking_delta"] = chunk.reasoning
        for piece in chunk.tool_calls:
            if piece.position not in self._calls:
                self._calls[piece.position] = _GrowingCall(piece.id)
            self._calls[piece.position].add(piece)
        blocks: list[ContentBlock] = [*self._thinking, *self._text]
        notes = {}
        if self._calls:
            blocks += [call.block for call in self._calls.values()]
            notes["tool_calls"] = [call.note for call in self._calls.values()]
        message = ChatMessage(role=MessageRole.ASSISTANT, blocks=blocks, additional_kwargs=notes)
        return ChatResponse(message=message, delta=delta, additional_kwargs=facts)


class GrowingCompletion:
    """Makes each chunk into the whole text so far."""

    __slots__ = ("_text",)

    def __init__(self) -> None:
        self._text = ""

    def add(self, chunk: ChatChunk) -> CompletionResponse:
        if chunk.reply is not None:
            return completion_response(chunk.reply, "")
        delta = chunk.text + chunk.refusal
        self._text += delta
        facts = {"thinking_delta": chunk.reasoning} if chunk.reasoning else {}
        return CompletionResponse(text=self._text, delta=delta, additional_kwargs=facts)
