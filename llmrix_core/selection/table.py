"""All of a router's routes, by name."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from llmrix_core.config.keys import unknown_value
from llmrix_core.config.loading import skipped_if_bad
from llmrix_core.config.schema import Config, RouteSettings
from llmrix_core.errors import ConfigurationError, InvalidRequestError, unknown_name
from llmrix_core.providers.target import Target
from llmrix_core.selection.route import Route
from llmrix_core.selection.strategies import BUILT_IN
from llmrix_core.selection.strategies.base import Strategy
from llmrix_core.types.capabilities import kebab_case

logger = logging.getLogger("llmrix")


class RouteTable(Mapping[str, Route]):
    def __init__(
        self, config: Config, targets: Mapping[str, Target], strategies: Mapping[str, Strategy]
    ) -> None:
        self._strategies = BUILT_IN | {kebab_case(name): s for name, s in strategies.items()}
        self._replicas: dict[str, list[Target]] = {}
        for target in targets.values():
            self._replicas.setdefault(target.name, []).append(target)
        self._routes: dict[str, Route] = {}
        default = config.default_route
        if default not in config.routes:
            problem = unknown_value("route", default, config.routes)
            if "default_route" not in config.model_fields_set:
                choices = ", ".join(map(repr, config.routes))
                problem = f"is required, as no route is named {default!r}. Name one of {choices}"
            raise ConfigurationError(f"default-route: {problem}")
        for name, settings in config.routes.items():
            with skipped_if_bad(f"routes.{name}", fail_fast=config.fail_fast or name == default):
                self._routes[name] = self._build(name, settings, config.fail_fast)
        self._default, self._fail_fast = self._routes[default], config.fail_fast
        self._defaults: dict[str, Route] = {}

    def __getitem__(self, name: str) -> Route:
        return self._routes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._routes)

    def __len__(self) -> int:
        return len(self._routes)

    @contextmanager
    def setting_up(self, route: Route) -> Iterator[None]:
        """Without `fail-fast`, skip a route whose mistake only shows beside the others."""
        fail_fast = self._fail_fast or route is self._default
        with skipped_if_bad(f"routes.{route.name}", fail_fast=fail_fast):
            yield
            return
        del self._routes[route.name]

    def resolve(self, name: str | None, operation: str = "chat") -> Route:
        """With no name: the default route, unless exactly one other route has the operation."""
        if name is not None:
            if name not in self._routes:
                raise InvalidRequestError(unknown_name("route", name, self))
            return self._routes[name]
        if operation not in self._defaults:
            able = [route for route in self._routes.values() if route.offering(operation)]
            self._defaults[operation] = able[0] if len(able) == 1 else self._default
        return self._defaults[operation]

    def _build(self, name: str, settings: RouteSettings, fail_fast: bool) -> Route:
        if (strategy := self._strategies.get(settings.strategy)) is None:
            problem = unknown_value("strategy", settings.strategy, self._strategies)
            raise ConfigurationError(f"strategy: {problem}")
        pool: dict[str, list[Target]] = {}
        for index, reference in enumerate(settings.models):
            # Without fail-fast, a route outlives an integration that was skipped.
            with skipped_if_bad(f"routes.{name}.models[{index}]", fail_fast=fail_fast):
                if reference.name in pool:
                    problem = "is listed twice"
                elif reference.name not in self._replicas:
                    problem = unknown_value("model", reference.name, self._replicas)
                else:
                    pool[reference.name] = self._replicas[reference.name]
                    continue
                raise ConfigurationError(f"routes.{name}.models[{index}]: {problem}")
        if not pool:
            raise ConfigurationError("models: none of them is usable")
        route = Route(name, settings, [t for replicas in pool.values() for t in replicas], strategy)
        if len(route.models("embeddings")) > 1:
            logger.warning(
                "Route %r lists several embedding models. Only %r is used: vectors from two "
                "models cannot share an index",
                name,
                route.embedding_model,
            )
        return route
