"""Errors keep their classes across the gateway, and retries do not multiply."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import llmrix_core as llmrix
from llmrix_core import Execution, RoutingHints, events
from tests.configs import integration
from tests.remote.conftest import settings_for
from tests.server.gateway import Gateway
from tests.upstream import ROLE, cut, delta, eventually, failure, hang, stream, whole

NAMED = {"attributes": {"request_id": "r-1"}}


def particulars(call):
    with pytest.raises(llmrix.LLMRixError) as raised:
        call()
    error = raised.value
    return {
        "class": type(error),
        "attempts": [(a.target, a.error_type, a.status) for a in error.attempts],
        "partial": error.partial and (error.partial.text, error.partial.target),
        **{
            name: getattr(error, name)
            for name in ("target", "status", "retry_after", "request_id", "excluded")
        },
    }


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        (failure(500), llmrix.ModelUnavailableError),
        (failure(400), llmrix.InvalidRequestError),
        (failure(400, code="context_length_exceeded"), llmrix.ContextWindowError),
        (failure(400, code="content_filter"), llmrix.ContentPolicyError),
        (failure(401), llmrix.AuthenticationError),
        (failure(402), llmrix.BillingError),
        (failure(404), llmrix.ModelNotFoundError),
        (failure(429, headers={"retry-after-ms": "1"}), llmrix.RateLimitError),
        (failure(504), llmrix.ModelTimeoutError),
        (cut, llmrix.ModelConnectionError),
    ],
)
def test_an_upstreams_failure_is_the_same_error_after_as_many_tries(alike, ask, a, step, kind):
    a.always(step)

    def scenario(router):
        a.requests.clear()
        return particulars(lambda: ask(router, hints=RoutingHints(**NAMED))), len(a.requests)

    assert alike(scenario)[0]["class"] is kind


@pytest.mark.parametrize(
    ("hints", "kind"),
    [
        ({"require": "code"}, llmrix.NoCandidateError),
        ({"input_tokens": 5000}, llmrix.PromptTooLongError),
        ({"max_cost_usd": 0}, llmrix.BudgetExceededError),
    ],
)
def test_exclusions_name_the_gateways_targets(alike, hints, kind):
    hints = RoutingHints(**hints, **NAMED)
    found = alike(lambda router: particulars(lambda: router.chat("Hi", hints=hints)))
    assert (found["class"], list(found["excluded"])) == (kind, ["one/m"])


def test_a_stream_that_breaks_keeps_its_partial_answer(alike, a):
    a.always(stream(ROLE, delta(content="One"), then=cut))

    def read(router):
        with router.stream("Hi", hints=RoutingHints(**NAMED)) as chunks:
            list(chunks)

    found = alike(lambda router: particulars(lambda: read(router)))
    assert (found["class"], found["partial"]) == (llmrix.IncompleteStreamError, ("One", "one/m"))


def test_a_quota_says_when_to_come_back(connect, request, b):
    router = connect(api_key=f"{request.node.callspec.params['either']}-key")
    router.chat("Hi", route="limited")
    found = particulars(lambda: router.chat("Hi", route="limited"))
    assert (found["class"], found["attempts"]) == (llmrix.QuotaExceededError, [])
    assert 0 < found["retry_after"] <= 61
    assert found["excluded"] == {"the route's quota": "requests-per-minute"}
    assert len(b.chats) == 1


def test_a_caller_may_wait_for_a_gateways_quota(make_router, gateway, upstream):
    """A scripted gateway sends the real one's refusal with a short wait."""
    refusals = (gateway.chat(model="limited") for _ in range(2))
    refusal = next(reply for reply in refusals if reply.status_code == 429).json()
    refusal["error"]["llmrix"]["retry_after"] = 0.01
    upstream.script(whole(refusal, 429), whole(refusal, 429))
    router = make_router({"hq": integration(upstream, provider="llmrix")})
    with pytest.raises(llmrix.QuotaExceededError):
        router.chat("Hi")
    assert router.chat("Hi", execution=Execution(wait_for_quota=True)).text == "OK"
    assert len(upstream.chats) == 3


def test_an_upstreams_failures_neither_cool_a_gateway_nor_reach_its_replica(connect, gateway, a):
    router, seen = connect([gateway.root, f"http://localhost:{gateway.port}"]), []
    router.subscribe(seen.append)
    a.always(failure(500))
    for _ in range(4):
        particulars(lambda: router.chat("Hi"))
    assert len(a.chats) == 4 * 2
    assert not any(isinstance(event, events.TargetCooldown) for event in seen)


def test_a_gateway_that_is_down_is_retried_and_then_passed_over(connect, gateway, nobody, ask, a):
    reply = ask(connect([nobody, gateway.root]))
    assert (reply.target, reply.via, reply.attempts) == ("one/m", "llmrix/general#2", 3)
    assert len(a.chats) == 1


def test_a_gateway_that_stops_hands_over_a_chat_but_not_a_job(connect, gateway, a, b):
    a.script(hang, hang)
    with Gateway(settings_for(a, b)) as stopping, ThreadPoolExecutor() as threads:
        router = connect([stopping.root, gateway.root])
        chat = threads.submit(router.chat, "Hi")
        video = threads.submit(router.create_video, "A fox")
        eventually(lambda: len(a.requests) == 2)
        stopping.process.terminate()
        assert chat.result().via == "llmrix/general#2"
        assert isinstance(video.exception(), llmrix.JobOutcomeUnknownError)
    assert len(a.bodies("/videos")) == 1
