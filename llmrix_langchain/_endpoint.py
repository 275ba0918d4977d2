"""The two ways to tell one of our classes where to send its calls: a router, or a model and URL."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from pydantic import SecretStr

from llmrix_core import ConfigurationError, Credentials, Router, as_router
from llmrix_langchain._deadlines import DEFAULTS, Limits, execution_for, limits_in

ENDPOINT_ARGUMENTS = (
    "base_url",
    "provider",
    "api_key",
    "organization",
    "default_query",
    "http_client",
    "http_async_client",
)


@dataclass(frozen=True, slots=True, repr=False)
class Endpoint:
    """What a router was built from. The key itself is in the router alone."""

    model: str
    limits: Limits
    base_url: str | list[str] | None
    provider: str | None
    organization: str | None
    has_key: bool


@dataclass(frozen=True, slots=True, repr=False)
class _FetchedKey:
    fetch: Callable[[], str]

    def __call__(self, credentials: Credentials) -> dict[str, str]:
        return {"authorization": f"Bearer {self.fetch()}"}


def connect(operation: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Replace the endpoint's arguments among `fields` with a router."""
    given = {name: fields.pop(name) for name in ENDPOINT_ARGUMENTS if name in fields}
    if "router" not in fields:
        if "model_name" not in fields:
            raise ConfigurationError("pass router=, or model= with base_url=")
        return fields | _build(operation, fields, **given)
    # `configurable_fields` makes a model anew from all its fields, its `endpoint` among them.
    named = ["model"] if "model_name" in fields and "endpoint" not in fields else []
    if named or given:
        raise ConfigurationError(
            f"router= has its own targets; leave out {', '.join([*named, *given])}"
        )
    return fields | {"router": as_router(fields["router"])}


def revealed(secret: Any) -> Any:
    return secret.get_secret_value() if isinstance(secret, SecretStr) else secret


def _build(
    operation: str,
    fields: Mapping[str, Any],
    base_url: str | Sequence[str] | None = None,
    provider: str | None = None,
    api_key: str | SecretStr | Callable[[], str] | None = None,
    organization: str | None = None,
    default_query: Mapping[str, Any] | None = None,
    **extensions: Any,
) -> dict[str, Any]:
    urls = _with_query(base_url, default_query)
    endpoint = Endpoint(
        fields["model_name"], limits_in(fields), urls, provider, organization, api_key is not None
    )
    if urls is None and provider in (None, "openai") and not organization:
        organization = os.environ.get("OPENAI_ORG_ID") or os.environ.get("OPENAI_ORGANIZATION")
    headers = {"OpenAI-Organization": organization} if organization else {}
    headers |= {name: revealed(value) for name, value in fields.get("default_headers", {}).items()}
    if inspect.iscoroutinefunction(api_key):
        raise ConfigurationError("api_key cannot be an async function; pass a plain one")
    if callable(api_key):
        extensions["authenticators"], api_key = {"bearer": _FetchedKey(api_key)}, "fetched"
    router = Router.for_model(
        endpoint.model,
        urls,
        provider=provider,
        api_key=revealed(api_key),
        operation=operation,
        headers=headers,
        execution=execution_for(endpoint.limits, DEFAULTS),
        **extensions,
    )
    return {"router": router, "endpoint": endpoint}


def _with_query(
    base_url: str | Sequence[str] | None, query: Mapping[str, Any] | None
) -> str | list[str] | None:
    if base_url is None:
        if query:
            raise ConfigurationError("default_query needs base_url=")
        return None
    is_list = isinstance(base_url, list | tuple)
    urls = list(map(str, base_url if is_list else [base_url]))
    if query:
        urls = [f"{url}{'&' if '?' in url else '?'}{urlencode(query, doseq=True)}" for url in urls]
    return urls if is_list else urls[0]
