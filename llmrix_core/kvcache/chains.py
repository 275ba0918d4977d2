"""Which earlier call of a session does this one continue?

An agent, its summariser, its guards and its sub-agents all call under one session. Taking one for
another would release a cache that is still needed. So a window that is not an earlier one extended
continues a chain only on evidence, and in doubt it starts a chain of its own.
"""

from collections.abc import Sequence
from enum import IntEnum

from llmrix_core.kvcache.diff import shared_prefix
from llmrix_core.kvcache.window import HASH_WIDTH, Window, count, split
from llmrix_core.state.contract import Chain

MAX_CHAINS = 16


class _Evidence(IntEnum):
    NONE = 0
    CIRCUMSTANTIAL = 1  # a new summary, or shared messages where the reply is not known
    REPLY = 2  # the chain's reply, after a message that does not speak against it
    EXCHANGE = 3  # the chain's reply, after the very message that it answered


def find_chain(chains: Sequence[Chain], window: Window, summary_at: int | None) -> Chain | None:
    """Pick among the chains of the call's own lane."""
    extended = [chain for chain in chains if _extends(window, chain)]
    if extended:
        return max(extended, key=lambda chain: (len(chain.messages), chain.used_at))
    if not chains:
        return None
    replies = {
        window.gist(message): index
        for index, message in enumerate(window.messages)
        if message["role"] == "assistant"
    }
    weighed = [(_weigh(chain, window, replies, summary_at), chain) for chain in chains]
    best = max(evidence for evidence, _ in weighed)
    likeliest = [chain for evidence, chain in weighed if evidence == best]
    if best is _Evidence.NONE or (best is _Evidence.REPLY and len(likeliest) > 1):
        return None
    return max(likeliest, key=lambda chain: chain.used_at)


def with_other_system(chains: Sequence[Chain], window: Window) -> Chain | None:
    """The chain that a window would extend, but for its system prompt. Too little to release on."""
    history = window.hashes[window.system_count * HASH_WIDTH :]
    for chain in sorted(chains, key=lambda chain: chain.used_at, reverse=True):
        old = chain.messages[chain.system_count * HASH_WIDTH :]
        if len(history) > len(old) and history.startswith(old):
            return None if window.hashes.startswith(chain.messages) else chain
    return None


def to_drop(chains: Sequence[Chain]) -> list[str]:
    """Make room for one more. One-off calls go first, so a burst of them spares the main chain."""
    excess = len(chains) + 1 - MAX_CHAINS
    if excess <= 0:
        return []
    # The oldest chain is spared too: a conversation's first turn has not had its second yet.
    _, *others = sorted(chains, key=lambda chain: chain.used_at)
    return [chain.id for chain in sorted(others, key=lambda chain: chain.turns > 1)[:excess]]


def _extends(window: Window, chain: Chain) -> bool:
    if window.tool_hashes != chain.tools or not window.hashes.startswith(chain.messages):
        return False
    # A judge may send the same history with its question where the reply should stand.
    following = window.messages[count(chain.messages) : count(chain.messages) + 1]
    return not chain.reply or all(message["role"] == "assistant" for message in following)


def _weigh(
    chain: Chain, window: Window, replies: dict[str, int], summary_at: int | None
) -> _Evidence:
    same_tools = window.tool_hashes == chain.tools
    if chain.system_count:
        same_system = window.hashes.startswith(chain.messages[:HASH_WIDTH])
    else:
        same_system = window.system_count == 0 or summary_at == 0
    if not same_system and not (same_tools and chain.tools):
        return _Evidence.NONE

    if not chain.reply:
        related = not set(split(chain.messages)).isdisjoint(split(window.hashes))
        return _Evidence.CIRCUMSTANTIAL if related else _Evidence.NONE
    if chain.tools and not window.tool_hashes:
        return _Evidence.NONE  # What a guard that reads the agent's history looks like.
    if (index := replies.get(chain.reply)) is not None and (held := _holds(chain, window, index)):
        return held
    if summary_at is None or not (same_system and same_tools):
        return _Evidence.NONE
    is_new = window.hash_at(summary_at) not in split(chain.messages)
    return _Evidence.CIRCUMSTANTIAL if is_new else _Evidence.NONE


def _holds(chain: Chain, window: Window, index: int) -> _Evidence:
    """The message at `index` reads like the chain's reply. But many replies are just "OK"."""
    if index < shared_prefix(chain.messages, window.hashes):
        return _Evidence.NONE
    before = window.speaker_before(index)
    if before is not None and window.gist(window.messages[before]) == chain.anchor:
        return _Evidence.EXCHANGE
    old = split(chain.messages)
    if window.hash_at(index) in old:
        return _Evidence.NONE
    fits = chain.distinctive or before is None or window.hash_at(before) in old
    return _Evidence.REPLY if fits else _Evidence.NONE
