"""Each `observability` key, and what never leaves the process by default."""

import logging

import pytest

from llmrix_core import ConfigurationError, RoutingHints
from tests.configs import integration
from tests.observability.telemetry import OLD, PRICES, TRIMMED, exposition, scrape
from tests.upstream import answer, failure

PROMPTS = {"include-prompts": True}


@pytest.fixture
def observed(make_router, upstream, traces):
    def make(settings, **extensions):
        return make_router(
            {"a": integration(upstream, model=PRICES)},
            routes={"general": {"models": ["a/m"]}, "private": {"models": ["a/m"]}},
            observability=settings,
            extensions=traces.extensions | extensions,
        )

    return make


def prompts(traces):
    return [span.attributes.get("llm.router.prompt") for span in traces.named("request")]


@pytest.mark.parametrize(
    ("key", "lost"),
    [
        ("include-prompts", set()),
        ("enabled", {"metrics", "cost metric", "spans", "cost attribute", "header"}),
        ("metrics-enabled", {"metrics", "cost metric"}),
        ("tracing-enabled", {"spans", "cost attribute", "header"}),
        ("context-propagation-enabled", {"header"}),
        ("include-cost", {"cost metric", "cost attribute"}),
    ],
)
def test_a_switch_turns_off_its_own_part(observed, upstream, traces, key, lost):
    router = observed({key: False})
    router.chat("Hi")
    present = {
        "metrics": exposition(router),
        "cost metric": scrape(router, "cost_total"),
        "spans": traces.ended,
        "cost attribute": "cost_usd" in traces.text(),
        "header": "traceparent" in upstream.requests[0].headers,
    }
    assert {name for name, found in present.items() if not found} == lost


@pytest.mark.parametrize(
    ("settings", "reason"), [({}, None), ({"include-routing-reason": True}, "strategy:balanced")]
)
def test_the_routing_reason_is_opt_in(observed, traces, settings, reason):
    observed(settings).chat("Hi")
    assert traces.named("select")[0].attributes.get("llm.router.reason") == reason


def test_hidden_candidates_are_redacted_and_added_up(make_router, upstreams, traces, ask):
    a, b = upstreams(2)
    a.always(failure(500))
    pool = integration(a, b, provider="inference-affinity", model={"name": "zebra"})
    router = make_router(
        {"yak": pool},
        execution={"failure-threshold": 1},
        observability={"include-candidate-id": False},
        extensions=traces.extensions,
    )
    ask(router, OLD, session_id="t1")
    ask(router, TRIMMED, session_id="t1")

    said = exposition(router) + traces.text()
    assert [word for word in ("yak", "zebra", "scripted", "127.0.0.1") if word in said] == []
    assert scrape(router, "cooldowns_total") == {("redacted",): 1}
    assert scrape(router, "available") == {("redacted", "general"): 1}
    assert scrape(router, "first_token_seconds_count").keys() == {("redacted",)}
    assert {span.attributes["llm.router.candidate"] for span in traces.ended} == {"redacted"}


def test_by_default_no_text_key_or_id_gets_out(make_router, upstream, traces, ask, caplog):
    caplog.set_level(logging.DEBUG, "llmrix")
    key, prompt, session = "sk-0123456789abcdef", "my diagnosis is confidential", "ada@example.com"
    upstream.script(failure(500, f"Bearer {key} asked: {prompt}")).always(answer("so is this"))
    served = integration(upstream, provider="inference-affinity", **{"api-key": key})
    router = make_router({"a": served}, extensions=traces.extensions)
    seen = []
    router.subscribe(seen.append)

    with traces.tracer.start_as_current_span("caller"):
        ask(router, prompt, session_id=session, hints=RoutingHints(tenant="acme"))
        router.end_session(session, tenant="acme")

    exported = exposition(router) + traces.text() + caplog.text
    assert "failed on a/m" in caplog.text
    assert "llm.router.release" in exported
    assert [word for word in (session, "acme") if word in exported] == []
    assert [word for word in (key, "diagnosis", "so is") if word in exported + repr(seen)] == []


def test_prompts_are_cut_and_kept_to_their_routes(observed, traces):
    router = observed(PROMPTS | {"prompt-max-chars": 5, "prompt-routes": ["general"]})
    router.chat("Hello there")
    router.chat("Hello there", route="private")
    assert prompts(traces) == ["Hello", None]


def test_turning_observability_off_takes_prompts_out_of_events(observed):
    router, seen = observed(PROMPTS | {"enabled": False}), []
    router.subscribe(seen.append)
    router.chat("Hi")
    assert seen[0].prompt is None


def test_the_sanitiser_sees_the_prompt_before_the_cut(observed, upstream, traces):
    router = observed(
        PROMPTS | {"prompt-max-chars": 8},
        prompt_sanitiser=lambda text: text.replace("4111-1111", "#"),
    )
    seen = []
    router.subscribe(seen.append)
    router.chat("Card 4111-1111 is mine")

    assert prompts(traces) == [seen[0].prompt] == ["Card # i"]
    assert upstream.chats[0]["messages"][0]["content"] == "Card 4111-1111 is mine"


@pytest.mark.parametrize("sanitiser", [int, lambda text: None])
def test_a_broken_sanitiser_shows_nothing(observed, traces, caplog, sanitiser):
    assert observed(PROMPTS, prompt_sanitiser=sanitiser).chat("Secret").text == "OK"
    assert prompts(traces) == [None]
    assert "sanitiser failed" in caplog.text
    assert "Secret" not in caplog.text


def test_a_misspelt_prompt_route_is_refused(observed):
    with pytest.raises(ConfigurationError, match=r"prompt-routes: .*Did you mean 'general'"):
        observed(PROMPTS | {"prompt-routes": ["genral"]})
