"""What routers on one Redis share, and what it costs them."""

import asyncio
import contextlib
import json
import time
from collections import Counter

import pytest

from llmrix_core import QuotaExceededError, Router, RoutingHints
from tests.configs import assistant, config, integration, system, user
from tests.redis_server import RedisServer
from tests.state.deployment import Deployment
from tests.state.stores import Driver, seat
from tests.upstream import answer, delta, eventually, failure, hang, stream

OK = assistant("OK")
OLD = [system(), user("one"), OK, user("two")]
TRIMMED = [system(), user("two"), OK, user("three")]
LIMITS = {"requests-per-minute": 100, "tokens-per-minute": 10_000}
LIMITED = {"limits": LIMITS | {"max-concurrency": 5}}
QUOTAS = {"quota": LIMITS, "tenant-quota": LIMITS}


@pytest.fixture
def two(make_router, redis):
    return lambda *args, **settings: [
        make_router(*args, state=redis.state(), **settings) for _ in range(2)
    ]


def outcomes(router):
    return [(release.reason, release.outcome) for release in router.cache.releases]


def test_a_call_that_succeeds_takes_two_round_trips(make_router, redis, upstreams, ask):
    replicas = integration(*upstreams(2), provider="vllm", model=LIMITED)
    router = make_router({"a": replicas}, "balanced", route=QUOTAS, state=redis.state())
    router.chat("Hi")
    with redis.commands() as sent:
        for window in (OLD, TRIMMED):
            ask(router, window, session_id="t1", hints=RoutingHints(tenant="acme"))
    assert sent == ["EVALSHA"] * 4


def test_a_long_route_costs_two_round_trips_and_short_replies(make_router, redis, upstream):
    models = [{"name": f"m{n}", "operations": ["chat"]} for n in range(200)]
    pool = {"a": integration(upstream) | {"models": models}}
    one, other = (make_router(pool, "balanced", state=redis.state()) for _ in range(2))
    pinned = [one.chat("Hi", session_id=f"t{n}").target for n in range(60)]
    other.chat("Hi")

    with redis.commands() as sent:
        assert [other.chat("Hi", session_id=f"t{n}").target for n in range(5)] == pinned[:5]
    assert len(sent) == 10

    def replied():
        return redis.owner.client.info("stats")["total_net_output_bytes"]

    first, second = replied(), replied()
    other.chat("Hi")
    assert replied() - second - (second - first) < 1000


def test_keys_expire_share_a_tag_and_hold_no_text(make_router, redis, upstreams):
    a, b = upstreams(2)
    a.always(failure(401))
    b.always(answer("a secret reply"))
    pool = {
        "a": integration(a, model={"priority": 1}),
        "b {x}": integration(b, provider="vllm", model=LIMITED),
    }
    state = redis.state(**{"key-prefix": "my {app}*"})
    router = make_router(pool, "balanced", route=QUOTAS, state=state)
    hints = RoutingHints(tenant="secret-tenant", attributes={"auth_quota_key": "secret-key"})
    router.chat("a secret question", session_id="secret@example.com", hints=hints, chain="secret")

    with router.stream("Hi"):
        keys = redis.key_names()
        assert all(redis.owner.client.pttl(key) > 0 for key in keys)
        assert "secret" not in repr(redis.contents())
    heads, kinds = zip(*(key.split("}:") for key in keys), strict=True)
    assert len(set(heads)) == 1
    assert heads[0].startswith("my%20%7Bapp%7D%2A:v1:{")
    expected = {"health", "changes", "leases", "meters", "session", "quota", "tenant-quota"}
    assert {kind.partition(":")[0] for kind in kinds} == expected


def test_another_prefix_shares_nothing(make_router, redis, upstream):
    for prefix in ("a{b}", "a%7Bb%7D"):
        state = redis.state(**{"key-prefix": prefix})
        route = {"quota": {"requests-per-minute": 1}}
        router = make_router({"a": integration(upstream)}, route=route, state=state)
        router.chat("Hi")
        with pytest.raises(QuotaExceededError) as refused:
            router.chat("Hi")
        assert 50 < refused.value.retry_after <= 61.01


def test_a_cooldown_and_a_moved_pin_are_shared(two, upstreams):
    servers = upstreams(2)
    one, other = two({"a": integration(*servers)}, "balanced")
    first = one.chat("Hi", session_id="t1").target
    assert other.explain("Hi", session_id="t1").pinned == first

    broken = servers[int(first[-1]) - 1].always(failure(401))
    moved = one.chat("Hi", session_id="t1").target
    assert other.chat("Hi", session_id="t1").target == moved != first
    assert other.explain("Hi").excluded == {first: "cooldown"}
    assert len(broken.chats) == 2


