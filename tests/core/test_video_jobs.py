"""Video jobs, against a scripted upstream."""

import base64
import io
import json
import ssl
import subprocess
import sys
from contextlib import nullcontext
from urllib.parse import unquote

import httpx
import pytest
import trustme
from openai.types import Video, VideoDeleteResponse

from llmrix_core import (
    ConfigurationError,
    Execution,
    InvalidRequestError,
    JobNotFoundError,
    JobOutcomeUnknownError,
    QuotaExceededError,
    RoutingHints,
    events,
)
from tests.configs import config, integration
from tests.core.media_upstream import PNG, binary, checked, job, media, reads_forms
from tests.upstream import cut, failure, hang, reset, stream, whole

KEY = {"api-key": "sk-0123456789abcdefghij"}
ALICE = RoutingHints(tenant="acme", attributes={"auth_principal": "alice"})
DELETED = whole(
    checked(VideoDeleteResponse, {"id": "video_1", "object": "video.deleted", "deleted": True})
)
UNCLEAR = {
    "500": failure(500),
    "502": failure(502),
    "504": failure(504),
    "408": failure(408),
    "a proxy's 503": whole(b"reset before headers", 503, {"content-type": "text/plain"}),
    "reset": reset,
    "hang-up": cut,
    "silence": hang,
    "half a body": stream(b'{"id": ', then=cut, content_type="application/json"),
    "no id": whole({"status": "queued"}),
    "an id that is a path": job(".."),
}


@pytest.fixture(autouse=True)
def _forms(monkeypatch):
    reads_forms(monkeypatch)


@pytest.fixture
def router(make_router, upstream):
    return make_router({"a": media(upstream.always(job()), **KEY)})


def follow_ups(router, job_id, **options):
    return [
        lambda: router.get_video(job_id, **options),
        lambda: router.video_content(job_id, **options),
        lambda: router.remix_video(job_id, "Again", **options),
        lambda: router.delete_video(job_id, **options),
    ]


def test_a_jobs_life(router, upstream):
    upstream.script(
        job(),
        job(status="completed", progress=100),
        binary(PNG, "image/png"),
        job("video_2", remixed_from_video_id="video_1"),
        DELETED,
    )
    made = router.create_video("A fox", io.BytesIO(PNG), seconds=4)
    done = router.get_video(made.id)
    content = router.video_content(made.id, variant="thumbnail")
    remixed = router.remix_video(made.id, "At night")
    deleted = router.delete_video(made.id)

    form = {"model": ["m"], "prompt": ["A fox"], "seconds": ["4"]}
    assert [(r.method, r.path, r.body) for r in upstream.requests] == [
        (
            "POST",
            "/v1/videos",
            form | {"input_reference": [("input_reference.png", PNG, "image/png")]},
        ),
        ("GET", "/v1/videos/video_1", {}),
        ("GET", "/v1/videos/video_1/content?variant=thumbnail", {}),
        ("POST", "/v1/videos/video_1/remix", {"prompt": "At night"}),
        ("DELETE", "/v1/videos/video_1", {}),
    ]
    assert (made.status, made.target, made.cost_usd) == ("queued", "a/m", None)
    assert (done.id, done.status, done.progress) == (made.id, "completed", 100)
    assert (content.content, content.content_type) == (PNG, "image/png")
    assert Video(**remixed.raw).remixed_from_video_id == made.id != remixed.id == remixed.raw["id"]
    assert (VideoDeleteResponse(**deleted.raw).id, deleted.status) == (made.id, "deleted")


def test_a_reference_by_url_is_passed_on(router, upstream):
    router.create_video("A fox", {"image_url": f"{upstream.root}/fox.png"})
    (request,) = upstream.requests
    assert request.body["input_reference[image_url]"] == [f"{upstream.root}/fox.png"]


def test_a_failed_job_is_an_answer(router, upstream):
    error = {"code": "moderation_blocked", "message": "Blocked"}
    upstream.script(job(), job(status="failed", error=error | {"headers": {"x-account": "1"}}))
    reply = router.get_video(router.create_video("A fox").id)
    assert (reply.status, reply.error, reply.raw["error"]) == ("failed", "Blocked", error)


