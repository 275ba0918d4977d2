"""A failure before any output moves the call on. Every test runs sync and async."""

import pickle
import threading
import time

import pytest

import llmrix_core as llmrix
from llmrix_core import RoutingHints, events
from tests.configs import integration
from tests.upstream import (
    DONE,
    PING,
    ROLE,
    answer,
    cut,
    event,
    eventually,
    failure,
    hang,
    repeat,
    reset,
    stream,
    whole,
)

FAULTS = {
    "500": failure(500),
    "503 with a page": whole(b"<html>Bad gateway</html>", 503, {"content-type": "text/html"}),
    "429": failure(429),
    "429 with retry-after": failure(429, headers={"retry-after": "30"}),
    "402": failure(402),
    "no credit": failure(429, type="insufficient_quota"),
    "revoked key": whole({"error": "Unauthorized"}, 401),
    "403": failure(403),
    "unknown model": failure(404),
    "redirect": whole(b"", 307, {"location": "/elsewhere"}),
    "overflow": failure(400, "This model's maximum context length is 4096 tokens"),
    "tools switched off": failure(400, "tool choice requires --enable-auto-tool-choice"),
    "200 with an error": whole({"error": {"message": "overloaded", "code": 503}}),
    "200 without choices": whole({"choices": []}),
    "200 of the wrong shape": whole([1, 2]),
    "200 that is not JSON": whole(b"{oops"),
    "reset": reset,
    "closed": cut,
    "hang": hang,
    "role, then an error": stream(ROLE, event({"error": {"message": "engine died"}})),
    "role, then a hang": stream(ROLE, then=hang),
    "role, then the end": stream(ROLE, DONE),
    "ping, then a cut": stream(PING, then=cut),
    "pings for ever": stream(then=repeat(PING)),
    "endless line": stream(b"data: ", then=repeat(b"x" * 2**20, every=0)),
}


def three(make_router, upstreams, **settings):
    servers = upstreams(3)
    return make_router(
        dict(zip("abc", map(integration, servers), strict=True)), **settings
    ), servers


@pytest.mark.parametrize("fault", FAULTS)
def test_every_call_succeeds_with_one_of_three_targets_failing(make_router, upstreams, ask, fault):
    limits = {"max-response-bytes": 2**21, "failure-threshold": 1}
    if "hang" in fault or "for ever" in fault:
        limits["attempt-timeout"] = "500ms"
    router, (a, b, _) = three(make_router, upstreams, strategy="round-robin", execution=limits)
    a.always(FAULTS[fault])

    replies = [ask(router) for _ in range(6)]

    assert [reply.text for reply in replies] == ["OK"] * 6
    assert {reply.target for reply in replies} == {"b/m", "c/m"}
    assert a.chats
    assert b.chats


def test_a_dead_server_is_passed_over(make_router, upstreams, ask):
    router, (a, *_) = three(make_router, upstreams)
    assert ask(router).target == "a/m"
    a.stop()
    assert ask(router).target == "b/m"


def test_a_blip_is_retried_on_the_same_target(make_router, upstreams, ask):
    router, (a, b, _) = three(make_router, upstreams)
    a.script(failure(502))
    reply = ask(router)
    assert (reply.target, reply.attempts, b.chats) == ("a/m", 2, [])


def test_a_hung_target_is_retried_only_after_the_others(make_router, upstreams, ask):
    router, (a, b, c) = three(make_router, upstreams, execution={"attempt-timeout": "300ms"})
    a.script(hang)
    b.always(failure(403))
    c.always(failure(403))
    order = []
    router.subscribe(lambda e: isinstance(e, events.AttemptStarted) and order.append(e.target))
    assert ask(router).text == "OK"
    assert order == ["a/m", "b/m", "c/m", "a/m"]


