"""A tool's or an answer's schema, made strict unless that would empty one of its fields."""

from typing import Any

from llmrix_core.wire.strict import strict_schema


class _OpenObjectError(Exception):
    """A field such as `dict[str, int]`, which closing would leave empty."""


def strictly(schema: dict[str, Any], key: str) -> dict[str, Any]:
    """`{key: schema, "strict": ...}`, which is strict wherever the schema can be."""
    try:
        return {key: strict_schema(schema, _close), "strict": True}
    except _OpenObjectError:
        return {key: schema, "strict": False}


def _close(part: dict[str, Any]) -> None:
    if part.get("type") == "object":
        if part.get("additionalProperties"):
            raise _OpenObjectError
        part |= {"additionalProperties": False, "required": list(part.get("properties", ()))}
