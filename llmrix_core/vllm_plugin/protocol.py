"""The body of a release: openJiuwen's old window and its indexes, or a `session_id` alone."""

import json
from dataclasses import dataclass
from typing import Any

_OURS = {
    "session_id",
    "cache_salt",
    "cache_sharing",
    "messages_released_index",
    "tools_released_index",
}


class BadReleaseError(ValueError):
    """Its text goes to the client, so it names fields and quotes no value."""


@dataclass(frozen=True, slots=True, repr=False)
class Release:
    """`window` is the old chat request. An index is `None` where nothing of its list is stale."""

    session_id: str | None
    salt: str | None
    window: dict[str, Any] | None = None
    message_index: int | None = None
    tool_index: int | None = None


def label_of(body: dict[str, Any]) -> str | None:
    """The salt, if it only names the owner. Beside a `session_id`, it is always a tenant's."""
    salt = body.get("cache_salt")
    shares = body.get("cache_sharing") is True and not body.get("session_id")
    return salt if shares and isinstance(salt, str) and salt else None


def read_release(raw: bytes) -> Release:
    try:
        body = json.loads(raw)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise BadReleaseError("expected a JSON object")
    session_id, salt = _name(body, "session_id"), _name(body, "cache_salt")
    if session_id is None and salt is None:
        raise BadReleaseError("expected session_id, or cache_salt with cache_sharing")
    if label := label_of(body):
        session_id, salt = label, None
    if body.get("messages") is None:
        if any(body.get(f"{items}_released_index") is not None for items in ("messages", "tools")):
            raise BadReleaseError("an index needs the old window, as messages")
        return Release(session_id, salt)
    if body.get("messages_released_index") is None and body.get("tools_released_index") is None:
        raise BadReleaseError("expected messages_released_index beside messages")
    window = {name: value for name, value in body.items() if name not in _OURS}
    if not window.get("tools"):
        window.pop("tools", None)
    return Release(session_id, salt, window, _index(body, "messages"), _index(body, "tools"))


def _name(body: dict[str, Any], field: str) -> str | None:
    value = body.get(field)
    if value is None:
        return None
    # A lone surrogate could not be sent on to the engine.
    if not isinstance(value, str) or value.encode(errors="replace").decode() != value:
        raise BadReleaseError(f"{field}: expected text")
    return value or None


def _index(body: dict[str, Any], field: str) -> int | None:
    items, index = body.get(field) or [], body.get(f"{field}_released_index")
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise BadReleaseError(f"{field}: expected a list of objects")
    if index is not None and (type(index) is not int or index < 0):
        raise BadReleaseError(f"{field}_released_index: expected a whole number from 0")
    return index if index is not None and index < len(items) else None