def test_the_final_error_lists_every_attempt(make_router, upstreams, ask):
    router, (a, b, c) = three(make_router, upstreams)
    a.always(failure(500, "first broke"))
    b.always(failure(401, "second refused"))
    c.always(failure(503, "third broke"))

    with pytest.raises(llmrix.ModelUnavailableError) as caught:
        ask(router)

    error = pickle.loads(pickle.dumps(caught.value))
    tried = [(attempt.target, attempt.status) for attempt in error.attempts]
    assert tried == [("a/m", 500), ("a/m", 500), ("b/m", 401), ("c/m", 503), ("c/m", 503)]
    assert (error.status, error.target) == (503, "c/m")
    assert all(text in str(error) for text in ("first broke", "second refused", "third broke"))


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (failure(400), llmrix.InvalidRequestError),
        (failure(422), llmrix.InvalidRequestError),
        (failure(400, code="content_filter"), llmrix.ContentPolicyError),
    ],
)
def test_a_malformed_request_visits_one_target_and_cools_none(
    make_router, upstreams, ask, step, kind
):
    router, (a, b, c) = three(make_router, upstreams, execution={"failure-threshold": 1})
    a.script(step)
    with pytest.raises(kind):
        ask(router)
    assert (len(a.chats), b.chats, c.chats) == (1, [], [])
    assert ask(router).target == "a/m"


@pytest.mark.parametrize(
    "body",
    [
        {"error": {"message": "This model's maximum context length is 4096 tokens.", "code": 400}},
        {"error": {"message": "Too long", "code": "context_length_exceeded"}},
        {"error": {"message": "x", "metadata": {"error_type": "context_length_exceeded"}}},
        {"error": {"message": "x", "type": "exceed_context_size_error"}},
        {"error": {"message": "the request exceeds the available context size"}},
        {"error": "the input length exceeds the context length"},
        {"object": "error", "message": "Input exceeds the maximum allowed length", "code": 400},
        {"object": "error", "message": "The input is longer than the model's context length"},
        {"error": {"message": "The prompt is longer than the maximum model length of 8"}},
    ],
)
def test_an_overflow_goes_only_to_targets_that_may_be_larger(make_router, upstreams, body):
    small, replica, smaller, unknown = (u.always(whole(body, 400)) for u in upstreams(4))
    router = make_router(
        {
            "a": integration(small, replica, model={"max-input-tokens": 4096}),
            "b": integration(smaller, model={"max-input-tokens": 2048}),
            "c": integration(unknown),
        },
        execution={"failure-threshold": 1},
    )
    with pytest.raises(llmrix.ContextWindowError):
        router.chat("Hi")
    assert [len(u.chats) for u in (small, replica, smaller, unknown)] == [1, 0, 0, 1]
    assert router.explain("Hi").excluded == {}


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (500, "image input is not supported - hint: provide the mmproj"),
        (500, "input (596 tokens) is too large to process. increase the physical batch size"),
        (404, "No endpoints found that support tool use."),
        (404, "No endpoints found that can handle the requested parameters."),
        (400, "At most 1 image(s) may be provided in one prompt."),
    ],
)
def test_a_servers_limit_is_no_failure_whatever_its_status(make_router, upstreams, status, message):
    router, (a, *_) = three(make_router, upstreams, execution={"failure-threshold": 1})
    a.script(failure(status, message))
    assert [router.chat("Hi").target for _ in range(2)] == ["b/m", "a/m"]


def test_a_target_cools_down_at_the_threshold(make_router, upstreams, ask):
    router, (a, *_) = three(make_router, upstreams, execution={"max-retries": 0})
    a.script(failure(500), failure(500), answer("OK")).always(failure(500))
    for _ in range(10):
        ask(router)
    assert len(a.chats) == 6  # The success in between started the count again.
    assert router.explain("Hi").excluded == {"a/m": "cooldown"}


def test_one_probe_brings_a_target_back(make_router, upstreams, ask):
    limits = {"failure-threshold": 1, "cooldown": "50ms"}
    router, (a, *_) = three(make_router, upstreams, execution=limits)
    may_answer = threading.Event()
    a.script(failure(500), lambda exchange: may_answer.wait(10) and answer("OK")(exchange))
    assert ask(router).target == "b/m"
    eventually(lambda: not router.explain("Hi").excluded)

    probe = threading.Thread(target=ask, args=(router,))
    probe.start()
    eventually(lambda: len(a.chats) == 2)
    assert [ask(router).target for _ in range(3)] == ["b/m"] * 3
    may_answer.set()
    probe.join()
    assert [ask(router).target for _ in range(3)] == ["a/m"] * 3


def test_a_failed_probe_starts_the_cooldown_again(make_router, upstreams):
    router, (a, *_) = three(
        make_router, upstreams, execution={"cooldown": "50ms", "max-retries": 5}
    )
    cooldowns = []
    router.subscribe(lambda e: isinstance(e, events.TargetCooldown) and cooldowns.append(e))
    a.always(failure(500))
    router.chat("Hi")
    eventually(lambda: not router.explain("Hi").excluded)
    assert router.chat("Hi").attempts == 2
    assert (len(a.chats), len(cooldowns)) == (4, 2)


