"""The answers and scores so far, on disk, so that an interrupted run resumes.

Invariants:
- An entry's key is a hash of everything that it depends on. After a change it is not found.
- The file is only appended to, a line at a time. A line that was cut short is passed over.
"""

import json
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import asdict
from hashlib import blake2b
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import SecretStr, TypeAdapter

from llmrix_core.evaluation.files import PROGRESS, as_json, file_errors, require_version
from llmrix_core.evaluation.results import FORMAT_VERSION
from llmrix_core.evaluation.samples import Answer
from llmrix_core.evaluation.scorers import Score

_ANSWER, _SCORE = TypeAdapter(Answer), TypeAdapter(Score)


def key_of(*parts: object) -> str:
    text = json.dumps(parts, sort_keys=True, default=_plain)
    return blake2b(text.encode(), digest_size=16).hexdigest()


def _plain(value: object) -> object:
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    if isinstance(value, Set):
        return sorted(map(repr, value))
    return dict(value) if isinstance(value, Mapping) else repr(value)


class Checkpoint:
    def __init__(self, file: BinaryIO | None = None) -> None:
        self._file = file
        self.answers: dict[str, Answer] = {}
        self.scores: dict[str, Score] = {}

    def keep_answer(self, key: str, answer: Answer) -> None:
        self.answers[key] = answer
        self._append({"key": key, "answer": asdict(answer)})

    def keep_score(self, key: str, score: Score) -> None:
        self.scores[key] = score
        self._append({"key": key, "score": score._asdict()})

    def restore(self, line: bytes, path: Path) -> None:
        try:
            entry = json.loads(line)
            version, key = entry["version"], entry["key"]
        except (ValueError, LookupError, TypeError):
            return
        require_version(version, path)
        try:
            if "answer" in entry:
                self.answers[key] = _ANSWER.validate_python(entry["answer"])
            else:
                self.scores[key] = _SCORE.validate_python(entry["score"])
        except (ValueError, LookupError, TypeError):
            return

    def _append(self, entry: dict[str, Any]) -> None:
        if self._file is not None:
            with file_errors(self._file.name):
                self._file.write(as_json({"version": FORMAT_VERSION, **entry}))
                self._file.flush()


@contextmanager
def open_checkpoint(folder: Path | None) -> Iterator[Checkpoint]:
    if folder is None:
        yield Checkpoint()
        return
    path = folder / PROGRESS
    with file_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b")
    try:
        checkpoint, line = Checkpoint(file), b"\n"
        with file_errors(path):
            file.seek(0)
            for line in file:
                checkpoint.restore(line, path)
            if not line.endswith(b"\n"):
                file.write(b"\n")
        yield checkpoint
    finally:
        with file_errors(path):
            file.close()
