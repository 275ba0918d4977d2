"""LLMRix for LangChain: a routed chat model, and a handler that follows its KV cache."""

from llmrix_core.errors import needs_extra

with needs_extra("langchain"):
    from llmrix_langchain.callbacks import KVCacheCallbackHandler
    from llmrix_langchain.chat_models import ChatLLMRix

__all__ = ["ChatLLMRix", "KVCacheCallbackHandler"]
