"""KV cache release for stock vLLM. This package runs inside vLLM, and uses none of the others.

    VLLM_PLUGINS=llmrix vllm serve MODEL --scheduler-cls llmrix_core.vllm_plugin.Scheduler

It only reorders the queue of free blocks, so it can change what is recomputed, never an answer.
"""

from llmrix_core.vllm_plugin.scheduler import Scheduler

__all__ = ["Scheduler"]
