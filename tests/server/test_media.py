"""Audio, images and videos through OpenAI's client, over a scripted upstream."""

import base64
from functools import partial

import openai
import pytest

from tests.server.gateway import events, hints
from tests.upstream import failure, reset, whole

# The SDK marks some of the endpoints that it has.
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

WAV = ("hello.wav", b"RIFF\0\0\0\0WAVE\r\n--\xff", "audio/wav")
PNG = ("cat.png", b"\x89PNG cat", "image/png")
PICTURE = {"b64_json": base64.b64encode(PNG[1]).decode()}
LOOKS = {"background": "opaque", "output_format": "png", "quality": "low", "size": "1024x1024"}
TOKENS = {"input_tokens": 3, "output_tokens": 4, "total_tokens": 7}
IMAGES = {
    "created": 1,
    "data": [PICTURE],
    "usage": TOKENS | {"input_tokens_details": {"image_tokens": 1, "text_tokens": 2}},
    **LOOKS,
}
JOB = {"id": "job-1", "object": "video", "created_at": 1, "model": "m", "progress": 0}
JOB |= {"seconds": "4", "size": "720x1280", "status": "queued", "file_name": "/srv/job-1.mp4"}


def test_transcription_and_translation(sdk, a):
    subtitles = whole(b"1\n00:00 --> 00:01\nHej\n", headers={"content-type": "text/plain"})
    a.script(whole({"text": "Hej"}), subtitles, whole({"text": "Hello"}), whole({"text": "Hej"}))
    transcribe, given = sdk.audio.transcriptions.create, {"model": "studio", "file": WAV}
    assert transcribe(**given, language="sv", timestamp_granularities=["word"]).text == "Hej"
    assert transcribe(**given, response_format="srt").endswith("Hej\n")
    assert sdk.audio.translations.create(**given).text == "Hello"
    delta, done = transcribe(**given, stream=True)
    assert delta.delta == done.text == "Hej"
    fields = {"model": "m", "language": "sv", "timestamp_granularities[]": "word", "file": WAV}
    assert a.requests[0].body == {name: [value] for name, value in fields.items()}
    assert a.requests[2].path == "/v1/audio/translations"


def test_speech(gateway, sdk, a):
    audio = bytes(range(256)) * 400
    a.always(whole(audio, headers={"content-type": "audio/mpeg"}))
    reply = sdk.audio.speech.create(model="studio", input="Hello", voice="alloy")
    assert (reply.content, reply.response.headers["content-type"]) == (audio, "audio/mpeg")
    assert a.requests[0].body == {"model": "m", "input": "Hello", "voice": "alloy"}
    *deltas, done = events(gateway.post("/v1/audio/speech", {"input": "x", "stream_format": "sse"}))
    assert b"".join(base64.b64decode(delta["audio"]) for delta in deltas) == audio
    assert done["type"] == "speech.audio.done"


def test_images(sdk, a):
    a.always(whole(IMAGES))
    given, second = {"model": "studio", "prompt": "A cat"}, ("dog.png", *PNG[1:])
    made = sdk.images.generate(**given, n=1)
    edited = sdk.images.edit(**given, image=[PNG, second], mask=PNG)
    [made_event] = sdk.images.generate(**given, stream=True, partial_images=2)
    [edited_event] = sdk.images.edit(**given, image=PNG, stream=True)
    found = made.data[0], edited.data[0], made_event, edited_event
    assert {image.b64_json for image in found} == {PICTURE["b64_json"]}
    assert edited_event.type == "image_edit.completed"
    assert (a.requests[1].body["image[]"], a.requests[1].body["mask"]) == ([PNG, second], [PNG])


def test_a_link_to_the_upstream_is_withheld(gateway, a):
    for url, status in ((f"{a.root}/cat.png", 400), ("https://cdn.example/cat.png", 200)):
        a.script(whole({"created": 1, "data": [{"url": url}]}))
        reply = gateway.post("/v1/images/generations", {"prompt": "A cat"})
        assert (reply.status_code, url in reply.text) == (status, status == 200)


@pytest.mark.parametrize(
    ("path", "name"),
    [("audio/transcriptions", "file"), ("images/edits", "image"), ("videos", "input_reference")],
)
def test_text_in_place_of_a_file_is_not_taken_for_a_path(gateway, a, path, name):
    reply = gateway.post(f"/v1/{path}", files={name: (None, __file__), "prompt": (None, "x")})
    assert (reply.json()["error"]["param"], a.requests) == (name, [])


@pytest.mark.parametrize(
    "name", ["extra_headers[x]", "cache_salt", "include[cache_salt]", "a[b][c]"]
)
def test_a_form_is_guarded_like_json(gateway, a, name):
    reply = gateway.post("/v1/audio/transcriptions", files={"file": WAV, name: (None, "x")})
    assert (reply.status_code, a.requests) == (400, [])


@pytest.mark.parametrize("kind", ["application/json", "multipart/form-data; boundary=b"])
def test_a_body_that_is_no_form(gateway, kind):
    reply = gateway.post("/v1/images/edits", content=b"{}", headers={"content-type": kind})
    assert reply.status_code == 400


class TestVideos:
    def test_a_jobs_life(self, sdk, a):
        film = whole(b"film", headers={"content-type": "video/mp4"})
        remixed = whole(JOB | {"id": "job-2", "remixed_from_video_id": "job-1"})
        a.script(whole(JOB), whole(JOB | {"status": "completed"}), film, remixed, whole({}))
        job = sdk.videos.create(model="studio", prompt="A cat", input_reference=PNG, seconds="4")
        assert (job.model, job.model_extra) == ("studio", {})
        assert sdk.videos.retrieve(job.id).status == "completed"
        assert sdk.videos.download_content(job.id, variant="video").content == b"film"
        assert sdk.videos.remix(job.id, prompt="A dog").remixed_from_video_id == job.id
        assert sdk.videos.delete(job.id).deleted
        assert a.requests[0].body["input_reference"] == [PNG]
        ends = [request.path.removeprefix("/v1/videos/job-1") for request in a.requests[1:]]
        assert ends == ["", "/content?variant=video", "/remix", ""]

    @pytest.mark.parametrize("owner", ["ann-key", "acme-2-key"])
    @pytest.mark.parametrize("other", ["root-key", "dodger-key", "globex-key"])
    def test_a_job_is_its_callers_alone(self, gateway, a, owner, other):
        a.always(whole(JOB))
        job = gateway.sdk(owner).videos.create(model="studio", prompt="A cat")
        claim = hints(attributes={"auth_principal": owner.removesuffix("-key")})
        videos = gateway.sdk(other, default_headers=claim).videos
        remix = partial(videos.remix, prompt="A dog")
        for call in (videos.retrieve, videos.download_content, videos.delete, remix):
            with pytest.raises(openai.NotFoundError):
                call(job.id)
        assert len(a.requests) == 1

    @pytest.mark.parametrize("fault", [reset, failure(500)])
    def test_an_unclear_creation_is_repeated_by_nobody(self, gateway, a, fault):
        a.always(fault)
        with pytest.raises(openai.InternalServerError, match="may have started"):
            gateway.sdk(max_retries=2).videos.create(model="studio", prompt="A cat")
        assert len(a.requests) == 1

    def test_a_failed_job_does_not_name_its_server(self, sdk, a):
        a.script(whole(JOB | {"status": "failed", "error": {"message": f"{a.url} broke"}}))
        assert sdk.videos.create(model="studio", prompt="x").error.message == "the upstream failed"
