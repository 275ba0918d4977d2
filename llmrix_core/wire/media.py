"""Audio, image and video replies. Each decoder is given the content type and the body."""

from collections.abc import Callable
from typing import Any

from pybase64 import b64decode

from llmrix_core.types.media import (
    GeneratedImage,
    ImagesReply,
    MediaReply,
    TranscriptReply,
    VideoReply,
)
from llmrix_core.types.replies import Usage
from llmrix_core.wire import failures
from llmrix_core.wire.json import WRONG_SHAPE, decode, malformed
from llmrix_core.wire.usage import read_usage

_JSON = "application/json"
_USAGE_NAMES = {
    "input_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    "input_tokens_details": "prompt_tokens_details",
    "input_token_details": "prompt_tokens_details",
    "output_tokens_details": "completion_tokens_details",
}


def with_chat_names(usage: Any) -> Any:
    """Every API but chat's counts `input_tokens` and `output_tokens`."""
    if not isinstance(usage, dict):
        return None
    return {_USAGE_NAMES.get(name, name): value for name, value in usage.items()}


def decode_file(content_type: str, body: bytes) -> MediaReply:
    if "json" in content_type:
        _checked(decode(body))
    if not body or "json" in content_type or "html" in content_type:
        raise malformed("media file")
    return MediaReply(content=body, content_type=content_type or "application/octet-stream")


def decode_transcript(content_type: str, body: bytes, *, is_plain: bool) -> TranscriptReply:
    """`is_plain` says that text or subtitles were asked for. Some servers send JSON even so."""
    if is_plain and not ("json" in content_type and body.lstrip().startswith(b"{")):
        if "html" in content_type:
            raise malformed("transcript")
        text = body.decode("utf-8-sig", errors="replace")
        return TranscriptReply(text=text, content=body, content_type=content_type or "text/plain")
    document = _checked(decode(body))
    if not isinstance(document, dict) or not isinstance(document.get("text"), str):
        raise malformed("transcript")
    billed = usage if isinstance(usage := document.get("usage"), dict) else {}
    return TranscriptReply(
        text=document["text"],
        language=document.get("language"),
        seconds=_number(document.get("duration", billed.get("seconds"))),
        usage=_usage_of(document),
        raw=document,
        content=body,
        content_type=_JSON,
    )


def decode_images(content_type: str, body: bytes) -> ImagesReply:
    document = _checked(decode(body))
    try:
        images = [
            GeneratedImage(
                b64decode(encoded) if (encoded := item.get("b64_json")) else None,
                item.get("url"),
                item.get("revised_prompt"),
            )
            for item in document["data"]
        ]
        if not images or not all(image.content or image.url for image in images):
            raise ValueError
    except WRONG_SHAPE:
        raise malformed("list of images") from None
    usage = _usage_of(document)
    return ImagesReply(images=images, usage=usage, raw=document, content=body, content_type=_JSON)


def decode_video(content_type: str, body: bytes, *, our_id: Callable[[str], str]) -> VideoReply:
    """A job that failed is an answer, and its `error` is not the request's."""
    document = decode(body)
    try:
        if not document.get("id"):
            _checked(document)
        job = document | {"id": our_id(document["id"])}
        if source := job.get("remixed_from_video_id"):
            job["remixed_from_video_id"] = our_id(source)
        if error := job.get("error"):
            error = error if isinstance(error, dict) else {"message": error}
            # The rest of it may hold the server's own headers.
            job["error"] = {name: str(error.get(name) or "") for name in ("code", "message")}
        return VideoReply(
            id=job["id"],
            status=job["status"],
            progress=_number(job.get("progress")),
            error=job["error"]["message"] if error else None,
            raw=job,
        )
    except WRONG_SHAPE:
        raise malformed("video job") from None


def decode_deletion(content_type: str, body: bytes, *, our_id: str) -> VideoReply:
    document = _checked(decode(body)) if body else {}
    if not isinstance(document, dict) or document.get("deleted") is False:
        raise malformed("confirmation that the video was deleted")
    raw = {"id": our_id, "object": "video.deleted", "deleted": True}
    return VideoReply(id=our_id, status="deleted", raw=raw)


def _checked(document: Any) -> Any:
    if isinstance(document, dict) and (document.get("error") or document.get("object") == "error"):
        raise failures.from_document(document)
    return document


def _usage_of(document: dict[str, Any]) -> Usage | None:
    if usage := read_usage(with_chat_names(document.get("usage"))):
        usage.raw = document["usage"]
    return usage


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
