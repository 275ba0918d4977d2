"""The jobs that are timed. Each checks its answers, so that no contender wins by failing.

A workload prepares its inputs untimed and returns the job, which returns how many units it did.
"""

import asyncio
import base64
import os
import random
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from benchmarks.speed import texts
from benchmarks.speed.texts import ANSWER, CHUNKS, DIMENSIONS, TOKEN
from llmrix_core.runtime.base import drive

Job = Callable[[], Awaitable[int]]


class Workload(NamedTuple):
    """A job, and how it is run.

    Attributes:
        script: The upstream's, with `{}` for the size.
        targets: The ratios to reach, by framework.
        kinds: The contenders that take part.
        samples: For each round. Quick jobs take several, which steadies their medians.
    """

    title: str
    prepare: Callable[[Any, int], Job]
    size: int
    script: str = "answer/0"
    operation: str = "chat"
    targets: Mapping[str, float] = {}
    kinds: tuple[str, ...] = ("ours", "peer")
    samples: int = 3
    over_tls: bool = False
    size_is_replicas: bool = False


def _session() -> str:
    return f"{random.getrandbits(64):x}"


def _expect(got: object, wanted: object) -> None:
    if got != wanted:
        raise AssertionError(f"expected {wanted!r}, but got {got!r}")


def _chats(client: Any, prompts: list[list[Any]], *, one_session: bool = False) -> Job:
    async def job() -> int:
        shared = _session()
        for number, prompt in enumerate(prompts):
            session = shared if one_session else f"{shared}-{number}"
            _expect(await client.chat(prompt, session), ANSWER)
        return len(prompts)

    return job


def small_chats(client: Any, count: int) -> Job:
    """Each opens a session of its own."""
    return _chats(client, [client.messages(texts.opening())] * count)


def agent_chats(client: Any, size: int) -> Job:
    """Five steps of one session, each two messages longer than the last."""
    client.offer(texts.tools(20))
    history = client.messages(texts.history(size + 4))
    prompts = [history[:length] for length in range(size - 4, size + 5, 2)]
    return _chats(client, prompts, one_session=True)


def stream(client: Any, chunks: int) -> Job:
    messages = client.messages(texts.opening())

    async def job() -> int:
        _expect(await client.stream(messages, _session()), chunks * len(TOKEN))
        return chunks

    return job


def concurrent_chats(client: Any, count: int) -> Job:
    """All at once on a loop, or shared among 64 threads."""
    chat = small_chats(client, 1)
    threads = ThreadPoolExecutor(64)

    async def job() -> int:
        if client.is_async:
            return sum(await asyncio.gather(*(chat() for _ in range(count))))
        return sum(threads.map(lambda _: drive(chat()), range(count)))

    return job


def embeddings(client: Any, count: int) -> Job:
    inputs = [texts.prose(200, number) for number in range(count)]

    async def job() -> int:
        vectors = await client.embed(inputs)
        _expect((len(vectors), len(vectors[-1])), (count, DIMENSIONS))
        return 1

    return job


def rerank(client: Any, count: int) -> Job:
    documents = client.documents([texts.prose(500, number) for number in range(count)])

    async def job() -> int:
        _expect(len(await client.rerank("Why did the build fail?", documents)), 3)
        return 1

    return job


def structured(client: Any, records: int) -> Job:
    async def job() -> int:
        _expect(len((await client.structured(_session())).steps), records)
        return 1

    return job


def tool_arguments(client: Any, size: int) -> Job:
    client.offer(texts.tools(1))
    messages = client.messages(texts.opening())

    async def job() -> int:
        _expect(await client.stream_arguments(messages, _session()), size + len('{"query":""}'))
        return 1

    return job


def image(client: Any, size: int) -> Job:
    url = f"data:image/png;base64,{base64.b64encode(os.urandom(size)).decode()}"
    content = [{"type": "image_url", "image_url": {"url": url}}]
    return _chats(client, [client.messages([{"role": "user", "content": content}])])


def trimming(client: Any, count: int) -> Job:
    trim = client.trimming(client.messages(texts.history(count)), 8000)

    async def job() -> int:
        _expect(2 < len(trim()) < 100, True)
        return 1

    return job


def one_chat(client: Any, replicas: int) -> Job:
    return small_chats(client, 1)


def _both(ratio: float) -> dict[str, float]:
    return {"LangChain": ratio, "LlamaIndex": ratio}


_WITH_FLOOR = ("ours", "peer", "floor")
_WITH_ROUTERS = (*_WITH_FLOOR, "router")
AGAINST_ROUTERS = 10

COMPARED = {
    "small": Workload("Small chat", small_chats, 4, targets=_both(2.5), kinds=_WITH_ROUTERS),
    "agent": Workload("Agent-size chat", agent_chats, 100, targets=_both(4), kinds=_WITH_ROUTERS),
    "burst": Workload(
        "A chunk, sent at once", stream, CHUNKS, "burst/{}", targets=_both(2), kinds=_WITH_FLOOR
    ),
    "paced": Workload("A chunk, paced", stream, CHUNKS, "paced/{}", targets=_both(1.4), samples=1),
    "concurrent": Workload(
        "A concurrent call", concurrent_chats, 256, "slow/50", targets=_both(2), samples=1
    ),
    "embeddings": Workload(
        "256 embeddings",
        embeddings,
        256,
        operation="embeddings",
        targets={"LangChain": 2, "LlamaIndex": 1.5},
    ),
    "tls": Workload("Small chat over TLS", small_chats, 4, over_tls=True),
}

# Each is run at its size, and at ten times that.
GROWING = {
    "rerank": Workload("Rerank, documents", rerank, 1000, operation="rerank"),
    "structured": Workload("Structured output, records", structured, 1000, "records/{}"),
    "arguments": Workload("Streamed tool arguments, bytes", tool_arguments, 10**6, "arguments/{}"),
    "long-stream": Workload("A stream, chunks", stream, 20_000, "burst/{}"),
    "image": Workload("An image, bytes", image, 5 * 10**6),
    "trimming": Workload("Trimming, messages", trimming, 5000),
    "targets": Workload("A route, targets", one_chat, 200, size_is_replicas=True),
    "sessions": Workload("Sessions, one chat each", small_chats, 10_000),
}
