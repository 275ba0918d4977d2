"""The Responses API, without stored state. A whole reply is written as a stream of one chunk."""

import os
import time
from dataclasses import dataclass, field
from typing import Any

import orjson
from starlette.responses import Response

from llmrix_core.server.bodies import parse_json
from llmrix_core.server.conversation import Conversation, Writer
from llmrix_core.server.responses_input import as_chat
from llmrix_core.server.visit import Visit
from llmrix_core.types.replies import ChatChunk, ChatReply, ToolCallDelta, Usage

_ECHOED: dict[str, Any] = {
    **dict.fromkeys(("instructions", "max_output_tokens", "reasoning", "temperature", "top_p")),
    "metadata": {},
    "parallel_tool_calls": True,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
}
_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
# Each kind of output is named as its events are. It has an id prefix and a field for its text.
_ARGUMENTS = "function_call_arguments"
_KINDS = {
    "reasoning_text": ("rs", "text"),
    "output_text": ("msg", "text"),
    "refusal": ("msg", "refusal"),
    _ARGUMENTS: ("fc", "arguments"),
}


async def respond(visit: Visit) -> Response:
    request = parse_json(visit.body)
    conversation = Conversation(visit, as_chat(request))
    return await conversation.respond(_Response(conversation.route.name, request))


@dataclass(slots=True)
class _Item:
    kind: str
    index: int
    id: str
    call_id: str = ""
    name: str = ""
    status: str = "in_progress"
    pieces: list[str] = field(default_factory=list)
    logprobs: list[Any] = field(default_factory=list)

    def place(self) -> dict[str, Any]:
        place = {"item_id": self.id, "output_index": self.index}
        return place if self.kind == _ARGUMENTS else place | {"content_index": 0}

    def value(self) -> dict[str, Any]:
        text = {_KINDS[self.kind][1]: "".join(self.pieces)}
        return text | {"logprobs": self.logprobs} if self.kind == "output_text" else text

    def part(self) -> dict[str, Any]:
        part = {"type": self.kind, **self.value()}
        return part | {"annotations": []} if self.kind == "output_text" else part

    def described(self) -> dict[str, Any]:
        item = {"id": self.id, "status": self.status}
        if self.kind == _ARGUMENTS:
            call = {"type": "function_call", "call_id": self.call_id, "name": self.name}
            return item | call | self.value()
        content = [] if self.status == "in_progress" else [self.part()]
        if self.kind == "reasoning_text":
            return {**item, "type": "reasoning", "summary": [], "content": content}
        return {**item, "type": "message", "role": "assistant", "content": content}


class _Response(Writer):
    def __init__(self, model: str, request: dict[str, Any]) -> None:
        echoed = {
            k: usual if request.get(k) is None else request[k] for k, usual in _ECHOED.items()
        }
        self._head = echoed | {
            "id": f"resp_{os.urandom(12).hex()}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "store": False,
        }
        self._items: list[_Item] = []
        self._calls: dict[int, _Item] = {}
        self._prose: _Item | None = None
        self._events: list[bytes] = []
        self._sequence = 0

    def whole(self, reply: ChatReply, about: dict[str, Any]) -> dict[str, Any]:
        calls = [
            ToolCallDelta(i, call["id"], call["function"]["name"], call["function"]["arguments"])
            for i, call in enumerate(reply.tool_calls)
        ]
        self.piece(ChatChunk(reply.text, reply.reasoning, reply.refusal, calls, reply.logprobs))
        return self._finished(reply, about)

    def opening(self) -> bytes:
        for name in ("response.created", "response.in_progress"):
            self._emit(name, response=self._snapshot("in_progress"))
        return self._flush()

    def piece(self, chunk: ChatChunk) -> bytes:
        if chunk.reasoning:
            self._add(self._prose_item("reasoning_text"), chunk.reasoning)
        if chunk.text:
            item, logprobs = self._prose_item("output_text"), (chunk.logprobs or {}).get("content")
            item.logprobs += logprobs or ()
            self._add(item, chunk.text, logprobs=logprobs or [])
        if chunk.refusal:
            self._add(self._prose_item("refusal"), chunk.refusal)
        for call in chunk.tool_calls:
            # Calls may arrive interleaved, so each stays open until the end.
            if (called := self._calls.get(call.position)) is None:
                called = self._open(_ARGUMENTS, call.id or "", call.name or "")
                self._calls[call.position] = called
            else:
                called.name += call.name or ""
            if call.arguments:
                self._add(called, call.arguments)
        return self._flush()

    def ending(self, reply: ChatReply, about: dict[str, Any]) -> bytes:
        response = self._finished(reply, about)
        self._emit(f"response.{response['status']}", response=response)
        return self._flush()

    def failure(self, detail: dict[str, Any]) -> bytes:
        flat = {name: detail[name] for name in ("code", "message", "param")}
        self._emit("error", **flat, error=detail)
        for item in self._items:
            item.status = "incomplete" if item.status == "in_progress" else item.status
        error = {"code": "server_error", "message": detail["message"]}
        self._emit("response.failed", response=self._snapshot("failed", error=error))
        return self._flush()

    def _finished(self, reply: ChatReply, about: dict[str, Any]) -> dict[str, Any]:
        reason = _INCOMPLETE.get(reply.finish_reason or "")
        status = "incomplete" if reason else "completed"
        for item in self._items:
            if item.status == "in_progress":
                self._close(item, status)
        usage, details = reply.usage and _usage(reply.usage), reason and {"reason": reason}
        return self._snapshot(status, incomplete_details=details, usage=usage, llmrix=about)

    def _snapshot(self, status: str, **fields: Any) -> dict[str, Any]:
        output = [item.described() for item in self._items]
        blank = dict.fromkeys(("error", "incomplete_details", "usage"))
        return self._head | blank | {"status": status, "output": output, **fields}

    def _prose_item(self, kind: str) -> _Item:
        if self._prose is None or self._prose.kind != kind:
            self._prose = self._open(kind)
        return self._prose

    def _open(self, kind: str, call_id: str = "", name: str = "") -> _Item:
        if self._prose is not None:
            self._close(self._prose, "completed")
            self._prose = None
        identity = f"{_KINDS[kind][0]}_{os.urandom(12).hex()}"
        self._items.append(item := _Item(kind, len(self._items), identity, call_id, name))
        self._emit("response.output_item.added", output_index=item.index, item=item.described())
        if kind != _ARGUMENTS:
            self._emit("response.content_part.added", **item.place(), part=item.part())
        return item

    def _add(self, item: _Item, text: str, **fields: Any) -> None:
        item.pieces.append(text)
        self._emit(f"response.{item.kind}.delta", **item.place(), delta=text, **fields)

    def _close(self, item: _Item, status: str) -> None:
        item.status = status
        self._emit(f"response.{item.kind}.done", **item.place(), **item.value())
        if item.kind != _ARGUMENTS:
            self._emit("response.content_part.done", **item.place(), part=item.part())
        self._emit("response.output_item.done", output_index=item.index, item=item.described())

    def _emit(self, name: str, /, **fields: Any) -> None:
        data = orjson.dumps({"type": name, "sequence_number": self._sequence, **fields})
        self._events.append(b"event: %b\ndata: %b\n\n" % (name.encode(), data))
        self._sequence += 1

    def _flush(self) -> bytes:
        events, self._events = self._events, []
        return b"".join(events)


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": {
            "cached_tokens": usage.cached_tokens or 0,
            "cache_write_tokens": usage.cache_write_tokens or 0,
        },
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or 0},
        "total_tokens": usage.total_tokens,
    }
