"""The gateway as an ASGI app, and the settings that it refuses."""

import httpx
import pytest

from llmrix_core import ConfigurationError, Router
from llmrix_core.server import Caller, create_app
from tests.configs import config, integration
from tests.core.media_upstream import reads_forms
from tests.redis_server import RedisServer
from tests.server.gateway import HI, bearer
from tests.upstream import failure, whole

NO_KEYS = {"auth": {"mode": "none"}}


@pytest.fixture
def upstream(upstreams, monkeypatch):
    reads_forms(monkeypatch)
    return upstreams(1)[0]


@pytest.fixture
async def connect(upstream):
    routers = []

    def connect(model=None, verifier=None, **settings):
        routers.append(
            Router.from_dict(config({"a": integration(upstream, model=model)}, **settings))
        )
        transport = httpx.ASGITransport(create_app(routers[-1], verifier=verifier))
        return httpx.AsyncClient(transport=transport, base_url="http://gateway")

    yield connect
    for router in routers:
        await router.aclose()


async def chat(client, headers=None):
    return await client.post("/v1/chat/completions", json={"messages": HI}, headers=headers)


def look_up(key):
    if key == "crash":
        raise RuntimeError(f"no row for {key}")
    return {"good": Caller("ann", tenant="acme", routes="general"), "odd": True}.get(key)


async def look_up_later(key):
    return look_up(key)


@pytest.mark.parametrize("verifier", [look_up, look_up_later])
async def test_a_verifier_decides_and_fails_closed(connect, caplog, verifier):
    client = connect(verifier=verifier, http=NO_KEYS)
    replies = [await chat(client, bearer(key)) for key in ("good", "bad", None, "crash", "odd")]
    assert [reply.status_code for reply in replies] == [200, 401, 401, 503, 503]
    assert "crash" not in caplog.text + replies[3].text


async def test_without_keys_anyone_but_a_web_page_may_call(connect):
    client = connect(http=NO_KEYS)
    assert (await chat(client)).status_code == 200
    assert (await chat(client, {"origin": "https://page.example"})).status_code == 403


async def test_an_upstreams_rest_is_passed_on_and_shows_in_health(connect, upstream):
    upstream.always(failure(429, headers={"retry-after": "90"}))
    client = connect(http=NO_KEYS)
    headers = (await chat(client)).headers
    assert (headers["retry-after"], headers["x-should-retry"]) == ("90", "false")
    health = await client.get("/health")
    assert (health.status_code, health.json()["status"]) == (503, "DOWN")


async def test_a_store_that_is_down_is_not_named(connect):
    with RedisServer() as redis:
        state = {"mode": "redis", "redis": {"uri": redis.uri}}
        client = connect(http=NO_KEYS, state=state, route={"quota": {"requests-per-minute": 9}})
        redis.stop()
        reply, health = await chat(client), await client.get("/health")
    assert reply.headers["x-llmrix-error"] == "StateUnavailableError"
    assert reply.status_code == health.status_code == 503
    assert "127.0.0.1" not in reply.text + health.text


async def test_a_lone_key_needs_no_secret_for_its_video_jobs(connect, upstream):
    upstream.always(whole({"id": "job", "status": "queued"}))
    client = connect({"operations": ["video-generation"]}, http={"auth": {"bootstrap-key": "k"}})
    job = (await client.post("/v1/videos", json={"prompt": "A cat"}, headers=bearer("k"))).json()
    assert (await client.get(f"/v1/videos/{job['id']}", headers=bearer("k"))).json() == job


@pytest.mark.parametrize(
    ("http", "complaint"),
    [
        ({}, "needs a key"),
        ({"auth": {"bootstrap-key": "  "}}, "needs a key"),
        ({"auth": {"keys": {"a": {"key": " "}}}}, "keys.a.key is blank"),
        ({"auth": {"bootstrap-key": "k", "keys": {"a": {"key": "k"}}}}, "the same key"),
        ({"auth": {"keys": {"api-key": {"key": "k"}}}}, "belongs to bootstrap-key"),
        ({"auth": {"mode": "none", "keys": {"a": {"key": "k"}}}}, "would ignore the keys"),
        ({"auth": {"keys": {"a": {"key": "k", "routes": "generl"}}}}, "Did you mean 'general'"),
        (NO_KEYS | {"extra-fields": ["cache_salt"]}, "no caller may set 'cache_salt'"),
    ],
)
async def test_unsafe_settings_are_refused(connect, http, complaint):
    with pytest.raises(ConfigurationError, match=complaint):
        connect(http=http)
