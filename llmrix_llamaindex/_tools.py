"""Tools on their way to a model, and its calls on their way back."""

import json
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, ToolCallBlock
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import ToolSelection
from llama_index.core.tools.types import BaseTool, ToolMetadata

from llmrix_llamaindex._schemas import strictly

# Making a JSON schema costs more than all the rest of a call, and agents resend their tools.
_SPECS = WeakKeyDictionary[type, tuple[tuple[str | None, str], dict[str, Any]]]()


class ToolCalling(FunctionCallingLLM):
    """The tool methods of an LLM that speaks OpenAI's format."""

    strict: bool = False

    def get_tool_calls_from_response(
        self, response: ChatResponse, error_on_no_tool_call: bool = True, **kwargs: Any
    ) -> list[ToolSelection]:
        """The calls that a response asks for. Within a stream, their arguments so far."""
        calls = calls_in(response.message)
        if not calls and error_on_no_tool_call:
            raise ValueError("Expected at least one tool call, but the model made none")
        return [
            ToolSelection(
                tool_id=call.tool_call_id or "",
                tool_name=call.tool_name,
                tool_kwargs=_arguments(call.tool_kwargs),
            )
            for call in calls
        ]

    def _prepare_chat_with_tools(
        self,
        tools: Sequence[BaseTool],
        user_msg: str | ChatMessage | None = None,
        chat_history: list[ChatMessage] | None = None,
        verbose: bool = False,
        allow_parallel_tool_calls: bool = False,
        tool_required: bool = False,
        tool_choice: str | dict[str, Any] | None = None,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        messages = list(chat_history or ())
        if user_msg:
            messages.append(ChatMessage(user_msg) if isinstance(user_msg, str) else user_msg)
        request: dict[str, Any] = {"messages": messages}
        if tools:
            request["tools"] = [_spec(tool.metadata) for tool in tools]
            if self.strict if strict is None else strict:
                request["tools"] = [_strict(spec) for spec in request["tools"]]
            if isinstance(tool_choice, str) and tool_choice not in ("auto", "none", "required"):
                tool_choice = {"type": "function", "function": {"name": tool_choice}}
            # What servers do by default is left unsaid, since some refuse these fields.
            if tool_choice or tool_required:
                request["tool_choice"] = tool_choice or "required"
            if not allow_parallel_tool_calls:
                request["parallel_tool_calls"] = False
        return request | kwargs

    def _validate_chat_with_tools_response(
        self,
        response: ChatResponse,
        tools: Sequence[BaseTool],
        allow_parallel_tool_calls: bool = False,
        **kwargs: Any,
    ) -> ChatResponse:
        message = response.message
        # Not every server honours `parallel_tool_calls`.
        if not allow_parallel_tool_calls and len(calls := calls_in(message)) > 1:
            message.blocks = [
                block
                for block in message.blocks
                if block.block_type != "tool_call" or block is calls[0]
            ]
            del message.additional_kwargs["tool_calls"][1:]
        return response


def _spec(metadata: ToolMetadata) -> dict[str, Any]:
    # A subclass may build its schema from anything.
    if type(metadata) is not ToolMetadata or metadata.fn_schema is None:
        return metadata.to_openai_tool(skip_length_check=True)
    label = metadata.name, metadata.description
    known = _SPECS.get(metadata.fn_schema)
    if known is None or known[0] != label:
        known = _SPECS[metadata.fn_schema] = label, metadata.to_openai_tool(skip_length_check=True)
    return known[1]


def _strict(spec: dict[str, Any]) -> dict[str, Any]:
    function = spec["function"]
    return spec | {"function": function | strictly(function["parameters"], "parameters")}


def calls_in(message: ChatMessage) -> list[ToolCallBlock]:
    return [block for block in message.blocks if block.block_type == "tool_call"]


def _arguments(given: dict[str, Any] | str) -> dict[str, Any]:
    """Broken arguments are not mended: a tool must not run on half of a path or a query."""
    try:
        parsed = json.loads(given, strict=False) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}
