"""The configuration that `model=` and `base_url=` stand for."""

from collections.abc import Mapping, Sequence
from typing import Any

from llmrix_core.types.capabilities import MODALITIES, TRAITS


def one_model_config(
    model: str,
    operation: str,
    provider: str,
    base_url: str | Sequence[str] | None,
    api_key: str | None,
    headers: Mapping[str, str] | None,
    settings: Mapping[str, Any],
) -> dict[str, Any]:
    """Every modality and trait is allowed: with one model, the server is the one to refuse."""
    name = provider.lower().replace("/", "-")
    entry = {
        "name": model,
        "operations": [operation],
        "input_modalities": sorted(MODALITIES),
        "traits": sorted(TRAITS),
        **settings,
    }
    integration = {
        "provider": provider,
        "base_url": base_url,
        "api_key": api_key,
        "headers": headers,
        "models": [entry],
    }
    return {
        "integrations": {name: integration},
        "routes": {"general": {"models": [{"integration": name, "model": model}]}},
    }