@pytest.mark.parametrize("fault", UNCLEAR)
@pytest.mark.parametrize("remixes", [False, True])
def test_a_job_that_may_have_started_is_not_sent_again(make_router, upstreams, fault, remixes):
    a, b = upstreams(2)
    router = make_router({"a": media(a.script(job())), "b": media(b)}, execution={"max-retries": 3})
    first = router.create_video("A fox")
    a.always(UNCLEAR[fault])
    start = (
        (lambda *a, **k: router.remix_video(first.id, *a, **k)) if remixes else router.create_video
    )

    with pytest.raises(JobOutcomeUnknownError, match="may have started") as caught:
        start("Again", execution=Execution(attempt_timeout=0.5))

    assert (len(a.requests), len(b.requests)) == (2, 0)
    assert (caught.value.retryable, caught.value.target) == (False, "a/m")


@pytest.mark.parametrize("status", [401, 402, 404, 429, 501, 503])
def test_a_clear_refusal_fails_over(make_router, upstreams, status):
    a, b = upstreams(2)
    router = make_router({"a": media(a.always(failure(status))), "b": media(b.always(job()))})
    made = router.create_video("A fox", io.BytesIO(PNG))
    assert b.requests[0].body == a.requests[0].body
    assert made.target == router.get_video(made.id).target == "b/m"


@pytest.mark.parametrize("own_client", [False, True])
@pytest.mark.parametrize("fault", ["closed port", "untrusted certificate"])
def test_a_failed_connect_fails_over(make_router, upstreams, fault, own_client):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    (a,), (b,) = upstreams(1, tls=tls), upstreams(1)
    if fault == "closed port":
        a.stop()
    once = httpx.Limits(max_keepalive_connections=0)
    clients = {
        "http_client": httpx.Client(limits=once),
        "http_async_client": httpx.AsyncClient(limits=once),
    }
    router = make_router(
        {"a": media(a), "b": media(b.always(job()))}, extensions=clients if own_client else {}
    )
    made = router.create_video("A fox")
    assert made.target == router.get_video(made.id).target == "b/m"


@pytest.mark.parametrize(
    ("scheme", "fault", "was_sent"),
    [("http", cut, True), ("http", reset, True), ("http", None, False), ("https", None, False)],
)
def test_through_a_proxy(make_router, upstreams, monkeypatch, scheme, fault, was_sent):
    """The scripted proxy has no CONNECT, so it refuses a tunnel."""
    proxy, b = upstreams(2)
    monkeypatch.setenv(f"{scheme}_proxy", proxy.always(fault).root)
    monkeypatch.setenv("no_proxy", "")
    if (scheme, fault) == ("http", None):
        proxy.stop()
    behind = media(proxy) | {"base-url": f"{scheme}://llm.invalid/v1"}
    router = make_router({"a": behind, "b": media(b.always(job()))})
    with pytest.raises(JobOutcomeUnknownError) if was_sent else nullcontext():
        router.create_video("A fox")
    assert (len(proxy.requests), len(b.requests)) == ((1, 0) if was_sent else (0, 1))


def test_follow_ups_are_retried_but_never_go_elsewhere(make_router, upstreams):
    a, b = upstreams(2)
    router = make_router({"a": media(a.always(job()), b.always(job()))}, "round-robin")
    made = router.create_video("A fox")
    a.script(failure(500))
    replies = [router.get_video(made.id) for _ in range(3)]
    assert [(r.target, r.attempts) for r in replies] == [("a/m#1", 2), ("a/m#1", 1), ("a/m#1", 1)]
    a.script(failure(429))
    assert router.remix_video(made.id, "Again").attempts == 2
    assert not b.requests


def test_another_process_follows_up_without_the_route(make_router, upstreams):
    a, b = upstreams(2)
    routes = {
        "general": {"models": ["chat/m"]},
        "one": {"models": ["a/m"]},
        "two": {"models": ["a/m"]},
    }
    state = {"session-key": "a secret"}
    before = {"chat": integration(a), "a": media(a.always(job()), b)}
    made = make_router(before, routes=routes, state=state).create_video(
        "Fox", route="two", hints=RoutingHints(tenant="acme", allowed_models=["a/m#1"])
    )
    # The replicas have changed places, and the job is still found.
    after = config(before | {"a": media(b, a)}, routes=routes, state=state)
    code = (
        "import json, sys; from llmrix_core import Router, RoutingHints;"
        "router = Router.from_dict(json.loads(sys.argv[1]));"
        "router.subscribe(lambda event: print(getattr(event, 'route', ''), end=' '));"
        "print(router.get_video(sys.argv[2], hints=RoutingHints(tenant='acme')).target)"
    )
    said = subprocess.check_output([sys.executable, "-c", code, json.dumps(after), made.id])
    assert said.split() == [b"two", b"a/m#2"]
    assert not b.requests


