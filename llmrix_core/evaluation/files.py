"""The files in a folder of results."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from llmrix_core.evaluation.results import FORMAT_VERSION
from llmrix_core.evaluation.samples import EvaluationError

FILES = PAGE, REPORT, ROWS, PROGRESS = (
    "report.html",
    "report.json",
    "results.jsonl",
    "progress.jsonl",
)


@contextmanager
def file_errors(path: object) -> Iterator[None]:
    try:
        yield
    except FileExistsError:
        raise EvaluationError(f"{path}: is a file, and results need a folder") from None
    except OSError as error:
        raise EvaluationError(f"{path}: {error.strerror}") from None


def as_json(value: object, indent: int | None = None) -> bytes:
    text = json.dumps(value, ensure_ascii=False, indent=indent) + "\n"
    return text.encode(errors="backslashreplace")


def write_whole(path: Path, content: bytes) -> None:
    """A reader finds the old file or the new one, never a part."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with file_errors(path):
        try:
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def require_version(version: object, path: Path) -> None:
    if version != FORMAT_VERSION:
        raise EvaluationError(
            f"{path}: has format version {version!r}, and this LLMRix reads {FORMAT_VERSION}. "
            "Upgrade it, or use another folder"
        )
