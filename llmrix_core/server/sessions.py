"""A caller's conversations: their names, their releases and their end."""

from contextvars import ContextVar
from typing import Any

from llmrix_core.events import CacheReleased, Event
from llmrix_core.server.auth import Caller
from llmrix_core.server.fields import Fields, invalid
from llmrix_core.server.replies import Json
from llmrix_core.server.visit import Visit
from llmrix_core.types.hints import Lane
from llmrix_core.types.releases import Release

_LONGEST_NAME = 1024
# Callers choose their request ids, so only the task can say whose a release is.
_releases: ContextVar[list[dict[str, Any]] | None] = ContextVar("releases", default=None)


def owned(caller: Caller, name: str) -> str:
    """The router keeps tenants apart. Callers without one are kept apart here."""
    return name if caller.tenant else f"{len(caller.principal)}:{caller.principal}:{name}"


def take_session(visit: Visit, fields: Fields) -> str | None:
    name = _named(visit, "x-session-id", "session_id", fields.take("session_id", str))
    return owned(visit.caller, name) if name else None


def take_chain(visit: Visit, fields: Fields) -> str | Lane | None:
    chain = fields.take("chain", object)
    if isinstance(chain, dict):
        lane = Fields(chain, "chain.")
        name, summary_at = lane.take("lane", str), lane.take("summary_at", int)
        if summary_at is not None and summary_at < 0:
            raise invalid("chain.summary_at", "must be 0 or more")
        return Lane(name or "", summary_at)
    if not isinstance(chain, str | None):
        raise invalid("chain", "must be a string or an object")
    return _named(visit, "x-llmrix-chain", "chain", chain)


def watch_releases() -> list[dict[str, Any]]:
    """A list that receives the releases of this request's call."""
    seen: list[dict[str, Any]] = []
    _releases.set(seen)
    return seen


def note_release(event: Event) -> None:
    if type(event) is CacheReleased and (seen := _releases.get()) is not None:
        seen.append(_described(event.release))


async def end_session(visit: Visit) -> Json:
    fields = Fields({}) if not visit.body else visit.json()
    if (session := take_session(visit, fields)) is None:
        raise invalid("session_id", "is required")
    visit.params(fields, frozenset())
    releases = await visit.router.aend_session(session, tenant=visit.caller.tenant)
    # Another key of the tenant may have used a route that this one has no business seeing.
    own = {target.id for route in visit.routes().values() for target in route.targets}
    return Json({"object": "list", "data": [_described(r) for r in releases if r.target in own]})


def _named(visit: Visit, header: str, param: str, in_body: str | None) -> str | None:
    in_header = visit.headers.get(header)
    if in_header and in_body and in_header != in_body:
        raise invalid(param, f"differs from the {header} header; send one of them")
    name = in_header or in_body or None
    if name and len(name) > _LONGEST_NAME:
        raise invalid(param, f"is longer than the limit of {_LONGEST_NAME:,} characters")
    return name


def _described(release: Release) -> dict[str, Any]:
    names = "target", "reason", "outcome", "message_index", "tool_index", "blocks"
    return {name: getattr(release, name) for name in names}
