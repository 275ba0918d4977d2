"""However a stream is left, its upstream is closed and its lease is free for the next call."""

import asyncio
import gc

import pytest
from langchain_core.output_parsers import StrOutputParser

from llmrix_core import events
from tests.upstream import DONE, STOP, delta, eventually, repeat, stream

from .agents import agent_over, thread, weather

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")

INPUTS = {"messages": [("user", "Hi")]}
SHAPES = {
    "bare": lambda llm: llm,
    "with tools": lambda llm: llm.bind_tools([weather]),
    "in a chain": lambda llm: llm | StrOutputParser(),
    "with fallbacks": lambda llm: llm.with_fallbacks([llm]),
}


@pytest.fixture
def router(router_over, upstream):
    return router_over(upstream, model={"limits": {"max-concurrency": 1}})


@pytest.fixture
def ended(upstream, router):
    """The router's calls that have ended. The first answer never does by itself."""
    upstream.script(stream(then=repeat(delta(content="la"))))
    ended = []
    router.subscribe(lambda e: isinstance(e, events.RequestCompleted) and ended.append(e))
    return ended


@pytest.fixture
def assert_free(llm, upstream, ended):
    def assert_free():
        eventually(lambda: ended and not upstream.sockets)
        assert llm.invoke("Hi").content == "OK"

    return assert_free


@pytest.mark.parametrize("shape", ["bare", "with tools", "with fallbacks"])
def test_a_break(llm, assert_free, shape):
    for _ in SHAPES[shape](llm).stream("Hi"):
        break
    assert_free()


def test_a_break_from_a_sync_chain_or_agent(llm, upstream):
    """LangChain reads these to their end, whatever the model, so this answer has one."""
    upstream.always(stream(*[delta(content="la"), 0.02] * 5, STOP, DONE))
    for _ in SHAPES["in a chain"](llm).stream("Hi"):
        break
    for _ in agent_over(llm).stream(INPUTS, thread("t1"), stream_mode="messages"):
        break
    assert llm.invoke("Hi", stream=True).content == "la" * 5


@pytest.mark.parametrize("shape", SHAPES)
def test_an_async_break(llm, assert_free, loop, shape):
    async def leave():
        async for _ in SHAPES[shape](llm).astream("Hi"):
            break

    loop.run(leave())
    assert_free()


def test_closing_ends_the_call_at_once(llm, ended, assert_free):
    chunks = llm.stream("Hi")
    next(chunks)
    assert not ended
    chunks.close()
    assert len(ended) == 1
    assert_free()


def test_closing_an_async_stream_ends_the_call_at_once(llm, ended, assert_free, loop):
    async def leave():
        chunks = llm.astream("Hi")
        await anext(chunks)
        await chunks.aclose()
        return len(ended)

    assert loop.run(leave()) == 1
    assert_free()


def test_a_break_from_events(llm, assert_free):
    for _ in llm.stream_events("Hi", version="v3").text:
        break
    gc.collect()  # LangChain's object has no `close`, and refers to itself.
    assert_free()


def test_a_break_from_the_earlier_events(llm, assert_free, loop):
    async def leave():
        async for event in llm.astream_events("Hi", version="v2"):
            if event["event"] == "on_chat_model_stream":
                break

    loop.run(leave())
    assert_free()


def test_closing_async_events(llm, assert_free, loop):
    async def leave():
        async with await llm.astream_events("Hi", version="v3") as answer:
            async for _ in answer.text:
                break

    loop.run(leave())
    assert_free()


def test_an_async_break_from_an_agent(llm, assert_free, loop):
    async def leave():
        async for _ in agent_over(llm).astream(INPUTS, thread("t1"), stream_mode="messages"):
            break

    loop.run(leave())
    assert_free()


def test_cancelling_a_call(llm, upstream, assert_free, loop):
    async def leave():
        task = asyncio.create_task(llm.ainvoke("Hi", stream=True))
        await asyncio.to_thread(eventually, lambda: upstream.chats)
        task.cancel()
        await asyncio.wait([task])

    loop.run(leave())
    assert_free()
