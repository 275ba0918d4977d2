"""The gateway follows a remote router's sessions, and reports what it released."""

import logging
import pickle
import subprocess
import sys
from uuid import uuid4

import pytest

from llmrix_core import Lane, Router, RoutingHints
from tests.configs import assistant, system, user

ROUTE = "team/cached"
LONG = [system(), user("One"), assistant("OK"), user("Two")]
TRIMMED = [system(), user("Two"), assistant("OK"), user("Three")]


@pytest.fixture
def name():
    return uuid4().hex


@pytest.mark.parametrize("chain", [None, "main", Lane("agent"), "x" * 2000], ids=range(4))
def test_a_rewrite_and_an_end_release_alike(alike, ask, a, name, chain):
    def scenario(router):
        a.requests.clear()
        for window in (LONG, TRIMMED):
            ask(router, window, route=ROUTE, session_id=name, chain=chain)
        return router.end_session(name), router.cache.releases, len(a.releases)

    ended, releases, sent = alike(scenario)
    assert [(r.reason, r.message_index, r.outcome, r.target) for r in releases] == [
        ("rewrite", 1, "released", "cached/m"),
        ("end", 0, "released", "cached/m"),
    ]
    assert (ended, sent) == (releases[1:], 2)


@pytest.mark.parametrize("kind", [str, Lane])
def test_chains_and_lanes_stay_apart(remote, a, name, kind):
    remote.chat(LONG, route=ROUTE, session_id=name, chain=kind("agent"))
    remote.chat(TRIMMED, route=ROUTE, session_id=name, chain=kind("guard"))
    assert (a.releases, len(remote.end_session(name))) == ([], 2)


def test_two_tenants_with_one_session_id_share_no_session(remote, a, name, caplog):
    for tenant, window in (("acme", LONG), ("globex", TRIMMED), (None, TRIMMED)):
        hints = RoutingHints(tenant=tenant)
        remote.chat(window, route=ROUTE, session_id=name, chain="main", hints=hints)
    assert (a.releases, len({body["cache_salt"] for body in a.chats})) == ([], 3)
    [release] = remote.end_session(name, tenant="acme")
    assert (release.session_id, release.tenant) == (name, "acme")
    assert a.releases[0]["cache_salt"] == a.chats[0]["cache_salt"]
    [warning] = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert "share that key's prefix cache" in warning.getMessage()


@pytest.mark.parametrize("odd", ["é\r\n", "\ud800", "x" * 2000, "llmrix:"], ids=range(4))
def test_any_session_id_travels(remote, name, odd):
    remote.chat("Hi", route=ROUTE, session_id=odd + name)
    assert [release.session_id for release in remote.end_session(odd + name)] == [odd + name]


def test_any_process_and_any_client_can_end_a_session(gateway, name):
    code = "import pickle, sys; print(len(pickle.load(sys.stdin.buffer).end_session(sys.argv[1])))"
    with Router.connect(gateway.root, api_key="root-key") as router:
        router.chat("Hi", route=ROUTE, session_id=name)
        command = sys.executable, "-c", code, name
        assert subprocess.check_output(command, input=pickle.dumps(router)).strip() == b"1"
        router.chat("Hi", route=ROUTE, session_id=name)
    assert len(gateway.post("/v1/sessions/end", {"session_id": name}).json()["data"]) == 1


def test_a_gateway_that_misses_a_sessions_end_is_reported(connect, gateway, nobody, name):
    router = connect([nobody, gateway.root])
    router.chat("Hi", route=ROUTE, session_id=name)
    assert [release.outcome for release in router.end_session(name)] == ["failed", "released"]
