"""The two ways to tell one of our classes where to send its calls."""

from collections.abc import Sequence

from pydantic import SecretStr

from llmrix_core import ConfigurationError, InferenceAffinityModel, Router, as_router


def router_for(
    operation: str,
    router: Router | InferenceAffinityModel | None,
    model: str | None,
    base_url: str | Sequence[str] | None,
    provider: str | None,
    api_key: str | SecretStr | None,
) -> Router:
    """The router that was given, or a new one over the model that was named."""
    if router is not None:
        if any(value is not None for value in (model, base_url, provider, api_key)):
            raise ConfigurationError(
                "router= has its own targets; leave out model, base_url, provider and api_key"
            )
        return as_router(router)
    if model is None:
        raise ConfigurationError("pass router=, or model= with base_url=")
    if isinstance(api_key, SecretStr):
        api_key = api_key.get_secret_value()
    return Router.for_model(
        model, base_url, provider=provider, api_key=api_key, operation=operation
    )
