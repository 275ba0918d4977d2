"""What `health` says of targets, routes and the whole router."""

import pytest

from llmrix_core import Health, LLMRixError, Router
from tests.configs import config, integration
from tests.upstream import delta, eventually, failure, hang, stream

FRAGILE = {"failure-threshold": 1, "max-retries": 0}


def test_status_follows_the_routes(make_router, upstreams):
    a, b = (upstream.always(failure(500)) for upstream in upstreams(2))
    router = make_router(
        {"a": integration(a), "b": integration(b)},
        execution=FRAGILE,
        routes={"general": {"models": ["a/m", "b/m"]}, "only-a": {"models": ["a/m"]}},
    )
    assert router.health().status == "UP"

    with pytest.raises(LLMRixError):
        router.chat("Hi", route="only-a")
    assert router.health() == Health(
        "DEGRADED", {"general": True, "only-a": False}, {"a/m": "cooldown", "b/m": "available"}
    )

    with pytest.raises(LLMRixError):
        router.chat("Hi")
    assert router.health().status == "DOWN"


def test_a_rest_that_the_server_asked_for_is_a_cooldown(make_router, upstreams):
    a, b = upstreams(2)
    a.always(failure(429, headers={"retry-after": "300"}))
    router = make_router({"a": integration(a), "b": integration(b)})
    router.chat("Hi")
    health = router.health()
    assert (health.status, health.targets["a/m"]) == ("UP", "cooldown")


def test_a_target_at_its_concurrency_is_saturated(make_router, upstream):
    upstream.always(stream(delta(content="Hello"), then=hang))
    router = make_router({"a": integration(upstream, model={"limits": {"max-concurrency": 1}})})
    with router.stream("Hi"):
        assert router.health() == Health("DOWN", {"general": False}, {"a/m": "saturated"})
    assert router.health().status == "UP"


@pytest.mark.parametrize("limits", [{"requests-per-minute": 1}, {"tokens-per-minute": 15}])
def test_checks_use_no_quota_and_show_when_it_is_spent(make_router, upstream, limits):
    router = make_router({"a": integration(upstream, model={"limits": limits})})
    assert {router.health().status for _ in range(20)} == {"UP"}
    assert upstream.requests == []

    router.chat("Hi")
    assert router.health().targets == {"a/m": "saturated"}


def test_a_check_does_not_take_the_probe(make_router, upstreams):
    a, b = upstreams(2)
    a.script(failure(500))
    router = make_router(
        {"a": integration(a), "b": integration(b)}, execution=FRAGILE | {"cooldown": "20ms"}
    )
    assert router.chat("Hi").target == "b/m"
    eventually(lambda: router.health().targets["a/m"] == "available")
    assert router.chat("Hi").target == "a/m"


def test_an_embedding_model_that_is_never_used_keeps_no_route_up(upstreams):
    a, b = upstreams(2)
    a.on("/embeddings", failure(500))
    integrations = {
        "a": integration(a, model={"operations": ["embeddings"]}),
        "b": integration(b, model={"operations": ["embeddings"], "name": "other"}),
    }
    with Router.from_dict(config(integrations, execution=FRAGILE)) as router:
        with pytest.raises(LLMRixError):
            router.embed("Hi")
        assert router.health().status == "DOWN"
