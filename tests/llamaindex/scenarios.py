"""Conversations over a `SessionMemory`, and the exact releases that each must send.

A scenario takes a `Stage` and returns its expected releases, each as the question of the turn that
sends it and the index of the first stale message. A scripted upstream stands in for the model.
"""

import asyncio
import itertools
from dataclasses import dataclass, field

from llama_index.core import Document, SummaryIndex
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.chat_engine import (
    CondensePlusContextChatEngine,
    CondenseQuestionChatEngine,
    ContextChatEngine,
    SimpleChatEngine,
)
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer, FactExtractionMemoryBlock
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.tools import QueryEngineTool
from pydantic import BaseModel

from llmrix_llamaindex import SessionMemory
from tests.llamaindex.test_tools import TOOL
from tests.upstream import answer, tool_call

# A one-word message counts as 5 tokens. So the fourth question overflows, and the cut keeps it and
# the third exchange.
THREE_TURNS = 30
FIVE_QUESTIONS = ["Q1", "Q2", "Q3", "Q4", "Q5"]


@dataclass
class Stage:
    llm: object
    upstream: object
    handler: object
    streamed: bool
    is_async: bool
    releases: list = field(default_factory=list)

    def agent(self, kind=FunctionAgent, **settings):
        defaults = {"tools": [TOOL], "system_prompt": "Help.", "streaming": self.streamed}
        return kind(llm=self.llm, **defaults | settings)

    def engine(self, kind, *args, **settings):
        return kind.from_defaults(*args, llm=self.llm, **settings)

    async def ask(self, subject, *questions, **options):
        for question in questions:
            before = len(self.handler.releases)
            assert await self._answer(subject, question, options)
            self.releases += [(question, r.message_index) for r in self.handler.releases[before:]]

    async def _answer(self, subject, question, options):
        if hasattr(subject, "run"):

            async def run():
                return str(await subject.run(question, **options))

            # Agents have no sync form: a sync program starts a loop for each turn.
            return await (run() if self.is_async else asyncio.to_thread(asyncio.run, run()))
        if not self.streamed:
            return str(await subject.achat(question) if self.is_async else subject.chat(question))
        if not self.is_async:
            return "".join(subject.stream_chat(question).response_gen)
        response = await subject.astream_chat(question)
        await response.awrite_response_to_history_task
        return response.response


def memory_of(tokens=1000, session_id="t1", **settings):
    return SessionMemory.from_defaults(
        session_id=session_id, token_limit=tokens, tokenizer_fn=str.split, tenant="acme", **settings
    )


def calls(name, **arguments):
    return answer(tool_calls=[tool_call(name, arguments, f"call_{next(_ids)}")])


_ids = itertools.count()


def index():
    return SummaryIndex.from_documents([Document(text="Oslo is cold.")])


class Echo(BaseRetriever):
    """Finds another passage for each question."""

    def _retrieve(self, query):
        return [NodeWithScore(node=TextNode(text=f"All about {query.query_str}"))]


async def an_agent_within_its_limit(stage):
    stage.upstream.script(calls("weather", city="Oslo"))
    await stage.ask(stage.agent(), *FIVE_QUESTIONS, memory=memory_of())
    return []


async def an_agent_whose_memory_flushes(stage):
    await stage.ask(stage.agent(), *FIVE_QUESTIONS, memory=memory_of(THREE_TURNS))
    return [("Q4", 1)]


async def a_long_tool_loop(stage):
    stage.upstream.script(*(calls("weather", city="Oslo") for _ in range(5)))
    await stage.ask(stage.agent(), "Q1", memory=memory_of(50))
    # The fourth pair overflows. The question stays, so the first stale message is the first call.
    assert [len(chat["messages"]) for chat in stage.upstream.chats] == [2, 4, 6, 8, 4, 6]
    return [("Q1", 2)]


async def a_react_agent(stage):
    action = 'Thought: Look.\nAction: weather\nAction Input: {"city": "Oslo"}'
    stage.upstream.script(answer(action)).always(answer("Thought: Done.\nAnswer: Sunny"))
    await stage.ask(stage.agent(ReActAgent), "Q1", "Q2", "Q3", memory=memory_of())
    assert "Sunny in Oslo" in stage.upstream.chats[1]["messages"][-1]["content"]
    # It stores a turn's steps as one message, so the steps as they were sent go stale.
    return [("Q2", 2)]


async def a_handoff_and_back(stage):
    agents = [stage.agent(name=name, description=name, system_prompt=name) for name in "AB"]
    there, back = (calls("handoff", to_agent=name, reason="Yours") for name in "BA")
    stage.upstream.script(there, back)
    await stage.ask(AgentWorkflow(agents, root_agent="A"), "Q1", "Q2", memory=memory_of())
    assert [chat["messages"][0]["content"] for chat in stage.upstream.chats] == list("ABAA")
    return []


