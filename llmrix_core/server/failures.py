"""Errors in OpenAI's shape.

Invariants:
- 401, 403 and 404 are about the caller. An upstream's own are a 502.
- An upstream's words are passed on only about a bad request, and only if they name no address
  and no credential. Whatever is withheld is logged under the request's id.
"""

import logging
import math
import re
from asyncio import CancelledError
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from llmrix_core import errors
from llmrix_core.router import Router
from llmrix_core.server.replies import Json, header_text

logger = logging.getLogger("llmrix")

_PRIVATE = re.compile(
    r"://|\d\.\d+\.\d+\.\d|[\w\]]:\d{2,5}\b|\.(?:com|net|io|ai|internal|local|svc)\b|\borg-\w"
    r"|api.?key|access.?(?:key|token)|auth|credential|bearer|secret|password|signature",
    re.IGNORECASE,
)
_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    429: "rate_limit_error",
}


class Refusal(errors.InvalidRequestError):
    """The gateway's own no. `kind` is the error that a router would have raised in its place."""

    def __init__(
        self,
        http_status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        kind: type[errors.LLMRixError] = errors.InvalidRequestError,
    ) -> None:
        super().__init__(message)
        self.http_status, self.param, self.code, self.kind = http_status, param, code, kind


def _shutting_down() -> Refusal:
    message = "the gateway stopped before the answer was whole"
    return Refusal(503, message, code="shutting_down", kind=errors.ModelUnavailableError)


class _Form(NamedTuple):
    status: int
    code: str | None
    in_our_words: str


_MISCONFIGURED = _Form(502, "upstream_error", "the gateway cannot use this route's upstream")
# The first class that fits decides.
_FORMS: dict[type[Exception], _Form] = {
    errors.JobNotFoundError: _Form(404, "video_not_found", "no video job has this id"),
    errors.JobOutcomeUnknownError: _Form(502, "job_outcome_unknown", "the job may have started"),
    errors.ContextWindowError: _Form(400, "context_length_exceeded", "the prompt is too long"),
    errors.ContentPolicyError: _Form(400, "content_policy_violation", "a filter refused it"),
    errors.InvalidRequestError: _Form(400, None, "the upstream refused the request as invalid"),
    errors.NoCandidateError: _Form(503, "no_candidate", "no target can serve the request"),
    errors.AuthenticationError: _MISCONFIGURED,
    errors.PermissionDeniedError: _MISCONFIGURED,
    errors.ModelNotFoundError: _MISCONFIGURED,
    errors.BillingError: _Form(402, "account_capacity_required", "the upstream is out of credit"),
    errors.QuotaExceededError: _Form(429, "quota_exceeded", "a limit refused the request"),
    errors.RateLimitError: _Form(429, "rate_limit_exceeded", "the upstream limits its rate"),
    errors.ModelTimeoutError: _Form(503, "upstream_timeout", "the upstream timed out"),
    errors.IncompleteStreamError: _Form(503, "upstream_error", "the upstream's answer was cut off"),
    errors.ModelConnectionError: _Form(503, "upstream_error", "the upstream cannot be reached"),
    errors.ModelUnavailableError: _Form(503, "upstream_error", "the upstream failed"),
    errors.StateUnavailableError: _Form(503, "state_unavailable", "limits cannot be checked now"),
    Exception: _Form(500, "internal_error", "the gateway failed"),
}
_WORDED_BY_THE_ROUTER = (
    errors.InvalidRequestError,
    errors.NoCandidateError,
    errors.RateLimitError,
    errors.ModelTimeoutError,
)


class Failure:
    """One error, as a caller may see it. `detail` is the object under `error`."""

    def __init__(self, raised: BaseException, request_id: str, router: Router) -> None:
        if isinstance(raised, errors.LLMRixError):
            error = raised
        elif isinstance(raised, CancelledError):
            error = _shutting_down()  # Or the client has gone, and then nobody reads it.
        else:
            logger.error("Request %s failed in the gateway", request_id, exc_info=raised)
            error = errors.LLMRixError(type(raised).__name__)
        if isinstance(error, Refusal):
            status, code, param, kind = error.http_status, error.code, error.param, error.kind
            message = error.message
        else:
            form = next(form for base, form in _FORMS.items() if isinstance(error, base))
            status, code, param, kind = form.status, form.code, None, type(error)
            if status == 503 and error.status is not None:
                status = error.status if 500 <= error.status < 600 else 502
            message = error.message
            if not _may_be_quoted(error, router):
                logger.warning("Request %s failed: %r", request_id, str(error))
                message = f"{form.in_our_words}. The gateway's log has more, under {request_id}"
        self._error, self._status, self._request_id = error, status, request_id
        # The gateway has made the retries that were worth making. What is left is to wait.
        self._should_retry = not error.attempts and (
            error.retry_after is not None or kind is errors.StateUnavailableError
        )
        usual_type = "server_error" if status >= 500 else "invalid_request_error"
        self.detail: dict[str, Any] = {
            "message": message,
            "type": _TYPES.get(status, usual_type),
            "param": param,
            "code": code,
            "llmrix": {"error": kind.__name__, "request_id": request_id, **_particulars(error)},
        }

    def response(self) -> Json:
        error = self._error
        headers = {
            "x-request-id": self._request_id,
            "x-should-retry": "true" if self._should_retry else "false",
            "x-llmrix-error": self.detail["llmrix"]["error"],
            "x-llmrix-attempts": str(len(error.attempts)),
        }
        if error.target:
            headers["x-llmrix-target"] = header_text(error.target)
        if error.retry_after is not None:
            headers["retry-after"] = str(math.ceil(error.retry_after))
            headers["retry-after-ms"] = str(math.ceil(error.retry_after * 1000))
        if self._status == 401:
            headers["www-authenticate"] = "Bearer"
        return Json({"error": self.detail}, self._status, headers)


def _may_be_quoted(error: errors.LLMRixError, router: Router) -> bool:
    if error.status is None:
        return isinstance(error, _WORDED_BY_THE_ROUTER)
    return isinstance(error, errors.InvalidRequestError) and not is_private(error.message, router)


def is_private(text: str, router: Router) -> bool:
    """Whether an upstream's words may name an address or a credential."""
    hosts = {urlsplit(target.server.base_url).hostname or "" for target in router.targets.values()}
    words = re.findall(r"\w+(?:[.-]\w+)*", text.lower())
    return bool(_PRIVATE.search(text)) or not hosts.isdisjoint(words)


def _particulars(error: errors.LLMRixError) -> dict[str, Any]:
    attempts = [
        {"target": a.target, "error": a.error_type, "status": a.status, "seconds": a.seconds}
        for a in error.attempts
    ]
    return {
        "target": error.target,
        "status": error.status,
        "retry_after": error.retry_after,
        "attempts": attempts,
        "excluded": dict(error.excluded),
    }
