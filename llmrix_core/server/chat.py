"""Chat completions, and the explanation of one."""

import os
import time
from typing import Any

import orjson
from starlette.responses import Response

from llmrix_core.server.conversation import Conversation, Writer
from llmrix_core.server.fields import Fields
from llmrix_core.server.replies import Json
from llmrix_core.server.visit import Visit
from llmrix_core.types.replies import ChatChunk, ChatReply, ToolCallDelta
from llmrix_core.wire.usage import write_usage

_PASSED_ON = ("system_fingerprint", "service_tier")


async def complete(visit: Visit) -> Response:
    fields = visit.json()
    usage_apart = _take_include_usage(fields)
    conversation = Conversation(visit, fields)
    return await conversation.respond(_Completion(conversation.route.name, usage_apart))


async def explain(visit: Visit) -> Response:
    fields = visit.json()
    _take_include_usage(fields)
    conversation = Conversation(visit, fields)
    decision = await visit.router.aexplain(stream=conversation.streams, **conversation.keywords)
    names = "route", "strategy", "selected", "eligible", "excluded", "pinned"
    shown = {name: getattr(decision, name) for name in names}
    if decision.insight is not None:
        # Not a bandit's records, which count every caller's requests.
        shown |= {n: getattr(decision.insight, n) for n in ("topic", "topic_scores", "context")}
    return Json(shown)


def _take_include_usage(fields: Fields) -> bool:
    """The upstream is asked for usage whatever the caller says, since quotas are settled by it."""
    return bool((fields.take("stream_options", dict) or {}).get("include_usage"))


class _Completion(Writer):
    def __init__(self, model: str, usage_apart: bool) -> None:
        identity = f"chatcmpl-{os.urandom(12).hex()}"
        self._head = {"id": identity, "created": int(time.time()), "model": model}
        self._usage_apart = usage_apart

    def whole(self, reply: ChatReply, about: dict[str, Any]) -> dict[str, Any]:
        choices = [_choice(i, one) for i, one in enumerate((reply, *reply.alternatives))]
        kind = {"object": "chat.completion", "choices": choices}
        return self._head | kind | _summary(reply, about)

    def opening(self) -> bytes:
        head = orjson.dumps(self._head | {"object": "chat.completion.chunk"})
        self._prefix = b"data: " + head[:-1] + b","
        return self._delta({"role": "assistant", "content": ""})

    def piece(self, chunk: ChatChunk) -> bytes:
        delta: dict[str, Any] = dict(chunk.extras or ())
        if chunk.text:
            delta["content"] = chunk.text
        if chunk.reasoning:
            delta["reasoning_content"] = chunk.reasoning
        if chunk.refusal:
            delta["refusal"] = chunk.refusal
        if chunk.tool_calls:
            delta["tool_calls"] = [_tool_delta(call) for call in chunk.tool_calls]
        return self._delta(delta, chunk.logprobs)

    def ending(self, reply: ChatReply, about: dict[str, Any]) -> bytes:
        finish = {"choices": [{"index": 0, "delta": {}, "finish_reason": _finish_reason(reply)}]}
        summary = _summary(reply, about)
        # A client that did not ask for it may not expect a chunk with no choices.
        events = [finish, {"choices": [], **summary}] if self._usage_apart else [finish | summary]
        return b"".join(map(self._event, events)) + b"data: [DONE]\n\n"

    def failure(self, detail: dict[str, Any]) -> bytes:
        return b"data: %b\n\n" % orjson.dumps({"error": detail})

    def _delta(self, delta: dict[str, Any], logprobs: Any = None) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": None}
        return self._event({"choices": [choice]})

    def _event(self, fields: dict[str, Any]) -> bytes:
        return b"%b%b\n\n" % (self._prefix, orjson.dumps(fields)[1:])


def _choice(index: int, reply: ChatReply) -> dict[str, Any]:
    return {
        "index": index,
        "message": {"refusal": None, **reply.extras, **reply.message},
        "logprobs": reply.logprobs,
        "finish_reason": _finish_reason(reply),
    }


def _finish_reason(reply: ChatReply) -> str:
    return reply.finish_reason or ("tool_calls" if reply.tool_calls else "stop")


def _tool_delta(call: ToolCallDelta) -> dict[str, Any]:
    function = {"arguments": call.arguments} | ({"name": call.name} if call.name else {})
    opening = {"id": call.id, "type": "function"} if call.id else {}
    return {"index": call.position, **opening, "function": function}


def _summary(reply: ChatReply, about: dict[str, Any]) -> dict[str, Any]:
    passed_on = {name: reply.raw[name] for name in _PASSED_ON if name in reply.raw}
    return {**passed_on, "usage": reply.usage and write_usage(reply.usage), "llmrix": about}
