"""Limits and cost as a caller meets them. The stores' own arithmetic has its contract suite."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from llmrix_core import Execution, QuotaExceededError, Router, RoutingHints
from tests.configs import config, integration
from tests.upstream import answer, delta, failure, hang, stream


def admitted(router, count, messages="Hi", **options):
    def call(_):
        try:
            return bool(router.chat(messages, **options))
        except QuotaExceededError:
            return False

    with ThreadPoolExecutor(8) as threads:
        return sum(threads.map(call, range(count)))


def test_a_route_admits_exactly_its_quota_and_says_when_to_retry(make_router, upstream, ask):
    router = make_router({"a": integration(upstream)}, route={"quota": {"requests-per-minute": 20}})
    assert admitted(router, 50) == len(upstream.chats) == 20
    with pytest.raises(QuotaExceededError, match="quota: requests-per-minute") as caught:
        ask(router)
    assert 40 < caught.value.retry_after <= 61


def test_a_call_is_charged_to_its_route_once(make_router, upstream):
    upstream.script(failure(500), answer("OK"), failure(500))
    router = make_router({"a": integration(upstream)}, route={"quota": {"requests-per-minute": 2}})
    assert [router.chat("Hi").attempts for _ in range(2)] == [2, 2]


def test_each_tenant_and_partition_has_a_quota_of_its_own(make_router, upstream):
    route = {"quota": {"requests-per-minute": 5}, "tenant-quota": {"requests-per-minute": 3}}
    router = make_router({"a": integration(upstream)}, route=route)
    assert admitted(router, 9, hints=RoutingHints(tenant="x")) == 3
    assert admitted(router, 9, hints=RoutingHints(tenant="y")) == 2
    assert (
        admitted(router, 9, hints=RoutingHints(tenant="z", attributes={"auth_quota_key": "k"})) == 3
    )


def test_a_full_target_spills_to_the_next(make_router, upstreams):
    a, b = upstreams(2)
    limits = {"limits": {"requests-per-minute": 3}}
    router = make_router({"a": integration(a, model=limits), "b": integration(b, model=limits)})
    assert (admitted(router, 10), len(a.chats), len(b.chats)) == (6, 3, 3)


def test_a_targets_limits_are_shared_by_its_routes(either, upstream):
    data = config({"a": integration(upstream, model={"limits": {"requests-per-minute": 4}})})
    data["routes"]["other"] = {"models": ["a/m"]}
    router = either(Router.from_dict(data))
    assert (admitted(router, 3), admitted(router, 3, route="other")) == (3, 1)


@pytest.mark.parametrize("where", ["route", "target"])
@pytest.mark.parametrize(("real", "calls"), [(50, 2), (1, 10), (None, 9)])
def test_estimates_are_corrected_by_real_usage(make_router, upstream, ask, where, real, calls):
    # The estimate is 10 tokens. Without usage it stands, and one more is counted for the answer.
    upstream.always(answer("OK", usage=real and {"prompt_tokens": real}))
    limit = {"tokens-per-minute": 100}
    model, route = ({}, {"quota": limit}) if where == "route" else ({"limits": limit}, {})
    router = make_router({"a": integration(upstream, model=model)}, route=route)
    for _ in range(calls):
        ask(router, "x" * 40)
    assert (router.explain("x" * 40).selected is None) == (real != 1)


def test_a_request_larger_than_the_limit_is_refused_for_good(make_router, upstream):
    router = make_router({"a": integration(upstream, model={"limits": {"tokens-per-minute": 5}})})
    with pytest.raises(QuotaExceededError, match="alone is over the limit") as caught:
        router.chat("x" * 100, execution=Execution(wait_for_quota=True))
    assert caught.value.retry_after is None


def test_a_caller_can_wait_for_a_lease(make_router, upstream):
    upstream.always(answer("OK", pause=0.02))
    router = make_router({"a": integration(upstream, model={"limits": {"max-concurrency": 2}})})
    assert admitted(router, 16, execution=Execution(wait_for_quota=True)) == 16


def test_waiting_ends_at_the_deadline(make_router, upstream):
    upstream.script(stream(delta(content="A"), then=hang))
    model = {"limits": {"max-concurrency": 1, "requests-per-minute": 2}}
    router = make_router(
        {"a": integration(upstream, model=model)}, execution={"wait-for-quota": True}
    )
    with router.stream("Hi"), pytest.raises(QuotaExceededError, match="max-concurrency"):
        router.chat("Hi", timeout=0.2)
    router.chat("Hi")
    with pytest.raises(QuotaExceededError, match="requests-per-minute"):
        router.chat("Hi", timeout=30)


def test_a_full_table_of_partitions_refuses_new_ones_and_resets_none(make_router, upstream):
    router = make_router(
        {"a": integration(upstream)},
        route={"tenant-quota": {"requests-per-minute": 2}},
        state={"local": {"max-quota-partitions": 2}},
    )
    counts = [admitted(router, 1, hints=RoutingHints(tenant=tenant)) for tenant in "xyzxx"]
    assert counts == [1, 1, 0, 1, 0]


USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 100,
    "prompt_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300},
    "completion_tokens_details": {"reasoning_tokens": 40},
}
BASE = {"input-cost-per-million": 2, "output-cost-per-million": 10}
SPECIAL = {
    "cached-input-cost-per-million": 0,
    "cache-write-cost-per-million": 2.5,
    "reasoning-cost-per-million": 20,
}


@pytest.mark.parametrize(
    ("prices", "usage", "millionths"),
    [
        (BASE, USAGE, 2000 + 1000),
        (BASE | SPECIAL, USAGE, 200 + 0 + 750 + 600 + 800),
        (BASE | SPECIAL, {"prompt_tokens": 10, "prompt_cache_hit_tokens": 4}, 12),
        (
            BASE | SPECIAL,
            {"prompt_tokens": 4, "prompt_tokens_details": {"created_cache_tokens": 4}},
            10,
        ),
        (BASE | SPECIAL, {"prompt_tokens": 10, "prompt_tokens_details": {"cached_tokens": 99}}, 0),
        ({}, USAGE | {"cost": 0.5}, 500_000),
        ({}, USAGE, None),
        ({"input-cost-per-million": 2}, USAGE, None),
        (BASE, None, None),
        (BASE, {"prompt_tokens": 0, "completion_tokens": 0}, None),
        (BASE, {"prompt_tokens": -1}, None),
    ],
)
def test_cost(make_router, upstream, ask, prices, usage, millionths):
    upstream.script(answer("OK", usage=usage))
    cost = ask(make_router({"a": integration(upstream, model=prices)})).cost_usd
    assert cost == (None if millionths is None else pytest.approx(millionths / 1e6))
