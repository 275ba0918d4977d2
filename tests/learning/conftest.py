import contextlib

import pytest

from llmrix_core import Router
from tests.learning.pools import embed_by_words
from tests.state.conftest import cluster, deploy, standalone  # noqa: F401


@pytest.fixture
def embedder(upstreams):
    return upstreams(1)[0].on("/embeddings", embed_by_words)


@pytest.fixture
def open_router():
    with contextlib.ExitStack() as stack:
        yield lambda data, **extensions: stack.enter_context(Router.from_dict(data, **extensions))


@pytest.fixture
def build(either, open_router):
    """Builds a router from a whole configuration, under each runtime."""
    return lambda data, **extensions: either(open_router(data, **extensions))


@pytest.fixture(params=["memory", "standalone", "cluster"])
def state(request):
    """The `state` section for each store."""
    if request.param == "memory":
        return {}
    return request.getfixturevalue("deploy")(request.param).state()
