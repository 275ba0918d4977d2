import copy

import pytest

from llmrix_core import Execution, InvalidRequestError, RoutingHints, events
from tests.configs import assistant, integration, system, tool, user
from tests.upstream import answer, failure, tool_call, whole


def test_a_reply_says_what_was_answered_and_by_whom(make_router, upstream, ask):
    upstream.script(answer("Hello there, friend", reasoning="They greet me"))
    prices = {"input-cost-per-million": 2, "output-cost-per-million": 10}
    router = make_router({"a": integration(upstream, model=prices, **{"api-key": "sk-test"})})

    reply = ask(router, "Hi", temperature=0.5, top_k=3, seed=None)

    assert (reply.text, reply.reasoning) == ("Hello there, friend", "They greet me")
    assert (reply.target, reply.attempts, reply.finish_reason) == ("a/m", 1, "stop")
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (10, 5)
    assert reply.usage.cached_tokens is None
    assert reply.cost_usd == pytest.approx(70e-6)
    (request,) = upstream.requests
    assert request.path == "/v1/chat/completions"
    assert request.headers["authorization"] == "Bearer sk-test"
    sent = {key: value for key, value in request.body.items() if not key.startswith("stream")}
    assert sent == {"model": "m", "messages": [user("Hi")], "temperature": 0.5, "top_k": 3}


def test_tool_calls_come_back_whole_and_can_be_sent_again(make_router, upstream, ask):
    calls = [tool_call("weather", {"city": "Paris"}), tool_call("time", {"city": "Rome"}, "call_2")]
    upstream.script(answer(tool_calls=calls))
    router = make_router({"a": integration(upstream)})
    tools = [tool("weather"), tool("time")]

    reply = ask(router, tools=tools, session_id="t1")
    ask(router, [user("Hi"), reply.message], tools=tools, session_id="t1")

    assert reply.tool_calls == calls
    assert upstream.chats[1]["tools"] == tools
    assert upstream.chats[1]["messages"][1] == {
        "role": "assistant",
        "content": None,
        "tool_calls": calls,
    }


def test_calls_share_one_connection(make_router, upstream, ask):
    router = make_router({"a": integration(upstream)})
    for _ in range(5):
        ask(router)
    assert upstream.connections == 1


def test_further_choices_are_alternatives(make_router, upstream):
    choices = [{"message": assistant(text), "finish_reason": "stop"} for text in ("A", "B")]
    upstream.script(whole({"choices": choices}))
    reply = make_router({"a": integration(upstream)}).chat("Hi", n=2)
    assert [reply.text, *(other.text for other in reply.alternatives)] == ["A", "B"]
    assert reply.usage is None
    assert reply.cost_usd is None


def test_a_call_overrides_the_models_parameters(make_router, upstream):
    model = {"parameters": {"temperature": 1, "max_tokens": 9}, "extensions": {"top_k": 4}}
    router = make_router({"a": integration(upstream, model=model)})

    router.chat(
        "Hi", max_completion_tokens=3, extra_body={"route": "x"}, extra_headers={"X-A": "b"}
    )

    (request,) = upstream.requests
    assert request.headers["x-a"] == "b"
    assert request.body == {
        "model": "m",
        "messages": [user("Hi")],
        "temperature": 1,
        "max_completion_tokens": 3,
        "top_k": 4,
        "route": "x",
    }


def test_the_callers_data_is_left_alone(make_router, upstream, ask):
    called = {"role": "assistant", "tool_calls": [tool_call("f", {})], "reasoning": "Hm"}
    request = {"messages": [system(), user("Hi"), called], "extra_body": {"vllm_xargs": {"a": 1}}}
    before = copy.deepcopy(request)
    for provider in ("inference-affinity", "vllm", "openai"):
        router = make_router({"a": integration(upstream, provider=provider)})
        ask(router, **request, session_id="t1")
    assert request == before


