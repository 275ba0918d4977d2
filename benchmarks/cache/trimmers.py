"""The two ways to trim, set so that both send prompts of the same mean length."""

from bisect import bisect_left
from collections.abc import Awaitable, Callable, Iterator, Sequence
from statistics import mean

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import (
    BaseMessage,
    convert_to_messages,
    convert_to_openai_messages,
    trim_messages,
)

from benchmarks.cache.conversations import Conversation
from benchmarks.cache.prompts import message_tokens
from llmrix_core import ContextWindowError, kept_in_steps
from llmrix_langchain import CacheAwareTrimMiddleware

_counts: dict[object, int] = {}


def count_tokens(messages: Sequence[BaseMessage]) -> int:
    """Both trimmers count with the model's own tokenizer."""
    total = 0
    for message in messages:
        key = message.type, message.content, str(vars(message).get("tool_calls"))
        if key not in _counts:
            _counts[key] = len(message_tokens(convert_to_openai_messages(message)))
        total += _counts[key]
    return total


class SlidingWindow(AgentMiddleware):
    """`trim_messages` before every call, as LangChain's guides have it."""

    def __init__(self, max_tokens: int) -> None:
        self.max_tokens = max_tokens

    def trim(self, messages: list[BaseMessage]) -> list[BaseMessage]:
        return trim_messages(
            messages,
            max_tokens=self.max_tokens,
            token_counter=count_tokens,
            start_on="human",
            include_system=True,
        )

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        _, *kept = self.trim([request.system_message, *request.messages])
        return await handler(request.override(messages=kept))


def steps_matching(
    sliding: SlidingWindow, conversations: Sequence[Conversation]
) -> CacheAwareTrimMiddleware:
    """The stepped trimmer whose mean prompt is no shorter. At one ceiling it would send less."""
    histories = [convert_to_messages(conversation) for conversation in conversations]
    goal = mean(
        count_tokens(sliding.trim(history[:end]))
        for history, conversation in zip(histories, conversations, strict=True)
        for end in _calls(conversation)
    )
    ceilings = range(sliding.max_tokens, 3 * sliding.max_tokens, 10)
    ceiling = ceilings[bisect_left(ceilings, goal, key=lambda n: _stepped_mean(conversations, n))]
    return CacheAwareTrimMiddleware(ceiling, token_counter=count_tokens)


def _stepped_mean(conversations: Sequence[Conversation], ceiling: int) -> float:
    prompts = []
    for conversation in conversations:
        roles = [message["role"] for message in conversation]
        sizes = [len(message_tokens(message)) for message in conversation]
        for end in _calls(conversation):
            try:
                kept = kept_in_steps(roles[:end], sizes[:end], ceiling)
            except ContextWindowError:
                return 0
            prompts.append(sum(sizes[index] for index in kept))
    return mean(prompts)


def _calls(conversation: Conversation) -> Iterator[int]:
    return (end for end, message in enumerate(conversation) if message["role"] == "assistant")
