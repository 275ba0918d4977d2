"""LangChain's content blocks as the parts of an OpenAI message, and our answers as blocks."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ContentBlock,
    convert_to_openai_data_block,
    is_data_content_block,
)
from langchain_core.messages.block_translators import register_translator

PROVIDER = "llmrix"

# These travel in the message's other fields, or not at all.
_NOT_CONTENT = frozenset(
    {"reasoning", "reasoning_content", "thinking", "redacted_thinking", "refusal"}
    | {"tool_call", "tool_call_chunk", "invalid_tool_call", "tool_use", "function_call"}
)
_CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")


def to_parts(content: str | Sequence[str | dict[str, Any]]) -> str | list[dict[str, Any]]:
    """A block of a kind that is not known here goes as it is."""
    if isinstance(content, str):
        return str(content)
    parts = []
    for block in content:
        if isinstance(block, str):
            parts.append({"type": "text", "text": block})
        elif block["type"] not in _NOT_CONTENT:
            part = _part(block)
            parts.append(part if part is block else part | _given(block, *_CACHE_MARKS))
    return parts or ""


def _part(block: dict[str, Any]) -> dict[str, Any]:
    kind = block["type"]
    if kind in ("text", "text-plain"):
        return {"type": "text", "text": block["text"]}
    if kind == "non_standard":
        return dict(block["value"])
    if kind == "image" and (source := block.get("source")):  # Anthropic's form.
        url = source.get("url") or _data_url(source["media_type"], source["data"])
        return {"type": "image_url", "image_url": {"url": url}}
    if not is_data_content_block(block):
        return block
    # OpenAI takes neither of these, so they go in the form that vLLM and SGLang do.
    if kind == "video" or (kind == "audio" and "url" in block):
        url = block.get("url") or _data_url(block["mime_type"], block["base64"])
        return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}
    part = convert_to_openai_data_block(block)
    if kind == "image":
        part["image_url"] |= _given(block, "detail")
    return part


def _data_url(media_type: str, data: str) -> str:
    return f"data:{media_type};base64,{data}"


def _given(block: Mapping[str, Any], *names: str) -> dict[str, Any]:
    sources = block.get("extras") or {}, block
    return {name: source[name] for source in sources for name in names if name in source}


def _with_refusal(message: AIMessage) -> list[ContentBlock]:
    if not (refusal := message.additional_kwargs.get("refusal")):
        raise NotImplementedError  # LangChain then reads the message in its usual way.
    others = message.model_copy(update={"response_metadata": {}}).content_blocks
    return [*others, {"type": "refusal", "refusal": refusal}]


def _chunk_blocks(chunk: AIMessageChunk) -> list[ContentBlock]:
    is_bare = not (chunk.content or chunk.additional_kwargs or chunk.chunk_position)
    if not (is_bare and chunk.tool_call_chunks):
        return _with_refusal(chunk)
    # Blocks are added up by index, and LangChain numbers the text and the reasoning from 0 too.
    return [
        {
            "type": "tool_call_chunk",
            "id": call["id"],
            "name": call["name"],
            "args": call["args"],
            "index": f"lc_tc_{call['index']}",
        }
        for call in chunk.tool_call_chunks
    ]


register_translator(PROVIDER, _with_refusal, _chunk_blocks)
