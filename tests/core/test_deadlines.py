"""Each deadline holds, pings or not, on the default transports and on a user's httpx client."""

import contextlib
import socket
import subprocess
import sys
import time

import httpx
import pytest

from llmrix_core import (
    Execution,
    ModelConnectionError,
    ModelTimeoutError,
    ResponseTooLargeError,
    Router,
)
from tests.configs import integration
from tests.upstream import (
    PING,
    ROLE,
    STOP,
    Exchange,
    answer,
    delta,
    eventually,
    failure,
    hang,
    repeat,
    stream,
)

LIMIT, TOLERANCE = 0.25, 0.2
TEXT = delta(content="A")


@pytest.fixture(params=["default", "httpx"])
def router_with(request, make_router, upstream):
    def build(**execution):
        clients = {"http_client": httpx.Client(), "http_async_client": httpx.AsyncClient()}
        return make_router(
            {"a": integration(upstream)},
            execution={"max-retries": 0, **execution},
            extensions=clients if request.param == "httpx" else {},
        )

    return build


def drain(router, **options):
    with router.stream("Hi", **options) as chunks:
        return list(chunks)[-1].reply


@contextlib.contextmanager
def expires(setting):
    started = time.monotonic()
    with pytest.raises(ModelTimeoutError, match=rf"0.25 s \(execution.{setting}\)") as caught:
        yield caught
    assert LIMIT - 0.01 <= time.monotonic() - started < LIMIT + TOLERANCE


SILENCES = {
    "no headers": hang,
    "no body": stream(then=hang),
    "pings": stream(then=repeat(PING)),
    "roles": stream(then=repeat(ROLE)),
    "blank lines": stream(then=repeat(b"\n"), content_type="application/json"),
}


@pytest.mark.parametrize("silence", SILENCES)
@pytest.mark.parametrize("setting", ["timeout", "attempt-timeout", "first-token-timeout"])
def test_the_wait_for_output_ends(router_with, upstream, setting, silence):
    router = router_with(**{setting: LIMIT})
    drain(router, timeout=30, execution=Execution(attempt_timeout=30, first_token_timeout=30))
    upstream.script(SILENCES[silence])
    with expires(setting):
        drain(router)
    eventually(lambda: not upstream.sockets)


@pytest.mark.parametrize("silence", ["no headers", "blank lines"])
def test_the_wait_for_a_whole_reply_ends(router_with, upstream, silence):
    router = router_with()
    router.chat("Hi")
    upstream.script(SILENCES[silence])
    with expires("timeout"):
        router.chat("Hi", timeout=LIMIT)


def test_headers_that_trickle_do_not_hold_a_call(make_router, upstream):
    def trickle(exchange):
        exchange.wfile.write(b"HTTP/1.1 200 OK\r\nx-slow: ")
        while exchange.client_stays(0.02):
            exchange.wfile.write(b"a")

    router = make_router({"a": integration(upstream)})
    router.chat("Hi")
    upstream.script(trickle)
    with expires("timeout"):
        router.chat("Hi", timeout=LIMIT)


@pytest.mark.parametrize(
    ("setting", "rest"),
    [
        ("stream-idle-timeout", hang),
        ("stream-idle-timeout", repeat(PING)),
        ("timeout", repeat(TEXT)),
    ],
)
def test_a_stream_that_stalls_or_never_ends_is_cut(router_with, upstream, setting, rest):
    router = router_with(**{setting: LIMIT})
    drain(router, timeout=30)
    upstream.script(stream(TEXT, then=rest))
    with expires(setting) as caught:
        drain(router)
    assert caught.value.partial.text.startswith("A")


def test_a_healthy_stream_outlives_the_deadlines_for_its_start(router_with, upstream):
    upstream.script(stream(TEXT, 0.7, TEXT, STOP))
    router = router_with(**{"attempt-timeout": 0.5, "first-token-timeout": 0.4})
    assert drain(router).text == "AA"


def test_a_slow_reader_is_not_an_idle_upstream(router_with, upstream):
    upstream.script(stream(TEXT, 0.4, TEXT, STOP))
    with router_with(**{"stream-idle-timeout": 0.3}).stream("Hi") as chunks:
        next(chunks)
        time.sleep(0.5)
        assert list(chunks)[-1].reply.text == "AA"


def test_stream_deadlines_do_not_bind_a_whole_reply(make_router, upstream):
    upstream.script(answer("OK", pause=0.2))
    limits = {"first-token-timeout": "10ms", "stream-idle-timeout": "10ms"}
    assert make_router({"a": integration(upstream)}, execution=limits).chat("Hi").attempts == 1


def test_only_the_target_that_used_up_the_deadline_is_blamed(make_router, upstreams, ask):
    a, b = upstreams(2)
    a.always(hang)
    limits = {"timeout": "400ms", "failure-threshold": 1}
    router = make_router({"a": integration(a), "b": integration(b)}, execution=limits)
    with pytest.raises(ModelTimeoutError):
        ask(router, timeout=0.05)
    assert router.explain("Hi").excluded == {}  # The caller's haste is not the target's fault.
    with pytest.raises(ModelTimeoutError):
        ask(router)
    assert (router.explain("Hi").excluded, b.chats) == ({"a/m": "cooldown"}, [])


