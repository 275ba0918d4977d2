"""The many ways to give a schema, as a request's `response_format`."""

from functools import lru_cache
from typing import Any, TypeAlias

from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import BaseModel

from llmrix_core import InvalidRequestError

Schema: TypeAlias = dict[str, Any] | type


def response_format(schema: Schema, strict: bool | None = None) -> dict[str, Any]:
    """As with `ChatOpenAI`, a pydantic class is strict unless told, and the others are not."""
    if not isinstance(schema, dict):
        return _from_class(schema, strict)
    if schema.get("type") in ("json_object", "text"):
        return schema
    if schema.get("type") == "json_schema":
        named = schema.get("json_schema", schema)
    elif "name" in schema and "schema" in schema:
        named = schema
    elif "title" in schema:
        body = {key: value for key, value in schema.items() if key != "strict"}
        named = {"name": schema["title"], "schema": body}
        named |= {"strict": schema["strict"]} if "strict" in schema else {}
    else:
        named = _from_function(schema.get("function", schema))
    return _format({key: value for key, value in named.items() if key != "type"}, strict)


@lru_cache(maxsize=256)
def _from_class(schema: type, strict: bool | None) -> dict[str, Any]:
    if not issubclass(schema, BaseModel):
        return _format(_from_function(schema), strict)
    # Not by way of a function's schema, which cuts a recursive model short.
    body = schema.model_json_schema()
    if root := body.pop("$ref", None):
        body |= body["$defs"][root.rpartition("/")[2]]
    return _format({"name": schema.__name__, "schema": body}, strict is not False)


def _from_function(schema: Schema) -> dict[str, Any]:
    function = convert_to_openai_function(schema)
    function["schema"] = function.pop("parameters", {"type": "object"})
    return function


def _format(named: dict[str, Any], strict: bool | None) -> dict[str, Any]:
    if strict is not None and named.setdefault("strict", strict) != strict:
        raise InvalidRequestError("the schema and strict= disagree; set strict in one place")
    if named.get("strict"):
        named["schema"] = _closed(named["schema"])
    return {"type": "json_schema", "json_schema": named}


def _closed(node: Any) -> Any:
    """A copy that keeps the rules of strict mode: every property required, and no others."""
    if isinstance(node, list):
        return list(map(_closed, node))
    if not isinstance(node, dict):
        return node
    closed = {key: value for key, value in node.items() if (key, value) != ("default", None)}
    for key in closed.keys() & {"properties", "$defs", "definitions"}:
        closed[key] = {name: _closed(child) for name, child in closed[key].items()}
    for key in closed.keys() & {"items", "prefixItems", "anyOf", "allOf", "oneOf"}:
        closed[key] = _closed(closed[key])
    if "properties" in closed:
        closed["required"] = list(closed["properties"])
        closed.setdefault("additionalProperties", False)
    if "$ref" in closed and len(closed) > 1:  # Nothing may stand beside a reference.
        closed["anyOf"] = [{"$ref": closed.pop("$ref")}]
    return closed
