"""Trimming in steps, for `create_agent`."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse

from llmrix_langchain.trimming import TokenCounter, trim_in_steps


class CacheAwareTrimMiddleware(AgentMiddleware[Any, Any, Any]):
    """Keeps each request within `max_tokens`, by rare and deep cuts that leave the prefix still.

        agent = create_agent(llm, tools, middleware=[CacheAwareTrimMiddleware(max_tokens=8000)])

    It changes the request, never the agent's state. `max_tokens` covers the system prompt and the
    messages, but not the tools' definitions. The arguments are those of `trim_in_steps`.
    """

    def __init__(
        self, max_tokens: int, *, keep: float = 0.5, token_counter: TokenCounter | None = None
    ) -> None:
        super().__init__()
        self.max_tokens, self.keep, self.token_counter = max_tokens, keep, token_counter
        trim_in_steps([], max_tokens, keep=keep, token_counter=token_counter)  # Refuses bad ones.

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        """Call the model with the trimmed window."""
        return handler(self._trimmed(request))

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        """The async twin of `wrap_model_call`."""
        return await handler(self._trimmed(request))

    def _trimmed(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        system = [request.system_message] if request.system_message else []
        window: list[Any] = trim_in_steps(
            [*system, *request.messages],
            self.max_tokens,
            keep=self.keep,
            token_counter=self.token_counter,
        )
        return request.override(messages=window[len(system) :])
