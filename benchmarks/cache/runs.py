"""One run of each row: on vLLM's scheduler alone, or on real servers."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby

from langchain.agents.middleware import AgentMiddleware

from benchmarks import vllm_server
from benchmarks.cache import conversations, simulated
from benchmarks.cache.clients import ROWS, Ours
from benchmarks.cache.conversations import Conversation
from benchmarks.cache.prompts import TEMPLATE
from benchmarks.cache.replay import Replay
from benchmarks.cache.trimmers import SlidingWindow, steps_matching


@dataclass(frozen=True)
class Result:
    """`counts` has each request's prompt tokens and cached tokens."""

    row: str
    pool: int
    seed: int
    counts: list[tuple[int, int]]
    first_token_seconds: list[float] = field(default_factory=list)


async def on_schedulers(options: Namespace) -> list[Result]:
    results = []
    with simulated.Schedulers() as schedulers:
        for seed, talks, trimmers in _workloads(options):
            # Rows that differ only in the server share one replay.
            by_client = groupby(options.rows, lambda key: (ROWS[key].client, ROWS[key].in_steps))
            for (client, in_steps), keys in by_client:
                rows = {ROWS[key].plugin: key for key in keys}
                variants = [(pool, plugin) for pool in options.pools for plugin in rows]
                print(f"Seed {seed}: {', '.join(rows.values())}", file=sys.stderr)
                replay = Replay(talks, seed)
                async with simulated.serve(schedulers, replay, options.replicas, variants) as urls:
                    await replay.run(client(urls), trimmers[in_steps])
                for (pool, plugin), counts in schedulers.counts().items():
                    results.append(Result(rows[plugin], pool, seed, counts))
    return results


async def on_servers(options: Namespace) -> list[Result]:
    """Each call asks for one token, so its duration is the time to the first token."""
    results = []
    for seed, talks, trimmers in _workloads(options):
        for key, pool in ((key, pool) for key in options.rows for pool in options.pools):
            print(f"Seed {seed}: {key}, on real servers with {pool} tokens", file=sys.stderr)
            row = ROWS[key]
            # The history gets the recorded reply and not that token, so ours must name its chain.
            settings = {"max_tokens": 1} | ({"chain": "main"} if row.client is Ours else {})
            with ExitStack() as stack:
                urls = [_start(stack, row.plugin, pool) for _ in range(options.replicas)]
                replay = Replay(talks, seed)
                calls = await replay.run(row.client(urls), trimmers[row.in_steps], **settings)
            usages = [call.reply.usage_metadata for call in calls]
            counts = [
                (usage["input_tokens"], usage.get("input_token_details", {}).get("cache_read", 0))
                for usage in usages
            ]
            results.append(Result(key, pool, seed, counts, [call.seconds for call in calls]))
    return results


def _workloads(
    options: Namespace,
) -> Iterator[tuple[int, list[Conversation], dict[bool, AgentMiddleware]]]:
    exchanges, sliding = conversations.load(options.data), SlidingWindow(options.window)
    for seed in options.seeds:
        talks = conversations.compose(exchanges, options.conversations, options.length, seed)
        yield seed, talks, {False: sliding, True: steps_matching(sliding, talks)}


def _start(stack: ExitStack, plugin: bool, pool: int) -> str:
    server = vllm_server.serve(
        plugin=plugin,
        pool_tokens=pool,
        max_model_len=8192,
        arguments=[f"--chat-template={TEMPLATE}"],
    )
    return f"{stack.enter_context(server).url}/v1"
