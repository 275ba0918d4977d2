import threading
import time

import pytest

from llmrix_core.evaluation import EvaluationError, Progress, Sample, aevaluate, evaluate
from tests.configs import config, integration
from tests.evaluation.sets import PRICES, echo, echoes, shadowed, write
from tests.redis_server import RedisServer
from tests.upstream import answer, eventually, failure, hang


def by_subject(report):
    return {summary.subject: summary for summary in report.summaries}


def test_each_target_is_asked_alone_and_failures_score_nothing(router_of, upstreams):
    good, picky, down = upstreams(3)
    good.always(answer("x"))
    picky.always(echo)
    down.always(failure(500))
    pool = {"down": down, "picky": picky, "good": good}
    router = router_of(config({n: integration(u, model=PRICES) for n, u in pool.items()}))

    report = evaluate(router, [*echoes("x", "x", "x"), Sample("fail", "x")])

    assert [(s.subject, s.quality, s.errors) for s in report.summaries] == [
        ("good/m", 1, {}),
        ("picky/m", 0.75, {"InvalidRequestError": 1}),
        ("down/m", 0, {"ModelUnavailableError": 4}),
    ]
    _, second, last = report.summaries
    assert len(good.chats) == 4
    assert (second.mean_cost_usd, second.total_cost_usd) == pytest.approx((20e-6, 60e-6))
    assert second.quality_interval == pytest.approx((0.3006, 0.9544), abs=1e-4)
    assert (last.median_seconds, last.mean_cost_usd, last.total_cost_usd) == (None, None, None)


def test_a_cost_that_is_not_known_is_not_zero(router_of, upstream):
    upstream.script(answer("x", usage=None))
    router = router_of(config({"a": integration(upstream, model=PRICES)}))
    (summary,) = evaluate(router, echoes("x", "y")).summaries
    assert (summary.priced, summary.total_cost_usd) == (1, None)
    assert summary.mean_cost_usd == pytest.approx(20e-6)


def test_a_whole_route_fails_over(router_of, upstreams):
    down, good = upstreams(2)
    down.always(failure(500))
    settings = config({"down": integration(down), "good": integration(good.always(echo))})
    settings["routes"]["alone"] = {"models": ["down/m"]}
    report = evaluate(router_of(settings), echoes("x"), routes=["general", "alone"], whole=True)
    assert [(r.subject, r.answer.target, r.score) for r in report.rows] == [
        ("route general", "good/m", 1),
        ("route alone", "down/m", 0),
    ]


def test_a_fugu_route_is_called_whole_beside_plain_targets(router_of, upstream):
    def step(exchange):
        is_verifier = "ACCEPT" in str(exchange.received.body["messages"])
        answer("ACCEPT" if is_verifier else "x")(exchange)

    settings = config({"a": integration(upstream.always(step), model=PRICES)})
    settings["routes"]["careful"] = {"models": ["a/m"], "strategy": "fugu"}
    found = by_subject(evaluate(router_of(settings), echoes("x"), routes=["general", "careful"]))
    assert {name: (s.quality, round(s.total_cost_usd * 1e6)) for name, s in found.items()} == {
        "a/m": (1, 20),
        "route careful": (1, 40),
    }


def test_calls_are_concurrent_up_to_the_limit(router_of, upstreams):
    together, lock, flying, peak = threading.Barrier(6, timeout=20), threading.Lock(), [], []

    def step(exchange):
        with lock:
            flying.append(1)
            peak.append(len(flying))
        together.wait()
        with lock:
            flying.pop()
        echo(exchange)

    replicas = [upstream.always(step) for upstream in upstreams(2)]
    router = router_of(config({"a": integration(*replicas)}))
    report = evaluate(router, echoes(*"abcdef"), concurrency=3)
    assert {name: s.quality for name, s in by_subject(report).items()} == {"a/m#1": 1, "a/m#2": 1}
    assert max(peak) == 6


def test_waiting_for_a_limit_is_no_failure_and_no_latency(router_of, upstream):
    upstream.always(answer("x", pause=0.3))
    target = integration(upstream, model={"limits": {"max-concurrency": 1}})
    router = router_of(config({"a": target}, execution={"timeout": 2}))
    started = time.monotonic()
    report = evaluate(router, echoes(*"x" * 8), concurrency=8)
    assert report.summaries[0].quality == 1
    assert 2.4 <= sum(row.answer.seconds for row in report.rows) <= time.monotonic() - started


@pytest.fixture
def redis():
    with RedisServer() as server:
        yield server


