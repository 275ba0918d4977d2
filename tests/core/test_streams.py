"""What a stream delivers, and how it ends."""

import asyncio
import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import llmrix_core as llmrix
from llmrix_core import Router, events
from tests.configs import config, integration
from tests.upstream import (
    DONE,
    PING,
    ROLE,
    STOP,
    USAGE,
    answer,
    cut,
    delta,
    event,
    eventually,
    hang,
    repeat,
    reset,
    stream,
    whole,
)

HELLO = delta(content="Hello")
ONE_AT_A_TIME = {"limits": {"max-concurrency": 1}}


def read(router, **options):
    with router.stream("Hi", **options) as chunks:
        *output, last = chunks
    return output, last.reply


def call_delta(index=None, id=None, name=None, arguments=None):
    function = {"name": name, "arguments": arguments}
    return delta(tool_calls=[{"index": index, "id": id, "function": function}])


@pytest.mark.parametrize(
    "ending",
    [
        stream(HELLO, DONE),
        stream(HELLO),
        stream(HELLO, then=cut),
        stream(HELLO, 0.05, then=reset),
        stream(HELLO + event({"error": {"message": "engine died", "code": 500}})),
        stream(HELLO, delta("error")),
        stream(HELLO, delta("abort"), DONE),
        stream(HELLO, delta("aborted"), DONE),
        stream(HELLO, delta("insufficient_system_resource"), DONE),
        stream(HELLO, b"data: {oops\n\n"),
        stream(HELLO, b'data: {"choices": [{"del'),
    ],
)
def test_a_failure_after_output_is_an_error_and_never_a_replay(make_router, upstreams, ending):
    a, b = upstreams(2)
    a.script(ending)
    router = make_router({"a": integration(a), "b": integration(b)})
    shown = []

    with pytest.raises(llmrix.ModelUnavailableError) as caught, router.stream("Hi") as chunks:
        shown.extend(chunk.text for chunk in chunks)

    assert shown == ["Hello"]
    assert (caught.value.partial.text, caught.value.partial.target) == ("Hello", "a/m")
    assert (len(a.chats), b.chats) == (1, [])


@pytest.mark.parametrize(
    "output", [delta(reasoning="Hm"), delta(refusal="No"), call_delta(0, "c1", "weather")]
)
def test_any_real_output_commits_the_target(make_router, upstream, output):
    upstream.script(stream(ROLE, output, DONE))
    with pytest.raises(llmrix.IncompleteStreamError):
        read(make_router({"a": integration(upstream)}))
    assert len(upstream.chats) == 1


@pytest.mark.parametrize("ending", [stream(HELLO, STOP), stream(HELLO, STOP, then=cut)])
def test_a_finish_reason_makes_the_answer_whole(make_router, upstream, ending):
    upstream.script(ending)
    _, reply = read(make_router({"a": integration(upstream)}))
    assert (reply.text, reply.finish_reason, reply.usage) == ("Hello", "stop", None)


def test_an_empty_answer_is_an_answer(make_router, upstream):
    upstream.script(stream(ROLE, delta("length"), DONE, then=hang))
    output, reply = read(make_router({"a": integration(upstream)}))
    assert (output, reply.text, reply.finish_reason, reply.attempts) == ([], "", "length", 1)


def test_a_server_that_ignores_stream_still_answers(make_router, upstream):
    upstream.script(whole({"choices": [{"message": {"content": "All"}, "finish_reason": "stop"}]}))
    output, reply = read(make_router({"a": integration(upstream)}))
    assert ([chunk.text for chunk in output], reply.text) == (["All"], "All")


def test_lines_split_at_cr_and_lf_only(make_router, upstream):
    text = "a\u2028b\u0085c\x1cd"
    data = delta(content=text).replace(b"\n", b"\r\n") + STOP.replace(b"\n", b"\r")
    upstream.script(stream(*(data[at : at + 1] for at in range(len(data)))))
    assert read(make_router({"a": integration(upstream)}))[1].text == text


