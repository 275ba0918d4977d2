"""`KVCacheManager` alone, over any object with `release`."""

import asyncio
import threading
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmrix_core import ConfigurationError, KVCacheManager
from tests.configs import assistant, system, tool, user
from tests.upstream import eventually

OLD = [system(), user("one"), assistant("1"), user("two")]
F, G = tool("f"), tool("g")


class Recorder:
    def __init__(self):
        self.calls = []

    def release(self, session_id, messages, messages_released_index, tools, tools_released_index):
        self.calls.append(
            (session_id, messages, messages_released_index, tools, tools_released_index)
        )
        return True


@pytest.mark.parametrize(
    ("messages", "tools", "cut"),
    [
        (OLD, [F, G], None),
        ([*OLD, assistant("2")], [F, G], None),
        ([{"content": m["content"], "role": m["role"]} for m in OLD], [F, G], None),
        ([system(), user("uno"), *OLD[2:]], [F, G], (1, None)),
        ([system(), *OLD[3:]], [F, G], (1, None)),
        ([system("New"), *OLD[1:]], [F, G], (0, None)),
        (OLD[:2], [F, G], (2, None)),
        (OLD, [G, F], (4, 0)),
        (OLD, [F], (4, 1)),
        (OLD, None, (4, 0)),
        (OLD, [F, G, tool("h")], (1, None)),
        (OLD[:3], [F], (3, 1)),
        ([system("Summarise"), *OLD[1:]], None, None),
    ],
)
def test_the_diff(either, messages, tools, cut):
    model = Recorder()
    manager = either(KVCacheManager(model))
    assert manager.observe("t1", OLD, [F, G]) is None
    manager.observe("t2", [user("Another session")])

    release = manager.observe("t1", messages, tools)

    assert (release and (release.message_index, release.tool_index)) == cut
    assert model.calls == ([("t1", OLD, cut[0], [F, G], cut[1])] if cut else [])


def test_changing_a_list_in_place_is_seen(either):
    model = Recorder()
    manager, history = either(KVCacheManager(model)), [dict(message) for message in OLD]
    manager.observe("t1", history)
    history[2]["content"] = "changed"
    manager.observe("t1", history)
    manager.end_session("t1")
    assert model.calls == [("t1", OLD, 2, None, None), ("t1", history, 0, None, None)]


windows = st.tuples(
    st.lists(st.sampled_from([user("a"), user("b"), assistant("a")]), min_size=1, max_size=6),
    st.lists(st.sampled_from([F, G]), max_size=3),
    st.booleans(),
).map(lambda drawn: ([system()] * drawn[2] + drawn[0], drawn[1]))


def rendered(messages, tools):
    """The order in which a chat template lays a prompt out, with a mark after the tools."""
    split = int(messages[0]["role"] == "system")
    return [*messages[:split], *tools, "end of tools", *messages[split:]]


@given(st.lists(windows, min_size=2, max_size=6))
def test_a_release_is_sent_exactly_when_the_old_prompt_is_no_prefix(history):
    model = Recorder()
    manager = KVCacheManager(model)
    manager.observe("t1", *history[0], chain="main")
    for (old, old_tools), (new, new_tools) in pairwise(history):
        model.calls.clear()
        manager.observe("t1", new, new_tools, chain="main")

        before, after = rendered(old, old_tools), rendered(new, new_tools)
        if after[: len(before)] == before:
            assert model.calls == []
            continue
        ((_, messages, index, tools, tool_index),) = model.calls
        assert (messages, tools or []) == (old, old_tools)
        assert old[:index] == new[:index]
        if old_tools == new_tools:
            assert (old[index : index + 1] != new[index : index + 1], tool_index) == (True, None)
        elif tool_index is not None:
            assert old_tools[:tool_index] == new_tools[:tool_index]
            assert [old_tools[tool_index]] != new_tools[tool_index : tool_index + 1]
        else:
            assert index <= 1


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=20))
def test_interleaved_conversations_that_only_grow_release_nothing(turns):
    model = Recorder()
    manager = KVCacheManager(model)
    histories = [[system(f"Prompt {number}")] for number in range(4)]
    for number, with_answer in turns:
        histories[number] += [assistant("OK")] * with_answer + [user("Go on")]
        manager.observe("t1", histories[number])
    assert model.calls == []
    assert len(manager.end_session("t1")) == len({number for number, _ in turns})


class Raises:
    def release(self, *args, **kwargs):
        raise RuntimeError


class Refuses:
    def release(self, *args, **kwargs):
        return False


class Hangs:
    def release(self, *args, **kwargs):
        threading.Event().wait(30)


class HangsAsync:
    async def release(self, *args, **kwargs):
        await asyncio.sleep(30)


class AgreesAsync:
    async def release(self, *args, **kwargs):
        return True


@pytest.mark.parametrize(
    ("model", "outcome"),
    [
        (Raises, "failed"),
        (Refuses, "failed"),
        (Hangs, "timeout"),
        (HangsAsync, "timeout"),
        (AgreesAsync, "released"),
    ],
)
def test_a_models_release_is_reported_and_never_raised(either, model, outcome):
    manager = either(KVCacheManager(model(), release_timeout=0.3))
    manager.observe("t1", OLD)
    assert manager.observe("t1", OLD[:2]).outcome == outcome


def test_memory_is_bounded_by_count_bytes_and_idle_time():
    def survivors(**bounds):
        manager = KVCacheManager(Recorder(), **bounds)
        for session in "abc":
            manager.observe(session, [user("x" * 1000)])
        return [s for s in "abc" if [r for r in manager.end_session(s) if r.outcome == "released"]]

    assert survivors() == ["a", "b", "c"]
    assert survivors(max_sessions=2) == ["b", "c"]
    assert survivors(max_window_bytes=1500) == ["c"]
    eventually(lambda: survivors(session_ttl=1e-6) == [])


def test_a_watch_ends_with_its_log():
    manager = KVCacheManager(Recorder())
    manager.observe("t1", OLD)
    manager.observe("t1", OLD[:3])
    log = manager.watch()
    manager.observe("t1", OLD[:2])
    assert [release.message_index for release in log] == [2]
    del log
    manager.observe("t1", OLD[:1])
    assert [release.message_index for release in manager.releases] == [3, 2, 1]


def test_an_object_without_release_is_refused():
    with pytest.raises(ConfigurationError, match="release method"):
        KVCacheManager(object())
