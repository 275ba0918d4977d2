"""The file of a route's answers beside its shadows', in the form that `llmrix eval` reads."""

import logging
import os
from pathlib import Path
from typing import Any, BinaryIO

from llmrix_core.errors import ConfigurationError
from llmrix_core.types.replies import ChatReply
from llmrix_core.wire.json import encode

logger = logging.getLogger("llmrix")

FORMAT_VERSION = 1


class ShadowFile:
    """Each line is one append, so processes can share a file, and it can be moved at any time."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path, self._max_bytes = path.absolute(), max_bytes
        self._was_full = False
        try:
            self._open().close()
        except OSError as error:
            raise ConfigurationError(f"file: cannot write to {path}: {error.strerror}") from None

    def has_room(self) -> bool:
        with self._open() as file:
            is_full = file.tell() >= self._max_bytes
        if is_full and not self._was_full:
            logger.warning("%s has reached shadow.max-file-bytes, so shadows pause", self._path)
        self._was_full = is_full
        return not is_full

    def append(self, request_id: str, route: str, messages: Any, answers: list[Any]) -> None:
        line = {"version": FORMAT_VERSION, "id": request_id, "route": route, "input": messages}
        with self._open() as file:
            file.write(encode(line | {"answers": answers}) + b"\n")

    def _open(self) -> BinaryIO:
        # It holds prompts, so it is for its owner alone.
        return open(self._path, "ab", 0, opener=lambda path, flags: os.open(path, flags, 0o600))


def answer(
    role: str, target: str, seconds: float, reply: ChatReply | None, error: str | None = None
) -> dict[str, Any]:
    usage = reply and reply.usage
    return {
        "role": role,
        "target": target,
        "text": reply and reply.text,
        "seconds": seconds,
        "cost_usd": reply and reply.cost_usd,
        "input_tokens": usage and usage.input_tokens,
        "output_tokens": usage and usage.output_tokens,
        "error": error,
    }
