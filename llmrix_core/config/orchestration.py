"""The keys of a route's `fugu` and `shadow` blocks."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from llmrix_core.config.fields import Count, Duration, Many, Price, Section, Text
from llmrix_core.types.hints import target_name


def _as_target_name(name: str) -> str:
    if "/" not in name:
        raise ValueError("expected integration/model, such as gpu/qwen3")
    return target_name(name)


ModelName = Annotated[Text, AfterValidator(_as_target_name)]


class FuguSettings(Section):
    """Who plays which role in a Fugu run, and when it ends."""

    worker: ModelName | None = None
    thinker: ModelName | None = None
    verifier: ModelName | None = None
    fallbacks: dict[ModelName, Many[ModelName]] = Field(default_factory=dict)
    accept_token: Text = "ACCEPT"
    max_turns: Annotated[Count, Field(le=100)] = 5
    token_budget: Count | None = None
    max_cost_usd: Price | None = None
    timeout: Duration | None = None
    policy: Text | None = None
    policy_manifest: Path | None = None
    embeddings_route: Text | None = None

    @model_validator(mode="after")
    def _allow_one_policy(self) -> Self:
        if self.policy and self.policy_manifest:
            raise ValueError("give policy or policy-manifest, not both")
        return self


class ShadowSettings(Section):
    """Which models get a copy of a route's chats, and where both answers are kept."""

    models: Annotated[Many[ModelName], Field(min_length=1)]
    file: Path
    sample_rate: Annotated[float, Field(ge=0, le=1)] = 0.1
    max_concurrency: Count = 4
    timeout: Duration = 120
    max_file_bytes: Count = 2**30
