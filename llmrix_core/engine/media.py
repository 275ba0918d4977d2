"""Audio and image requests, as operations."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from time import monotonic
from typing import Any, TypeAlias

from llmrix_core.engine.call import Call
from llmrix_core.engine.operation import Engine, Operation, R, Reader, body_for
from llmrix_core.engine.options import Options, read_options
from llmrix_core.engine.readers import WholeReader
from llmrix_core.engine.uploads import read_uploads
from llmrix_core.errors import BudgetExceededError, InvalidRequestError
from llmrix_core.providers.target import Target
from llmrix_core.runtime.base import Response, Runtime
from llmrix_core.selection.filter import Needs
from llmrix_core.selection.table import RouteTable
from llmrix_core.state.contract import Chain
from llmrix_core.types.media import ImagesReply, MediaReply, TranscriptReply
from llmrix_core.wire import media as wire
from llmrix_core.wire.forms import Form
from llmrix_core.wire.json import encode
from llmrix_core.wire.prompt import tokens_in

Keywords: TypeAlias = Mapping[str, Any]
Decoder: TypeAlias = Callable[[str, bytes], R]

_PATHS = {
    "audio-transcription": "/audio/transcriptions",
    "audio-translation": "/audio/translations",
    "text-to-speech": "/audio/speech",
    "image-generation": "/images/generations",
    "image-edit": "/images/edits",
    "video-generation": "/videos",
}
_WRITTEN_BY_USER = ("input", "prompt", "instructions", "negative_prompt")
_PLAIN_FORMATS = ("text", "srt", "vtt")


class MediaRequest(Operation[R]):
    """A body of JSON, or a form if there is one, answered by one whole reply."""

    def __init__(
        self, kind: str, fields: Keywords, decode: Decoder[R], form: Form | None = None
    ) -> None:
        self.path, self.form = _PATHS[kind], form
        self._fields, self._decode = fields, decode
        # Files are left out: only the server knows their tokens, and the meters learn them after.
        tokens = max(1, tokens_in(sum(map(len, self.texts()))))
        self.needs = Needs(kind, frozenset(), tokens, tokens)

    def encode(self, target: Target, chains: Sequence[Chain]) -> bytes:
        self._sent = body_for(target, self._fields, chat=False)
        return self.form.encode(self._sent) if self.form else encode(self._sent)

    def reader(self, response: Response, limit: int) -> Reader[R]:
        content_type = response.headers.get("content-type", "")
        return WholeReader(response, limit, partial(self._decode, content_type))

    def texts(self) -> Iterable[str]:
        return [
            text for name in _WRITTEN_BY_USER if isinstance(text := self._fields.get(name), str)
        ]


class _Transcribe(MediaRequest[TranscriptReply]):
    def __init__(self, kind: str, fields: Keywords, form: Form) -> None:
        super().__init__(kind, fields, self._read, form)

    def _read(self, content_type: str, body: bytes) -> TranscriptReply:
        is_plain = self._sent.get("response_format") in _PLAIN_FORMATS
        return wire.decode_transcript(content_type, body, is_plain=is_plain)


class MediaCaller:
    """What every media call does before and around its operation."""

    def __init__(self, engine: Engine, routes: RouteTable) -> None:
        self._engine, self._routes = engine, routes

    def _options(self, kind: str, keywords: Keywords) -> Options:
        options = read_options(self._routes, self._engine.execution, kind, **keywords)
        return options._replace(deadline=monotonic() + options.execution.timeout)

    async def _run(self, runtime: Runtime, request: MediaRequest[R], options: Options) -> R:
        if options.hints.max_cost_usd is not None:
            raise BudgetExceededError(
                f"the cost of {request.needs.operation} is not known beforehand, so "
                "max_cost_usd cannot be kept. Leave it out of this call"
            )
        if request.form is not None:
            headers = {**options.headers, "content-type": request.form.content_type}
            options = options._replace(headers=headers)
        return await Call(self._engine, runtime, request, options).run()


class Media(MediaCaller):
    async def transcribe(
        self, runtime: Runtime, file: Any, keywords: Keywords, kind: str = "audio-transcription"
    ) -> TranscriptReply:
        options = self._options(kind, keywords)
        form = Form(await read_uploads(runtime, options, [("file", file)]))
        return await self._run(runtime, _Transcribe(kind, options.params, form), options)

    async def translate(self, runtime: Runtime, file: Any, keywords: Keywords) -> TranscriptReply:
        return await self.transcribe(runtime, file, keywords, "audio-translation")

    async def speak(self, runtime: Runtime, text: str, keywords: Keywords) -> MediaReply:
        options = self._options("text-to-speech", keywords)
        fields = options.params | {"input": checked_text("text", text)}
        request = MediaRequest("text-to-speech", fields, wire.decode_file)
        return await self._run(runtime, request, options)

    async def generate_image(
        self, runtime: Runtime, prompt: str, keywords: Keywords
    ) -> ImagesReply:
        options = self._options("image-generation", keywords)
        fields = options.params | {"prompt": checked_text("prompt", prompt)}
        request = MediaRequest("image-generation", fields, wire.decode_images)
        return await self._run(runtime, request, options)

    async def edit_image(
        self, runtime: Runtime, image: Any, prompt: str, mask: Any, keywords: Keywords
    ) -> ImagesReply:
        options = self._options("image-edit", keywords)
        fields = options.params | {"prompt": checked_text("prompt", prompt)}
        images = image if isinstance(image, list) else [image]
        if not images:
            raise InvalidRequestError("image must be a file, or a list of at least one")
        files = [("image[]" if len(images) > 1 else "image", each) for each in images]
        files += [] if mask is None else [("mask", mask)]
        form = Form(await read_uploads(runtime, options, files))
        request = MediaRequest("image-edit", fields, wire.decode_images, form)
        return await self._run(runtime, request, options)


def checked_text(name: str, text: object) -> str:
    if not isinstance(text, str) or not text:
        raise InvalidRequestError(f"{name} must be a string that is not empty")
    return text
