"""The Prometheus metrics, as a scrape shows them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client import CollectorRegistry

from llmrix_core import InvalidRequestError, Router
from tests.configs import config, integration
from tests.observability.telemetry import DETAILED_USAGE, OLD, PRICES, TRIMMED, scrape
from tests.upstream import USAGE, answer, delta, eventually, failure, hang, stream


def test_a_failover_is_counted_step_by_step(make_router, upstreams, ask):
    a, b = upstreams(2)
    a.always(failure(500))
    router = make_router(
        {"a": integration(a), "b": integration(b)}, execution={"failure-threshold": 2}
    )

    ask(router)

    assert scrape(router, "requests_total") == {(): 1}
    assert scrape(router, "attempts_total") == {
        ("a/m", "ModelUnavailableError", "failure"): 2,
        ("b/m", "none", "success"): 1,
    }
    assert scrape(router, "retries_total") == {("a/m",): 1, ("b/m",): 0}
    assert scrape(router, "cooldowns_total") == {("a/m",): 1, ("b/m",): 0}
    assert scrape(router, "available") == {("a/m", "general"): 0, ("b/m", "general"): 1}


def test_tokens_and_cost_add_up(make_router, upstream, ask):
    upstream.always(answer("OK", usage=DETAILED_USAGE))
    router = make_router({"a": integration(upstream, model=PRICES)})

    cost = ask(router).cost_usd + ask(router).cost_usd

    assert scrape(router, "tokens_total") == {
        ("a/m", "input"): 20,
        ("a/m", "output"): 10,
        ("a/m", "cached-input"): 8,
        ("a/m", "cache-write"): 6,
        ("a/m", "reasoning"): 4,
    }
    assert scrape(router, "cost_total") == {("a/m",): cost}
    assert scrape(router, "cache_total") == {("a/m", "hit"): 2, ("a/m", "miss"): 0}


def test_what_is_not_reported_is_not_zero(make_router, upstream):
    cold = USAGE | {"prompt_tokens_details": {"cached_tokens": 0}}
    upstream.script(answer("OK"), answer("OK", usage=cold))
    router = make_router({"a": integration(upstream)})

    router.chat("Hi")
    assert scrape(router, "tokens_total") == {("a/m", "input"): 10, ("a/m", "output"): 5}
    assert scrape(router, "cache_total") == scrape(router, "cost_total") == {}

    router.chat("Hi")
    assert scrape(router, "tokens_total")["a/m", "cached-input"] == 0
    assert scrape(router, "cache_total") == {("a/m", "hit"): 0, ("a/m", "miss"): 1}


def test_histograms_hold_the_events_durations(make_router, upstream):
    upstream.script(failure(400), answer("OK"), answer("OK", pause=0.03))
    router = make_router({"a": integration(upstream)})
    seen = []
    router.subscribe(seen.append)

    with pytest.raises(InvalidRequestError):
        router.chat("Hi")
    router.chat("Hi")
    with router.stream("Hi") as chunks:
        list(chunks)

    counts = scrape(router, "request_duration_seconds_count")
    assert counts == {("success",): 2, ("failure",): 1, ("cancelled",): 0}
    (first,) = (e.seconds for e in seen if type(e).__name__ == "FirstTokenReceived")
    assert scrape(router, "first_token_seconds_sum") == {("a/m",): first}
    buckets = scrape(router, "first_token_seconds_bucket")
    assert buckets["a/m", "+Inf"] == 1
    assert buckets == {(target, le): first <= float(le) for target, le in buckets}


def test_gauges_follow_an_open_stream(make_router, upstream):
    upstream.always(stream(delta(content="Hello"), then=hang))
    router = make_router({"a": integration(upstream, model={"limits": {"max-concurrency": 1}})})

    def gauges():
        return [scrape(router, name)["a/m", "general"] for name in ("in_flight", "available")]

    with router.stream("Hi"):
        assert gauges() == [1, 0]
    assert gauges() == [0, 1]


def test_releases_are_counted_by_outcome(make_router, upstream):
    router = make_router({"a": integration(upstream, provider="inference-affinity")})
    router.chat(OLD, session_id="t1")
    router.chat(TRIMMED, session_id="t1")
    upstream.on("/release_kv_cache", failure(500))
    router.end_session("t1")
    router.cache.observe("t2", OLD)
    router.cache.observe("t2", TRIMMED)

    assert scrape(router, "releases_total") == {
        ("a/m", "released"): 1,
        ("a/m", "failed"): 1,
        ("unknown", "untagged"): 1,
    }


async def test_a_cancelled_call_is_no_failure(upstream):
    upstream.always(hang)
    async with Router.from_dict(config({"a": integration(upstream)})) as router:
        task = asyncio.create_task(router.achat("Hi"))
        await asyncio.to_thread(eventually, lambda: upstream.chats)
        task.cancel()
        await asyncio.wait([task])

        assert scrape(router, "attempts_total") == {("a/m", "CancelledError", "cancelled"): 1}
        assert scrape(router, "request_duration_seconds_count")[("cancelled",)] == 1


def test_threads_count_while_scrapes_run(make_router, upstream):
    router = make_router({"a": integration(upstream)})

    def work(number):
        router.chat("Hi")
        return number % 10 or scrape(router, "tokens_total")

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(200)))

    assert scrape(router, "requests_total") == {(): 200}
    assert scrape(router, "tokens_total")["a/m", "input"] == 2000


def test_a_registry_takes_one_router(make_router, upstream):
    first, second = (make_router({"a": integration(upstream)}) for _ in range(2))
    registry = CollectorRegistry()
    registry.register(first.metrics)
    second.chat("Hi")

    assert registry.get_sample_value("llm_router_requests_total") == 0
    with pytest.raises(ValueError, match="Duplicated"):
        registry.register(second.metrics)


def test_a_forked_child_starts_from_zero(run_program):
    printed = run_program("""
        import os, warnings
        from tests.observability.telemetry import scrape

        warnings.simplefilter("ignore", DeprecationWarning)
        router.chat("Hi"), router.chat("Hi")
        if os.fork():
            os.wait()
        else:
            router.chat("Hi")
        print(scrape(router, "requests_total")[()], flush=True)
        os._exit(0)
    """)
    assert list(map(float, printed)) == [1, 2]


def test_a_scrape_without_the_extra_names_it(run_program):
    (message,) = run_program("""
        from llmrix_core import MissingExtraError

        sys.modules["prometheus_client"] = None
        router.chat("Hi")
        try:
            router.metrics.collect()
        except MissingExtraError as error:
            print(error)
    """)
    assert "'otel' extra" in message
