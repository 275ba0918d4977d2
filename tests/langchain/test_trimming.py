import pickle
import subprocess
import sys

import pytest
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate

from llmrix_core import InvalidRequestError
from llmrix_langchain import CacheAwareTrimMiddleware, ChatLLMRix, trim_in_steps
from tests.langchain.agents import agent_over, weather
from tests.upstream import answer, tool_call

THREAD = {"configurable": {"thread_id": "t1"}}


@pytest.fixture
def model(upstream):
    model = ChatLLMRix(model="m", base_url=upstream.url, provider="inference-affinity")
    with model.router:
        yield model


def sizes(upstream):
    return [len(chat["messages"]) for chat in upstream.chats]


def test_an_agents_requests_are_cut_in_steps_and_each_cut_is_released(model, upstream, caller):
    agent = agent_over(model, CacheAwareTrimMiddleware(max_tokens=9, token_counter=len))

    caller.converse(agent, THREAD, *(f"Question {number}" for number in range(9)))

    assert sizes(upstream) == [2, 4, 6, 8, 4, 6, 8, 4, 6]
    assert {chat["messages"][0]["role"] for chat in upstream.chats} == {"system"}
    assert [release["messages_released_index"] for release in upstream.releases] == [1, 1]
    assert len(agent.get_state(THREAD).values["messages"]) == 18


def test_a_long_tool_loop_keeps_its_question(model, upstream, caller):
    calls = [tool_call("weather", {"city": "Oslo"}, f"call_{number}") for number in range(6)]
    upstream.script(*(answer(tool_calls=[call]) for call in calls))
    trim = CacheAwareTrimMiddleware(max_tokens=8, token_counter=len)

    caller.converse(agent_over(model, trim, tools=[weather]), THREAD, "Weather?")

    assert sizes(upstream) == [2, 4, 6, 8, 4, 6, 8]
    assert {chat["messages"][1]["content"] for chat in upstream.chats} == {"Weather?"}
    assert [release["messages_released_index"] for release in upstream.releases] == [2]


def test_it_fits_in_a_chain_and_can_be_pickled(call, model, upstream):
    prompt = ChatPromptTemplate([("system", "Be brief."), ("placeholder", "{history}")])
    history = [(role, "x" * 40) for role in ("user", "ai") * 4 + ("user",)]
    trim = pickle.loads(pickle.dumps(trim_in_steps(max_tokens=120)))
    call(prompt | trim | model, {"history": history})
    assert [message["role"] for message in upstream.chats[0]["messages"]] == [
        "system",
        "user",
        "assistant",
        "user",
    ]


def test_it_returns_the_callers_own_messages_with_each_kind_of_counter(model):
    history = [HumanMessage("x" * 400), HumanMessage("Hi")]
    for counter in None, "approximate", model, model.bind_tools([weather]):
        (kept,) = trim_in_steps(history, max_tokens=50, token_counter=counter)
        assert kept is history[1]


def test_a_message_that_cannot_fit_is_an_overflow():
    with pytest.raises(ContextOverflowError, match="max_tokens is 10"):
        trim_in_steps([HumanMessage("x" * 400)], max_tokens=10)


def test_bad_limits_are_refused_at_once():
    with pytest.raises(InvalidRequestError, match="keep"):
        CacheAwareTrimMiddleware(max_tokens=10, keep=2)
    with pytest.raises(InvalidRequestError, match="token_counter"):
        CacheAwareTrimMiddleware(max_tokens=10, token_counter="exact")
    with pytest.raises(InvalidRequestError, match="max_tokens"):
        trim_in_steps(["Hi"])


def test_agents_and_graphs_are_not_imported_until_they_are_needed():
    code = "import sys, llmrix_langchain; print({'langchain', 'langgraph'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
