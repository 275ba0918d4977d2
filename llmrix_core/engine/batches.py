"""A list of texts too long for one request, as several calls."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from time import monotonic

from llmrix_core.engine.call import Call
from llmrix_core.engine.operation import Engine, Operation, R
from llmrix_core.engine.options import Options
from llmrix_core.errors import InvalidRequestError
from llmrix_core.runtime.base import Runtime
from llmrix_core.types.replies import Reply, Usage, total_cost
from llmrix_core.wire.prompt import tokens_in

_AT_ONCE = 4


def checked_texts(name: str, texts: str | Iterable[str]) -> list[str]:
    if not isinstance(texts, Iterable):
        raise InvalidRequestError(f"{name} must be a list of texts, not {type(texts).__name__}")
    listed = [texts] if isinstance(texts, str) else list(texts)
    for index, text in enumerate(listed):
        if not isinstance(text, str):
            raise InvalidRequestError(f"{name}[{index}] must be text, not {type(text).__name__}")
    return listed


def check_count(name: str, value: int | None) -> None:
    if value is not None and not (isinstance(value, int) and value >= 1):
        raise InvalidRequestError(f"{name} must be a whole number from 1, not {value!r}")


def tokens_of(texts: Iterable[str]) -> list[int]:
    return [max(1, tokens_in(len(text))) for text in texts]


def split(
    options: Options, operation: str, tokens: Sequence[int], batch_size: int | None
) -> list[slice]:
    """Batches that any of the route's targets can take, and that fit every token quota."""
    check_count("batch_size", batch_size)
    route = options.route
    targets = route.offering(operation) or route.targets
    most_inputs = batch_size or min(target.provider.batch_inputs for target in targets)
    quotas = [route.settings.quota, route.settings.tenant_quota, *(t.model.limits for t in targets)]
    most_tokens = min(
        *(target.provider.batch_tokens for target in targets),
        *(quota.tokens_per_minute or float("inf") for quota in quotas),
    )
    batches, start, total = [], 0, 0
    for index, size in enumerate(tokens):
        if index > start and (index - start == most_inputs or total + size > most_tokens):
            batches.append(slice(start, index))
            start, total = index, 0
        total += size
    return [*batches, slice(start, len(tokens))] if tokens else []


async def run_all(
    engine: Engine,
    runtime: Runtime,
    options: Options,
    operations: Sequence[Operation[R]],
    after_first: Callable[[R], None] | None = None,
) -> list[R]:
    """The calls share the deadline and the budget. With `after_first`, the first one runs alone."""
    if len(operations) <= 1:
        return [await Call(engine, runtime, operation, options).run() for operation in operations]
    hints, execution = options.hints, options.execution
    deadline = monotonic() + execution.timeout
    # Being refused halfway would throw away the batches that are already paid for.
    patient = execution.model_copy(update={"wait_for_quota": True})
    total_tokens = sum(operation.needs.input_tokens for operation in operations)
    request_id = hints.attributes.get("request_id") or os.urandom(16).hex()

    async def run(number: int, operation: Operation[R]) -> R:
        share = operation.needs.input_tokens / total_tokens
        own_hints = replace(
            hints,
            max_cost_usd=hints.max_cost_usd and hints.max_cost_usd * share,
            attributes={**hints.attributes, "request_id": f"{request_id}.{number}"},
        )
        own = options._replace(hints=own_hints, execution=patient, deadline=deadline)
        return await Call(engine, runtime, operation, own).run()

    jobs = [partial(run, number, operation) for number, operation in enumerate(operations, 1)]
    if after_first is None:
        return await runtime.gather(jobs, _AT_ONCE)
    first = await jobs[0]()
    after_first(first)
    return [first, *await runtime.gather(jobs[1:], _AT_ONCE)]


def summed(whole: R, parts: Sequence[Reply]) -> R:
    """Give a merged reply its parts' totals. A total with an unknown part is unknown."""
    if parts:
        whole.target, whole.request_id = parts[0].target, parts[0].request_id
        whole.via = parts[0].via
        whole.attempts = sum(part.attempts for part in parts)
        usages = [part.usage for part in parts if part.usage is not None]
        if len(usages) == len(parts):
            whole.usage = Usage(sum(usage.input_tokens for usage in usages))
        whole.cost_usd = total_cost(parts)
    return whole
