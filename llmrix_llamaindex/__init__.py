"""LLMRix for LlamaIndex: routed models that keep each conversation on its KV cache."""

from llmrix_core.errors import needs_extra

with needs_extra("llamaindex"):
    from llmrix_llamaindex.callbacks import KVCacheCallbackHandler
    from llmrix_llamaindex.embeddings import LLMRixEmbedding
    from llmrix_llamaindex.llm import LLMRix
    from llmrix_llamaindex.memory import SessionMemory
    from llmrix_llamaindex.rerank import LLMRixRerank

__all__ = ["KVCacheCallbackHandler", "LLMRix", "LLMRixEmbedding", "LLMRixRerank", "SessionMemory"]
