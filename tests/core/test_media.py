"""Audio and images, against a scripted upstream."""

import io
import subprocess
import sys
import threading

import openai
import pytest
from openai.types.audio import Transcription, TranscriptionVerbose

from llmrix_core import (
    BudgetExceededError,
    InvalidRequestError,
    ModelTimeoutError,
    ModelUnavailableError,
    NoCandidateError,
    QuotaExceededError,
    RateLimitError,
    RoutingHints,
    events,
)
from tests.configs import integration
from tests.core.media_upstream import PNG, WAV, binary, checked, images, media, reads_forms
from tests.upstream import failure, hang, reset, whole

PRICES = {"input-cost-per-million": 2, "output-cost-per-million": 10}
TOKENS = {"input_tokens": 100, "output_tokens": 20, "total_tokens": 120}
HELLO = whole(checked(Transcription, {"text": "Hello", "usage": {"type": "tokens", **TOKENS}}))
CALLS = {
    "audio-transcription": (lambda r, **o: r.transcribe(io.BytesIO(WAV), **o), HELLO),
    "audio-translation": (lambda r, **o: r.translate(io.BytesIO(WAV), **o), HELLO),
    "text-to-speech": (lambda r, **o: r.speak("Hi", **o), binary(WAV, "audio/wav")),
    "image-generation": (lambda r, **o: r.generate_image("A fox", **o), images()),
    "image-edit": (lambda r, **o: r.edit_image(io.BytesIO(PNG), "Red", **o), images()),
}


@pytest.fixture(autouse=True)
def _forms(monkeypatch):
    reads_forms(monkeypatch)


@pytest.fixture
def router(make_router, upstream):
    return make_router({"a": media(upstream, model=PRICES)})


@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
def test_requests_are_the_ones_that_the_sdk_sends(router, upstream):
    wav, png = ("a.wav", WAV, "audio/wav"), ("a.png", PNG, "image/png")
    nested = {
        "timestamp_granularities": ["word", "segment"],
        "chunking_strategy": {"type": "server_vad", "threshold": 0.5},
        "prompt": "Zoë",
    }
    sdk = openai.OpenAI(base_url=upstream.url, api_key="unused")
    pairs = [
        (
            HELLO,
            lambda: router.transcribe(wav, **nested),
            sdk.audio.transcriptions.create,
            {"file": wav, **nested},
        ),
        (HELLO, lambda: router.translate(wav), sdk.audio.translations.create, {"file": wav}),
        (
            binary(WAV, "audio/wav"),
            lambda: router.speak("Hi", voice="ash"),
            sdk.audio.speech.create,
            {"input": "Hi", "voice": "ash"},
        ),
        (
            images(),
            lambda: router.generate_image("Fox", n=2),
            sdk.images.generate,
            {"prompt": "Fox", "n": 2},
        ),
        (
            images(),
            lambda: router.edit_image(png, "Red", png, store=True),
            sdk.images.edit,
            {"image": png, "prompt": "Red", "mask": png, "store": True},
        ),
        (
            images(),
            lambda: router.edit_image([png, png], "Red"),
            sdk.images.edit,
            {"image": [png, png], "prompt": "Red"},
        ),
    ]
    with sdk:
        for step, through_router, through_sdk, arguments in pairs:
            upstream.always(step)
            through_router()
            through_sdk(model="m", **arguments)
            ours, theirs = upstream.requests[-2:]
            assert (ours.method, ours.path, ours.body) == (theirs.method, theirs.path, theirs.body)


@pytest.mark.parametrize("kind", CALLS)
@pytest.mark.parametrize(
    "fault", [failure(500), reset, whole(b"<html>", headers={"content-type": "text/html"})]
)
def test_failover_replays_the_whole_request(make_router, upstreams, kind, fault):
    (call, good), (a, b) = CALLS[kind], upstreams(2)
    router = make_router({"a": media(a.always(fault)), "b": media(b.always(good))})
    seen = []
    router.subscribe(seen.append)

    reply = call(router)

    assert (reply.target, reply.attempts, reply.cost_usd) == ("b/m", 3, None)
    assert b.requests[0].body == a.requests[0].body
    assert (seen[0].operation, seen[0].request_id) == (kind, reply.request_id)
    assert isinstance(seen[-1], events.RequestCompleted)


