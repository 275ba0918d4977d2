import uuid

import pytest
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda

from llmrix_core import RoutingHints
from llmrix_langchain import ChatLLMRix
from tests.configs import assistant, system, user

from .agents import agent_over, collect, cuts, thread, weather

PROMPT = ChatPromptTemplate([("user", "{question}")])
INPUTS = {"messages": [("user", "Hi")]}


@pytest.fixture
def router(router_over, upstream):
    """vLLM's dialect names the session and the tenant in fields of their own."""
    return router_over(upstream, provider="vllm")


@pytest.fixture
def sent_as(router, upstream):
    """Says whether the last chat was named as the router itself names a session and tenant."""

    def sent_as(session_id, tenant=None):
        router.chat("Hi", session_id=session_id, hints=RoutingHints(tenant=tenant))
        ours, expected = upstream.chats[-2:]
        return all(ours.get(key) == expected.get(key) for key in ("session_id", "cache_salt"))

    return sent_as


SHAPES = {
    "bare": lambda llm: (llm, "Hi"),
    "with tools": lambda llm: (llm.bind_tools([weather]), "Hi"),
    "in a chain": lambda llm: (PROMPT | llm | StrOutputParser(), {"question": "Hi"}),
    "with fallbacks": lambda llm: (llm.with_fallbacks([llm]), "Hi"),
    "in a function": lambda llm: (RunnableLambda(lambda text: list(llm.stream(text))), "Hi"),
    "with a config of its own": lambda llm: (
        RunnableLambda(lambda text: llm.invoke(text, {"configurable": {"a": 1}, "metadata": {}})),
        "Hi",
    ),
    "in an agent": lambda llm: (agent_over(llm), INPUTS),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_thread_and_the_tenant_reach_the_server(caller, llm, sent_as, shape):
    caller.outputs(*SHAPES[shape](llm), thread("t1", tenant="acme"))
    assert sent_as("t1", "acme")


@pytest.mark.parametrize("shape", ["bare", "with tools", "in an agent"])
@pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")
@pytest.mark.filterwarnings("ignore:.*stream_events.* is deprecated")
def test_event_streams_carry_the_session(llm, sent_as, loop, shape):
    runnable, inputs = SHAPES[shape](llm)

    async def by_protocol():
        await collect(await runnable.astream_events(inputs, thread("t3"), version="v3"))

    loop.run(collect(runnable.astream_events(inputs, thread("t1"), version="v2")))
    assert sent_as("t1")
    list(runnable.stream_events(inputs, thread("t2"), version="v3"))
    assert sent_as("t2")
    loop.run(by_protocol())
    assert sent_as("t3")


@pytest.mark.parametrize(
    ("config", "keywords", "expected"),
    [
        (thread("t1"), {"session_id": "t2"}, "t2"),
        (thread("t1") | {"metadata": {"thread_id": "t2"}}, {}, "t1"),
        ({"configurable": {"session_id": "t1"}}, {}, "t1"),
        ({"metadata": {"thread_id": "t1"}}, {}, "t1"),
        (thread(0), {}, "0"),
        (thread(uuid.UUID(int=1)), {}, str(uuid.UUID(int=1))),
    ],
)
def test_where_the_session_comes_from(call, llm, sent_as, config, keywords, expected):
    call(llm, "Hi", config, **keywords)
    assert sent_as(expected)


def test_generate_reads_the_session_from_its_metadata(llm, sent_as):
    llm.generate([PROMPT.format_messages(question="Hi")], metadata={"thread_id": "t1"})
    assert sent_as("t1")


def test_a_session_does_not_leak_into_the_next_call(call, llm, upstream):
    call(llm, "Hi", thread("t1"))
    call(llm, "Hi")
    assert ["session_id" in body for body in upstream.chats] == [True, False]


def test_hints_keep_the_configs_tenant_unless_they_name_one(llm, sent_as):
    llm.invoke("Hi", thread("t1", tenant="acme"), hints=RoutingHints(input_tokens=5))
    assert sent_as("t1", "acme")
    llm.invoke("Hi", thread("t1", tenant="acme"), hints=RoutingHints(tenant="zeta"))
    assert sent_as("t1", "zeta")


def test_a_named_chain_follows_a_changing_system_prompt(call, llm):
    for chain in None, "main":
        call(llm, [system("It is 9:00."), user("Hi")], session_id=f"{chain}", chain=chain)
        later = [system("It is 9:01."), user("Hi"), assistant("OK"), user("And?")]
        call(llm, later, session_id=f"{chain}", chain=chain)
    assert cuts(llm.router.cache.releases) == [("main", 0, "delegated")]


def test_ending_a_session_releases_it_within_its_tenant(either, router_over, upstream):
    llm = ChatLLMRix(router=router_over(upstream, provider="vllm"))
    llm.invoke("Hi", thread("t1", tenant="acme"))
    assert either(llm).end_session("t1") == []
    assert cuts(either(llm).end_session("t1", tenant="acme")) == [("t1", 0, "released")]
    assert upstream.releases == [{"session_id": upstream.chats[0]["session_id"]}]
