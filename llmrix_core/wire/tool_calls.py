"""Tool calls as servers really send them, made into separate calls with unique ids."""

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from llmrix_core.types.messages import Messages, ToolCall
from llmrix_core.types.replies import ToolCallDelta


@dataclass(slots=True)
class _Call:
    position: int
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)

    def is_whole(self) -> bool:
        if not self.arguments or not self.arguments[-1].rstrip().endswith("}"):
            return False
        try:
            orjson.loads("".join(self.arguments))
        except orjson.JSONDecodeError:
            return False
        return True


class ToolCallAssembler:
    """Sorts deltas into calls, though a server may repeat, share or omit `index` and `id`."""

    __slots__ = ("_by_id", "_by_index", "_calls", "_named_again")

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._by_index: dict[Any, _Call] = {}
        self._by_id: dict[tuple[Any, str], _Call] = {}
        self._named_again: _Call | None = None

    def add(self, deltas: Iterable[Mapping[str, Any]]) -> list[ToolCallDelta]:
        pieces = []
        for delta in deltas:
            function, given_id = delta.get("function") or {}, str(delta.get("id") or "")
            name, arguments = function.get("name") or "", _as_text(function.get("arguments"))
            if given_id or name or arguments:
                pieces.append(self._add(delta.get("index"), given_id, name, arguments))
        return pieces

    def _add(self, index: Any, given_id: str, name: str, arguments: str) -> ToolCallDelta:
        call = self._by_id.get((index, given_id)) or self._by_index.get(index)
        if call is None and index is None and self._calls:
            call = self._calls[-1]

        new_id = None
        if call is None or self._starts_another(call, index, given_id, name, arguments):
            name = name or (call.name if call else "")
            call = self._open(given_id)
            new_id = call.id
        elif name == call.name and name:
            self._named_again, name = call, ""
        self._by_index[index] = call
        if given_id:
            self._by_id[index, given_id] = call
        call.name += name
        if arguments:
            call.arguments.append(arguments)
        return ToolCallDelta(call.position, new_id, name or None, arguments)

    def calls(self) -> list[ToolCall]:
        return [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": "".join(call.arguments)},
            }
            for call in self._calls
        ]

    def _starts_another(
        self, call: _Call, index: Any, given_id: str, name: str, arguments: str
    ) -> bool:
        if name and call.name:
            if given_id and (index, given_id) not in self._by_id:
                return True
            if name != call.name:
                # Before any arguments, it is the rest of a name that came in pieces.
                return bool(call.arguments)
        named = bool(name) or self._named_again is call
        return named and arguments.lstrip().startswith("{") and call.is_whole()

    def _open(self, given_id: str) -> _Call:
        usable = given_id and all(call.id != given_id for call in self._calls)
        call = _Call(len(self._calls), given_id if usable else f"call_{secrets.token_hex(12)}")
        self._calls.append(call)
        return call


def sanitise(messages: Messages) -> Messages:
    """Give each tool call exactly the fields of the InferenceAffinity protocol, in copies."""
    return [
        {**message, "tool_calls": [_sanitised(c) for c in calls if isinstance(c, Mapping)]}
        if message["role"] == "assistant" and (calls := message.get("tool_calls"))
        else message
        for message in messages
    ]


def _sanitised(call: Mapping[str, Any]) -> dict[str, Any]:
    function = call.get("function")
    if not isinstance(function, Mapping):
        function = {}
    return {
        "id": call.get("id") or "",
        "type": "function",
        "index": call.get("index"),
        "function": {
            "name": function.get("name") or "",
            "arguments": _as_text(function.get("arguments")),
        },
    }


def _as_text(arguments: Any) -> str:
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else orjson.dumps(arguments).decode()
