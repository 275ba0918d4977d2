"""Routing hints as a header, in the Java router's format, between one router and another."""

from base64 import b64decode, urlsafe_b64encode
from collections.abc import Mapping
from typing import Any

import orjson

from llmrix_core.errors import InvalidRequestError, unknown_name
from llmrix_core.types.hints import JAVA_REQUIREMENTS, RoutingHints
from llmrix_core.wire.json import encode

HINTS_HEADER = "x-llmrix-routing-hints"
# An attribute by which the holder of a key keeps its own users' jobs and feedback apart.
ON_BEHALF_OF = "on_behalf_of"

_JAVA_NAMES = {ours: theirs for theirs, ours in JAVA_REQUIREMENTS.items()}
_MAX_CHARS = 8192
_NAME_LISTS = {
    "requirements": "require",
    "allowedModels": "allowed_models",
    "deniedModels": "denied_models",
}
_NUMBERS = {
    "maxCostUsd": "max_cost_usd",
    "maxLatencyMs": "max_latency_ms",
    "inputTokens": "input_tokens",
}


def encode_hints(hints: RoutingHints, **beyond_java: Any) -> str:
    names = (_JAVA_NAMES.get(name, name) for name in hints.require)
    document = {
        "requirements": sorted(name.upper().replace("-", "_") for name in names),
        "allowedModels": sorted(hints.allowed_models),
        "deniedModels": sorted(hints.denied_models),
        "maxCostUsd": hints.max_cost_usd,
        "maxLatencyMs": hints.max_latency_ms,
        "attributes": _without_identity(hints.attributes),
        **beyond_java,
    }
    return urlsafe_b64encode(encode(document)).rstrip(b"=").decode()


def decode_hints(header: str) -> RoutingHints:
    """The hints that a caller sent. They never say who it is: that is for its key to do."""
    if len(header) > _MAX_CHARS:
        raise _malformed(f"is longer than the limit of {_MAX_CHARS:,} characters")
    try:
        padded = header + "=" * (-len(header) % 4)
        given = orjson.loads(b64decode(padded, b"-_", validate=True)).items()
    except (AttributeError, ValueError):
        raise _malformed("must be a JSON object in base64url") from None
    return RoutingHints(**dict(_keyword(key, value) for key, value in given if value is not None))


def _keyword(key: str, value: Any) -> tuple[str, Any]:
    if key in _NAME_LISTS:
        if not (isinstance(value, list) and all(isinstance(name, str) for name in value)):
            raise _malformed(f"{key} must be a list of strings")
        return _NAME_LISTS[key], value
    if key in _NUMBERS:
        if type(value) not in (int, float) or not 0 <= value < 2**31:
            raise _malformed(f"{key} must be a number from 0, below 2^31")
        return _NUMBERS[key], int(value) if key == "inputTokens" else value
    if key != "attributes":
        raise _malformed(unknown_name("key", key[:60], [*_NAME_LISTS, *_NUMBERS, "attributes"]))
    if not (isinstance(value, dict) and all(isinstance(text, str) for text in value.values())):
        raise _malformed("attributes must be an object of strings")
    return key, _without_identity(value)


def _without_identity(attributes: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in attributes.items() if not name.startswith("auth_")}


def _malformed(problem: str) -> InvalidRequestError:
    return InvalidRequestError(f"X-LLMRix-Routing-Hints: {problem}")
