import asyncio
from argparse import Namespace
from types import SimpleNamespace

import pytest
import vllm
from vllm.renderers.online_renderer import OnlineRenderer
from vllm.v1.core.block_pool import BlockHashToBlockMap
from vllm.v1.core.kv_cache_utils import FreeKVCacheBlockQueue
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request

from benchmarks.vllm_scheduler import Replica
from llmrix_core.vllm_plugin.endpoints import Endpoints
from llmrix_core.vllm_plugin.startup import SetupError
from tests.engines.scheduler.watched import BLOCK, text

CANNOT_WORK = f"cannot work with vLLM {vllm.__version__.partition('+')[0]}.*"


def start_route(engine):
    """Starts the API server's half over `engine`, with a direct call in place of vLLM's socket."""

    async def call(method, *arguments):
        return [getattr(engine, method)(*arguments)]

    client = SimpleNamespace(engine_core=SimpleNamespace(call_utility_all_async=call))
    state = SimpleNamespace(
        online_renderer=object.__new__(OnlineRenderer),
        openai_serving_models=SimpleNamespace(lora_requests={}),
    )
    asyncio.run(Endpoints().init_state(client, state, Namespace(api_key=None)))


@pytest.mark.parametrize("asynchronous", [False, True])
def test_it_builds_on_the_scheduler_that_vllm_would_choose(asynchronous):
    replica = Replica(1024, async_scheduling=asynchronous)
    assert isinstance(replica.scheduler, AsyncScheduler) == asynchronous
    start_route(replica.engine)


@pytest.mark.parametrize(
    ("owner", "part"),
    [
        (Scheduler, "_free_request"),
        (FreeKVCacheBlockQueue, "remove"),
        (BlockHashToBlockMap, "get_one_block"),
        (vllm.plugins, "ENDPOINT_PLUGINS_GROUP"),
    ],
)
def test_a_vllm_that_lacks_a_part_is_refused_by_name(monkeypatch, owner, part):
    monkeypatch.delattr(owner, part)
    with pytest.raises(SetupError, match=f"{CANNOT_WORK}{part}.*remove --scheduler-cls"):
        Replica(1024)


def test_a_vllm_whose_parts_changed_is_refused(monkeypatch):
    engine = Replica(1024).engine
    del engine.request_block_hasher
    with pytest.raises(SetupError, match=f"{CANNOT_WORK}trial release"):
        start_route(engine)
    monkeypatch.setattr(OnlineRenderer, "render_chat", lambda self, request: None)
    with pytest.raises(SetupError, match=f"{CANNOT_WORK}skip_mm_cache"):
        start_route(Replica(1024).engine)
    monkeypatch.setattr(Request, "__init__", lambda self: None)
    with pytest.raises(SetupError, match=CANNOT_WORK):
        Replica(1024)


def test_the_route_without_the_scheduler_names_the_flag():
    with pytest.raises(SetupError, match=r"Add --scheduler-cls llmrix_core\.vllm_plugin\.Sched"):
        start_route(engine=object())


def test_a_bad_limit_is_named(monkeypatch):
    monkeypatch.setenv("LLMRIX_VLLM_TTL", "1h")
    with pytest.raises(SetupError, match="LLMRIX_VLLM_TTL: expected a whole number"):
        Replica(1024)


def test_a_fault_in_the_plugin_turns_it_off_and_vllm_goes_on(monkeypatch):
    replica, prompt = Replica(1024), text(2, 1)
    replica.run(prompt, session="a")
    monkeypatch.setattr("llmrix_core.vllm_plugin.holdings.Holdings.add", None)
    assert replica.run(prompt, session="a") == 2 * BLOCK
    assert replica.release("a") is None


def test_without_prefix_caching_there_is_nothing_to_release():
    replica = Replica(1024, enable_prefix_caching=False)
    replica.run(prompt := text(2, 1), session="a")
    assert replica.release("a", window=prompt) == 0