async def a_workflow_whose_memory_flushes(stage):
    await stage.ask(AgentWorkflow([stage.agent()]), *FIVE_QUESTIONS, memory=memory_of(THREE_TURNS))
    return [("Q4", 1)]


async def a_query_engine_as_a_tool(stage):
    tool = QueryEngineTool.from_defaults(index().as_query_engine(llm=stage.llm), name="search")
    stage.upstream.script(calls("search", input="Oslo?"))
    await stage.ask(stage.agent(tools=[tool]), "Q1", "Q2", memory=memory_of())
    assert len(stage.upstream.chats) == 4
    return []


async def parallel_sub_agents(stage):
    async def delegate(task: str) -> str:
        """Ask a colleague."""
        return str(await stage.agent().run(task, memory=ChatMemoryBuffer(token_limit=99)))

    both = [tool_call("delegate", {"task": task}, task) for task in ("Oslo", "Rome")]
    stage.upstream.script(answer(tool_calls=both))
    await stage.ask(stage.agent(tools=[delegate]), "Q1", "Q2", memory=memory_of())
    assert len(stage.upstream.chats) == 5
    return []


async def a_judge_that_reads_the_memory(stage):
    agent, memory = stage.agent(tools=[]), memory_of()
    stage.upstream.script(*map(answer, ("A1", "Right", "Polite")))
    await stage.ask(agent, "Q1", memory=memory)
    prompt = ChatMessage("Help.", role="system")
    await stage.llm.achat([prompt, *await memory.aget(), ChatMessage("Was that right?")])
    await stage.llm.achat([prompt, *(await memory.aget())[1:], ChatMessage("Was that polite?")])
    await stage.ask(agent, "Q2", memory=memory)
    return []


async def an_agent_with_a_structured_result(stage):
    class Verdict(BaseModel):
        sunny: bool

    stage.upstream.script(*(answer("OK"), calls("Verdict", sunny=True)) * 2)
    await stage.ask(stage.agent(output_cls=Verdict), "Q1", "Q2", memory=memory_of())
    assert len(stage.upstream.chats) == 4
    return []


async def fact_extraction(stage):
    def model(exchange):
        extracts = "<facts>" in str(exchange.received.body)
        answer("<facts><fact>Likes Oslo</fact></facts>" if extracts else "OK")(exchange)

    stage.upstream.always(model)
    blocks = [FactExtractionMemoryBlock(llm=stage.llm)]
    memory = memory_of(2 * THREE_TURNS, memory_blocks=blocks, chat_history_token_ratio=0.5)
    await stage.ask(stage.agent(), *FIVE_QUESTIONS, memory=memory)
    assert len(stage.upstream.chats) == 6
    assert "Likes Oslo" in stage.upstream.chats[-1]["messages"][1]["content"]
    return [("Q4", 1)]


async def two_conversations_that_both_hear_ok(stage):
    agent, short, long = stage.agent(), memory_of(THREE_TURNS), memory_of(session_id="t2")
    for question in FIVE_QUESTIONS:
        await stage.ask(agent, question, memory=long)
        await stage.ask(agent, question, memory=short)
    assert [release.session_id for release in stage.handler.releases] == ["t1"]
    return [("Q4", 1)]


async def a_simple_chat_engine(stage):
    engine = stage.engine(SimpleChatEngine, memory=memory_of(THREE_TURNS), system_prompt="Help.")
    await stage.ask(engine, *FIVE_QUESTIONS)
    return [("Q4", 1)]


async def a_context_that_changes_each_turn(stage):
    await stage.ask(stage.engine(ContextChatEngine, Echo(), memory=memory_of()), "Q1", "Q2", "Q3")
    return [("Q2", 0), ("Q3", 0)]


async def condensing_with_a_steady_context(stage):
    memory = memory_of(THREE_TURNS)
    engine = stage.engine(CondensePlusContextChatEngine, index().as_retriever(), memory=memory)
    await stage.ask(engine, *FIVE_QUESTIONS)
    assert len(stage.upstream.chats) == 9
    return [("Q4", 1)]


async def condensing_for_a_query_engine(stage):
    queries = index().as_query_engine(llm=stage.llm)
    engine = stage.engine(CondenseQuestionChatEngine, queries, memory=memory_of(THREE_TURNS))
    await stage.ask(engine, *FIVE_QUESTIONS)
    assert len(stage.upstream.chats) == 9
    return []


SCENARIOS = [
    an_agent_within_its_limit,
    an_agent_whose_memory_flushes,
    a_long_tool_loop,
    a_react_agent,
    a_handoff_and_back,
    a_workflow_whose_memory_flushes,
    a_query_engine_as_a_tool,
    parallel_sub_agents,
    a_judge_that_reads_the_memory,
    an_agent_with_a_structured_result,
    fact_extraction,
    two_conversations_that_both_hear_ok,
    a_simple_chat_engine,
    a_context_that_changes_each_turn,
    condensing_with_a_steady_context,
    condensing_for_a_query_engine,
]
