"""Chats over `api-mode: responses`, against a scripted upstream."""

import copy

import pytest
from openai.types.responses.response_create_params import ResponseCreateParams
from pydantic import TypeAdapter

from llmrix_core import (
    ConfigurationError,
    ContentPolicyError,
    IncompleteStreamError,
    InvalidRequestError,
    ModelUnavailableError,
    RateLimitError,
    RoutingHints,
    Usage,
)
from tests.configs import assistant, integration, system, tool, user
from tests.core.responses_upstream import (
    called,
    events_of,
    message,
    responds,
    response,
    said,
    sse,
    thought,
)
from tests.upstream import answer, stream, whole

MODEL = {
    "input-modalities": ["vision", "file", "audio", "video"],
    "input-cost-per-million": 2,
    "cached-input-cost-per-million": 1,
    "output-cost-per-million": 10,
}
_REQUEST = TypeAdapter(ResponseCreateParams)


def over_responses(upstream, provider="openai"):
    return integration(upstream, provider=provider, model=MODEL, **{"api-mode": "responses"})


def sent(upstream):
    """The last request, which the SDK's type must take with nothing left over."""
    request = upstream.requests[-1]
    assert request.path == "/v1/responses"
    assert _plain(_REQUEST.validate_python(request.body)) == request.body
    return {name: value for name, value in request.body.items() if name != "stream"}


def _plain(value):
    """Pydantic checks an `Iterable` only as it is read."""
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items()}
    is_list = hasattr(value, "__iter__") and not isinstance(value, str)
    return [_plain(inner) for inner in value] if is_list else value


@pytest.fixture
def router(make_router, upstream):
    return make_router({"a": over_responses(upstream.always(responds(said("Hello there"))))})


def test_an_answer_with_its_usage_and_cost(router, upstream, ask):
    reply = ask(router, [system(), user("Hi"), assistant("Yes?"), user("Well")], max_tokens=50)
    history = [system(), user("Hi"), assistant("Yes?"), user("Well")]
    assert sent(upstream) == {
        "model": "m",
        "input": history,
        "max_output_tokens": 50,
        "store": False,
    }
    assert (reply.text, reply.finish_reason, reply.raw["id"]) == ("Hello there", "stop", "resp_1")
    assert reply.usage == Usage(
        100, 20, cached_tokens=60, cache_write_tokens=10, reasoning_tokens=5
    )
    assert reply.cost_usd == pytest.approx((40 * 2 + 60 * 1 + 20 * 10) / 1e6)


def test_text_arrives_as_it_is_written(router):
    with router.stream("Hi") as chunks:
        assert [chunk.text for chunk in chunks] == ["Hell", "o th", "ere", ""]


