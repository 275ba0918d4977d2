"""Audio and images. The router fetches them whole, so a stream's events all come at its end."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

import orjson
from pybase64 import b64encode_as_string
from starlette.responses import Response

from llmrix_core.errors import UnsupportedRequestError
from llmrix_core.server.failures import Refusal
from llmrix_core.server.fields import Fields, invalid
from llmrix_core.server.forms import read_form
from llmrix_core.server.replies import answer, headers_of
from llmrix_core.server.visit import Visit
from llmrix_core.types.media import ImagesReply, MediaReply
from llmrix_core.wire.forms import Upload

_TRANSLATION_FIELDS = frozenset({"prompt", "response_format", "temperature"})
_TRANSCRIPTION_FIELDS = _TRANSLATION_FIELDS | {
    *("chunking_strategy", "include", "keywords", "known_speaker_names"),
    *("known_speaker_references", "language", "languages", "timestamp_granularities"),
}
_SPEECH_FIELDS = frozenset({"voice", "instructions", "response_format", "speed"})
_IMAGE_FIELDS = frozenset(
    {
        *("background", "complexity", "frame_count", "frame_duration_ms", "moderation", "n"),
        *("output_compression", "output_format", "quality", "response_format", "size", "style"),
        *("safety_identifier", "svg", "user", "negative_prompt", "seed"),
    }
)
_EDIT_FIELDS = _IMAGE_FIELDS | {"input_fidelity", "markup"}
_CONTENT_TYPE = re.compile(r"[ -~]+")
# A multiple of three bytes, so that the pieces' base64 can also be joined before it is decoded.
_AUDIO_PIECE = 48 * 1024


async def transcribe(visit: Visit) -> Response:
    fields = await read_form(visit)
    file, streams = fields.require("file", Upload), fields.take("stream", bool)
    options = visit.options(fields, "audio-transcription", _TRANSCRIPTION_FIELDS)
    reply = await visit.router.atranscribe(file, **options)
    if not streams:
        return as_sent(reply)
    known = {name: reply.raw[name] for name in ("usage", "logprobs") if name in reply.raw}
    delta = {"type": "transcript.text.delta", "delta": reply.text}
    return _events([delta, {"type": "transcript.text.done", "text": reply.text, **known}], reply)


async def translate(visit: Visit) -> Response:
    fields = await read_form(visit)
    file = fields.require("file", Upload)
    options = visit.options(fields, "audio-translation", _TRANSLATION_FIELDS)
    return as_sent(await visit.router.atranslate(file, **options))


async def speak(visit: Visit) -> Response:
    fields = visit.json()
    text, framing = fields.require("input", str), fields.take("stream_format", str)
    if framing not in (None, "audio", "sse"):
        raise invalid("stream_format", "must be 'audio' or 'sse'")
    options = visit.options(fields, "text-to-speech", _SPEECH_FIELDS)
    reply = await visit.router.aspeak(text, **options)
    if framing != "sse":
        return as_sent(reply)
    audio = reply.content
    pieces = (audio[at : at + _AUDIO_PIECE] for at in range(0, len(audio), _AUDIO_PIECE))
    deltas = [{"type": "speech.audio.delta", "audio": b64encode_as_string(p)} for p in pieces]
    return _events([*deltas, {"type": "speech.audio.done"}], reply)


async def generate_image(visit: Visit) -> Response:
    fields = visit.json()
    prompt, streams = _take_image_request(fields)
    options = visit.options(fields, "image-generation", _IMAGE_FIELDS)
    reply = await visit.router.agenerate_image(prompt, **options)
    return _images(visit, reply, "image_generation.completed" if streams else None)


async def edit_image(visit: Visit) -> Response:
    fields = await read_form(visit)
    prompt, streams = _take_image_request(fields)
    given, mask = fields.require("image", object), fields.take("mask", Upload)
    images: list[Any] = given if isinstance(given, list) else [given]
    if not all(isinstance(image, Upload) for image in images):
        raise invalid("image", "must be a file")
    options = visit.options(fields, "image-edit", _EDIT_FIELDS)
    reply = await visit.router.aedit_image(images, prompt, mask, **options)
    return _images(visit, reply, "image_edit.completed" if streams else None)


def as_sent(reply: MediaReply) -> Response:
    is_sound = _CONTENT_TYPE.fullmatch(reply.content_type)
    content_type = reply.content_type if is_sound else "application/octet-stream"
    headers = {"content-type": content_type, "x-content-type-options": "nosniff"}
    return Response(reply.content, headers=headers | headers_of(reply))


def _take_image_request(fields: Fields) -> tuple[str, bool]:
    fields.take("partial_images", object)  # It is an upper bound, and none are sent.
    return fields.require("prompt", str), bool(fields.take("stream", bool))


def _images(visit: Visit, reply: ImagesReply, event: str | None) -> Response:
    upstream = urlsplit(visit.router.targets[reply.via or reply.target].server.base_url).netloc
    if any(urlsplit(str(image.url)).netloc == upstream for image in reply.images):
        message = "the upstream gave a link to itself. Ask for response_format 'b64_json'"
        raise Refusal(400, message, param="response_format", kind=UnsupportedRequestError)
    if event is None:
        return answer(dict(reply.raw), reply)
    shared = {name: value for name, value in reply.raw.items() if name not in ("data", "created")}
    shared |= {"type": event, "created_at": reply.raw.get("created")}
    return _events((image | shared for image in reply.raw["data"]), reply)


def _events(events: Iterable[Mapping[str, Any]], reply: MediaReply) -> Response:
    lines = (b"event: %b\ndata: %b\n\n" % (e["type"].encode(), orjson.dumps(e)) for e in events)
    return Response(b"".join(lines), headers=headers_of(reply), media_type="text/event-stream")
