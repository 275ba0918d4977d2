"""Trimming LangChain's messages in steps, for chains and graphs."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, TypeAlias, cast, overload

from langchain_core.language_models import BaseLanguageModel
from langchain_core.messages import BaseMessage, MessageLikeRepresentation, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableLambda

from llmrix_core import InvalidRequestError, estimate_tokens, kept_in_steps
from llmrix_langchain._errors import StandardErrors
from llmrix_langchain._messages import to_wire

History: TypeAlias = Iterable[MessageLikeRepresentation] | PromptValue
TokenCounter: TypeAlias = (
    Callable[[list[BaseMessage]], int] | BaseLanguageModel[Any] | Literal["approximate"]
)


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
    model, or a function of a list of messages; it is given one message at a time. The default,
    also called `approximate`, is an estimate.
    """
    trim = partial(_trim, max_tokens=max_tokens, keep=keep, token_counter=token_counter)
    if messages is None:
        trim([])  # A mistake in the limits shows now, and not in the first call.
        return RunnableLambda(trim, name="trim_in_steps")
    return trim(messages)


def _trim(
    history: History, max_tokens: int, keep: float, token_counter: TokenCounter | None
) -> list[BaseMessage]:
    messages = convert_to_messages(history)
    with StandardErrors():
        wire = to_wire(messages)
        count = _counting(token_counter)
        tokens = [count([one]) for one in messages] if count else list(map(estimate_tokens, wire))
        kept = kept_in_steps([sent["role"] for sent in wire], tokens, max_tokens, keep)
    return [messages[index] for index in kept]


def _counting(counter: TokenCounter | None) -> Callable[[list[BaseMessage]], int] | None:
    if counter is None or counter == "approximate":
        return None
    # By name, since a model with bound tools is no `BaseLanguageModel`.
    count: Any = getattr(counter, "get_num_tokens_from_messages", counter)
    if not callable(count):
        raise InvalidRequestError(
            "token_counter must be a model, a function of a list of messages or 'approximate'"
        )
    return cast("Callable[[list[BaseMessage]], int]", count)
