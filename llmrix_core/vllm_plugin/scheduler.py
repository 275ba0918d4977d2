"""The engine's half: vLLM's own scheduler, which also tells the ledger of each request."""

import copy
import os
import traceback
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from llmrix_core.vllm_plugin.eviction import Demoter
from llmrix_core.vllm_plugin.ledger import Ledger, Prompt
from llmrix_core.vllm_plugin.startup import (
    NAME,
    RELEASE_METHOD,
    SetupError,
    limits,
    logger,
    reaching_into_vllm,
)

if TYPE_CHECKING:
    from vllm.v1.core.sched.scheduler import Scheduler as _Stock
else:
    _Stock = object


class Scheduler:
    """For `--scheduler-cls`. Builds the scheduler that vLLM would have, async or not, with ours."""

    def __new__(cls, vllm_config: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(vllm_config, "diffusion_config", None) is not None:
            raise SetupError("A diffusion model needs its own scheduler: remove --scheduler-cls")
        with reaching_into_vllm():
            # Without this hook, vLLM would leave the route out and say nothing.
            from vllm.plugins import ENDPOINT_PLUGINS_GROUP  # noqa: F401
            from vllm.v1.engine.core import EngineCore

            stock = copy.copy(vllm_config.scheduler_config)
            stock.scheduler_cls = None
            base = stock.get_scheduler_cls()
            attrgetter("add_request", "_free_request")(base)
        # Added here, and not by a general plugin, which vLLM would load without being asked to.
        setattr(EngineCore, RELEASE_METHOD, _release_on_engine)
        ours = type(base.__name__, (Releasing, base), {"__module__": __name__})
        return ours(vllm_config, *args, **kwargs)


class Releasing(_Stock):  # type: ignore[misc]
    """A mixin over one of vLLM's schedulers."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._ledger: Ledger | None = _ledger_for(self)

    def add_request(self, request: Any) -> None:
        super().add_request(request)
        self._guarded(_begin, request)

    def _free_request(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        result = super()._free_request(request, *args, **kwargs)
        self._guarded(_finish, request)
        return result

    def _guarded(self, action: Callable[..., int | None], *args: Any) -> int | None:
        if self._ledger is None:
            return None
        try:
            return action(self._ledger, *args)
        except Exception as error:
            # A ledger that starts afresh would take the blocks of live conversations for dead.
            self._ledger = None
            # The error's own text could quote a request.
            logger.error(
                "The LLMRix plugin failed with %s, and is off until a restart. vLLM goes on "
                "without it. Please report this:\n%s",
                type(error).__name__,
                "".join(traceback.format_tb(error.__traceback__)),
            )
            return None


def _ledger_for(scheduler: Any) -> Ledger:
    with reaching_into_vllm():
        pool = scheduler.kv_cache_manager.block_pool
        demote = Demoter(pool, len(scheduler.kv_cache_config.kv_cache_groups))
        fields = ("session_id", "cache_salt", "block_hashes", "prompt_token_ids", "resumable")
        attrgetter(*fields)(_request([0]))
        caching, block_size = pool.enable_caching, pool.hash_block_size
    if not caching:
        logger.warning("The LLMRix plugin has nothing to release without --enable-prefix-caching")
    if NAME not in os.environ.get("VLLM_PLUGINS", "").split(","):
        logger.warning(
            "The LLMRix scheduler is on, but /release_kv_cache is not served, so sessions cannot "
            "be ended. Add %s to VLLM_PLUGINS",
            NAME,
        )
    return Ledger(demote, block_size, *limits())


def _begin(ledger: Ledger, request: Any) -> None:
    # A resumable request comes again under the same id, and rewrites its own hashes.
    if not request.session_id or request.resumable or not request.prompt_token_ids:
        return
    chain = (getattr(request.sampling_params, "extra_args", None) or {}).get("llmrix_chain")
    prompt = Prompt(request.block_hashes, request.prompt_token_ids)
    name = str(chain) if chain else None
    ledger.begin(request.request_id, request.session_id, request.cache_salt, name, prompt)


def _finish(ledger: Ledger, request: Any) -> None:
    ledger.finish(request.request_id, request.block_hashes)


def _release_on_engine(
    engine: Any,
    session_id: str,
    salt: str | None = None,
    tokens: list[int] | None = None,
    cut: int = 0,
    lora: list[Any] | None = None,
) -> int | None:
    """Release a session, or its window `tokens` from `cut` on. `None` if the plugin is off.

    vLLM calls it between two steps of the scheduler, on the same thread.
    """

    def release(ledger: Ledger) -> int:
        if tokens is None:
            return ledger.release_session(session_id, salt)
        hashes = _request(tokens, salt, lora, engine.request_block_hasher).block_hashes
        return ledger.release_window(session_id, salt, Prompt(hashes, tokens), cut)

    scheduler = engine.scheduler
    return scheduler._guarded(release) if isinstance(scheduler, Releasing) else None


def _request(
    tokens: list[int], salt: str | None = None, lora: list[Any] | None = None, hasher: Any = None
) -> Any:
    """A request that is never run, so that vLLM hashes its tokens as it would a real one's."""
    from vllm import SamplingParams
    from vllm.lora.request import LoRARequest
    from vllm.v1.request import Request

    return Request(
        NAME,
        tokens,
        SamplingParams(max_tokens=1),
        None,
        cache_salt=salt,
        lora_request=LoRARequest(*lora) if lora else None,
        block_hasher=hasher,
    )
