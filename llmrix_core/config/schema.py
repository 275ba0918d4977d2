"""Every configuration key, with its default."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from llmrix_core.config.fields import (
    ApiKey,
    Choice,
    Count,
    Delay,
    Duration,
    Headers,
    Many,
    Price,
    Section,
    Text,
    Url,
)
from llmrix_core.config.gateway import Http
from llmrix_core.config.learning import Bandit, Semantic, check_learning
from llmrix_core.config.orchestration import FuguSettings, ShadowSettings
from llmrix_core.types.capabilities import Feature, Modality, Operation, Trait

_ROUTER_FIELDS = frozenset({"model", "messages", "tools", "stream", "stream_options"})
_STANDARD_FIELDS = _ROUTER_FIELDS | {
    *("temperature", "top_p", "max_tokens", "max_completion_tokens", "stop", "seed", "n"),
    *("tool_choice", "response_format", "prompt_cache_key", "prompt_cache_retention"),
}


class Quota(Section):
    """Limits over any 60 seconds. An unset one is unlimited."""

    requests_per_minute: Count | None = None
    tokens_per_minute: Count | None = None


class Limits(Quota):
    """One target's limits, shared by all its routes. Each replica has its own."""

    max_concurrency: Count | None = None


class Model(Section):
    """A model that an integration serves."""

    name: Text
    operations: Annotated[Many[Choice[Operation]], Field(min_length=1)]
    features: Many[Choice[Feature]] = ()
    input_modalities: Many[Choice[Modality]] = ()
    traits: Many[Choice[Trait]] = ()
    max_input_tokens: Count | None = None
    priority: int = 100
    weight: Annotated[float, Field(ge=0)] = 100
    input_cost_per_million: Price | None = None
    output_cost_per_million: Price | None = None
    cached_input_cost_per_million: Price | None = None
    cache_write_cost_per_million: Price | None = None
    reasoning_cost_per_million: Price | None = None
    limits: Limits = Field(default_factory=Limits)
    metadata: dict[str, str] = {}
    parameters: dict[str, Any] = {}
    extensions: dict[str, Any] = {}

    @model_validator(mode="after")
    def _leave_standard_fields_alone(self) -> Self:
        if taken := _ROUTER_FIELDS & (self.parameters.keys() | self.extensions.keys()):
            raise ValueError(f"{min(taken)!r} is set by the router for each call; remove it")
        if standard := _STANDARD_FIELDS & self.extensions.keys():
            raise ValueError(
                f"{min(standard)!r} is a standard field; move it from extensions to parameters"
            )
        return self


class Integration(Section):
    """One provider account or one set of replicas."""

    provider: Text
    base_url: Many[Url] = ()
    api_key: ApiKey = SecretStr("")
    authenticator: Choice[str] = "bearer"
    api_mode: Choice[Literal["chat-completions", "responses"]] = "chat-completions"
    headers: Headers = {}
    ca_file: Path | None = None
    site_url: Text | None = None
    app_name: Text | None = None
    forward_routing_hints: bool = False
    options: Annotated[dict[str, Any], Field(repr=False)] = {}
    models: Annotated[Many[Model], Field(min_length=1)]

    @field_validator("models")
    @classmethod
    def _refuse_duplicates(cls, models: tuple[Model, ...]) -> tuple[Model, ...]:
        first: dict[str, int] = {}
        for index, model in enumerate(models):
            if first.setdefault(model.name, index) != index:
                raise ValueError(f"[{first[model.name]}] and [{index}] have the same name")
        return models


class ModelReference(Section):
    """A route's member: `integration/model`, or the two as keys."""

    integration: Text
    model: Text

    @model_validator(mode="before")
    @classmethod
    def _split(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        integration, slash, model = data.partition("/")
        if not slash:
            raise ValueError("expected integration/model, such as gpu/qwen3")
        return {"integration": integration, "model": model}

    @property
    def name(self) -> str:
        return f"{self.integration.lower()}/{self.model}"


class RouteSettings(Section):
    """A pool of models and the way to choose among them."""

    strategy: Choice[str] = "balanced"
    models: Annotated[Many[ModelReference], Field(min_length=1)]
    quota: Quota = Field(default_factory=Quota)
    tenant_quota: Quota = Field(default_factory=Quota)
    semantic: Semantic | None = None
    bandit: Bandit | None = None
    fugu: FuguSettings | None = None
    shadow: ShadowSettings | None = None

    @model_validator(mode="after")
    def _fit_learning_to_the_strategy(self) -> Self:
        check_learning(self.strategy, [m.name for m in self.models], self.semantic, self.bandit)
        return self


class Execution(Section):
    """Deadlines, retries and cooldowns. Durations are seconds, or text such as `200ms`.

    Passed to a call, the fields that it sets replace the router's own:

        router.chat("Hi", execution=Execution(attempt_timeout=5, wait_for_quota=True))
    """

    timeout: Duration = 3600
    attempt_timeout: Duration = 600
    connect_timeout: Duration = 5
    first_token_timeout: Duration | None = None
    stream_idle_timeout: Duration = 600
    release_timeout: Duration = 1
    max_retries: Annotated[int, Field(ge=0)] = 1
    retry_delay: Delay = 0.2
    failure_threshold: Count = 3
    cooldown: Delay = 60
    wait_for_quota: bool = False
    max_response_bytes: Count = 128 * 2**20


class LocalState(Section):
    """The bounds on what one process remembers."""

    max_quota_partitions: Count = 10_000
    quota_idle_timeout: Annotated[Duration, Field(ge=60)] = 120
    max_sessions: Count = 100_000
    max_session_bytes: Count = 128 * 2**20
    max_window_bytes: Count = 128 * 2**20


class RedisState(Section):
    """The Redis that several processes share."""

    uri: SecretStr | None = None
    key_prefix: Text = "llmrix:model:router"
    lease_ttl: Duration = 120
    quota_window: Duration = 60


class State(Section):
    """Where health, quotas, pins and chains are kept."""

    mode: Choice[Literal["local", "redis"]] = "local"
    session_key: SecretStr | None = None
    session_ttl: Duration = 3600
    local: LocalState = Field(default_factory=LocalState)
    redis: RedisState = Field(default_factory=RedisState)

    @model_validator(mode="after")
    def _require_uri(self) -> Self:
        if self.mode == "redis" and self.redis.uri is None:
            raise ValueError("mode 'redis' needs redis.uri, such as redis://localhost:6379/0")
        return self


class Observability(Section):
    """What metrics and traces say."""

    enabled: bool = True
    metrics_enabled: bool = True
    tracing_enabled: bool = True
    context_propagation_enabled: bool = True
    include_candidate_id: bool = True
    include_cost: bool = True
    include_routing_reason: bool = False
    include_prompts: bool = False
    prompt_max_chars: Count = 1024
    prompt_routes: Many[str] = ()


class Config(Section):
    """A whole router."""

    enabled: bool = True
    fail_fast: bool = True
    default_route: Text = "general"
    integrations: Annotated[dict[str, Integration], Field(min_length=1)]
    routes: Annotated[dict[str, RouteSettings], Field(min_length=1)]
    execution: Execution = Field(default_factory=Execution)
    state: State = Field(default_factory=State)
    observability: Observability = Field(default_factory=Observability)
    http: Http = Field(default_factory=Http)
