"""The commands beside a deployment that keeps its state in a real Redis."""

import pytest

from llmrix_core import Router
from tests.configs import config, integration
from tests.redis_server import RedisServer
from tests.upstream import failure


@pytest.fixture
def redis():
    with RedisServer(password="hunter2") as server:
        yield server


def test_a_deployments_state_is_read_and_never_changed(llmrix, upstreams, redis):
    full, broken = upstreams(2)
    integrations = {
        "full": integration(full, model={"limits": {"requests-per-minute": 1}, "priority": 1}),
        "broken": integration(broken.always(failure(401))),
    }
    settings = config(integrations, state={"mode": "redis", "redis": {"uri": redis.uri}})
    with Router.from_dict(settings) as deployment:
        deployment.chat("Hi")
    writes = redis.client.info("persistence")["rdb_changes_since_last_save"]

    checked = llmrix("check", settings, "--live")
    explained = llmrix("explain", settings, "Hi")

    assert (len(full.chats), len(broken.chats)) == (3, 1)
    assert "Redis answers." in checked.lines
    assert "full/m excluded: requests-per-minute 1 - ? / ?" in explained.lines
    assert "broken/m selected 100 - ? / ?" in explained.lines
    assert redis.client.info("persistence")["rdb_changes_since_last_save"] == writes > 0


def test_only_a_live_check_needs_redis(llmrix, upstream, redis):
    state = {"mode": "redis", "redis": {"uri": redis.uri}}
    settings = config({"a": integration(upstream)}, state=state)
    redis.stop()

    assert llmrix("check", settings).exit_code == 0
    live = llmrix("check", settings, "--live")
    assert (live.exit_code, "problem: state.redis: " in live.output) == (1, True)
    assert "hunter2" not in live.output


def test_a_bad_uri_is_found_without_live(llmrix, upstream):
    state = {"mode": "redis", "redis": {"uri": upstream.root}}
    result = llmrix("check", config({"a": integration(upstream)}, state=state))
    assert (result.exit_code, "redis.uri" in result.stderr) == (1, True)
