"""Which calls of a session continue one another, and which are side calls."""

import pytest

from llmrix_core import Lane
from tests.configs import assistant, integration, system, tool, user
from tests.core.conversations import OK, OLD, TRIMMED
from tests.upstream import answer, tool_call

LONG = "A reply that is long enough to belong to one conversation only."
CALL = {"role": "assistant", "content": None, "tool_calls": [tool_call("f", {"a": 1})]}
RESULT = {"role": "tool", "tool_call_id": "call_1", "content": "sunny"}
TOOLS = {"tools": [tool("f")]}
# Each call is (messages, options, the reply to give). Then come the expected (message, tool) cuts.
STORIES = {
    "a summariser between turns": (
        [
            (OLD, {}, "OK"),
            ([user("Summarise: one, two")], {}, "OK"),
            ([*OLD, OK, user("three")], {}, "OK"),
        ],
        [],
    ),
    "a guard that reads the agent's history": (
        [
            (OLD, TOOLS, "OK"),
            ([*OLD, OK, user("Safe?")], {}, "OK"),
            ([*OLD, OK, user("three")], TOOLS, "OK"),
        ],
        [],
    ),
    "a judge with its own system prompt": (
        [
            (OLD, {}, LONG),
            ([system("Judge"), user("two"), assistant(LONG), user("Good?")], {}, "OK"),
        ],
        [],
    ),
    "a fan-out over one history": (
        [([*OLD[:3], user("task A")], {}, "OK"), ([*OLD[:3], user("task B")], {}, "OK")],
        [],
    ),
    "another conversation whose replies are OK too": (
        [(OLD, {}, "OK"), ([system(), user("x"), OK, user("y"), OK, user("z")], {}, "OK")],
        [],
    ),
    "another lane": ([(OLD, {}, "OK"), (TRIMMED, {"chain": Lane("other")}, "OK")], []),
    "a changed system prompt without tools": (
        [(OLD, {}, "OK"), ([system("New"), *OLD[1:], OK, user("three")], {}, "OK")],
        [],
    ),
    "a changed system prompt with the same tools": (
        [(OLD, TOOLS, "OK"), ([system("New"), *OLD[1:], OK, user("three")], TOOLS, "OK")],
        [(0, None)],
    ),
    "a named chain needs no evidence": (
        [(OLD, {"chain": "main"}, "OK"), ([system("New"), user("x")], {"chain": "main"}, "OK")],
        [(0, None)],
    ),
    "a trim after a judge's question": (
        [(OLD, {}, "OK"), ([*OLD, user("Was OK right?")], {}, "Yes"), (TRIMMED, {}, "OK")],
        [(1, None)],
    ),
    "a trim after many side calls": (
        [
            (OLD, {}, "OK"),
            *(([user(f"side {n}")], {}, "OK") for n in range(40)),
            (TRIMMED, {}, "OK"),
        ],
        [(1, None)],
    ),
    "a trim down to the reply": (
        [(OLD, {}, "Fine"), ([system(), assistant("Fine"), user("x")], {}, "OK")],
        [(1, None)],
    ),
    "a summary in place of everything": (
        [
            (OLD, {}, "OK"),
            ([system(), user("So far: ..."), user("x")], {"chain": Lane(summary_at=1)}, "OK"),
        ],
        [(1, None)],
    ),
    "a summary before a distinctive reply": (
        [
            (OLD, {}, LONG),
            ([system(), user("So far: ..."), assistant(LONG + "\n"), user("x")], {}, "OK"),
        ],
        [(1, None)],
    ),
    "a cleared tool result": (
        [
            ([*OLD, CALL, RESULT], TOOLS, "OK"),
            ([*OLD, CALL, RESULT | {"content": "[cleared]"}, OK, user("x")], TOOLS, "OK"),
        ],
        [(5, None)],
    ),
    "a replaced tool": (
        [
            (OLD, {"tools": [tool("f"), tool("g")]}, "OK"),
            ([*OLD, OK, user("x")], {"tools": [tool("f"), tool("h")]}, "OK"),
        ],
        [(4, 1)],
    ),
    "an added tool": (
        [(OLD, TOOLS, "OK"), ([*OLD, OK, user("x")], {"tools": [tool("f"), tool("g")]}, "OK")],
        [(1, None)],
    ),
}


@pytest.mark.parametrize("story", STORIES)
def test_calls_are_sorted_into_chains(make_router, upstream, story):
    router = make_router({"a": integration(upstream, provider="inference-affinity")})
    calls, expected = STORIES[story]
    for messages, options, reply in calls:
        upstream.script(answer(reply))
        router.chat(messages, session_id="t1", **options)
    cuts = [
        (body["messages_released_index"], body.get("tools_released_index"))
        for body in upstream.releases
    ]
    assert cuts == expected
    assert all(body["cache_salt"] == upstream.chats[0]["cache_salt"] for body in upstream.releases)
