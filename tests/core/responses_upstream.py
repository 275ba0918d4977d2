"""Scripted replies of the Responses API. OpenAI's own types check each one."""

from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.upstream import event, stream

USAGE = {
    "input_tokens": 100,
    "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 10},
    "output_tokens": 20,
    "output_tokens_details": {"reasoning_tokens": 5},
    "total_tokens": 120,
}
_EVENT = TypeAdapter(ResponseStreamEvent)


def said(text, **fields):
    return message({"type": "output_text", "text": text, "annotations": [], **fields})


def message(*parts):
    return {
        "type": "message",
        "id": "msg_1",
        "role": "assistant",
        "status": "completed",
        "content": list(parts),
    }


def called(call_id, name, arguments):
    return {
        "type": "function_call",
        "id": f"fc_{call_id}",
        "call_id": call_id,
        "name": name,
        "arguments": arguments,
    }


def thought(*summaries, **fields):
    summary = [{"type": "summary_text", "text": text} for text in summaries]
    return {"type": "reasoning", "id": "rs_1", "summary": summary, **fields}


def response(*output, status="completed", **fields):
    body = {"id": "resp_1", "object": "response", "created_at": 1.0, "model": "scripted"}
    body |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "usage": USAGE}
    body |= {"output": list(output), "status": status, **fields}
    Response.model_validate(body, strict=True)
    return body


def sse(kind, **fields):
    data = {"type": kind, "sequence_number": 0, **fields}
    _EVENT.validate_python(data, strict=True)
    return b"event: %b\n%b" % (kind.encode(), event(data))


def events_of(body, *, deltas=True):
    yield sse("response.created", response=response(status="in_progress", usage=None))
    for index, item in enumerate(body["output"]):
        emptied = {
            name: type(item[name])()
            for name in ("content", "summary", "arguments", "encrypted_content")
            if name in item
        }
        yield sse("response.output_item.added", output_index=index, item=item | emptied)
        for kind, text, fields in _texts(item) if deltas else ():
            for start in range(0, len(text), 4):
                place = {"item_id": item["id"], "output_index": index, **fields}
                yield sse(f"response.{kind}.delta", delta=text[start : start + 4], **place)
        yield sse("response.output_item.done", output_index=index, item=item)
    yield sse(f"response.{body['status']}", response=body)


def _texts(item):
    if "arguments" in item:
        yield "function_call_arguments", item["arguments"], {}
    for index, part in enumerate(item.get("summary", ())):
        yield "reasoning_summary_text", part["text"], {"summary_index": index}
    for index, part in enumerate(item.get("content", ())):
        fields = {"logprobs": part.get("logprobs", [])} if part["type"] == "output_text" else {}
        yield part["type"], part.get("text") or part["refusal"], {"content_index": index, **fields}


def responds(*output, deltas=True, **fields):
    """A response, whole or streamed as the request asks."""
    body = response(*output, **fields)
    streamed = stream(*events_of(body, deltas=deltas))
    return lambda exchange: (
        streamed(exchange) if exchange.received.body.get("stream") else exchange.send_whole(body)
    )
