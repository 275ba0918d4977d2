"""What a provider becomes for OpenAI's reasoning models, wherever they are hosted.

They refuse `max_tokens`, and any temperature while they reason. `ChatOpenAI` and `OpenAILike` hide
that, so programs written for those set both.
"""

import re
from dataclasses import replace
from typing import Any

from llmrix_core.providers.provider import Provider

_HOSTS = ("openai", "openai-compatible")
_NAME = re.compile(r"(o[134]|gpt-[56](\.\d+)?)(-|$)", re.IGNORECASE)


def fitted_to(model: str, provider: Provider) -> Provider:
    if provider.name not in _HOSTS or not _NAME.match(model):
        return provider

    def adapt(body: dict[str, Any]) -> None:
        effort = body.get("reasoning_effort")
        if isinstance(reasoning := body.get("reasoning"), dict):
            effort = effort or reasoning.get("effort")
        if effort != "none" and "chat" not in model:
            body.pop("temperature", None)
        if provider.adapt is not None:
            provider.adapt(body)

    limit_field = provider.token_limit_field or "max_completion_tokens"
    return replace(provider, token_limit_field=limit_field, adapt=adapt)