def test_when_all_cool_down_the_soonest_is_probed(make_router, upstreams, ask):
    a, b = upstreams(2)
    limits = {"failure-threshold": 1, "max-retries": 0}
    router = make_router({"a": integration(a), "b": integration(b)}, execution=limits)
    a.script(failure(401))
    b.script(failure(500))
    with pytest.raises(llmrix.ModelUnavailableError):
        ask(router)
    assert router.explain("Hi").selected == "b/m"

    reply = ask(router)

    assert (reply.target, reply.attempts) == ("b/m", 1)
    assert router.explain("Hi").excluded == {"a/m": "cooldown"}


def test_a_lone_target_gets_all_its_retries_past_the_threshold(make_router, upstream, ask):
    upstream.script(*[failure(500)] * 5)
    assert (
        ask(make_router({"a": integration(upstream)}, execution={"max-retries": 5})).attempts == 6
    )


@pytest.mark.parametrize(
    ("step", "seconds"),
    [
        (failure(429, headers={"retry-after": "17"}), 17),
        (failure(429, headers={"retry-after-ms": "2500", "retry-after": "3"}), 2.5),
        (failure(503, headers={"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}), 3600),
        (failure(402), 600),
        (failure(429, code="credit_balance_exhausted", headers={"retry-after": "1"}), 600),
        (failure(401), 600),
    ],
)
def test_some_failures_rest_a_target_at_once(make_router, upstreams, ask, step, seconds):
    router, (a, *_) = three(make_router, upstreams)
    cooldowns = []
    router.subscribe(lambda e: isinstance(e, events.TargetCooldown) and cooldowns.append(e.seconds))
    a.script(step)
    assert [ask(router).target for _ in range(2)] == ["b/m", "b/m"]
    assert (len(a.chats), cooldowns) == (1, [seconds])


def test_a_lone_target_is_not_called_before_its_retry_after(make_router, upstream, ask):
    upstream.script(failure(429, headers={"retry-after-ms": "200"}))
    router = make_router({"a": integration(upstream)})
    started = time.monotonic()
    assert ask(router).attempts == 2
    assert time.monotonic() - started >= 0.2


def test_a_long_retry_after_is_passed_to_the_caller(make_router, upstream, ask):
    upstream.script(failure(429, headers={"retry-after": "900"}))
    router = make_router({"a": integration(upstream)})
    for _ in range(2):
        with pytest.raises(llmrix.RateLimitError) as caught:
            ask(router)
        assert 800 < caught.value.retry_after <= 900
    assert len(upstream.chats) == 1


def test_failed_attempts_spend_the_budget(make_router, upstreams, ask):
    a, b = upstreams(2)
    a.always(failure(500))
    dollar_a_call = {"input-cost-per-million": 0, "output-cost-per-million": 1e4}
    router = make_router({n: integration(u, model=dollar_a_call) for n, u in (("a", a), ("b", b))})

    with pytest.raises(llmrix.BudgetExceededError) as caught:
        ask(router, max_tokens=100, hints=RoutingHints(max_cost_usd=2.5))

    assert (len(caught.value.attempts), b.chats) == (2, [])
    assert ask(router, max_tokens=100, hints=RoutingHints(max_cost_usd=2.5)).target == "b/m"


@pytest.mark.parametrize(
    ("step", "options"),
    [
        (failure(401), {"extra_headers": {"Authorization": "Bearer mine"}}),
        (failure(404), {"model": "typo"}),
        (hang, {"execution": llmrix.Execution(attempt_timeout=0.2)}),
    ],
)
def test_one_callers_own_options_cool_no_target(make_router, upstreams, step, options):
    router, (a, *_) = three(make_router, upstreams, execution={"failure-threshold": 1})
    a.script(step)
    assert router.chat("Hi", **options).target == "b/m"
    assert router.explain("Hi").excluded == {}


def test_a_retry_after_that_makes_no_sense_is_ignored(make_router, upstream):
    for value in ("soon", "nan", f"Fri, 01 Jan {'9' * 30} 00:00:00 GMT"):
        upstream.script(failure(429, headers={"retry-after": value}))
        assert make_router({"a": integration(upstream)}).chat("Hi").attempts == 2
