"""The ids that callers hold for their jobs.

An id is the server's own id behind a signature over it, the route, the target and the caller. The
last three are not in the id: opening one tries each place where the job could be. So an id names
nothing of the configuration, needs no shared state, and is just as unknown to any other caller.
A router over nothing but a gateway hands out the gateway's ids, which are made in the same way.
"""

import hmac
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterable
from typing import NamedTuple

from llmrix_core.errors import ConfigurationError, JobNotFoundError
from llmrix_core.providers.target import Target
from llmrix_core.selection.route import Route
from llmrix_core.types.hints import RoutingHints

_PREFIX = "video_"
_SIGNATURE_BYTES = 16
_MAX_SERVER_ID_BYTES = 512
_MAX_ID_CHARS = 1024
_OUR_FORM = re.compile(rf"{_PREFIX}[\w-]+")


class Job(NamedTuple):
    route: Route
    target: Target
    server_id: str


def check_can_sign(route: Route, targets: Iterable[Target], hints: RoutingHints) -> None:
    """Refuse to start a job whose id its caller's neighbours could work out for themselves."""
    for target in targets:
        if not _can_sign(target, hints):
            raise ConfigurationError(
                f"route {route.name!r}: {target.name} has no API key fit to sign job ids with, so "
                "they could be forged. Set state.session-key to a long random secret"
            )


def id_for(route: Route, target: Target, hints: RoutingHints, server_id: str) -> str:
    if passes_through(target):
        if not _OUR_FORM.fullmatch(server_id):
            raise ValueError
        return server_id
    inner = server_id.encode()
    # Quoting keeps any other id within its one segment of a path.
    if not inner.strip(b".") or len(inner) > _MAX_SERVER_ID_BYTES:
        raise ValueError
    # The URL, not the replica's number, which changes when the list of replicas does.
    signed = ascii((route.name, target.name, target.server.base_url, *_caller(hints), inner))
    signature = hmac.digest(target.server.job_key, signed.encode(), "sha256")[:_SIGNATURE_BYTES]
    return _PREFIX + urlsafe_b64encode(signature + inner).rstrip(b"=").decode()


def open_id(job_id: object, routes: Iterable[Route], hints: RoutingHints) -> Job:
    if not (isinstance(job_id, str) and job_id.isascii() and len(job_id) <= _MAX_ID_CHARS):
        raise _not_found()
    try:
        inner = urlsafe_b64decode(job_id.removeprefix(_PREFIX) + "==")[_SIGNATURE_BYTES:]
        for route in routes:
            for target in route.offering("video-generation"):
                server_id = job_id if passes_through(target) else inner.decode()
                expected = id_for(route, target, hints, server_id)
                if hmac.compare_digest(expected, job_id) and _can_sign(target, hints):
                    return Job(route, target, server_id)
    except ValueError:
        pass
    raise _not_found()


def passes_through(target: Target) -> bool:
    return target.relay is not None and target.relay.is_alone


def _not_found() -> JobNotFoundError:
    return JobNotFoundError("no video job has this id", status=404)


def _caller(hints: RoutingHints) -> tuple[str, str]:
    return str(hints.tenant or ""), str(hints.attributes.get("auth_principal") or "")


def _can_sign(target: Target, hints: RoutingHints) -> bool:
    """Callers with no name have nobody to be kept apart from, and so need no secret."""
    return target.server.has_secret or passes_through(target) or not any(_caller(hints))
