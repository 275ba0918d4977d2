"""`with_structured_output`: how each method asks for a schema, and how the answer is read."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.exceptions import ModelRefusalError, OutputParserException
from langchain_core.messages import BaseMessage
from langchain_core.output_parsers.transform import BaseCumulativeTransformOutputParser
from langchain_core.outputs import ChatGeneration, Generation
from langchain_core.utils.json import parse_json_markdown
from langchain_core.utils.pydantic import is_basemodel_subclass

from llmrix_core import InvalidRequestError
from llmrix_core.errors import unknown_name
from llmrix_langchain._formats import Schema, response_format
from llmrix_langchain._tools import ToolLike, tool_fields, tool_schema

_METHODS = ("json_schema", "function_calling", "json_mode")


def structured(
    schema: Schema | None,
    method: str,
    strict: bool | None,
    tools: Sequence[ToolLike],
    disabled: Mapping[str, Sequence[Any] | None],
) -> tuple[dict[str, Any], "StructuredParser"]:
    """The keywords to bind, and the parser of the answers."""
    _check(schema, method, strict, tools)
    model = schema if isinstance(schema, type) and is_basemodel_subclass(schema) else None
    parser = StructuredParser(model=model, method=method)
    fields: dict[str, Any]
    if schema is None or method == "json_mode":
        fields = {"response_format": {"type": "json_object"}}
    elif method == "json_schema":
        fields = {"response_format": response_format(schema, strict)}
        fields |= tool_fields(tools, None, strict)
    else:
        parser.tool = tool_schema(schema, strict)["function"]["name"]
        fields = tool_fields([schema], parser.tool, strict) | {"parallel_tool_calls": False}
    for name, values in disabled.items():
        if name in fields and (values is None or fields[name] in values):
            del fields[name]
    if schema is not None:
        # Converted here, or LangChain would convert it for every call's trace.
        traced = schema if isinstance(schema, dict) else tool_schema(schema)
        described = {"kwargs": {"method": method, "strict": strict}, "schema": traced}
        fields["ls_structured_output_format"] = described
    return fields, parser


def _check(schema: Schema | None, method: str, strict: bool | None, tools: Sequence[Any]) -> None:
    if method not in _METHODS:
        raise InvalidRequestError(unknown_name("method", method, _METHODS))
    if schema is None and method != "json_mode":
        raise InvalidRequestError(f"method {method!r} needs a schema")
    if strict is not None and method == "json_mode":
        raise InvalidRequestError("strict does not apply to method 'json_mode'")
    if tools and method != "json_schema":
        raise InvalidRequestError("tools= needs method 'json_schema'")


class StructuredParser(BaseCumulativeTransformOutputParser[Any]):
    """Reads an answer as a dict or as `model`.

    A stream yields what parses so far, and its end is judged as strictly as a whole answer.
    """

    model: Any = None
    method: str = "json_schema"
    tool: str | None = None

    @property
    def OutputType(self) -> Any:  # noqa: N802
        return self.model or dict[str, Any]

    def parse(self, text: str) -> Any:
        try:
            data = parse_json_markdown(text)
        except ValueError:
            raise OutputParserException("the answer is not JSON", llm_output=text) from None
        try:
            return self._validated(data)
        except ValueError as error:
            # As with `ChatOpenAI`, the other methods raise pydantic's own error.
            if self.method == "json_mode":
                raise OutputParserException(str(error), llm_output=text) from error
            raise

    def parse_result(self, result: list[Generation], *, partial: bool = False) -> Any:
        if not isinstance(generation := result[0], ChatGeneration):
            return self.parse(generation.text)
        message = generation.message
        if not partial or "finish_reason" in message.response_metadata:
            _check_ending(message)
            return self._read(message)
        # A class is whole or nothing under `json_schema`, so callers may take the first item.
        if self.model and self.method == "json_schema":
            return None
        try:
            return self._read(message) or None
        except ValueError:
            return None

    async def aparse_result(self, result: list[Generation], *, partial: bool = False) -> Any:
        return self.parse_result(result, partial=partial)  # Too quick to be worth a thread.

    def with_raw(self, message: BaseMessage) -> dict[str, Any]:
        """What `include_raw` returns."""
        try:
            parsed = self.parse_result([ChatGeneration(message=message)])
        except Exception as error:
            return {"raw": message, "parsed": None, "parsing_error": error}
        return {"raw": message, "parsed": parsed, "parsing_error": None}

    def _read(self, message: BaseMessage) -> Any:
        calls = getattr(message, "tool_calls", ())
        if self.tool is None:
            return None if calls else self.parse(message.text)
        for call in calls:
            if call["name"] == self.tool:
                return self._validated(call["args"])
        for call in getattr(message, "invalid_tool_calls", ()):
            raise OutputParserException("the arguments are not JSON", llm_output=call["args"])
        return None

    def _validated(self, data: Any) -> Any:
        if self.model is None:
            return data
        validate = getattr(self.model, "model_validate", None) or self.model.parse_obj
        return validate(data)


def _check_ending(message: BaseMessage) -> None:
    reason = message.response_metadata.get("normalized_finish_reason")
    if reason in ("refusal", "content_filter"):
        said = message.additional_kwargs.get("refusal") or "a content filter stopped the answer"
        raise ModelRefusalError(said, raw_message=message)
    # JSON that was cut off often parses, once its brackets are closed.
    if reason == "length":
        raise OutputParserException(
            "the answer was cut off at the token limit; raise max_tokens", llm_output=message.text
        )
