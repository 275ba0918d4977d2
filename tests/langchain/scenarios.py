"""Agents that rewrite their history, or make side calls that only look as if they did."""

import json
from typing import TypedDict

from langchain.agents.middleware import (
    AgentMiddleware,
    ClearToolUsesEdit,
    ContextEditingMiddleware,
    SummarizationMiddleware,
    before_model,
    dynamic_prompt,
)
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langchain_core.outputs import ChatGeneration
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send

from tests.upstream import answer, tool_call

from .agents import KeepLast, agent_over, weather


def stand_in(exchange):
    """Plays the model: `weather weather` calls that tool twice, and `Qn` gets `An`."""
    messages = exchange.received.body["messages"]
    last = messages[-1]
    words = last["content"].split() if last["role"] == "user" else []
    offered = [tool["function"]["name"] for tool in exchange.received.body.get("tools", ())]
    calls = [
        tool_call(name, {"city": f"{words[0]}-{place}"}, id=f"{words[0]}-{place}")
        for place, name in enumerate(words)
        if name in offered
    ]
    text = f"A{words[0][1:]}" if words and words[0].startswith("Q") else "OK"
    answer("" if calls else text, tool_calls=calls)(exchange)


class Around(AgentMiddleware):
    """Changes each request, or makes a side call with the prompt that it builds."""

    def __init__(self, change=None, before=None, after=None):
        self._change, self._before, self._after = change or (lambda r: r), before, after

    def wrap_model_call(self, request, handler):
        if self._before:
            request.model.invoke(self._before(request))
        response = handler(self._change(request))
        if self._after:
            request.model.invoke(self._after(request, response))
        return response

    async def awrap_model_call(self, request, handler):
        if self._before:
            await request.model.ainvoke(self._before(request))
        response = await handler(self._change(request))
        if self._after:
            await request.model.ainvoke(self._after(request, response))
        return response


def trimmed(llm):
    return agent_over(llm, KeepLast(3))


def tool_loop(llm):
    return agent_over(llm, KeepLast(5), tools=[weather])


def removed(llm):
    @before_model
    def forget_the_second_turn(state, runtime):
        if state["messages"][-1].text == "Q4":
            return {"messages": [RemoveMessage(id=old.id) for old in state["messages"][2:4]]}
        return None

    return agent_over(llm, forget_the_second_turn)


def summarised(llm):
    summariser = SummarizationMiddleware(llm, trigger=("messages", 5), keep=("messages", 1))
    return agent_over(llm, summariser)


def edited(llm):
    editor = ContextEditingMiddleware(edits=[ClearToolUsesEdit(trigger=1, keep=1)])
    return agent_over(llm, editor, tools=[weather])


def changing_prompt(llm, tools=(weather,)):
    @dynamic_prompt
    def prompt(request):
        return "Be brief." if len(request.messages) < 5 else "Be very brief."

    return agent_over(llm, prompt, tools=tools)


def changing_prompt_without_tools(llm):
    return changing_prompt(llm, ())


def changing_tools(llm):
    @tool
    def clock() -> str:
        """Tell the time."""

    def fewer(request):
        return request.override(tools=request.tools[: 1 if len(request.messages) >= 5 else 2])

    return agent_over(llm, Around(change=fewer), tools=[weather, clock])


def own_summariser(llm):
    def summarise(request):
        return [request.system_message, *request.messages[-3:], HumanMessage("Sum this up.")]

    return agent_over(llm, Around(before=summarise))


def guarded(llm, *middleware):
    def is_it_safe(request):
        return [SystemMessage("Is this safe?"), request.messages[-1]]

    return agent_over(llm, Around(before=is_it_safe), *middleware)


def guarded_and_trimmed(llm):
    return guarded(llm, KeepLast(3))


def judged(llm):
    def was_it_right(request, response):
        exchange = [request.messages[-1], *response.result]
        return [request.system_message, *exchange, HumanMessage("Was that right?")]

    return agent_over(llm, Around(after=was_it_right))


def with_sub_agents(llm, *middleware, config=None):
    colleague = agent_over(llm, *middleware, **({} if config else {"checkpointer": None}))

    @tool
    def delegate(city: str) -> str:
        """Ask a colleague."""
        return colleague.invoke({"messages": [("user", city)]}, config)["messages"][-1].text

    return agent_over(llm, tools=[delegate])


def with_a_sub_agents_thread(llm):
    return with_sub_agents(llm, KeepLast(3), config={"configurable": {"thread_id": "t2"}})


def fanned_out(llm):
    class Topic(TypedDict):
        topic: str

    def spread(state):
        return [Send("work", {"topic": f"{n} {state['messages'][-1].text}"}) for n in range(3)]

    # Each worker's prompt holds an "OK", as every worker's reply does.
    shots = [SystemMessage("Be brief."), HumanMessage("Ready?"), AIMessage("OK")]
    work = RunnableLambda(lambda state: [*shots, state["topic"]]) | llm | (lambda reply: {})
    graph = StateGraph(MessagesState).add_node("work", work, input_schema=Topic)
    graph.add_node("agent", agent_over(llm, checkpointer=None))
    graph.add_conditional_edges(START, spread, ["work"]).add_edge("work", "agent")
    return graph.compile(InMemorySaver())


def subgraph(llm):
    graph = StateGraph(MessagesState).add_node("a", agent_over(llm, KeepLast(3), checkpointer=None))
    return graph.add_edge(START, "a").compile(InMemorySaver())


def two_conversations(llm):
    """One node holds both, under one system prompt, and trims only Bo's."""

    def window_of(name, turns):
        def window(state):
            said = [HumanMessage(f"{name} {asked.text}") for asked in state["messages"][-turns:]]
            history = [message for line in said for message in (line, AIMessage("OK"))]
            return [SystemMessage("Be brief."), *history[:-1]]

        return RunnableLambda(window) | llm

    both = RunnableLambda(lambda state: state) | {
        "ann": window_of("Ann", 9),
        "bo": window_of("Bo", 2),
    }
    graph = StateGraph(MessagesState).add_node("both", both | (lambda replies: {}))
    return graph.add_edge(START, "both").compile(InMemorySaver())


class HoldsTheThirdAnswer(InMemoryCache):
    def lookup(self, prompt, llm_string):
        asked = json.loads(prompt)[-1]["kwargs"]["content"]
        return [ChatGeneration(message=AIMessage("A3"))] if asked == "Q3" else None


def cached(llm):
    return trimmed(llm.model_copy(update={"cache": HoldsTheThirdAnswer()}))
