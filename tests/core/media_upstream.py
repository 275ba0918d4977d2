"""The scripted upstream, made to read forms and DELETE, with replies checked by OpenAI's types."""

import base64
import json
from dataclasses import dataclass
from email import policy
from email.parser import BytesParser

from openai.types import ImagesResponse, Video

from tests.configs import integration
from tests.upstream import Exchange, Received, whole

WAV = b"RIFF\x24\x00\x00\x00WAVEfmt \r\n--\x00\xff" * 50
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
MEDIA = [
    *("audio-transcription", "audio-translation", "text-to-speech"),
    *("image-generation", "image-edit", "video-generation"),
]


@dataclass
class MediaReceived(Received):
    """A form's `body` maps each field to its values: text, or (name, bytes, content type)."""

    method: str


class FormExchange(Exchange):
    def do_POST(self):  # noqa: N802
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        kind = headers.get("content-type", "")
        body = _form(kind, raw) if kind.startswith("multipart/") else json.loads(raw or b"{}")
        self.received = MediaReceived(self.path, headers, body, self.command)
        self.server.upstream.step_for(self.received)(self)

    do_GET = do_DELETE = do_POST  # noqa: N815


def reads_forms(monkeypatch):
    """Upstreams started from here on read forms."""
    monkeypatch.setattr("tests.upstream.Exchange", FormExchange)


def _form(content_type, raw):
    head = f"content-type: {content_type}\r\n\r\n".encode()
    fields = {}
    for part in BytesParser(policy=policy.HTTP).parsebytes(head + raw).iter_parts():
        content, filename = part.get_payload(decode=True), part.get_filename()
        value = (filename, content, part.get_content_type()) if filename else content.decode()
        fields.setdefault(part.get_param("name", header="content-disposition"), []).append(value)
    return fields


def media(*upstreams, model=None, **settings):
    return integration(*upstreams, model={"operations": MEDIA, **(model or {})}, **settings)


def checked(kind, body):
    """The body, once the SDK's own type has accepted it."""
    kind.model_validate(body, strict=True)
    return body


def binary(content, content_type):
    return whole(content, headers={"content-type": content_type})


def images(**fields):
    data = [{"b64_json": base64.b64encode(PNG).decode(), "revised_prompt": "A red fox"}]
    return whole(checked(ImagesResponse, {"created": 1, "data": data, **fields}))


def job(id="video_1", status="queued", **fields):
    body = {"id": id, "object": "video", "created_at": 1, "model": "m", "status": status}
    return whole(
        checked(Video, body | {"progress": 0, "seconds": "4", "size": "720x1280"} | fields)
    )
