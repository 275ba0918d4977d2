"""The words that metrics and spans share."""

from llmrix_core.config.schema import Observability

REDACTED = "redacted"
_CANCELLATIONS = frozenset({"CancelledError", "GeneratorExit", "KeyboardInterrupt", "SystemExit"})


def candidate_label(target_id: str, settings: Observability) -> str:
    return target_id if settings.include_candidate_id else REDACTED


def outcome_of(error_type: str | None) -> str:
    """A caller that walks away is no failure, and must not set off an alert as one."""
    if error_type is None:
        return "success"
    return "cancelled" if error_type in _CANCELLATIONS else "failure"
