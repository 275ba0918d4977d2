"""OpenAI's `timeout`, which bounds one wait of one attempt, as the router's settings."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from llmrix_core import ConfigurationError, Execution
from llmrix_core.config.waits import execution_for_waits, layered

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
    waits = read_timeout(timeout)
    connect, read = waits if isinstance(waits, tuple) else (None, waits)
    translated = execution_for_waits(
        base.timeout, read=read, max_retries=max_retries, connect=connect, idle=idle
    )
    return layered(translated, execution)
