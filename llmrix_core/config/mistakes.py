"""pydantic's errors as lines that name the key and what was expected, and never the value."""

import re
from collections.abc import Sequence

from pydantic_core import ErrorDetails

from llmrix_core.config.keys import shown, unknown_value

_MOST_LINES = 20
_EXPECTED = {
    "bool": "true or false",
    "int": "a whole number, in digits only",
    "float": "a number, such as 0.5",
    "string": "text",
    "model": "a mapping of keys to values",
    "dict": "a mapping of keys to values",
    "tuple": "a list",
    "path": "a file's path",
}


def describe(mistakes: Sequence[ErrorDetails], where: str) -> str:
    # A list whose only item is bad is also reported as empty, which would mislead.
    causes = [m for m in mistakes if m["type"] != "too_short" or not m["input"]] or mistakes
    lines = [_line(mistake, where) for mistake in causes[:_MOST_LINES]]
    if len(causes) > _MOST_LINES:
        lines.append(f"and {len(causes) - _MOST_LINES} more")
    return "\n".join(lines)


def _line(mistake: ErrorDetails, where: str) -> str:
    steps = (f"[{s}]" if isinstance(s, int) else f".{shown(s)}" for s in mistake["loc"])
    path = f"{where}{''.join(steps)}".lstrip(".")
    return f"{path}: {_problem(mistake)}" if path else _problem(mistake)


def _problem(mistake: ErrorDetails) -> str:
    kind = mistake["type"]
    if kind == "literal_error":
        choices = re.findall(r"'([^']+)'", mistake["ctx"]["expected"])
        return unknown_value("value", mistake["input"], choices)
    if kind == "missing" and mistake["loc"][-1] == "operations":
        return "is required, such as [chat]"
    if kind in ("missing", "string_too_short"):
        return "is required" if kind == "missing" else "expected text that is not blank"
    if kind == "too_short":
        return "expected at least one entry"
    if expected := _EXPECTED.get(kind.partition("_")[0]):
        return f"expected {expected}"
    return mistake["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
