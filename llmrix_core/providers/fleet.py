"""Makes a configuration's integrations into targets."""

import logging
import weakref
from collections.abc import Iterable, Mapping
from typing import Annotated

from pydantic import Field

from llmrix_core.config.fields import Count, Section
from llmrix_core.config.keys import unknown_value
from llmrix_core.config.loading import skipped_if_bad, validate
from llmrix_core.config.schema import Config, Integration, Model
from llmrix_core.errors import ConfigurationError
from llmrix_core.local import LocalEngine
from llmrix_core.providers.auth import KEY_HEADERS, Authenticator
from llmrix_core.providers.catalog import BUILT_IN, provider_key
from llmrix_core.providers.provider import Provider
from llmrix_core.providers.server import Server
from llmrix_core.providers.target import Target
from llmrix_core.runtime.network import tls_context
from llmrix_core.types.capabilities import kebab_case

logger = logging.getLogger("llmrix")


class _LocalOptions(Section):
    replicas: Annotated[Count, Field(le=64)] = 1
    max_cache_bytes: Annotated[int, Field(ge=0)] = 512 * 2**20


class Fleet:
    """All of a router's targets, and the embedded engines that it started for them."""

    def __init__(
        self,
        config: Config,
        providers: Iterable[Provider],
        authenticators: Mapping[str, Authenticator],
    ) -> None:
        self._providers = {provider_key(p.name): p for p in (*BUILT_IN, *providers)}
        self._authenticators = {kebab_case(name): a for name, a in authenticators.items()}
        self._session_key = key.get_secret_value() if (key := config.state.session_key) else None
        self._has_one_integration = len(config.integrations) == 1
        self._engines: list[LocalEngine] = []
        self.close = weakref.finalize(self, _stop_all, self._engines)
        self.targets: dict[str, Target] = {}
        seen: set[str] = set()
        for name, integration in config.integrations.items():
            with skipped_if_bad(f"integrations.{name}", fail_fast=config.fail_fast):
                if name.lower() in seen or "/" in name:
                    raise ConfigurationError(
                        f"integrations.{name}: expected a name without '/' that differs "
                        "from the others by more than case"
                    )
                seen.add(name.lower())
                self.targets |= {t.id: t for t in self._targets_of(name.lower(), integration)}

    def _targets_of(self, name: str, integration: Integration) -> list[Target]:
        provider = self._providers.get(provider_key(integration.provider))
        if provider is None:
            known = (provider.name for provider in self._providers.values())
            raise ConfigurationError(
                f"provider: {unknown_value('provider', integration.provider, known)}"
            )
        if integration.api_mode == "responses":
            from llmrix_core.providers.responses import over_responses

            provider = over_responses(provider)
        for index, model in enumerate(integration.models):
            _check_capabilities(index, model, provider)
        if provider.name != "openrouter" and (integration.site_url or integration.app_name):
            logger.warning(
                "integrations.%s: site-url and app-name are for openrouter only, and are not sent",
                name,
            )
            integration = integration.model_copy(update={"site_url": None, "app_name": None})
        servers, relay = self._servers_of(integration, provider), None
        if provider.is_gateway:
            from llmrix_core.providers.relay import Relay

            relay = Relay(is_alone=self._has_one_integration)
        numbers = range(1, len(servers) + 1) if len(servers) > 1 else [None]
        return [
            Target(f"{name}/{model.name}", number, model, provider, server, integration, relay)
            for model in integration.models
            for number, server in zip(numbers, servers, strict=True)
        ]

    def _servers_of(self, integration: Integration, provider: Provider) -> list[Server]:
        authenticator = self._authenticators.get(integration.authenticator)
        if authenticator is None and integration.authenticator not in KEY_HEADERS:
            known = KEY_HEADERS.keys() | self._authenticators.keys()
            problem = unknown_value("authenticator", integration.authenticator, known)
            raise ConfigurationError(f"authenticator: {problem}")
        if integration.ca_file:
            tls_context(integration.ca_file)

        api_key = integration.api_key.get_secret_value()
        endpoints = [(url, api_key) for url in integration.base_url or [provider.base_url] if url]
        if not endpoints and provider.name == "local":
            endpoints = [(engine.url, engine.api_key) for engine in self._start(integration)]
        if not endpoints:
            raise ConfigurationError(
                f"base-url: is required for {provider.name}, such as http://localhost:8000/v1"
            )
        servers = [
            Server(url, key, provider, integration, authenticator, self._session_key)
            for url, key in endpoints
        ]
        if len({server.base_url for server in servers}) < len(servers):
            raise ConfigurationError("base-url: the same replica is listed twice")
        return servers

    def _start(self, integration: Integration) -> list[LocalEngine]:
        options = validate(_LocalOptions, integration.options, "options")
        chat, embeddings, rerank = (
            [model.name for model in integration.models if operation in model.operations]
            for operation in ("chat", "embeddings", "rerank")
        )
        engines = [
            LocalEngine(
                chat=chat,
                embeddings=embeddings,
                rerank=rerank,
                max_cache_bytes=options.max_cache_bytes,
            ).start()
            for _ in range(options.replicas)
        ]
        self._engines += engines
        return engines


def _check_capabilities(index: int, model: Model, provider: Provider) -> None:
    for key, wanted, offered in (
        ("operations", model.operations, provider.operations),
        ("features", model.features, provider.features),
    ):
        if lacking := set(wanted) - offered:
            raise ConfigurationError(
                f"models[{index}].{key}: {provider.name} has no {min(lacking)!r}. "
                f"Expected one of: {', '.join(sorted(offered))}"
            )


def _stop_all(engines: list[LocalEngine]) -> None:
    for engine in engines:
        engine.stop()
