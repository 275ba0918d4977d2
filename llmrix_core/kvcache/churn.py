"""Notices a prefix that changes on nearly every turn, and says once what to do about it."""

import logging

from llmrix_core.kvcache.diff import Cut
from llmrix_core.kvcache.window import count
from llmrix_core.state.contract import Chain

logger = logging.getLogger("llmrix")

_TURNS, _TOO_MANY = 8, 6
_REMEDIES = {
    "tools": "Send the same tools in the same order on every turn.",
    "system": (
        "It is part of the system prompt. Move what changes, such as a clock or retrieved text, "
        "into the last message."
    ),
    "history": (
        "A window that slides does this. Trim in steps instead, with CacheAwareTrimMiddleware, "
        "trim_in_steps or SessionMemory."
    ),
}


class ChurnWarner:
    """One line for each kind of cause, since every conversation of a program has the same one."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def note(self, previous: Chain, cut: Cut | None, tools_changed: bool) -> int:
        """Returns the chain's `rewrites` with this turn added."""
        # A change near the end, such as context added to the newest question, costs little.
        costly = cut is not None and (
            tools_changed or cut.message_index <= count(previous.messages) / 2
        )
        rewrites = (previous.rewrites << 1 | costly) % (1 << _TURNS)
        if cut is not None and costly and rewrites.bit_count() >= _TOO_MANY:
            in_system = cut.message_index < previous.system_count
            cause = "tools" if tools_changed else "system" if in_system else "history"
            if cause not in self._said:
                self._said.add(cause)
                logger.warning(
                    "%s changed on %d of a conversation's last %d turns, so the server computes "
                    "all that follows again each time. %s",
                    "The tool list" if tools_changed else f"Message {cut.message_index}",
                    rewrites.bit_count(),
                    _TURNS,
                    _REMEDIES[cause],
                )
        return rewrites
