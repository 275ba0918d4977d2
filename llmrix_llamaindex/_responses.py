"""The router's replies and chunks, as LlamaIndex's responses."""

from dataclasses import dataclass, field
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    ContentBlock,
    MessageRole,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)
from pydantic_core import from_json

from llmrix_core import ChatChunk, ChatReply, ToolCallDelta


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
    message = ChatMessage(role=MessageRole.ASSISTANT, blocks=blocks)
    return ChatResponse(
        message=message, delta=delta, raw=_raw(reply), additional_kwargs=_facts(reply)
    )


def completion_response(reply: ChatReply, delta: str | None = None) -> CompletionResponse:
    text = reply.text + reply.refusal
    return CompletionResponse(
        text=text, delta=delta, raw=_raw(reply), additional_kwargs=_facts(reply)
    )


def _raw(reply: ChatReply) -> dict[str, Any]:
    """A stream's is its first event, and `TokenCountingHandler` looks for the usage here."""
    return {**reply.raw, "usage": reply.usage.raw if reply.usage else None}


def _facts(reply: ChatReply) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "target": reply.target,
        "request_id": reply.request_id,
        "attempts": reply.attempts,
        "cost_usd": reply.cost_usd,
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


@dataclass(slots=True, repr=False)
class _GrowingCall:
    id: str | None
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    length: int = 0
    parsed_at: int = 0
    arguments: dict[str, Any] = field(default_factory=dict)

    def add(self, delta: ToolCallDelta) -> ToolCallBlock:
        self.name += delta.name or ""
        self.pieces.append(delta.arguments)
        self.length += len(delta.arguments)
        # Agents read the arguments at each chunk, and parsing them all each time is quadratic.
        if self.length - self.parsed_at > self.parsed_at // 64:
            self._parse()
        return ToolCallBlock(tool_call_id=self.id, tool_name=self.name, tool_kwargs=self.arguments)

    def _parse(self) -> None:
        self.pieces, self.parsed_at = ["".join(self.pieces)], self.length
        try:
            parsed = from_json(self.pieces[0], allow_partial="trailing-strings")
        except ValueError:
            return
        if isinstance(parsed, dict):
            self.arguments = parsed


class GrowingChat:
    """Makes each chunk into the whole message so far. Only the blocks that changed are rebuilt."""

    __slots__ = ("_call_blocks", "_calls", "_text", "_thinking")

    def __init__(self) -> None:
        self._thinking: list[ThinkingBlock] = []
        self._text: list[TextBlock] = []
        self._calls: dict[int, _GrowingCall] = {}
        self._call_blocks: dict[int, ToolCallBlock] = {}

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
            self._call_blocks[piece.position] = self._calls[piece.position].add(piece)
        blocks = [*self._thinking, *self._text, *self._call_blocks.values()]
        message = ChatMessage(role=MessageRole.ASSISTANT, blocks=blocks, additional_kwargs={})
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
