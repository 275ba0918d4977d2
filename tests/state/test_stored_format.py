"""State that an earlier release left in Redis must keep its meaning.

`format-1.json` is a dump of every kind of key, with bytes as Latin-1. It was written under
`settings`, with leases, windows and cooldowns of a century. Never rewrite it: add a file for a new
version.
"""

import json
from pathlib import Path

import pytest

from llmrix_core import Router, RoutingHints
from tests.configs import assistant, config, integration, system, user

ACME = RoutingHints(tenant="acme")
OLD = [system(), user("one"), assistant("OK"), user("two")]
TRIMMED = [system(), user("two"), assistant("OK"), user("three")]


def settings(upstream, state):
    def target(**limits):
        return integration(upstream, provider="sglang", model={"limits": limits})

    pool = {
        "resting": target(),
        "busy": target(max_concurrency=1),
        "spent": target(requests_per_minute=1),
        "fresh": target(),
        "home {1}": target(),
    }
    route = {"quota": {"requests-per-minute": 6}, "tenant-quota": {"tokens-per-minute": 100}}
    return config(pool, "balanced", route=route, state=state)


@pytest.fixture
def router(deploy, upstream):
    redis = deploy("standalone")
    stored = json.loads(Path(__file__).with_name("format-1.json").read_text())
    for key, (command, *values) in stored.items():
        redis.server.client.execute_command(command, key, *(v.encode("latin-1") for v in values))
    with Router.from_dict(settings(upstream, redis.state(**{"key-prefix": "my app"}))) as router:
        yield router


def test_health_leases_and_target_limits_open(router):
    assert router.explain("Hi").excluded == {
        "resting/m": "cooldown",
        "busy/m": "max-concurrency",
        "spent/m": "requests-per-minute",
    }


def test_quotas_open(router):
    # Acme has used 15 tokens, and the route 4 requests.
    def refusals(tokens):
        hints = RoutingHints(tenant="acme", input_tokens=tokens)
        return router.explain("Hi", hints=hints).excluded.get("fresh/m")

    assert (refusals(85), refusals(86)) == (None, "tenant-quota-tokens-per-minute")
    router.chat("Hi"), router.chat("Hi")
    assert refusals(1) == "quota-requests-per-minute"


def test_pins_and_chains_open(router):
    assert router.explain(TRIMMED, session_id="t1", hints=ACME).pinned == "home {1}/m"
    router.chat(TRIMMED, session_id="t1", hints=ACME)
    (release,) = router.cache.releases
    assert (release.target, release.message_index, release.reason) == ("home {1}/m", 1, "rewrite")