@pytest.mark.parametrize("kind", CALLS)
def test_quotas_deadlines_and_capabilities_apply(make_router, upstream, kind):
    call, good = CALLS[kind]
    router = make_router({"a": media(upstream)}, route={"quota": {"requests-per-minute": 2}})
    upstream.script(good, hang)
    call(router)
    with pytest.raises(ModelTimeoutError):
        call(router, timeout=0.2)
    with pytest.raises(QuotaExceededError):
        call(router)
    with pytest.raises(NoCandidateError, match=f"missing-{kind}-capability"):
        call(make_router({"a": integration(upstream)}))
    with pytest.raises(BudgetExceededError, match="not known beforehand"):
        call(router, hints=RoutingHints(max_cost_usd=1))
    assert len(upstream.requests) == 2


def test_reported_tokens_are_priced_and_metered(make_router, upstream):
    quota = {"quota": {"tokens-per-minute": 100}}
    router = make_router({"a": media(upstream.always(HELLO), model=PRICES)}, route=quota)
    reply = router.transcribe(WAV)
    assert (reply.text, reply.usage.total_tokens) == ("Hello", 120)
    assert reply.cost_usd == pytest.approx(400e-6)
    assert reply.usage.raw == reply.raw["usage"]
    with pytest.raises(QuotaExceededError):
        router.transcribe(WAV)


def test_a_recording_billed_by_its_length_has_no_known_cost(router, upstream):
    usage = {"type": "duration", "seconds": 3.0}
    body = {"text": "Hallo", "language": "german", "duration": 2.5, "usage": usage}
    upstream.script(whole(checked(TranscriptionVerbose, body)))
    reply = router.transcribe(WAV, response_format="verbose_json")
    assert (reply.language, reply.seconds, reply.raw) == ("german", 2.5, body)
    assert (reply.usage, reply.cost_usd) == (None, None)


@pytest.mark.parametrize(
    ("body", "content_type", "text"),
    [
        ("1\n00:00:00,000 --> 00:00:01,000\nZoë\n", "text/plain", None),
        ("{laughs} Hi", "text/plain", None),
        ("", "text/plain", None),
        ('{"text": "Hi"}', "application/json", "Hi"),
    ],
)
def test_plain_formats(router, upstream, body, content_type, text):
    upstream.script(binary(body.encode(), content_type))
    reply = router.transcribe(WAV, response_format="srt")
    assert (reply.text, reply.content, reply.content_type) == (
        text or body,
        body.encode(),
        content_type,
    )


def test_speech_and_images(router, upstream):
    usage = TOKENS | {"input_tokens_details": {"image_tokens": 0, "text_tokens": 100}}
    upstream.script(
        binary(WAV, "audio/wav"),
        images(usage=usage),
        images(data=[{"url": f"{upstream.root}/fox"}]),
    )
    speech, inline, linked = (
        router.speak("Hi"),
        router.generate_image("Fox"),
        router.generate_image("Fox"),
    )
    assert (speech.content, speech.content_type, speech.cost_usd) == (WAV, "audio/wav", None)
    assert inline.images == [(PNG, None, "A red fox")]
    assert inline.cost_usd == pytest.approx(400e-6)
    assert (linked.images, linked.cost_usd) == ([(None, f"{upstream.root}/fox", None)], None)
    assert len(upstream.requests) == 3


@pytest.mark.parametrize("kind", CALLS)
def test_an_error_under_status_200_is_no_reply(router, upstream, kind):
    upstream.always(failure(200, code="rate_limit_exceeded"))
    with pytest.raises(RateLimitError):
        CALLS[kind][0](router)


@pytest.mark.parametrize("kind", CALLS)
@pytest.mark.parametrize("body", [b"", b"[]", b"{}", b'{"data": [{}], "text": 1}'])
def test_a_reply_of_the_wrong_shape(router, upstream, kind, body):
    upstream.always(whole(body))
    with pytest.raises(ModelUnavailableError, match="the reply is not"):
        CALLS[kind][0](router)


