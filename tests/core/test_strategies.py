import contextlib
import random
from collections import Counter

import pytest

from llmrix_core import NoCandidateError, RoutingHints, Strategy
from tests.configs import integration
from tests.upstream import answer, delta, failure, hang, stream


@pytest.fixture
def pool(make_router, upstreams):
    """A router over targets a, b, c and so on, each with its own model settings."""

    def build(strategy, *models, **settings):
        servers = upstreams(len(models))
        entries = (integration(server, model=m) for server, m in zip(servers, models, strict=True))
        return make_router(dict(zip("abcd", entries, strict=False)), strategy, **settings), servers

    return build


def order(router, **options):
    return "".join(target[0] for target in router.explain("Hi", **options).eligible)


def served(router, count):
    return "".join(router.chat(f"Question {number}").target[0] for number in range(count))


def price(dollars):
    return {"input-cost-per-million": dollars, "output-cost-per-million": dollars}


def test_priority_keeps_the_pools_order_among_equals(pool):
    router, _ = pool("priority", {"priority": 2}, {"priority": 1}, {"priority": 2})
    assert order(router) == "bac"


def test_round_robin_takes_turns_among_those_that_are_up(pool):
    router, (_, b, _) = pool("round-robin", {}, {}, {}, execution={"failure-threshold": 1})
    assert served(router, 6) == "abcabc"
    b.always(failure(500))
    assert served(router, 2) == "ac"
    assert Counter(served(router, 6)) == {"a": 3, "c": 3}


def test_weighted_random_follows_the_weights(pool):
    random.seed(1)
    router, _ = pool("weighted-random", {"weight": 0}, {"weight": 300}, {"weight": 100})
    orders = Counter(order(router) for _ in range(1000))
    assert orders.keys() == {"bca", "cba"}
    assert 700 < orders["bca"] < 800


def test_weights_that_are_all_zero_fall_back_to_priority(pool):
    router, _ = pool("weighted-random", {"weight": 0}, {"weight": 0, "priority": 1})
    assert order(router) == "ba"


def test_least_busy_counts_calls_in_flight(pool):
    router, servers = pool("least-busy", {}, {"priority": 1}, {})
    for server in servers:
        server.always(stream(delta(content="A"), then=hang))
    with contextlib.ExitStack() as stack:
        orders = []
        for _ in range(3):
            orders.append(order(router))
            stack.enter_context(router.stream("Hi"))
    assert orders == ["bac", "acb", "cba"]


def test_latency_aware_samples_each_and_then_keeps_to_the_fastest(pool):
    router, (a, _, c) = pool("latency-aware", {}, {}, {})
    a.always(answer("OK", pause=0.8))
    c.always(answer("OK", pause=0.4))
    assert served(router, 6) == "abcbbb"
    assert order(router) == "bca"


def test_latency_is_the_time_to_the_first_output(pool):
    router, (a, b) = pool("latency-aware", {}, {})
    a.always(answer("OK", pause=0.3))
    b.always(stream(delta(content="A"), 0.6, delta("stop")))
    for _ in range(2):
        with router.stream("Hi") as chunks:
            list(chunks)
    assert order(router) == "ba"


def test_cost_aware_weighs_input_and_output_and_fails_over_in_its_own_order(pool):
    cheap_input = {"input-cost-per-million": 0.1, "output-cost-per-million": 10}
    router, (*_, c) = pool("cost-aware", {"priority": 1}, cheap_input, price(2))
    assert order(router) == "cba"
    assert order(router, max_tokens=1, hints=RoutingHints(input_tokens=1000)) == "bca"
    c.always(failure(500))
    assert served(router, 1) == "b"


def test_balanced_prefers_the_clearly_cheaper_within_a_priority(pool):
    router, _ = pool("balanced", price(10), price(1), price(1.1), price(0) | {"priority": 200})
    assert Counter(served(router, 10)) == {"b": 5, "c": 5}


def test_balanced_sends_new_conversations_away_from_a_busy_replica(pool):
    router, (a, _) = pool("balanced", {}, {})
    a.always(stream(delta(content="A"), then=hang))
    with contextlib.ExitStack() as stack:
        for _ in range(7):
            stack.enter_context(router.stream("Hi", hints=RoutingHints(allowed_models={"a/m"})))
        assert served(router, 12) == "b" * 12


class ByTeam(Strategy):
    def rank(self, request, candidates):
        team = request.hints.attributes["team"]
        return [c for c in reversed(candidates) if c.target.model.metadata.get("team") == team]


def test_a_users_own_strategy(pool):
    red = {"metadata": {"team": "red"}}
    router, _ = pool("by-team", red, {}, red, extensions={"strategies": {"by_team": ByTeam()}})
    hints = RoutingHints(attributes={"team": "red"})
    assert router.chat("Hi", hints=hints).target == "c/m"
    assert router.explain("Hi", hints=hints).excluded == {"b/m": "strategy"}
    with pytest.raises(NoCandidateError):
        router.chat("Hi", hints=RoutingHints(attributes={"team": "blue"}))
