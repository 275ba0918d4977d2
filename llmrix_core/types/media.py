"""What audio, image and video calls take and return."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import IO, Any, NamedTuple, TypeAlias

from llmrix_core.types.replies import Reply

FileContent: TypeAlias = bytes | PathLike[str] | IO[bytes]
# A `str` is a path on this machine, so it must never come from someone you do not trust.
File: TypeAlias = (
    str | FileContent | tuple[str | None, FileContent] | tuple[str | None, FileContent, str | None]
)


@dataclass(slots=True, kw_only=True)
class MediaReply(Reply):
    """A reply's body and content type. For speech and a video's content, that is all of it."""

    content: bytes = field(default=b"", repr=False)
    content_type: str = ""


@dataclass(slots=True, kw_only=True)
class TranscriptReply(MediaReply):
    """What was said in a recording.

    Attributes:
        text: The words, or the subtitles for a `response_format` of `srt` or `vtt`.
        language: `None` unless the server reported it.
        seconds: The recording's length, if the server reported it.
        raw: The JSON body, with any `segments` and `words`. Empty for a plain format.
    """

    text: str = field(default="", repr=False)
    language: str | None = None
    seconds: float | None = None
    raw: Mapping[str, Any] = field(default_factory=dict, repr=False)


class GeneratedImage(NamedTuple):
    """An image as its bytes or as a URL, whichever the server gave. The URL is never fetched."""

    content: bytes | None
    url: str | None
    revised_prompt: str | None


@dataclass(slots=True, kw_only=True)
class ImagesReply(MediaReply):
    """The images that a model made. `content` is the whole JSON body, and `raw` is it parsed."""

    images: list[GeneratedImage] = field(default_factory=list, repr=False)
    raw: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(slots=True, kw_only=True)
class VideoReply(Reply):
    """The state of a video job.

    Attributes:
        id: The router's id for the job. It works only for the caller that it was given to.
        status: `queued`, `in_progress`, `completed` or `failed`; `deleted` after `delete_video`.
        progress: A percentage, if the server reported one.
        error: Why the job failed.
        raw: The JSON body, with the router's ids in place of the server's.
    """

    id: str = ""
    status: str = ""
    progress: float | None = None
    error: str | None = field(default=None, repr=False)
    raw: Mapping[str, Any] = field(default_factory=dict, repr=False)
