"""JSON schemas in the form that OpenAI's strict mode takes."""

from collections.abc import Callable
from typing import Any

_NAMED_SCHEMAS = ("properties", "$defs", "definitions")
_INNER_SCHEMAS = ("items", "prefixItems", "anyOf", "allOf", "oneOf")


def strict_schema(schema: Any, close: Callable[[dict[str, Any]], None]) -> Any:
    """A copy for strict mode. `close` is shown the copy of each part, to close it if an object.

    The frameworks differ on an object that is open on purpose, so that rule is the caller's.
    """
    if isinstance(schema, list):
        return [strict_schema(inner, close) for inner in schema]
    if not isinstance(schema, dict):
        return schema
    part = {name: value for name, value in schema.items() if (name, value) != ("default", None)}
    close(part)
    for name in part.keys() & _NAMED_SCHEMAS:
        part[name] = {field: strict_schema(inner, close) for field, inner in part[name].items()}
    for name in part.keys() & _INNER_SCHEMAS:
        part[name] = strict_schema(part[name], close)
    if "$ref" in part and len(part) > 1:
        # A reference may have no other key beside it. A recursive model's root is one.
        reference = part.pop("$ref")
        root = part.get("$defs", {}).get(reference.rpartition("/")[2])
        part |= root or {"anyOf": [{"$ref": reference}]}
    return part
