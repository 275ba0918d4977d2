"""Images, audio, video and documents, as the parts of a message."""

import mimetypes
from collections.abc import Iterator
from io import IOBase
from typing import Any

import filetype  # type: ignore[import-untyped]
from llama_index.core.base.llms.types import ContentBlock
from pybase64 import b64encode_as_string

from llmrix_core import UnsupportedRequestError


def parts_of(block: ContentBlock) -> Iterator[dict[str, Any]]:
    """An image's or a video's URL is left for the server to fetch."""
    if block.block_type == "text":
        if block.text:
            yield {"type": "text", "text": block.text}
    elif block.block_type == "image":
        url = block.url or _data_url(block.resolve_image(), block.image_mimetype)
        detail = {"detail": block.detail} if block.detail else {}
        yield {"type": "image_url", "image_url": {"url": str(url), **detail}}
    elif block.block_type == "video":
        url = block.url or _data_url(block.resolve_video(), block.video_mimetype)
        yield {"type": "video_url", "video_url": {"url": str(url)}}
    elif block.block_type == "audio":
        data = block.resolve_audio().read()
        kind = block.format or filetype.guess_extension(data)
        audio = {"data": b64encode_as_string(data), "format": kind}
        yield {"type": "input_audio", "input_audio": audio}
    elif block.block_type == "document":
        name = str(block.path or block.url or block.title)
        mimetype = block.document_mimetype or mimetypes.guess_type(name)[0]
        file = {"filename": block.title, "file_data": _data_url(block.resolve_document(), mimetype)}
        yield {"type": "file", "file": file}
    elif block.block_type == "citable":
        for nested in block.content:
            yield from parts_of(nested)
    elif block.block_type not in ("cache", "thinking", "tool_call"):
        raise UnsupportedRequestError(f"LLMRix cannot send a {type(block).__name__}")


def _data_url(source: IOBase, mimetype: str | None) -> str:
    # Encoded here, since LlamaIndex ignores `as_base64` when a block holds an open file.
    data = source.read()
    mimetype = mimetype or filetype.guess_mime(data) or "application/octet-stream"
    return f"data:{mimetype};base64,{b64encode_as_string(data)}"
