"""Making many calls: a few at a time, and never past a quota."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeVar

from llmrix_core.config.schema import Execution
from llmrix_core.engine.evaluating import is_evaluating
from llmrix_core.errors import QuotaExceededError
from llmrix_core.evaluation.subjects import is_fugu
from llmrix_core.router import Router
from llmrix_core.types.replies import ChatReply

T = TypeVar("T")


async def within_quota(call: Callable[[], Awaitable[T]]) -> T:
    """The wait is outside the call, where it adds to no latency and uses up no deadline."""
    while True:
        try:
            return await call()
        except QuotaExceededError as error:
            if error.retry_after is None:
                raise
            await asyncio.sleep(error.retry_after + random.uniform(0.001, 0.05))


async def chat(router: Router, route: str, messages: Any, **options: Any) -> ChatReply:
    # A Fugu run makes several calls. Starting over would pay for them again.
    execution = Execution(wait_for_quota=is_fugu(router, route))
    return await router.achat(messages, route=route, execution=execution, **options)


async def work_through(
    queues: Iterable[Sequence[T]], work: Callable[[T], Awaitable[None]], at_once: int
) -> None:
    """Each queue has workers of its own, so a slow or throttled one holds no other up."""

    async def worker(items: Iterable[T]) -> None:
        is_evaluating.set(True)  # In this task alone.
        for item in items:
            await work(item)
            await asyncio.sleep(0)  # Work that never waits could not be interrupted.

    try:
        async with asyncio.TaskGroup() as group:
            for queue in queues:
                shared = iter(queue)
                for _ in range(min(at_once, len(queue))):
                    group.create_task(worker(shared))
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
