"""Routing hints as a header, in the Java router's format, for an upstream that is a router too."""

from base64 import urlsafe_b64encode

from llmrix_core.types.hints import JAVA_REQUIREMENTS, RoutingHints
from llmrix_core.wire.json import encode

HINTS_HEADER = "x-llmrix-routing-hints"

_JAVA_NAMES = {ours: theirs for theirs, ours in JAVA_REQUIREMENTS.items()}


def encode_hints(hints: RoutingHints) -> str:
    names = (_JAVA_NAMES.get(name, name) for name in hints.require)
    document = {
        "requirements": sorted(name.upper().replace("-", "_") for name in names),
        "allowedModels": sorted(hints.allowed_models),
        "deniedModels": sorted(hints.denied_models),
        "maxCostUsd": hints.max_cost_usd,
        "maxLatencyMs": hints.max_latency_ms,
        # Who the caller is stays with us.
        "attributes": {k: v for k, v in hints.attributes.items() if not k.startswith("auth_")},
    }
    return urlsafe_b64encode(encode(document)).rstrip(b"=").decode()
