"""A chat completion's body, rewritten as a request to the Responses API."""

from collections.abc import Iterator, Mapping
from typing import Any

from llmrix_core.errors import InvalidRequestError, UnsupportedRequestError
from llmrix_core.types.messages import text_of
from llmrix_core.wire.json import WRONG_SHAPE, encode

# Marks the `reasoning_details` that this API wrote, and can therefore read back.
REASONING_FORMAT = "openai-responses-v1"
# Chat parameters that this API lacks, each with the value that asks for nothing.
CHAT_ONLY: Mapping[str, Any] = {
    "n": 1,
    "stop": [],
    "seed": None,
    "frequency_penalty": 0,
    "presence_penalty": 0,
    "logit_bias": {},
    "audio": None,
    "modalities": ["text"],
    "prediction": None,
    "functions": [],
    "web_search_options": None,
}


def rewrite(body: dict[str, Any], *, returns_plain_reasoning: bool) -> None:
    """In place, but at the top level only: what is nested belongs to the caller."""
    try:
        messages = body.pop("messages")
        body["input"] = [
            item for message in messages for item in _items(message, returns_plain_reasoning)
        ]
        _rewrite_tools(body)
        _rewrite_parameters(body)
    except WRONG_SHAPE:
        raise InvalidRequestError(
            "a message, a tool, tool_choice or response_format is not in OpenAI's chat format"
        ) from None


def _items(message: Mapping[str, Any], plain_reasoning: bool) -> Iterator[dict[str, Any]]:
    role = message["role"]
    if role == "tool":
        call_id = message["tool_call_id"]
        yield {"type": "function_call_output", "call_id": call_id, "output": _content(message)}
    elif role == "assistant":
        yield from _assistant_items(message, plain_reasoning)
    else:
        yield {"role": role, "content": _content(message)}


def _assistant_items(message: Mapping[str, Any], plain_reasoning: bool) -> Iterator[dict[str, Any]]:
    text, calls = text_of(message) or message.get("refusal"), message.get("tool_calls") or ()
    if not text and not calls:
        return  # Reasoning with nothing after it is refused.
    for detail in message.get("reasoning_details") or ():
        if detail.get("format") != REASONING_FORMAT or not detail.get("id"):
            continue
        item = {"type": "reasoning", "id": detail["id"], "summary": []}
        if detail.get("data"):
            yield item | {"encrypted_content": detail["data"]}
        elif detail.get("text") and plain_reasoning:
            yield item | {"content": [{"type": "reasoning_text", "text": detail["text"]}]}
    if text:
        yield {"role": "assistant", "content": text}
    for call in calls:
        name, arguments = call["function"]["name"], call["function"].get("arguments") or "{}"
        if not isinstance(arguments, str):
            arguments = encode(arguments).decode()
        yield {"type": "function_call", "call_id": call["id"], "name": name, "arguments": arguments}


def _content(message: Mapping[str, Any]) -> str | list[Mapping[str, Any]]:
    content = message.get("content") or ""
    return content if isinstance(content, str) else [_part(part) for part in content]


def _part(part: Mapping[str, Any]) -> Mapping[str, Any]:
    kind = part["type"]
    if kind not in ("text", "image_url", "file", "file_url"):
        return part
    value, rest = part[kind], {k: v for k, v in part.items() if k not in ("type", kind)}
    if kind == "text":
        return {"type": "input_text", "text": value, **rest}
    if kind == "file":
        return {"type": "input_file", **value, **rest}
    link = {"url": value} if isinstance(value, str) else value
    if kind == "file_url":
        return {"type": "input_file", "file_url": link["url"], **rest}
    detail = link.get("detail") or "auto"
    return {"type": "input_image", "image_url": link["url"], "detail": detail, **rest}


def _rewrite_tools(body: dict[str, Any]) -> None:
    if tools := body.get("tools"):
        body["tools"] = [_tool(tool) for tool in tools]
    if isinstance(choice := body.get("tool_choice"), Mapping):
        choice = body["tool_choice"] = _lifted(choice)
        if "tools" in choice:
            choice["tools"] = [_lifted(tool) for tool in choice["tools"]]


def _tool(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    if tool.get("type") == "custom":
        raise UnsupportedRequestError("a custom tool needs a target with api-mode chat-completions")
    if "function" not in tool:
        return tool
    # Left unsaid, `strict` is off in a chat and on here, which would make every argument required.
    function = {"type": "function", "parameters": None, **tool["function"]}
    return function | {"strict": bool(function.get("strict"))}


def _rewrite_parameters(body: dict[str, Any]) -> None:
    body.setdefault("store", False)
    for name in CHAT_ONLY.keys() & body.keys():
        if body[name] in (None, CHAT_ONLY[name]):
            del body[name]
    options = {k: v for k, v in body.pop("stream_options", {}).items() if k != "include_usage"}
    if options:
        body["stream_options"] = options
    if body.pop("logprobs", None):
        body["include"] = [*body.get("include", ()), "message.output_text.logprobs"]
    if wanted := body.pop("response_format", None):
        body["text"] = {**body.get("text", {}), "format": _lifted(wanted)}
    if verbosity := body.pop("verbosity", None):
        body["text"] = {**body.get("text", {}), "verbosity": verbosity}
    if effort := body.pop("reasoning_effort", None):
        body["reasoning"] = {**body.get("reasoning", {}), "effort": effort}


def _lifted(tagged: Mapping[str, Any]) -> dict[str, Any]:
    """Chat nests an object's fields under the name of its type, and this API does not."""
    kind = tagged["type"]
    return {k: v for k, v in tagged.items() if k != kind} | dict(tagged.get(kind, {}))
