import asyncio
import threading

import openai
import pytest
from llama_index.core.base.llms.types import ImageBlock
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.instrumentation.dispatcher import instrument_tags
from llama_index.core.llms import ChatMessage, MockLLM
from pydantic import BaseModel

from llmrix_core import ConfigurationError
from llmrix_llamaindex import KVCacheCallbackHandler
from tests.configs import integration
from tests.llamaindex.conftest import openai_like, summary, talk
from tests.upstream import answer, failure, tool_call, whole

PICTURE = [ChatMessage([ImageBlock(image=b"pixels", image_mimetype="image/png")])]


@pytest.fixture
def vllm(route, upstream):
    return KVCacheCallbackHandler(route({"gpu": integration(upstream, provider="vllm")}))


async def test_owner_fields_join_the_models_own(vllm, upstream, call):
    own = {"extra_body": {"top_k": 5, "vllm_xargs": {"mine": 1}}}
    other = openai_like(upstream.url, additional_kwargs=own)
    bound = vllm.bind(vllm.bind(other, "t0"), "ann@example.com", tenant="acme")
    await call(bound, "chat", talk("Hi"), extra_body={"min_p": 0.1})
    other.chat(talk("Hi"))
    tagged, plain = upstream.chats
    assert tagged.keys() >= {"top_k", "min_p", "session_id", "cache_salt"}
    assert tagged["vllm_xargs"].keys() == {"mine", "llmrix_chain"}
    assert (plain["vllm_xargs"], "session_id" in plain) == ({"mine": 1}, False)
    shown = f"{tagged} {bound!r} {bound.to_json()}"
    assert not any(secret in shown for secret in ("ann@", "acme", "sk-other"))


def test_a_side_call_has_an_owner_of_its_own(vllm, upstream):
    bound = vllm.bind(openai_like(upstream.url), "t1")
    for messages in (talk("Q1"), [ChatMessage("Extract facts")], talk("Q1", "OK", "Q2")):
        bound.chat(messages)
    first, side, second = (chat["vllm_xargs"] for chat in upstream.chats)
    assert first == second != side


async def test_the_loop_runs_while_a_release_waits(route, upstream):
    targets = {"gpu": integration(upstream, provider="inference-affinity")}
    handler = KVCacheCallbackHandler(route(targets, execution={"release-timeout": 10}))
    loop, loop_ran = asyncio.get_running_loop(), threading.Event()

    def release_once_the_loop_runs(exchange):
        loop.call_soon_threadsafe(loop_ran.set)
        loop_ran.wait(30)
        whole({"block_released": 1})(exchange)

    upstream.on("/release_kv_cache", release_once_the_loop_runs)
    bound = handler.bind(openai_like(upstream.url), "t1")
    await bound.achat(talk("Q1"), chain="main")
    await bound.achat(talk("Q2"), chain="main")
    assert summary(handler.releases) == [("rewrite", 1, "released")]


async def test_a_refused_window_is_not_recorded(handler, upstream, call):
    upstream.always(failure(400))
    with pytest.raises(openai.BadRequestError):
        await call(handler.bind(openai_like(upstream.url), "t1"), "chat", talk("Hi"))
    assert handler.router.end_session("t1") == []


async def test_a_stream_that_is_left_early_is_recorded(handler, upstream):
    responses = handler.bind(openai_like(upstream.url), "t1").stream_chat(talk("Hi"))
    next(responses)
    responses.close()
    responses = await handler.bind(openai_like(upstream.url), "t2").astream_chat(talk("Hi"))
    await anext(responses)
    await responses.aclose()
    assert [len(handler.router.end_session(name)) for name in ("t1", "t2")] == [1, 1]


def test_a_bound_model_reports_to_the_callbacks_that_it_is_given(handler, upstream):
    counter = TokenCountingHandler(tokenizer=str.split)
    bound = handler.bind(openai_like(upstream.url), "t1")
    bound.callback_manager = CallbackManager([counter])
    bound.chat(talk("Hi"))
    assert counter.total_llm_token_count == 15


def test_a_window_that_we_cannot_read_is_still_sent_and_isolated(vllm, upstream):
    other = openai_like(upstream.url, callback_manager=CallbackManager([vllm]))
    with instrument_tags({"session_id": "t1"}):
        other.chat(PICTURE)
        vllm.bind(other, "t1", tenant="acme").chat(PICTURE)
    assert ["cache_salt" in chat for chat in upstream.chats] == [False, True]


def test_a_model_that_cannot_be_bound_is_refused(handler, upstreams, upstream):
    for other, message in (
        (MockLLM(), "OpenAI family"),
        (openai_like(upstream.url, is_chat_model=False), "is_chat_model"),
        (openai_like(upstream.url, model="another"), "gpu/m"),
        (openai_like(upstreams(1)[0].url), "gpu/m"),
    ):
        with pytest.raises(ConfigurationError, match=message):
            handler.bind(other, "t1")


@pytest.mark.parametrize(
    ("tags", "expected"), [({"session_id": "t1"}, [("rewrite", 1, "untagged")]), ({}, [])]
)
async def test_an_unbound_models_rewrite_is_only_reported(handler, upstream, call, tags, expected):
    other = openai_like(upstream.url, callback_manager=CallbackManager([handler]))
    upstream.script(answer("A1"), answer("A2"))
    with instrument_tags(tags):
        for messages in (talk("Q1"), talk("Q1", "A1", "Q2"), talk("Q2", "A2", "Q3")):
            await call(other, "chat", messages)
    assert summary(handler.releases) == expected
    assert upstream.releases == []


def test_a_structured_wrapper_of_our_model_is_not_another_model(llm, handler, upstream):
    class City(BaseModel):
        name: str

    upstream.always(answer(tool_calls=[tool_call("City", {"name": "Oslo"})]))
    structured = llm.as_structured_llm(City)
    structured.callback_manager = CallbackManager([handler])
    with instrument_tags({"session_id": "t1"}):
        reply = structured.chat(talk("Q1")).message.content
        structured.chat(talk("Q2", reply, "Q3"))
        structured.chat(talk("Q3", reply, "Q4"))
    assert reply == '{"name":"Oslo"}'
    assert handler.releases == []