def test_usage_is_counted_once(make_router, upstream):
    running = event({"choices": [{"delta": {"content": "A"}}], "usage": {"prompt_tokens": 10}})
    upstream.script(stream(running, STOP, event({"choices": [], "usage": USAGE}), DONE))
    router, recorded = make_router({"a": integration(upstream)}), []
    router.subscribe(lambda e: isinstance(e, events.UsageRecorded) and recorded.append(e.usage))
    _, reply = read(router)
    assert recorded == [reply.usage] == [llmrix.Usage(10, 5)]


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_is_read_under_either_name(make_router, upstream, field):
    upstream.script(stream(delta(**{field: "Let "}), delta(**{field: "me"}), HELLO, STOP))
    output, reply = read(make_router({"a": integration(upstream)}))
    assert [chunk.reasoning for chunk in output] == ["Let ", "me", ""]
    assert reply.message["reasoning_content"] == "Let me"


def test_reasoning_details_are_whole_again(make_router, upstream):
    pieces = [
        {"type": "reasoning.text", "index": 0, "text": "Let "},
        {"type": "reasoning.text", "index": 0, "text": "me", "signature": "sig"},
        {"type": "reasoning.encrypted", "index": 1, "data": "abc"},
    ]
    upstream.script(stream(*(delta(reasoning_details=[piece]) for piece in pieces), STOP))
    _, reply = read(make_router({"a": integration(upstream)}))
    assert reply.message["reasoning_details"] == [pieces[1] | {"text": "Let me"}, pieces[2]]


PARIS, ROME = '{"city": "Paris"}', '{"city": "Rome"}'
TWO_CALLS = {
    "interleaved": [
        (0, "c1", "f"),
        (1, "c2", "f"),
        (0, None, None, PARIS[:5]),
        (1, None, None, ROME),
        (0, None, None, PARIS[5:]),
    ],
    "one index": [(0, "c1", "f", PARIS[:5]), (0, None, None, PARIS[5:]), (0, "c2", "f", ROME)],
    "no index": [
        (None, "c1", "f"),
        (None, None, None, PARIS),
        (None, "c2", "f"),
        (None, None, None, ROME),
    ],
    "no index and no id": [(None, None, "f", PARIS), (None, None, "f"), (None, None, None, ROME)],
    "one id": [(0, "c1", "f", PARIS), (1, "c1", "f", ROME)],
    "one id and one index": [
        (0, "c1", "f", PARIS),
        (0, "c1", "f", ROME[:5]),
        (0, "c1", "f", ROME[5:]),
    ],
    "all repeated": [
        (0, "c1", "f", PARIS[:5]),
        (0, "c1", "f", PARIS[5:]),
        (0, "c1", "f", ""),
        (1, "c2", "f", ROME),
    ],
    "an index from 1": [(1, "c1", "f", PARIS), (2, "c2", "f", ROME)],
}


@pytest.mark.parametrize("shape", TWO_CALLS)
def test_parallel_tool_calls_come_apart(make_router, upstream, shape):
    upstream.script(stream(*(call_delta(*piece) for piece in TWO_CALLS[shape]), STOP))

    output, reply = read(make_router({"a": integration(upstream)}))

    functions = [call["function"] for call in reply.tool_calls]
    assert functions == [{"name": "f", "arguments": PARIS}, {"name": "f", "arguments": ROME}]
    assert len({call["id"] for call in reply.tool_calls}) == 2
    for position, call in enumerate(reply.tool_calls):
        own = [piece for c in output for piece in c.tool_calls if piece.position == position]
        joined = ["".join(filter(None, parts)) for parts in list(zip(*own, strict=True))[1:]]
        assert joined == [call["id"], "f", call["function"]["arguments"]]


def test_leaving_early_stops_the_upstream_and_frees_the_lease(make_router, upstream):
    upstream.always(stream(HELLO, then=repeat(PING)))
    router = make_router({"a": integration(upstream, model=ONE_AT_A_TIME)})
    for _ in range(200):
        with router.stream("Hi") as chunks:
            next(chunks)
        assert chunks.reply.text == "Hello"
    eventually(lambda: not upstream.sockets)
    assert router.explain("Hi").excluded == {}


