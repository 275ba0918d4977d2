"""Each vendor's departures from OpenAI's format. A scripted upstream stands in for the service."""

import base64
import json

import pytest

import llmrix_core as llmrix
from llmrix_core import Provider, Router, RoutingHints
from tests.configs import assistant, integration, tool, user

TOOLS = [tool("f"), tool("g")]
NAMED = {"type": "function", "function": {"name": "g"}}
DETAILS = [{"type": "reasoning.encrypted", "data": "abc"}]


@pytest.fixture
def sent(make_router, upstream):
    def chat(provider, messages="Hi", **options):
        make_router({"a": integration(upstream, provider=provider)}).chat(messages, **options)
        return upstream.chats[-1]

    return chat


@pytest.mark.parametrize("given", ["max_tokens", "max_completion_tokens"])
def test_the_token_limit_goes_by_each_providers_name(sent, given):
    def name_for(provider):
        ((name, limit),) = (i for i in sent(provider, **{given: 7}).items() if "max" in i[0])
        return name, limit

    assert name_for("openai") == ("max_completion_tokens", 7)
    assert name_for("openrouter") == ("max_tokens", 7)
    assert name_for("ollama") == name_for("deepseek") == name_for("llamacpp") == ("max_tokens", 7)
    assert name_for("openai-compatible") == (given, 7)


@pytest.mark.parametrize(
    ("provider", "fields"),
    [
        ("openai", {}),
        ("deepseek", {"reasoning_content": "Hm"}),
        ("sglang", {"reasoning_content": "Hm"}),
        ("vllm", {"reasoning_content": "Hm"}),
        ("ollama", {"reasoning": "Hm"}),
        ("openrouter", {"reasoning": "Hm", "reasoning_details": DETAILS}),
    ],
)
@pytest.mark.parametrize("given", ["reasoning", "reasoning_content"])
def test_reasoning_is_sent_back_under_the_targets_name(sent, provider, fields, given):
    said = {"role": "assistant", "content": "A"}
    history = [user("Hi"), said | {given: "Hm", "reasoning_details": DETAILS}, user("More")]
    assert sent(provider, history, session_id="t1")["messages"][1] == said | fields


def test_deepseek_can_take_over_a_tool_loop_that_has_no_reasoning(sent):
    history = [user("Hi"), assistant("A"), user("So"), assistant("B") | {"reasoning": "Hm"}]

    def reasoning(**options):
        messages = sent("deepseek", history, **options)["messages"]
        return [message.get("reasoning_content") for message in messages]

    assert reasoning(tools=TOOLS) == [None, " ", None, "Hm"]
    assert reasoning() == reasoning(tools=TOOLS, tool_choice=NAMED) == [None, None, None, "Hm"]
    assert history[1] == assistant("A")


@pytest.mark.parametrize(
    ("provider", "model", "effort", "fields"),
    [
        ("openai", "gpt-5-mini", "low", {"max_completion_tokens": 7}),
        ("openai-compatible", "gpt-5.2", None, {"max_completion_tokens": 7}),
        ("openai-compatible", "o3", None, {"max_completion_tokens": 7}),
        ("openai", "gpt-5.2", "none", {"max_completion_tokens": 7, "temperature": 0}),
        ("openai", "gpt-5-chat-latest", None, {"max_completion_tokens": 7, "temperature": 0}),
        ("openai-compatible", "gpt-4o", None, {"max_tokens": 7, "temperature": 0}),
        ("vllm", "o1-distilled", None, {"max_tokens": 7, "temperature": 0}),
    ],
)
def test_openais_reasoning_models_get_only_what_they_take(
    upstream, provider, model, effort, fields
):
    router = Router.for_model(model, upstream.url, provider=provider)
    router.chat("Hi", temperature=0, max_tokens=7, reasoning_effort=effort)
    (body,) = upstream.chats
    assert {k: body[k] for k in body.keys() - {"model", "messages", "reasoning_effort"}} == fields


def test_a_forced_tool_is_adapted(sent):
    deepseek = sent("deepseek", tools=TOOLS, tool_choice=NAMED)
    assert (deepseek["tool_choice"], deepseek["thinking"]) == (NAMED, {"type": "disabled"})
    assert "thinking" not in sent("deepseek", tools=TOOLS, tool_choice="auto")
    llamacpp = sent("llama.cpp", tools=TOOLS, tool_choice=NAMED, session_id="t1")
    assert (llamacpp["tool_choice"], llamacpp["tools"]) == ("required", [tool("g")])
    assert sent("ollama", tools=TOOLS, tool_choice="none").keys() == {"model", "messages"}


