"""What each kind of failure means for the call, and for the target's health."""

from enum import Enum, auto

from llmrix_core import errors
from llmrix_core.config.schema import Execution
from llmrix_core.state.contract import Penalty

# A revoked key or an empty account stays that way for a while.
_LONG_COOLDOWN_FACTOR = 10
# One wrong header must not take a target away for days.
_LONGEST_REST = 3600.0


class Next(Enum):
    GIVE_UP = auto()  # the request is at fault, or must not be repeated
    LARGER_TARGET = auto()
    OTHER_TARGET = auto()
    OTHER_TARGET_FIRST = auto()  # and this one again if no other serves
    SAME_TARGET = auto()  # a blip is not worth a conversation's cache


def next_step(error: errors.LLMRixError) -> Next:
    if isinstance(error, errors.ContextWindowError):
        return Next.LARGER_TARGET
    if isinstance(error, errors.UnsupportedRequestError):
        return Next.OTHER_TARGET
    if isinstance(error, errors.InvalidRequestError | errors.JobOutcomeUnknownError):
        return Next.GIVE_UP
    if not error.retryable:
        return Next.OTHER_TARGET
    if isinstance(error, errors.ModelUnavailableError) and error.retry_after is None:
        return Next.SAME_TARGET
    return Next.OTHER_TARGET_FIRST


def penalty_for(error: errors.LLMRixError, execution: Execution) -> Penalty | None:
    if error.is_relayed or isinstance(
        error, errors.InvalidRequestError | errors.ConfigurationError
    ):
        return None
    if error.retry_after is not None:
        return Penalty(1, min(error.retry_after, _LONGEST_REST), is_rest=True)
    if isinstance(error, errors.AuthenticationError | errors.BillingError):
        return Penalty(1, execution.cooldown * _LONG_COOLDOWN_FACTOR)
    return Penalty(execution.failure_threshold, execution.cooldown)
