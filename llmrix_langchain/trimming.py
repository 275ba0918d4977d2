"""Trimming LangChain's messages in steps, for chains and graphs."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeAlias, overload

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage, MessageLikeRepresentation, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableLambda

from llmrix_core import estimate_tokens, kept_in_steps
from llmrix_langchain._errors import StandardErrors
from llmrix_langchain._messages import to_wire

History: TypeAlias = Iterable[MessageLikeRepresentation] | PromptValue
TokenCounter: TypeAlias = Callable[[list[BaseMessage]], int] | BaseLanguageModel[Any]


@overload
def trim_in_steps(
    messages: History,
    max_tokens: int,
    *,
    keep: float = ...,
    token_counter: TokenCounter | None = ...,
) -> list[BaseMessage]: ...


@overload
def trim_in_steps(
    *, max_tokens: int, keep: float = ..., token_counter: TokenCounter | None = ...
) -> Runnable[History, list[BaseMessage]]: ...


def trim_in_steps(
    messages: History | None = None,
    max_tokens: int = 0,
    *,
    keep: float = 0.5,
    token_counter: TokenCounter | None = None,
) -> list[BaseMessage] | Runnable[History, list[BaseMessage]]:
    """Like `trim_messages`, but it cuts rarely and deeply, so the server's cache keeps hitting.

        llm.invoke(trim_in_steps(state["messages"], max_tokens=8000))
        chain = prompt | trim_in_steps(max_tokens=8000) | llm

    Give it the whole history each time, and do not store what it returns. Past `max_tokens`, it
    cuts down to the `keep` share of the room that the system prompt leaves. `token_counter` is a
    model, or a function of a list of messages; it is given one message at a time.
    """
    trim = partial(_trim, max_tokens=max_tokens, keep=keep, token_counter=token_counter)
    if messages is None:
        trim([])  # A mistake in the limits shows now, and not in the first call.
        return RunnableLambda(lambda history: trim(history), name="trim_in_steps")
    return trim(messages)


def _trim(
    history: History, max_tokens: int, keep: float, token_counter: TokenCounter | None
) -> list[BaseMessage]:
    messages = convert_to_messages(history)
    with StandardErrors():
        wire = to_wire(messages)
        tokens = _count(messages, token_counter) if token_counter else map(estimate_tokens, wire)
        kept = kept_in_steps([sent["role"] for sent in wire], list(tokens), max_tokens, keep)
    return [messages[index] for index in kept]


def _count(messages: Sequence[BaseMessage], counter: TokenCounter) -> list[int]:
    count = (
        counter.get_num_tokens_from_messages if isinstance(counter, BaseLanguageModel) else counter
    )
    return [count([message]) for message in messages]