def test_explaining_changes_nothing(two, redis, upstreams):
    one, other = two({"a": integration(*upstreams(2), model=LIMITED)}, "balanced", route=QUOTAS)
    one.chat("Hi", session_id="t1")
    before = redis.contents()
    other.explain("Hi", session_id="t2")
    assert redis.contents() == before


def test_a_vllm_rewrite_is_seen_by_another_router(two, upstream):
    one, other = two({"a": integration(upstream, provider="vllm")})
    one.chat(OLD, session_id="t1")
    other.chat(TRIMMED, session_id="t1")
    assert outcomes(other) == [("rewrite", "delegated")]
    assert upstream.chats[0]["vllm_xargs"] == upstream.chats[1]["vllm_xargs"]
    one.end_session("t1")
    assert upstream.releases == [{"session_id": upstream.chats[0]["session_id"]}]
    assert other.end_session("t1") == []


def test_an_sglang_session_is_closed_by_another_router(two, upstream):
    one, other = two({"a": integration(upstream, provider="sglang")})
    one.chat(OLD, session_id="t1")
    other.chat(TRIMMED, session_id="t1")
    first, closing, _ = upstream.requests
    assert (closing.path, closing.body) == (
        "/close_session",
        {"session_id": first.body["session_id"]},
    )


def test_a_router_with_a_stale_window_sends_no_release(two, upstream):
    one, other = two({"a": integration(upstream, provider="inference-affinity")})
    one.chat(OLD[:2], session_id="t1")
    other.chat(OLD, session_id="t1")
    one.chat(TRIMMED, session_id="t1")
    assert (outcomes(one), upstream.releases) == ([("rewrite", "stale")], [])


def test_long_streams_keep_their_leases_in_one_round_trip(make_router, deploy, upstream):
    redis = deploy("standalone")
    upstream.always(stream(delta(content="Hello"), then=hang))
    limited = {"a": integration(upstream, model={"limits": {"max-concurrency": 3}})}
    one, other = (
        make_router(limited, state=redis.state(**{"lease-ttl": "750ms"})) for _ in range(2)
    )
    with one.stream("Hi"), one.stream("Hi"), one.stream("Hi"):
        time.sleep(0.3)
        with redis.commands() as sent:
            started = time.monotonic()
            time.sleep(0.8)
        assert 1 <= len(sent) <= (time.monotonic() - started) / 0.25 + 2
        assert other.explain("Hi").excluded == {"a/m": "max-concurrency"}
    eventually(lambda: not redis.leases())


def test_closing_a_router_gives_up_its_leases(deploy, upstream):
    redis = deploy("standalone")
    with Router.from_dict(config({"a": integration(upstream)}, state=redis.state())) as router:
        chunks = router.stream("Hi")
        next(chunks)
        assert redis.leases()
    eventually(lambda: not redis.leases())
    chunks.close()


def test_a_target_that_left_a_day_ago_makes_room(deploy):
    redis = deploy("standalone")
    with contextlib.closing(Driver(redis.state())) as store:
        for name in "ab":
            store.take(seat(name))
            store.end()
        (health,) = (key for key in redis.key_names() if key.endswith(":health"))
        client = redis.owner.client
        record = json.loads(client.hget(health, "target:a"))
        record["changed_at"] -= 25 * 3600_000
        client.hset(health, "target:a", json.dumps(record))
        store.take(seat("c"))
    assert sorted(field for field in client.hkeys(health) if ":" in field) == [
        "target:b",
        "target:c",
    ]


async def test_a_burst_spreads_before_redis_has_answered(redis, upstreams):
    servers = [server.always(answer("OK", pause=0.1)) for server in upstreams(3)]
    settings = config({"a": integration(*servers)}, "least-busy", state=redis.state())
    async with Router.from_dict(settings) as router:
        replies = await asyncio.gather(*(router.achat("Hi") for _ in range(30)))
    assert list(Counter(reply.target for reply in replies).values()) == [10, 10, 10]


def test_closing_with_a_stream_open_leaves_no_connection(upstream):
    upstream.script(stream(delta(content="Hello"), then=hang))
    with RedisServer() as server:
        redis = Deployment(server, "closing")
        router = Router.from_dict(config({"a": integration(upstream)}, state=redis.state()))
        with router.stream("Hi"):
            router.close()
            eventually(lambda: not redis.leases())
            eventually(lambda: len(server.client.client_list()) == 1)
