"""Proxies, certificates, clients, loops, forks and copies."""

import asyncio
import base64
import copy
import gc
import gzip
import json
import multiprocessing
import pickle
import select
import socket
import ssl
import subprocess
import sys
import time
import weakref

import httpx
import pytest
import trustme

from llmrix_core import (
    ConfigurationError,
    InvalidRequestError,
    ModelConnectionError,
    ModelTimeoutError,
    Router,
)
from tests.configs import config, integration
from tests.upstream import STOP, Exchange, answer, cut, delta, eventually, hang, whole

# Reserved for testing, so it resolves nowhere. Only the test's own proxy is ever contacted.
HIDDEN_HOST = "llm.invalid"


@pytest.fixture
def private_ca(tmp_path, upstreams):
    ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1", HIDDEN_HOST).configure_cert(context)
    ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    return upstreams(1, tls=context)[0], {"ca-file": str(tmp_path / "ca.pem")}


@pytest.fixture
def proxy(upstreams, monkeypatch):
    (proxy,) = upstreams(1)
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, proxy.root.replace("://", "://me:p%40ss@"))
    monkeypatch.setenv("no_proxy", "")
    return proxy


PROXY_CREDENTIALS = f"Basic {base64.b64encode(b'me:p@ss').decode()}"


def test_a_private_ca_is_trusted_only_when_named(make_router, private_ca, ask):
    server, trust = private_ca
    assert ask(make_router({"a": integration(server, **trust)})).text == "OK"
    with pytest.raises(ModelConnectionError, match="set ca-file"):
        ask(make_router({"a": integration(server)}))


def test_a_connection_is_not_lent_to_an_integration_with_other_trust(make_router, private_ca):
    server, trust = private_ca
    routes = {"general": {"models": ["a/m"]}, "wary": {"models": ["b/m"]}}
    router = make_router(
        {"a": integration(server, **trust), "b": integration(server)}, routes=routes
    )
    router.chat("Hi")
    with pytest.raises(ModelConnectionError, match="set ca-file"):
        router.chat("Hi", route="wary")


def test_a_proxy_from_the_environment_carries_plain_requests(make_router, proxy, upstream):
    make_router({"a": integration(**{"base-url": f"http://{HIDDEN_HOST}/v1"})}).chat("Hi")
    make_router({"a": integration(upstream)}).chat("Hi")  # Loopback is never proxied.
    (request,) = proxy.requests
    assert request.path == f"http://{HIDDEN_HOST}/v1/chat/completions"
    assert request.headers["proxy-authorization"] == PROXY_CREDENTIALS


@pytest.mark.parametrize("proxy_has_tls", [False, True])
def test_a_proxy_from_the_environment_tunnels_tls(
    make_router, proxy, private_ca, monkeypatch, ask, proxy_has_tls
):
    server, trust = private_ca
    tunnels = []
    if proxy_has_tls:
        monkeypatch.setenv("https_proxy", server.root.replace("://", "://me:p%40ss@"))

    def tunnel(exchange):
        tunnels.append((exchange.path, exchange.headers["proxy-authorization"]))
        exchange.send_head(200, {})
        with socket.create_connection(("127.0.0.1", int(server.root.rpartition(":")[2]))) as far:
            other = {far: exchange.connection, exchange.connection: far}
            while data := (end := select.select(list(other), [], [])[0][0]).recv(65536):
                other[end].sendall(data)
        cut(exchange)

    monkeypatch.setattr(Exchange, "do_CONNECT", tunnel, raising=False)
    hidden = integration(**trust, **{"base-url": f"https://{HIDDEN_HOST}"})
    router = make_router({"a": hidden}, execution={"max-retries": 0})
    server.script(answer("OK"), hang)
    assert ask(router).text == "OK"
    with pytest.raises(ModelTimeoutError):
        ask(router, timeout=0.2)
    assert tunnels == [(f"{HIDDEN_HOST}:443", PROXY_CREDENTIALS)]
    assert "proxy-authorization" not in server.requests[0].headers


