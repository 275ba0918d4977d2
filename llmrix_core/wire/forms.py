"""Forms and queries, with lists and objects spelt as OpenAI's SDK spells them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from urllib3 import encode_multipart_formdata

from llmrix_core.errors import InvalidRequestError


class Upload(NamedTuple):
    """A file held in memory, so that every attempt sends all of it."""

    name: str
    content: bytes
    content_type: str

    def __repr__(self) -> str:
        return f"Upload({len(self.content)} bytes)"


class Form:
    """A multipart body. Its fields may differ by target, and its files and content type do not."""

    def __init__(self, files: Sequence[tuple[str, Upload]]) -> None:
        self._files, self._boundary = files, os.urandom(16).hex()
        self.content_type = f"multipart/form-data; boundary={self._boundary}"

    def encode(self, fields: Mapping[str, Any]) -> bytes:
        taken = {name.removesuffix("[]") for name, _ in self._files}
        texts = flatten({name: value for name, value in fields.items() if name not in taken})
        try:
            return encode_multipart_formdata([*texts, *self._files], self._boundary)[0]
        except UnicodeEncodeError:
            raise InvalidRequestError("a field or a file's name is not valid Unicode") from None


def flatten(fields: Mapping[str, Any]) -> list[tuple[str, str]]:
    """`{"a": [1], "b": {"c": True}}` becomes `a[]=1` and `b[c]=true`."""
    try:
        return [pair for name, value in fields.items() for pair in _pairs(str(name), value)]
    except RecursionError:
        raise InvalidRequestError("a field is nested too deeply") from None


def _pairs(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _pairs(f"{name}[{key}]", inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _pairs(f"{name.removesuffix('[]')}[]", inner)
    elif isinstance(value, bool):
        yield name, str(value).lower()
    elif isinstance(value, str | int | float):
        yield name, str(value)
    elif value is not None:
        raise InvalidRequestError(
            f"{name!r} must be text, a number, or a list or dict of them, "
            f"not {type(value).__name__}"
        )
