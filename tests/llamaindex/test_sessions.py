import pytest
from llama_index.core import Document, SummaryIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.callbacks import CallbackManager
from llama_index.core.chat_engine import CondensePlusContextChatEngine, SimpleChatEngine
from llama_index.core.instrumentation.dispatcher import instrument_tags
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer

from llmrix_core import (
    DEFAULT_CHAT_MODEL,
    InvalidRequestError,
    LocalEngine,
    Router,
    RoutingHints,
)
from llmrix_llamaindex import KVCacheCallbackHandler, LLMRix
from tests.llamaindex.conftest import openai_like, summary, talk
from tests.llamaindex.test_tools import CALLS, TOOL
from tests.upstream import answer

TRIM = ("rewrite", 1, "released")


def memory_of(words):
    return ChatMemoryBuffer.from_defaults(token_limit=words, tokenizer_fn=str.split)


async def test_one_rewrite_is_one_release(in_session, handler, upstream, call):
    in_session.callback_manager = CallbackManager([handler])
    upstream.script(answer("A1"), answer("A2"))
    with instrument_tags({"session_id": "t1"}):
        await call(in_session, "chat", talk("Q1"))
        await call(in_session, "chat", talk("Q1", "A1", "Q2"))
        await call(in_session, "chat", talk("Q2", "A2", "Q3"))
    assert summary(handler.releases) == [TRIM]
    (release,) = upstream.releases
    assert upstream.requests[2].body == release
    assert release["messages"] == upstream.chats[1]["messages"]
    assert {chat["cache_salt"] for chat in upstream.chats} == {release["cache_salt"]}


async def test_a_completion_is_no_part_of_the_chat(in_session, handler, upstream, call):
    await call(in_session, "complete", "Q1")
    await call(in_session, "chat", [ChatMessage("Q1")])
    assert upstream.chats[0]["cache_salt"] != upstream.chats[1]["cache_salt"]
    assert summary(handler.router.end_session("t1")) == [("end", 0, "released")] * 2


async def test_a_named_chain_takes_the_plain_diff(in_session, handler, call):
    await call(in_session, "chat", talk("Q1"), chain="main")
    await call(in_session, "chat", talk("Unrelated"), chain="main")
    assert summary(handler.releases) == [TRIM]


@pytest.mark.parametrize("streaming", [True, False])
async def test_an_agent_releases_as_its_memory_is_trimmed(in_session, handler, upstream, streaming):
    upstream.script(answer(tool_calls=CALLS), answer("Both sunny"), answer("Yes"), answer("Bye"))
    agent = FunctionAgent(llm=in_session, tools=[TOOL], system_prompt="Help.", streaming=streaming)
    memory = memory_of(20)
    assert str(await agent.run("Oslo and Rome?", memory=memory)) == "Both sunny"
    results = {(m["tool_call_id"], m["content"]) for m in upstream.chats[1]["messages"][3:]}
    assert results == {("c1", "Sunny in Oslo"), ("c2", "Sunny in Rome")}
    await agent.run("Really?", memory=memory)
    assert handler.releases == []

    await agent.run("Then I will pack for the sun today", memory=memory)
    assert summary(handler.releases) == [TRIM]
    assert upstream.releases[0]["tools"] == upstream.chats[2]["tools"]
    assert len(upstream.releases[0]["messages"]) == len(upstream.chats[2]["messages"])


async def test_condensing_a_question_releases_nothing(in_session, handler, upstream):
    retriever = SummaryIndex.from_documents([Document(text="Oslo is cold.")]).as_retriever()
    engine = CondensePlusContextChatEngine.from_defaults(retriever, llm=in_session)
    for question in ("Oslo?", "Why?", "Always?"):
        await engine.achat(question)
    assert len(upstream.chats) == 5
    assert handler.releases == []


def test_releases_are_seen_after_llamaindex_drops_the_handler(
    in_session, handler, upstream, settings
):
    in_session.callback_manager = CallbackManager([handler])
    settings.llm = in_session
    SummaryIndex.from_documents([Document(text="Oslo is cold.")]).as_query_engine().query("Oslo?")
    assert handler not in in_session.callback_manager.handlers

    upstream.script(answer("A1"), answer("A2"))
    engine = SimpleChatEngine.from_defaults(memory=memory_of(6), system_prompt="Help.")
    for question in ("Q1", "Q2", "Q3 Q3"):
        assert "".join(engine.stream_chat(question).response_gen)
    assert summary(handler.releases) == [TRIM]


def test_the_nearest_word_on_the_session_wins(llm):
    bound = llm.with_session("bound", tenant="acme")
    with instrument_tags({"session_id": "scoped", "tenant": "scope"}):
        llm.complete("Hi")
        bound.complete("Hi", hints=RoutingHints(max_latency_ms=1e9))
        bound.complete("Hi", session_id="given", hints=RoutingHints(tenant="other"))
    llm.complete("Hi")
    for session, tenant in (("scoped", "scope"), ("bound", "acme"), ("given", "other")):
        assert len(llm.end_session(session, tenant=tenant)) == 1
    assert llm.session_id is None


async def test_a_bound_copy_ends_its_own_session(llm):
    bound = llm.with_session("t1", tenant="acme")
    bound.complete("Hi")
    assert [(r.session_id, r.tenant) for r in await bound.aend_session()] == [("t1", "acme")]
    assert bound.end_session() == []
    for mistake in (llm.end_session, lambda: llm.with_session("")):
        with pytest.raises(InvalidRequestError, match="session_id"):
            mistake()


@pytest.mark.parametrize("ours", [True, False])
async def test_an_agent_and_a_chat_engine_on_the_embedded_engine(ours):
    name = DEFAULT_CHAT_MODEL
    with LocalEngine(chat=[name]) as engine:
        router = Router.for_model(name, engine.url, provider="local", api_key=engine.api_key)
        handler, settings = KVCacheCallbackHandler(router), {"max_tokens": 8, "temperature": 0}
        if ours:
            llm = LLMRix(router=router, context_window=2000, **settings)
        else:
            llm = openai_like(engine.url, model=name, api_key=engine.api_key, **settings)
        agent = FunctionAgent(llm=handler.bind(llm, "a"), tools=[TOOL], system_prompt="Help.")
        chat = SimpleChatEngine.from_defaults(
            llm=handler.bind(llm, "c"), memory=memory_of(40), system_prompt="Help."
        )
        memory = memory_of(40)
        async with router:
            for country in ("France", "Italy", "Spain"):
                question = f"I have a quiz tomorrow, so tell me: what is the capital of {country}?"
                output = await agent.run(question, memory=memory)
                assert (await chat.achat(question)).response
            assert summary(handler.releases) == [TRIM, TRIM]
            assert not ours or output.raw["usage"]["prompt_tokens_details"]["cached_tokens"] > 0
            assert engine.cache_bytes > 0
            await router.aend_session("a")
            await router.aend_session("c")
            assert engine.cache_bytes == 0
