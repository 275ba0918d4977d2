"""vLLM's real scheduler and block pool, driven without a model.

Run its users in vLLM's environment: `python scripts/vllm_env.py cpu -m benchmarks.NAME`.

    replica = Replica(pool_tokens=32_000, plugin=True)
    cached = replica.run(prompt, output, session="s1", chain="main")
    replica.release("s1")
"""

import dataclasses
import functools
import itertools
import json
import tempfile
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from vllm import SamplingParams
from vllm.config import CacheConfig, DeviceConfig, ModelConfig, SchedulerConfig, VllmConfig
from vllm.utils.hashing import get_hash_fn_by_name
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.engine.core import EngineCore
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager

_MAX_MODEL_LEN = 2**17


@dataclasses.dataclass(repr=False)
class Job:
    """A submitted request. `cached_tokens` is what a server would report, once it has begun."""

    id: str
    unsampled: deque[int]
    cached_tokens: int | None = None


class Replica:
    """One engine. `pool_tokens` is its usable KV pool. `settings` go to vLLM's `CacheConfig`."""

    def __init__(
        self,
        pool_tokens: int,
        block_size: int = 16,
        *,
        plugin: bool = True,
        async_scheduling: bool = False,
        **settings: Any,
    ) -> None:
        config = _config(block_size, plugin, settings)
        # Set late, because vLLM turns it off on a CPU.
        config.scheduler_config.async_scheduling = async_scheduling
        # vLLM keeps one block for itself.
        config.cache_config.num_gpu_blocks = blocks = pool_tokens // block_size + 1
        self.scheduler = config.scheduler_config.get_scheduler_cls()(
            vllm_config=config,
            kv_cache_config=kv.KVCacheConfig(blocks, [], [_full_attention(block_size)]),
            structured_output_manager=StructuredOutputManager(config),
            block_size=block_size,
            hash_block_size=block_size,
        )
        hash_function = get_hash_fn_by_name(config.cache_config.prefix_caching_hash_algo)
        _seed_hashes(hash_function)
        self.engine = object.__new__(EngineCore)
        self.engine.scheduler = self.scheduler
        self.engine.request_block_hasher = get_request_block_hasher(block_size, hash_function)
        self._plugin = plugin
        self._capacity = min((blocks - 1) * block_size, _MAX_MODEL_LEN)
        self._ids = map(str, itertools.count())
        self._jobs: dict[str, Job] = {}
        self._in_flight: deque[tuple[Any, ModelRunnerOutput]] = deque()
        self._steps_ahead = int(async_scheduling)

    def run(self, prompt: Sequence[int], output: Sequence[int] = (0,), **labels: Any) -> int:
        """`submit` a request and `drain`. Returns its cached tokens."""
        job = self.submit(prompt, output, **labels)
        self.drain()
        return job.cached_tokens

    def submit(
        self,
        prompt: Sequence[int],
        output: Sequence[int] = (0,),
        *,
        session: str | None = None,
        chain: str | None = None,
        salt: str | None = None,
        **fields: Any,
    ) -> Job:
        """Queue a request that will generate `output`. `fields` go to vLLM's `Request`."""
        if not prompt or not output or len(prompt) + len(output) > self._capacity:
            raise ValueError(f"expected a prompt and an output within {self._capacity} tokens")
        job = Job(next(self._ids), deque(output))
        self._jobs[job.id] = job
        extra_args = {"llmrix_chain": chain} if chain else None
        sampling = SamplingParams(max_tokens=len(output), ignore_eos=True, extra_args=extra_args)
        fields |= {"session_id": session, "cache_salt": salt}
        hasher = self.engine.request_block_hasher
        request = Request(job.id, list(prompt), sampling, None, block_hasher=hasher, **fields)
        self.scheduler.add_request(request)
        return job

    def step(self) -> None:
        """Schedule one batch, and feed back what a model would have sampled."""
        batch = self.scheduler.schedule()
        ids = list(batch.num_scheduled_tokens)
        sampled = [self._sample(request_id) for request_id in ids]
        fields = {"req_ids": ids, "sampled_token_ids": sampled}
        if "req_id_to_index" in ModelRunnerOutput.__dataclass_fields__:  # Gone by 0.36.
            fields["req_id_to_index"] = {request_id: at for at, request_id in enumerate(ids)}
        self._in_flight.append((batch, ModelRunnerOutput(**fields)))
        while len(self._in_flight) > self._steps_ahead:
            for reply in self.scheduler.update_from_output(*self._in_flight.popleft()).values():
                for output in reply.outputs:
                    self._record(output)

    def drain(self) -> None:
        """Step until every request has finished."""
        while self.scheduler.has_unfinished_requests():
            self.step()

    def abort(self, job: Job) -> None:
        self.scheduler.finish_requests(job.id, RequestStatus.FINISHED_ABORTED)
        del self._jobs[job.id]

    def release(
        self,
        session: str,
        *,
        salt: str | None = None,
        window: Sequence[int] | None = None,
        cut: int = 0,
    ) -> int | None:
        """Release a session, or its old `window` from token `cut` on. Counts the blocks demoted.

        `None` without the plugin.
        """
        tokens = None if window is None else list(window)
        return self.engine.llmrix_release(session, salt, tokens, cut) if self._plugin else None

    def _sample(self, request_id: str) -> list[int]:
        in_prefill = self.scheduler.requests[request_id].is_prefill_chunk
        unsampled = self._jobs[request_id].unsampled
        return [unsampled.popleft() if unsampled else 0] if not in_prefill else []

    def _record(self, output: Any) -> None:
        job = self._jobs[output.request_id]
        if output.prefill_stats is not None:
            job.cached_tokens = output.prefill_stats.num_cached_tokens
        if output.finished:
            del self._jobs[job.id]


def _config(block_size: int, plugin: bool, settings: dict[str, Any]) -> VllmConfig:
    return VllmConfig(
        model_config=_model(),
        device_config=DeviceConfig("cpu"),
        cache_config=CacheConfig(block_size=block_size, **settings),
        scheduler_config=SchedulerConfig(
            max_model_len=_MAX_MODEL_LEN,
            is_encoder_decoder=False,
            max_num_batched_tokens=8192,
            scheduler_cls="llmrix_core.vllm_plugin.Scheduler" if plugin else None,
        ),
    )


def _full_attention(block_size: int) -> Any:
    shape = {"block_size": block_size, "num_kv_heads": 1, "head_size": 1, "dtype": torch.float32}
    if hasattr(kv, "FullAttentionSpec"):  # Gone by 0.36.
        return kv.KVCacheGroupSpec(["layer"], kv.FullAttentionSpec(**shape))
    layer = kv.KVCacheLayerConfig(FullAttentionManager.config(), kv.AttentionSpec(**shape))
    return kv.KVCacheGroup.from_layers({"layer": layer})


@functools.cache
def _model() -> ModelConfig:
    description = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "max_position_embeddings": _MAX_MODEL_LEN,
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(description))
        return ModelConfig(folder, skip_tokenizer_init=True, enforce_eager=True, dtype="float32")


# The seed is global, and may be random: a second one would orphan every earlier replica's blocks.
_seed_hashes = functools.cache(init_none_hash)
