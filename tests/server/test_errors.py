"""What a caller is told when a call fails, and what it is not."""

import openai
import pytest

from tests.configs import user
from tests.server.conftest import UPSTREAM_KEY
from tests.server.gateway import HI, hints
from tests.upstream import failure, reset


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("status", "code", "shown", "theirs", "ours"),
    [
        (400, None, 400, openai.BadRequestError, "InvalidRequestError"),
        (400, "context_length_exceeded", 400, openai.BadRequestError, "ContextWindowError"),
        (400, "content_filter", 400, openai.BadRequestError, "ContentPolicyError"),
        (401, None, 502, openai.InternalServerError, "AuthenticationError"),
        (402, None, 402, openai.APIStatusError, "BillingError"),
        (403, None, 502, openai.InternalServerError, "PermissionDeniedError"),
        (404, None, 502, openai.InternalServerError, "ModelNotFoundError"),
        (429, None, 429, openai.RateLimitError, "RateLimitError"),
        (500, None, 500, openai.InternalServerError, "ModelUnavailableError"),
        (504, None, 504, openai.InternalServerError, "ModelTimeoutError"),
    ],
)
def test_an_upstreams_failure(gateway, a, streams, status, code, shown, theirs, ours):
    a.always(failure(status, f"Tell-tale {UPSTREAM_KEY} at {a.url}", code=code))
    with pytest.raises(theirs) as raised:
        gateway.sdk(max_retries=2).chat.completions.create(
            model="general", messages=HI, stream=streams
        )
    response, about = raised.value.response, raised.value.body["llmrix"]
    assert response.status_code == shown
    assert about["error"] == response.headers["x-llmrix-error"] == ours
    assert about["request_id"] == raised.value.request_id
    assert len(a.requests) == len(about["attempts"]) <= 2, "the client retried on top"
    everything = response.text + str(response.headers)
    assert not [word for word in ("Tell-tale", UPSTREAM_KEY, "127.0.0.1") if word in everything]
    assert about["request_id"] in gateway.log
    assert UPSTREAM_KEY not in gateway.log


@pytest.mark.parametrize(
    ("said", "is_passed_on"),
    [
        ("temperature must be at most 2.0", True),
        ("API key not valid", False),
        ("worker gpu-7:8000 refused it", False),
        ("no route to 10.1.2.3", False),
        ("not allowed for org-Ab12", False),
    ],
)
def test_a_complaint_about_the_request_is_passed_on_if_it_is_harmless(
    gateway, a, said, is_passed_on
):
    a.script(failure(400, said))
    assert (said in gateway.chat().json()["error"]["message"]) == is_passed_on


def test_a_broken_connection(gateway, a):
    a.always(reset)
    reply = gateway.chat()
    assert (reply.status_code, reply.headers["x-llmrix-error"]) == (503, "ModelConnectionError")


def test_no_candidate_says_why(gateway):
    reply = gateway.chat(headers=hints(requirements=["CODE"]))
    assert reply.status_code == 503
    assert reply.json()["error"]["llmrix"]["excluded"] == {"one/m": "missing-requirement"}
    error = gateway.chat(messages=[user("word " * 2000)]).json()["error"]
    assert error["code"] == "context_length_exceeded"
    assert error["llmrix"]["error"] == "PromptTooLongError"


def test_a_quota_says_when_to_come_back(gateway):
    def ask(key):
        return gateway.sdk(key).chat.completions.create(model="limited", messages=HI)

    ask("team-1-key"), ask("team-2-key")
    with pytest.raises(openai.RateLimitError) as raised:
        ask("team-1-key")
    headers = raised.value.response.headers
    assert (headers["x-llmrix-error"], headers["x-should-retry"]) == ("QuotaExceededError", "true")
    assert 0 < int(headers["retry-after-ms"]) <= int(headers["retry-after"]) * 1000 <= 120_000
    assert ask("globex-key").choices


def test_the_callers_own_mistakes(gateway, sdk):
    with pytest.raises(openai.AuthenticationError):
        gateway.sdk("wrong").models.list()
    with pytest.raises(openai.NotFoundError, match="Did you mean 'general'") as raised:
        sdk.chat.completions.create(model="generl", messages=HI)
    assert raised.value.code == "model_not_found"
    with pytest.raises(openai.NotFoundError, match="/v1/chat/completions"):
        sdk.moderations.create(input="Hi")
    assert gateway.get("/v1/chat/completions").json()["error"]["code"] == "unknown_url"