def test_a_proxy_url_that_cannot_be_read_is_not_quoted(proxy, monkeypatch):
    monkeypatch.setenv("http_proxy", proxy.root.replace("://", "://me:hunter2/x@"))
    router = Router.for_model("m", f"http://{HIDDEN_HOST}/v1")
    with pytest.raises(ConfigurationError, match="percent-encode") as caught:
        router.chat("Hi")
    assert "hunter2" not in repr([caught.value, caught.value.__context__])


@pytest.mark.parametrize("has_tls", [False, True])
def test_a_refusal_is_read_though_the_upload_was_cut(private_ca, upstream, monkeypatch, has_tls):
    def refuse(exchange):
        exchange.send_whole({"error": {"message": "too large"}}, 413)
        cut(exchange)

    monkeypatch.setattr(Exchange, "do_POST", refuse)
    server, trust = private_ca if has_tls else (upstream, {})
    router = Router.from_dict(config({"a": integration(server, **trust)}))
    with router, pytest.raises(InvalidRequestError, match="HTTP 413"):
        router.chat("x" * 2 * 10**7)


def test_a_deadline_never_leaves_a_socket_open_without_its_tls(private_ca, monkeypatch):
    server, trust = private_ca
    shut_down, encrypted = socket.socket.shutdown, []

    def watched(sock, how):
        if isinstance(sock, ssl.SSLSocket) and not sock.server_side:
            encrypted.append(sock.version() is not None)  # Else a send would go in the clear.
        shut_down(sock, how)

    monkeypatch.setattr(socket.socket, "shutdown", watched)
    router = Router.from_dict(config({"a": integration(server.script(hang), **trust)}))
    with router, pytest.raises(ModelTimeoutError):
        router.chat("Hi", timeout=0.5)
    assert encrypted[0]


def test_the_users_own_httpx_clients_carry_the_calls(make_router, upstream, ask):
    clients = {
        "http_client": httpx.Client(headers={"x-via": "mine"}),
        "http_async_client": httpx.AsyncClient(headers={"x-via": "mine"}),
    }
    router = make_router({"a": integration(upstream)}, extensions=clients)
    assert [ask(router).text for _ in range(2)] == ["OK", "OK"]
    router.close()
    assert (upstream.requests[0].headers["x-via"], upstream.connections) == ("mine", 1)
    assert not any(client.is_closed for client in clients.values())


