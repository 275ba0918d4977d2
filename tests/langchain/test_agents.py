from typing import TypedDict

import pytest
from langchain.agents.middleware import AgentMiddleware, SummarizationMiddleware
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph

from llmrix_langchain import ChatLLMRix, KVCacheCallbackHandler
from tests.upstream import answer, tool_call

from .agents import KeepLast, agent_over, cuts, numbered, texts, thread, weather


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


def test_a_tool_loop_releases_nothing_until_it_is_trimmed(caller, llm, handler, upstream):
    upstream.script(answer(tool_calls=[tool_call("weather", {"city": "Oslo"})], reasoning="Hm."))
    agent = agent_over(llm, KeepLast(5), tools=[weather])
    caller.converse(agent, thread("t1"), "Q1", "Q2")
    assert texts(upstream.chats[1])[-1] == "Sunny in Oslo"
    assert handler.releases == []

    caller.converse(agent, thread("t1"), "Q3")
    assert cuts(handler.releases) == [("t1", 1, "released")]
    for key in "messages", "tools":
        assert upstream.releases[0][key] == upstream.chats[2][key]


def test_a_thread_stays_on_its_replica_until_that_stops(caller, router_over, upstreams):
    replicas = upstreams(3)
    agent = agent_over(ChatLLMRix(router=router_over(*replicas)), KeepLast(1))
    caller.converse(agent, thread("t1"), "Q1", "Q2", "Q3", "Q4")
    (home,) = [replica for replica in replicas if replica.chats]

    home.stop()
    caller.converse(agent, thread("t1"), "Q5", "Q6")
    assert sorted(len(replica.chats) for replica in replicas) == [0, 2, 4]


def test_a_summary_releases_the_agents_window_and_the_summariser_none(
    caller, llm, handler, upstream
):
    summariser = SummarizationMiddleware(llm, trigger=("messages", 5), keep=("messages", 1))
    caller.converse(agent_over(llm, summariser), thread("t1"), "Q1", "Q2", "Q3")

    assert cuts(handler.releases) == [("t1", 1, "released")]
    first, second, summary, third = upstream.chats
    assert upstream.releases[0]["messages"] == second["messages"]
    assert first["cache_salt"] == third["cache_salt"] != summary["cache_salt"]


class Judge(AgentMiddleware):
    """Asks about the latest exchange, under the agent's own system prompt."""

    def wrap_model_call(self, request, handler):
        response = handler(request)
        request.model.invoke(self._question(request, response))
        return response

    async def awrap_model_call(self, request, handler):
        response = await handler(request)
        await request.model.ainvoke(self._question(request, response))
        return response

    def _question(self, request, response):
        exchange = [request.messages[-1], *response.result]
        return [request.system_message, *exchange, HumanMessage("Was that right?")]


def test_a_judge_that_looks_like_a_trim_releases_nothing(caller, llm, handler, upstream):
    caller.converse(agent_over(llm, Judge()), thread("t1"), "Q1", "Q2", "Q3")
    assert len(upstream.chats) == 6
    assert handler.releases == []
    assert len({body["cache_salt"] for body in upstream.chats[::2]}) == 1


def test_a_graph_with_no_messages_in_its_state_still_releases(llm, handler):
    class State(TypedDict):
        history: list

    def chat(state):
        llm.invoke(state["history"])

    graph = StateGraph(State).add_node(chat).add_edge(START, "chat").compile()
    graph.invoke({"history": ["Q0", "Q1"]}, thread("t1"))
    graph.invoke({"history": ["Q1", ("ai", "Answer 1"), "Q2"]}, thread("t1"))
    assert cuts(handler.releases) == [("t1", 0, "released")]


@pytest.mark.parametrize("own_thread", [False, True])
def test_a_sub_agent_leaves_its_parents_cache_alone(caller, llm, handler, upstream, own_thread):
    @tool
    def delegate() -> str:
        """Ask a colleague."""
        config = {"configurable": {"thread_id": "t2"}} if own_thread else None
        return agent_over(llm).invoke({"messages": [("user", "Q1")]}, config)["messages"][-1].text

    upstream.script(answer(tool_calls=[tool_call("delegate", {})]))
    caller.converse(agent_over(llm, tools=[delegate]), thread("t1"), "Q1")

    assert handler.releases == []
    parent, child, parent_again = (body["cache_salt"] for body in upstream.chats)
    assert parent == parent_again != child
    assert len(llm.end_session("t2")) == own_thread
