import asyncio

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.llms import ChatMessage, ImageBlock
from llama_index.core.memory import BaseMemoryBlock, ChatMemoryBuffer, Memory
from llama_index.core.storage.chat_store.base_db import MessageStatus
from llama_index.core.workflow import Context

from llmrix_core import ConfigurationError, ContextWindowError, trim_in_steps
from llmrix_llamaindex import SessionMemory
from tests.llamaindex.conftest import openai_like, summary, talk
from tests.llamaindex.test_tools import CALLS, TOOL
from tests.upstream import answer, tool_call

END = ("end", 0, "released")


def memory_of(tokens=1000, session_id="t1", **settings):
    """A message counts as its words and 4 more tokens."""
    return SessionMemory.from_defaults(
        session_id, token_limit=tokens, tokenizer_fn=str.split, **settings
    )


def texts(messages):
    return [message.content for message in messages]


async def test_the_window_is_the_cores_and_the_store_keeps_everything():
    memory, history = memory_of(60, keep=0.3), []
    for number, message in enumerate(talk(*(f"{n} " + "word " * (n % 7) for n in range(40)))):
        await memory.aput(message)
        history.append({"role": message.role.value, "content": message.content})
        if number % 2:
            expected = trim_in_steps(
                history, 60, keep=0.3, token_counter=lambda m: len(m["content"].split()) + 4
            )
            assert texts(await memory.aget()) == [one["content"] for one in expected]
    assert len(expected) < 10
    assert texts(await memory.aget_all()) == [one["content"] for one in history]


async def test_a_flush_sends_the_old_window_and_a_reset_ends_the_session(llm, handler, upstream):
    agent, memory = FunctionAgent(llm=llm, system_prompt="Help."), memory_of(30)
    for question in ("Q1", "Q2", "Q3", "Q4"):
        await agent.run(question, memory=memory)
    assert upstream.releases[0]["messages"] == upstream.chats[2]["messages"]
    await memory.areset()
    assert summary(handler.releases) == [("rewrite", 1, "released"), END]
    assert {release.session_id for release in handler.releases} == {"t1"}
    assert await memory.aget_all() == []


@pytest.mark.parametrize("stores_first", [True, False])
def test_a_hand_written_loop_releases_at_the_cut(llm, handler, upstream, stores_first):
    memory, prompt = memory_of(30), talk()
    for number in range(4):
        upstream.script(answer(f"A{number}"))
        question = ChatMessage(f"Q{number}")
        if stores_first:
            memory.put(question)
            memory.put(llm.chat([*prompt, *memory.get()]).message)
        else:
            reply = llm.chat([*prompt, *memory.get(input=question.content), question]).message
            memory.put_messages([question, reply])
    assert summary(handler.releases) == [("rewrite", 1, "released")]


def test_an_engines_reset_ends_the_tenants_session(llm, handler):
    engine = SimpleChatEngine.from_defaults(llm=llm, memory=memory_of(tenant="acme"))
    engine.chat("Q1")
    engine.reset()
    engine.reset()
    assert [(r.session_id, r.tenant, r.reason) for r in handler.releases] == [("t1", "acme", "end")]


def test_a_memory_made_anew_continues_and_ends_the_session(llm, handler, tmp_path):
    def anew(**settings):
        uri = f"sqlite+aiosqlite:///{tmp_path}/chats.db"
        return memory_of(30, async_database_uri=uri, **settings)

    for question in ("Q1", "Q2", "Q3", "Q4"):
        SimpleChatEngine.from_defaults(llm=llm, memory=anew()).chat(question)
    anew(router=llm.router).reset()
    assert summary(handler.releases) == [("rewrite", 0, "released"), END]


async def test_another_librarys_model_is_trimmed_and_reset_too(handler, upstream):
    agent, memory = FunctionAgent(llm=handler.bind(openai_like(upstream.url), "t1")), memory_of(30)
    for question in ("Q1", "Q2", "Q3", "Q4"):
        await agent.run(question, memory=memory)
    await memory.areset()
    assert summary(handler.releases) == [("rewrite", 0, "released"), END]


async def test_concurrent_runs_keep_their_sessions_apart(llm, upstream):
    async def look_up() -> str:
        """Ask the model."""
        return (await llm.acomplete("Aside")).text

    def model(exchange):
        starts = exchange.received.body["messages"][-1]["content"] == "Hi"
        answer("OK", tool_calls=[tool_call("look_up", {})] * starts, pause=0.05)(exchange)

    upstream.always(model)
    agent, names = FunctionAgent(llm=llm, tools=[look_up]), ["t1", "t2", "t3"]
    await asyncio.gather(*(agent.run("Hi", memory=memory_of(99, n, tenant=n)) for n in names))
    assert [len(llm.end_session(name, tenant=name)) for name in names] == [2, 2, 2]


