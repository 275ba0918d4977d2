"""The record of a KV-cache release."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Outcome: TypeAlias = Literal[
    "released",  # the server confirmed it
    "nothing-held",  # the server answered that it had nothing to release
    "requested",  # the server accepted it, but its answer proves nothing
    "delegated",  # the server's plugin drops the blocks when it sees the new prompt
    "isolated",  # the tenant's isolation rules out sharing, and with it release
    "untagged",  # the request named no owner, so the server cannot tell whose blocks they are
    "stale",  # this process does not hold the window that the server has
    "unsupported",  # the provider or this server has no release
    "timeout",
    "failed",
]


@dataclass(frozen=True, slots=True)
class Release:
    """A window that went stale, and what was done about it.

    Attributes:
        message_index: The first stale message. The old window's length if only tools changed.
        tool_index: The first stale tool, if one is.
        reason: A rewritten window, or the end of the session.
        blocks: How many blocks the server says it released.
    """

    session_id: str
    tenant: str | None
    target: str
    message_index: int
    tool_index: int | None
    reason: Literal["rewrite", "end"]
    outcome: Outcome
    blocks: int | None = None
