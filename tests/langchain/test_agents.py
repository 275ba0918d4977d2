import uuid
from typing import TypedDict

import pytest
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph

from llmrix_core import InvalidRequestError
from llmrix_langchain import ChatLLMRix, KVCacheCallbackHandler
from tests.upstream import answer, tool_call

from .agents import KeepLast, agent_over, cuts, numbered, texts, thread


@pytest.fixture
def handler(router, upstream):
    numbered(upstream)
    return KVCacheCallbackHandler(router)


def test_each_trim_releases_the_old_window_once_before_the_chat(caller, llm, handler, upstream):
    caller.converse(agent_over(llm, KeepLast(3)), thread("t1", handler), "Q1", "Q2", "Q3", "Q4")

    assert cuts(handler.releases) == [("t1", 1, "released")] * 2
    order = ["chat" if "chat" in request.path else "release" for request in upstream.requests]
    assert order == ["chat", "chat", "release", "chat", "release", "chat"]
    assert texts(upstream.releases[0]) == ["Be brief.", "Q1", "Answer 1", "Q2"]
    assert texts(upstream.chats[2]) == ["Be brief.", "Q2", "Answer 2", "Q3"]
    assert len({request.body["cache_salt"] for request in upstream.requests}) == 1


def test_a_thread_stays_on_its_replica_until_that_stops(caller, router_over, upstreams):
    replicas = upstreams(3)
    agent = agent_over(ChatLLMRix(router=router_over(*replicas)), KeepLast(1))
    caller.converse(agent, thread("t1"), "Q1", "Q2", "Q3", "Q4")
    (home,) = [replica for replica in replicas if replica.chats]

    home.stop()
    caller.converse(agent, thread("t1"), "Q5", "Q6")
    assert sorted(len(replica.chats) for replica in replicas) == [0, 2, 4]


def test_a_graph_with_no_messages_in_its_state_still_releases(llm, handler):
    class State(TypedDict):
        history: list

    def chat(state):
        llm.invoke(state["history"])

    graph = StateGraph(State).add_node(chat).add_edge(START, "chat").compile()
    graph.invoke({"history": ["Q0", "Q1"]}, thread("t1"))
    graph.invoke({"history": ["Q1", ("ai", "Answer 1"), "Q2"]}, thread("t1"))
    assert cuts(handler.releases) == [("t1", 0, "released")]


def delegating(model, thread_id, **configurable):
    @tool
    def delegate() -> str:
        """Ask a colleague."""
        config = {"configurable": {"thread_id": thread_id, **configurable}}
        return (
            agent_over(model).invoke({"messages": [("user", "Help")]}, config)["messages"][-1].text
        )

    return delegate


DELEGATE = answer(tool_calls=[tool_call("delegate", {})])


@pytest.mark.parametrize(("own", "tenant"), [({}, "acme"), ({"tenant": "zeta"}, "zeta")])
def test_a_sub_agent_with_its_own_thread_and_router_keeps_a_tenant_from_the_metadata(
    caller, router_over, upstream, own, tenant
):
    parent, child = (ChatLLMRix(router=router_over(upstream, provider="vllm")) for _ in range(2))
    upstream.script(DELEGATE)
    agent = agent_over(parent, tools=[delegating(child, "t2", **own)])
    caller.converse(agent, thread(uuid.uuid4().hex) | {"metadata": {"tenant": "acme"}}, "Q1")
    assert len(child.end_session("t2", tenant=tenant)) == 1


def test_a_sub_agents_tenant_is_never_guessed(router_over, upstream):
    llm = ChatLLMRix(router=router_over(upstream, provider="vllm"))
    shared, inputs = uuid.uuid4().hex, {"messages": [("user", "Q1")]}
    agent = agent_over(llm, tools=[delegating(llm, "t2")])
    agent.invoke(inputs, thread(shared, tenant="acme"))
    first = RunnableLambda(lambda state: agent.invoke(inputs, thread("t3")))
    graph = StateGraph(MessagesState).add_node("first", first).add_edge(START, "first").compile()
    with pytest.raises(InvalidRequestError, match="tenant in the parent's metadata"):
        graph.invoke(inputs, thread(shared, tenant="zeta"))
    assert len(upstream.chats) == 1

    upstream.script(DELEGATE, DELEGATE)
    with pytest.raises(InvalidRequestError, match="tenant in the parent's metadata"):
        agent.invoke(inputs, thread(shared, tenant="zeta"))
    agent.invoke(inputs, thread(shared) | {"metadata": {"tenant": "zeta"}})
    assert len(llm.end_session("t2", tenant="zeta")) == 1
    upstream.script(DELEGATE)
    untenanted = agent_over(llm, tools=[delegating(llm, "t4", tenant=None)])
    untenanted.invoke(inputs, thread(shared, tenant="zeta"))
    assert len(llm.end_session("t4")) == 1
