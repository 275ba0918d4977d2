"""LLMRix for LlamaIndex: a routed LLM that keeps each conversation on its KV cache."""

from llmrix_core.errors import needs_extra

with needs_extra("llamaindex"):
    from llmrix_llamaindex.callbacks import KVCacheCallbackHandler
    from llmrix_llamaindex.llm import LLMRix

__all__ = ["KVCacheCallbackHandler", "LLMRix"]
