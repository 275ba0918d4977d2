import pytest

from tests.configs import integration

# A turn of the scripted upstream has 10 tokens in and 5 out, and so costs 0.015.
PRICES = {"input-cost-per-million": 1000, "output-cost-per-million": 1000}


@pytest.fixture
def pair(upstreams):
    return upstreams(2)


@pytest.fixture
def fugu(make_router, pair):
    """Builds a Fugu route over `a/m` and `b/m`."""

    def make(*, extensions=None, route=None, provider="openai-compatible", **settings):
        pool = {
            name: integration(upstream, provider=provider, model=PRICES)
            for name, upstream in zip("ab", pair, strict=True)
        }
        route = {"fugu": settings, **(route or {})}
        return make_router(pool, "fugu", route=route, extensions=extensions)

    return make


def story(reply):
    turns = reply.metadata["fugu.turns"]
    steps = " ".join(f"{turn['role']}:{turn['candidate'][0]}" for turn in turns)
    return steps, reply.metadata["fugu.termination"], reply.text
