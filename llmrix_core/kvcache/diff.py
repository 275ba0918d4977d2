"""Where a chain's old window stops being the start of its new one."""

from bisect import bisect_left
from typing import NamedTuple

from llmrix_core.kvcache.window import HASH_WIDTH, Window, count
from llmrix_core.state.contract import Chain


class Cut(NamedTuple):
    """The first stale message and tool of the old window. Its length means "no message"."""

    message_index: int
    tool_index: int | None = None


def find_cut(old: Chain, new: Window) -> Cut | None:
    """`None` when nothing is stale: the windows are equal, or messages were appended."""
    if new.tool_hashes == old.tools and new.hashes.startswith(old.messages):
        return None
    kept_messages = shared_prefix(old.messages, new.hashes)
    kept_tools = shared_prefix(old.tools, new.tool_hashes)
    if kept_tools < count(old.tools):
        return Cut(kept_messages, kept_tools)
    if kept_tools < count(new.tool_hashes):
        # Tools are rendered with the system prompt, so a new one shifts all that follows it.
        kept_messages = min(kept_messages, old.system_count)
    return Cut(kept_messages) if kept_messages < count(old.messages) else None


def shared_prefix(old: str, new: str) -> int:
    """How many leading hashes are the same."""

    def differs_by(index: int) -> bool:
        return not new.startswith(old[: (index + 1) * HASH_WIDTH])

    return bisect_left(range(count(old)), True, key=differs_by)
