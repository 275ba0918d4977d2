"""What every store does, under both runtimes."""

import contextlib
import random
import time

import pytest

from llmrix_core.state.contract import (
    Admission,
    Correction,
    Penalty,
    Refusal,
    SessionUpdate,
    Settlement,
)
from tests.runtimes import Loop
from tests.state.stores import TARGETS, Driver, chain, quota, reasons, seat

A, B, C = seat("a"), seat("b"), seat("c", priority=2)


@pytest.fixture(params=["sync", "async"])
def loop(request):
    if request.param == "sync":
        yield None
        return
    with contextlib.closing(Loop()) as loop:
        yield loop


@pytest.fixture(params=["memory", "standalone", "cluster"])
def make_store(request, deploy, loop):
    state = None if request.param == "memory" else deploy(request.param).state()
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            contextlib.closing(Driver(state, loop, **options))
        )


@pytest.fixture
def store(make_store):
    return make_store()


def test_a_full_seat_is_passed_over_until_a_lease_is_freed(store):
    one = seat(TARGETS[-1], concurrency=1)
    assert store.take(one, B).seat is one
    first = store.lease
    verdict = store.take(one, B)
    assert (verdict.seat, reasons(verdict)) == (B, {one.id: "max-concurrency"})
    assert [store.loads[name].in_flight for name in (one.id, "b", "c")] == [1, 1, 0]

    for _ in range(2):
        store.settle(Settlement(first, one))
    assert store.loads[one.id].in_flight == 0
    assert store.take(one, B).seat is one


def test_a_refusal_reserves_nothing(store):
    limited, route = seat("a", requests=1), quota("r", requests=2)
    assert store.take(limited, quotas=[route]).seat
    assert reasons(store.take(limited, quotas=[route])) == {"a": "requests-per-minute"}
    assert store.take(B, quotas=[route]).seat
    assert store.take(B, quotas=[route]).over_quota[0] == route
    assert (store.loads["a"].in_flight, store.loads["b"].in_flight) == (1, 1)


def test_inspecting_judges_every_seat_and_reserves_none(store):
    free, full = seat("a", requests=1), seat("b", concurrency=1)
    store.take(full)
    for _ in range(2):
        verdict = store.inspect(Admission("", [free, full], 1))
        assert (verdict.seat, reasons(verdict)) == (free, {"b": "max-concurrency"})
    assert store.loads["a"].in_flight == 0


def test_no_stretch_of_one_window_admits_more_than_the_limit(make_store):
    window, store, limited = 0.2, make_store(window=0.2), seat("a", requests=3)
    admitted = []
    while len(admitted) < 7:
        asked = time.monotonic()
        if store.take(limited).seat:
            admitted.append((asked, time.monotonic()))
        # One early call and a late burst is what lets a fixed window through twice.
        time.sleep(0.15 if len(admitted) == 1 else 0.005)
    for (asked, _), (_, answered) in zip(admitted, admitted[3:], strict=False):
        assert answered - asked >= window - 0.001


def test_a_caller_that_waits_as_told_is_admitted(make_store):
    store, limited = make_store(window=0.3), seat("a", tokens=10)
    while (verdict := store.take(limited, tokens=6)).seat:
        pass
    reason, wait = verdict.refusals["a"]
    assert reason == "tokens-per-minute"
    assert 0 < wait < 0.31
    time.sleep(wait + 0.002)
    assert store.take(limited, tokens=6).seat


@pytest.mark.parametrize("tokens", [11, 10**30])
def test_waiting_cannot_help_a_request_over_the_limit(store, tokens):
    verdict = store.take(seat("a", tokens=10), tokens=tokens)
    assert verdict.refusals == {"a": Refusal("tokens-per-minute", None)}


@pytest.mark.parametrize(("used", "room"), [(10, 90), (95, 5)])
def test_real_usage_corrects_the_estimate(store, used, room):
    limited, route = seat("a", tokens=100), quota("r", tokens=100)
    charged_in = store.take(limited, tokens=60, quotas=[route]).charged_in
    store.end(corrections=[Correction([route, limited.meter], charged_in, used - 60)])
    assert store.take(B, tokens=room + 1, quotas=[route]).over_quota
    assert store.take(limited, tokens=room + 1).seat is None
    assert store.take(limited, tokens=room, quotas=[route]).seat


