"""The routed chat model."""

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, Literal

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import LanguageModelInput, ModelProfile
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult, Generation
from langchain_core.runnables import Runnable, RunnableLambda
from pydantic import BaseModel, SecretStr

from llmrix_core import ChatReply, ConfigurationError, InferenceAffinityModel, Release, Router
from llmrix_langchain._errors import StandardErrors
from llmrix_langchain._formats import Schema, response_format
from llmrix_langchain._origin_aware import ORIGIN, RunManager, origin_in
from llmrix_langchain._profile import profile_of
from llmrix_langchain._replies import combined, to_chunks, to_result
from llmrix_langchain._settings import ChatSettings
from llmrix_langchain._structured import structured
from llmrix_langchain._tokens import count_prompt, count_text
from llmrix_langchain._tools import ToolChoice, ToolLike, tool_fields


class ChatLLMRix(ChatSettings):
    """A chat model that keeps each thread on the replica with its KV cache, and fails over.

        llm = ChatLLMRix(model="qwen3", base_url=["http://a:8000/v1", "http://b:8000/v1"])
        llm = ChatLLMRix(router=router, route="general", temperature=0)

        agent = create_agent(llm, tools, checkpointer=InMemorySaver())
        agent.invoke(inputs, {"configurable": {"thread_id": "t1"}})
        llm.end_session("t1")

    It takes the arguments of `ChatOpenAI`, and refuses by name those that it cannot honour.

    The session and the tenant come from `configurable.thread_id` and `configurable.tenant`. When a
    session's history is trimmed, the stale part of its cache is released before the next call.

    A call takes the keywords of `Router.chat`, such as `session_id`, `hints` and `chain`. Any
    other goes into the request's body.

    Attributes:
        router: The router that serves the calls, whether it was given or built from `model`.
        route: The route's name, if not the default one.
        hints: `RoutingHints` for each call that gives none of its own.
        timeout: Bounds each attempt's wait for output, as in `ChatOpenAI`, and not the whole call.
        execution: Any other deadline or retry setting.
    """

    def __init__(
        self,
        *,
        router: Router | InferenceAffinityModel | None = None,
        model: str | None = None,
        base_url: str | Sequence[str] | None = None,
        provider: str | None = None,
        api_key: str | SecretStr | Callable[[], str] | None = None,
        **settings: Any,
    ) -> None:
        settings.update(router=router, model=model, base_url=base_url)
        settings.update(provider=provider, api_key=api_key)
        super().__init__(**settings)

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
        and `True` each force some tool. `response_format` is a schema for the final answer.
        """
        if isinstance(schema := kwargs.get("response_format"), dict):
            kwargs["response_format"] = response_format(schema)
        if not tools:
            kwargs.pop("parallel_tool_calls", None)  # Servers refuse it without tools.
        return self.bind(**tool_fields(tools, tool_choice, strict), **kwargs)

    def with_structured_output(
        self,
        schema: Schema | None = None,
        *,
        method: Literal["json_schema", "function_calling", "json_mode"] = "json_schema",
        include_raw: bool = False,
        strict: bool | None = None,
        tools: Sequence[ToolLike] | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Get answers as instances of a pydantic class, or as dicts for any other schema.

            llm.with_structured_output(Person).invoke("Ann is 31.")

        A refusal raises `ModelRefusalError`. With `include_raw`, the answer is a dict of `raw`,
        `parsed` and `parsing_error`, and a refusal or a misfit is that error.
        """
        fields, parser = structured(schema, method, strict, tools or (), self.disabled_params or {})
        asking = self.bind(**fields | kwargs)
        return asking | RunnableLambda(parser.with_raw) if include_raw else asking | parser

    def end_session(self, session_id: str, *, tenant: str | None = None) -> list[Release]:
        """Release a conversation's cache, and forget its pins."""
        return self.router.end_session(session_id, tenant=tenant or self._own_tenant())

    async def aend_session(self, session_id: str, *, tenant: str | None = None) -> list[Release]:
        """The async twin of `end_session`."""
        return await self.router.aend_session(session_id, tenant=tenant or self._own_tenant())

    def get_num_tokens(self, text: str) -> int:
        """An estimate of a token for every four characters, or `custom_get_token_ids`'s count."""
        return count_text(text, self.custom_get_token_ids)

    def get_num_tokens_from_messages(
        self,
        messages: Sequence[BaseMessage],
        tools: Sequence[ToolLike] | None = None,
        *,
        allow_fetching_images: bool = False,
    ) -> int:
        """The size of a prompt with its tools. Media has a flat size, so nothing is fetched."""
        return count_prompt(messages, tools or (), self.custom_get_token_ids)

    def get_token_ids(self, text: str) -> list[int]:
        """The ids from `custom_get_token_ids`. A route has no one tokenizer to default to."""
        if self.custom_get_token_ids is None:
            raise ConfigurationError(
                "token ids need custom_get_token_ids=; get_num_tokens does not"
            )
        return self.custom_get_token_ids(text)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        with StandardErrors():
            call = self._call(messages, stop, run_manager, kwargs, streams=False)
            return self._result(self.router.chat(**call), kwargs)

    async def _agenerate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: AsyncCallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        with StandardErrors():
            call = self._call(messages, stop, run_manager, kwargs, streams=False)
            return self._result(await self.router.achat(**call), kwargs)

    def _stream(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> Iterator[ChatGenerationChunk]:
        with StandardErrors():
            call = self._call(messages, stop, run_manager, kwargs, streams=True)
            with self.router.stream(**call) as stream:
                for piece in stream:
                    if piece.reply is not None:
                        self._parse(piece.reply, kwargs)
                    for chunk in to_chunks(piece):
                        # LangChain passes a run manager only where it reports no tokens itself.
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
            origin = kwargs[ORIGIN] = origin_in(kwargs, run_manager)
            call = self._call(messages, stop, run_manager, kwargs, streams=True)
            async with (stream := self.router.astream(**call)):
                origin.stream = stream
                async for piece in stream:
                    if piece.reply is not None:
                        self._parse(piece.reply, kwargs)
                    for chunk in to_chunks(piece):
                        if run_manager is not None:
                            await run_manager.on_llm_new_token(chunk.text, chunk=chunk)
                        yield chunk

    def _call(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None,
        run_manager: RunManager,
        kwargs: dict[str, Any],
        *,
        streams: bool,
    ) -> dict[str, Any]:
        origin = origin_in(kwargs, run_manager)
        return self._request(messages, self._body(stop, kwargs), origin, streams=streams)

    def _result(self, reply: ChatReply, kwargs: dict[str, Any]) -> ChatResult:
        self._parse(reply, kwargs)
        return to_result(reply)

    def _parse(self, reply: ChatReply, kwargs: dict[str, Any]) -> None:
        """With a class as `response_format`, the answer comes as `additional_kwargs["parsed"]`."""
        schema = kwargs.get("response_format") or self.model_kwargs.get("response_format")
        is_class = isinstance(schema, type) and issubclass(schema, BaseModel)
        if schema and is_class and reply.text and not reply.tool_calls:
            reply.extras["parsed"] = schema.model_validate_json(reply.text)

    def _resolve_model_profile(self) -> ModelProfile:
        return profile_of(self._targets())

    def _combine_llm_outputs(self, outputs: list[dict[str, Any] | None], /) -> dict[str, Any]:
        return combined(outputs)

    def _convert_cached_generations(self, cache_val: list[Generation]) -> list[ChatGeneration]:
        generations = super()._convert_cached_generations(cache_val)
        for hit in generations:
            # No request was sent, so a sum of costs must not count the first one again.
            metadata = hit.message.response_metadata
            hit.message.response_metadata = metadata | {"attempts": 0, "cost_usd": 0.0}
        return generations
