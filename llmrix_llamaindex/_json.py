"""JSON from a server: objects that read like the OpenAI SDK's, and text that is still arriving."""

from typing import Any

from pydantic_core import from_json


class Fields(dict[str, Any]):
    """A dict that code written for the SDK can read too, as in `raw.usage.prompt_tokens`."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return _readable(self[name])

    def model_dump(self, **_: Any) -> dict[str, Any]:
        """The plain dict."""
        return dict(self)


def _readable(value: Any) -> Any:
    if isinstance(value, list):
        return [_readable(item) for item in value]
    return Fields(value) if isinstance(value, dict) else value


class GrowingObject:
    """A JSON object that arrives in pieces. `value` is what has parsed of `text` so far."""

    __slots__ = ("_length", "_pieces", "text", "value")

    def __init__(self) -> None:
        self.text = ""
        self.value: dict[str, Any] = {}
        self._pieces: list[str] = []
        self._length = 0

    def add(self, piece: str) -> None:
        self._pieces.append(piece)
        self._length += len(piece)
        # Readers want the value at each chunk, and parsing it all each time is quadratic.
        if self._length <= len(self.text) // 64:
            return
        self.text += "".join(self._pieces)
        self._pieces, self._length = [], 0
        try:
            parsed = from_json(self.text, allow_partial="trailing-strings")
        except ValueError:
            return
        if isinstance(parsed, dict):
            self.value = parsed
