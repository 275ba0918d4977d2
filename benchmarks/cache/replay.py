"""Plays recorded conversations through `create_agent`, one model call at a time.

After each call a seeded draw picks the conversation that goes next, so every client is offered the
same calls in the same order.
"""

import asyncio
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
from langchain_core.tools import StructuredTool

from benchmarks.cache.clients import Client
from benchmarks.cache.conversations import Conversation


@dataclass(frozen=True)
class Timed:
    seconds: float
    reply: AIMessage


class Replay(AgentMiddleware):
    """The agent's innermost middleware. The history gets the recorded reply, whatever was said.

    Attributes:
        expected: The recorded reply to the call under way, for an upstream that has no model.
    """

    def __init__(self, conversations: Sequence[Conversation], seed: int) -> None:
        self._system = conversations[0][0]["content"]
        self._scripts = {f"thread-{n}": deque(c[1:]) for n, c in enumerate(conversations)}
        self._seed, self._rng = seed, random.Random(seed)
        self._waiting: dict[str, asyncio.Event] = {}
        self.expected: dict[str, Any] = {}

    async def run(self, client: Client, trimmer: AgentMiddleware, **settings: Any) -> list[Timed]:
        """`settings` go to every call."""
        self._client, self._settings, self._calls = client, settings, []
        random.seed(self._seed)  # The peers place a conversation at random.
        model, _ = client.call("")
        middleware = [trimmer, self]
        agent = create_agent(
            model, self._tools(), system_prompt=self._system, middleware=middleware
        )
        async with asyncio.TaskGroup() as group:
            for thread in self._scripts:
                group.create_task(self._converse(agent, thread))
        return self._calls

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        thread = request.runtime.context
        self._waiting[thread] = turn = asyncio.Event()
        self._draw()
        await turn.wait()
        self.expected = self._scripts[thread].popleft()
        model, arguments = self._client.call(thread)
        request = request.override(model=model, model_settings=arguments | self._settings)
        started = time.perf_counter()
        response = await handler(request)
        self._calls.append(Timed(time.perf_counter() - started, response.result[0]))
        return ModelResponse(convert_to_messages([self.expected]))

    async def awrap_tool_call(self, request: Any, handler: object) -> ToolMessage:
        result = self._scripts[request.runtime.context].popleft()
        return ToolMessage(result["content"], tool_call_id=request.tool_call["id"])

    async def _converse(self, agent: Any, thread: str) -> None:
        script, history = self._scripts[thread], list[BaseMessage]()
        config = {"configurable": {"thread_id": thread}}
        while script:
            inputs = {"messages": [*history, script.popleft()]}
            history = (await agent.ainvoke(inputs, config, context=thread))["messages"]
        await self._client.end(thread)
        del self._scripts[thread]
        self._draw()

    def _draw(self) -> None:
        if self._scripts and len(self._waiting) == len(self._scripts):
            self._waiting.pop(self._rng.choice(list(self._scripts))).set()

    def _tools(self) -> list[StructuredTool]:
        calls = (c for s in self._scripts.values() for m in s for c in m.get("tool_calls") or ())
        schema = {"type": "object", "properties": {}}
        return [
            StructuredTool(name=name, description=name.replace("_", " "), args_schema=schema)
            for name in sorted({call["function"]["name"] for call in calls})
        ]
