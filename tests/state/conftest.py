import os

import pytest

from tests.redis_server import RedisCluster, RedisServer
from tests.state.deployment import Deployment


@pytest.fixture(scope="session")
def standalone():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def cluster():
    with RedisCluster() as servers:
        yield servers


@pytest.fixture
def deploy(request):
    """Gives the test keys of its own on a shared server: `deploy("cluster")`."""
    servers = []

    def on(kind):
        servers.append(request.getfixturevalue(kind))
        return Deployment(servers[-1], f"test-{os.urandom(4).hex()}")

    yield on
    for server in servers:
        server.thaw()
        for node in server.nodes:
            node.client.flushall()


@pytest.fixture(params=["standalone", "cluster"])
def redis(request, deploy):
    return deploy(request.param)
