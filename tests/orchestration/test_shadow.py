import json
import random
import threading

import pytest

from llmrix_core import ConfigurationError, ModelUnavailableError, RoutingHints, events
from tests.configs import integration, tool, user
from tests.orchestration.conftest import PRICES
from tests.upstream import answer, delta, eventually, failure, hang, stream


@pytest.fixture
def file(tmp_path):
    return tmp_path / "shadow.jsonl"


@pytest.fixture
def shadowed(make_router, pair, file):
    """Builds a route over `a/m`, shadowed by `b/m`."""

    def make(limits=None, route=None, **settings):
        pool = {
            "a": integration(pair[0], provider="vllm", model=PRICES),
            "b": integration(pair[1], provider="vllm", model={**PRICES, "limits": limits or {}}),
        }
        shadow = {"models": "b/m", "file": file, "sample-rate": 1, **settings}
        return make_router(pool, route={"models": ["a/m"], "shadow": shadow, **(route or {})})

    return make


def lines(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def settle():
    eventually(lambda: all(thread.name != "llmrix-shadow" for thread in threading.enumerate()))


def test_both_answers_are_kept_with_the_prompt_as_it_was(shadowed, pair, file, ask):
    pair[1].always(answer("Other"))
    router, messages = shadowed(), [user("Hi")]

    reply = ask(router, messages, temperature=0)
    messages[0]["content"] = "Changed"
    router.close()

    (line,) = lines(file)
    assert (line["id"], line["route"], line["input"]) == (reply.request_id, "general", [user("Hi")])
    assert [(a["role"], a["target"], a["text"], a["cost_usd"]) for a in line["answers"]] == [
        ("primary", "a/m", "OK", pytest.approx(0.015)),
        ("shadow", "b/m", "Other", pytest.approx(0.015)),
    ]
    assert pair[1].chats == [{"model": "m", "temperature": 0, "messages": [user("Hi")]}]
    assert file.stat().st_mode & 0o077 == 0


def test_the_caller_never_waits_for_a_shadow_that_hangs(shadowed, pair, file, ask):
    let_go = threading.Event()
    pair[1].always(lambda exchange: let_go.wait() and failure(500)(exchange))
    router = shadowed(**{"max-concurrency": 2})

    replies = [ask(router) for _ in range(5)]

    assert {(reply.text, reply.attempts, reply.cost_usd) for reply in replies} == {("OK", 1, 0.015)}
    eventually(lambda: len(pair[1].chats) == 2)
    assert lines(file) == []
    let_go.set()
    router.close()
    assert [line["answers"][1]["error"] for line in lines(file)] == ["ModelUnavailableError"] * 2
    assert len(pair[1].chats) == 2


def test_a_shadow_times_out_and_is_reported(shadowed, pair):
    pair[1].always(hang)
    router, seen = shadowed(timeout="100ms"), []
    router.subscribe(seen.append)
    reply = router.chat("Hi")
    router.close()
    (done,) = (event for event in seen if isinstance(event, events.ShadowCompleted))
    assert (done.request_id, done.error_type) == (reply.request_id, "ModelTimeoutError")


def test_it_has_the_tenant_but_no_session_header_or_route_quota(shadowed, pair):
    router = shadowed(route={"quota": {"requests-per-minute": 2}})
    options = {"session_id": "t1", "hints": RoutingHints(tenant="acme")}
    for _ in range(2):
        router.chat("Hi", extra_headers={"x-secret": "s"}, **options)
        settle()

    assert [chat.keys() - {"model", "messages"} for chat in pair[1].chats] == [{"cache_salt"}] * 2
    assert "x-secret" not in pair[1].requests[0].headers
    assert [release.target for release in router.end_session("t1", tenant="acme")] == ["a/m"]


def test_it_need_not_have_the_primarys_prompt_cache(make_router, pair, file):
    pool = {
        "a": integration(pair[0], provider="openai"),
        "b": integration(pair[1], model={"features": ["streaming"]}),
    }
    shadow = {"models": "b/m", "file": file, "sample-rate": 1}
    router = make_router(pool, route={"models": ["a/m"], "shadow": shadow})
    router.chat("Hi", prompt_cache_key="k", prompt_cache_retention="24h")
    router.close()
    assert pair[1].chats == [{"model": "m", "messages": [user("Hi")]}]


@pytest.mark.parametrize(
    "options",
    [
        {"tools": [tool("weather")]},
        {"functions": [tool("weather")["function"]]},
        {"hints": RoutingHints(allowed_models="a/m")},
        {"hints": RoutingHints(denied_models="b/m")},
        {"hints": RoutingHints(max_cost_usd=0.02), "max_tokens": 5},
    ],
)
def test_some_requests_are_never_copied(shadowed, pair, file, options):
    router = shadowed()
    router.chat("Hi", **options)
    router.close()
    assert (pair[1].chats, lines(file)) == ([], [])


def test_nor_is_a_failure_or_a_stream_left_early(shadowed, pair):
    pair[0].script(failure(500), failure(500), stream(delta(content="A"), then=hang))
    router = shadowed()
    with pytest.raises(ModelUnavailableError):
        router.chat("Hi")
    with router.stream("Hi") as chunks:
        next(chunks)
    router.close()
    assert pair[1].chats == []


@pytest.mark.parametrize(
    ("settings", "step", "sent"),
    [
        ({"limits": {"requests-per-minute": 2}}, answer("OK"), 2),
        ({}, failure(500), 3),
        ({"max-file-bytes": 10}, answer("OK"), 1),
        ({"models": "a/m"}, answer("OK"), 0),
    ],
    ids=["a limit", "a cooldown", "a full file", "the primary itself"],
)
def test_it_stops_at(shadowed, pair, file, settings, step, sent):
    pair[1].always(step)
    router = shadowed(**settings)
    for _ in range(5):
        router.chat("Hi")
        settle()
    assert (len(pair[0].chats), len(pair[1].chats), len(lines(file))) == (5, sent, sent)


def test_it_takes_a_sample(shadowed, file):
    random.seed(1)
    router = shadowed(**{"sample-rate": 0.25, "max-concurrency": 100})
    for _ in range(100):
        router.chat("Hi")
    router.close()
    assert 12 <= len(lines(file)) <= 38


def test_mistakes_are_named_at_start_up(shadowed, tmp_path):
    with pytest.raises(ConfigurationError, match=r"general\.shadow\.models: .* 'b/m'"):
        shadowed(models="b/n")
    with pytest.raises(ConfigurationError, match=r"general\.shadow\.file: cannot write"):
        shadowed(file=tmp_path / "missing" / "shadow.jsonl")
