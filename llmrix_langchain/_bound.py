"""Another library's chat model, tied to one session on one of a router's targets.

The copy is of a subclass of the model's own class, so all its methods still apply. Its hooks run
after LangChain has looked in the response cache, and can add a chain's own fields to a request. A
callback can do neither.
"""

from collections.abc import AsyncIterator, Iterator
from functools import cache
from typing import Any, TypeVar, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.outputs.chat_generation import merge_chat_generation_chunks
from pydantic import Field, InstanceOf

from llmrix_core import Binding, ConfigurationError, InvalidRequestError, Router, Turn
from llmrix_core.kvcache.foreign import with_owner
from llmrix_langchain._messages import to_wire
from llmrix_langchain._origin_aware import (
    NOT_TRACED,
    ORIGIN,
    OriginAwareChatModel,
    origin_in,
    without,
)
from llmrix_langchain._routed import Routed

Model = TypeVar("Model", bound=BaseChatModel)

# In a bound model's metadata, so that a handler on the same run does not report it as well.
BOUND = "llmrix_bound"


def bound_copy(router: Router, model: Model, session_id: str, tenant: str | None) -> Model:
    """A copy of `model` whose requests name their owner, and release what they leave behind."""
    if isinstance(model, _Releasing):
        raise ConfigurationError("this model is bound already; bind the original")
    if isinstance(model, Routed):
        raise ConfigurationError("ChatLLMRix needs no binding: it takes session_id=")
    if not isinstance(model, BaseChatModel) or "extra_body" not in type(model).model_fields:
        raise ConfigurationError(
            f"expected a chat model with extra_body, such as ChatOpenAI, not {type(model).__name__}"
            ". Call bind_tools after bind"
        )
    name = getattr(model, "model_name", None) or getattr(model, "model", None)
    binding = router.cache.bind(session_id, base_url=_base_url(model), model=name, tenant=tenant)
    metadata = {**(model.metadata or {}), BOUND: True}
    tied = {"llmrix_router": router, "llmrix_binding": binding, "metadata": metadata}
    bound = _blank(type(model))
    bound.__setstate__(model.model_copy(update=tied).__getstate__())
    return cast(Model, bound)


class _Tagged(dict[str, Any]):
    """An `extra_body` that names its owner, so that a hook that calls another is one turn."""


class _Releasing(OriginAwareChatModel):
    llmrix_router: Router = Field(exclude=True, repr=False)
    llmrix_binding: InstanceOf[Binding] = Field(exclude=True, repr=False)

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        turn = self._start(messages, run_manager, kwargs)
        result = super()._generate(messages, stop, run_manager, **kwargs)  # type: ignore[safe-super]
        self._finish(turn, result.generations[0])
        return result

    async def _agenerate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        turn = await self._astart(messages, run_manager, kwargs)
        result = await super()._agenerate(messages, stop, run_manager, **kwargs)
        await self._afinish(turn, result.generations[0])
        return result

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        turn, chunks = self._start(messages, run_manager, kwargs), []
        try:
            for chunk in super()._stream(messages, stop, run_manager, **kwargs):
                chunks.append(chunk)
                yield chunk
        finally:
            # Any output at all shows that the server holds the window.
            self._finish(turn, merge_chat_generation_chunks(chunks))

    async def _astream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        turn, chunks = await self._astart(messages, run_manager, kwargs), []
        try:
            async for chunk in super()._astream(messages, stop, run_manager, **kwargs):
                chunks.append(chunk)
                yield chunk
        finally:
            await self._afinish(turn, merge_chat_generation_chunks(chunks))

    def _start(self, messages: list[BaseMessage], run: Any, kwargs: dict[str, Any]) -> Turn | None:
        window = self._window(messages, run, kwargs)
        return self._tag(self.llmrix_router.cache.start_turn(**window) if window else None, kwargs)

    async def _astart(
        self, messages: list[BaseMessage], run: Any, kwargs: dict[str, Any]
    ) -> Turn | None:
        window = self._window(messages, run, kwargs)
        turn = await self.llmrix_router.cache.astart_turn(**window) if window else None
        return self._tag(turn, kwargs)

    def _finish(self, turn: Turn | None, reply: ChatGeneration | None) -> None:
        if turn is not None and reply is not None:
            self.llmrix_router.cache.finish_turn(turn, to_wire([reply.message])[0])

    async def _afinish(self, turn: Turn | None, reply: ChatGeneration | None) -> None:
        if turn is not None and reply is not None:
            await self.llmrix_router.cache.afinish_turn(turn, to_wire([reply.message])[0])

    def _window(
        self, messages: list[BaseMessage], run_manager: Any, kwargs: dict[str, Any]
    ) -> dict[str, Any] | None:
        """What `start_turn` is told. Our own keywords are taken out of `kwargs`."""
        if isinstance(kwargs.get("extra_body"), _Tagged):
            return None
        lane = origin_in(kwargs, run_manager).lane(messages)
        window = {"caller": self.llmrix_binding, "chain": kwargs.pop("chain", None) or lane}
        tools = kwargs.get("tools", getattr(self, "model_kwargs", {}).get("tools"))
        try:
            return window | {"messages": to_wire(messages, reasoning=False), "tools": tools}
        except InvalidRequestError:
            return None  # The other model may well send it, but we cannot tell in what form.

    def _tag(self, turn: Turn | None, kwargs: dict[str, Any]) -> Turn | None:
        body = kwargs.get("extra_body", getattr(self, "extra_body", None)) or {}
        if not isinstance(body, _Tagged):
            cache = self.llmrix_router.cache
            fields = cache.label_turn(turn) if turn else self.llmrix_binding.fields
            kwargs["extra_body"] = _Tagged(with_owner(body, fields))
        return turn

    def _get_invocation_params(self, stop: Any = None, **kwargs: Any) -> dict[str, Any]:
        return super()._get_invocation_params(stop, **without(kwargs, NOT_TRACED))

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        tenant = {"tenant": self.llmrix_binding.tenant} if self.llmrix_binding.tenant else {}
        return super()._get_llm_string(stop, **without(kwargs, {ORIGIN, "chain"}), **tenant)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle finds a class by its name, and this one's name leads to the model's own.
        return _blank, (type(self).__bases__[1],), self.__getstate__()


@cache
def _releasing(theirs: type) -> type[_Releasing]:
    return type(theirs.__name__, (_Releasing, theirs), {"__module__": theirs.__module__})


def _blank(theirs: type) -> _Releasing:
    ours = _releasing(theirs)
    return ours.__new__(ours)


def _base_url(model: BaseChatModel) -> str:
    # The client knows the URL that came from the environment or from a default, too.
    client_url = getattr(getattr(model, "root_client", None), "base_url", None)
    fields = (getattr(model, name, None) for name in ("base_url", "api_base", "openai_api_base"))
    return str(client_url or next(filter(None, fields), ""))
