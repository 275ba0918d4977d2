"""The configuration that `model=` and `base_url=` stand for."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from llmrix_core.errors import ConfigurationError
from llmrix_core.types.capabilities import MODALITIES, TRAITS

_KEY_OF_AN_ARGUMENT = r"(?m)^integrations\.[^:]*?\.(provider|base-url|api-key|headers)\b"


@contextmanager
def naming_arguments() -> Iterator[None]:
    """Make a mistake name the argument that was given, not a key in a file that nobody wrote."""
    try:
        yield
    except ConfigurationError as error:
        error.message = re.sub(_KEY_OF_AN_ARGUMENT, lambda m: m[1].replace("-", "_"), error.message)
        error.args = (error.message,)
        raise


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
