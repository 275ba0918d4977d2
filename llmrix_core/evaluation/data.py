"""Reading a JSONL data set or shadow log, and naming the lines that are wrong."""

import io
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import orjson
from pydantic import TypeAdapter, ValidationError

from llmrix_core.errors import InvalidRequestError
from llmrix_core.evaluation.samples import EvaluationError, RecordedAnswer, Sample
from llmrix_core.wire.prompt import read_prompt

MAX_LINE_CHARACTERS = 32 * 2**20
_SHADOW_VERSION = 1
_PROBLEMS_SHOWN = 10
_EXAMPLE = '{"id": "fr", "input": "Capital of France?", "expected": "Paris"}'
_NOT_TEXT = "is not text in UTF-8; save the file as UTF-8"
_RECORDED = TypeAdapter(tuple[RecordedAnswer, ...])


def read_samples(path: str | os.PathLike[str]) -> list[Sample]:
    """Read a data set or a shadow log. Raises `EvaluationError`, which names the bad lines."""
    samples, problems = list[Sample](), _Problems(f"{path}: ")
    for number, line in _lines(path, problems):
        if not samples and line.lstrip() in ("[", "{"):
            problems.add(f"line {number}: JSONL has one whole object a line. `jq -c` converts JSON")
            break
        try:
            samples.append(_sample(line, number))
        except EvaluationError as error:
            problems.add(f"line {number}: {error}")
    problems.raise_any()
    if not samples:
        raise EvaluationError(f"{path}: has no samples. A line looks like {_EXAMPLE}")
    return samples


def check_samples(samples: Sequence[Sample], source: str, check: Callable[[Sample], None]) -> None:
    """Refuse what could not be asked or scored, before anything is paid for."""
    problems, places = _Problems(source), dict[str, str]()
    for position, sample in enumerate(samples, 1):
        place = f"line {sample.line}" if sample.line else f"sample {position}"
        try:
            _check_sample(sample)
            if bool(sample.answers) != bool(samples[0].answers):
                raise EvaluationError("keep a shadow log's lines and plain samples in two files")
            # In a shadow log the callers chose the ids.
            if sample.id and not sample.answers and places.setdefault(sample.id, place) != place:
                raise EvaluationError(f'has the same "id" as {places[sample.id]}; rename one')
            check(sample)
        except EvaluationError as error:
            problems.add(f"{place}: {error}")
    problems.raise_any()


class _Problems:
    def __init__(self, source: str) -> None:
        self._source, self._found = source, list[str]()

    def add(self, problem: str) -> None:
        if len(self._found) == _PROBLEMS_SHOWN:
            self._found.append("more lines are wrong")
            self.raise_any()
        self._found.append(problem)

    def raise_any(self) -> None:
        if self._found:
            raise EvaluationError("\n".join(self._source + text for text in self._found)) from None


def _lines(path: str | os.PathLike[str], problems: _Problems) -> Iterator[tuple[int, str]]:
    number = 0
    try:
        with open(path, "rb") as file:
            # Bad bytes are let through, so that the line that holds them can be named.
            text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), "surrogateescape")
            while line := text.readline(MAX_LINE_CHARACTERS + 1):
                number += 1
                if len(line.removesuffix("\n")) > MAX_LINE_CHARACTERS:
                    problems.add(f"line {number}: is over {MAX_LINE_CHARACTERS:,} characters long")
                    return
                # Files that were joined have a byte order mark at each seam.
                if line := line.lstrip("\ufeff").rstrip():
                    yield number, line
    except OSError as error:
        problems.add(f"cannot be read: {error.strerror}. Check the path")
    except UnicodeError:
        problems.add(_NOT_TEXT)


def _sample(line: str, number: int) -> Sample:
    fields = _parse(line)
    if "input" not in fields:
        raise EvaluationError(f'has no "input". A line looks like {_EXAMPLE}')
    answers, route = (), None
    if _is_recorded(fields):
        answers, route = _recorded_answers(fields), str(fields.pop("route", None) or "")
    name, expected = fields.pop("id", None), fields.pop("expected", None)
    if not (isinstance(name, str | None) and isinstance(expected, str | None)):
        name, expected = _as_written(line, name, expected)
    sample = Sample(fields.pop("input"), expected, name, fields, answers, route, number)
    _check_sample(sample)
    return sample


def _parse(line: str) -> dict[str, Any]:
    try:
        fields = orjson.loads(line.encode())
        orjson.dumps(fields)
    except UnicodeEncodeError:
        raise EvaluationError(_NOT_TEXT) from None
    except orjson.JSONDecodeError as error:
        raise EvaluationError(
            f"is not JSON at column {error.colno}: {error.msg}. Write one whole object a line"
        ) from None
    except orjson.JSONEncodeError:
        raise EvaluationError("nests deeper than the limit of 254 levels") from None
    if not isinstance(fields, dict):
        raise EvaluationError(f"is not a JSON object. Write one a line, such as {_EXAMPLE}")
    return fields


def _as_written(line: str, name: Any, expected: Any) -> tuple[str | None, str | list[str] | None]:
    """A number keeps its spelling: `1.50` is not `1.5`, and a long one loses no digits."""
    written = json.loads(line, parse_int=str, parse_float=str)

    def text(value: Any, spelt: Any) -> str:
        return spelt if isinstance(spelt, str) else json.dumps(value, ensure_ascii=False)

    name = None if name is None else text(name, written["id"])
    if isinstance(expected, list):
        return name, list(map(text, expected, written["expected"]))
    return name, None if expected is None else text(expected, written["expected"])


def _is_recorded(fields: dict[str, Any]) -> bool:
    """Public data sets have `answers` of their own, which name no role."""
    answers = fields.get("answers")
    if isinstance(answers, list) and any(isinstance(a, dict) and "role" in a for a in answers):
        return True
    return {"version", "route", "answers"} <= fields.keys()


def _recorded_answers(fields: dict[str, Any]) -> Any:
    if fields.pop("version", None) != _SHADOW_VERSION:
        raise EvaluationError(
            f'a shadow log\'s "version" must be {_SHADOW_VERSION}. For a later one, upgrade LLMRix'
        )
    try:
        answers = _RECORDED.validate_python(fields.pop("answers"))
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in first["loc"])
        raise EvaluationError(f"answers{place}: {first['msg']}") from None
    if not answers:
        raise EvaluationError('"answers" is empty')
    return answers


def _check_sample(sample: Sample) -> None:
    if not isinstance(sample.input, str | list | tuple) or not sample.input:
        raise EvaluationError('"input" must be some text, or a list of messages')
    try:
        read_prompt(sample.input)
    except InvalidRequestError as error:
        raise EvaluationError(error.message.replace("messages[", "input[")) from None
    for index, message in enumerate(() if isinstance(sample.input, str) else sample.input):
        # Servers differ in their roles, but every one would refuse `User`.
        if not sample.answers and not re.fullmatch("[a-z_]+", message["role"]):
            raise EvaluationError(f"input[{index}].role must be a word such as user, in lower case")
    if not isinstance(sample.expected, str | list | tuple | None) or not all(
        isinstance(text, str) for text in sample.accepted
    ):
        raise EvaluationError('"expected" must be a string or a list of strings')
    if not isinstance(sample.id, str | None):
        raise EvaluationError('"id" must be a string')
