"""Another library's LLM, with its cache released as its conversation is rewritten.

A wrapper, because a callback can neither add a field to a request nor await a release, and
LlamaIndex replaces a model's callback manager at will.
"""

from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing, closing
from typing import Any, TypeVar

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
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import LLM, ToolSelection
from llama_index.core.tools.types import BaseTool
from pydantic import Field, InstanceOf

from llmrix_core import Binding, ConfigurationError, Router, Turn, UnsupportedRequestError
from llmrix_core.kvcache.foreign import with_owner
from llmrix_llamaindex._messages import reply_of, to_wire
from llmrix_llamaindex._portable import Afresh, Portable
from llmrix_llamaindex._recall import recall
from llmrix_llamaindex._session import COMPLETIONS

R = TypeVar("R", ChatResponse, CompletionResponse)
_Input = str | Sequence[ChatMessage]


class TaggedBody(dict[str, Any]):
    """An `extra_body` that names its owner. The handler knows a bound model's calls by it."""


def bind(router: Router, llm: LLM, session_id: str, tenant: str | None) -> "BoundLLM":
    extra_body: dict[str, Any] = {}
    if isinstance(llm, BoundLLM):
        extra_body, llm = llm.extra_body, llm.llm
    base_url, settings = getattr(llm, "api_base", None), getattr(llm, "additional_kwargs", None)
    if not (isinstance(llm, FunctionCallingLLM) and base_url and isinstance(settings, dict)):
        raise ConfigurationError(
            f"expected an LLM of the OpenAI family, such as OpenAILike, not {type(llm).__name__}"
        )
    if not llm.metadata.is_chat_model:
        raise ConfigurationError("a cache is released by message, so set is_chat_model=True")
    model = llm.metadata.model_name
    binding = router.cache.bind(session_id, base_url=base_url, model=model, tenant=tenant)
    # The model's own `extra_body` would replace each call's, so it is merged here instead.
    settings = dict(settings)
    extra_body = settings.pop("extra_body", None) or extra_body
    return BoundLLM(
        llm=llm.model_copy(update={"additional_kwargs": settings}),
        router=router,
        binding=binding,
        extra_body=extra_body,
        **{name: getattr(llm, name) for name in LLM.model_fields},
    )


