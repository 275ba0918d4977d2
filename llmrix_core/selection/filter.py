"""Why a target cannot serve a request. The first reason that applies is the one given."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from llmrix_core.providers.target import Target
from llmrix_core.types.hints import NO_HINTS, RoutingHints

_FEATURES = {
    "streaming": "missing-streaming-feature",
    "tools": "missing-tools-feature",
    "structured-output": "missing-structured-output-feature",
    "prompt-cache": "missing-prompt-cache-capability",
}
_MODALITIES = {name: f"missing-{name}-input" for name in ("vision", "video", "file", "audio")}

# Reasons that hints give, which rank after the store's own in an explanation.
LATE_REASONS = frozenset({"max-latency", "max-cost"})


@dataclass(slots=True, repr=False)
class Needs:
    """What a request asks of a target.

    Attributes:
        capabilities: The features and modalities that it uses.
        longest_input: The estimate that must fit the context: one text, not a whole batch.
        model: The only model that will do, where answers from two could not be mixed.
        remote_model: The same, among the targets behind a gateway.
    """

    operation: str
    capabilities: Set[str]
    input_tokens: int
    longest_input: int
    output_tokens: int = 0
    params: Mapping[str, Any] = field(default_factory=dict)
    model: str | None = None
    remote_model: str | None = None


def exclusion(
    target: Target, needs: Needs, hints: RoutingHints, latency: float | None, cost: float | None
) -> str | None:
    if needs.operation not in target.capabilities:
        return f"missing-{needs.operation}-capability"
    if needs.model is not None and needs.model != target.model.name:
        return "different-model"
    if target.relay is not None:  # The gateway judges the rest, target by target.
        return "denied" if {target.id, target.name} & {*hints.denied_models} else None
    lacking = needs.capabilities - target.capabilities
    if lacking and (reason := _first(_FEATURES, lacking)):
        return reason
    if needs.params and (reason := _against_params(target, needs.params)):
        return reason
    if hints is not NO_HINTS:
        names = (target.id, target.name)
        if hints.allowed_models and not any(name in hints.allowed_models for name in names):
            return "not-allowed"
        if any(name in hints.denied_models for name in names):
            return "denied"
    if lacking:
        return _first(_MODALITIES, lacking)
    if hints.require and not target.capabilities.issuperset(hints.require):
        return "missing-requirement"
    if (limit := target.model.max_input_tokens) is not None and needs.longest_input > limit:
        return "context-window"
    if hints.max_latency_ms is not None and (latency or 0) * 1000 > hints.max_latency_ms:
        return "max-latency"
    if hints.max_cost_usd is not None and (cost is None or cost > hints.max_cost_usd):
        return "max-cost"
    return None


def _first(reasons: Mapping[str, str], lacking: Set[str]) -> str | None:
    return next((reason for name, reason in reasons.items() if name in lacking), None)


def _against_params(target: Target, params: Mapping[str, Any]) -> str | None:
    wanted = params.get("prompt_cache_retention")
    if wanted and target.model.metadata.get("prompt-cache-retention", wanted) != wanted:
        return "prompt-cache-retention-mismatch"
    return target.provider.cannot_honour(params) if target.provider.cannot_honour else None
