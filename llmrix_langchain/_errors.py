"""Errors that are both ours and LangChain's, so that its retry and fallback middleware work."""

from functools import cache
from types import TracebackType
from typing import Any

from langchain_core import exceptions as standard

import llmrix_core as core
from llmrix_langchain._replies import to_message

# An error takes the row of its nearest class.
_STANDARD: dict[type, tuple[type, ...]] = {
    core.ContextWindowError: (standard.ContextOverflowError, standard.ModelInvalidRequestError),
    core.InvalidRequestError: (standard.ModelInvalidRequestError,),
    core.AuthenticationError: (standard.ModelAuthenticationError,),
    core.PermissionDeniedError: (standard.ModelPermissionDeniedError,),
    core.ModelNotFoundError: (standard.ModelNotFoundError,),
    core.RateLimitError: (standard.ModelRateLimitError,),
    core.ModelConnectionError: (standard.ModelConnectionError,),
    core.IncompleteStreamError: (standard.IncompleteStreamError,),
    core.ModelUnavailableError: (standard.ModelAPIError,),
    core.ModelTimeoutError: (standard.ModelTimeoutError,),
    core.LLMRixError: (standard.ModelError,),
}


class StandardErrors:
    """A `with` block that re-raises an `LLMRixError` as one that is LangChain's too."""

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, core.LLMRixError) and not isinstance(error, standard.ModelError):
            both = _new(type(error), error.args)
            vars(both).update(vars(error))
            if isinstance(both, standard.IncompleteStreamError):
                both.raw_message = to_message(error.partial) if error.partial else None
            raise both.with_traceback(traceback) from error.__cause__


def _new(ours: type, args: tuple[Any, ...]) -> core.LLMRixError:
    both = _combined(ours)
    return both.__new__(both, *args)


@cache
def _combined(ours: type[core.LLMRixError]) -> type[core.LLMRixError]:
    theirs = next(_STANDARD[base] for base in ours.__mro__ if base in _STANDARD)
    members = {
        "__doc__": ours.__doc__,
        "__module__": ours.__module__,
        "is_retryable": ours.retryable,
        # Pickle finds a class by its name, and this one's name leads to `ours`.
        "__reduce__": lambda error: (_new, (ours, error.args), vars(error)),
    }
    return type(ours.__name__, (ours, *theirs), members)
