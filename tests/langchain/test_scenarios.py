"""Exactly which windows are released. A scripted upstream stands in for a model that uses tools."""

import pytest
from langchain_openai import ChatOpenAI

from llmrix_langchain import KVCacheCallbackHandler

from . import scenarios as agent
from .agents import texts, thread

# No other test gives this thread a tenant, which its sub-agents would then inherit.
MAIN = "scenario"
THREE, FOUR = ["Q1", "Q2", "Q3"], ["Q1", "Q2", "Q3", "Q4"]
DELEGATED = ["Q1 delegate", "Q2 delegate", "Q3 delegate"]

# The agent, its questions and its number of chats. Then each release: its session, the last
# message of the window that it names, its message index and its tool index.
SCENARIOS = {
    "trim_messages": (agent.trimmed, FOUR, 4, [(MAIN, "Q2", 1, None), (MAIN, "Q3", 1, None)]),
    "tool loop": (agent.tool_loop, ["Q1 weather", "Q2", "Q3"], 4, [(MAIN, "Q2", 1, None)]),
    "RemoveMessage": (agent.removed, [*FOUR, "Q5"], 5, [(MAIN, "Q3", 3, None)]),
    "SummarizationMiddleware": (agent.summarised, FOUR, 5, [(MAIN, "Q2", 1, None)]),
    "ContextEditingMiddleware": (
        agent.edited,
        ["Q1 weather", "Q2 weather"],
        4,
        [(MAIN, "Q2 weather", 3, None)],
    ),
    "system prompt changes": (agent.changing_prompt, FOUR, 4, [(MAIN, "Q2", 0, None)]),
    # With no tools in common, it could as well be another agent that reads the same history.
    "system prompt changes, no tools": (agent.changing_prompt_without_tools, FOUR, 4, []),
    "tool list changes": (agent.changing_tools, FOUR, 4, [(MAIN, "Q2", 4, 1)]),
    "summariser": (agent.own_summariser, THREE, 6, []),
    "guard": (agent.guarded, THREE, 6, []),
    "guard and trim": (agent.guarded_and_trimmed, THREE, 6, [(MAIN, "Q2", 1, None)]),
    "judge": (agent.judged, THREE, 6, []),
    "sub-agent": (agent.with_sub_agents, DELEGATED, 9, []),
    "parallel sub-agents": (agent.with_sub_agents, ["Q1 delegate delegate", DELEGATED[1]], 7, []),
    "sub-agent's own thread": (
        agent.with_a_sub_agents_thread,
        DELEGATED,
        9,
        [("t2", "Q2-1", 1, None)],
    ),
    "Send": (agent.fanned_out, THREE, 12, []),
    "subgraph": (agent.subgraph, THREE, 3, [(MAIN, "Q2", 1, None)]),
    "two conversations of OK": (agent.two_conversations, THREE, 6, [(MAIN, "Bo Q2", 1, None)]),
    "cache hit": (agent.cached, THREE, 2, []),
}


@pytest.fixture(params=["ChatLLMRix", "bound ChatOpenAI"])
def is_bound(request):
    return request.param != "ChatLLMRix"


@pytest.mark.parametrize("name", SCENARIOS)
def test_no_release_is_wrong_and_none_is_missed(caller, llm, upstream, name, is_bound):
    build, questions, chats, expected = SCENARIOS[name]
    handler = KVCacheCallbackHandler(llm.router)
    if is_bound:
        llm = handler.bind(ChatOpenAI(model="m", base_url=upstream.url, api_key="k"), MAIN)
        expected = [(MAIN, *release[1:]) for release in expected]
    upstream.always(agent.stand_in)

    caller.converse(build(llm), thread(MAIN, handler), *questions)

    assert len(upstream.chats) == chats
    assert expected == [
        (release.session_id, texts(sent)[-1], release.message_index, release.tool_index)
        for release, sent in zip(handler.releases, upstream.releases, strict=True)
    ]
    for sent in upstream.releases:
        # The server can act on it only if it comes between two chats of the same owner.
        owners = [r.body for r in upstream.requests if r.body["cache_salt"] == sent["cache_salt"]]
        place = owners.index(sent)
        assert texts(owners[place - 1]) == texts(sent)
        assert owners[place - 1].get("tools") == sent.get("tools")
        assert owners[place + 1] in upstream.chats
