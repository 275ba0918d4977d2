"""One real gateway serves these tests. `local` is a router made of the same settings."""

import contextlib

import pytest

from llmrix_core import Execution, Router
from tests.configs import integration
from tests.core.media_upstream import MEDIA
from tests.redis_server import free_ports
from tests.server.conftest import UPSTREAM_KEY, gateway_over_replicas

QUICK = Execution(retry_delay=0.001)


def settings_for(a, b):
    def served(*replicas, provider="vllm", **model):
        return integration(*replicas, provider=provider, model=model, api_key=UPSTREAM_KEY)

    prices = {"input-cost-per-million": 1, "output-cost-per-million": 2}
    declared = ["streaming", "tools", "structured-output"]
    return {
        "integrations": {
            "one": served(a, max_input_tokens=1000, input_modalities=["vision"], **prices),
            "spare": served(b, traits=["code"], features=declared, priority=200),
            "cached": served(a, provider="inference-affinity"),
            "vectors": served(a, operations=["embeddings", "rerank"], **prices),
            "ranker": served(b, name="n", operations=["rerank"]),
            "other-ranker": served(a, name="o", operations=["rerank"]),
            "studio": served(a, operations=MEDIA, **prices),
        },
        "routes": {
            "general": {"models": ["one/m"]},
            "backed": {"models": ["one/m", "spare/m"]},
            "coder": {"models": ["spare/m"]},
            "team/cached": {"models": ["cached/m"]},
            "limited": {"models": ["spare/m"], "quota": {"requests-per-minute": 1}},
            "panel": {"models": ["one/m"], "strategy": "fugu", "fugu": {"max-turns": 2}},
            "learner": {"models": ["one/m", "spare/m"], "strategy": "bandit"},
            "vectors": {"models": ["vectors/m"]},
            "rankers": {"models": ["ranker/n", "other-ranker/o"], "strategy": "round-robin"},
            "studio": {"models": ["studio/m"]},
        },
        "execution": {"retry-delay": "1ms", "cooldown": 0, "failure-threshold": 1000},
        "http": {
            "drain-timeout": 1,
            "auth": {
                "bootstrap-key": "root-key",
                "keys": {
                    **{name: {"key": f"{name}-key"} for name in ("sync", "async")},
                    "narrow": {"key": "narrow-key", "routes": ["coder", "vectors"]},
                    "nothing": {"key": "nothing-key", "routes": []},
                },
            },
        },
    }


@pytest.fixture(scope="package")
def _running():
    with gateway_over_replicas(settings_for) as running:
        yield running


@pytest.fixture
def gateway(_running):
    for replica in _running[1]:
        replica.forget()
    return _running[0]


@pytest.fixture
def a(_running, gateway):
    return _running[1][0]


@pytest.fixture
def b(_running, gateway):
    return _running[1][1]


@pytest.fixture
def nobody():
    """The URL of a gateway that is down."""
    return f"http://127.0.0.1:{free_ports(1)[0]}"


@pytest.fixture
def connect(gateway, either):
    """Connects under each runtime, by default to the shared gateway."""
    with contextlib.ExitStack() as stack:

        def make(url=gateway.root, **settings):
            settings = {"api_key": "root-key", "execution": QUICK} | settings
            return either(stack.enter_context(either(Router).connect(url, **settings)))

        yield make


@pytest.fixture
def remote(connect):
    return connect()


@pytest.fixture
def local(a, b, either):
    with Router.from_dict(settings_for(a, b)) as router:
        yield either(router)


@pytest.fixture
def alike(local, remote):
    """Runs a scenario on both routers, and returns what it found if they agree."""

    def run(scenario):
        expected, found = scenario(local), scenario(remote)
        assert found == expected
        return found

    return run
