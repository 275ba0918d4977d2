"""What one call asks of the router."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from llmrix_core.errors import InvalidRequestError, unknown_name
from llmrix_core.types.capabilities import CAPABILITIES, kebab_case

JAVA_REQUIREMENTS = {
    "chat-streaming": "streaming",
    "video-input": "video",
    "audio-input": "audio",
    "file-input": "file",
}


@dataclass(frozen=True, slots=True, kw_only=True)
class RoutingHints:
    """Narrows the targets that may serve a call.

        router.chat("Fix this bug", hints=RoutingHints(require={"code"}, tenant="acme"))

    Attributes:
        require: Operations, features, modalities or traits that the target must have.
        allowed_models: Only these targets. `gpu/qwen3` covers all its replicas.
        denied_models: Never these targets.
        max_cost_usd: A cap on the estimated cost of all attempts together.
        max_latency_ms: Skip targets whose recent time to the first output is longer.
        tenant: Keeps this caller's pins, windows, caches and `tenant-quota` apart.
        input_tokens: The prompt's size, if you know it better than our estimate.
        attributes: Strings for your own strategy. `request_id`, `auth_quota_key` and
            `prompt_cache_key` are read by the router.
    """

    require: Collection[str] = frozenset()
    allowed_models: Collection[str] = frozenset()
    denied_models: Collection[str] = frozenset()
    max_cost_usd: float | None = None
    max_latency_ms: float | None = None
    tenant: str | None = None
    input_tokens: int | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        spelt = map(kebab_case, _names(self.require))
        require = frozenset(JAVA_REQUIREMENTS.get(name, name) for name in spelt)
        if unknown := require - CAPABILITIES:
            raise InvalidRequestError(unknown_name("requirement", min(unknown), CAPABILITIES))
        object.__setattr__(self, "require", require)
        for name in ("allowed_models", "denied_models"):
            targets = frozenset(map(target_name, _names(getattr(self, name))))
            object.__setattr__(self, name, targets)
        for name in ("max_cost_usd", "max_latency_ms", "input_tokens"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and value >= 0):
                raise InvalidRequestError(f"{name} must be 0 or more, not {value!r}")


def _names(value: Collection[str]) -> Collection[str]:
    return (value,) if isinstance(value, str) else value


def target_name(name: str) -> str:
    """The one spelling of `integration/model`: only the integration may be in any case."""
    integration, slash, model = name.partition("/")
    return integration.lower() + slash + model


NO_HINTS = RoutingHints()


@dataclass(frozen=True, slots=True)
class Lane:
    """Where in a program a call comes from, when its chain has no name.

    Calls in different lanes never share a chain. The framework adapters fill this in.

    Attributes:
        name: A graph node, an agent's name, or the like.
        summary_at: The index of a message that summarises dropped history.
    """

    name: str = ""
    summary_at: int | None = None