def test_a_refund_for_a_past_window_frees_nothing_in_this_one(make_store):
    store, limited = make_store(window=0.3), seat("a", tokens=100)
    old = store.take(limited, tokens=100).charged_in
    time.sleep(0.31)
    assert store.take(limited, tokens=100).seat
    store.end(corrections=[Correction([limited.meter], old, -100)])
    assert store.take(limited, tokens=100).seat is None


def test_partitions_are_apart_and_the_one_that_refuses_is_named(store):
    route = quota("r", requests=2)
    acme, zeta, omega = (quota(key, requests=1, name="tenant-quota") for key in "azo")
    asked = [store.take(A, quotas=[route, tenant]) for tenant in (acme, acme, zeta, omega)]
    assert [v.over_quota and v.over_quota[0] for v in asked] == [None, acme, None, route]
    assert 50 < asked[1].over_quota[1].retry_after <= 61.01


def test_failures_in_a_row_start_a_cooldown(store):
    def attempt(**outcome):
        store.take(A)
        return store.end(**outcome)

    failed = {"penalty": Penalty(2, 30)}
    outcomes = [attempt(**failed), attempt(success=True), attempt(**failed), attempt(**failed)]
    assert outcomes == [False, False, False, True]
    assert 20 < store.loads["a"].cooldown_until - time.monotonic() <= 30.01
    assert reasons(store.take(A, B)) == {"a": "cooldown"}
    assert store.take(A, last_resort=True).probe


def test_a_rest_that_has_ended_needs_no_probe(store):
    store.take(A)
    store.end(penalty=Penalty(1, 0.05, is_rest=True))
    time.sleep(0.08)
    assert [(v.seat, v.probe) for v in (store.take(A), store.take(A))] == [(A, False)] * 2


def test_one_probe_follows_a_cooldown(store):
    store.take(A)
    store.end(penalty=Penalty(1, 0))
    assert store.take(A).probe
    assert store.take(A).refusals == {"a": Refusal("cooldown", 0)}
    store.recover(A)
    verdict = store.take(A)
    assert (verdict.seat, verdict.probe, store.loads["a"].cooldown_until) == (A, False, 0)

    # The first probe is still streaming, but it must not stand in for the next one.
    store.end(penalty=Penalty(1, 0))
    assert store.take(A).probe


def test_a_rest_holds_against_a_last_resort_and_a_recovery(store):
    store.take(A)
    store.end(penalty=Penalty(1, 30, is_rest=True))
    store.recover(A)
    assert reasons(store.take(A, last_resort=True)) == {"a": "rest"}


def test_latency_is_a_moving_average(store):
    for sample in (1.0, 2.0):
        store.take(A)
        store.end(latency=sample)
    assert store.loads["a"].recent_latency(time.monotonic()) == pytest.approx(1.2)
    assert store.loads["b"].recent_latency(time.monotonic()) is None


def test_a_pin_leads_its_own_priority_only(store):
    def chosen(pinned, *seats, **options):
        store.remember(SessionUpdate("s", pin=("my {route}", pinned)))
        verdict = store.take(*seats, session="s", pin="my {route}", **options)
        assert verdict.pinned == pinned
        return verdict.seat

    assert chosen("b", A, B, C) is B
    assert store.loads["b"].conversations == 0
    assert chosen("b", A, B, C, crowded={"b"}) is A
    assert chosen("c", A, B, C) is A
    assert chosen("gone", A, B) is A
    assert store.loads["a"].conversations == pytest.approx(3, abs=0.1)
    assert store.take(A, B, session="s", pin="another").pinned is None


def test_chains_are_replaced_dropped_and_forgotten(store):
    store.take(A, session="s")
    store.end(session=SessionUpdate("s", ("r", "a"), chain("x")))
    store.remember(SessionUpdate("s", chain=chain("y")))
    store.remember(SessionUpdate("s", chain=chain("x", turns=2)))
    store.remember(SessionUpdate("s", chain=chain("z"), dropped_chains=["y"]))

    kept = [chain("x", turns=2), chain("z")]
    assert sorted(store.take(A, session="s").chains) == sorted(store.chains("s")) == kept
    assert not store.chains("other")
    assert sorted(store.forget("s")) == kept
    verdict = store.take(A, session="s", pin="r")
    assert (verdict.pinned, list(verdict.chains)) == (None, [])