def test_a_quota_is_waited_for_past_the_deadline(router_of, upstream, redis):
    settings = config(
        {"a": integration(upstream.always(echo))},
        route={"quota": {"requests-per-minute": 2}},
        execution={"timeout": 2},
        state={"mode": "redis", "redis": {"uri": redis.uri, "quota-window": 3}},
    )
    started = time.monotonic()
    (summary,) = evaluate(router_of(settings), echoes(*"abc")).summaries
    assert time.monotonic() - started >= 3
    assert (summary.quality, len(upstream.chats)) == (1, 3)
    assert summary.p95_seconds < 2


def test_a_sample_that_a_target_cannot_take_is_its_failure(router_of, upstream):
    small = integration(upstream, model={"max-input-tokens": 1})
    router = router_of(config({"small": small, "large": integration(upstream)}))
    failed, answered = (row.answer for row in evaluate(router, echoes("x" * 20)).rows)
    assert failed.message == "it cannot serve this request (context-window)"
    assert answered.target == "large/m"


def test_the_log_of_real_shadow_traffic_is_read(router_of, upstreams, tmp_path):
    primary, shadow = upstreams(2)
    log = tmp_path / "shadow.jsonl"
    block = {"models": ["new/m"], "file": str(log), "sample-rate": 1}
    settings = config({"a": integration(primary)}, route={"shadow": block})
    settings["integrations"]["new"] = integration(shadow)
    with router_of(settings) as router:
        router.chat("Hi")
        eventually(lambda: log.exists() and log.read_bytes().endswith(b"\n"))
        assert [(s.subject, s.quality) for s in evaluate(router, log).summaries] == [
            ("a/m (primary)", None),
            ("new/m (shadow)", 1),
        ]
        evaluate(router, echoes("x"), whole=True)
    assert (len(primary.chats), len(shadow.chats)) == (2, 1)


def test_a_request_over_a_whole_quota_fails_at_once(router_of, upstream):
    router = router_of(
        config({"a": integration(upstream)}, route={"quota": {"tokens-per-minute": 5}})
    )
    assert evaluate(router, echoes("x" * 100)).summaries[0].errors == {"QuotaExceededError": 1}


def test_a_target_that_hangs_times_out(router_of, upstream):
    router = router_of(
        config({"a": integration(upstream.always(hang))}, execution={"timeout": 0.2})
    )
    assert evaluate(router, echoes("x")).summaries[0].errors == {"ModelTimeoutError": 1}


async def test_params_are_sent_and_progress_is_told(router, upstream):
    told = []
    await aevaluate(router, echoes("x"), params={"max_tokens": 9}, on_progress=told.append)
    assert upstream.chats[0]["max_tokens"] == 9
    assert told == [Progress(phase, n, 1) for phase in ("asking", "scoring") for n in (0, 1)]
    with pytest.raises(EvaluationError, match="await aevaluate"):
        evaluate(router, echoes("x"))


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"routes": "genral"}, "Did you mean 'general'"),
        ({"concurrency": 0}, "1 or more"),
        ({"params": {"route": "x"}}, "'route' is set by the evaluation"),
        ({"scorer": "exact"}, "a scorer is a function or a Scorer"),
    ],
)
def test_wrong_settings_are_refused(router, settings, problem):
    with pytest.raises(EvaluationError, match=problem):
        evaluate(router, echoes("x"), **settings)


def test_a_shadow_log_is_compared_with_its_primary_and_nothing_is_asked(router, upstream, tmp_path):
    pairs = ("a", "a"), ("a", "b"), ("a", None), ("b", "b"), (None, "a")
    report = evaluate(router, write(tmp_path / "log.jsonl", *(shadowed(*p) for p in pairs)))
    primary, shadow = report.summaries
    assert upstream.requests == []
    assert (primary.subject, primary.is_reference) == ("gpu/qwen3#1 (primary)", True)
    assert (primary.quality, primary.failures, primary.mean_cost_usd) == (None, 1, 0.001)
    assert (shadow.quality, shadow.samples, shadow.failures) == (0.5, 5, 1)
    assert (shadow.median_seconds, shadow.mean_cost_usd) == (0.2, None)
    assert "4 samples" in report.notes[0]
    assert "compared with the primary answer" in report.notes[0]
    assert "leaves out 1 sample" in report.notes[1]


def test_a_shadow_log_with_expected_scores_the_primary_too(router, tmp_path):
    lines = shadowed("a", "b", expected="b"), shadowed("a", "a", route="other")
    report = evaluate(router, write(tmp_path / "log.jsonl", *lines), routes="general")
    assert [(s.subject, s.quality) for s in report.summaries] == [
        ("new/m (shadow)", 1),
        ("gpu/qwen3#1 (primary)", 0),
    ]
    with pytest.raises(EvaluationError, match="no line of route 'x', only of general, other"):
        evaluate(router, tmp_path / "log.jsonl", routes="x")
