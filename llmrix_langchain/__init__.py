"""LLMRix for LangChain: routed chat, embeddings and rerank, and the care of their KV cache."""

from importlib import import_module
from typing import TYPE_CHECKING

from llmrix_core.errors import needs_extra

with needs_extra("langchain"):
    from llmrix_langchain.callbacks import KVCacheCallbackHandler
    from llmrix_langchain.chat_models import ChatLLMRix
    from llmrix_langchain.embeddings import LLMRixEmbeddings
    from llmrix_langchain.rerank import LLMRixRerank
    from llmrix_langchain.trimming import trim_in_steps

__all__ = [
    "CacheAwareTrimMiddleware",
    "ChatLLMRix",
    "KVCacheCallbackHandler",
    "LLMRixEmbeddings",
    "LLMRixRerank",
    "ReleasingSaver",
    "trim_in_steps",
]

# These bring in `langchain.agents` and LangGraph, which a program without agents need not load.
_LAZY = {"CacheAwareTrimMiddleware": "trim_middleware", "ReleasingSaver": "checkpoints"}

if TYPE_CHECKING:
    from llmrix_langchain.checkpoints import ReleasingSaver
    from llmrix_langchain.trim_middleware import CacheAwareTrimMiddleware
else:

    def __getattr__(name: str) -> type:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with needs_extra("langchain"):
            return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_LAZY]
