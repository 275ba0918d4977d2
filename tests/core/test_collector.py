"""The garbage collector ends a dropped call at any moment, also while its thread holds a lock."""

import asyncio
import gc
import linecache
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmrix_core import Router, events
from llmrix_core.runtime.asynchronous import AsyncRuntime
from llmrix_core.runtime.blocking import BlockingRuntime
from tests.configs import config, integration
from tests.redis_server import RedisServer
from tests.upstream import answer, cut, delta, eventually, hang, stream

DROPPED = 24
TAKES_A_LOCK = re.compile(r"\s*with self\.\w*(lock|wake|not_empty|not_full):")


@pytest.fixture(params=["local", "redis"])
def router(request, upstream):
    upstream.script(*[stream(delta(content="Hello"), then=hang)] * DROPPED).always(answer("OK"))
    pool = {"a": integration(upstream, provider="local")}
    with RedisServer() as server:
        state = {"mode": request.param, "redis": {"uri": server.uri}}
        with Router.from_dict(config(pool, state=state)) as router:
            yield router


@pytest.fixture
def completed(router):
    seen = []
    router.subscribe(lambda e: isinstance(e, events.RequestCompleted) and seen.append(e))
    gc.freeze()  # So that a collection is quick.
    yield seen
    gc.unfreeze()


def chat_and_collect_under_each_lock(router, unfinished):
    """Each lock that the chat takes, ours or a library's, sees one of `unfinished` collected."""
    replies = []

    def trace(frame, event, _):
        above = linecache.getline(frame.f_code.co_filename, frame.f_lineno - 1)
        if event == "line" and unfinished and TAKES_A_LOCK.match(above):
            cycle = [unfinished.pop()]
            cycle.append(cycle)
            del cycle
            gc.collect()
        return trace

    def chat():
        while unfinished:
            sys.settrace(trace)
            replies.append(router.chat("Hi", session_id="other").text)

    thread = threading.Thread(target=chat, daemon=True)
    thread.start()
    thread.join(30)
    assert not thread.is_alive(), "the collector deadlocked its thread"
    assert set(replies) == {"OK"}
    return len(replies)


def test_a_generator_with_an_open_stream(router, upstream, completed):
    def read():
        with router.stream("Hi", session_id="t1") as chunks:
            yield from chunks

    generators = [read() for _ in range(DROPPED)]
    assert {next(generator).text for generator in generators} == {"Hello"}

    chats = chat_and_collect_under_each_lock(router, generators)

    eventually(lambda: len(completed) == DROPPED + chats)
    router.close()
    eventually(lambda: not upstream.sockets)


async def test_an_async_generator_and_its_stream_end_the_call_once(router, completed, caplog):
    """The collector hands the stream to the janitor, and the generator to its loop."""

    async def read():
        async with router.astream("Hi") as chunks:
            async for chunk in chunks:
                yield chunk

    for dropped in range(1, DROPPED + 1):
        cycle = [read()]
        await anext(cycle[0])
        cycle.append(cycle)
        del cycle
        await asyncio.to_thread(gc.collect)
        await asyncio.to_thread(eventually, lambda count=dropped: len(completed) == count)
    assert caplog.records == []


@pytest.mark.parametrize("collections", [0, 1])
async def test_a_broken_stream_is_left_to_its_loop_to_close(upstream, recwarn, collections):
    upstream.script(stream(delta(content="Hello"), 0.05, then=cut))
    async with Router.from_dict(config({"a": integration(upstream)})) as router:
        gc.collect()
        recwarn.clear()
        cycle = [router.astream("Hi")]
        await anext(cycle[0])
        await asyncio.to_thread(eventually, lambda: not upstream.sockets)
        await asyncio.sleep(0.05)
        for _ in range(collections):  # Surviving one changes the order of finalisers.
            gc.collect()
        cycle.append(cycle)
        del cycle
        await asyncio.to_thread(gc.collect)
        await asyncio.sleep(0.05)
    assert [str(warning.message) for warning in recwarn] == []


def test_a_call_whose_loop_stopped_under_it(router, upstream, completed):
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        loop.set_exception_handler(lambda *_: None)  # It would complain of each closed task.
        calls = [router.achat("Hi", session_id="t1") for _ in range(DROPPED)]
        tasks = [loop.create_task(call) for call in calls]
        runner.run(asyncio.to_thread(eventually, lambda: len(upstream.chats) == len(tasks)))

        chats = chat_and_collect_under_each_lock(router, list(map(_ClosedWhenCollected, calls)))

        eventually(lambda: len(completed) == DROPPED + chats)


class _ClosedWhenCollected:
    """Does what the collector does to a dead loop's coroutines, and leaves the loop usable."""

    def __init__(self, coroutine):
        self._coroutine = coroutine

    def __del__(self):
        self._coroutine.close()


@pytest.mark.parametrize("runtime", [BlockingRuntime, AsyncRuntime])
def test_racing_first_calls_share_one_transport(runtime):
    """A second one would be left to the collector, with its connections."""
    both_building, first_has_one = threading.Barrier(2), threading.Event()

    class Racing(runtime):
        def _make_transport(self):
            if both_building.wait(10):
                first_has_one.wait(10)
            return super()._make_transport()

    def load(racing):
        transport = racing.load()
        first_has_one.set()
        return transport

    with ThreadPoolExecutor(2) as threads:
        one, other = threads.map(load, [Racing()] * 2)
    assert one is other