def test_an_idle_session_ends(make_store):
    store = make_store(session_ttl=0.05)
    store.remember(SessionUpdate("s", chain=chain("x")))
    time.sleep(0.06)
    assert not store.chains("s")


@pytest.mark.parametrize("seed", range(3))
def test_redis_gives_the_verdicts_of_memory(redis, loop, seed):
    """Two Redis workers take turns. Every wait is nothing or very long, so time plays no part."""
    window, rng = 6000, random.Random(seed)
    memory = Driver(window=window)
    workers = [Driver(redis.state(), loop, window) for _ in range(2)]
    limits = {"concurrency": 3}, {"requests": 25}, {"tokens": 900, "requests": 30}, {}
    seats = [
        seat(name, rng.choice([-1, 5]), **own) for name, own in zip(TARGETS, limits, strict=True)
    ]
    quotas = [quota("r", 110), quota("t", tokens=700), quota("u", 9, 400, "tenant-quota")]
    held = []

    def gist(verdict):
        over = verdict.over_quota and (verdict.over_quota[0], verdict.over_quota[1].reason)
        place = verdict.seat, verdict.pinned, verdict.probe
        return place, over, reasons(verdict), sorted(verdict.chains)

    def waits(verdict):
        over = [verdict.over_quota[1]] if verdict.over_quota else []
        return [r.retry_after for r in over + [r for _, r in sorted(verdict.refusals.items())]]

    for step in range(400):
        worker, dice, session = rng.choice(workers), rng.random(), rng.choice("st")
        if dice < 0.55 or not held:
            admission = Admission(
                f"lease-{step}",
                rng.sample(seats, rng.randint(1, 4)),
                rng.choice([0, 5, 40, 450]),
                rng.sample(quotas, rng.choice([0, 0, 1, 2])),
                session,
                rng.choice([None, "p", "q"]),
                rng.sample(TARGETS, rng.randint(0, 1)),
                rng.random() < 0.3,
            )
            method = "inspect" if dice < 0.1 else "admit"
            expected, got = (getattr(store, method)(admission) for store in (memory, worker))
            assert gist(got) == gist(expected), step
            assert waits(got) == pytest.approx(waits(expected), abs=window / 25), step
            if method == "admit" and expected.seat:
                held.append((admission, expected, got))
        elif dice < 0.85:
            admission, *verdicts = held.pop(rng.randrange(len(held)))
            taken, surplus = verdicts[0].seat, rng.randint(-admission.tokens, 20)
            meters = [*admission.quotas, *filter(None, [taken.meter])]
            penalty = Penalty(rng.randint(1, 3), rng.choice([0, 0, 900]), rng.random() < 0.05)
            pin, new = (rng.choice("pq"), taken.id), chain(rng.choice("xyz"), step)
            update = SessionUpdate(session, pin, new, rng.sample("xyz", rng.randint(0, 1)))
            outcome = rng.choice([{"penalty": penalty}, {"success": True, "session": update}, {}])
            outcome["latency"] = rng.choice([None, rng.random()])
            expected, got = (
                store.settle(
                    Settlement(
                        admission.lease,
                        taken,
                        corrections=[Correction(meters, verdict.charged_in, surplus)],
                        **outcome,
                    )
                )
                for store, verdict in zip((memory, worker), verdicts, strict=True)
            )
            assert got == expected, step
        else:
            assert sorted(worker.forget(session)) == sorted(memory.forget(session)), step
            recovered = rng.choice(seats)
            memory.recover(recovered)
            worker.recover(recovered)

        for name in TARGETS:
            expected, got = memory.loads[name], worker.loads[name]
            assert got.in_flight == expected.in_flight, step
            assert got.latency == pytest.approx(expected.latency), step
            assert got.conversations == pytest.approx(expected.conversations, rel=0.02), step
            assert got.cooldown_until == pytest.approx(expected.cooldown_until, abs=5), step
    for worker in workers:
        worker.close()
