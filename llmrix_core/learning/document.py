"""Version 1 of the exported JSON. Later releases must go on reading it."""

import json
from collections.abc import Mapping
from typing import Any

from llmrix_core.errors import InvalidRequestError
from llmrix_core.state.arms import Contexts
from llmrix_core.types.learning import Arm

_FORMAT, _VERSION = "llmrix-bandit", 1
# Redis keeps 14 digits of a number.
_LARGEST_COUNT = 10**13


def write_document(routes: Mapping[str, Contexts]) -> str:
    written = {
        route: {
            context: {model: arms[model]._asdict() for model in sorted(arms)}
            for context, arms in contexts.items()
        }
        for route, contexts in routes.items()
    }
    return json.dumps({"format": _FORMAT, "version": _VERSION, "routes": written}, indent=2) + "\n"


def read_document(text: str | bytes) -> dict[str, Contexts]:
    """All of it is checked before any of it is used."""
    if not isinstance(text, str | bytes):
        raise _refusal(f"expected the JSON as text or bytes, not {type(text).__name__}")
    try:
        document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    except (ValueError, RecursionError):
        raise _refusal("it is not JSON. Pass the file's contents, not its name") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise _refusal("it is not what export_learning gives")
    if document.get("version") != _VERSION:
        raise _refusal(f"this release reads version {_VERSION} only. Upgrade LLMRix")
    return {
        route: {
            context: {model: _arm(arm, route) for model, arm in _entries(arms, route)}
            for context, arms in _entries(contexts, route)
        }
        for route, contexts in _entries(document.get("routes"), "routes")
    }


def _entries(value: Any, where: str) -> list[tuple[str, Any]]:
    if not isinstance(value, dict):
        raise _refusal(f"expected an object under {where!r}")
    return list(value.items())


def _arm(record: Any, route: str) -> Arm:
    values: list[Any] = [record.get(n) if isinstance(record, dict) else None for n in Arm._fields]
    *counts, reward_sum = values
    if not (
        all(type(count) is int and 0 <= count <= _LARGEST_COUNT for count in counts)
        and isinstance(reward_sum, int | float)
        and 0 <= reward_sum <= counts[-1]
    ):
        raise _refusal(
            f"each model of route {route!r} needs whole answers, failures and rewards from 0, "
            "and a reward_sum from 0 to its rewards"
        )
    return Arm._make([*counts, float(reward_sum)])


def _refusal(problem: str) -> InvalidRequestError:
    return InvalidRequestError(f"the learning cannot be restored: {problem}")
