"""A caller's file, in whichever form, read once before the first attempt."""

import os
import re
from collections.abc import Sequence
from functools import partial
from math import inf
from pathlib import Path
from typing import IO, Any

from llmrix_core.engine.options import Options
from llmrix_core.errors import InvalidRequestError, ModelTimeoutError
from llmrix_core.runtime.base import Runtime
from llmrix_core.wire.forms import Upload

MAX_UPLOAD_BYTES = 256 * 2**20

_UNKNOWN_TYPE = "application/octet-stream"
_CONTENT_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+( *;[ -~]*)?", re.ASCII)
# Servers tell a format by its extension or type, and bare bytes have neither.
_FORMATS = (
    (rb"\x89PNG", ".png", "image/png"),
    (rb"\xff\xd8\xff", ".jpg", "image/jpeg"),
    (rb"GIF8", ".gif", "image/gif"),
    (rb"RIFF....WEBP", ".webp", "image/webp"),
    (rb"RIFF....WAVE", ".wav", "audio/wav"),
    (rb"fLaC", ".flac", "audio/flac"),
    (rb"OggS", ".ogg", "audio/ogg"),
    (rb"ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]", ".mp3", "audio/mpeg"),
    (rb"....ftypM4A", ".m4a", "audio/mp4"),
    (rb"....ftyp", ".mp4", "video/mp4"),
    (rb"\x1a\x45\xdf\xa3", ".webm", "video/webm"),
)


async def read_uploads(
    runtime: Runtime, options: Options, files: Sequence[tuple[str, Any]]
) -> list[tuple[str, Upload]]:
    """`files` are each field's name and what the caller gave for it."""

    def read_all() -> list[tuple[str, Upload]]:
        uploads, room = [], MAX_UPLOAD_BYTES
        for field, file in files:
            upload = _read(field.removesuffix("[]"), file, room)
            uploads.append((field, upload))
            room -= len(upload.content)
        return uploads

    if runtime.blocking or not files:
        return read_all()
    try:
        return await runtime.offload(read_all, options.deadline or inf)
    except TimeoutError:
        raise ModelTimeoutError("timed out while reading the file (execution.timeout)") from None


def _read(field: str, file: Any, room: int) -> Upload:
    name = content_type = None
    if isinstance(file, str):
        file = Path(file)
    elif isinstance(file, tuple) and len(file) in (2, 3):
        name, file, content_type = (*file, None)[:3]
    if not isinstance(name, str | None):
        raise InvalidRequestError(f"{field}: its name must be text, not {type(name).__name__}")
    if content_type and not _CONTENT_TYPE.fullmatch(str(content_type)):
        raise InvalidRequestError(f"{field}: its content type must be one such as audio/wav")

    content = _content_of(field, file, room)
    if not content:
        raise InvalidRequestError(f"{field} is empty. If it is an open file, seek to its start")
    if len(content) > room:
        raise InvalidRequestError(
            f"{field} passes the limit of {MAX_UPLOAD_BYTES // 2**20} MiB for a call's files"
        )
    extension, found_type = next(
        (found for start, *found in _FORMATS if re.match(start, content, re.DOTALL)),
        ("", _UNKNOWN_TYPE),
    )
    name = Path(name or _name_of(file)).name or field
    return Upload(
        name if "." in name else name + extension,
        content,
        found_type if content_type in (None, "", _UNKNOWN_TYPE) else content_type,
    )


def _name_of(file: Any) -> str:
    name = file if isinstance(file, os.PathLike) else getattr(file, "name", None)
    return os.fsencode(name).decode(errors="replace") if isinstance(name, str | os.PathLike) else ""


def _content_of(field: str, file: Any, room: int) -> bytes:
    if isinstance(file, bytes | bytearray | memoryview):
        return bytes(file)
    try:
        if isinstance(file, os.PathLike):
            with Path(file).open("rb") as opened:
                return _read_up_to(opened, room)
        return _read_up_to(file, room)
    except (AttributeError, TypeError, UnicodeDecodeError):
        raise InvalidRequestError(
            f"{field} must be bytes, a path, a file opened with 'rb', or a tuple of "
            f"(name, bytes or file, content type), not {type(file).__name__}"
        ) from None
    except (OSError, ValueError) as error:
        # Not the path itself: a `str` given by mistake may be the user's data.
        reason = getattr(error, "strerror", None) or error
        raise InvalidRequestError(f"{field} cannot be read: {reason}") from None


def _read_up_to(file: IO[bytes], room: int) -> bytes:
    """Stops once past `room`. A pipe's reads may be short, so one is not enough."""
    content = bytearray()
    for piece in iter(partial(file.read, 2**20), b""):
        content += piece
        if len(content) > room:
            break
    return bytes(content)
