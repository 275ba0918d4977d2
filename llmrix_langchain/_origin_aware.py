"""A chat model whose hooks learn the config of the call that they serve.

LangChain gives `_stream` neither the config nor a run manager, and gives `_generate` no
`configurable`. So each entry point reads the config itself and passes it down as a keyword, which
a subclass keeps out of traces and of the response cache's key.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Set
from contextlib import aclosing
from typing import Any, TypeAlias, cast

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import RunnableConfig

from llmrix_langchain._origin import Origin, origin_of

ORIGIN = "_llmrix_origin"

NOT_TRACED = frozenset({ORIGIN, "extra_headers"})
NOT_IN_CACHE_KEY = frozenset({ORIGIN, "session_id", "chain", "timeout", "execution"})

RunManager: TypeAlias = CallbackManagerForLLMRun | AsyncCallbackManagerForLLMRun | None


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


def origin_in(kwargs: dict[str, Any], run_manager: RunManager) -> Origin:
    """Take the call's origin out of a hook's keywords."""
    # `generate` has no config, and comes by none of the entry points that read one.
    return kwargs.pop(ORIGIN, None) or origin_of(None, getattr(run_manager, "metadata", None))


def without(kwargs: dict[str, Any], names: Set[str]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name not in names}


def _for_events(config: RunnableConfig | None, kwargs: dict[str, Any]) -> dict[str, Any]:
    # The earlier versions go through `astream`.
    return kwargs | {ORIGIN: origin_of(config)} if kwargs.get("version") == "v3" else kwargs