def test_each_form_of_a_file(router, upstream, tmp_path):
    path = tmp_path / "Zoë's talk.wav"
    path.write_bytes(WAV)
    upstream.always(HELLO)
    with path.open("rb") as opened:
        forms = [
            (WAV, "file.wav", "audio/wav"),
            (bytearray(WAV), "file.wav", "audio/wav"),
            (io.BytesIO(WAV), "file.wav", "audio/wav"),
            (path, path.name, "audio/wav"),
            (str(path), path.name, "audio/wav"),
            (opened, path.name, "audio/wav"),
            (("blob", WAV, "application/octet-stream"), "blob.wav", "audio/wav"),
            (("a.wav", path), "a.wav", "audio/wav"),
            (("a.wav", io.BytesIO(WAV), "audio/x-wav"), "a.wav", "audio/x-wav"),
            (('a"\r\nx: y.wav', WAV, None), "a%22%0D%0Ax: y.wav", "audio/wav"),
        ]
        for file, name, content_type in forms:
            router.transcribe(file, extra_body={"file": "another"})
            assert upstream.requests[-1].body["file"] == [(name, WAV, content_type)]
        assert not opened.closed


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (b"", "is empty"),
        (None, "must be bytes"),
        (io.StringIO("text"), "opened with 'rb'"),
        (("a.wav", __file__, "audio/wav"), "must be bytes"),
        ("no-such-file.wav", "No such file"),
        ("a\0b", "cannot be read"),
        (("a.wav", WAV, "audio/wav\r\nx: y"), "content type"),
        ((1, WAV), "name must be text"),
        (("\ud800.wav", WAV), "not valid Unicode"),
    ],
    ids=range(9),
)
def test_a_bad_file(router, upstream, file, message):
    with pytest.raises(InvalidRequestError, match=message):
        router.transcribe(file)
    assert not upstream.requests


def test_bad_arguments(router, upstream):
    for call, message in [
        (lambda: router.speak(""), "text must be"),
        (lambda: router.generate_image(None), "prompt must be"),
        (lambda: router.edit_image([], "Red"), "at least one"),
        (lambda: router.transcribe(WAV, language=object()), "'language' must be"),
        (lambda: router.transcribe(WAV, stream=True), "'stream' is set"),
    ]:
        with pytest.raises(InvalidRequestError, match=message):
            call()
    assert not upstream.requests


def test_an_endless_file_is_refused(router, monkeypatch):
    class Endless:
        def read(self, size):
            return bytes(size)

    monkeypatch.setattr("llmrix_core.engine.uploads.MAX_UPLOAD_BYTES", 2**22)
    with pytest.raises(InvalidRequestError, match="limit of 4 MiB"):
        router.transcribe(Endless())


@pytest.mark.parametrize("either", ["async"], indirect=True)
def test_a_slow_file_keeps_neither_the_loop_nor_the_caller(router):
    released = threading.Event()

    class Slow:
        def read(self, size):
            released.wait(10)
            return b""

    with pytest.raises(ModelTimeoutError, match="reading the file"):
        router.transcribe(Slow(), timeout=0.1)
    released.set()


def test_errors_do_not_quote_the_prompt(router, upstream):
    prompt = "a portrait of my neighbour Mallory"
    upstream.always(failure(400, f"rejected: {prompt}"))
    for call in (
        router.speak,
        router.generate_image,
        lambda text: router.transcribe(WAV, prompt=text),
    ):
        with pytest.raises(InvalidRequestError, match="rejected") as caught:
            call(prompt)
        assert "Mallory" not in str(caught.value)


def test_nothing_of_it_loads_before_it_is_used():
    code = "import sys, llmrix_core; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    lazy = ("engine.media", "engine.videos", "wire.forms", "wire.responses", "providers.responses")
    assert "llmrix_core.calls.media" in loaded
    assert not {f"llmrix_core.{name}" for name in lazy} & set(loaded)