async def test_thinking_and_parallel_calls_come_back_from_the_store_unchanged(llm, upstream):
    upstream.script(answer(tool_calls=CALLS, reasoning="Look it up"))
    agent, memory = FunctionAgent(llm=llm, tools=[TOOL]), memory_of()
    for question in ("Q1", "Q2"):
        await agent.run(question, memory=memory)
    _, in_turn, later = (chat["messages"] for chat in upstream.chats)
    assert later[:4] == in_turn
    assert later[1]["reasoning_content"] == "Look it up"
    assert [call["function"] for call in later[1]["tool_calls"]] == [c["function"] for c in CALLS]


async def test_the_session_does_not_outlive_the_turn(llm, upstream):
    memory = memory_of()
    await FunctionAgent(llm=llm).run("Q1", memory=memory)
    await SimpleChatEngine.from_defaults(llm=llm, memory=memory).achat("Q2")
    await llm.acomplete("Unrelated")
    await llm.achat(talk("Unrelated"))
    assert ["cache_salt" in chat for chat in upstream.chats] == [True, True, False, False]


async def test_a_memory_that_a_tool_reads_is_not_the_agents(llm, upstream):
    other = memory_of(chat_history=talk("Q1", "A1"))

    async def peek() -> str:
        """Read another conversation."""
        return str(len(await other.aget()))

    upstream.script(answer(tool_calls=[tool_call("peek", {})]))
    await FunctionAgent(llm=llm, tools=[peek]).run("Hi", memory=ChatMemoryBuffer(token_limit=99))
    assert ["cache_salt" in chat for chat in upstream.chats] == [False, False]


def test_a_prompt_over_two_memories_belongs_to_neither(llm, upstream):
    first, second = (memory_of(99, name, chat_history=talk("Q", "A")[1:]) for name in "ab")
    llm.chat([*first.get(), *second.get(), ChatMessage("Compare them")])
    assert "cache_salt" not in upstream.chats[0]


async def test_a_context_that_is_used_again_holds_no_empty_copy_of_the_memory(llm):
    agent = FunctionAgent(llm=llm, tools=[TOOL], initial_state={"visits": 1})
    context, memory = Context(agent), memory_of()
    await agent.run("Q1", ctx=context, memory=memory)
    with pytest.warns(Warning, match="unserializable key: memory"):  # As with `Memory`.
        await agent.run("Q2", ctx=context, memory=memory)
    assert texts(await memory.aget_all()) == ["Q1", "OK", "Q2", "OK"]
    assert len(await llm.aend_session("t1")) == 1


@pytest.mark.filterwarnings("error")
def test_a_window_looks_and_is_stored_like_any_messages():
    history = talk("Q1", "A1", "Q2")
    memory = memory_of(chat_history=history, session_id="ann@example.com")
    window = memory.get()
    assert window == history
    assert [m.model_dump_json() for m in window] == [m.model_dump_json() for m in history]
    assert "ann@" not in f"{window!r} {memory!r}"
    memory.set(window)
    assert memory.get_all() == history


async def test_a_block_gets_each_message_that_leaves_once():
    class Attic(BaseMemoryBlock[str]):
        held: list

        async def _aget(self, messages=None, **kwargs):
            return ""

        async def _aput(self, messages):
            self.held += texts(messages)

    attic, said = Attic(name="attic", held=[]), [f"M{number}" for number in range(21)]
    memory = memory_of(50, memory_blocks=[attic])
    for message in talk(*said):
        await memory.aput(message)
    prompt, *window = texts(await memory.aget())
    assert (prompt, attic.held + window) == ("Be brief.", said)
    assert len(window) < 7
    assert len(await memory.aget_all()) == 22


def test_only_a_question_that_cannot_fit_raises():
    memory = memory_of(20, chat_history=talk("Q1", "long " * 50))
    assert texts(memory.get()) == ["Be brief."]
    memory.put(ChatMessage("long " * 50))
    with pytest.raises(ContextWindowError, match="is 20"):
        memory.get()
    memory.put(ChatMessage("Short"))
    assert texts(memory.get()) == ["Be brief.", "Short"]


def test_a_setting_that_would_be_ignored_is_refused():
    with pytest.raises(ConfigurationError, match="keep="):
        memory_of(token_flush_size=10)


async def test_the_default_store_behaves_like_llamaindexs():
    async def exercise(store):
        picture = ChatMessage([ImageBlock(image=b"pixels")], additional_kwargs={"name": "ann"})
        await store.set_messages("a", talk("Q1", "A1", "Q2"))
        await store.add_message("a", picture)
        await store.add_messages("b", talk())
        seen = [await store.archive_oldest_messages("a", 2)]
        seen += [await store.delete_oldest_messages("a", 1), await store.count_messages("a")]
        seen += [await store.get_messages("a", None, limit=3, offset=1)]
        await store.delete_messages("a", MessageStatus.ARCHIVED)
        await store.delete_messages("b")
        return [*seen, await store.get_messages("a", None), await store.get_keys()]

    assert await exercise(memory_of().sql_store) == await exercise(Memory.from_defaults().sql_store)
