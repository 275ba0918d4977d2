"""A scripted stand-in for a model that uses tools, keeps to schemas and takes any media.

The embedded engine's model can do none of that. Like a real server, this one refuses a part that
is not in OpenAI's format, so a passing test shows that our side of the exchange is right.
"""

import json
import re

from tests.upstream import DONE, answer, delta, event, failure, stream, tool_call, whole

PARTS = {"text": "text", "image_url": "url", "input_audio": "data", "file": "file_data"}
USAGE = {
    "prompt_tokens": 40,
    "completion_tokens": 20,
    "prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 4, "audio_tokens": 4},
    "completion_tokens_details": {"reasoning_tokens": 4, "audio_tokens": 4},
}


def capable(exchange):
    body = exchange.received.body
    contents = [message["content"] for message in body["messages"]]
    parts = [part for content in contents if isinstance(content, list) for part in content]
    if not all(part["type"] in PARTS and PARTS[part["type"]] in _inside(part) for part in parts):
        return failure(400, "a part is not in OpenAI's format")(exchange)

    asked = str(contents[-1])
    if body.get("tools") and body["messages"][-1]["role"] == "user":
        choice = body.get("tool_choice")
        name = choice["function"]["name"] if isinstance(choice, dict) else None
        tool = next(t["function"] for t in body["tools"] if name in (None, t["function"]["name"]))
        call = tool_call(tool["name"], _filled(tool["parameters"], asked))
        return answer(tool_calls=[call], usage=USAGE)(exchange)
    if form := body.get("response_format"):
        keys = {"properties": {key: {} for key in re.findall(r"'(\w+)'", asked)}}
        schema = form["json_schema"]["schema"] if form["type"] == "json_schema" else keys
        return answer(json.dumps(_filled(schema, asked)), usage=USAGE)(exchange)

    ending = {"model": body["model"], "usage": USAGE}
    if body.get("stream"):
        first = event({"model": body["model"], "choices": [{"delta": {"content": "Hello"}}]})
        rest = delta(content=" there"), delta("stop"), event(ending), DONE
        return stream(first, *rest)(exchange)
    choice = {"message": {"content": "Hello there"}, "finish_reason": "stop"}
    return whole({"choices": [choice], **ending})(exchange)


def _inside(part):
    return part if part["type"] == "text" else part[part["type"]]


def _filled(schema, asked):
    properties = schema.get("properties", {})
    return {key: 3 if kind.get("type") == "integer" else asked for key, kind in properties.items()}