def test_parameters_take_this_apis_names_and_the_callers_are_untouched(router, upstream, ask):
    schema = {"name": "city", "schema": {"type": "object"}, "strict": True}
    options = {
        "response_format": {"type": "json_schema", "json_schema": schema},
        "tools": [tool("weather"), {"type": "web_search"}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "reasoning": {"summary": "auto"},
        "stream_options": {"include_usage": True},
    }
    before = copy.deepcopy(options)
    neutral = {"n": 1, "stop": [], "presence_penalty": 0.0}
    ask(
        router,
        reasoning_effort="low",
        verbosity="low",
        logprobs=True,
        store=True,
        **neutral,
        **options,
    )
    assert sent(upstream) == {
        "model": "m",
        "input": [user("Hi")],
        "text": {"format": {"type": "json_schema", **schema}, "verbosity": "low"},
        "tools": [
            {"type": "function", **tool("weather")["function"], "strict": False},
            {"type": "web_search"},
        ],
        "tool_choice": {"type": "function", "name": "weather"},
        "reasoning": {"summary": "auto", "effort": "low"},
        "include": ["message.output_text.logprobs"],
        "store": True,
    }
    assert options == before


def test_allowed_tools_and_json_mode(router, upstream):
    named = [{"type": "function", "function": {"name": "weather"}}]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": named}}
    router.chat(
        "Hi", tools=[tool("weather")], tool_choice=choice, response_format={"type": "json_object"}
    )
    body = sent(upstream)
    assert body["tool_choice"] == {
        "type": "allowed_tools",
        "mode": "auto",
        "tools": [{"type": "function", "name": "weather"}],
    }
    assert body["text"] == {"format": {"type": "json_object"}}


def test_images_and_files(router, upstream):
    image, pdf = (
        "data:image/png;base64,AA==",
        {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AA=="},
    )
    parts = [
        {"type": "text", "text": "Look"},
        {"type": "image_url", "image_url": {"url": image, "detail": "low"}},
        {"type": "image_url", "image_url": image},
        {"type": "file", "file": pdf},
        {"type": "file_url", "file_url": {"url": f"{upstream.root}/a.pdf"}},
    ]
    router.chat([user(parts)])
    assert sent(upstream)["input"][0]["content"] == [
        {"type": "input_text", "text": "Look"},
        {"type": "input_image", "image_url": image, "detail": "low"},
        {"type": "input_image", "image_url": image, "detail": "auto"},
        {"type": "input_file", **pdf},
        {"type": "input_file", "file_url": f"{upstream.root}/a.pdf"},
    ]


@pytest.mark.parametrize("deltas", [True, False])
def test_a_tool_loop_brings_the_reasoning_back(router, upstream, ask, deltas):
    calls = [called("call_1", "weather", '{"city": "Oslo"}'), called("call_2", "weather", "{}")]
    reasoning = thought("First this.", "Then that.", encrypted_content="sealed")
    upstream.script(responds(reasoning, said("Checking"), *calls, deltas=deltas))

    reply = ask(router, tools=[tool("weather")])
    results = [
        {"role": "tool", "tool_call_id": c["id"], "content": "Cold"} for c in reply.tool_calls
    ]
    ask(router, [user("Hi"), reply.message, *results], tools=[tool("weather")])

    assert (reply.reasoning, reply.finish_reason) == ("First this.\n\nThen that.", "tool_calls")
    assert sent(upstream)["input"] == [
        user("Hi"),
        thought(encrypted_content="sealed"),
        assistant("Checking"),
        *({name: value for name, value in call.items() if name != "id"} for call in calls),
        *(
            {"type": "function_call_output", "call_id": c["call_id"], "output": "Cold"}
            for c in calls
        ),
    ]


@pytest.mark.parametrize(("provider", "returned"), [("vllm", True), ("openai", False)])
def test_plain_reasoning_goes_back_where_it_is_taken(
    make_router, upstream, ask, provider, returned
):
    reasoning = thought(content=[{"type": "reasoning_text", "text": "Let me see."}])
    router = make_router(
        {"a": over_responses(upstream.always(responds(reasoning, said("So"))), provider)}
    )
    reply = ask(router)
    foreign = assistant("No") | {"reasoning_details": [{"data": "x", "id": "1", "format": "other"}]}
    ask(router, [user("Hi"), reply.message, foreign])
    assert reply.reasoning == "Let me see."
    assert sent(upstream)["input"][1:] == [reasoning] * returned + [
        assistant("So"),
        assistant("No"),
    ]


def test_refusals_citations_and_logprobs(router, upstream, ask):
    citation = {"start_index": 0, "end_index": 2, "title": "Oslo", "url": f"{upstream.root}/oslo"}
    logprobs = [{"token": "So", "logprob": -0.5, "bytes": [83, 111], "top_logprobs": []}]
    cited = said("So", annotations=[{"type": "url_citation", **citation}], logprobs=logprobs)
    upstream.script(responds(message({"type": "refusal", "refusal": "I cannot."})), responds(cited))
    refused, reply = ask(router), ask(router)
    assert (refused.text, refused.refusal) == ("", "I cannot.")
    assert reply.extras == {"annotations": [{"type": "url_citation", "url_citation": citation}]}
    assert reply.logprobs == {"content": logprobs}


@pytest.mark.parametrize(
    ("reason", "finish"), [("max_output_tokens", "length"), ("content_filter", "content_filter")]
)
@pytest.mark.parametrize("output", [[], [said("Half an")], [called("call_1", "weather", '{"ci')]])
def test_an_incomplete_response(router, upstream, ask, reason, finish, output):
    upstream.script(responds(*output, status="incomplete", incomplete_details={"reason": reason}))
    reply = ask(router)
    assert (reply.finish_reason, reply.usage.output_tokens, reply.attempts) == (finish, 20, 1)


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("server_error", ModelUnavailableError),
        ("rate_limit_exceeded", RateLimitError),
        ("invalid_prompt", InvalidRequestError),
        ("image_too_large", InvalidRequestError),
        ("image_content_policy_violation", ContentPolicyError),
    ],
)
def test_a_failed_response(router, upstream, ask, code, kind):
    error = {"code": code, "message": "No luck with my private question"}
    upstream.always(responds(status="failed", error=error))
    with pytest.raises(kind, match="No luck") as caught:
        ask(router, "my private question")
    assert type(caught.value) is kind
    assert "private" not in str(caught.value)