class BoundLLM(Portable, FunctionCallingLLM):
    """Passes each call on to `llm`, after any release, with the fields that name its owner."""

    llm: FunctionCallingLLM = Field(exclude=True, repr=False)
    router: Router = Field(exclude=True)
    binding: InstanceOf[Binding] = Field(exclude=True, repr=False)
    extra_body: dict[str, Any] = Field(exclude=True, repr=False)

    @classmethod
    def class_name(cls) -> str:
        """The name that LlamaIndex knows this class by."""
        return "LLMRixBound"

    @property
    def metadata(self) -> LLMMetadata:
        """The other model's own."""
        return self.llm.metadata

    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        """The other model's `chat`."""
        messages = self._recall(messages, kwargs)
        turn = self._start(messages, kwargs)
        return self._finish(turn, self.llm.chat(messages, **kwargs))

    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        """The other model's `achat`."""
        messages = self._recall(messages, kwargs)
        turn = await self._astart(messages, kwargs)
        return await self._afinish(turn, await self.llm.achat(messages, **kwargs))

    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponseGen:
        """The other model's `stream_chat`."""
        messages = self._recall(messages, kwargs)
        turn = self._start(messages, kwargs)
        return self._relay(turn, self.llm.stream_chat(messages, **kwargs))

    async def astream_chat(
        self, messages: Sequence[ChatMessage], **kwargs: Any
    ) -> ChatResponseAsyncGen:
        """The other model's `astream_chat`."""
        messages = self._recall(messages, kwargs)
        turn = await self._astart(messages, kwargs)
        return self._arelay(turn, await self.llm.astream_chat(messages, **kwargs))

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        """The other model's `complete`."""
        turn = self._start(prompt, kwargs)
        return self._finish(turn, self.llm.complete(prompt, formatted, **kwargs))

    async def acomplete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponse:
        """The other model's `acomplete`."""
        turn = await self._astart(prompt, kwargs)
        return await self._afinish(turn, await self.llm.acomplete(prompt, formatted, **kwargs))

    def stream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseGen:
        """The other model's `stream_complete`."""
        turn = self._start(prompt, kwargs)
        return self._relay(turn, self.llm.stream_complete(prompt, formatted, **kwargs))

    async def astream_complete(
        self, prompt: str, formatted: bool = False, **kwargs: Any
    ) -> CompletionResponseAsyncGen:
        """The other model's `astream_complete`."""
        turn = await self._astart(prompt, kwargs)
        return self._arelay(turn, await self.llm.astream_complete(prompt, formatted, **kwargs))

    def get_tool_calls_from_response(
        self, response: ChatResponse, error_on_no_tool_call: bool = True, **kwargs: Any
    ) -> list[ToolSelection]:
        """The calls that the other model reads from a response."""
        return self.llm.get_tool_calls_from_response(response, error_on_no_tool_call, **kwargs)

    def _prepare_chat_with_tools(  # type: ignore[override]
        self, tools: Sequence[BaseTool], *, tool_required: bool = False, **kwargs: Any
    ) -> dict[str, Any]:
        return self.llm._prepare_chat_with_tools(tools, tool_required=tool_required, **kwargs)

    def _validate_chat_with_tools_response(self, *args: Any, **kwargs: Any) -> ChatResponse:
        return self.llm._validate_chat_with_tools_response(*args, **kwargs)

    def _portable_fields(self) -> dict[str, Any]:
        # The other model's open clients cannot be copied, and trying takes them from it.
        settings = dict(self.llm)
        del settings["callback_manager"], settings["rate_limiter"]
        return {**dict(self), "llm": Afresh(type(self.llm), settings)}

    def _recall(
        self, messages: Sequence[ChatMessage], kwargs: dict[str, Any]
    ) -> Sequence[ChatMessage]:
        """A `SessionMemory` trims and resets this model's session as it does our own."""
        messages, conversation, chain = recall(messages, kwargs.get("tools"))
        if conversation is not None:
            conversation.served.add((self.router, self.binding.session_id, self.binding.tenant))
            kwargs.setdefault("chain", chain)
        return messages

    def _start(self, given: _Input, kwargs: dict[str, Any]) -> Turn | None:
        window = _window(given, kwargs)
        turn = self.router.cache.start_turn(self.binding, **window) if window else None
        return self._tag(turn, kwargs)

    async def _astart(self, given: _Input, kwargs: dict[str, Any]) -> Turn | None:
        window = _window(given, kwargs)
        turn = await self.router.cache.astart_turn(self.binding, **window) if window else None
        return self._tag(turn, kwargs)

    def _tag(self, turn: Turn | None, kwargs: dict[str, Any]) -> Turn | None:
        """Make `kwargs` and the other model ready for the call."""
        body = {**self.extra_body, **(kwargs.get("extra_body") or {})}
        fields = self.router.cache.label_turn(turn) if turn else self.binding.fields
        kwargs["extra_body"] = TaggedBody(with_owner(body, fields))
        self.llm.callback_manager, self.llm.rate_limiter = self.callback_manager, self.rate_limiter
        return turn

    def _finish(self, turn: Turn | None, response: R) -> R:
        if turn is not None:
            self.router.cache.finish_turn(turn, reply_of(response))
        return response

    async def _afinish(self, turn: Turn | None, response: R) -> R:
        if turn is not None:
            await self.router.cache.afinish_turn(turn, reply_of(response))
        return response

    def _relay(
        self, turn: Turn | None, responses: Generator[R, None, None]
    ) -> Generator[R, None, None]:
        last = None
        try:
            with closing(responses):
                for last in responses:
                    yield last
        finally:
            # Any output at all shows that the server holds the window.
            if last is not None:
                self._finish(turn, last)

    async def _arelay(
        self, turn: Turn | None, responses: AsyncGenerator[R, None]
    ) -> AsyncGenerator[R, None]:
        last = None
        try:
            async with aclosing(responses):
                async for last in responses:
                    yield last
        finally:
            if last is not None:
                await self._afinish(turn, last)


def _window(given: _Input, kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """What `start_turn` is told. `chain` is ours, so it is taken out of `kwargs`."""
    chain = kwargs.pop("chain", None)
    if isinstance(given, str):
        return {"messages": given, "chain": chain or COMPLETIONS}
    try:
        messages = to_wire(given, foreign=True)
    except UnsupportedRequestError:
        return None  # The other model may well send it, but we cannot tell in what form.
    return {"messages": messages, "tools": kwargs.get("tools"), "chain": chain}