def test_early_hints_are_not_the_answer(make_router, upstream, ask):
    def hinted(exchange):
        exchange.wfile.write(b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n")
        answer("First")(exchange)

    upstream.script(hinted, answer("Second"))
    router = make_router({"a": integration(upstream)})
    assert [(r.text, r.attempts) for r in (ask(router), ask(router))] == [
        ("First", 1),
        ("Second", 1),
    ]


def test_a_body_shorter_than_its_length_is_a_failure(make_router, upstream):
    def short(exchange):
        body = json.dumps({"choices": [{"message": {"content": "Cut"}}]}).encode()
        exchange.send_head(200, {"content-length": str(len(body) + 1)})
        exchange.wfile.write(body)
        cut(exchange)

    reply = make_router({"a": integration(upstream.script(short))}).chat("Hi")
    assert (reply.text, reply.attempts) == ("OK", 2)


def test_a_compressed_reply_is_read(make_router, upstream):
    body = gzip.compress(json.dumps({"choices": [{"message": {"content": "x" * 10**6}}]}).encode())

    def in_chunks(exchange):
        exchange.send_head(200, {"content-encoding": "gzip", "transfer-encoding": "chunked"})
        for piece in (body[:5], body[5:], b""):
            exchange.send_chunk(piece)

    upstream.script(whole(body, headers={"content-encoding": "gzip"}), in_chunks)
    router = make_router({"a": integration(upstream)}, execution={"max-retries": 0})
    assert [len(router.chat("Hi").text) for _ in range(2)] == [10**6] * 2


def test_a_compressed_reply_in_two_members_is_read(upstream):
    body = json.dumps({"choices": [{"message": {"content": "x" * 10**6}}]}).encode()
    members = gzip.compress(body[:-5]) + gzip.compress(body[-5:])
    upstream.script(whole(members, headers={"content-encoding": "gzip"}))
    with Router.for_model("m", upstream.url) as router:
        assert len(router.chat("Hi").text) == 10**6


def test_a_stream_without_chunked_encoding_is_not_held_back(make_router, upstream):
    seen = []

    def plain(exchange):
        exchange.send_head(200, {"content-type": "text/event-stream", "connection": "close"})
        exchange.wfile.write(delta(content="A"))
        eventually(lambda: seen)
        exchange.wfile.write(STOP)
        cut(exchange)

    upstream.script(plain)
    with make_router({"a": integration(upstream)}).stream("Hi") as chunks:
        seen.extend(chunk.text for chunk in chunks)
    assert seen == ["A", ""]


def test_a_connection_that_the_server_dropped_is_not_used(make_router, upstream):
    upstream.script(lambda exchange: answer("OK")(exchange) or cut(exchange))
    router = make_router({"a": integration(upstream)}, execution={"max-retries": 0})
    router.chat("Hi")
    eventually(lambda: not upstream.sockets)
    router.explain("Hi")
    assert router.chat("Hi").attempts == 1


def test_a_connection_left_idle_is_closed_and_not_used(upstream):
    # A load balancer forgets it without a word, and a request on it would wait out its deadline.
    with Router.for_model("m", upstream.url) as router:
        router.chat("Hi")
        time.sleep(4.1)
        router.chat("Hi")
        assert upstream.connections == 2
        eventually(lambda: len(upstream.sockets) == 1)


def test_one_router_serves_loop_after_loop_and_leaves_nothing_open(upstream):
    program = (
        "import asyncio, sys; from llmrix_core import Router\n"
        "router = Router.for_model('m', sys.argv[1])\n"
        "print([asyncio.run(router.achat('Hi')).attempts for _ in range(4)])\n"
    )
    run = [sys.executable, "-W", "always::ResourceWarning", "-c", program, upstream.url]
    result = subprocess.run(run, capture_output=True, text=True, check=True)
    assert (result.stdout, result.stderr) == ("[1, 1, 1, 1]\n", "")


def test_a_forked_child_uses_connections_of_its_own(upstream):
    router = Router.for_model("m", upstream.url)
    router.chat("Hi")

    def child():
        sys.exit(router.chat("Hi").attempts + asyncio.run(router.achat("Hi")).attempts - 2)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(30)
    assert (process.exitcode, router.chat("Hi").attempts, upstream.connections) == (0, 1, 3)


def test_a_copy_shares_state_and_a_pickle_works(upstream):
    router = Router.from_dict(config({"a": integration(upstream, **{"api-key": "sk-test"})}))
    router.chat("Hi")
    assert copy.deepcopy(router) is copy.copy(router) is router
    assert pickle.loads(pickle.dumps(router)).chat("Hi").text == router.chat("Hi").text
    assert {request.headers["authorization"] for request in upstream.requests} == {"Bearer sk-test"}
    assert "sk-test" not in repr([router, router.config, router.targets, dict(router.routes)])


def test_dropped_routers_leave_nothing_behind(either, upstream):
    dropped = []
    for _ in range(50):
        router = Router.for_model("m", upstream.url)
        either(router).chat("Hi", session_id="t1")
        dropped.append(weakref.ref(router))
    del router
    eventually(lambda: gc.collect() >= 0 and not upstream.sockets)
    assert not any(reference() for reference in dropped)


async def test_a_router_collected_in_a_cycle_closes_quietly(upstream, caplog):
    cycle = [Router.for_model("m", upstream.url)]
    cycle.append(cycle)
    await cycle[0].achat("Hi")
    del cycle
    gc.collect()
    await asyncio.sleep(0.01)
    assert caplog.messages == []
