"""Embeds a request and the topics' examples, to score the one against the others.

Invariants:
- The examples are embedded by one job at a time, and never again once a job has succeeded.
- The job belongs to no caller: it has no tenant, and goes on when its callers stop waiting.
"""

import asyncio
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from functools import partial
from itertools import chain, islice
from time import monotonic

from llmrix_core.config.learning import Semantic
from llmrix_core.engine.embeddings import embed
from llmrix_core.engine.operation import Engine
from llmrix_core.engine.options import Options
from llmrix_core.learning.similarity import Index
from llmrix_core.runtime.base import Runtime, drive
from llmrix_core.runtime.blocking import in_thread
from llmrix_core.runtime.forks import after_fork
from llmrix_core.selection.route import Route
from llmrix_core.selection.strategies.base import RoutingRequest
from llmrix_core.types.hints import NO_HINTS, RoutingHints
from llmrix_core.types.messages import text_of

# Of a longer message, the start and the end: the question is seldom in the middle.
_MOST_CHARACTERS = 1000
# Long enough for an embedder to load its model.
_JOB_TIMEOUT = 120.0
_POLL_INTERVAL = 0.005
_CALLER_ATTRIBUTES = ("auth_principal", "auth_quota_key")


class ExampleScorer:
    _job: Future[None] | None
    _job_deadline: float

    def __init__(self, engine: Engine, route: Route, settings: Semantic) -> None:
        self._engine, self._route, self._topics = engine, route, settings.topics
        self._embedders = route.offering("embeddings")
        limits = [target.model.max_input_tokens for target in self._embedders]
        self._most_characters = min([_MOST_CHARACTERS, *(3 * n for n in limits if n)])
        self._index: Index | None = None
        self._start_afresh()
        after_fork(self._start_afresh)

    async def scores(
        self, runtime: Runtime, request: RoutingRequest, deadline: float
    ) -> Mapping[str, float]:
        denied = request.hints.denied_models
        if all(target.id in denied or target.name in denied for target in self._embedders):
            return {}
        texts = (text_of(m).strip() for m in reversed(request.messages) if m["role"] == "user")
        if not (text := next(filter(None, texts), "")):
            return {}
        if len(text) > self._most_characters:
            half = (self._most_characters - 1) // 2
            text = f"{text[:half]} {text[-half:]}"
        index = self._index or await self._wait_for_index(runtime, deadline)
        (vector,) = await self._embed(runtime, [text], _on_behalf_of(request.hints), deadline)
        return index.scores(vector)

    async def _wait_for_index(self, runtime: Runtime, deadline: float) -> Index:
        with self._lock:
            # A job can outlive its deadline, on an event loop that no longer runs.
            is_over = self._job is None or self._job.done() or self._job_deadline < monotonic()
            if is_over and self._index is None:
                self._job_deadline = monotonic() + _JOB_TIMEOUT
                work = self._embed_examples(runtime, self._job_deadline)
                if runtime.blocking:
                    self._job = in_thread(partial(drive, work))
                else:
                    self._job = asyncio.run_coroutine_threadsafe(work, asyncio.get_running_loop())
            job = self._job
        # Callers on any thread and any loop wait for the one job.
        while job is not None and not job.done() and monotonic() < deadline:
            await runtime.sleep(_POLL_INTERVAL)
        if self._index is None:
            has_failed = job is not None and job.done() and not job.cancelled()
            raise (job.exception() if job and has_failed else None) or TimeoutError
        return self._index

    async def _embed_examples(self, runtime: Runtime, deadline: float) -> None:
        # A topic's name says what it is about, so it counts as one more example.
        texts = {name: [name, *topic.examples] for name, topic in self._topics.items()}
        vectors = iter(await self._embed(runtime, [*chain(*texts.values())], NO_HINTS, deadline))
        self._index = Index({name: [*islice(vectors, len(own))] for name, own in texts.items()})

    async def _embed(
        self, runtime: Runtime, texts: list[str], hints: RoutingHints, deadline: float
    ) -> list[list[float]]:
        if (timeout := deadline - monotonic()) <= 0:
            raise TimeoutError
        changes = {"timeout": timeout, "wait_for_quota": False}
        options = Options(
            self._route, hints, self._engine.execution.model_copy(update=changes), {}, {}
        )
        reply = await embed(self._engine, runtime, options, texts, None)
        return reply.vectors

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._job, self._job_deadline = None, 0.0


def _on_behalf_of(hints: RoutingHints) -> RoutingHints:
    """The caller's quotas and denied targets hold. Its other hints are about the chat."""
    attributes = {k: v for k, v in hints.attributes.items() if k in _CALLER_ATTRIBUTES}
    if request_id := hints.attributes.get("request_id"):
        attributes["request_id"] = f"{request_id}.topic"
    return RoutingHints(
        tenant=hints.tenant, denied_models=hints.denied_models, attributes=attributes
    )
