"""A chat model whose hooks learn the config of the call that they serve.

LangChain gives `_stream` neither the config nor a run manager, and gives `_generate` no
`configurable`. So each entry point reads the config itself and passes it down as a keyword, which
is kept out of traces and of the response cache's key.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any, cast

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import RunnableConfig

from llmrix_langchain._origin import origin_of

ORIGIN = "_llmrix_origin"

_NOT_TRACED = frozenset({ORIGIN, "extra_headers"})
_NOT_IN_CACHE_KEY = frozenset({ORIGIN, "session_id", "chain"})


class OriginAwareChatModel(BaseChatModel):
    """Adds the call's `Origin` to the keywords of `_generate`, `_stream` and their twins."""

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        """Get a whole answer."""
        kwargs[ORIGIN] = origin_of(config)
        return super().invoke(input, config, **kwargs)

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        """The async twin of `invoke`."""
        kwargs[ORIGIN] = origin_of(config)
        return await super().ainvoke(input, config, **kwargs)

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        """Get an answer chunk by chunk. Closing or dropping the iterator stops the upstream."""
        kwargs[ORIGIN] = origin_of(config)
        return super().stream(input, config, **kwargs)

    async def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        """The async twin of `stream`."""
        origin = kwargs[ORIGIN] = origin_of(config)
        chunks = super().astream(input, config, **kwargs)
        try:
            async with aclosing(cast("AsyncGenerator[AIMessageChunk]", chunks)):
                async for chunk in chunks:
                    yield chunk
        finally:
            # LangChain drops `_astream` unclosed, which would hold the lease a while longer.
            if origin.stream is not None:
                await origin.stream.aclose()

    def stream_events(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        """Get an answer as LangChain's events."""
        return super().stream_events(input, config, **_for_events(config, kwargs))

    def astream_events(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Any:
        """The async twin of `stream_events`."""
        return super().astream_events(input, config, **_for_events(config, kwargs))

    def _get_invocation_params(
        self, stop: list[str] | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        traced = {name: value for name, value in kwargs.items() if name not in _NOT_TRACED}
        return {**self._identifying_params, "_type": self._llm_type, "stop": stop, **traced}

    def _get_llm_string(self, stop: list[str] | None = None, **kwargs: Any) -> str:
        keyed = {name: value for name, value in kwargs.items() if name not in _NOT_IN_CACHE_KEY}
        if tenant := (kwargs.get(ORIGIN) or origin_of()).tenant:
            keyed["tenant"] = tenant
        return super()._get_llm_string(stop, **keyed)


def _for_events(config: RunnableConfig | None, kwargs: dict[str, Any]) -> dict[str, Any]:
    # The earlier versions go through `astream`.
    return kwargs | {ORIGIN: origin_of(config)} if kwargs.get("version") == "v3" else kwargs