def test_abandoned_streams_leave_nothing_behind(make_router, upstream):
    upstream.always(stream(HELLO, then=hang))
    router = make_router({"a": integration(upstream, model={"limits": {"max-concurrency": 200}})})
    completed = []
    router.subscribe(lambda e: isinstance(e, events.RequestCompleted) and completed.append(e))
    streams = [router.stream("Hi") for _ in range(200)]
    assert {next(chunks).text for chunks in streams} == {"Hello"}
    assert router.explain("Hi").excluded == {"a/m": "max-concurrency"}

    streams.clear()
    gc.collect()

    eventually(lambda: len(completed) == 200 and not upstream.sockets)
    assert router.explain("Hi").excluded == {}


def test_a_stream_abandoned_as_its_loop_ends_frees_its_lease(upstream):
    upstream.script(stream(HELLO, then=hang))
    router = Router.from_dict(config({"a": integration(upstream, model=ONE_AT_A_TIME)}))

    async def first_chunk():
        return (await anext(router.astream("Hi"))).text

    assert asyncio.run(first_chunk()) == "Hello"
    eventually(lambda: not router.explain("Hi").excluded and not upstream.sockets)


@pytest.mark.parametrize("phase", [hang, stream(ROLE, then=hang), stream(HELLO, then=hang)])
@pytest.mark.parametrize("streams", [False, True])
async def test_cancelling_reaches_the_upstream_and_blames_no_one(upstream, phase, streams):
    upstream.script(phase).always(answer("Next"))
    data = config(
        {"a": integration(upstream, model=ONE_AT_A_TIME)}, execution={"failure-threshold": 1}
    )
    async with Router.from_dict(data) as router:

        async def drain():
            async with router.astream("Hi") as chunks:
                return [chunk async for chunk in chunks]

        task = asyncio.create_task(drain() if streams else router.achat("Hi"))
        await asyncio.to_thread(eventually, lambda: upstream.chats)
        await asyncio.sleep(0.05)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

        await asyncio.to_thread(eventually, lambda: not upstream.sockets)
        assert router.explain("Hi").excluded == {}
        assert (len(upstream.chats), (await router.achat("Hi")).text) == (1, "Next")


def test_an_empty_tool_delta_is_no_call(make_router, upstream):
    upstream.script(stream(delta(content="Hello", tool_calls=[{"index": 0, "function": {}}]), STOP))
    assert read(make_router({"a": integration(upstream)}))[1].tool_calls == []


@pytest.mark.parametrize("step", [stream(HELLO, then=hang), stream(0.3, HELLO, then=hang)])
def test_a_stream_can_be_closed_while_someone_else_reads_it(make_router, upstream, step):
    upstream.script(step)
    router = make_router({"a": integration(upstream, model=ONE_AT_A_TIME)})
    chunks = router.stream("Hi")
    with ThreadPoolExecutor(1) as thread:
        reading = thread.submit(list, chunks)
        eventually(lambda: upstream.chats)
        time.sleep(0.1)
        chunks.close()
        assert len(reading.result(10)) <= 1
    eventually(lambda: not upstream.sockets)
    assert router.explain("Hi").excluded == {}


def test_a_failed_stream_never_reads_as_a_finished_one(make_router, upstream):
    upstream.script(stream(HELLO, then=cut))
    with make_router({"a": integration(upstream)}).stream("Hi") as chunks:
        for _ in range(2):
            with pytest.raises(llmrix.IncompleteStreamError):
                list(chunks)


def test_stream_options_can_be_left_out(make_router, upstream):
    router = make_router({"a": integration(upstream)})
    for extra_body in {}, {"stream_options": None}:
        with router.stream("Hi", extra_body=extra_body) as chunks:
            list(chunks)
    assert ["stream_options" in body for body in upstream.chats] == [True, False]
