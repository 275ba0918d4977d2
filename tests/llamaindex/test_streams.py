import asyncio

import pytest
from llama_index.core.callbacks import CallbackManager, LlamaDebugHandler

from llmrix_core import IncompleteStreamError, events
from llmrix_llamaindex import LLMRix
from tests.configs import integration
from tests.llamaindex.conftest import read, talk
from tests.upstream import answer, cut, delta, eventually, hang, repeat, stream, tool_call

FORMS = ["stream_chat", "astream_chat", "stream_complete", "astream_complete"]


async def start(llm, form):
    responses = getattr(llm, form)(talk("Hi") if "chat" in form else "Hi")
    return await responses if form.startswith("a") else responses


@pytest.fixture
def one_at_a_time(route, upstream):
    model = {"limits": {"max-concurrency": 1}}
    return LLMRix(router=route({"a": integration(upstream, model=model)}))


@pytest.mark.parametrize("form", FORMS)
async def test_each_response_holds_the_answer_so_far(llm, upstream, form):
    upstream.script(answer("Hello there", reasoning="Greet me"))
    responses = await read(await start(llm, form))
    texts = [(r.message.content or "") if "chat" in form else r.text for r in responses]
    assert texts == ["", "", "Hello", "Hello ther", "Hello there", "Hello there"]
    assert [r.delta for r in responses] == ["", "", "Hello", " ther", "e", ""]
    thoughts = [r.additional_kwargs.get("thinking_delta") for r in responses]
    assert thoughts == ["Greet", " me", None, None, None, None]
    if "chat" in form:
        assert [r.message.blocks[0].content for r in responses] == ["Greet", *["Greet me"] * 5]


@pytest.mark.parametrize("form", FORMS)
async def test_closing_a_stream_stops_the_upstream_at_once(one_at_a_time, upstream, form):
    # This handler keeps the exception, and with it every generator that it passed through.
    one_at_a_time.callback_manager = CallbackManager([LlamaDebugHandler(print_trace_on_end=False)])
    upstream.script(stream(then=repeat(delta(content="more"))))
    responses = await start(one_at_a_time, form)
    if form.startswith("a"):
        await anext(responses)
        await responses.aclose()
    else:
        next(responses)
        responses.close()
    assert one_at_a_time.router.explain("Hi").selected == "a/m"
    await asyncio.to_thread(eventually, lambda: not upstream.sockets)


@pytest.mark.parametrize("form", ["stream_chat", "astream_chat"])
async def test_dropping_a_stream_stops_the_upstream(llm, upstream, form):
    upstream.script(stream(then=repeat(delta(content="more"))))
    responses = await start(llm, form)
    await anext(responses) if form.startswith("a") else next(responses)
    del responses
    await asyncio.to_thread(eventually, lambda: not upstream.sockets)


async def test_cancelling_a_reader_frees_the_lease(one_at_a_time, upstream):
    upstream.script(stream(delta(content="Hel"), then=hang))
    begun = asyncio.Event()
    one_at_a_time.router.subscribe(lambda e: type(e) is events.FirstTokenReceived and begun.set())
    reader = asyncio.create_task(read(await start(one_at_a_time, "astream_chat")))
    await begun.wait()
    reader.cancel()
    with pytest.raises(asyncio.CancelledError):
        await reader
    assert (await one_at_a_time.acomplete("Hi")).text == "OK"


@pytest.mark.parametrize("form", FORMS)
async def test_a_stream_that_is_cut_short_raises(llm, upstream, form):
    upstream.script(stream(delta(content="Hel")), stream(then=cut))
    with pytest.raises(IncompleteStreamError) as caught:
        await read(await start(llm, form))
    assert caught.value.partial.text == "Hel"
    assert len(upstream.chats) == 1


def test_long_arguments_grow_without_being_parsed_at_every_chunk(llm, upstream):
    text = "x" * 20_000
    upstream.script(answer(tool_calls=[tool_call("write", {"text": text})]))
    seen = [
        llm.get_tool_calls_from_response(response)[0].tool_kwargs.get("text", "")
        for response in llm.stream_chat(talk("Hi"))
    ]
    assert seen[-1] == text
    assert seen == sorted(seen)
    assert 100 < len(set(seen)) < len(seen) / 10