def test_a_backoff_past_the_deadline_is_not_waited_for(make_router, upstreams):
    a, b = upstreams(2)
    a.always(failure(500))
    limits = {"retry-delay": "10m", "timeout": "1m"}
    router = make_router({"a": integration(a), "b": integration(b)}, execution=limits)
    assert (router.chat("Hi").target, len(a.chats)) == ("b/m", 1)


MEBIBYTE = b"x" * 2**20


def test_an_endless_line_is_refused(router_with, upstream):
    upstream.script(stream(b"data: ", then=repeat(MEBIBYTE, every=0)))
    with pytest.raises(ResponseTooLargeError, match="limit of 16 MiB"):
        drain(router_with())


def test_an_endless_body_is_refused(router_with, upstream):
    upstream.script(stream(then=repeat(MEBIBYTE, every=0), content_type="application/json"))
    with pytest.raises(ResponseTooLargeError, match="134,217,728 bytes"):
        router_with().chat("Hi")


def test_an_endless_stream_is_refused(router_with, upstream):
    upstream.script(stream(then=repeat(delta(content="x" * 1000), every=0)))
    with pytest.raises(ResponseTooLargeError, match="max-response-bytes") as caught:
        drain(router_with(**{"max-response-bytes": 2**21}))
    assert caught.value.partial.text


def test_an_endless_error_body_is_cut_short(router_with, upstream):
    def endless_500(exchange):
        exchange.send_head(500, {"transfer-encoding": "chunked"})
        repeat(MEBIBYTE, every=0)(exchange)

    upstream.script(endless_500)
    with pytest.raises(Exception, match="HTTP 500") as caught:
        router_with().chat("Hi")
    assert len(str(caught.value)) < 1000


def test_the_connect_timeout_holds_whatever_the_prompts_size(make_router):
    # A listener whose queue is full leaves further connections unanswered.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        address = listener.getsockname()
        entry = integration(**{"base-url": f"http://127.0.0.1:{address[1]}"})
        limits = {"connect-timeout": LIMIT, "max-retries": 0, "timeout": 5}
        with socket.create_connection(address), pytest.raises(ModelConnectionError):
            make_router({"a": entry}, execution=limits).chat("x" * 10**6)


def test_a_name_with_many_silent_addresses_does_not_hold_a_call(make_router, monkeypatch):
    look_up = socket.getaddrinfo
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        address = listener.getsockname()
        router = make_router({"a": integration(**{"base-url": f"http://localhost:{address[1]}"})})
        with socket.create_connection(address):
            found = look_up(*address, type=socket.SOCK_STREAM)
            monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found * 8)
            with pytest.raises(ModelTimeoutError):  # The first call loads the HTTP library.
                router.chat("Hi", timeout=0.01)
            started = time.monotonic()
            with pytest.raises(ModelTimeoutError):
                router.chat("Hi", timeout=LIMIT)
            assert time.monotonic() - started < LIMIT + TOLERANCE


def test_a_connection_that_opens_too_late_is_closed_unused(upstream, monkeypatch):
    look_up = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args: time.sleep(1) or look_up(*args))
    with Router.for_model("m", upstream.url) as router:
        with pytest.raises(ModelTimeoutError):
            router.chat("Hi", timeout=LIMIT)
        assert upstream.connections == 0
        eventually(lambda: upstream.connections and not upstream.sockets)
    assert upstream.requests == []


def test_deadlines_hold_after_the_process_once_ran_out_of_threads(upstream):
    program = """
import contextlib, sys, threading
from llmrix_core import ModelTimeoutError, Router

def refuse(thread, start=threading.Thread.start):
    if thread.name == "llmrix-watchdog":
        threading.Thread.start = start
        raise RuntimeError("can't start new thread")
    start(thread)

threading.Thread.start = refuse
router = Router.for_model("m", sys.argv[1])
with contextlib.suppress(RuntimeError, ModelTimeoutError):
    router.chat("Hi", timeout=0.25)
router.chat("Hi", timeout=0.25)
"""
    run = [sys.executable, "-c", program, upstream.always(hang).url]
    assert (
        "ModelTimeoutError"
        in subprocess.run(run, capture_output=True, text=True, timeout=15).stderr
    )


def test_a_slow_upload_is_not_cut_by_the_connect_timeout(make_router, upstream, monkeypatch):
    receive = Exchange.do_POST
    monkeypatch.setattr(Exchange, "do_POST", lambda self: time.sleep(0.6) or receive(self))
    router = make_router({"a": integration(upstream)}, execution={"connect-timeout": LIMIT})
    assert router.chat("x" * 2 * 10**7).attempts == 1
