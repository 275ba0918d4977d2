"""JSON schemas in the form that OpenAI's strict mode takes."""

from typing import Any

_NAMED_SCHEMAS = ("properties", "$defs")
_LISTED_SCHEMAS = ("anyOf", "allOf", "oneOf", "prefixItems")


class _OpenObjectError(Exception):
    """A field such as `dict[str, int]`, which closing would leave empty."""


def strictly(schema: dict[str, Any], key: str) -> dict[str, Any]:
    """`{key: schema, "strict": ...}`, which is strict wherever the schema can be."""
    try:
        return {key: _closed(schema), "strict": True}
    except _OpenObjectError:
        return {key: schema, "strict": False}


def _closed(schema: Any) -> Any:
    """A copy in which each object has all of its properties and no others."""
    if not isinstance(schema, dict):
        return schema
    closed = {name: value for name, value in schema.items() if (name, value) != ("default", None)}
    if schema.get("type") == "object":
        if schema.get("additionalProperties"):
            raise _OpenObjectError
        closed |= {"additionalProperties": False, "required": list(schema.get("properties", ()))}
    for name in schema.keys() & _NAMED_SCHEMAS:
        closed[name] = {field: _closed(inner) for field, inner in schema[name].items()}
    for name in schema.keys() & _LISTED_SCHEMAS:
        closed[name] = [_closed(inner) for inner in schema[name]]
    if "items" in schema:
        closed["items"] = _closed(schema["items"])
    if "$ref" in closed and len(closed) > 1:
        # A reference may have no other key beside it. A recursive model's root is one.
        reference = closed.pop("$ref")
        root = closed.get("$defs", {}).get(reference.rpartition("/")[2])
        closed |= root or {"anyOf": [{"$ref": reference}]}
    return closed
