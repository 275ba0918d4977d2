"""The OpenAI SDK's `timeout` and `max_retries` as an `Execution`, and one laid over another."""

from functools import lru_cache

from llmrix_core.config.schema import Execution


@lru_cache(maxsize=256)
def execution_for_waits(
    whole_call: float,
    *,
    read: float | None,
    max_retries: int | None,
    connect: float | None = None,
    idle: float | None = None,
) -> Execution:
    """`read` bounds each wait, and never a stream that keeps flowing. A `None` stays unset."""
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
