"""The routed chat model."""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from pydantic import ConfigDict, SecretStr

from llmrix_core import InferenceAffinityModel, Release, Router, RoutingHints
from llmrix_langchain._base import ORIGIN, OriginAwareChatModel
from llmrix_langchain._errors import StandardErrors
from llmrix_langchain._messages import to_wire
from llmrix_langchain._origin import origin_of
from llmrix_langchain._replies import PROVIDER, to_chunk, to_result
from llmrix_langchain._routers import router_for
from llmrix_langchain._tools import ToolChoice, ToolLike, tool_fields


class ChatLLMRix(OriginAwareChatModel):
    """A chat model that keeps each thread on the replica with its KV cache, and fails over.

        llm = ChatLLMRix(model="qwen3", base_url=["http://a:8000/v1", "http://b:8000/v1"])
        llm = ChatLLMRix(router=router, route="general")

        agent = create_agent(llm, tools, checkpointer=InMemorySaver())
        agent.invoke(inputs, {"configurable": {"thread_id": "t1"}})
        llm.end_session("t1")

    The session and the tenant come from `configurable.thread_id` and `configurable.tenant`. When a
    session's history is trimmed, the stale part of its cache is released before the next call.

    A call takes the keywords of `Router.chat`, such as `session_id`, `hints`, `chain` and
    `timeout`. Any other goes into the request's body.

    Attributes:
        router: The router that serves the calls, whether it was given or built from `model`.
        route: The route's name, if not the default one.
        temperature: Sent with each call that gives none of its own.
        max_tokens: Likewise.
    """

    # A setting that is not known must not be dropped in silence, nor a key quoted in the error.
    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    router: Router
    route: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None

    def __init__(
        self,
        *,
        router: Router | InferenceAffinityModel | None = None,
        model: str | None = None,
        base_url: str | Sequence[str] | None = None,
        provider: str | None = None,
        api_key: str | SecretStr | None = None,
        **fields: Any,
    ) -> None:
        # The key goes to the router alone, so no field, dump or trace can hold it.
        fields["router"] = router_for("chat", router, model, base_url, provider, api_key)
        super().__init__(**fields)
        self.router.routes.resolve(self.route)

    def bind_tools(
        self,
        tools: Sequence[ToolLike],
        *,
        tool_choice: ToolChoice = None,
        strict: bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """Offer tools with each call.

        `tool_choice` is `auto`, `none`, a tool's name or OpenAI's object for it. `any`, `required`
        and `True` each force some tool.
        """
        return self.bind(**tool_fields(tools, tool_choice, strict), **kwargs)

    def end_session(self, session_id: str, *, tenant: str | None = None) -> list[Release]:
        """Release a conversation's cache, and forget its pins."""
        return self.router.end_session(session_id, tenant=tenant)

    async def aend_session(self, session_id: str, *, tenant: str | None = None) -> list[Release]:
        """The async twin of `end_session`."""
        return await self.router.aend_session(session_id, tenant=tenant)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        with StandardErrors():
            return to_result(self.router.chat(**self._call(messages, stop, run_manager, kwargs)))

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        with StandardErrors():
            call = self._call(messages, stop, run_manager, kwargs)
            return to_result(await self.router.achat(**call))

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        with (
            StandardErrors(),
            self.router.stream(**self._call(messages, stop, run_manager, kwargs)) as stream,
        ):
            for chunk in map(to_chunk, stream):
                # LangChain passes a run manager only where it does not report tokens itself.
                if run_manager is not None:
                    run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                yield chunk

    async def _astream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> AsyncIterator[ChatGenerationChunk]:
        with StandardErrors():
            stream = self.router.astream(**self._call(messages, stop, run_manager, kwargs))
            if ORIGIN in kwargs:
                kwargs[ORIGIN].stream = stream
            async with stream:
                async for piece in stream:
                    chunk = to_chunk(piece)
                    if run_manager is not None:
                        await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                    yield chunk

    def _call(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None,
        run_manager: CallbackManagerForLLMRun | AsyncCallbackManagerForLLMRun | None,
        kwargs: dict[str, Any],
    ) -> dict[str, Any]:
        """The arguments of the router's call, whole or streamed."""
        call = {**self._defaults(), "stop": stop, **kwargs, "messages": to_wire(messages)}
        call.pop("stream", None)
        # `generate` has no config, and comes by none of the entry points that read one.
        run_metadata = run_manager.metadata if run_manager else None
        origin = call.pop(ORIGIN, None) or origin_of(None, run_metadata)
        if call.get("session_id") is None:
            call["session_id"] = origin.session_id
        if call["session_id"] is not None and call.get("chain") is None:
            call["chain"] = origin.lane(messages)
        if origin.tenant is not None:
            hints = call.get("hints")
            if hints is None:
                call["hints"] = RoutingHints(tenant=origin.tenant)
            elif isinstance(hints, RoutingHints) and not hints.tenant:
                call["hints"] = replace(hints, tenant=origin.tenant)
        return call

    def _defaults(self) -> dict[str, Any]:
        return {"route": self.route, "temperature": self.temperature, "max_tokens": self.max_tokens}

    def _model_names(self) -> str:
        targets = self.router.routes.resolve(self.route).offering("chat")
        return ",".join(dict.fromkeys([target.model.name for target in targets]))

    @property
    def _llm_type(self) -> str:
        return PROVIDER

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self._model_names(), **self._defaults()}

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        kwargs.setdefault("model", self._model_names())
        params = super()._get_ls_params(stop, **kwargs)
        # The summariser trusts a reply's token counts only if this is its `model_provider`.
        params["ls_provider"] = PROVIDER
        return params
