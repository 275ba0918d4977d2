"""How a memory's session reaches the LLM: on the messages that were read from it.

The first and last text of a window are a `TextBlock` subclass with a private attribute. Prompt
templates copy it along, but stores, traces and other libraries' requests see only the text.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from llama_index.core.base.llms.types import ChatMessage, TextBlock
from pydantic import PrivateAttr

from llmrix_llamaindex._messages import ROLES, SYSTEM_ROLES
from llmrix_llamaindex._scope import Conversation, current_scope, scoped_conversation
from llmrix_llamaindex._trimmer import Trimmer

# A context engine's system prompt changes on each turn, and it has only the one line of prompts.
_ENGINE_CHAIN = "memory:engine"


@dataclass(slots=True, repr=False, eq=False)
class Reading:
    """One read of a memory.

    Attributes:
        kept: For each marked or later message of the window, its index in the history.
        opening: The system prompt that the memory itself gave, which its blocks keep changing.
    """

    conversation: Conversation
    trimmer: Trimmer
    kept: list[int]
    opening: str | None
    by_engine: bool
    marks: int = 0

    def __deepcopy__(self, memo: object) -> Self:
        return self


class Recalled(NamedTuple):
    """What a call's messages and scope say of it. Only a whole window has a `chain`."""

    messages: Sequence[ChatMessage]
    conversation: Conversation | None = None
    chain: str | None = None


class _MarkedText(TextBlock):
    _place: tuple[Reading, int] = PrivateAttr()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TextBlock) and other.text == self.text

    def __reduce__(self) -> tuple[Any, ...]:
        return _plain, (self.text,)


def _plain(text: str) -> TextBlock:
    return TextBlock(text=text)


def mark(window: list[ChatMessage], reading: Reading) -> None:
    texts = [
        (offset, position, block.text)
        for offset, message in enumerate(window)
        for position, block in enumerate(message.blocks)
        if block.block_type == "text"
    ]
    if window and not texts:
        texts = [(0, len(window[0].blocks), "")]
    for offset, position, text in {*texts[:1], *texts[-1:]}:
        block = _MarkedText(text=text)
        block._place = reading, offset
        window[offset].blocks[position : position + 1] = [block]
        reading.marks += 1


def recall(messages: Sequence[ChatMessage], tools: Sequence[Mapping[str, Any]] | None) -> Recalled:
    found = [
        (index, block._place)
        for index, message in enumerate(messages)
        for block in message.blocks
        if type(block) is _MarkedText
    ]
    if not found:
        return _from_scope(messages)
    starts = {(reading, index - offset) for index, (reading, offset) in found}
    reading, start = next(iter(starts))
    if any(other.conversation.served is not reading.conversation.served for other, _ in starts):
        return Recalled(messages)  # It reads several conversations, and is part of none.
    if len(starts) > 1 or len(found) != reading.marks or start < 0:
        return Recalled(messages, reading.conversation)
    if not (reading.by_engine or reading.trimmer.in_turn):
        # A question that the memory does not hold may be a judge's, so the router weighs it.
        return Recalled(messages, reading.conversation)
    chain = _ENGINE_CHAIN if reading.by_engine else _agent_chain(messages[:start], tools, reading)
    return Recalled(_refitted(messages, start, reading), reading.conversation, chain)


def _from_scope(messages: Sequence[ChatMessage]) -> Recalled:
    if (scope := current_scope.get()) is None:
        return Recalled(messages)
    asks = scope.first_question and messages and messages[-1].content == scope.first_question
    return Recalled(messages, scoped_conversation(), _ENGINE_CHAIN if asks else None)


def _agent_chain(
    head: Sequence[ChatMessage], tools: Sequence[Mapping[str, Any]] | None, reading: Reading
) -> str:
    """Agents that share a memory each keep their cache, since a handoff may come back."""
    if tools:
        functions = [tool.get("function", tool) for tool in tools]
        return f"memory:tools:{[(one.get('name'), one.get('description')) for one in functions]}"
    prompt = head[0].content if head and ROLES[head[0].role] in SYSTEM_ROLES else None
    return f"memory:prompt:{None if prompt == reading.opening else prompt}"


def _refitted(
    messages: Sequence[ChatMessage], start: int, reading: Reading
) -> Sequence[ChatMessage]:
    """An agent keeps a turn's steps in a scratchpad, where the memory cannot trim them."""
    trimmer, end = reading.trimmer, start + len(reading.kept)
    steps = messages[end:]
    if not (steps and trimmer.in_turn and ROLES[steps[0].role] == "assistant"):
        return messages
    kept, stored = set(trimmer.kept_with(steps)), len(trimmer.roles)
    indexes = [*reading.kept, *range(stored, stored + len(steps))]
    rest = zip(indexes, messages[start:], strict=True)
    return [*messages[:start], *(message for index, message in rest if index in kept)]
