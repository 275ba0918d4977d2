"""The routed LLM."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    ChatResponseAsyncGen,
    ChatResponseGen,
    CompletionResponse,
    CompletionResponseAsyncGen,
    CompletionResponseGen,
    LLMMetadata,
)
from llama_index.core.llms.callbacks import llm_chat_callback, llm_completion_callback
from pydantic import Field, InstanceOf

from llmrix_core import (
    ConfigurationError,
    InferenceAffinityModel,
    InvalidRequestError,
    Release,
    Router,
    RoutingHints,
    as_router,
)
from llmrix_llamaindex._messages import to_wire
from llmrix_llamaindex._metadata import RouteFacts, facts_of
from llmrix_llamaindex._responses import (
    GrowingChat,
    GrowingCompletion,
    chat_response,
    completion_response,
)
from llmrix_llamaindex._session import COMPLETIONS, scoped_session
from llmrix_llamaindex._streams import areported, reported
from llmrix_llamaindex._tools import ToolCalling


class LLMRix(ToolCalling):
    """An LLM that routes each call, and keeps a conversation on the replica with its KV cache.

        llm = LLMRix(model="qwen3", base_url=["http://gpu-a:8000/v1", "http://gpu-b:8000/v1"],
                     provider="vllm", context_window=32_000)
        llm = LLMRix(router=router, route="general")
        await FunctionAgent(llm=llm.with_session("t1"), tools=tools).run("Hi", memory=memory)

    A call takes the keywords of `Router.chat`, such as `session_id`, `hints` and `chain`. Its
    response's `additional_kwargs` hold the target, request id, attempts, cost and token counts.

    Attributes:
        context_window: The size that LlamaIndex fits prompts into, if not the route's own.
        timeout: Seconds for a whole call.
        additional_kwargs: Keywords for every call.
    """

    router: Router = Field(exclude=True)
    route: str | None = None
    session_id: str | None = Field(default=None, exclude=True, repr=False)
    hints: InstanceOf[RoutingHints] | None = Field(default=None, exclude=True, repr=False)
    temperature: float | None = Field(default=None, ge=0)
    max_tokens: int | None = Field(default=None, gt=0)
    context_window: int | None = Field(default=None, gt=0)
    timeout: float | None = Field(default=None, gt=0)
    # It may hold `extra_headers`, and so a key.
    additional_kwargs: dict[str, Any] = Field(default_factory=dict, exclude=True, repr=False)

    def __init__(
        self,
        model: str | None = None,
        *,
        base_url: str | Sequence[str] | None = None,
        provider: str | None = None,
        api_key: str | None = None,
        router: Router | InferenceAffinityModel | None = None,
        **fields: Any,
    ) -> None:
        # Ignored, an `api_base` would send the user's prompts to the provider's default URL.
        if unknown := fields.keys() - type(self).model_fields.keys():
            raise ConfigurationError(
                f"LLMRix has no argument {min(unknown)!r}. A URL goes in base_url, and a "
                "request's own fields go in additional_kwargs"
            )
        if router is None and model is not None:
            router = Router.for_model(model, base_url, provider=provider, api_key=api_key)
        elif router is None or (model, base_url, provider, api_key) != (None,) * 4:
            raise ConfigurationError(
                "expected either router=, or model= with its base_url=, provider= and api_key="
            )
        fields["router"] = as_router(router)
        super().__init__(**fields)
        try:
            self._facts()
        except InvalidRequestError as error:
            raise ConfigurationError(f"route: {error.message}") from None

    @classmethod
    def class_name(cls) -> str:
        """The name that LlamaIndex knows this class by."""
        return "LLMRix"

    @property
    def metadata(self) -> LLMMetadata:
        """What holds whichever of the route's targets answers."""
        facts = self._facts()
        return LLMMetadata(
            context_window=self.context_window or facts.context_window(),
            num_output=self.max_tokens or facts.max_output_tokens or -1,
            is_chat_model=True,
            is_function_calling_model=facts.has_tools,
            model_name=facts.model_name,
        )

    def to_payload(self) -> dict[str, Any]:
        """What callbacks and traces are told about this model."""
        facts = self._facts()
        return {
            "class_name": self.class_name(),
            "model_name": facts.model_name,
            "llmrix_route": facts.route,
        }

    def with_session(self, session_id: str, *, tenant: str | None = None) -> Self:
        """A copy whose calls all belong to one conversation. It shares this one's router."""
        if not session_id:
            raise InvalidRequestError("session_id must not be empty")
        hints = _with_tenant(self.hints, tenant) if tenant else self.hints
        return self.model_copy(update={"session_id": session_id, "hints": hints})

    def end_session(
        self, session_id: str | None = None, *, tenant: str | None = None
    ) -> list[Release]:
        """Release a conversation's cache and forget its pins. By default, this copy's own."""
        session_id, tenant = self._session(session_id, tenant)
        return self.router.end_session(session_id or "", tenant=tenant)

    async def aend_session(
        self, session_id: str | None = None, *, tenant: str | None = None
    ) -> list[Release]:
        """The async twin of `end_session`."""
        session_id, tenant = self._session(session_id, tenant)
        return await self.router.aend_session(session_id or "", tenant=tenant)

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        """Get a whole answer."""
        return chat_response(self.router.chat(**self._chat(messages, kwargs)))

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        """The async twin of `chat`."""
        return chat_response(await self.router.achat(**self._chat(messages, kwargs)))

    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        """Get the answer as it grows. Closing the generator stops the upstream."""
        chunks = self.router.stream(**self._chat(messages, kwargs))
        return reported(llm_chat_callback(), chunks, GrowingChat().add, self, messages, **kwargs)

    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> ChatResponseAsyncGen:
        """The async twin of `stream_chat`."""
        chunks, grow = self.router.astream(**self._chat(messages, kwargs)), GrowingChat().add
        return await areported(llm_chat_callback(), chunks, grow, self, messages, **kwargs)

    @llm_completion_callback()
    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        """Answer one user message. It never releases the cache of the session's chat."""
        return completion_response(self.router.chat(**self._completion(prompt, formatted, kwargs)))

    @llm_completion_callback()
    async def acomplete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponse:
        """The async twin of `complete`."""
        request = self._completion(prompt, formatted, kwargs)
        return completion_response(await self.router.achat(**request))

    def stream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseGen:
        """Like `complete`, as the answer grows."""
        chunks = self.router.stream(**self._completion(prompt, formatted, kwargs))
        grow = GrowingCompletion().add
        return reported(llm_completion_callback(), chunks, grow, self, prompt, **kwargs)

    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseAsyncGen:
        """The async twin of `stream_complete`."""
        chunks = self.router.astream(**self._completion(prompt, formatted, kwargs))
        grow = GrowingCompletion().add
        return await areported(llm_completion_callback(), chunks, grow, self, prompt, **kwargs)

    def _facts(self) -> RouteFacts:
        return facts_of(self.router.routes.resolve(self.route))

    def _session(self, session_id: str | None, tenant: str | None) -> tuple[str | None, str | None]:
        """The call's own word wins, then this copy's, then the scope's."""
        scoped_id, scoped_tenant = scoped_session()
        own_tenant = self.hints.tenant if self.hints else None
        return session_id or self.session_id or scoped_id, tenant or own_tenant or scoped_tenant

    def _chat(self, messages: Sequence[ChatMessage], kwargs: dict[str, Any]) -> dict[str, Any]:
        return self._request(to_wire(messages), kwargs)

    def _completion(self, prompt: str, formatted: bool, kwargs: dict[str, Any]) -> dict[str, Any]:
        if not formatted and self.completion_to_prompt is not None:
            prompt = self.completion_to_prompt(prompt)
        return self._request(prompt, {"chain": COMPLETIONS, **kwargs})

    def _request(self, messages: object, kwargs: dict[str, Any]) -> dict[str, Any]:
        request: dict[str, Any] = {
            "route": self.route,
            "timeout": self.timeout,
            "temperature": self.temperature,
            "max_tokens": self.max_tokens,
            **self.additional_kwargs,
            **kwargs,
            "messages": messages,
        }
        for name in ("extra_body", "extra_headers"):
            if name in kwargs and (shared := self.additional_kwargs.get(name)):
                request[name] = {**shared, **(kwargs[name] or {})}
        hints = request["hints"] = request.get("hints") or self.hints
        if hints is None or isinstance(hints, RoutingHints):  # Else the router refuses them.
            given = hints.tenant if hints else None
            request["session_id"], tenant = self._session(request.get("session_id"), given)
            if tenant != given:
                request["hints"] = _with_tenant(hints, tenant)
        return request


def _with_tenant(hints: RoutingHints | None, tenant: str | None) -> RoutingHints:
    return replace(hints, tenant=tenant) if hints else RoutingHints(tenant=tenant)