def test_failover_crosses_between_the_two_apis(make_router, upstreams, ask):
    a, b, c = upstreams(3)
    a.always(responds(status="failed", error={"code": "server_error", "message": "Oops"}))
    b.script(whole({}), whole({}))
    c.always(responds(said("From c")))
    router = make_router({"a": over_responses(a), "b": integration(b), "c": over_responses(c)})
    assert ask(router, session_id="t1").text == "From c"
    assert b.chats[0]["messages"] == sent(c)["input"] == [user("Hi")]


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ([], IncompleteStreamError),
        ([sse("error", code="rate_limit_exceeded", message="Slow down")], RateLimitError),
        ([sse("response.failed", response=response(status="failed"))], ModelUnavailableError),
    ],
)
def test_a_stream_that_breaks_after_its_output_began(router, upstream, ending, kind):
    upstream.always(stream(*list(events_of(response(said("Half"))))[:-1], *ending))
    with pytest.raises(kind) as caught, router.stream("Hi") as chunks:
        list(chunks)
    assert (caught.value.partial.text, len(upstream.requests)) == ("Half", 1)


def test_a_server_that_streams_nothing_but_the_end(router, upstream):
    body = response(said("All at once"))
    for step in (whole(body), stream(sse("response.completed", response=body))):
        upstream.script(step)
        with router.stream("Hi") as chunks:
            assert [chunk.text for chunk in chunks] == ["All at once", ""]


@pytest.mark.parametrize("body", [[], {}, {"output": [1]}, response(status="queued")])
def test_a_reply_that_is_no_answer(router, upstream, ask, body):
    upstream.always(whole(body))
    with pytest.raises(ModelUnavailableError):
        ask(router)


@pytest.mark.parametrize(
    ("content", "options", "reason"),
    [
        ([{"type": "input_audio", "input_audio": {}}], {}, "missing-audio-input"),
        ([{"type": "video_url", "video_url": {}}], {}, "missing-video-input"),
        ("Hi", {"n": 2}, "responses-api-lacks-n"),
        ("Hi", {"stop": ["."]}, "responses-api-lacks-stop"),
    ],
)
def test_what_it_cannot_take_goes_elsewhere(make_router, upstreams, content, options, reason):
    a, b = upstreams(2)
    router = make_router(
        {"a": over_responses(a), "b": integration(b.always(answer("OK")), model=MODEL)}
    )
    assert router.explain([user(content)], **options).excluded == {"a/m": reason}
    assert router.chat([user(content)], **options).target == "b/m"


@pytest.mark.parametrize(
    ("provider", "given"),
    [
        ("vllm", {"stop": ["."], "seed": 1, "logit_bias": {"7": 2}}),
        ("sglang", {"stop": ["."], "frequency_penalty": 1, "presence_penalty": 1}),
    ],
)
def test_an_engine_takes_more_than_openai_does(make_router, upstream, provider, given):
    router = make_router({"a": over_responses(upstream.always(responds(said("OK"))), provider)})
    router.chat("Hi", **given)
    assert given.items() <= upstream.requests[0].body.items()


def test_a_message_of_the_wrong_shape(router, upstream):
    with pytest.raises(InvalidRequestError, match="OpenAI's chat format"):
        router.chat([{"role": "tool", "content": "No id"}])
    assert not upstream.requests


@pytest.mark.parametrize(
    ("provider", "fields", "outcome", "releases"),
    [
        ("openai", {"prompt_cache_key"}, "unsupported", []),
        ("sglang", {"cache_salt", "session_id"}, "requested", ["/close_session"]),
        ("vllm", {"cache_salt", "session_id", "vllm_xargs"}, "released", ["/v1/release_kv_cache"]),
    ],
)
def test_cache_fields_and_releases(make_router, upstream, provider, fields, outcome, releases):
    router = make_router({"a": over_responses(upstream.always(responds(said("OK"))), provider)})
    router.chat("Hi", session_id="t1", hints=RoutingHints(tenant="acme"))
    ended = router.end_session("t1", tenant="acme")
    chat, *others = upstream.requests
    assert chat.body.keys() - {"model", "input", "store"} == fields
    assert ([r.outcome for r in ended], [r.path for r in others]) == ([outcome], releases)


@pytest.mark.parametrize("provider", ["inference-affinity", "local"])
def test_a_release_by_window_needs_chat_completions(make_router, upstream, provider):
    with pytest.raises(ConfigurationError, match=r"integrations\.a.*api-mode.*chat-completions"):
        make_router({"a": over_responses(upstream, provider)})
