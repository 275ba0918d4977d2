"""What a provider becomes under `api-mode: responses`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from llmrix_core.errors import ConfigurationError
from llmrix_core.providers.provider import Provider
from llmrix_core.wire.responses_request import CHAT_ONLY, rewrite

# Chat parameters that a server's own Responses API takes, though OpenAI's does not.
_ALSO_TAKEN = {
    "vllm": {"stop", "seed", "frequency_penalty", "presence_penalty", "logit_bias"},
    "sglang": {"stop", "frequency_penalty", "presence_penalty"},
}


def over_responses(provider: Provider) -> Provider:
    if provider.is_gateway:
        raise ConfigurationError("api-mode: a gateway chooses it for each upstream; leave it out")
    if provider.dialect.keeps_windows:
        raise ConfigurationError(
            f"api-mode: {provider.name} finds the cache to release from a chat's messages, so it "
            "needs chat-completions"
        )
    lacking = sorted(CHAT_ONLY.keys() - _ALSO_TAKEN.get(provider.name, set()))

    def adapt(body: dict[str, Any]) -> None:
        if provider.adapt is not None:
            provider.adapt(body)
        rewrite(body, returns_plain_reasoning=provider.reasoning_field is not None)

    def cannot_honour(params: Mapping[str, Any]) -> str | None:
        for name in lacking:
            if params.get(name) not in (None, CHAT_ONLY[name]):
                return f"responses-api-lacks-{name.replace('_', '-')}"
        return provider.cannot_honour(params) if provider.cannot_honour else None

    return replace(
        provider,
        token_limit_field="max_output_tokens",
        reasoning_details=True,
        adapt=adapt,
        cannot_honour=cannot_honour,
    )
