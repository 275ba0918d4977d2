"""Which targets may serve a request, and the reason that `explain` gives for each that may not."""

import pytest

import llmrix_core as llmrix
from llmrix_core import RoutingHints
from tests.configs import integration, tool
from tests.upstream import failure

EVERYTHING = {
    "input-modalities": ["vision", "video", "audio", "file"],
    "traits": ["code"],
    "input-cost-per-million": 0,
    "output-cost-per-million": 0,
}
TOOLS_ONLY, STREAMING_ONLY = {"features": ["tools"]}, {"features": ["streaming"]}
PRICED = {"input-cost-per-million": 1, "output-cost-per-million": 1}


def part(kind):
    return [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "What?"},
                {"type": kind, kind: {"url": "A" * 100_000}},
            ],
        }
    ]


def hints(**fields):
    return {"hints": RoutingHints(**fields)}


@pytest.mark.parametrize(
    ("model", "messages", "options", "reason"),
    [
        ({"operations": ["embeddings"]}, "Hi", {}, "missing-chat-capability"),
        (STREAMING_ONLY, "Hi", {"tools": [tool("f")]}, "missing-tools-feature"),
        (
            TOOLS_ONLY,
            "Hi",
            {"response_format": {"type": "json_object"}},
            "missing-structured-output-feature",
        ),
        (TOOLS_ONLY, "Hi", {"prompt_cache_key": "k"}, "missing-prompt-cache-capability"),
        (
            {"metadata": {"prompt-cache-retention": "in_memory"}},
            "Hi",
            {"prompt_cache_retention": "24h"},
            "prompt-cache-retention-mismatch",
        ),
        ({}, "Hi", hints(allowed_models={"B/m"}), "not-allowed"),
        ({}, "Hi", hints(denied_models="a/m"), "denied"),
        ({}, part("image_url"), {}, "missing-vision-input"),
        ({}, part("video_url"), {}, "missing-video-input"),
        ({}, part("input_audio"), {}, "missing-audio-input"),
        ({}, part("file"), {}, "missing-file-input"),
        ({}, "Hi", hints(require={"code"}), "missing-requirement"),
        ({}, "Hi", hints(require={"AUDIO_INPUT", "CHAT_STREAMING"}), "missing-requirement"),
        ({"max-input-tokens": 10}, "x" * 41, {}, "context-window"),
        ({"max-input-tokens": 10}, "Hi", {"tools": [tool("f")]}, "context-window"),
        ({"max-input-tokens": 10}, "Hi", hints(input_tokens=11), "context-window"),
        ({"limits": {"tokens-per-minute": 10}}, "x" * 41, {}, "tokens-per-minute"),
        ({}, "Hi", hints(max_cost_usd=1), "max-cost"),
        (PRICED, "Hi", hints(max_cost_usd=512e-6), "max-cost"),
    ],
    ids=lambda value: value if isinstance(value, str) and "-" in value else "",
)
def test_a_target_that_does_not_fit_is_left_out(
    make_router, upstreams, model, messages, options, reason
):
    a, b = upstreams(2)
    router = make_router({"a": integration(a, model=model), "b": integration(b, model=EVERYTHING)})

    explanation = router.explain(messages, **options)

    assert (explanation.selected, explanation.eligible) == ("b/m", ["b/m"])
    assert explanation.excluded == {"a/m": reason}
    assert (router.chat(messages, **options).target, a.requests) == ("b/m", [])


def test_what_just_fits_is_let_in(make_router, upstream):
    model = PRICED | {
        "max-input-tokens": 300,
        "input-modalities": ["vision"],
        "features": ["tools"],
    }
    router = make_router({"a": integration(upstream, provider="openai", model=model)})
    assert router.chat("x" * 1200).text == "OK"
    assert router.chat(part("image_url")).text == "OK"  # Its base64 is not counted as text.
    assert router.chat("Hi", max_tokens=9, **hints(max_cost_usd=10e-6)).text == "OK"
    # The cache field that the router adds by itself needs no feature.
    assert router.chat("Hi", session_id="t1").text == "OK"
    assert "prompt_cache_key" in upstream.chats[-1]


def test_a_stream_needs_the_streaming_feature(make_router, upstream):
    router = make_router({"a": integration(upstream, model=TOOLS_ONLY)})
    assert router.explain("Hi", stream=True).excluded == {"a/m": "missing-streaming-feature"}
    with pytest.raises(llmrix.NoCandidateError), router.stream("Hi"):
        pass


def test_a_slow_target_is_left_out_once_it_is_measured(make_router, upstream):
    router = make_router({"a": integration(upstream)})
    assert router.chat("Hi", **hints(max_latency_ms=0)).text == "OK"
    assert router.explain("Hi", **hints(max_latency_ms=0)).excluded == {"a/m": "max-latency"}
    assert router.explain("Hi", **hints(max_latency_ms=60_000)).excluded == {}


def test_no_candidate_lists_every_reason(make_router, upstreams):
    a, b = upstreams(2)
    router = make_router({"a": integration(a, model=STREAMING_ONLY), "b": integration(b)})
    with pytest.raises(
        llmrix.NoCandidateError, match="a/m: missing-tools-feature; b/m: denied"
    ) as caught:
        router.chat("Hi", tools=[tool("f")], **hints(denied_models={"b/m"}))
    assert caught.value.excluded == {"a/m": "missing-tools-feature", "b/m": "denied"}


def test_a_prompt_too_long_for_all_is_a_context_window_error(make_router, upstream):
    router = make_router({"a": integration(upstream, model={"max-input-tokens": 1})})
    with pytest.raises(llmrix.ContextWindowError) as caught:
        router.chat("Hello there")
    assert isinstance(caught.value, llmrix.NoCandidateError)


@pytest.mark.parametrize("strategy", ["round-robin", "balanced"])
def test_explain_changes_no_state(make_router, upstreams, strategy):
    limited = {"limits": {"requests-per-minute": 1, "max-concurrency": 1}}
    route = {"quota": {"requests-per-minute": 2}}
    router = make_router({"gpu": integration(*upstreams(3), model=limited)}, strategy, route=route)
    seen = []
    router.subscribe(seen.append)

    explanations = [router.explain("Hi", session_id="t1") for _ in range(5)]

    assert (explanations, seen) == (explanations[:1] * 5, [])
    first = router.chat("Hi", session_id="t1").target
    assert first == explanations[0].selected
    assert router.explain("Hi").excluded == {first: "requests-per-minute"}
    router.chat("Hi")
    explanation = router.explain("Hi")
    assert explanation.selected is None
    assert "quota-requests-per-minute" in explanation.excluded.values()


def test_explain_leaves_the_probe_to_a_real_call(make_router, upstreams):
    a, b = upstreams(2)
    a.script(failure(500))
    limits = {"failure-threshold": 1, "cooldown": 0}
    router = make_router({"a": integration(a), "b": integration(b)}, execution=limits)
    router.chat("Hi")
    assert [router.explain("Hi").selected for _ in range(3)] == ["a/m"] * 3


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"require": {"cod"}}, "Did you mean 'code'"),
        ({"max_cost_usd": -1}, "0 or more"),
        ({"max_latency_ms": float("nan")}, "0 or more"),
    ],
)
def test_bad_hints_are_refused(fields, cause):
    with pytest.raises(llmrix.InvalidRequestError, match=cause):
        RoutingHints(**fields)
