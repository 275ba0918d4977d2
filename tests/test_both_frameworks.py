"""One router under LangChain and LlamaIndex at once."""

import asyncio
import contextlib

import pytest

from llmrix_core import QuotaExceededError, Router
from llmrix_langchain import ChatLLMRix
from llmrix_llamaindex import LLMRix
from tests.configs import config, integration
from tests.upstream import answer, delta, failure, repeat, stream


@pytest.fixture
async def both():
    """A LangChain model and a LlamaIndex one, over one router."""
    async with contextlib.AsyncExitStack() as stack:

        def both(*args, **settings):
            router = stack.push_async_exit(Router.from_dict(config(*args, **settings)))
            return ChatLLMRix(router=router), LLMRix(router=router)

        yield both


async def test_a_quota_counts_the_calls_of_both(both, upstream):
    upstream.always(answer("OK", pause=0.05))
    chain, index = both({"a": integration(upstream)}, route={"quota": {"requests-per-minute": 5}})
    calls = [ask("Hi") for ask in (chain.ainvoke, index.acomplete) * 4]
    results = await asyncio.gather(*calls, return_exceptions=True)
    assert sum(isinstance(result, QuotaExceededError) for result in results) == 3
    assert len(upstream.chats) == 5
    for ask in chain.invoke, index.complete:
        with pytest.raises(QuotaExceededError):
            ask("Hi")


@pytest.mark.parametrize("order", [1, -1])
def test_a_failure_that_one_meets_spares_the_other(both, upstreams, order):
    down, up = upstreams(2)
    down.always(failure(503))
    targets = {"down": integration(down, model={"priority": 1}), "up": integration(up)}
    chain, index = both(targets, execution={"max-retries": 0, "failure-threshold": 1})
    for ask in (chain.invoke, index.complete)[::order]:
        assert ask("Hi").text == "OK"
    assert (len(down.chats), len(up.chats)) == (1, 2)


@pytest.mark.parametrize("order", [1, -1])
def test_ones_stream_holds_the_lease_until_it_is_left(both, upstream, order):
    upstream.script(stream(then=repeat(delta(content="more"))))
    chain, index = both({"a": integration(upstream, model={"limits": {"max-concurrency": 1}})})
    start, ask = [(chain.stream, index.complete), (index.stream_complete, chain.invoke)][::order][0]
    with contextlib.closing(start("Hi")) as chunks:
        next(chunks)
        with pytest.raises(QuotaExceededError):
            ask("Hi")
    assert ask("Hi").text == "OK"


def test_a_session_has_one_replica_and_one_end(both, upstreams):
    replicas = upstreams(3)
    chain, index = both({"gpu": integration(*replicas, provider="vllm")}, "balanced")
    for number in range(4):
        chain.invoke(f"Q{number}", session_id="t1")
        index.complete(f"Q{number}", session_id="t1")
    assert sorted(len(replica.chats) for replica in replicas) == [0, 0, 8]
    assert len(index.end_session("t1")) == 1
    assert chain.end_session("t1") == []