@pytest.mark.parametrize(
    ("messages", "options", "cause"),
    [
        ([], {}, "non-empty list"),
        ({"role": "user"}, {}, "non-empty list"),
        ([user("Hi"), "there"], {}, r"messages\[1\] must be a dict"),
        ([{"content": "Hi"}], {}, r"messages\[0\] .* 'role'"),
        ([{"role": "user", "content": 7}], {}, r"messages\[0\]"),
        ([{"role": "user", "content": ["Hi"]}], {}, "list of parts"),
        ("\ud800", {}, "cannot be sent as JSON"),
        ("Hi", {"seed": object()}, "cannot be sent as JSON"),
        ("Hi", {"tools": [len]}, "cannot be sent as JSON"),
        ("Hi", {"route": "generl"}, "Did you mean 'general'"),
        ("Hi", {"stream": True}, "'stream' is set by the method"),
        ("Hi", {"execution": {"timeout": 1}}, "must be Execution"),
        ("Hi", {"extra_body": "xy"}, "must be Mapping"),
        ("Hi", {"timeout": 0}, "timeout must be a positive"),
        ("Hi", {"max_tokens": "9"}, "max_tokens must be a whole number"),
        ("Hi", {"hints": {"tenant": "acme"}}, "must be RoutingHints"),
        ("Hi", {"extra_headers": {"x-a": "b\r\nx-b: c"}}, "one line of ASCII"),
        ("Hi", {"extra_headers": {"Content-Length": "1"}}, "set by the router"),
    ],
)
def test_bad_input_is_named_and_never_sent(make_router, upstream, ask, messages, options, cause):
    router = make_router({"a": integration(upstream, model={"limits": {"max-concurrency": 1}})})
    with pytest.raises(InvalidRequestError, match=cause):
        ask(router, messages, **options)
    assert upstream.requests == []
    assert ask(router).text == "OK"


def test_events_tell_the_calls_story(make_router, upstreams):
    a, b = upstreams(2)
    a.always(failure(500))
    router = make_router(
        {"a": integration(a), "b": integration(b)}, execution={"failure-threshold": 1}
    )
    seen = []
    router.subscribe(seen.append)

    with router.stream("Secret", hints=RoutingHints(attributes={"request_id": "r1"})) as chunks:
        list(chunks)

    assert [(type(event), getattr(event, "target", None)) for event in seen] == [
        (events.RequestStarted, None),
        (events.RouteSelected, "a/m"),
        (events.AttemptStarted, "a/m"),
        (events.AttemptCompleted, "a/m"),
        (events.TargetCooldown, "a/m"),
        (events.RouteSelected, "b/m"),
        (events.AttemptStarted, "b/m"),
        (events.FirstTokenReceived, "b/m"),
        (events.UsageRecorded, "b/m"),
        (events.AttemptCompleted, "b/m"),
        (events.RequestCompleted, "b/m"),
    ]
    assert {event.request_id for event in seen} == {"r1", chunks.reply.request_id} == {"r1"}
    assert (seen[1].reason, seen[5].reason) == ("strategy:priority", "failover")
    assert (seen[3].success, seen[3].error_type) == (False, "ModelUnavailableError")
    assert (seen[-1].success, seen[-1].attempts) == (True, 2)
    assert seen[0].prompt is None


def test_a_listener_that_raises_harms_nothing(make_router, upstream, ask, caplog):
    router = make_router({"a": integration(upstream)})
    seen = []
    unsubscribe = router.subscribe(lambda event: 1 / 0)
    router.subscribe(seen.append)

    assert ask(router).text == "OK"
    assert isinstance(seen[-1], events.RequestCompleted)
    assert "A listener raised on RequestStarted" in caplog.text

    unsubscribe()
    caplog.clear()
    ask(router)
    assert caplog.text == ""


def test_a_calls_execution_changes_only_what_it_sets(make_router, upstream):
    upstream.script(*[failure(500)] * 3)
    router = make_router({"a": integration(upstream)}, execution={"max-retries": 3})
    assert router.chat("Hi", execution=Execution(attempt_timeout=30)).attempts == 4
