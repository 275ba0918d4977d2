"""A LangChain agent holds two conversations over two replicas, and one replica dies."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import AgentState, before_model
from langchain_core.messages import AIMessageChunk, RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver

from llmrix_core.cli.console import console
from llmrix_core.errors import ConfigurationError
from llmrix_core.local import DEFAULT_CHAT_MODEL, LocalEngine
from llmrix_core.router import Router
from llmrix_core.types.releases import Release
from llmrix_langchain import ChatLLMRix, KVCacheCallbackHandler

SYSTEM_PROMPT = (
    "You are a knowledgeable tutor. Answer each question in one short, plain sentence. "
    "Do not add lists, greetings or follow-up questions."
)
CONVERSATIONS = {
    "geography": [
        f"What is the capital of {country}?"
        for country in ("France", "Italy", "Japan", "Egypt", "Spain", "Germany", "Russia")
    ],
    "science": [
        "Which planet is the largest?",
        "Which planet is called the Red Planet?",
        "What is the chemical formula of water?",
        "Which organ pumps blood?",
        "What do bees make from nectar?",
        "Which force keeps us on the ground?",
        "Which star is closest to the Earth?",
    ],
}
_STOP_BEFORE_TURN = 5


@before_model
def _trim_memory(state: AgentState[Any], runtime: object) -> dict[str, Any] | None:
    messages = state["messages"]
    if len(messages) <= 5:
        return None
    return {"messages": [RemoveMessage(id=str(message.id)) for message in messages[:-3]]}


def run_demo(
    urls: Sequence[str], model: str | None, provider: str | None, api_key: str | None
) -> None:
    with ExitStack() as stack:
        engines: list[LocalEngine] = []
        if not urls and provider in (None, "local"):
            model, provider = model or DEFAULT_CHAT_MODEL, "local"
            engines = _start_replicas(stack, model)
            urls, api_key = [engine.url for engine in engines], engines[0].api_key
        if model is None:
            raise ConfigurationError("name the model that your server has, with --model")
        router = Router.for_model(model, urls or None, provider=provider, api_key=api_key)
        stack.enter_context(router)
        _converse(router, dict(zip(router.targets, engines, strict=False)))


def _start_replicas(stack: ExitStack, model: str) -> list[LocalEngine]:
    console.print(f"Loading {model} for two embedded replicas. The first run downloads it.")
    first = stack.enter_context(LocalEngine(chat=[model]))
    first.load()
    return [first, stack.enter_context(LocalEngine(chat=[model], api_key=first.api_key))]


def _converse(router: Router, engines: dict[str, LocalEngine]) -> None:
    llm = ChatLLMRix(router=router, temperature=0, max_tokens=40)
    agent = create_agent(
        llm, system_prompt=SYSTEM_PROMPT, middleware=[_trim_memory], checkpointer=InMemorySaver()
    )
    homes: dict[str, str] = {}
    for turn, questions in enumerate(zip(*CONVERSATIONS.values(), strict=True), 1):
        if turn == _STOP_BEFORE_TURN and engines:
            thread, home = next(iter(homes.items()))
            engines[home].stop()
            console.rule(f"Stopped {_short(home)}, which holds '{thread}'", style="red")
        for thread, question in zip(CONVERSATIONS, questions, strict=True):
            console.print(f"\n{thread} {turn}: {question}", style="bold")
            homes[thread] = _take_turn(agent, router, thread, question, homes.get(thread))
    if engines:
        console.print("\nEach replica that held a conversation is now told. The stopped one fails.")
    for thread in CONVERSATIONS:
        console.print(f"\n{thread} ends", style="bold")
        _show_releases(router.end_session(thread))
    if not engines:
        console.print("\nThe failover is left out: the demo does not stop your servers.")


def _take_turn(agent: Any, router: Router, thread: str, question: str, home: str | None) -> str:
    handler = KVCacheCallbackHandler(router)
    config = {"configurable": {"thread_id": thread}, "callbacks": [handler]}
    answer, started, first_token = AIMessageChunk(content=""), time.monotonic(), None
    for chunk, _ in agent.stream({"messages": [question]}, config, stream_mode="messages"):
        if isinstance(chunk, AIMessageChunk):
            first_token = first_token or time.monotonic() - started
            answer += chunk

    target: str = answer.response_metadata["target"]
    usage: Any = answer.usage_metadata or {}
    prompt, cached = (
        usage.get("input_tokens"),
        usage.get("input_token_details", {}).get("cache_read"),
    )
    console.print(f"  {' '.join(answer.text.split())}")
    console.print(
        f"  {_short(target)} | prompt {_count(prompt)} | cached {_count(cached)}"
        f" | first token {first_token or 0:.2f} s",
        style="cyan",
    )
    if home not in (None, target):
        console.print(f"  failover from {_short(str(home))}", style="red")
    _show_releases(handler.releases)
    return target


def _show_releases(releases: Sequence[Release]) -> None:
    for release in releases:
        blocks = "" if release.blocks is None else f", {release.blocks} blocks"
        console.print(
            f"  release from message {release.message_index} on {_short(release.target)}:"
            f" {release.outcome}{blocks}",
            style="green",
        )


def _short(target: str) -> str:
    _, mark, number = target.rpartition("#")
    return f"replica {number}" if mark else target


def _count(tokens: int | None) -> str:
    return "not reported" if tokens is None else str(tokens)
