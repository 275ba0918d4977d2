"""A conversation stays on the replica that holds its cache."""

import contextlib
from collections import Counter

import pytest

from llmrix_core import RoutingHints
from tests.configs import assistant, integration, system, user
from tests.upstream import delta, eventually, failure, hang, stream


def replicas(make_router, servers, strategy="balanced", **settings):
    return make_router({"gpu": integration(*servers)}, strategy, **settings)


@pytest.mark.parametrize("strategy", ["balanced", "cache-aware"])
def test_new_conversations_spread_evenly_and_then_stay(make_router, upstreams, strategy):
    router = replicas(make_router, upstreams(4), strategy)

    def round_of_turns():
        return [router.chat("Hi", session_id=f"t{number}").target for number in range(32)]

    first = round_of_turns()
    assert len(set(first[:4])) == 4
    assert all(7 <= count <= 9 for count in Counter(first).values())
    assert round_of_turns() == round_of_turns() == first


def test_without_an_id_the_opening_messages_pin(make_router, upstreams, ask):
    router = replicas(make_router, upstreams(3))
    openings = [[system(), user(f"Question {number}")] for number in range(6)]
    first = [ask(router, opening).target for opening in openings]
    later = [ask(router, [*opening, assistant("OK"), user("More")]).target for opening in openings]
    assert later == first
    assert len(set(first)) == 3


def test_a_prompt_cache_key_pins(make_router, upstreams):
    router = replicas(make_router, upstreams(3))
    assert len({router.chat(f"Q{n}", prompt_cache_key="k").target for n in range(6)}) == 1


def test_workers_that_share_nothing_mostly_agree(make_router, upstreams):
    servers = upstreams(4)
    one, other = (replicas(make_router, servers) for _ in range(2))
    sessions = [f"t{number}" for number in range(300)]
    placed = {session: one.chat("Hi", session_id=session).target for session in sessions}
    agreed = [other.chat("Hi", session_id=s).target == placed[s] for s in reversed(sessions)]
    assert sum(agreed) >= 225


@pytest.mark.parametrize("strategy", ["balanced", "priority"])
def test_a_pin_moves_on_failover_and_stays_moved(make_router, upstreams, ask, strategy):
    servers = upstreams(2)
    router = replicas(make_router, servers, strategy)
    home = ask(router, session_id="t1").target
    servers[int(home[-1]) - 1].script(failure(500), failure(500))

    moved = ask(router, session_id="t1").target

    assert moved != home
    assert [ask(router, session_id="t1").target for _ in range(3)] == [moved] * 3


def test_a_pin_on_a_worse_tier_ends_when_the_better_one_recovers(make_router, upstreams, ask):
    gpu, paid = upstreams(2)
    gpu.script(failure(500))
    router = make_router(
        {
            "paid": integration(paid, model={"priority": 2}),
            "gpu": integration(gpu, model={"priority": 1}),
        },
        "balanced",
        execution={"failure-threshold": 1, "cooldown": "50ms"},
    )
    assert ask(router, session_id="t1").target == "paid/m"
    eventually(lambda: not router.explain("Hi").excluded)
    assert ask(router, session_id="t1").target == "gpu/m"


def hold(stack, router, count, **options):
    for _ in range(count):
        stack.enter_context(router.stream("Hi", **options))


def test_busy_gpus_send_nothing_to_a_worse_tier(make_router, upstreams):
    gpu, paid = upstreams(2)
    gpu.always(stream(delta(content="A"), then=hang))
    tiers = {"gpu": integration(gpu, model={"priority": 1}), "paid": integration(paid)}
    with contextlib.ExitStack() as stack:
        hold(stack, make_router(tiers, "balanced"), 40)
    assert (len(gpu.chats), paid.chats) == (40, [])


@pytest.mark.parametrize(("strategy", "tolerated"), [("balanced", 8), ("cache-aware", 32)])
def test_a_pin_is_given_up_when_its_target_is_far_busier(
    make_router, upstreams, strategy, tolerated
):
    servers = upstreams(2)
    router = replicas(make_router, servers, strategy)
    home = router.chat("Hi", session_id="t1").target
    servers[int(home[-1]) - 1].always(stream(delta(content="A"), then=hang))
    with contextlib.ExitStack() as stack:
        hold(stack, router, tolerated, hints=RoutingHints(allowed_models={home}))
        assert router.explain("Hi", session_id="t1").selected == home
        hold(stack, router, 1, hints=RoutingHints(allowed_models={home}))
        assert router.explain("Hi", session_id="t1").selected != home


def test_a_side_call_elsewhere_leaves_the_pin(make_router, upstreams):
    router = replicas(make_router, upstreams(2))
    home = router.chat([system(), user("Hi")], session_id="t1").target
    router.chat("Judge this", session_id="t1", hints=RoutingHints(denied_models={home}))
    assert router.explain("Hi", session_id="t1").pinned == home


def test_a_side_call_that_the_pinned_server_refuses_leaves_the_pin(make_router, upstreams):
    a, b = upstreams(2)
    router = make_router({"a": integration(a), "b": integration(b)})
    router.chat([system(), user("Hi")], session_id="t1")
    a.script(failure(400, code="context_length_exceeded"))
    assert router.chat("Summarise", session_id="t1").target == "b/m"
    assert router.explain("Hi", session_id="t1").pinned == "a/m"


def test_tenants_share_no_pin_and_ending_a_session_drops_it(make_router, upstreams):
    router = replicas(make_router, upstreams(2))
    acme, other = RoutingHints(tenant="acme"), RoutingHints(tenant="other")
    home = router.chat("Hi", session_id="t1", hints=acme).target

    def pins():
        return [router.explain("Hi", session_id="t1", hints=h).pinned for h in (acme, other, None)]

    router.end_session("t1", tenant="other")
    assert pins() == [home, None, None]
    router.end_session("t1", tenant="acme")
    assert pins() == [None, None, None]


def test_sessions_are_bounded_by_count(make_router, upstreams):
    router = replicas(make_router, upstreams(2), state={"local": {"max-sessions": 2}})
    for session in ("t1", "t2", "t1", "t3"):
        router.chat("Hi", session_id=session)
    pinned = [router.explain("Hi", session_id=s).pinned is not None for s in ("t1", "t2", "t3")]
    assert pinned == [True, False, True]


def test_calls_without_a_session_do_not_push_out_real_sessions(make_router, upstream):
    state = {"local": {"max-sessions": 3}}
    router = make_router({"a": integration(upstream, provider="vllm")}, "balanced", state=state)
    router.chat("Hi", session_id="t1")
    for number in range(10):
        router.chat(f"Question {number}")
    assert [release.outcome for release in router.end_session("t1")] == ["released"]
