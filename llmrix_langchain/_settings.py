"""The chat model's settings: as a request's fields, in a trace, in a cache key and in a dump."""

import json
from hashlib import sha256
from typing import Any, ClassVar

from langchain_core.language_models import LangSmithParams
from langchain_core.messages import BaseMessage
from pydantic import NonNegativeFloat, PositiveInt

from llmrix_core import ConfigurationError, UnsupportedRequestError
from llmrix_langchain._content import PROVIDER
from llmrix_langchain._formats import response_format
from llmrix_langchain._messages import to_wire
from llmrix_langchain._origin import Origin, origin_of
from llmrix_langchain._origin_aware import (
    NOT_IN_CACHE_KEY,
    NOT_TRACED,
    ORIGIN,
    OriginAwareChatModel,
    without,
)
from llmrix_langchain._routed import Routed

_LIMITS = frozenset({"max_tokens", "max_completion_tokens"})
_BODY_FIELDS = (
    *("temperature", "top_p", "max_tokens", "max_completion_tokens", "stop", "seed", "n"),
    *("presence_penalty", "frequency_penalty", "logprobs", "top_logprobs", "logit_bias"),
    *("reasoning_effort", "verbosity", "service_tier", "store", "prompt_cache_options"),
)
# In the body these would be ignored, or their answer would be lost.
_REFUSED_IN_A_CALL = {
    "functions": "use bind_tools",
    "function_call": "use bind_tools with tool_choice=",
    "extra_query": "give the model default_query=",
    "previous_response_id": "it belongs to the Responses API",
}
# What a dump refers to by name in place of holding.
_SECRETS = {
    name: f"LLMRIX_{name.upper()}"
    for name in ("router", "api_key", "base_url", "default_headers", "hints")
}


class ChatSettings(Routed, OriginAwareChatModel):
    """Everything about `ChatLLMRix` but its calls."""

    _operation: ClassVar[str] = "chat"

    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    stop: list[str] | str | None = None
    seed: int | None = None
    n: PositiveInt | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = None
    logit_bias: dict[int | str, int | float] | None = None
    reasoning_effort: str | None = None
    verbosity: str | None = None
    service_tier: str | None = None
    store: bool | None = None
    prompt_cache_options: dict[str, Any] | None = None
    streaming: bool | None = None
    stream_usage: bool | None = None
    stream_chunk_timeout: NonNegativeFloat | None = None
    disabled_params: dict[str, list[Any] | None] | None = None

    def _body(self, stop: list[str] | None, kwargs: dict[str, Any]) -> dict[str, Any]:
        """A call's keywords over the model's settings."""
        values = vars(self)
        body = {name: values[name] for name in _BODY_FIELDS if values[name] is not None}
        body |= self.model_kwargs
        if not _LIMITS.isdisjoint(kwargs):
            body = without(body, _LIMITS)
        body |= kwargs
        stop = body.pop("stop", None) if stop is None else stop
        return body | {"stop": stop or None}

    def _request(
        self, messages: list[BaseMessage], body: dict[str, Any], origin: Origin, *, streams: bool
    ) -> dict[str, Any]:
        """The arguments of the router's call."""
        call = self._options(body, origin)
        for name in _REFUSED_IN_A_CALL.keys() & call.keys():
            raise UnsupportedRequestError(f"{name} is not supported: {_REFUSED_IN_A_CALL[name]}")
        call["messages"] = to_wire(messages)
        call.pop("stream", None)
        wants_usage = call.pop("stream_usage", self.stream_usage)
        if not streams:
            call.pop("stream_options", None)
        elif wants_usage is False and "stream_options" not in call:
            call["extra_body"] = {"stream_options": None, **(call.get("extra_body") or {})}
        if isinstance(schema := call.get("response_format"), type):
            call["response_format"] = response_format(schema)
        if bias := call.get("logit_bias"):
            call["logit_bias"] = {str(token): value for token, value in bias.items()}
        if call.get("session_id") is None:
            call["session_id"] = origin.session_id
        if call["session_id"] is not None and call.get("chain") is None:
            call["chain"] = origin.lane(messages)
        return call

    def _streaming_disabled(self, **kwargs: Any) -> bool:
        # A stream carries one answer, and a graph streams whatever it can.
        return (kwargs.get("n", self.n) or 1) > 1 or super()._streaming_disabled(**kwargs)

    @property
    def _llm_type(self) -> str:
        return PROVIDER

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return self._get_invocation_params()

    def _get_invocation_params(
        self, stop: list[str] | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        named = {"model": self.model, "route": self.route, "extra_body": self.extra_body}
        return {**named, "_type": PROVIDER, **self._body(stop, without(kwargs, NOT_TRACED))}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        if limit := kwargs.get("max_completion_tokens", self.max_completion_tokens):
            kwargs.setdefault("max_tokens", limit)
        stops = [self.stop] if isinstance(self.stop, str) else self.stop
        params = super()._get_ls_params(stop or stops, **{"model": self.model, **kwargs})
        # The summariser trusts a reply's token counts only if this is its `model_provider`.
        params["ls_provider"] = PROVIDER
        return params

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        # Not from the dump: that names no targets, and a copy of the model inherits it stale.
        body = self._body(stop, without(kwargs, NOT_IN_CACHE_KEY))
        call = self._options(body, kwargs.get(ORIGIN) or origin_of())
        call["targets"] = [
            (t.server.base_url, t.model.name, t.model.parameters, t.model.extensions)
            for t in self._targets(call["route"])
        ]
        # A header may choose the deployment or the account that answers.
        call["headers"] = {k: v.get_secret_value() for k, v in (self.default_headers or {}).items()}
        if isinstance(schema := call.get("response_format"), type):
            call["response_format"] = response_format(schema)
        # Hashed, since a cache stores its keys, and headers and tenants are part of this one.
        described = repr((self.output_version, sorted(without(call, NOT_IN_CACHE_KEY).items())))
        return f"{PROVIDER}:{self.model}:{sha256(described.encode()).hexdigest()}"

    @classmethod
    def is_lc_serializable(cls) -> bool:
        """`dumps` gives the settings, and refers to each secret by name."""
        return True

    @property
    def lc_attributes(self) -> dict[str, Any]:
        """What a dump holds besides the fields. It masks those that `lc_secrets` names."""
        given: dict[str, Any] = {"default_headers": self.default_headers, "hints": self.hints}
        if self.execution is not None:
            given["execution"] = self.execution.model_dump(exclude_unset=True)
        if (endpoint := self.endpoint) is None:
            given["router"] = self.router
        else:
            given |= {"base_url": endpoint.base_url, "provider": endpoint.provider}
            given |= {"organization": endpoint.organization, "api_key": endpoint.has_key or None}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def lc_secrets(self) -> dict[str, str]:
        """The names that `load` looks up in its `secrets_map`."""
        given = self.lc_attributes
        # A URL is a secret only if it has a query, which may hold a key.
        if "?" not in str(given.get("base_url")):
            given.pop("base_url", None)
        return {name: secret for name, secret in _SECRETS.items() if name in given}

    @classmethod
    def _lc_load_kwargs(cls, kwargs: dict[str, Any]) -> dict[str, Any]:
        if missing := [secret for name, secret in _SECRETS.items() if kwargs.get(name, 0) is None]:
            raise ConfigurationError(f"load needs secrets_map= to hold {', '.join(missing)}")
        if isinstance(headers := kwargs.get("default_headers"), str):  # From the environment.
            return kwargs | {"default_headers": json.loads(headers)}
        return kwargs
