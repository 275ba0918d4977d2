"""Every error that LLMRix raises. None holds a key or a prompt."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from types import MappingProxyType
from typing import Any, ClassVar


@dataclass(frozen=True, slots=True)
class FailedAttempt:
    """One try on one target that gave no answer."""

    target: str
    error_type: str
    message: str
    status: int | None
    seconds: float


class LLMRixError(Exception):
    """The base of all our errors.

    Attributes:
        status: The upstream's HTTP status, where there was one.
        retry_after: Seconds until the same call may pass, where that is known.
        target: The target that failed last.
        request_id: The id that the call's events and logs carry.
        attempts: Every failed attempt of the call, in order.
        partial: The `ChatReply` so far, when a stream failed after its output began.
        excluded: Why each target that was not tried was left out.
        is_relayed: A gateway's own router raised it, after any retries that were worth making.
    """

    retryable: ClassVar[bool] = False
    target: str | None = None
    request_id: str | None = None
    attempts: tuple[FailedAttempt, ...] = ()
    partial: Any = None
    excluded: Mapping[str, str] = MappingProxyType({})
    is_relayed = False

    def __init__(
        self, message: str, *, status: int | None = None, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.retry_after = retry_after

    def __str__(self) -> str:
        text = f"{self.target}: {self.message}" if self.target else self.message
        if len(self.attempts) < 2 and all(a.message == self.message for a in self.attempts):
            return text
        lines = (
            f"\n  {number}. {a.target} after {a.seconds:.2f} s: {a.error_type}: {a.message}"
            for number, a in enumerate(self.attempts, 1)
        )
        return f"{text}\nAttempts:{''.join(lines)}"


class ConfigurationError(LLMRixError, ValueError):
    """The configuration cannot be used."""


class MissingExtraError(LLMRixError, ImportError):
    """A feature needs an extra that is not installed."""


class InvalidRequestError(LLMRixError):
    """The request is at fault, so no other target would do better."""


class ContextWindowError(InvalidRequestError):
    """The prompt is longer than the model's context."""


class ContentPolicyError(InvalidRequestError):
    """The provider's content filter refused the request."""


class UnsupportedRequestError(InvalidRequestError):
    """The target lacks a feature that the request uses. Another target may have it."""


class JobNotFoundError(InvalidRequestError):
    """No job has this id: it is mistyped, expired, deleted, or another caller's."""


class NoCandidateError(LLMRixError):
    """No target of the route fits the request. `excluded` says why, for each."""


class PromptTooLongError(NoCandidateError, ContextWindowError):
    """Every target that could serve the request has too small a `max-input-tokens`."""


class BudgetExceededError(NoCandidateError):
    """A further attempt could cost more than `max_cost_usd` allows."""


class AuthenticationError(LLMRixError):
    """The target refused its API key."""


class PermissionDeniedError(LLMRixError):
    """The key may not use this model."""


class BillingError(LLMRixError):
    """The account has no credit left."""


class ModelNotFoundError(LLMRixError):
    """The target does not know the model's name or the URL's path."""


class RateLimitError(LLMRixError):
    """Too many requests. `retry_after` says when to come back."""

    retryable = True


class QuotaExceededError(RateLimitError):
    """A limit in the router's own configuration refused the call."""


class ModelUnavailableError(LLMRixError):
    """The target failed or sent something that is no answer."""

    retryable = True


class ModelConnectionError(ModelUnavailableError):
    """The target could not be reached, or the connection broke."""


class IncompleteStreamError(ModelUnavailableError):
    """A stream ended before its finish reason. `partial` holds what arrived."""


class ResponseTooLargeError(ModelUnavailableError):
    """The target sent more than the stated limit."""

    retryable = False


class JobOutcomeUnknownError(ModelUnavailableError):
    """The request for a job failed, but may have started it. To send it again may pay twice."""

    retryable = False


class ModelTimeoutError(LLMRixError):
    """A deadline passed. The message names its setting."""

    retryable = True


class OutputParseError(LLMRixError):
    """An `output_parser` refused the answer. `partial` holds the reply."""


class StateUnavailableError(LLMRixError):
    """The shared state cannot be reached, so limits cannot be checked."""

    retryable = True


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into one line that names the extra to install."""
    try:
        yield
    except MissingExtraError:
        raise
    except ImportError as error:
        raise MissingExtraError(
            f"{error}. Install LLMRix's '{extra}' extra: pip install '.[{extra}]' in its checkout."
        ) from None


def misspelt_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that a name is unknown, with the nearest valid one."""
    nearest = get_close_matches(name.lower(), list(known), n=1, cutoff=0.5)
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"unknown {kind} {name!r}.{guess}"


def unknown_name(kind: str, name: str, known: Iterable[str]) -> str:
    """Like `misspelt_name`, and list the choices too."""
    names = sorted(known)
    choices = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return f"{misspelt_name(kind, name, names)} Expected one of: {choices or '(none)'}"
