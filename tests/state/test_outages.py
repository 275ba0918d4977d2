"""Redis freezes, dies, forgets or moves, and callers give up halfway."""

import asyncio
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmrix_core import QuotaExceededError, Router, StateUnavailableError
from tests.configs import assistant, config, integration
from tests.redis_server import RedisCluster, RedisServer
from tests.state.deployment import Deployment
from tests.upstream import answer, delta, eventually, hang, stream


def limited(upstream, **limits):
    return {"a": integration(upstream, model={"limits": limits})}


def seconds_to_refuse(router):
    started = time.monotonic()
    with pytest.raises(StateUnavailableError, match=r"state\.redis\.uri"):
        router.chat("Hi")
    return time.monotonic() - started


async def cancel_until_done(task):
    while task.cancel():  # noqa: ASYNC110
        await asyncio.sleep(0)


def answers(router):
    with contextlib.suppress(StateUnavailableError):
        return router.chat("Hi")


def test_a_frozen_redis_refuses_all_quickly_and_charges_none(make_router, redis, upstream):
    warm, cold = (
        make_router(limited(upstream, requests_per_minute=2), state=redis.state()) for _ in range(2)
    )
    warm.chat("Hi")
    redis.server.freeze()
    with ThreadPoolExecutor(80) as threads:
        assert max(threads.map(seconds_to_refuse, [warm, cold] * 40)) < 2
    time.sleep(0.1)
    redis.server.thaw()

    assert warm.chat("Hi").text == "OK"
    with pytest.raises(QuotaExceededError):
        cold.chat("Hi")
    assert (len(upstream.chats), redis.leases()) == (2, [])


def test_an_answer_outlives_redis(make_router, deploy, upstream, ask, caplog):
    redis, frozen_at = deploy("standalone"), []

    def freeze_and_answer(exchange):
        redis.server.freeze()
        frozen_at.append(time.monotonic())
        answer("Paid for")(exchange)

    upstream.script(freeze_and_answer)
    assert ask(make_router(limited(upstream), state=redis.state())).text == "Paid for"
    assert time.monotonic() - frozen_at[0] < 1.5
    eventually(lambda: "did not answer in time" in caplog.text)
    redis.server.thaw()
    eventually(lambda: not redis.leases())


def test_another_librarys_answer_outlives_redis(make_router, upstream, caplog):
    with RedisServer() as server:
        pool = {"a": integration(upstream, provider="vllm")}
        cache = make_router(pool, state=Deployment(server, "app").state()).cache
        turn = cache.start_turn(cache.bind("t1"), "Hi")
        server.stop()
        cache.finish_turn(turn, assistant("Paid for"))
    assert "not recorded" in caplog.text


def test_a_restart_costs_only_the_calls_made_meanwhile(make_router, upstream):
    with RedisServer() as server:
        state = Deployment(server, "app").state()
        busy, idle = (make_router(limited(upstream), state=state) for _ in range(2))
        busy.chat("Hi"), idle.chat("Hi")
        server.stop()
        late = make_router(limited(upstream), state=state)
        assert max(seconds_to_refuse(busy), seconds_to_refuse(late)) < 2
        server.start()
        assert [router.chat("Hi").text for router in (busy, idle, late)] == ["OK"] * 3


def test_a_restart_brings_back_the_leases_of_live_calls_only(make_router, upstream):
    upstream.always(stream(delta(content="Hello"), then=hang))
    with RedisServer() as server:
        redis = Deployment(server, "app")
        router = make_router(limited(upstream), state=redis.state(**{"lease-ttl": "600ms"}))
        with router.stream("Hi"):
            with router.stream("Hi"):
                server.stop()
            server.start()
            eventually(redis.leases)
            assert len(redis.leases()) == 1


def test_flushed_scripts_are_sent_again_and_charge_once(make_router, redis, upstream):
    router = make_router(limited(upstream, requests_per_minute=3), state=redis.state())
    for _ in range(3):
        router.chat("Hi")
        redis.owner.client.script_flush()
    with pytest.raises(QuotaExceededError):
        router.chat("Hi")


@pytest.mark.parametrize(("evicted", "excluded"), [("health", ["a/m"]), ("leases", [])])
def test_an_evicted_key_leaves_no_false_count(make_router, deploy, upstream, evicted, excluded):
    redis = deploy("standalone")
    router = make_router(limited(upstream, max_concurrency=1), state=redis.state())
    with router.stream("Hi"):
        assert redis.owner.client.delete(
            *(key for key in redis.key_names() if key.endswith(evicted))
        )
        assert list(router.explain("Hi").excluded) == excluded
    assert router.chat("Hi").text == "OK"


