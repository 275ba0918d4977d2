"""Connecting, what the gateway says of itself, and a gateway as one target among others."""

import subprocess
import sys

import httpx
import pytest

import llmrix_core as llmrix
from llmrix_core import Execution, RoutingHints
from tests.configs import integration
from tests.core.media_upstream import job
from tests.upstream import failure, hang, whole


def test_the_routes_and_defaults_are_the_keys(connect):
    router = connect(api_key="narrow-key")
    assert list(router.routes) == ["coder", "vectors"]
    assert (router.chat("Hi").target, router.embed("a").target) == ("spare/m", "vectors/m")
    with pytest.raises(llmrix.InvalidRequestError, match="unknown route 'general'"):
        router.chat("Hi", route="general")


@pytest.mark.parametrize("path", ["/", "/v1", "/v1/"])
def test_a_url_may_name_the_version(connect, gateway, path):
    assert connect(gateway.root + path).health().status == "UP"


def test_headers_and_a_client_of_your_own_are_used(gateway):
    sent = []
    with httpx.Client(event_hooks={"request": [sent.append]}) as client:
        settings = {"api_key": "root-key", "headers": {"X-Team": "a"}, "http_client": client}
        llmrix.Router.connect(gateway.root, **settings).chat("Hi")
    assert [request.headers["x-team"] for request in sent] == ["a", "a"]


@pytest.mark.parametrize(
    ("key", "kind", "words"),
    [
        ("wrong-key-123", llmrix.AuthenticationError, "not valid"),
        (None, llmrix.AuthenticationError, "send your key"),
        ("nothing-key", llmrix.PermissionDeniedError, "no routes"),
    ],
)
def test_a_key_that_is_no_use_is_refused_at_once(connect, gateway, nobody, key, kind, words):
    with pytest.raises(kind, match=words) as raised:
        connect([nobody, gateway.root], api_key=key)
    assert "wrong-key" not in str(raised.value)


def test_what_is_not_a_running_gateway_is_named(connect, nobody, upstream):
    with pytest.raises(llmrix.ModelConnectionError, match=nobody):
        connect(nobody)
    upstream.script(whole({"data": [{"id": "gpt"}]}), whole(b"<html>"), hang)
    for _ in range(2):
        with pytest.raises(llmrix.ConfigurationError, match="not an LLMRix gateway"):
            connect(upstream.url)
    with pytest.raises(llmrix.ModelTimeoutError):
        connect(upstream.url, execution=Execution(connect_timeout=0.05))
    with pytest.raises(llmrix.ConfigurationError, match="ca-file"):
        connect(ca_file="no-such.pem")


def test_a_local_router_loads_none_of_it(upstream):
    code = (
        "import sys, llmrix_core; llmrix_core.Router.for_model('m', sys.argv[1]).chat('Hi');"
        "print([name for name in sys.modules if 'llmrix_core.remote' in name or '.relay' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", code, upstream.url]).strip() == b"[]"


def test_explain_is_the_gateways(alike, a):
    hints = RoutingHints(denied_models="one/m")

    def scenario(router):
        router.chat("Hi", route="backed", session_id="explained", hints=hints)
        return router.explain("Hi", route="backed", session_id="explained", hints=hints)

    found = alike(scenario)
    assert (found.selected, found.excluded) == ("spare/m", {"one/m": "denied"})
    assert (found.pinned, a.chats) == ("spare/m", [])


def test_health_is_the_gateways(alike, connect, gateway, nobody):
    health = alike(lambda router: router.health())
    assert (health.status, health.targets["cached/m"]) == ("UP", "available")
    partly = connect([nobody, gateway.root]).health()
    assert (partly.status, partly.targets) == ("UP", health.targets)
    assert "connection failed" in partly.error


def entry(url, *routes, operation="chat"):
    models = [{"name": route, "operations": [operation]} for route in routes]
    return {"provider": "llmrix", "base-url": url, "api-key": "root-key", "models": models}


def test_with_no_gateway_up_health_is_down(make_router, nobody):
    health = make_router({"hq": entry(nobody, "general")}).health()
    assert (health.status, health.routes, health.targets) == ("DOWN", {"general": False}, {})


def test_a_gateway_is_a_target_among_others(make_router, gateway, upstream, a):
    own = integration(upstream, model={"priority": 200})
    router = make_router({"hq": entry(gateway.root, "general"), "own": own})

    def target(**hints):
        return router.chat("Hi", hints=RoutingHints(**hints)).target

    assert target() == target(allowed_models="hq/general") == "one/m"
    assert target(allowed_models="own/m") == target(denied_models="hq/general") == "own/m"
    assert router.explain("Hi").eligible == ["hq/general", "own/m"]
    assert router.health().targets.keys() >= {"one/m", "own/m"}
    a.always(failure(500))
    assert (target(), len(a.chats)) == ("own/m", 2 + 2)


def test_a_route_that_the_gateway_lacks_is_a_missing_model(make_router, gateway):
    with pytest.raises(llmrix.ModelNotFoundError, match="Did you mean 'general'"):
        make_router({"hq": entry(gateway.root, "genral")}).chat("Hi")


def test_a_video_finds_its_gateway_among_other_targets(make_router, gateway, upstream, a):
    a.always(job())
    studio = entry(gateway.root, "studio", operation="video-generation")
    router = make_router({"own": integration(upstream), "hq": studio})
    made = router.create_video("A fox")
    assert router.get_video(made.id).id == made.id
