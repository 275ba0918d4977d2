"""What an upstream's error means, whatever its wording or shape."""

import math
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from email.utils import parsedate_to_datetime
from typing import Any

import orjson

from llmrix_core import errors
from llmrix_core.wire.redaction import redact

_OVERFLOW = re.compile(
    r"maximum context length|maximum model length|maximum allowed length|context window"
    r"|(longer than|exceeds) the (model's |available )?context (length|size)|prompt is too long"
    r"|cannot be greater than max_model_len",
    re.IGNORECASE,
)
_UNSUPPORTED = re.compile(
    r"enable-auto-tool-choice|tool-call-parser|--jinja|is not a multimodal model"
    r"|does not support (this )?(tool|image|thinking)"
    r"|response_format type is unavailable|input is not supported"
    r"|no endpoints found that|increase the physical batch size|may be provided in one prompt",
    re.IGNORECASE,
)
_BY_CODE: dict[str, type[errors.LLMRixError]] = {
    "context_length_exceeded": errors.ContextWindowError,
    "context_window_exceeded": errors.ContextWindowError,
    "exceed_context_size_error": errors.ContextWindowError,
    "content_filter": errors.ContentPolicyError,
    "content_policy_violation": errors.ContentPolicyError,
    "insufficient_quota": errors.BillingError,
    "billing_not_active": errors.BillingError,
    "credit_balance_exhausted": errors.BillingError,
    "project_spend_limit_exceeded": errors.BillingError,
    "payment_required": errors.BillingError,
    "rate_limit_exceeded": errors.RateLimitError,
    "server_error": errors.ModelUnavailableError,
    "temporarily_unavailable": errors.ModelUnavailableError,
}
_BY_STATUS: dict[int, type[errors.LLMRixError]] = {
    400: errors.InvalidRequestError,
    401: errors.AuthenticationError,
    402: errors.BillingError,
    403: errors.PermissionDeniedError,
    404: errors.ModelNotFoundError,
    405: errors.ModelNotFoundError,
    408: errors.ModelTimeoutError,
    413: errors.UnsupportedRequestError,
    422: errors.InvalidRequestError,
    429: errors.RateLimitError,
    501: errors.UnsupportedRequestError,
    504: errors.ModelTimeoutError,
}
_REMEDIES = {
    errors.AuthenticationError: "Check the API key.",
    errors.PermissionDeniedError: "Check that the key may use this model.",
    errors.BillingError: "Check the account's credit.",
    errors.ModelNotFoundError: "Check the model's name and the base URL.",
}
_NO_KEY = " If you gave none, set api_key: with a base URL, it is not read from the environment."


def from_response(status: int, headers: Mapping[str, str], body: bytes) -> errors.LLMRixError:
    """The error that a reply with a failure status stands for."""
    if 300 <= status < 400:
        return errors.ModelNotFoundError("a redirect, which is not followed", status=status)
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        document = body.decode(errors="replace")
    error = from_document(document, status)
    if error.retryable:
        error.retry_after = _retry_after(headers)
    return error


def from_document(document: Any, status: int | None = None) -> errors.LLMRixError:
    """The error in a body. Without a status, it came under 200 or inside a stream."""
    if isinstance(document, list) and document:
        document = document[0]
    detail = (document.get("error") or document) if isinstance(document, dict) else document
    if not isinstance(detail, dict):
        detail = {"message": detail}
    code, metadata = detail.get("code"), detail.get("metadata")
    if status is None:
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
    codes = [metadata.get("error_type") if isinstance(metadata, dict) else None]
    text = _message(detail)
    kind = _classify(status, map(str, [*codes, code, detail.get("type")]), text)
    return kind(text, status=status)


def make_safe(error: errors.LLMRixError, secrets: Sequence[str], texts: Iterable[str]) -> None:
    """Until this has run, an error made here holds the server's own words, whatever they quote."""
    said = redact(error.message, secrets, texts).rstrip(".") or "no message"
    error.message = f"HTTP {error.status}: {said}. {_REMEDIES.get(type(error), '')}".rstrip()
    if isinstance(error, errors.AuthenticationError) and not secrets:
        error.message += _NO_KEY
    error.args = (error.message,)


def _classify(status: int, codes: Iterable[str], text: str) -> type[errors.LLMRixError]:
    by_status = _BY_STATUS.get(status, errors.ModelUnavailableError)
    if status == 401:
        return by_status
    by_code = next((_BY_CODE[code] for code in codes if code in _BY_CODE), None)
    if by_code not in (None, errors.ModelUnavailableError):
        return by_code
    if status != 429 and _OVERFLOW.search(text):
        return errors.ContextWindowError
    if _UNSUPPORTED.search(text):
        return errors.UnsupportedRequestError
    return by_code if by_code and status != 403 else by_status


def _message(detail: Mapping[str, Any]) -> str:
    message = detail.get("message") or detail.get("detail") or ""
    if isinstance(message, list):
        # FastAPI lists its complaints, each with the offending input, which is left out.
        items = (item for item in message if isinstance(item, dict))
        message = "; ".join(f"{item.get('loc')}: {item.get('msg')}" for item in items)
    return " ".join(str(message).split())


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if (value := headers.get(name)) is None:
            continue
        try:
            seconds = float(value) * unit
        except ValueError:
            try:
                seconds = parsedate_to_datetime(value).timestamp() - time.time()
            except (OverflowError, ValueError):
                continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None
