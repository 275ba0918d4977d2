"""One gateway over two scripted replicas serves most tests. Its targets never cool down."""

import contextlib

import pytest

from tests.configs import integration
from tests.core.media_upstream import MEDIA, reads_forms
from tests.server.gateway import Gateway
from tests.upstream import Upstream, answer

UPSTREAM_KEY = "sk-upstream-0123456789abcdef"


class Replica(Upstream):
    def forget(self):
        self.requests.clear()
        self._script.clear()
        self.always(answer("OK"))


def _settings(a, b):
    def served(*replicas, provider="vllm", **model):
        return integration(*replicas, provider=provider, model=model, api_key=UPSTREAM_KEY)

    prices = {"input-cost-per-million": 1, "output-cost-per-million": 2}
    keys = {
        "acme": {"tenant": "acme", "routes": ["general", "limited"]},
        "acme-2": {"tenant": "acme"},
        "globex": {"tenant": "globex"},
        "ann": {},
        "bob": {"routes": "pair"},
        "dodger": {},
        "team-1": {"quota-key": "team"},
        "team-2": {"quota-key": "team"},
        "scraper": {"routes": [], "metrics": True},
    }
    return {
        "integrations": {
            "one": served(a, max_input_tokens=1000, input_modalities=["vision"], **prices),
            "spare": served(b, traits=["code"], priority=200),
            "two": served(a, b, provider="inference-affinity"),
            "plain": served(a, provider="ollama"),
            "vectors": served(a, provider="openai", operations=["embeddings", "rerank"]),
            "studio": served(a, operations=MEDIA),
        },
        "routes": {
            "general": {"models": ["one/m"]},
            "backed": {"models": ["one/m", "spare/m"]},
            "pair": {"models": ["two/m"]},
            "team/plain": {"models": ["plain/m"]},
            "limited": {
                "models": ["spare/m"],
                "quota": {"requests-per-minute": 2, "tokens-per-minute": 500},
            },
            "vectors": {"models": ["vectors/m"]},
            "studio": {"models": ["studio/m"]},
        },
        "execution": {"retry-delay": "1ms", "cooldown": 0, "failure-threshold": 1000},
        "http": {
            "auth": {
                "bootstrap-key": "root-key",
                "keys": {name: {"key": f"{name}-key", **entry} for name, entry in keys.items()},
            },
            "max-body-bytes": 2_000_000,
            "extra-fields": ["house_style"],
        },
    }


@contextlib.contextmanager
def gateway_over_replicas(settings_for):
    with contextlib.ExitStack() as stack:
        with pytest.MonkeyPatch.context() as patch:
            reads_forms(patch)
            replicas = Replica(), Replica()
        for replica in replicas:
            stack.callback(replica.stop)
        yield stack.enter_context(Gateway(settings_for(*replicas))), replicas


@pytest.fixture(scope="session")
def _shared():
    with gateway_over_replicas(_settings) as running:
        yield running


@pytest.fixture
def gateway(_shared):
    running, replicas = _shared
    for replica in replicas:
        replica.forget()
    return running


@pytest.fixture
def a(_shared, gateway):
    return _shared[1][0]


@pytest.fixture
def b(_shared, gateway):
    return _shared[1][1]


@pytest.fixture
def sdk(gateway):
    return gateway.sdk()
