"""A session that ends while one of its calls is under way stays ended."""

import time

import httpx
import pytest

from llmrix_core import Router
from tests.configs import assistant, config, integration, user
from tests.upstream import eventually

# Redis dates a call by its age, which a slow trip there makes look younger.
TRIP = 0.2


@pytest.fixture(params=["local", "redis"])
def routers(request, make_router, deploy, upstream, upstreams):
    """The router that serves the call, and the one that ends its session."""
    # A route of one target keeps no pins.
    pool = {
        "a": integration(upstream, provider="inference-affinity"),
        "b": integration(*upstreams(1)),
    }
    if request.param == "local":
        return [make_router(pool)] * 2
    state = deploy("standalone").state()
    return [make_router(pool, state=state) for _ in range(2)]


def pinned(router):
    return router.explain("Hi", session_id="t1").pinned


def test_a_stream_that_outlives_its_session_is_released_and_leaves_nothing(routers, upstream):
    serving, ending = routers
    with serving.stream("Hi", session_id="t1") as chunks:
        time.sleep(TRIP)
        assert ending.end_session("t1") == []
        assert list(chunks)[-1].reply.text == "OK"

    assert [(r.reason, r.outcome) for r in serving.cache.releases] == [("end", "released")]
    assert [body["messages"] for body in upstream.releases] == [[user("Hi")]]
    assert (pinned(ending), ending.end_session("t1")) == (None, [])


def test_the_id_can_be_used_again_at_once(routers, upstream):
    serving, ending = routers
    with serving.stream("Old", session_id="t1") as chunks:
        time.sleep(TRIP)
        ending.end_session("t1")
        ending.chat("New", session_id="t1")
        list(chunks)

    assert (pinned(ending), upstream.releases) == ("a/m", [])
    assert len(ending.end_session("t1")) == 1
    assert [body["messages"] for body in upstream.releases] == [[user("New")]]


def test_another_librarys_turn_leaves_nothing_either(routers, upstream):
    serving, ending = routers
    turn = serving.cache.start_turn(serving.cache.bind("t1", base_url=upstream.url), "Hi")
    time.sleep(TRIP)
    ending.end_session("t1")
    serving.cache.finish_turn(turn, assistant("OK"))

    assert (len(upstream.releases), ending.end_session("t1")) == (1, [])


def test_a_dropped_stream_is_released_through_the_users_own_client(upstream):
    data = config({"a": integration(upstream, provider="inference-affinity")})
    with httpx.Client(headers={"via": "mine"}) as client:
        router = Router.from_dict(data, http_client=client)
        chunks = router.stream("Hi", session_id="t1")
        next(chunks)
        router.end_session("t1")
        del chunks
        eventually(lambda: router.cache.releases)
    assert [request.headers["via"] for request in upstream.requests] == ["mine"] * 2
