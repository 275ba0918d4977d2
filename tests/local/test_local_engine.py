import asyncio
import logging
import os
import subprocess
import sys

import httpx
import pytest

from llmrix_core.errors import ConfigurationError, MissingExtraError
from llmrix_core.local import LocalEngine

from .client import CHAT, EMBEDDER, RERANKER, Client, cached, chat_body, model_held, user

HI = [user("Hi")]
POSTS = ["/v1/chat/completions", "/v1/embeddings", "/v1/rerank"]
POSTS += ["/release_kv_cache", "/v1/release_kv_cache"]


def run(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_models_are_listed(client):
    models = client.http.get("/v1/models").json()["data"]
    lengths = {model["id"]: model["max_model_len"] for model in models}
    assert lengths == {CHAT: 8192, EMBEDDER: 256, RERANKER: 512}
    assert {model["owned_by"] for model in models} == {"llmrix"}


def test_every_route_needs_the_key(start):
    http = start(api_key="right").http
    for path in ["/v1/models", *POSTS]:
        for header in ("", "Bearer wrong", "Basic right", "Bearer é".encode()):
            method = "POST" if path in POSTS else "GET"
            assert http.request(method, path, headers={"Authorization": header}).status_code == 401
    assert [http.post(path, content="{").status_code for path in POSTS] == [400] * 5
    assert (http.get("/v1/other").status_code, http.get(POSTS[0]).status_code) == (404, 405)
    assert LocalEngine().api_key != LocalEngine().api_key


def test_stop_looks_like_a_dead_replica(client, caplog):
    client.chat(HI)
    with model_held() as (entered, _), client.open_stream(HI) as response:
        assert entered.wait(60)
        client.engine.stop()
        with pytest.raises(httpx.TransportError):
            response.read()
    with pytest.raises(httpx.ConnectError):
        client.chat(HI)
    client.engine.stop()
    assert client.engine.cache_bytes == 0
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_stopped_engine_returns_at_its_url_with_a_cold_cache(client):
    client.chat(HI)
    client.engine.stop()
    client.engine.start()
    assert cached(client.chat(HI)) == 0


def test_it_starts_inside_a_running_loop():
    async def cell():
        with LocalEngine() as engine, Client(engine).http as http:
            return http.get("/v1/models").json()["data"]

    assert asyncio.run(cell()) == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_neither_stops_the_engine_nor_keeps_it_listening():
    run("""
import os, socket, warnings
from llmrix_core.local import LocalEngine
warnings.simplefilter("ignore")
engine = LocalEngine().start()
address = ("127.0.0.1", int(engine.url.split(":")[2][:-3]))
parent, child = socket.socketpair()
if not os.fork():
    parent.close()
    engine.stop()
    child.send(b".")
    child.recv(1)
    raise SystemExit
parent.recv(1)
connection = socket.create_connection(address)
connection.send(b"GET / HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n")
assert b"401" in connection.recv(999)
engine.stop()
assert socket.socket().connect_ex(address)
parent.close()
assert os.wait()[1] == 0
""")


def test_importing_and_starting_are_cheap():
    run("""
import sys
from llmrix_core.local import DEFAULT_CHAT_MODEL, LocalEngine
assert not {"torch", "transformers", "starlette", "uvicorn"} & set(sys.modules)
LocalEngine(chat=[DEFAULT_CHAT_MODEL]).start()
assert not {"torch", "transformers"} & set(sys.modules)
""")


def test_a_process_exits_quietly_in_the_middle_of_a_generation(client):
    client.chat(HI)  # so that the child has no download to show
    body = chat_body([user("Write a very long story.")], max_tokens=4000, stream=True)
    run(f"""
import httpx
from llmrix_core.local import LocalEngine
engine = LocalEngine(chat=[{CHAT!r}], api_key="k").start()
http = httpx.Client(headers={{"Authorization": "Bearer k"}}, timeout=300, trust_env=False)
request = http.build_request("POST", engine.url + "/chat/completions", json={body!r})
lines = http.send(request, stream=True).iter_lines()
assert "content" in [next(lines) for _ in range(3)][-1]
""")


def test_a_missing_extra_is_named_at_start(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(MissingExtraError, match=r"torch.*\[local\]"):
        LocalEngine().start()


@pytest.mark.parametrize(
    ("models", "words"),
    [({"chat": [EMBEDDER]}, "no chat template"), ({"rerank": [EMBEDDER]}, "no weights")],
)
def test_a_model_of_the_wrong_kind_is_refused(models, words):
    with pytest.raises(ConfigurationError, match=words):
        LocalEngine(**models).load()


def test_a_model_that_cannot_load_fails_its_requests_only(start, tmp_path):
    client = start(chat=[str(tmp_path), CHAT])
    response = client.http.post("/v1/chat/completions", json=chat_body(HI, model=str(tmp_path)))
    assert response.status_code == 500
    assert "config.json was not found" in response.json()["error"]["message"]
    assert client.chat(HI)["usage"]["completion_tokens"] == 1


def test_misuse_is_explained():
    with pytest.raises(ConfigurationError, match="takes a list"):
        LocalEngine(chat=CHAT)
    with pytest.raises(ConfigurationError, match=r"start\(\)"):
        _ = LocalEngine().url
