"""OpenAI's `timeout`, which bounds one wait of one attempt, as the router's settings."""

from functools import lru_cache
from typing import Any, TypeAlias

from llmrix_core import ConfigurationError, Execution

# Seconds for every wait, or for connecting and for reading.
Timeout: TypeAlias = float | tuple[float | None, float | None]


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


@lru_cache(maxsize=256)
def execution_for(
    timeout: Timeout | None, idle: float | None, max_retries: int | None, whole_call: float
) -> Execution:
    """Only what was given is set, so the router's own settings fill in the rest."""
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


def layered(*layers: Execution | None) -> Execution | None:
    """The settings of each layer over those of the one before."""
    merged = None
    for layer in layers:
        if merged is None:
            merged = layer
        elif layer is not None:
            merged = merged.model_copy(update=layer.model_dump(exclude_unset=True))
    return merged
