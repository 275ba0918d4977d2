"""What the LLM, the embedding model and the reranker share: a router, and how to call it."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from inspect import signature
from typing import Any, ClassVar

from pydantic import ConfigDict, Field, InstanceOf

from llmrix_core import (
    ConfigurationError,
    Execution,
    InferenceAffinityModel,
    InvalidRequestError,
    Router,
    RoutingHints,
    as_router,
)
from llmrix_core.config.waits import execution_for_waits, layered
from llmrix_core.errors import misspelt_name
from llmrix_llamaindex._metadata import RouteFacts, facts_of
from llmrix_llamaindex._portable import Portable

# `OpenAILike` takes these, and they change nothing that it sends in a chat.
_WITHOUT_EFFECT = ("api_version", "reuse_client", "tokenizer")
_SDK_CLIENTS = ("openai_client", "async_openai_client")
_WHOLE_CALL = Execution().timeout


class Routed(Portable):
    """A component that calls a given router, or one of its own over `model` and `base_url`."""

    # A value that fails validation may be a key.
    model_config = ConfigDict(arbitrary_types_allowed=True, hide_input_in_errors=True)

    operation: ClassVar[str]

    router: Router = Field(exclude=True)
    route: str | None = None
    hints: InstanceOf[RoutingHints] | None = Field(default=None, exclude=True, repr=False)
    timeout: float | None = None
    max_retries: int | None = None
    # These two may hold a key.
    default_headers: dict[str, str] | None = Field(default=None, exclude=True, repr=False)
    additional_kwargs: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)
    # The `timeout` and `max_retries` that the router was built with, which no call need repeat.
    built_with: tuple[float | None, int | None] = Field((None, None), exclude=True, repr=False)

    def __init__(
        self,
        model: str | None = None,
        *,
        base_url: str | Sequence[str] | None = None,
        api_base: str | Sequence[str] | None = None,
        provider: str | None = None,
        api_key: str | None = None,
        http_client: Any = None,
        async_http_client: Any = None,
        router: Router | InferenceAffinityModel | None = None,
        **fields: Any,
    ) -> None:
        fields = self._known(fields)
        if base_url is not None and api_base is not None:
            raise ConfigurationError("api_base is another name for base_url; give only one")
        url = api_base if base_url is None else base_url
        waits = fields.get("timeout"), fields.get("max_retries")
        execution = _execution(*waits, _WHOLE_CALL)
        target = model, url, provider, api_key, http_client, async_http_client
        if router is None and model is not None:
            fields["built_with"] = waits
            router = Router.for_model(
                model,
                url,
                provider=provider,
                api_key=api_key,
                operation=self.operation,
                # On the router, so that its releases carry them too.
                headers=fields.pop("default_headers", None),
                execution=execution,
                http_client=http_client,
                http_async_client=async_http_client,
            )
        elif router is None or any(part is not None for part in target):
            raise ConfigurationError(
                "expected either router=, or model= with its base_url=, provider=, api_key=, "
                "http_client= and async_http_client="
            )
        fields["router"] = as_router(router)
        super().__init__(**fields)
        try:
            self._facts()
        except InvalidRequestError as error:
            raise ConfigurationError(f"route: {error.message}") from None

    @property
    def model(self) -> str:
        """The model's name, or the route's if it has several."""
        return self._facts().model_name

    @classmethod
    def _known(cls, fields: dict[str, Any]) -> dict[str, Any]:
        for name in _WITHOUT_EFFECT:
            fields.pop(name, None)
        for name in _SDK_CLIENTS:
            if fields.pop(name, None) is not None:
                raise ConfigurationError(
                    f"{name} cannot be used, since the router makes its own requests. "
                    "Give its URL and key, and any http_client or async_http_client"
                )
        # Ignored, a misspelt URL would send the user's prompts to the provider's default one.
        if unknown := fields.keys() - cls.model_fields.keys():
            known = {*cls.model_fields, *signature(Routed.__init__).parameters} - {"self", "fields"}
            problem = misspelt_name("argument", min(unknown), known)
            raise ConfigurationError(
                f"{cls.__name__}: {problem} A URL goes in base_url, and a "
                "request's own fields go in additional_kwargs"
            )
        for name in ("additional_kwargs", "callback_manager"):
            if fields.get(name) is None:
                fields.pop(name, None)
        return fields

    def _facts(self) -> RouteFacts:
        return facts_of(self.router.routes.resolve(self.route, self.operation), self.operation)

    def _options(self, own: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """A call's keywords: those `given` over `additional_kwargs` over the model's `own`."""
        shared = self.additional_kwargs
        options = {"route": self.route, **own, **shared, **given}
        options["hints"] = options.get("hints") or self.hints
        for name in ("extra_body", "extra_headers"):
            if name in given and shared.get(name):
                options[name] = {**shared[name], **(given[name] or {})}
        if self.default_headers:
            options["extra_headers"] = self.default_headers | (options.get("extra_headers") or {})
        timeout = options.pop("timeout", None)
        if timeout is None:
            timeout = self.timeout
        elif not (isinstance(timeout, int | float) and timeout > 0):
            raise InvalidRequestError(
                f"timeout must be a positive number of seconds, not {timeout!r}"
            )
        if (timeout, self.max_retries) != self.built_with:
            execution = _execution(timeout, self.max_retries, self.router.config.execution.timeout)
            options["execution"] = layered(execution, options.get("execution"))
        return options


@lru_cache(maxsize=64)
def _execution(timeout: float | None, max_retries: int | None, whole_call: float) -> Execution:
    """As in `OpenAILike`, a timeout bounds each wait, and never a stream that keeps flowing."""
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise ConfigurationError(f"timeout must be a positive number of seconds, not {timeout!r}")
    if max_retries is not None and not (isinstance(max_retries, int) and max_retries >= 0):
        raise ConfigurationError(f"max_retries must be 0 or more, not {max_retries!r}")
    return execution_for_waits(whole_call, read=timeout, max_retries=max_retries)
