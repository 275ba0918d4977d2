"""OpenAI's `timeout`, which bounds one wait of one attempt, as the router's settings."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, TypeAlias

from llmrix_core import ConfigurationError, Execution

# Seconds for every wait, or for connecting and for reading.
Timeout: TypeAlias = float | tuple[float | None, float | None]
# A model's `timeout`, `stream_chunk_timeout`, `max_retries` and `execution`, as they were given.
Limits: TypeAlias = tuple[Any, Any, Any, Any]

# With every field set, so that it undoes whatever lies under it.
DEFAULTS = Execution.model_validate(Execution().model_dump())


def read_timeout(timeout: Any) -> Timeout:
    """Take seconds, a (connect, read) pair or an `httpx.Timeout`."""
    if hasattr(timeout, "read"):
        timeout = timeout.connect, timeout.read
    is_pair = isinstance(timeout, list | tuple) and len(timeout) >= 2
    waits = tuple(timeout[:2]) if is_pair else (timeout,)
    if not all(wait is None or (isinstance(wait, int | float) and wait > 0) for wait in waits):
        raise ConfigurationError(
            "timeout must be a positive number of seconds, a (connect, read) pair or httpx.Timeout"
        )
    return waits if is_pair else waits[0]


def limits_in(fields: Mapping[str, Any]) -> Limits:
    get = fields.get
    return get("timeout"), get("stream_chunk_timeout"), get("max_retries"), get("execution")


def execution_for(limits: Limits, base: Execution) -> Execution | None:
    """Only what was given is set, so that `base` fills in the rest."""
    timeout, idle, max_retries, given = limits
    execution = None if given is None else Execution.model_validate(given)  # A dump has a dict.
    if timeout is None and idle is None and max_retries is None:
        return execution
    return layered(_translated(read_timeout(timeout), idle, max_retries, base.timeout), execution)


@lru_cache(maxsize=256)
def _translated(
    timeout: Timeout | None, idle: float | None, max_retries: int | None, whole_call: float
) -> Execution:
    connect, read = timeout if isinstance(timeout, tuple) else (None, timeout)
    settings = {
        "connect_timeout": connect,
        "attempt_timeout": read,
        "stream_idle_timeout": idle or read,
        "max_retries": max_retries,
        # Or the limit on the whole call would cut short the one wait that was asked for.
        "timeout": read if read and read > whole_call else None,
    }
    return Execution.model_validate({k: v for k, v in settings.items() if v is not None})


def layered(under: Execution | None, over: Execution | None) -> Execution | None:
    """`over`'s settings, and `under`'s for the rest. A wrong type is left for the router."""
    if under is None or not isinstance(over, Execution):
        return under if over is None else over
    return under.model_copy(update={name: getattr(over, name) for name in over.model_fields_set})
