"""Which conversation a call belongs to, when the call does not say."""

from llama_index.core.instrumentation.dispatcher import (  # type: ignore[attr-defined]
    active_instrument_tags,
)

from llmrix_core import Lane

# Condensing a question and the like come as `complete` calls, and continue no chat.
COMPLETIONS = Lane("complete")


def scoped_session() -> tuple[str | None, str | None]:
    """The session's id and the tenant of the enclosing `instrument_tags` block."""
    tags = active_instrument_tags.get()
    return tags.get("session_id"), tags.get("tenant")
