"""Turns a window of messages and tools into tokens, and finds where a release cuts them."""

from contextlib import suppress
from typing import Any

import orjson
from jinja2 import TemplateError

from llmrix_core.local._requests import Function, Message, Refusal, ReleaseRequest

Tools = list[dict[str, Any]]

_TOOLS_INTRO = (
    "You may call these tools. To call one, answer with "
    '<tool_call>{"name": ..., "arguments": {...}}</tool_call>'
)


class Template:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._knows_tools = self._probe_tools()

    def tokens(self, messages: list[Message], tools: Tools, *, reply: bool = False) -> list[int]:
        """With `reply`, the tokens end where the assistant is to speak."""
        try:
            if self._knows_tools:
                text = self._render([_native(message) for message in messages], tools, reply)
            else:
                text = self._render(_spelled_out(messages, tools), [], reply)
        except TemplateError:
            # The template's own words may quote the prompt.
            reason = "The model's chat template refuses these messages; check their roles."
            raise Refusal(400, reason, "messages") from None
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def cut(self, release: ReleaseRequest) -> int:
        """The position of the first token that the released messages or tools affect."""
        messages, tools = release.messages, release.tools
        old = self.tokens(messages, tools)
        kept = (
            self.tokens(messages[: release.messages_released_index], tools),
            self.tokens(messages, tools[: release.tools_released_index]),
        )
        return min(_common_length(old, tokens) for tokens in kept)

    def _render(self, messages: list[dict[str, Any]], tools: Tools, reply: bool) -> str:
        text = self._tokenizer.apply_chat_template(
            messages, tools=tools or None, add_generation_prompt=reply, tokenize=False
        )
        return str(text)

    def _probe_tools(self) -> bool:
        """Whether the template shows tools, calls and results, in the format that we parse."""
        call = {"type": "function", "function": {"name": "probe_call", "arguments": {}}}
        messages: list[dict[str, Any]] = [
            {"role": "user", "content": "?"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "probe_result"},
        ]
        tool = {"type": "function", "function": {"name": "probe_tool", "parameters": {}}}
        try:
            text = self._render(messages, [tool], reply=True)
        except (TemplateError, TypeError):
            return False
        marks = ("probe_tool", "probe_call", "probe_result", "<tool_call>")
        return all(mark in text for mark in marks)


def _native(message: Message) -> dict[str, Any]:
    entry: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        entry["tool_calls"] = [
            {"type": "function", "function": _call(call.function)} for call in message.tool_calls
        ]
    return entry


def _spelled_out(messages: list[Message], tools: Tools) -> list[dict[str, Any]]:
    """Tools, calls and results as plain text, for a template that would drop them."""
    entries = []
    for message in messages:
        role, text = message.role, message.content
        if role == "tool":
            role, text = "user", f"<tool_response>{text}</tool_response>"
        for call in message.tool_calls:
            text += f"<tool_call>{_json(_call(call.function))}</tool_call>"
        entries.append({"role": role, "content": text})
    if tools:
        listing = "\n".join([_TOOLS_INTRO, *(_json(tool.get("function", tool)) for tool in tools)])
        if entries[0]["role"] == "system":
            entries[0]["content"] += f"\n\n{listing}"
        else:
            entries.insert(0, {"role": "system", "content": listing})
    return entries


def _call(function: Function) -> dict[str, Any]:
    arguments = function.arguments
    with suppress(orjson.JSONDecodeError):
        arguments = orjson.loads(arguments or "{}")
    return {"name": function.name, "arguments": arguments}


def _json(value: object) -> str:
    return orjson.dumps(value).decode()


def _common_length(first: list[int], second: list[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(first), len(second)))
