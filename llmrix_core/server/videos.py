"""Video jobs. An id finds its own route, and works only for the caller that it was given to."""

from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl

from starlette.responses import Response

from llmrix_core.engine.job_ids import open_id
from llmrix_core.server.failures import is_private
from llmrix_core.server.fields import Fields, invalid
from llmrix_core.server.forms import is_form, read_form
from llmrix_core.server.media import as_sent
from llmrix_core.server.replies import answer
from llmrix_core.server.visit import Visit
from llmrix_core.types.hints import RoutingHints
from llmrix_core.types.media import VideoReply
from llmrix_core.wire.forms import Upload
from llmrix_core.wire.hints import ON_BEHALF_OF

_CREATE_FIELDS = frozenset({"seconds", "size", "negative_prompt", "seed"})
# Servers add their own paths and addresses to a job.
_SHOWN = (
    *("id", "object", "status", "progress", "seconds", "size", "prompt", "error"),
    *("created_at", "completed_at", "expires_at", "remixed_from_video_id"),
)


async def create(visit: Visit) -> Response:
    fields = await _body(visit)
    prompt, given = fields.require("prompt", str), fields.take("input_reference", object)
    if isinstance(given, dict):
        url = Fields(given, "input_reference.").require("image_url", str)
        reference: Upload | dict[str, str] | None = {"image_url": url}
    elif isinstance(given, Upload | None):
        reference = given
    else:
        raise invalid("input_reference", "must be a file, or an object with an image_url")
    options = visit.options(fields, "video-generation", _CREATE_FIELDS)
    options["hints"] = _owner(visit)
    job = await visit.router.acreate_video(prompt, reference, **options)
    return _job(visit, job, options["route"])


async def get(visit: Visit) -> Response:
    route, options = _find(visit)
    return _job(visit, await visit.router.aget_video(**options), route)


async def content(visit: Visit) -> Response:
    _, options = _find(visit)
    variant = dict(parse_qsl(visit.query.decode(errors="replace"))).get("variant")
    return as_sent(await visit.router.avideo_content(variant=variant, **options))


async def remix(visit: Visit) -> Response:
    route, options = _find(visit)
    fields = await _body(visit)
    prompt, params = fields.require("prompt", str), visit.params(fields, frozenset())
    job = await visit.router.aremix_video(prompt=prompt, extra_body=params, **options)
    return _job(visit, job, route)


async def delete(visit: Visit) -> Response:
    _, options = _find(visit)
    reply = await visit.router.adelete_video(**options)
    return answer(dict(reply.raw), reply)


async def _body(visit: Visit) -> Fields:
    return await read_form(visit) if is_form(visit) else visit.json()


def _owner(visit: Visit) -> RoutingHints:
    """A lone caller goes unnamed, so that its jobs need no secret to keep them apart."""
    hints = visit.hints()
    if not visit.is_only_caller:
        return hints
    user = hints.attributes.get(ON_BEHALF_OF, "")
    return replace(hints, attributes={**hints.attributes, "auth_principal": user})


def _find(visit: Visit) -> tuple[str, dict[str, Any]]:
    """A caller that has lost a route has lost its jobs there too."""
    job_id, hints = visit.path["id"], _owner(visit)
    job = open_id(job_id, visit.routes().values(), hints)
    return job.route.name, {"id": job_id, "hints": hints}


def _job(visit: Visit, job: VideoReply, route: str) -> Response:
    shown = {name: job.raw[name] for name in _SHOWN if name in job.raw}
    if job.error and is_private(job.error, visit.router):
        shown["error"] = {"code": "upstream_error", "message": "the upstream failed"}
    return answer(shown | {"model": route}, job)
