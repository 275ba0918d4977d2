"""Video jobs. One is never started twice, and only the target that took it is asked about it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from llmrix_core import errors
from llmrix_core.engine import job_ids
from llmrix_core.engine.job_ids import Job
from llmrix_core.engine.media import Decoder, Keywords, MediaCaller, MediaRequest, checked_text
from llmrix_core.engine.operation import R
from llmrix_core.engine.options import Options
from llmrix_core.engine.uploads import read_uploads
from llmrix_core.providers.server import Item
from llmrix_core.providers.target import Target
from llmrix_core.runtime.base import Response, Runtime
from llmrix_core.selection.route import Route
from llmrix_core.selection.strategies import BUILT_IN
from llmrix_core.state.contract import Chain
from llmrix_core.types.media import MediaReply, VideoReply
from llmrix_core.wire import media as wire
from llmrix_core.wire.forms import Form, flatten
from llmrix_core.wire.json import encode

_KIND = "video-generation"
# What the three transports raise before they have sent a byte of the request.
_FAILED_CONNECTS = frozenset(
    {
        *("ClientConnectorError", "ConnectionTimeoutError", "ClientHttpProxyError"),
        *("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError"),
    }
)


class _Create(MediaRequest[VideoReply]):
    def __init__(self, fields: Keywords, form: Form, options: Options) -> None:
        super().__init__(_KIND, fields, self._read, form)
        self._options = options

    def encode(self, target: Target, chains: Sequence[Chain]) -> bytes:
        self._target = target
        return super().encode(target, chains)

    def judge(self, error: errors.LLMRixError, response: Response | None) -> errors.LLMRixError:
        return _never_repeated(error, response)

    def _read(self, content_type: str, body: bytes) -> VideoReply:
        return _job_decoder(self._options, self._target)(content_type, body)


class _FollowUp(MediaRequest[R]):
    def __init__(
        self, job: Job, method: str, action: str, fields: Keywords, decode: Decoder[R]
    ) -> None:
        self._server_id, self._starts_job = job.server_id, method == "POST"
        super().__init__(_KIND, fields, decode)
        query = "" if self._starts_job else urlencode(flatten(fields), errors="replace")
        self.item = Item(method, f"/{quote(job.server_id, safe='')}{action}", query)

    def encode(self, target: Target, chains: Sequence[Chain]) -> bytes:
        return encode(self._fields) if self._starts_job else b""

    def judge(self, error: errors.LLMRixError, response: Response | None) -> errors.LLMRixError:
        if error.status in (404, 410):
            # An expired job, or content that is not ready, says nothing of the target's health.
            return errors.JobNotFoundError(
                "the job is gone, or has no such content yet", status=404
            )
        if error.status == 409:
            return errors.InvalidRequestError(error.message, status=409)
        return _never_repeated(error, response) if self._starts_job else error

    def texts(self) -> Iterable[str]:
        return [self._server_id, *super().texts()]


class Videos(MediaCaller):
    async def create(
        self, runtime: Runtime, prompt: str, reference: Any, keywords: Keywords
    ) -> VideoReply:
        options = self._options(_KIND, keywords)
        job_ids.check_can_sign(options.route, options.route.offering(_KIND), options.hints)
        fields, files = options.params | {"prompt": checked_text("prompt", prompt)}, []
        if isinstance(reference, Mapping):
            fields["input_reference"] = reference
        elif reference is not None:
            files = await read_uploads(runtime, options, [("input_reference", reference)])
        return await self._run(runtime, _Create(fields, Form(files), options), options)

    async def remix(
        self, runtime: Runtime, job_id: str, prompt: str, keywords: Keywords
    ) -> VideoReply:
        job, options = self._find(job_id, keywords, is_free=False)
        fields = options.params | {"prompt": checked_text("prompt", prompt)}
        request = _FollowUp(job, "POST", "/remix", fields, _job_decoder(options, job.target))
        return await self._run(runtime, request, options)

    async def get(self, runtime: Runtime, job_id: str, keywords: Keywords) -> VideoReply:
        job, options = self._find(job_id, keywords)
        request = _FollowUp(job, "GET", "", options.params, _job_decoder(options, job.target))
        return await self._run(runtime, request, options)

    async def content(self, runtime: Runtime, job_id: str, keywords: Keywords) -> MediaReply:
        job, options = self._find(job_id, keywords)
        request = _FollowUp(job, "GET", "/content", options.params, wire.decode_file)
        return await self._run(runtime, request, options)

    async def delete(self, runtime: Runtime, job_id: str, keywords: Keywords) -> VideoReply:
        job, options = self._find(job_id, keywords)
        decode = partial(wire.decode_deletion, our_id=job_id)
        request = _FollowUp(job, "DELETE", "", options.params, decode)
        return await self._run(runtime, request, options)

    def _find(
        self, job_id: str, keywords: Keywords, *, is_free: bool = True
    ) -> tuple[Job, Options]:
        """The job, and options whose route has its quotas as ever, but only the job's target."""
        options = self._options(_KIND, {**keywords, "route": None})
        job = job_ids.open_id(job_id, self._routes.values(), options.hints)
        targets = job.route.offering(_KIND) if job_ids.passes_through(job.target) else [job.target]
        route = Route(job.route.name, job.route.settings, targets, BUILT_IN["priority"])
        hints = replace(options.hints, max_latency_ms=None)
        hints = replace(hints, max_cost_usd=None) if is_free else hints
        return job, options._replace(route=route, hints=hints)


def _job_decoder(options: Options, target: Target) -> Decoder[VideoReply]:
    our_id = partial(job_ids.id_for, options.route, target, options.hints)
    return partial(wire.decode_video, our_id=our_id)


def _never_repeated(error: errors.LLMRixError, response: Response | None) -> errors.LLMRixError:
    if _was_never_sent(error) if response is None else _is_refusal(error, response):
        return error
    return errors.JobOutcomeUnknownError(
        f"{error.message.rstrip('.')}. The job may have started, so it was not sent again.",
        status=error.status,
    )


def _was_never_sent(error: errors.LLMRixError) -> bool:
    if not isinstance(error, errors.ModelConnectionError):
        return not isinstance(error, errors.ModelTimeoutError)
    return any(kind.__name__ in _FAILED_CONNECTS for kind in type(error.__context__).__mro__)


def _is_refusal(error: errors.LLMRixError, response: Response) -> bool:
    if error.status == 503:
        # A proxy also answers 503 when the server hung up on it, but in plain text or HTML.
        return error.retry_after is not None or "json" in response.headers.get("content-type", "")
    return error.status == 501 or (400 <= (error.status or 0) < 500 and error.status != 408)
