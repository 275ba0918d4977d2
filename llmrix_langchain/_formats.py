"""The many ways to give a schema, as a request's `response_format`."""

from functools import lru_cache
from typing import Any, TypeAlias

from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import BaseModel

from llmrix_core import InvalidRequestError
from llmrix_core.wire.strict import strict_schema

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
        named["schema"] = strict_schema(named["schema"], _close)
    return {"type": "json_schema", "json_schema": named}


def _close(part: dict[str, Any]) -> None:
    """As with `ChatOpenAI`, an object that is open on purpose stays so, for the server to judge."""
    if "properties" in part:
        part["required"] = list(part["properties"])
        part.setdefault("additionalProperties", False)
