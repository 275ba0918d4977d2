import uuid

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from llmrix_core import RoutingHints
from llmrix_langchain import ChatLLMRix, ReleasingSaver

from .agents import agent_over, thread

INPUTS = {"messages": [("user", "Hi")]}


@pytest.fixture
def router(router_over, upstream):
    return router_over(upstream, provider="vllm")


@pytest.fixture
def saver(router):
    return ReleasingSaver(InMemorySaver(), router)


def ended(router):
    return [(release.session_id, release.tenant) for release in router.cache.releases]


def test_it_keeps_a_conversation_as_its_saver_does(caller, llm, saver, upstream):
    agent = agent_over(llm, checkpointer=saver)
    caller.converse(agent, thread("t1"), "Q1", "Q2")
    assert len(upstream.chats[1]["messages"]) == 4
    assert len(list(agent.get_state_history(thread("t1")))) == 6
    assert list(saver.storage) == ["t1"]
    assert isinstance(saver.with_allowlist([("tests", "Person")]), ReleasingSaver)


@pytest.mark.parametrize("tenant", [None, "acme"])
@pytest.mark.parametrize("by_pruning", [False, True])
def test_deleting_a_thread_ends_its_session_and_no_other(either, llm, saver, tenant, by_pruning):
    agent, doomed = agent_over(llm, checkpointer=saver), uuid.uuid4().hex
    for thread_id in doomed, "t2":
        agent.invoke(INPUTS, thread(thread_id, tenant=tenant))
    agent_over(llm).invoke(INPUTS, thread(doomed, tenant="zeta"))

    if by_pruning:
        either(saver).prune([doomed], strategy="delete")
    else:
        either(saver).delete_thread(doomed)
    assert ended(llm.router) == [(doomed, tenant)]
    assert agent.get_state(thread(doomed)).values == {}


def test_a_tenant_in_hints_is_given_to_the_saver(router):
    saver = ReleasingSaver(InMemorySaver(), router, tenant="acme")
    llm = ChatLLMRix(router=router, hints=RoutingHints(tenant="acme"))
    agent_over(llm, checkpointer=saver).invoke(INPUTS, thread("t1"))
    saver.delete_thread("t1")
    assert ended(router) == [("t1", "acme")]


def test_a_sub_agents_thread_ends_within_the_tenant_that_it_inherited(llm, saver):
    parent, child = uuid.uuid4().hex, uuid.uuid4().hex
    colleague = agent_over(llm, checkpointer=saver)
    work = (
        RunnableLambda(lambda state: "Hi")
        | llm
        | (lambda _: colleague.invoke(INPUTS, thread(child)))
    )
    graph = StateGraph(MessagesState).add_node("work", work).add_edge(START, "work").compile()
    graph.invoke(INPUTS, thread(parent) | {"metadata": {"tenant": "acme"}})
    saver.delete_thread(child)
    assert ended(llm.router) == [(child, "acme")]
