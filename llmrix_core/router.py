"""The router: how it is built, watched and closed. Its calls are in `llmrix_core.calls`."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from llmrix_core.calls.media import MediaCalls
from llmrix_core.calls.text import TextCalls
from llmrix_core.config.loading import load_config, validate
from llmrix_core.config.schema import Config, Execution
from llmrix_core.config.shorthand import naming_arguments, one_model_config
from llmrix_core.engine.operation import Engine
from llmrix_core.errors import ConfigurationError
from llmrix_core.events import EventBus, Listener
from llmrix_core.kvcache.foreign import RouterCacheManager
from llmrix_core.kvcache.releasers import TargetReleaser
from llmrix_core.kvcache.tracker import Tracker
from llmrix_core.learning.calls import Classifier, LearningCalls
from llmrix_core.observability.health import Health, check_health
from llmrix_core.observability.metrics import Metrics
from llmrix_core.observability.observer import observe
from llmrix_core.observability.prompts import PromptCapture
from llmrix_core.observability.stats import TargetStats, stats_of
from llmrix_core.orchestration.conductor import Conductor
from llmrix_core.orchestration.policies import FuguPolicy
from llmrix_core.providers.auth import Authenticator
from llmrix_core.providers.catalog import from_environment
from llmrix_core.providers.fleet import Fleet
from llmrix_core.providers.provider import Provider
from llmrix_core.runtime.asynchronous import AsyncRuntime
from llmrix_core.runtime.base import Runtime, drive
from llmrix_core.runtime.blocking import BlockingRuntime
from llmrix_core.selection.strategies.base import Strategy
from llmrix_core.selection.table import RouteTable
from llmrix_core.state import open_store
from llmrix_core.state.memory import MemoryStore
from llmrix_core.types.releases import Release


class Extensions(TypedDict, total=False):
    """What a router takes besides its configuration: the parts that are code."""

    providers: Sequence[Provider]
    authenticators: Mapping[str, Authenticator]
    strategies: Mapping[str, Strategy]
    classifiers: Mapping[str, Classifier]
    http_client: Any
    http_async_client: Any
    tracer_provider: Any
    prompt_sanitiser: Callable[[str], str]
    fugu_policies: Mapping[str, FuguPolicy]


class Connection(Extensions, total=False):
    """What `Router.connect` takes besides a URL."""

    api_key: str | None
    headers: Mapping[str, str] | None
    ca_file: str | os.PathLike[str] | None
    execution: Execution | None


class Router(TextCalls, MediaCalls, LearningCalls):
    """Sends each call to a healthy, capable and affordable target.

        with Router.from_file("llmrix.yaml") as router:
            reply = router.chat("Hello", session_id="t1")
            print(reply.text, reply.target, reply.cost_usd)

    Every call takes these keywords. Any other goes into the request's body as it is.

    - `route`: the route's name, if not the default one.
    - `hints`: `RoutingHints`, which also carry the tenant.
    - `timeout`: seconds for the whole call. `execution`: any other deadline or retry setting.
    - `extra_headers`, and `extra_body` for fields whose names are taken here.

    One router serves any number of threads and event loops. A copy is the router itself, so that
    quotas and health stay shared. A pickle holds its configuration, keys included.
    """

    def __init__(self, config: Config, **extensions: Unpack[Extensions]) -> None:
        if unknown := extensions.keys() - Extensions.__optional_keys__:
            raise TypeError(f"Router got an unexpected keyword argument {min(unknown)!r}")
        if not config.enabled:
            raise ConfigurationError("enabled: is false, so this configuration makes no router")
        self.config, self._extensions = config, extensions
        prompts = PromptCapture(config, extensions.get("prompt_sanitiser"))
        self._fleet = Fleet(
            config, extensions.get("providers", ()), extensions.get("authenticators", {})
        )
        self.targets = self._fleet.targets
        self.routes = RouteTable(config, self.targets, extensions.get("strategies", {}))
        self._blocking = BlockingRuntime(extensions.get("http_client"))
        self._async = AsyncRuntime(extensions.get("http_async_client"))

        bus, store = EventBus(), open_store(config.state, self.targets)
        releaser = TargetReleaser(self.targets)
        tracker = Tracker(store, releaser, bus, config.state)
        self._engine = Engine(
            self.targets, store, tracker, bus, config.execution, prompts, self._blocking
        )
        self._start_learning(extensions.get("classifiers", {}))
        policies = extensions.get("fugu_policies", {})
        self._conductor = Conductor(self._engine, self.routes, policies, self._blocking)
        tracer_provider = extensions.get("tracer_provider")
        self._tallies = observe(bus, self.targets, config.observability, tracer_provider)
        self.metrics = Metrics(self._tallies, self.routes, store, config.observability)
        untagged = Tracker(MemoryStore(config.state, ()), releaser, bus, config.state)
        runtimes, timeout = (self._blocking, self._async), config.execution.release_timeout
        self.cache = RouterCacheManager(
            tracker, untagged, releaser, bus, runtimes, timeout, self.targets
        )
        if any(target.relay for target in self.targets.values()):
            from llmrix_core.remote.gateways import Gateways

            self._gateways = Gateways(self._engine, self.routes)
            self.cache.end_at_gateways = self._gateways.end_session

    @classmethod
    def from_dict(cls, config: Mapping[str, Any], **extensions: Unpack[Extensions]) -> Self:
        """Build a router from the same keys as a file has."""
        return cls(load_config(config), **extensions)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **extensions: Unpack[Extensions]) -> Self:
        """Build a router from a YAML or JSON file."""
        from llmrix_core.config.files import read_file

        try:
            return cls.from_dict(read_file(Path(path)), **extensions)
        except ConfigurationError as error:
            raise ConfigurationError(f"{path}: {error.message}") from None

    @classmethod
    def for_model(
        cls,
        model: str,
        base_url: str | Sequence[str] | None = None,
        *,
        provider: str | None = None,
        api_key: str | None = None,
        operation: str = "chat",
        headers: Mapping[str, str] | None = None,
        settings: Mapping[str, Any] | None = None,
        execution: Execution | None = None,
        **extensions: Unpack[Extensions],
    ) -> Self:
        """Build a router over one model, on one URL or a list of replicas.

        `settings` are further keys of the model, such as `max_input_tokens`. With no `base_url`,
        the provider's usual environment variables apply, and the provider defaults to `openai`.
        """
        if base_url is None:
            provider = provider or "openai"
            base_url, api_key = from_environment(provider, api_key)
        data = one_model_config(
            model,
            operation,
            provider or "openai-compatible",
            base_url,
            api_key,
            headers,
            settings or {},
        )
        with naming_arguments():
            return cls(validate(Config, data | {"execution": execution}), **extensions)

    @classmethod
    def connect(cls, url: str | Sequence[str], **settings: Unpack[Connection]) -> Self:
        """Build a router over the routes of a gateway, or of a list of its replicas.

            router = Router.connect("https://llm.example.com", api_key=key)

        It asks for the key's routes now, and raises if no gateway answers or takes the key.
        """
        from llmrix_core.remote.discovery import Discovery

        gateway = Discovery(url, settings)
        return cls(gateway.config(), **gateway.extensions)

    @classmethod
    async def aconnect(cls, url: str | Sequence[str], **settings: Unpack[Connection]) -> Self:
        """The async twin of `connect`."""
        from llmrix_core.remote.discovery import Discovery

        gateway = Discovery(url, settings)
        return cls(await gateway.aconfig(), **gateway.extensions)

    def end_session(self, session_id: str, *, tenant: str | None = None) -> list[Release]:
        """Release a conversation's cache, and forget its pins."""
        return self.cache.end_session(session_id, tenant=tenant)

    async def aend_session(self, session_id: str, *, tenant: str | None = None) -> list[Release]:
        """The async twin of `end_session`."""
        return await self.cache.aend_session(session_id, tenant=tenant)

    def health(self) -> Health:
        """Say which targets and routes could take a call now. It changes no state."""
        return drive(self._health(self._blocking))

    async def ahealth(self) -> Health:
        """The async twin of `health`."""
        return await self._health(self._async)

    def stats(self) -> dict[str, TargetStats]:
        """Each target's hit rate, cost and releases in this process, by its id."""
        return stats_of(self._tallies)

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Call `listener` with each event, and return the function that stops it."""
        return self._engine.bus.subscribe(listener)

    def close(self) -> None:
        """Close the connections, and stop any embedded engines."""
        self._conductor.close()
        self._blocking.close()
        self._async.close()
        self._engine.store.close()
        if self._bandits is not None:
            self._bandits.store.close()
        self._fleet.close()

    async def aclose(self) -> None:
        """The async twin of `close`."""
        await self._conductor.aclose()
        await self._async.aclose()
        await self._engine.store.aclose()
        if self._bandits is not None:
            await self._bandits.store.aclose()
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"Router(routes={list(self.routes)})"

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getstate__(self) -> tuple[Config, Extensions]:
        return self.config, self._extensions

    def __setstate__(self, state: tuple[Config, Extensions]) -> None:
        Router.__init__(self, state[0], **state[1])

    async def _health(self, runtime: Runtime) -> Health:
        own = await check_health(runtime, self._engine.store, self.routes)
        return await self._gateways.health(runtime, own) if self._gateways else own
