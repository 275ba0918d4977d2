"""What the chat model, the embeddings and the reranker have in common."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, NonNegativeInt, SecretStr

from llmrix_core import Execution, Route, Router, RoutingHints, Target
from llmrix_core.config.waits import layered
from llmrix_langchain._arguments import read_arguments
from llmrix_langchain._deadlines import DEFAULTS, Timeout, execution_for, limits_in
from llmrix_langchain._endpoint import Endpoint, revealed
from llmrix_langchain._origin import Origin


class Routed(BaseModel):
    """The settings of calls to one route, and the way that a call's own go over them."""

    # A value that fails validation may be a key.
    model_config = ConfigDict(arbitrary_types_allowed=True, hide_input_in_errors=True)

    _operation: ClassVar[str]

    router: Router = Field(exclude=True)
    route: str | None = None
    model_name: str | None = None
    hints: InstanceOf[RoutingHints] | None = Field(default=None, exclude=True, repr=False)
    execution: Execution | None = None
    timeout: Timeout | None = None
    max_retries: NonNegativeInt | None = None
    default_headers: dict[str, SecretStr] | None = Field(default=None, exclude=True, repr=False)
    extra_body: dict[str, Any] | None = None
    model_kwargs: dict[str, Any] = Field(default_factory=dict)
    endpoint: InstanceOf[Endpoint] | None = Field(default=None, exclude=True, repr=False)

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**read_arguments(self._operation, type(self).model_fields, arguments))
        self._targets()

    @property
    def model(self) -> str:
        """The model's name, or the names of the route's models joined by commas."""
        return self.model_name or ",".join(self._route().models(self._operation))

    @property
    def base_url(self) -> str | list[str]:
        """The URL of the route's server, or a list where it has several."""
        urls = list({target.server.base_url: None for target in self._targets()})
        return urls[0] if len(urls) == 1 else urls

    def _route(self, name: str | None = None) -> Route:
        return self.router.routes.resolve(name or self.route, self._operation)

    def _targets(self, route: str | None = None) -> list[Target]:
        return self._route(route).offering(self._operation)

    def _options(self, given: Mapping[str, Any], origin: Origin) -> dict[str, Any]:
        """The keywords of the router's call."""
        options = {"route": self.route, **given}
        endpoint = self.endpoint
        if self.model_name and (endpoint is None or self.model_name != endpoint.model):
            options.setdefault("model", self.model_name)  # A copy that was given another name.
        if self.extra_body:
            options["extra_body"] = {**self.extra_body, **(options.get("extra_body") or {})}
        # A router of our own making has the headers, so that its releases carry them too.
        if self.default_headers and endpoint is None:
            headers = {name: revealed(value) for name, value in self.default_headers.items()}
            options["extra_headers"] = {**headers, **(options.get("extra_headers") or {})}
        options["hints"] = self._hints(options.get("hints"), origin)
        execution = self._own_execution()
        if (timeout := options.pop("timeout", None)) is not None:
            limits = timeout, None, None, None
            execution = layered(execution, execution_for(limits, self.router.config.execution))
        options["execution"] = layered(execution, options.get("execution"))
        return options

    def _hints(self, given: Any, origin: Origin) -> Any:
        hints = given or self.hints
        if hints is not None and (not isinstance(hints, RoutingHints) or hints.tenant):
            return hints
        if (tenant := self._own_tenant() or origin.sure_tenant()) is None:
            return hints
        return replace(hints, tenant=tenant) if hints else RoutingHints(tenant=tenant)

    def _own_tenant(self) -> str | None:
        return self.hints.tenant if self.hints else None

    def _own_execution(self) -> Execution | None:
        """The deadlines and retries of this object that its router does not have already."""
        limits = limits_in(vars(self))
        if self.endpoint is None:
            return execution_for(limits, self.router.config.execution)
        if limits == self.endpoint.limits:
            return None
        # A copy with limits of its own, over a router that was built with the original's.
        return layered(DEFAULTS, execution_for(limits, DEFAULTS))
