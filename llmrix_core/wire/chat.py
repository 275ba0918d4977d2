"""Chat replies. A whole reply is read as a stream of one delta, so both follow one set of rules."""

from collections.abc import Mapping
from typing import Any

from llmrix_core.errors import IncompleteStreamError, ModelUnavailableError
from llmrix_core.types.messages import text_of
from llmrix_core.types.replies import ChatChunk, ChatReply
from llmrix_core.wire import failures
from llmrix_core.wire.json import WRONG_SHAPE, decode, malformed
from llmrix_core.wire.tool_calls import ToolCallAssembler
from llmrix_core.wire.usage import read_usage

_EXTRA_FIELDS = ("reasoning_details", "audio", "annotations", "images")
# Within `reasoning_details` and `audio`, these arrive in pieces.
_JOINED_FIELDS = frozenset({"text", "summary", "data", "transcript"})
# The finish reason of vLLM and SGLang for an answer that they gave up on, and DeepSeek's two.
_ABORTED = ("abort", "aborted", "insufficient_system_resource")


def decode_chat(body: bytes) -> ChatReply:
    document = decode(body)
    try:
        if document.get("error") or document.get("object") == "error":
            raise failures.from_document(document)
        if not (choices := document.get("choices")):
            raise ModelUnavailableError("the reply has no choices")
        reply, *others = (_decode_choice(choice) for choice in choices)
    except WRONG_SHAPE:
        raise malformed("chat completion") from None
    reply.raw, reply.usage, reply.alternatives = document, read_usage(document.get("usage")), others
    return reply


def _decode_choice(choice: Mapping[str, Any]) -> ChatReply:
    message = choice["message"]
    if calls := message.get("tool_calls"):
        message = {**message, "tool_calls": [{**call, "index": i} for i, call in enumerate(calls)]}
    assembler = ReplyAssembler()
    assembler.add_choice(choice, message)
    return assembler.reply()


class ReplyAssembler:
    """Turns a stream's events into chunks, and keeps the reply that they add up to."""

    def __init__(self) -> None:
        self.finish_reason: str | None = None
        self._text: list[str] = []
        self._other: list[ChatChunk] = []
        self._tools = ToolCallAssembler()
        self._first: Mapping[str, Any] | None = None
        self._usage: Any = None

    def add_event(self, data: bytes) -> ChatChunk | None:
        """The event's output. `None` for pings, roles, usage and finish reasons."""
        if not data:
            return None
        event = decode(data)
        try:
            choices = event.get("choices")
            if event.get("error") or (not choices and event.get("object") == "error"):
                raise failures.from_document(event)
            if usage := event.get("usage"):
                self._usage = usage
            if not choices:
                return None
            if self._first is None:
                self._first = event
            choice = choices[0]
            return self.add_choice(choice, choice.get("delta") or {})
        except WRONG_SHAPE:
            raise malformed("chat stream") from None

    def add_choice(self, choice: Mapping[str, Any], delta: Mapping[str, Any]) -> ChatChunk | None:
        if reason := choice.get("finish_reason"):
            if reason == "error":
                raise failures.from_document(choice.get("error") or "the answer ended in an error")
            if reason in _ABORTED:
                raise IncompleteStreamError("the server aborted the answer")
            self.finish_reason = reason
        text = delta.get("content") or ""
        if text:
            if type(text) is not str:
                text = text_of(delta)
            self._text.append(text)
            if len(delta) == 1 and not choice.get("logprobs"):
                return ChatChunk(text)

        reasoning = str(delta.get("reasoning_content") or delta.get("reasoning") or "")
        refusal = str(delta.get("refusal") or "")
        calls = self._tools.add(deltas) if (deltas := delta.get("tool_calls")) else []
        extras = {name: value for name in _EXTRA_FIELDS if (value := delta.get(name))}
        logprobs = choice.get("logprobs") or None
        chunk = ChatChunk(text, reasoning, refusal, calls, logprobs, extras or None)
        if reasoning or refusal or extras or logprobs:
            self._other.append(chunk)
        has_output = text or reasoning or refusal or calls or extras
        return chunk if has_output or (logprobs and logprobs.get("content")) else None

    def reply(self) -> ChatReply:
        reply = ChatReply(
            text="".join(self._text),
            tool_calls=self._tools.calls(),
            finish_reason=self.finish_reason,
            usage=read_usage(self._usage),
            raw=self._first or {},
        )
        if self._other:
            reply.reasoning = "".join(chunk.reasoning for chunk in self._other)
            reply.refusal = "".join(chunk.refusal for chunk in self._other)
            reply.logprobs = _merged([c.logprobs for c in self._other if c.logprobs]) or None
            reply.extras = _merged([c.extras for c in self._other if c.extras])
            if details := reply.extras.get("reasoning_details"):
                reply.extras["reasoning_details"] = _joined_details(details)
        return reply


def _merged(pieces: list[Any]) -> dict[str, Any]:
    """Add up objects that came in pieces: lists grow, text joins, the rest is replaced."""
    values: dict[str, list[Any]] = {}
    for piece in pieces:
        for key, value in piece.items() if isinstance(piece, dict) else ():
            if value is not None:
                values.setdefault(key, []).append(value)
    merged: dict[str, Any] = {}
    for key, parts in values.items():
        if all(isinstance(part, list) for part in parts):
            merged[key] = [item for part in parts for item in part]
        elif isinstance(parts[0], dict):
            merged[key] = _merged(parts)
        else:
            merged[key] = "".join(map(str, parts)) if key in _JOINED_FIELDS else parts[-1]
    return merged


def _joined_details(details: Any) -> Any:
    """Providers verify reasoning that is sent back, so its blocks must be whole again."""
    if not isinstance(details, list) or not all(isinstance(item, dict) for item in details):
        return details
    blocks: list[list[dict[str, Any]]] = []
    for detail in details:
        last = blocks[-1][-1] if blocks else {}
        same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if blocks and same and "data" not in detail and not last.get("signature"):
            blocks[-1].append(detail)
        else:
            blocks.append([detail])
    return [block[0] if len(block) == 1 else _merged(block) for block in blocks]
