"""The OpenTelemetry spans, as the SDK exports them."""

import asyncio
import gc

import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai
from opentelemetry.trace import SpanKind, StatusCode, get_current_span

from llmrix_core import IncompleteStreamError, NoCandidateError, Router, RoutingHints
from tests.configs import config, integration
from tests.observability.telemetry import DETAILED_USAGE, OLD, PRICES, TRIMMED, Traces
from tests.upstream import answer, cut, delta, eventually, failure, hang, stream

HELLO = delta(content="Hello")


@pytest.fixture
def router(make_router, upstream, traces):
    served = integration(upstream, provider="inference-affinity", model=PRICES)
    return make_router({"a": served}, extensions=traces.extensions)


@pytest.fixture
async def async_router(upstream, traces):
    data = config({"a": integration(upstream, provider="inference-affinity")})
    async with Router.from_dict(data, **traces.extensions) as router:
        yield router


def test_spans_hang_under_the_callers(router, traces, ask):
    with traces.tracer.start_as_current_span("caller") as caller:
        reply = ask(router)
        assert get_current_span() is caller

    select, attempt, request, _ = traces.ended
    assert request.parent == caller.get_span_context()
    assert select.parent == attempt.parent == request.context
    assert request.start_time <= select.start_time <= select.end_time <= attempt.start_time
    assert request.attributes == {
        "llm.router.request.id": reply.request_id,
        "llm.router.route": "general",
        "llm.router.operation": "chat",
        "llm.router.candidate": "a/m",
        "llm.router.attempts": 1,
        "llm.router.outcome": "success",
    }


def test_an_attempt_follows_the_genai_conventions(router, upstream, traces, ask):
    upstream.always(answer("OK", usage=DETAILED_USAGE))
    reply = ask(router)

    (attempt,) = traces.named("attempt")
    said = dict(attempt.attributes)
    streamed = upstream.chats[0].get("stream", False)
    assert said.pop(gen_ai.GEN_AI_REQUEST_STREAM, False) == streamed
    assert (said.pop(gen_ai.GEN_AI_RESPONSE_TIME_TO_FIRST_CHUNK, None) is not None) == streamed
    assert attempt.kind is SpanKind.CLIENT
    assert said == {
        gen_ai.GEN_AI_OPERATION_NAME: "chat",
        gen_ai.GEN_AI_PROVIDER_NAME: "inference-affinity",
        gen_ai.GEN_AI_REQUEST_MODEL: "m",
        gen_ai.GEN_AI_RESPONSE_ID: "chat-1",
        gen_ai.GEN_AI_RESPONSE_MODEL: "scripted",
        gen_ai.GEN_AI_RESPONSE_FINISH_REASONS: ("stop",),
        gen_ai.GEN_AI_USAGE_INPUT_TOKENS: 10,
        gen_ai.GEN_AI_USAGE_OUTPUT_TOKENS: 5,
        gen_ai.GEN_AI_USAGE_CACHE_READ_INPUT_TOKENS: 4,
        gen_ai.GEN_AI_USAGE_CACHE_CREATION_INPUT_TOKENS: 3,
        gen_ai.GEN_AI_USAGE_REASONING_OUTPUT_TOKENS: 2,
        "server.address": "127.0.0.1",
        "server.port": int(upstream.root.rpartition(":")[2]),
        "llm.router.candidate": "a/m",
        "llm.router.attempt": 1,
        "llm.router.cost_usd": reply.cost_usd,
        "llm.router.outcome": "success",
    }


def test_a_failover_shows_each_step(make_router, upstreams, traces, ask):
    a, b = upstreams(2)
    a.always(failure(503))
    router = make_router(
        {"a": integration(a), "b": integration(b)},
        execution={"failure-threshold": 2},
        extensions=traces.extensions,
    )
    ask(router)

    assert traces.outcomes() == [
        ("select", "success"),
        ("attempt", "failure"),
        ("attempt", "failure"),
        ("select", "success"),
        ("attempt", "success"),
        ("request", "success"),
    ]
    failed = traces.ended[2]
    assert failed.status.status_code is StatusCode.ERROR
    assert failed.attributes["error.type"] == "ModelUnavailableError"
    assert failed.attributes["http.response.status_code"] == 503
    assert failed.end_time <= traces.ended[3].start_time
    assert [event.name for event in traces.ended[-1].events] == ["llm.router.cooldown"]
    sent = [request.headers["traceparent"] for request in a.requests + b.requests]
    assert [header.split("-")[1:3] for header in sent] == [
        [f"{span.context.trace_id:032x}", f"{span.context.span_id:016x}"]
        for span in traces.named("attempt")
    ]


def test_a_call_with_no_candidate_fails_in_select(router, traces):
    with pytest.raises(NoCandidateError):
        router.chat("Hi", hints=RoutingHints(require={"code"}))
    assert traces.outcomes() == [("select", "failure"), ("request", "failure")]


