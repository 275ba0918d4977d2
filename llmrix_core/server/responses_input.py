"""A request to the Responses API, as a chat completion's fields."""

from typing import Any

from llmrix_core.server.fields import Fields, invalid

_NOTHING_IS_KEPT = "is not supported: the gateway keeps no responses. Send the history as 'input'"
_ONLY_IF_UNUSED = ("previous_response_id", "conversation", "store", "background", "prompt")


def as_chat(request: dict[str, Any]) -> Fields:
    """Fields that both APIs share, and those that neither has, are left for the chat to judge."""
    chat = dict(request)
    for name in _ONLY_IF_UNUSED:
        if chat.pop(name, None):
            raise invalid(name, _NOTHING_IS_KEPT, "unsupported_parameter")
    if chat.pop("truncation", None) not in (None, "disabled"):
        raise invalid("truncation", "can only be 'disabled'", "unsupported_parameter")
    # Reasoning comes back as plain text, which serves the same purpose.
    if chat.pop("include", None) not in (None, [], ["reasoning.encrypted_content"]):
        raise invalid("include", "is not supported", "unsupported_parameter")
    if "messages" in chat:
        raise invalid("messages", "is called 'input' in this API", "unknown_parameter")

    names = "instructions", "input", "max_output_tokens", "reasoning", "text", "tools", "metadata"
    fields = Fields({name: chat.pop(name, None) for name in (*names, "stream_options")})
    fields.take("metadata", dict)  # It is only echoed.
    instructions = fields.take("instructions", str)
    system = [{"role": "system", "content": instructions}] if instructions else []
    text = Fields(fields.take("text", dict) or {}, "text.")
    tools = [_nested(tool, "function") for tool in fields.take("tools", list) or ()]
    translated = {
        "messages": system + _messages(fields.require("input", object)),
        "max_tokens": fields.take("max_output_tokens", int),
        "reasoning_effort": (fields.take("reasoning", dict) or {}).get("effort"),
        "response_format": _response_format(text.take("format", dict)),
        "verbosity": text.take("verbosity", str),
        "tools": tools or None,
        "tool_choice": _tool_choice(chat.get("tool_choice")),
        "logprobs": True if chat.get("top_logprobs") else None,
    }
    if chat.get("n") is not None:
        raise invalid("n", "is not a field of this endpoint", "unknown_parameter")
    return Fields(chat | {name: value for name, value in translated.items() if value is not None})


def _nested(flat: Any, kind: str) -> Any:
    """Where this API has `{type: kind, ...}`, the other has `{type: kind, kind: {...}}`."""
    if not isinstance(flat, dict) or flat.get("type") != kind:
        return flat
    inner = {name: value for name, value in flat.items() if name != "type" and value is not None}
    return {"type": kind, kind: inner}


def _response_format(given: dict[str, Any] | None) -> Any:
    return None if given == {"type": "text"} else _nested(given, "json_schema")


def _tool_choice(choice: Any) -> Any:
    if not isinstance(choice, dict) or choice.get("type") != "allowed_tools":
        return _nested(choice, "function")
    fields = Fields(choice, "tool_choice.")
    tools = [_nested(tool, "function") for tool in fields.require("tools", list)]
    return _nested(choice | {"tools": tools}, "allowed_tools")


def _messages(items: object) -> list[dict[str, Any]]:
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    if not isinstance(items, list) or not items:
        raise invalid("input", "must be a string or an array that is not empty")
    messages: list[dict[str, Any]] = []

    def assistant_turn(*, without: tuple[str, ...] = ()) -> dict[str, Any]:
        """One turn's reasoning, text and calls are separate items here, and one message there."""
        last = messages[-1] if messages else {}
        if last.get("role") != "assistant" or any(last.get(name) for name in without):
            messages.append(last := {"role": "assistant", "content": ""})
        return last

    for index, given in enumerate(items):
        where = f"input[{index}]."
        item = Fields(given, where)
        match item.take("type", str) or "message":
            case "message":
                role = item.require("role", str)
                content = _content(item.require("content", object), f"{where}content")
                if role == "assistant":
                    assistant_turn(without=("content",))["content"] = content
                else:
                    messages.append({"role": role, "content": content})
            case "reasoning":
                parts = item.take("content", list) or item.take("summary", list) or ()
                if thought := "".join(Fields(p, where).require("text", str) for p in parts):
                    turn = assistant_turn(without=("content", "tool_calls", "reasoning_content"))
                    turn["reasoning_content"] = thought
            case "function_call":
                function = {name: item.require(name, str) for name in ("name", "arguments")}
                call = {"id": item.require("call_id", str), "type": "function"}
                turn = assistant_turn()
                turn["content"] = turn["content"] or None
                turn.setdefault("tool_calls", []).append(call | {"function": function})
            case "function_call_output":
                output = _content(item.require("output", object), f"{where}output")
                call_id = item.require("call_id", str)
                messages.append({"role": "tool", "tool_call_id": call_id, "content": output})
            case _:
                kinds = "message, reasoning, function_call or function_call_output"
                raise invalid(f"{where}type", f"must be {kinds}")
    return messages


def _content(content: object, where: str) -> str | list[dict[str, Any]]:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise invalid(where, "must be a string or an array")
    parts = [_part(part, f"{where}[{index}].") for index, part in enumerate(content)]
    # Every server takes a string, and not all take parts.
    return parts[0]["text"] if len(parts) == 1 and "text" in parts[0] else parts or ""


def _part(given: Any, where: str) -> dict[str, Any]:
    part = Fields(given, where)
    match part.require("type", str):
        case "input_text" | "output_text":
            return {"type": "text", "text": part.require("text", str)}
        case "refusal":
            return {"type": "text", "text": part.require("refusal", str)}
        case "input_image":
            image = {"url": part.require("image_url", str), **_present(part, "detail")}
            return {"type": "image_url", "image_url": image}
        case "input_audio":
            return {"type": "input_audio", "input_audio": part.require("input_audio", dict)}
        case "input_file":
            file = _present(part, "file_data", "file_id", "file_url", "filename")
            return {"type": "file", "file": file}
    kinds = "input_text, output_text, refusal, input_image, input_audio or input_file"
    raise invalid(f"{where}type", f"must be {kinds}")


def _present(fields: Fields, *names: str) -> dict[str, str]:
    return {name: value for name in names if (value := fields.take(name, str))}