def test_follow_ups_count_against_the_jobs_route(make_router, upstream):
    router = make_router(
        {"a": media(upstream.always(job()))}, route={"quota": {"requests-per-minute": 2}}
    )
    made = router.create_video("A fox")
    router.get_video(made.id, hints=RoutingHints(max_cost_usd=0))
    with pytest.raises(QuotaExceededError):
        router.get_video(made.id)


def test_an_id_is_unknown_to_everyone_else(router, upstream):
    made = router.create_video("A fox", hints=ALICE)
    signed = base64.urlsafe_b64decode(made.id.removeprefix("video_") + "==")
    swapped = base64.urlsafe_b64encode(signed.replace(b"video_1", b"video_2")).decode()
    others = [
        RoutingHints(),
        RoutingHints(tenant="acme"),
        RoutingHints(tenant="acmealice"),
        RoutingHints(attributes=ALICE.attributes),
        RoutingHints(tenant="acme", attributes={"auth_principal": "bob"}),
        RoutingHints(tenant="other", attributes=ALICE.attributes),
    ]
    forged = [
        "video_1",
        "",
        "../models",
        "é",
        None,
        "video_" + "A" * 10**6,
        made.id + "=",
        made.id[:-1],
    ]
    forged += [made.id.removeprefix("video_"), "video_" + swapped.rstrip("=")]
    forged += [made.id[:i] + "AB"[c == "A"] + made.id[i + 1 :] for i, c in enumerate(made.id)]
    messages = set()
    for job_id, hints in [(made.id, h) for h in others] + [(each, ALICE) for each in forged]:
        for call in follow_ups(router, job_id, hints=hints):
            with pytest.raises(JobNotFoundError) as caught:
                call()
            messages.add((str(caught.value), caught.value.status))
    assert messages == {("no video job has this id", 404)}
    assert len(upstream.requests) == 1
    assert router.get_video(made.id, hints=ALICE).id == made.id


@pytest.mark.parametrize("other", [{"api-key": "sk-another-key-0123456789"}, {}])
def test_an_id_needs_the_same_secret(router, make_router, upstream, other):
    stranger = make_router({"a": media(upstream, **other)})
    with pytest.raises(JobNotFoundError):
        router.get_video(stranger.create_video("A fox").id)


@pytest.mark.parametrize("key", [{}, {"api-key": "EMPTY"}])
def test_a_named_caller_needs_a_secret(make_router, upstream, key):
    integrations = {"a": media(upstream.always(job()), **key)}
    with pytest.raises(ConfigurationError, match=r"state\.session-key"):
        make_router(integrations).create_video("A fox", hints=ALICE)
    assert not upstream.requests

    # Whoever knows the URL can derive the key that there would be, and sign with it.
    guess = {"session-key": f"{upstream.url}\n{key.get('api-key', '')}"}
    forged = make_router(integrations, state=guess).create_video("A fox", hints=ALICE)
    with pytest.raises(JobNotFoundError):
        make_router(integrations).get_video(forged.id, hints=ALICE)


def test_the_servers_id_stays_in_its_segment_and_the_base_urls_query_is_kept(make_router, upstream):
    upstream.script(job("../files/1?x=#"), binary(PNG, "video/mp4"))
    router = make_router({"a": media(upstream, **{"base-url": f"{upstream.url}?api-version=1"})})
    router.video_content(router.create_video("A fox").id, variant="a&b")
    path, query = upstream.requests[1].path.split("?")
    assert [unquote(part) for part in path.split("/")] == [
        "",
        "v1",
        "videos",
        "../files/1?x=#",
        "content",
    ]
    assert query == "api-version=1&variant=a%26b"


@pytest.mark.parametrize(("status", "kind"), [(404, JobNotFoundError), (409, InvalidRequestError)])
def test_a_missing_job_does_not_cool_its_target_down(router, upstream, status, kind):
    made, seen = router.create_video("A fox"), []
    router.subscribe(seen.append)
    upstream.always(failure(status))
    for call in follow_ups(router, made.id):
        with pytest.raises(kind):
            call()
    assert len(upstream.requests) == 5
    assert not [event for event in seen if isinstance(event, events.TargetCooldown)]


def test_all_jobs_share_one_connection(router, upstream):
    for number in range(10):
        upstream.always(job(f"video_{number}"))
        router.get_video(router.create_video("A fox").id)
    assert upstream.connections == 1
