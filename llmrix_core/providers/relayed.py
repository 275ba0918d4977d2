"""Reads what a gateway adds to OpenAI's format: its errors, its releases and a stream's summary."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from llmrix_core import errors
from llmrix_core.types.releases import Release
from llmrix_core.types.replies import ChatChunk, ChatReply
from llmrix_core.wire import failures
from llmrix_core.wire.chat import ReplyAssembler
from llmrix_core.wire.json import WRONG_SHAPE, decode

_CLASSES: dict[str, type[errors.LLMRixError]] = {
    name: kind
    for name, kind in vars(errors).items()
    if isinstance(kind, type) and issubclass(kind, errors.LLMRixError)
}
_RELEASE_FIELDS = ("target", "message_index", "tool_index", "reason", "outcome", "blocks")


class UnknownRequestError(errors.InvalidRequestError):
    """No answer at this gateway awaits the feedback."""


class Assembler(ReplyAssembler):
    """Keeps the last event's `llmrix` object in `raw`, where a whole reply has it."""

    _summary: Mapping[str, Any] = {}

    def add_event(self, data: bytes) -> ChatChunk | None:
        if b'"llmrix"' in data and isinstance(event := decode(data), dict):
            if error := _error_in(event, None):
                raise error
            if "llmrix" in event:
                self._summary = event
        return super().add_event(data)

    def reply(self) -> ChatReply:
        reply = super().reply()
        reply.raw = {**self._summary, **reply.raw}
        return reply


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> errors.LLMRixError:
    """A failure in any other shape comes from something in front of the gateway."""
    with suppress(errors.ModelUnavailableError):
        if error := _error_in(decode(body), status):
            return error
    return failures.from_response(status, headers, body)


def releases(listed: Any, session_id: str, tenant: str | None) -> list[Release]:
    """Under the caller's own names. A record that cannot be read is not worth an answer."""
    with suppress(*WRONG_SHAPE):
        return [
            Release(session_id, tenant, **{name: one[name] for name in _RELEASE_FIELDS})
            for one in listed
        ]
    return []


def number(text: str | None) -> float | None:
    with suppress(ValueError):
        return float(text or "")
    return None


def count(text: str) -> int:
    return int(text) if text.isdecimal() else 0


def _error_in(document: Any, http_status: int | None) -> errors.LLMRixError | None:
    try:
        detail = document["error"]
        about, message = detail["llmrix"], str(detail["message"])
        kind = _CLASSES[about["error"]]
        if own := _own_trouble(kind, message, detail["code"], http_status, about):
            return own
        error = kind(message, status=about["status"], retry_after=about["retry_after"])
        error.is_relayed, error.excluded = True, dict(about["excluded"])
        error.target, error.request_id = about["target"], about["request_id"]
        error.attempts = _attempts(about["attempts"], error)
    except WRONG_SHAPE:
        return None
    return error


def _own_trouble(
    kind: type[errors.LLMRixError],
    message: str,
    code: str | None,
    http_status: int | None,
    about: Mapping[str, Any],
) -> errors.LLMRixError | None:
    """What is wrong with the gateway itself is handled like any target's failure."""
    if code == "shutting_down" or kind is errors.LLMRixError:
        return kind(message)  # With no status it is no refusal: a job may have started.
    if code == "request_not_found":
        return UnknownRequestError(message)
    if code in ("model_not_found", "unknown_url"):
        return errors.ModelNotFoundError(message, status=http_status)
    is_stateless = kind is errors.StateUnavailableError and not about["attempts"]
    return kind(message, status=http_status) if is_stateless or http_status in (401, 403) else None


def _attempts(listed: Any, error: errors.LLMRixError) -> tuple[errors.FailedAttempt, ...]:
    """The gateway words only its final error."""
    return tuple(
        errors.FailedAttempt(
            one["target"],
            one["error"],
            error.message
            if one is listed[-1] and one["error"] == type(error).__name__
            else "failed behind the gateway",
            one["status"],
            one["seconds"],
        )
        for one in listed
    )
