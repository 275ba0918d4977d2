"""The configuration that a gateway's list of models stands for."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import aclosing, closing
from typing import Any

from llmrix_core import errors
from llmrix_core.config.loading import validate
from llmrix_core.config.schema import Config, Execution
from llmrix_core.config.shorthand import one_model_config
from llmrix_core.providers.fleet import Fleet
from llmrix_core.remote.questions import Question
from llmrix_core.runtime.asynchronous import AsyncRuntime
from llmrix_core.runtime.base import Runtime, drive
from llmrix_core.runtime.blocking import BlockingRuntime
from llmrix_core.types.capabilities import FEATURES, MODALITIES, OPERATIONS, TRAITS

logger = logging.getLogger("llmrix")

_NAME = "llmrix"


class Discovery:
    """Takes the arguments of `Router.connect`. `extensions` are those left for the router."""

    def __init__(self, url: str | Sequence[str], settings: Mapping[str, Any]) -> None:
        self.extensions: Any = dict(settings)
        api_key, headers, ca_file, execution = (
            self.extensions.pop(name, None)
            for name in ("api_key", "headers", "ca_file", "execution")
        )
        data = one_model_config("gateway", "chat", _NAME, url, api_key, headers, {})
        self._integration = data["integrations"][_NAME]
        self._integration["ca_file"] = ca_file
        config = validate(Config, data | {"execution": execution})
        self._replicas = Fleet(config, (), {}).targets.values()
        self._execution = _patient(config.execution)

    def config(self) -> Config:
        with closing(BlockingRuntime(self.extensions.get("http_client"))) as runtime:
            return drive(self._config(runtime))

    async def aconfig(self) -> Config:
        async with aclosing(AsyncRuntime(self.extensions.get("http_async_client"))) as runtime:
            return await self._config(runtime)

    async def _config(self, runtime: Runtime) -> Config:
        execution = self._execution
        question = Question("/models", self._read, execution, 2 * execution.connect_timeout)
        try:
            data = await question.put_to_any(runtime, self._replicas)
        except errors.LLMRixError as error:
            urls = {target.id: target.server.base_url for target in self._replicas}
            error.target = urls.get(error.target or "")
            raise
        if data is None:
            raise errors.PermissionDeniedError("the gateway gives this key no routes")
        return validate(Config, data)

    def _read(self, document: Any) -> dict[str, Any] | None:
        routes = {model["id"]: model["llmrix"] for model in document["data"]}
        if not routes:
            return None
        models = [_model(name, about) for name, about in routes.items()]
        return {
            "default_route": _default_route(routes),
            "integrations": {_NAME: self._integration | {"models": models}},
            # Every client tries the gateways in one order, in case they share no state.
            "routes": {
                name: {"strategy": "priority", "models": [{"integration": _NAME, "model": name}]}
                for name in routes
            },
            "execution": self._execution,
        }


def _patient(execution: Execution) -> Execution:
    """One attempt of ours holds all of the gateway's, so unless told, only `timeout` bounds it."""
    unset = {"attempt_timeout", "stream_idle_timeout"} - execution.model_fields_set
    return execution.model_copy(update=dict.fromkeys(unset, execution.timeout))


def _default_route(routes: Mapping[str, Any]) -> str:
    """A router needs its default only for an operation that several routes have."""
    offers = Counter(operation for about in routes.values() for operation in about["operations"])
    shared = {operation for operation, count in offers.items() if count > 1}
    for name, about in routes.items():
        if (shared or {"chat"}).intersection(about["default_for"]):
            return name
    first = max(routes, key=lambda name: "chat" in routes[name]["operations"])
    if shared:
        logger.warning("This key has no default route, so calls that name none go to %r", first)
    return first


def _model(name: str, about: Mapping[str, Any]) -> dict[str, Any]:
    """What holds whichever target answers. It feeds profiles, and never filters a call."""
    targets = [t for t in about["targets"] if "chat" in t["operations"]] or about["targets"]
    common = set.intersection(*(set(target["capabilities"]) for target in targets))
    if any("tools" in target["capabilities"] for target in targets):
        common.add("tools")  # The gateway sends tools only to a target that has them.
    # A provider's default features are allowed, but are no promise.
    is_assumed = {"tools", "structured-output"} <= common and not all(
        target["declares_features"] for target in targets
    )
    windows = filter(None, (target["max_input_tokens"] for target in targets))
    return {
        "name": name,
        "operations": sorted(OPERATIONS.intersection(about["operations"])),
        "features": [] if is_assumed else sorted(FEATURES & common) or ["streaming"],
        "input_modalities": sorted(MODALITIES & common),
        "traits": sorted(TRAITS & common),
        "max_input_tokens": min(windows, default=None),
    }
