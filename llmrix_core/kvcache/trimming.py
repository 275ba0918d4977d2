"""Trimming a history in steps, so that its prefix stays still between rare, deep cuts.

A window that slides on every turn recomputes nearly all of itself on every turn.

Invariants:
- The cuts are replayed from the start, so the same history gives the same window on any worker.
- Appending a message moves the cut only if the window overflows.
- A window holds the system prompt, then the user message that its first turn began with.
- A tool's result is never parted from its call.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from llmrix_core.errors import ContextWindowError, InvalidRequestError
from llmrix_core.types.messages import SYSTEM_ROLES
from llmrix_core.wire.prompt import read_prompt

M = TypeVar("M", bound=Mapping[str, Any])

# What a chat template adds around each message.
_TOKENS_PER_MESSAGE = 4


def trim_in_steps(
    messages: Sequence[M],
    max_tokens: int,
    *,
    keep: float = 0.5,
    token_counter: Callable[[M], int] | None = None,
) -> list[M]:
    """The part of a whole history to send. Store the history, never this window.

        router.chat(trim_in_steps(history, max_tokens=8000), session_id="t1")

    Past `max_tokens`, it cuts down to the `keep` share of the room that the system prompt leaves.
    `token_counter` counts one message; the default is an estimate.
    """
    tokens = list(map(token_counter or estimate_tokens, messages))
    kept = kept_in_steps([message["role"] for message in messages], tokens, max_tokens, keep)
    return [messages[index] for index in kept]


def estimate_tokens(message: Mapping[str, Any]) -> int:
    """A message's size without a tokenizer: a token for every four characters, and its framing."""
    return read_prompt([message]).tokens + _TOKENS_PER_MESSAGE


def kept_in_steps(
    roles: Sequence[str], tokens: Sequence[int], max_tokens: int, keep: float = 0.5
) -> list[int]:
    """`trim_in_steps` for any kind of message: from their roles and sizes, the indexes to keep."""
    check_limits(max_tokens, keep)
    first = next((i for i, role in enumerate(roles) if role not in SYSTEM_ROLES), len(roles))
    room = max_tokens - sum(tokens[:first])
    # The window is `question`, if its turn was cut into, and then everything from `start`.
    question, start, newest, size = None, first, first, 0
    for index in range(first, len(roles)):
        size += tokens[index]
        if roles[index] != "tool":
            newest = index
        if size <= room:
            continue
        while start < newest and (size > keep * room or roles[start] == "tool"):
            if roles[start] == "user":
                question = start
            else:
                size -= tokens[start]
            start += 1
            if roles[start] == "user" and question is not None:
                size -= tokens[question]
                question = None
    if size > room:
        raise ContextWindowError(
            f"max_tokens is {max_tokens}, but the system prompt, the user's message and the last "
            f"step alone take {max_tokens - room + size} tokens"
        )
    return [*range(first), *([] if question is None else [question]), *range(start, len(roles))]


def check_limits(max_tokens: int, keep: float) -> None:
    if not (isinstance(max_tokens, int) and max_tokens > 0):
        raise InvalidRequestError(f"max_tokens must be a positive whole number, not {max_tokens!r}")
    if not (isinstance(keep, int | float) and 0 <= keep <= 1):
        raise InvalidRequestError(f"keep must be a share from 0 to 1, not {keep!r}")