def test_a_stream_that_is_cut_fails_its_spans(router, upstream, traces):
    upstream.always(stream(HELLO, then=cut))
    with pytest.raises(IncompleteStreamError), router.stream("Hi") as chunks:
        list(chunks)
    assert traces.outcomes()[1:] == [("attempt", "failure"), ("request", "failure")]


def test_an_abandoned_stream_ends_its_spans(router, upstream, traces):
    upstream.always(stream(HELLO, then=hang))
    chunks = router.stream("Hi")
    next(chunks)
    assert traces.outcomes() == [("select", "success")]

    del chunks
    gc.collect()

    eventually(lambda: traces.named("request"))
    assert traces.outcomes()[1:] == [("attempt", "success"), ("request", "success")]


async def test_cancelling_ends_the_spans_without_an_error(async_router, upstream, traces):
    upstream.always(hang)
    task = asyncio.create_task(async_router.achat("Hi"))
    await asyncio.to_thread(eventually, lambda: upstream.chats)
    task.cancel()
    await asyncio.wait([task])

    assert traces.outcomes()[1:] == [("attempt", "cancelled"), ("request", "cancelled")]
    assert {span.status.status_code for span in traces.ended} == {StatusCode.UNSET}


async def test_calls_that_share_a_request_id_keep_their_own_spans(async_router, traces):
    hints = RoutingHints(attributes={"request_id": "same"})

    async def converse(name, windows):
        for window in windows:
            with traces.tracer.start_as_current_span(name):
                await async_router.achat(window, session_id=name, hints=hints)

    await asyncio.gather(converse("trims", [OLD, TRIMMED]), converse("keeps", [OLD, OLD, OLD]))

    names = {span.context.span_id: span.name for span in traces.ended}
    requests = traces.named("request")
    releases = sorted((names[span.parent.span_id], len(span.events)) for span in requests)
    assert releases == [("keeps", 0)] * 3 + [("trims", 0), ("trims", 1)]
    for name in ("select", "attempt"):
        parents = sorted(span.parent.span_id for span in traces.named(name))
        assert parents == sorted(span.context.span_id for span in requests)


def test_releases_are_span_events(router, traces):
    router.chat(OLD, session_id="t1")
    router.chat(TRIMMED, session_id="t1")
    with traces.tracer.start_as_current_span("logout"):
        router.end_session("t1")

    (rewrite,), (end,) = traces.named("request")[1].events, traces.ended[-1].events
    assert rewrite.name == end.name == "llm.router.release"
    assert end.attributes["llm.router.release.reason"] == "end"
    assert rewrite.attributes == {
        "llm.router.candidate": "a/m",
        "llm.router.release.reason": "rewrite",
        "llm.router.release.outcome": "released",
        "llm.router.release.message_index": 1,
        "llm.router.release.blocks": 3,
    }


def test_each_batch_of_embeddings_is_a_child_of_the_caller(make_router, upstream, traces):
    served = integration(upstream, model={"operations": ["embeddings"]})
    router = make_router({"a": served}, extensions=traces.extensions)
    with traces.tracer.start_as_current_span("caller") as caller:
        router.embed(["a", "b", "c"], batch_size=1)

    assert [span.parent for span in traces.named("request")] == [caller.get_span_context()] * 3
    operations = {span.attributes[gen_ai.GEN_AI_OPERATION_NAME] for span in traces.named("attempt")}
    assert operations == {"embeddings"}


def test_baggage_stays_home_and_the_callers_traceparent_wins(router, upstream):
    token = context.attach(baggage.set_baggage("user", "ada"))
    router.chat("Hi")
    context.detach(token)
    router.chat("Hi", extra_headers={"Traceparent": "mine"})

    first, second = (request.headers for request in upstream.requests)
    assert first.keys() & {"traceparent", "baggage"} == {"traceparent"}
    assert second["traceparent"] == "mine"


def test_an_unsampled_trace_tells_the_server_so(make_router, upstream):
    traces = Traces(sampler=ALWAYS_OFF)
    make_router({"a": integration(upstream)}, extensions=traces.extensions).chat("Hi")
    flags = int(upstream.requests[0].headers["traceparent"][-2:], 16)
    assert (flags & 1, traces.ended) == (0, ())


def test_tracing_sleeps_until_a_provider_is_set(run_program, upstream):
    printed = run_program("""
        router.chat("Hi")
        print([name for name in sys.modules if name.startswith(("opentelemetry", "prometheus"))])

        from opentelemetry import trace
        begun_before = router.stream("Hi")
        next(begun_before)
        print("opentelemetry.propagate" in sys.modules)

        from tests.observability.telemetry import Traces
        traces = Traces()
        trace.set_tracer_provider(traces.provider)
        router.chat("Hi")
        begun_before.close()
        print(*(name for name, _ in traces.outcomes()))
    """)
    assert printed == ["[]", "False", "select attempt request"]
    assert ["traceparent" in request.headers for request in upstream.requests] == [0, 0, 1]
