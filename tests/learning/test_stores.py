"""One contract, over memory, one Redis and a Redis cluster.

`export-1.json` is an export, and `redis-1.json` a dump of the Redis keys, of format version 1.
Never rewrite them: add a file for a new version.
"""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from llmrix_core import InvalidRequestError, RoutingHints
from tests.learning.pools import bandit_config, learnt, within
from tests.upstream import answer, failure

EXPORT = Path(__file__).with_name("export-1.json").read_text(encoding="utf-8")
EXPORTED = {
    "hint=code": {"a/m": (40, 1, 30, 6.5), "b/m": (60, 0, 50, 45.25)},
    "hint=café {x}": {"a/m": (90, 0, 90, 81), "b/m": (10, 2, 10, 1)},
}


@pytest.fixture
def bandit(build, upstream, state):
    return lambda models=1, **keys: build(bandit_config(*[upstream] * models, state=state, **keys))


def test_answers_failures_and_rewards_are_counted(bandit, upstream):
    router = bandit()
    upstream.script(failure(500))
    replies = [router.chat("Hi") for _ in range(3)]
    assert router.feedback(replies[2].request_id, 0.25) == "counted"
    assert router.feedback(replies[0].request_id, 1) == "counted"
    assert router.feedback("no such request", 1) == "unknown"
    assert learnt(router) == {"": {"a/m": (3, 1, 2, 1.25)}}


def test_racing_feedback_counts_once(bandit):
    router = bandit()
    request_id = router.chat("Hi").request_id
    with ThreadPoolExecutor(8) as threads:
        outcomes = Counter(threads.map(router.feedback, [request_id] * 8, [0.5] * 8))
    assert outcomes == {"counted": 1, "duplicate": 7}
    assert learnt(router) == {"": {"a/m": (1, 0, 1, 0.5)}}


def test_feedback_after_the_window_is_unknown(bandit):
    router = bandit(feedback_window="20ms")
    request_id = router.chat("Hi").request_id
    time.sleep(0.05)
    assert router.feedback(request_id, 1) == "unknown"


def test_a_request_id_belongs_to_its_tenant_and_principal(bandit):
    router = bandit(2)
    router.chat("Hi", hints=RoutingHints(tenant="acme", attributes={"request_id": "1"}))
    router.chat("Hi", hints=RoutingHints(attributes={"request_id": "1", "auth_principal": "acme"}))
    assert router.feedback("1", 1) == "unknown"
    assert router.feedback("1", 0.25, tenant="acme") == "counted"
    assert router.feedback("1", 0.75, principal="acme") == "counted"
    assert learnt(router) == {"": {"a/m": (1, 0, 1, 0.25), "b/m": (1, 0, 1, 0.75)}}


def test_the_context_that_was_used_longest_ago_makes_room(bandit):
    router = bandit(context="hint", max_contexts=2)
    replies = [router.chat("Hi", hints=within(hint)) for hint in "xyxz"]
    assert list(learnt(router)) == ["hint=x", "hint=z"]
    assert router.feedback(replies[1].request_id, 1) == "unknown"


def test_a_hint_stays_text(bandit):
    router = bandit(context="hint")
    hints = ["{slot}", "a b", "a%20b", "*", "']) redis.call('FLUSHALL')\r\n\0", "名前", "\ud800"]
    for hint in hints:
        reply = router.chat("Hi", hints=within(hint, request_id=hint))
        assert router.feedback(reply.request_id, 1) == "counted"
    assert learnt(router) == {f"hint={h}": {"a/m": (1, 0, 1, 1)} for h in [*hints[:-1], r"\ud800"]}


def test_a_version_1_export_replaces_the_records_and_steers(bandit):
    router = bandit(2, context="hint")
    stale = router.chat("Hi", hints=within("old"))
    router.restore_learning(EXPORT)
    assert learnt(router) == EXPORTED
    assert json.loads(router.export_learning()) == json.loads(EXPORT)
    assert router.feedback(stale.request_id, 1) == "unknown"
    assert [router.chat("Hi", hints=within(h)).target for h in ("code", "café {x}")] == [
        "b/m",
        "a/m",
    ]


def test_a_restore_keeps_to_the_limit_of_contexts(bandit):
    router = bandit(context="hint", max_contexts=1)
    router.restore_learning(EXPORT)
    assert list(learnt(router)) == ["hint=café {x}"]


@pytest.mark.parametrize(
    "saved",
    ["\ufeff" + EXPORT, EXPORT.replace("\n", "\r\n").encode("utf-8-sig"), EXPORT.encode("utf-16")],
    ids=["BOM", "CRLF", "UTF-16"],
)
def test_an_export_opens_however_it_was_saved(open_router, upstream, saved):
    router = open_router(bandit_config(upstream, context="hint"))
    router.restore_learning(saved)
    assert learnt(router) == EXPORTED


@pytest.mark.parametrize(
    ("document", "problem"),
    [
        ("learning.json", "not its name"),
        ("[" * 100_000, "not JSON"),
        ("{}", "not what export_learning gives"),
        (EXPORT.replace('"version": 1', '"version": 2'), "reads version 1"),
        (EXPORT.replace('"answers": 10,', '"answers": -1,'), "whole answers"),
        (EXPORT.replace("81.0", "NaN"), "reward_sum"),
        (EXPORT.replace("81.0", "91"), "reward_sum"),
    ],
    ids=range(7),
)
def test_a_bad_export_is_refused_whole(open_router, upstream, document, problem):
    router = open_router(bandit_config(upstream, context="hint"))
    with pytest.raises(InvalidRequestError, match=problem):
        router.restore_learning(document)
    assert learnt(router) == {}


def test_redis_keys_of_version_1_open(open_router, upstream, deploy):
    redis = deploy("standalone")
    stored = json.loads(Path(__file__).with_name("redis-1.json").read_text(encoding="utf-8"))
    for key, (command, *values) in stored.items():
        redis.server.client.execute_command(command, key, *values)
    state = redis.state(**{"key-prefix": "my app"})
    router = open_router(bandit_config(upstream, upstream, state=state, context="hint"))
    assert router.explain("More", session_id="t1", hints=within("a b")).insight.preferred == (
        "b/m",
    )
    assert [router.feedback(name, 0.5) for name in ("r1", "r2")] == ["duplicate", "counted"]
    assert learnt(router) == {"hint=a b": {"a/m": (1, 0, 1, 0.75), "b/m": (1, 0, 1, 0.5)}}


def test_an_answer_outlives_a_redis_that_froze_during_it(build, upstream, deploy, caplog):
    redis = deploy("standalone")

    def freeze_then_answer(exchange):
        redis.server.freeze()
        answer("OK")(exchange)

    router = build(bandit_config(upstream.script(freeze_then_answer), state=redis.state()))
    assert router.chat("Hi").text == "OK"
    assert "did not learn" in caplog.text
