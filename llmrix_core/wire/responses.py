"""Replies of the Responses API, read as a chat's deltas so that both follow one set of rules."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from llmrix_core.errors import IncompleteStreamError, LLMRixError
from llmrix_core.types.replies import ChatChunk, ChatReply
from llmrix_core.wire import failures
from llmrix_core.wire.chat import ReplyAssembler
from llmrix_core.wire.json import WRONG_SHAPE, decode, malformed
from llmrix_core.wire.media import with_chat_names
from llmrix_core.wire.responses_request import REASONING_FORMAT

# A field of a chat's delta, and what to add to it.
_Piece: TypeAlias = tuple[str, Any]

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_REASONING_EVENTS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")


def decode_response(body: bytes) -> ChatReply:
    document, assembler = decode(body), ResponseAssembler()
    try:
        assembler.finish(document)
    except WRONG_SHAPE:
        raise malformed("response") from None
    return assembler.reply()


class ResponseAssembler(ReplyAssembler):
    """An item is taken from its deltas, or whole when it ends if the server streamed none."""

    def __init__(self) -> None:
        super().__init__()
        self._streamed: set[int] = set()
        self._calls: set[int] = set()
        self._thought: object = None
        self._has_output = False

    def add_event(self, data: bytes) -> ChatChunk | None:
        if not data:
            return None
        event = decode(data)
        try:
            kind = event.get("type")
            if kind == "error" or event.get("error"):
                raise _failure(event.get("error") or event)
            if kind in _LAST_EVENTS:
                return self.finish({"status": kind.removeprefix("response."), **event["response"]})
            if kind == "response.created":
                self._first = event["response"]
            return self._add(self._pieces_of_event(kind, event))
        except WRONG_SHAPE:
            raise malformed("response stream") from None

    def finish(self, response: Mapping[str, Any]) -> ChatChunk | None:
        status = response.get("status") or "completed"
        self._usage = with_chat_names(response.get("usage"))
        if response.get("error") or status == "failed" or response.get("object") == "error":
            raise _failure(response.get("error") or response)
        if status not in ("completed", "incomplete"):
            raise IncompleteStreamError("the response was cancelled, or is not finished")
        self._first, chunk = response, None
        if not self._has_output:
            items = enumerate(response["output"])
            chunk = self._add(piece for i, item in items for piece in self._pieces_of(i, item))
        if status == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason")
            self.finish_reason = reason if reason == "content_filter" else "length"
        else:
            self.finish_reason = "tool_calls" if self._calls else "stop"
        return chunk

    def _add(self, pieces: Iterable[_Piece]) -> ChatChunk | None:
        delta: dict[str, Any] = {}
        for name, value in pieces:
            if value:
                delta[name] = delta[name] + value if name in delta else value
        if not delta:
            return None
        self._has_output = True
        logprobs = delta.pop("logprobs", None)
        return self.add_choice({"logprobs": logprobs and {"content": logprobs}}, delta)

    def _pieces_of_event(self, kind: str, event: Mapping[str, Any]) -> Iterator[_Piece]:
        index, text = event.get("output_index", 0), event.get("delta")
        if kind == "response.output_text.delta":
            yield "content", text
            yield "logprobs", event.get("logprobs")
        elif kind == "response.refusal.delta":
            yield "refusal", text
        elif kind in _REASONING_EVENTS:
            yield self._reasoning((index, event.get("summary_index")), event["delta"])
        elif kind == "response.function_call_arguments.delta":
            yield "tool_calls", [{"index": index, "function": {"arguments": text}}]
        else:
            if kind == "response.output_item.done":
                yield from self._pieces_of(index, event["item"])
            elif kind == "response.output_item.added" and event["item"]["type"] == "function_call":
                yield from self._opening(index, event["item"])
            return
        if text:
            self._streamed.add(index)

    def _pieces_of(self, index: int, item: Mapping[str, Any]) -> Iterator[_Piece]:
        is_new = index not in self._streamed
        if item["type"] == "function_call":
            yield from self._opening(index, item)
            if is_new:
                yield "tool_calls", [{"index": index, "function": {"arguments": item["arguments"]}}]
        elif item["type"] == "reasoning":
            for position, part in enumerate(item.get("content") or item.get("summary") or ()):
                if is_new:
                    yield self._reasoning((index, position), part["text"])
            yield "reasoning_details", _details(index, item)
        elif item["type"] == "message":
            for part in item["content"]:
                if is_new:
                    yield "content", part.get("text")
                    yield "refusal", part.get("refusal")
                    yield "logprobs", part.get("logprobs")
                yield "annotations", [_annotation(note) for note in part.get("annotations") or ()]

    def _opening(self, index: int, call: Mapping[str, Any]) -> Iterator[_Piece]:
        if index not in self._calls:
            self._calls.add(index)
            named = {"index": index, "id": call["call_id"], "function": {"name": call["name"]}}
            yield "tool_calls", [named]

    def _reasoning(self, thought: object, text: str) -> _Piece:
        gap = "" if self._thought in (None, thought) else "\n\n"
        self._thought = thought
        return "reasoning_content", gap + text


def _details(index: int, item: Mapping[str, Any]) -> list[dict[str, Any]]:
    """With nothing stored, the next request has to bring the model's reasoning back itself."""
    detail = {"id": item.get("id"), "format": REASONING_FORMAT, "index": index}
    if data := item.get("encrypted_content"):
        return [{"type": "reasoning.encrypted", "data": data, **detail}]
    text = "".join(part["text"] for part in item.get("content") or ())
    return [{"type": "reasoning.text", "text": text, **detail}] if text else []


def _annotation(note: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": note["type"], note["type"]: {k: v for k, v in note.items() if k != "type"}}


def _failure(error: Any) -> LLMRixError:
    """A failed response has status 200, so only its code says whether the request is at fault."""
    code = str(error.get("code")) if isinstance(error, Mapping) else ""
    if "policy" in code:
        return failures.from_document({**error, "code": "content_policy_violation"}, 400)
    is_ours = code.startswith("invalid_") or "image" in code
    return failures.from_document(error, 400 if is_ours else None)
