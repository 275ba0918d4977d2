"""A caller gets its own tenant, quota and routes, and sets nothing of the router's."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.configs import user
from tests.server.gateway import HI, hints

CHAT = "/v1/chat/completions"


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer root-ke", "Basic root-key", "root-key"])
@pytest.mark.parametrize("path", [CHAT, "/v1/models", "/metrics", "/v1/videos/x", "/v1/nothing"])
def test_every_path_but_health_needs_a_key(gateway, path, header):
    method, headers = "POST" if path == CHAT else "GET", {"authorization": header} if header else {}
    reply = gateway.http.request(method, path, headers=headers)
    assert (reply.status_code, reply.headers["www-authenticate"]) == (401, "Bearer")


def test_anothers_route_looks_like_none(gateway, a):
    hidden, absent = (gateway.chat("bob-key", model=name) for name in ("general", "generas"))
    assert hidden.status_code == absent.status_code == 404
    assert hidden.json()["error"]["message"].endswith("Expected one of: pair")
    assert gateway.get("/v1/models/general", "bob-key").status_code == 404
    assert gateway.post("/v1/embeddings", {"input": "x"}, "bob-key").status_code == 404
    assert gateway.chat("scraper-key").status_code == 404
    assert a.requests == []
    assert gateway.chat("bob-key").json()["model"] == "pair"


@pytest.mark.parametrize(
    "fields",
    [
        *({name: "x"} for name in ("route", "hints", "execution", "timeout", "tenant", "self")),
        *({name: "x"} for name in ("cache_salt", "cache_tenant", "user_id", "extra_key", "rid")),
        *({name: "x"} for name in ("api_base", "api_key", "chat_template", "models", "priority")),
        {"cache_sharing": True},
        {"Cache_Salt": "x"},
        {"extra_headers": {"authorization": "Bearer x"}},
        {"extra_body": {"cache_salt": "x"}},
        {"vllm_xargs": {"llmrix_chain": "x"}},
        {"kv_transfer_params": {"remote_host": "x"}},
        {"session_params": {"id": "x"}},
        {"chat_template_kwargs": {"chat_template": "x"}},
        {"house_style": [{"inner": {"session_id": "x"}}]},
        {"messages": [{**HI[0], "cache_salt": "x"}]},
        {"messages": [user([{"type": "image_url", "image_url": None, "uuid": "x"}])]},
        {"messages": [user([{"type": "image_embeds", "image_embeds": "x"}])]},
    ],
    ids=json.dumps,
)
def test_a_body_steers_neither_the_router_nor_a_cache(gateway, a, fields):
    assert (gateway.chat("acme-key", **fields).status_code, a.requests) == (400, [])


@pytest.mark.parametrize("name", ["route", "batch_size", "extra_headers", "cache_salt"])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("embeddings", {"input": "x"}),
        ("rerank", {"query": "x", "documents": ["y"]}),
        ("audio/speech", {"input": "x"}),
        ("images/generations", {"prompt": "x"}),
        ("videos", {"prompt": "x"}),
    ],
)
def test_nor_does_any_other_body(gateway, a, path, body, name):
    error = gateway.post(f"/v1/{path}", body | {name: 1}).json()["error"]
    assert (error["param"], a.requests) == (name, [])


def test_known_and_configured_fields_pass_and_headers_do_not(gateway, a):
    fields = {"top_k": 3, "chat_template_kwargs": {"enable_thinking": False}, "house_style": 1}
    gateway.chat(headers={"x-session": "s", "openai-organization": "o", "cookie": "c"}, **fields)
    assert a.chats == [{"model": "m", "messages": HI, **fields}]
    assert not {"x-session", "openai-organization", "cookie"} & a.requests[0].headers.keys()


def test_the_key_decides_the_cache_salt(gateway, a):
    for key in ("acme-key", "acme-2-key", "globex-key", "root-key"):
        gateway.chat(key)
    acme, acme_again, globex, root = (chat.get("cache_salt") for chat in a.chats)
    assert acme == acme_again
    assert len({acme, globex, root}) == 3
    assert root is None


def test_hints_dodge_no_quota(gateway):
    def ask(text="Hi", **document):
        fields = {"model": "limited", "messages": [user(text)]}
        return gateway.chat("dodger-key", hints(**document), **fields).status_code

    assert ask("word " * 1000, inputTokens=0) == 429
    assert ask(inputTokens=900) == 429
    claims = ({"auth_quota_key": name, "auth_principal": name} for name in "xyz")
    assert [ask(attributes=claim) for claim in claims] == [200, 200, 429]


@pytest.mark.parametrize(
    "sent",
    [
        hints(tenant="acme"),
        hints(requirements=["FLYING"]),
        hints(allowedModels="one/m"),
        hints(maxCostUsd=-1),
        hints(attributes={"a": 1}),
        hints(attributes={"a": "x" * 9000}),
        {"x-llmrix-routing-hints": "!!"},
        {"x-llmrix-routing-hints": "WzFd"},
    ],
)
def test_unfit_hints_are_refused(gateway, sent):
    assert gateway.chat(headers=sent).status_code == 400


def test_a_url_in_a_prompt_is_passed_on_and_not_fetched(gateway, a, b):
    messages = [user([{"type": "image_url", "image_url": {"url": f"{b.root}/cat.png"}}])]
    gateway.chat(messages=messages)
    assert (a.chats[0]["messages"], b.requests) == (messages, [])


@pytest.mark.parametrize(
    ("content", "status", "complaint"),
    [
        pytest.param(b" " * 2_000_001, 413, "2,000,000 bytes", id="long"),
        pytest.param([b" " * 700_000] * 3, 413, "2,000,000 bytes", id="long and chunked"),
        pytest.param(b"[" * 65 + b"]" * 65, 400, "64 levels", id="deep"),
        pytest.param(b'["\\\\",' * 100_000, 400, "64 levels", id="deep and open"),
        pytest.param(b"[" + b"[]," * 300_000 + b"1]", 413, "250,000 arrays", id="wide"),
        pytest.param(b'{"messages": ', 400, "not valid JSON", id="cut"),
        pytest.param(b'{"model": "\xff"}', 400, "not valid JSON", id="not UTF-8"),
        pytest.param(b"[]", 400, "JSON object", id="a list"),
    ],
)
def test_an_unfit_body_is_refused(gateway, content, status, complaint):
    reply = gateway.post(CHAT, content=iter(content) if isinstance(content, list) else content)
    assert reply.status_code == status
    assert complaint in reply.json()["error"]["message"]


@pytest.mark.parametrize("text", ['\\"[{' * 100, '"[' * 300_000], ids=["escapes", "many"])
def test_brackets_in_a_text_are_no_nesting_and_a_bom_is_no_harm(gateway, a, b, text):
    body = json.dumps({"model": "pair", "messages": [user(text)]})
    assert gateway.post(CHAT, content=body.encode("utf-8-sig")).status_code == 200
    assert (a.chats + b.chats)[0]["messages"] == [user(text)]


_WORDS = "type", "role", "content", "text", "function", "name", "message", "assistant", "lane"
_WORD = st.sampled_from([*_WORDS, "tool_calls", "arguments", "reasoning", "format", "summary_at"])
_VALUE = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2**65) | _WORD,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_WORD, inner, max_size=3),
    max_leaves=6,
)
_NAMES = "model", "stream", "tools", "tool_choice", "chain", "max_tokens", "response_format"


@pytest.mark.parametrize(
    ("path", "body", "names"),
    [
        (CHAT, {"messages": HI, "session_id": "s"}, (*_NAMES, "messages", "stream_options", "n")),
        ("/v1/responses", {"input": "Hi"}, (*_NAMES, "input", "text", "reasoning", "include")),
        ("/v1/embeddings", {"input": "Hi"}, ("input", "encoding_format")),
        ("/v1/rerank", {"query": "q", "documents": ["d"]}, ("query", "documents", "top_n")),
    ],
)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(data=st.data())
def test_no_shape_of_a_field_is_the_gateways_fault(gateway, path, body, names, data):
    reply = gateway.post(path, body | {data.draw(st.sampled_from(names)): data.draw(_VALUE)})
    assert reply.status_code in (200, 400, 404), reply.text