@pytest.mark.parametrize(
    ("provider", "options"), [("ollama", {}), ("deepseek", {"thinking": {"type": "enabled"}})]
)
def test_a_target_that_cannot_force_a_tool_is_skipped(make_router, upstreams, provider, options):
    a, b = upstreams(2)
    router = make_router({"a": integration(a, provider=provider), "b": integration(b)})
    request = {"tools": TOOLS, "tool_choice": "required", **options}
    assert router.explain("Hi", **request).excluded == {"a/m": "forced-tool-choice-unsupported"}
    assert router.chat("Hi", **request).target == "b/m"


def test_openrouter_is_told_the_app_and_to_honour_the_format(make_router, upstream):
    app = {"site-url": "https://app.example", "app-name": "Café"}
    router = make_router({"a": integration(upstream, provider="openrouter", **app)})
    router.chat("Hi", response_format={"type": "json_object"}, provider={"sort": "price"})
    (request,) = upstream.requests
    assert (request.headers["http-referer"], request.headers["x-title"]) == (
        "https://app.example",
        "Caf%C3%A9",
    )
    assert request.body["provider"] == {"require_parameters": True, "sort": "price"}


@pytest.mark.parametrize(
    ("provider", "given", "path"),
    [
        ("vllm", "", "/v1/chat/completions"),
        ("vllm", "/v1/", "/v1/chat/completions"),
        ("vllm", "/team", "/team/v1/chat/completions"),
        ("openrouter", "/", "/api/v1/chat/completions"),
        ("openai-compatible", "/v1beta/openai/", "/v1beta/openai/chat/completions"),
        (
            "openai-compatible",
            "/deployments/d?api-version=1",
            "/deployments/d/chat/completions?api-version=1",
        ),
        ("openai-compatible", "/chat/completions", "/chat/completions"),
    ],
)
def test_base_urls(either, upstream, provider, given, path):
    either(Router.for_model("m", upstream.root + given, provider=provider)).chat("Hi")
    assert upstream.requests[0].path == path


def test_a_vendors_key_goes_only_to_the_vendors_url(upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-vendor")
    monkeypatch.setenv("OPENAI_API_BASE", upstream.url)
    Router.for_model("m").chat("Hi")
    Router.for_model("m", upstream.url).chat("Hi")
    assert [r.headers.get("authorization") for r in upstream.requests] == ["Bearer sk-vendor", None]


def test_a_model_with_neither_url_nor_key_is_refused(monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_API_BASE", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(llmrix.ConfigurationError, match=r"base_url=.*OPENAI_API_KEY"):
        Router.for_model("m")


def test_a_users_own_provider_and_authenticator(make_router, upstream):
    acme = Provider(name="Acme", base_url=upstream.url, adapt=lambda body: body.update(tier="gold"))

    def sign(request):
        return {"X-Signature": f"{request.options['region']}:{request.api_key}:{len(request.body)}"}

    entry = integration(
        provider="acme", authenticator="signed", options={"region": "eu"}, **{"api-key": "k"}
    )
    extensions = {"providers": [acme], "authenticators": {"signed": sign}}
    make_router({"a": entry}, extensions=extensions).chat("Hi")

    (request,) = upstream.requests
    assert request.body["tier"] == "gold"
    assert request.headers["x-signature"] == f"eu:k:{request.headers['content-length']}"
    assert "authorization" not in request.headers


def test_an_authenticator_that_raises_fails_over(make_router, upstreams):
    a, b = upstreams(2)
    extensions = {"authenticators": {"broken": lambda request: 1 / 0}}
    router = make_router(
        {"a": integration(a, authenticator="broken"), "b": integration(b)}, extensions=extensions
    )
    assert (router.chat("Hi").target, a.requests) == ("b/m", [])


def test_custom_headers_and_key_headers(make_router, upstream):
    settings = {
        "api-key": "k",
        "authenticator": "api-key",
        "headers": {"X-Team": "red", "X-Env": "prod"},
    }
    make_router({"a": integration(upstream, **settings)}).chat(
        "Hi", extra_headers={"x-TEAM": "blue"}
    )
    headers = upstream.requests[0].headers
    assert [headers.get(name) for name in ("api-key", "x-team", "x-env", "authorization")] == [
        "k",
        "blue",
        "prod",
        None,
    ]


def test_hints_are_forwarded_only_when_asked(make_router, upstream):
    hints = RoutingHints(
        require={"streaming"}, tenant="acme", attributes={"auth_principal": "ada", "team": "red"}
    )
    for forward in (False, True):
        make_router({"a": integration(upstream, **{"forward-routing-hints": forward})}).chat(
            "Hi", hints=hints
        )
    silent, header = (
        request.headers.get("x-llmrix-routing-hints") for request in upstream.requests
    )
    document = json.loads(base64.urlsafe_b64decode(header + "=="))
    assert (silent, document["requirements"], document["attributes"]) == (
        None,
        ["CHAT_STREAMING"],
        {"team": "red"},
    )
