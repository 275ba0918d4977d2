"""The routed LLM."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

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
from llama_index.core.constants import DEFAULT_TEMPERATURE
from llama_index.core.llms.callbacks import llm_chat_callback, llm_completion_callback
from pydantic import Field

from llmrix_core import ConfigurationError, InvalidRequestError, Release, RoutingHints
from llmrix_llamaindex._messages import to_wire
from llmrix_llamaindex._recall import recall
from llmrix_llamaindex._responses import (
    GrowingChat,
    GrowingCompletion,
    chat_response,
    completion_response,
)
from llmrix_llamaindex._routed import Routed
from llmrix_llamaindex._scope import Conversation, scoped_conversation
from llmrix_llamaindex._session import COMPLETIONS, scoped_session
from llmrix_llamaindex._streams import areported, reported
from llmrix_llamaindex._structured import Structured


class LLMRix(Routed, Structured):
    """An LLM that routes each call, and keeps a conversation on the replica with its KV cache.

        llm = LLMRix(model="qwen3", base_url=["http://gpu-a:8000/v1", "http://gpu-b:8000/v1"],
                     provider="vllm", context_window=32_000)
        llm = LLMRix(router=router, route="general")
        await FunctionAgent(llm=llm, tools=tools).run("Hi", memory=session_memory)

    It takes the arguments of `OpenAILike`, and refuses by name those that it cannot honour.
    A call takes the keywords of `Router.chat`, such as `session_id`, `hints` and `chain`. Its
    response's `additional_kwargs` hold the target, request id, attempts, cost and token counts.

    Attributes:
        context_window: The size that LlamaIndex fits prompts into, if not the route's own.
        timeout: Seconds to wait for each attempt's first output, and for each further chunk.
        is_function_calling_model: `False` keeps agents from using a route's tools.
        should_use_structured_outputs: Whether objects are asked for by a JSON schema. By default
            they are if all of the route's targets take one.
        additional_kwargs: Keywords for every call.
    """

    operation: ClassVar[str] = "chat"

    session_id: str | None = Field(default=None, exclude=True, repr=False)
    temperature: float | None = Field(default=None, ge=0)
    max_tokens: int | None = Field(default=None, gt=0)
    context_window: int | None = Field(default=None, gt=0)
    is_function_calling_model: bool | None = None
    logprobs: bool | None = None
    top_logprobs: int = Field(default=0, ge=0)
    reasoning_effort: str | None = None
    modalities: list[str] | None = None
    audio_config: dict[str, Any] | None = None

    def __init__(
        self, model: str | None = None, *, is_chat_model: bool = True, **fields: Any
    ) -> None:
        if not is_chat_model:
            raise ConfigurationError(
                "is_chat_model=False cannot be honoured: every call goes to /chat/completions. "
                "Leave it out, and give the server a chat template if the model has none"
            )
        if "max_new_tokens" in fields:
            fields["max_tokens"] = fields.pop("max_new_tokens")
        if fields.get("api_base") or fields.get("base_url"):
            # Swapping the class must not change the answers. A router has settings of its own.
            fields.setdefault("temperature", DEFAULT_TEMPERATURE)
        super().__init__(model, **fields)
        if self.is_function_calling_model and not self._facts().has_tools:
            raise ConfigurationError(
                "is_function_calling_model=True, but none of the route's models has 'tools'"
            )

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
            is_function_calling_model=facts.has_tools
            and self.is_function_calling_model is not False,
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
        return chat_response(self.router.chat(**_whole(self._chat(messages, kwargs))))

    @llm_chat_callback()
    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        """The async twin of `chat`."""
        return chat_response(await self.router.achat(**_whole(self._chat(messages, kwargs))))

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
        request = _whole(self._completion(prompt, formatted, kwargs))
        return completion_response(self.router.chat(**request))

    @llm_completion_callback()
    async def acomplete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponse:
        """The async twin of `complete`."""
        request = _whole(self._completion(prompt, formatted, kwargs))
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

    def _session(
        self, session_id: str | None, tenant: str | None, conversation: Conversation | None = None
    ) -> tuple[str | None, str | None]:
        """The call's own word wins, then this copy's, the memory's, and the tags'."""
        outer_id, outer_tenant = scoped_session()
        if conversation is not None:
            outer_id, outer_tenant = conversation.session_id, conversation.tenant or outer_tenant
        own_tenant = self.hints.tenant if self.hints else None
        return session_id or self.session_id or outer_id, tenant or own_tenant or outer_tenant

    def _chat(self, messages: Sequence[ChatMessage], kwargs: dict[str, Any]) -> dict[str, Any]:
        messages, conversation, chain = recall(messages, kwargs.get("tools"))
        return self._request(to_wire(messages), chain, conversation, kwargs)

    def _completion(self, prompt: str, formatted: bool, kwargs: dict[str, Any]) -> dict[str, Any]:
        if not formatted and self.completion_to_prompt is not None:
            prompt = self.completion_to_prompt(prompt)
        return self._request(prompt, COMPLETIONS, scoped_conversation(), kwargs)

    def _request(
        self,
        messages: object,
        chain: object,
        conversation: Conversation | None,
        kwargs: dict[str, Any],
    ) -> dict[str, Any]:
        own = {"chain": chain, "temperature": self.temperature, "max_tokens": self.max_tokens}
        if self.logprobs:
            own |= {"logprobs": True, "top_logprobs": self.top_logprobs}
        if self.reasoning_effort:
            own["reasoning_effort"] = self.reasoning_effort
        if self.modalities or self.audio_config:
            own |= {"modalities": self.modalities, "audio": self.audio_config}
        request = self._options(own, kwargs)
        request["messages"], hints = messages, request["hints"]
        if hints is None or isinstance(hints, RoutingHints):  # Else the router refuses them.
            given = hints.tenant if hints else None
            session_id, tenant = self._session(request.get("session_id"), given, conversation)
            request["session_id"] = session_id
            if tenant != given:
                request["hints"] = _with_tenant(hints, tenant)
            if conversation is not None and session_id:
                conversation.served.add((self.router, session_id, tenant))
        return request


def _whole(request: dict[str, Any]) -> dict[str, Any]:
    """People keep `stream_options` in `additional_kwargs`, and servers refuse it with no stream."""
    request.pop("stream_options", None)
    return request


def _with_tenant(hints: RoutingHints | None, tenant: str | None) -> RoutingHints:
    return replace(hints, tenant=tenant) if hints else RoutingHints(tenant=tenant)