def test_routers_follow_their_slot_and_outlive_the_node_in_the_uri(upstream):
    with RedisCluster("--cluster-require-full-coverage", "no") as cluster:
        redis = Deployment(cluster, "app")
        with Router.from_dict(config(limited(upstream), state=redis.state())) as first:
            first.chat("Hi")
        old, keys = redis.owner, redis.key_names()
        new = next(node for node in cluster.nodes if node is not old)
        slot = old.client.execute_command("CLUSTER", "KEYSLOT", keys[0])

        def set_slot(node, state, other):
            name = other.client.execute_command("CLUSTER", "MYID")
            node.client.execute_command("CLUSTER", "SETSLOT", slot, state, name)

        settings = config(limited(upstream, requests_per_minute=4), state=redis.state(uri=old.uri))
        with Router.from_dict(settings) as router, ThreadPoolExecutor(1) as thread:
            router.chat("Hi")
            set_slot(new, "IMPORTING", old)
            set_slot(old, "MIGRATING", new)
            old.client.migrate("127.0.0.1", new.port, redis.key_names(), 0, 5000)
            meanwhile = thread.submit(router.chat, "Hi")
            eventually(lambda: "errorstat_ASK" in old.client.info("errorstats"))
            for node in (new, *cluster.nodes):
                set_slot(node, "NODE", new)
            meanwhile.result()

            old.stop()
            new.stop()
            assert seconds_to_refuse(router) < 2
            new.start()
            eventually(lambda: answers(router))
            assert asyncio.run(router.achat("Hi")).text == "OK"


@pytest.fixture
async def router(deploy, upstream):
    redis = deploy("standalone")
    pool = limited(upstream, max_concurrency=1, tokens_per_minute=1000)
    async with Router.from_dict(config(pool, state=redis.state())) as router:
        router.redis = redis
        await router.achat("Hi")
        yield router


async def test_a_settlement_survives_repeated_cancellation(router, upstream):
    upstream.script(answer("OK", usage={"prompt_tokens": 1, "completion_tokens": 2000}))
    server = router.redis.server
    async with router.astream("Hi") as chunks:
        await anext(chunks)
        # The script must be sent a second time, after its caller is gone.
        server.client.script_flush()
        server.freeze()

        async def read_on():
            return [chunk async for chunk in chunks]

        reading = asyncio.create_task(read_on())
        await asyncio.sleep(0.2)
        await cancel_until_done(reading)
        assert reading.cancelled()
        server.thaw()
    await router.aclose()
    assert router.explain("Hi").excluded == {"a/m": "tokens-per-minute"}


async def test_a_cancelled_admission_strands_no_lease(router, upstream):
    router.redis.server.freeze()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(router.achat("Hi"), 0.1)
    router.redis.server.thaw()
    await router.aexplain("Hi")  # Queued behind the admission, so that one has run by now.
    await asyncio.to_thread(eventually, lambda: not router.redis.leases())
    assert len(upstream.chats) == 1


async def test_cancelling_at_any_step_leaves_no_lease(redis, upstream):
    async with Router.from_dict(config(limited(upstream), state=redis.state())) as router:
        for steps in range(80):
            call = asyncio.create_task(router.achat("Hi"))
            for _ in range(steps):
                await asyncio.sleep(0.0001 if steps % 2 else 0)
            await cancel_until_done(call)
        assert (await router.achat("Hi")).text == "OK"
        await asyncio.to_thread(eventually, lambda: not redis.leases())


async def test_a_blocked_event_loop_is_not_taken_for_an_outage(router):
    call = asyncio.create_task(router.achat("Hi"))
    for _ in range(2):
        await asyncio.sleep(0)
    time.sleep(1.2)  # noqa: ASYNC251
    assert (await call).text == "OK"


async def test_an_admission_that_the_loop_held_up_is_asked_again(router):
    call = asyncio.create_task(router.achat("Hi"))
    await asyncio.sleep(0)
    time.sleep(1.2)  # noqa: ASYNC251
    assert (await call).text == "OK"


@pytest.mark.parametrize(("fail", "mend"), [("stop", "start"), ("freeze", "thaw")])
def test_health_is_down_while_redis_is(make_router, upstream, fail, mend):
    with RedisServer(password="hunter2") as server:
        router = make_router(limited(upstream), state=Deployment(server, "health").state())
        assert router.health().status == "UP"

        getattr(server, fail)()
        health = router.health()
        assert (health.status, health.routes, health.targets) == ("DOWN", {"general": False}, {})
        assert "state.redis.uri" in health.error
        assert "hunter2" not in health.error

        getattr(server, mend)()
        assert router.health().targets == {"a/m": "available"}
