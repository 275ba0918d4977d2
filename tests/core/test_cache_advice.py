import re

import pytest

from llmrix_core import trim_in_steps
from tests.configs import integration, system, tool, user
from tests.upstream import answer, failure


def clock(turn, history):
    return [system(f"It is 12:{turn:02}."), *history]


HABITS = {
    "a sliding window": (
        lambda _, history: ([system(), *history[-5:]], None),
        "Message 1 .* in steps",
    ),
    "a clock": (lambda turn, history: (clock(turn, history), None), "Message 0 .* system prompt"),
    "a clock, with tools": (
        lambda turn, history: (clock(turn, history), [tool("f")]),
        "Message 0 ",
    ),
    "changing tools": (
        lambda turn, history: (history, [tool(f"f{turn}")]),
        "The tool list .* same order",
    ),
    "a growing history": (lambda _, history: ([system(), *history], None), None),
    "trimming in steps": (
        lambda _, history: (trim_in_steps([system(), *history], 120), None),
        None,
    ),
    "context in the last question": (
        lambda turn, history: ([system(), *history[:-1], user(f"Context. Secret {turn}")], None),
        None,
    ),
}


@pytest.mark.parametrize("habit", HABITS)
def test_a_prefix_that_keeps_changing_is_logged_once(make_router, upstream, caplog, habit):
    router = make_router({"a": integration(upstream)})
    window, advice = HABITS[habit]
    for session in ("t1", "t2"):
        history = []
        for turn in range(20):
            history.append(user(f"Secret {turn}"))
            messages, tools = window(turn, history)
            history.append(router.chat(messages, tools=tools, session_id=session).message)

    assert len(caplog.messages) == bool(advice)
    assert all(
        re.search(advice, message) and "Secret" not in message for message in caplog.messages
    )


def test_a_judge_beside_a_steady_conversation_draws_no_advice(make_router, upstream, caplog):
    router, history = make_router({"a": integration(upstream)}), [system()]
    for turn in range(20):
        history.append(user(f"Question {turn}"))
        history.append(router.chat(history, session_id="t1").message)
        router.chat([system("Judge"), *history[-2:], user("Good?")], session_id="t1")
    assert caplog.messages == []


@pytest.mark.parametrize("observability", [{}, {"enabled": False}])
def test_stats_give_each_targets_hit_rate_and_releases(make_router, upstreams, observability):
    a, b = upstreams(2)
    cached = [
        {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": n}} for n in (0, 80)
    ]
    a.script(*(answer("OK", usage=usage) for usage in cached), answer("OK"), failure(401))
    integrations = {"a": integration(a, provider="vllm"), "b": integration(b)}
    router = make_router(integrations, observability=observability)
    for turn in range(3):
        router.chat(f"Question {turn}", session_id="t1", chain="main")
    router.end_session("t1")
    router.chat("Hi")

    first, second = router.stats().values()

    assert (first.calls, first.input_tokens, first.cached_tokens, first.hit_rate) == (
        3,
        210,
        80,
        0.4,
    )
    assert first.releases == {"delegated": 2, "released": 1}
    assert (second.calls, second.cached_tokens, second.hit_rate, second.releases) == (
        1,
        None,
        None,
        {},
    )
