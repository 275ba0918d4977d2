"""Decides which generated text the client may see, and when.

Text is held back while it may yet turn out to be part of a character, a stop string or a tool call.
"""

import re
import secrets
from collections.abc import Sequence
from typing import Any

import orjson

_CALL_START = "<tool_call>"
_CALL = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


class Reply:
    def __init__(self, stops: Sequence[str], calls_tools: bool) -> None:
        self._stops = [stop for stop in stops if stop]
        self._call_marks = [_CALL_START] if calls_tools else []
        self.text = ""
        self.tool_calls: list[dict[str, Any]] = []
        self.finish_reason: str | None = None

    def update(self, text: str, ending: str | None) -> str:
        """Take all the text generated so far, and return the part that is newly safe to send."""
        # An unfinished UTF-8 sequence decodes to the replacement character.
        text = text.rstrip("\ufffd")
        if (stop := _first(text, self._stops)) < len(text):
            text, ending = text[:stop], "stop"
        call = _first(text, self._call_marks)
        if ending is None:
            text = text[: min(call, _unfinished(text, self._stops + self._call_marks))]
        elif calls := _tool_calls(text[call:]):
            text, ending, self.tool_calls = text[:call], "tool_calls", calls
        added, self.text, self.finish_reason = text[len(self.text) :], text, ending
        return added


def _first(text: str, marks: list[str]) -> int:
    return min((text.index(mark) for mark in marks if mark in text), default=len(text))


def _unfinished(text: str, marks: list[str]) -> int:
    """Where the longest ending that begins a mark starts."""
    starts = range(max(0, len(text) - max(map(len, marks), default=0)), len(text))
    return next((i for i in starts if any(m.startswith(text[i:]) for m in marks)), len(text))


def _tool_calls(text: str) -> list[dict[str, Any]]:
    """The calls in the text; none if any is malformed, so that it reaches the client as text."""
    calls = []
    for source in _CALL.findall(text):
        try:
            call = orjson.loads(source)
        except orjson.JSONDecodeError:
            return []
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            return []
        arguments = orjson.dumps(call.get("arguments", {})).decode()
        function = {"name": call["name"], "arguments": arguments}
        calls.append(
            {"id": f"call_{secrets.token_hex(8)}", "type": "function", "function": function}
        )
    return calls
