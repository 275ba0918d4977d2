"""`llmrix serve` as a process: starting, sharing Redis, losing clients and stopping."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from typer.testing import CliRunner

from llmrix_core.cli import app
from tests.config.samples import JAVA
from tests.configs import assistant, config, integration, user
from tests.redis_server import RedisServer
from tests.server.gateway import HI, Gateway, events
from tests.upstream import DONE, ROLE, STOP, answer, delta, end, eventually, hang, stream

HTTP = {"auth": {"bootstrap-key": "root-key"}}
ONE = {"requests-per-minute": 1}


@pytest.mark.parametrize("phase", ["whole", "before output", "midway"])
def test_a_client_that_goes_away_cancels_its_call(gateway, a, phase):
    gone = threading.Event()

    def wait(exchange):
        hang(exchange)
        gone.set()

    a.script(stream(ROLE, delta(content="First"), then=wait) if phase == "midway" else wait)
    body = json.dumps({"messages": HI, "stream": phase != "whole"})
    head = f"authorization: Bearer root-key\r\nhost: x\r\ncontent-length: {len(body)}"
    with socket.create_connection(("127.0.0.1", gateway.port), 20) as client:
        client.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
        eventually(lambda: a.requests)
        if phase == "midway":
            assert client.recv(12) == b"HTTP/1.1 200"
        assert not gone.is_set()
    assert gone.wait(20)
    idle = 'llm_router_in_flight{candidate="one/m",route="general"} 0.0'
    eventually(lambda: idle in gateway.get("/metrics").text)
    assert len(a.requests) == 1
    assert "Traceback" not in gateway.log


def test_sigterm_lets_answers_finish_until_the_drain_timeout(upstream):
    may_finish = threading.Event()

    def finish(exchange):
        may_finish.wait(30)
        exchange.send_chunk(delta(content=" and last") + STOP + DONE)
        end(exchange)

    upstream.script(
        stream(delta(content="First"), then=finish), hang, stream(delta(content="x"), 60)
    )
    settings = config({"a": integration(upstream)}, http=HTTP | {"drain-timeout": 2})
    with Gateway(settings) as gateway, ThreadPoolExecutor() as pool:
        chunks = gateway.sdk().chat.completions.create(model="general", messages=HI, stream=True)
        endless = pool.submit(gateway.chat)
        eventually(lambda: len(upstream.requests) == 2)
        endless_stream = pool.submit(gateway.chat, stream=True)
        eventually(lambda: len(upstream.requests) == 3)
        gateway.process.terminate()
        eventually(lambda: not gateway.is_listening())
        may_finish.set()
        assert "".join(c.choices[0].delta.content or "" for c in chunks) == "First and last"
        assert gateway.process.wait(30) == 0
        assert endless.result().json()["error"]["code"] == "shutting_down"
        assert events(endless_stream.result())[-1]["error"]["code"] == "shutting_down"


def test_two_gateways_on_one_redis_share_quotas_and_pins(upstreams):
    home, away = upstreams(2)
    with RedisServer() as redis:
        settings = config(
            {"gpu": integration(home, away, provider="vllm")},
            "balanced",
            route={"quota": {"requests-per-minute": 6}},
            state={"mode": "redis", "redis": {"uri": redis.uri}},
            http=HTTP,
        )
        with Gateway(settings) as one, Gateway(settings, "--workers", "2") as other:
            # Hashing alone would agree too, so the session is forced off its natural replica.
            body = {"messages": HI, "session_id": "s"}
            if one.post("/v1/explain", body).json()["selected"] == "gpu/m#2":
                home, away = away, home
            home.always(lambda exchange: exchange.send_whole({}, 404))
            messages = [user("Hi")]
            for gateway in (one, other) * 3:
                assert gateway.chat(messages=messages, session_id="s").status_code == 200
                messages += [assistant("OK"), user("More")]
                home.always(answer("OK"))
            assert (len(home.chats), len(away.chats)) == (1, 6)
            assert one.chat().status_code == other.chat().status_code == 429
            other.post("/v1/sessions/end", {"session_id": "s"})
            assert away.releases == [{"session_id": away.chats[0]["session_id"]}]
            assert 'worker="' in other.get("/metrics").text
    assert other.process.returncode == 0


def test_a_file_for_the_java_router_serves_on_loopback_alone(upstream):
    written = JAVA.replace("https://router.example/api/v1", upstream.url)
    assert upstream.url in written
    with Gateway(written) as gateway:
        reply = gateway.sdk("gateway-key").chat.completions.create(model="support", messages=HI)
        sockets = psutil.Process(gateway.process.pid).net_connections()
    assert reply.choices[0].message.content == "OK"
    assert [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN] == ["127.0.0.1"]
    assert "x-llmrix-routing-hints" in upstream.requests[0].headers


@pytest.mark.parametrize(
    ("route", "model", "named"),
    [
        ({"quota": ONE}, None, "routes.general.quota"),
        ({"tenant-quota": ONE}, None, "routes.general.tenant-quota"),
        ({"strategy": "bandit"}, None, "routes.general.strategy: bandit"),
        (None, {"limits": {"max-concurrency": 1}}, "integrations.a.models[0].limits"),
    ],
)
def test_workers_that_would_each_count_alone_are_refused(tmp_path, upstream, route, model, named):
    settings = config({"a": integration(upstream, model=model)}, route=route, http=HTTP)
    (path := tmp_path / "llmrix.json").write_text(json.dumps(settings))
    result = CliRunner().invoke(app, ["serve", str(path), "--port", "0", "--workers", "2"])
    assert result.exit_code == 1
    assert f"{named} is set" in result.output


def test_a_port_that_is_taken_is_one_clear_error(gateway, upstream):
    second = Gateway(config({"a": integration(upstream)}, http=HTTP), "--port", str(gateway.port))
    try:
        assert second.process.wait(90) == 1
        assert "choose another --host or --port" in second.log
    finally:
        second.__exit__()
