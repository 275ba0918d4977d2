"""A request's topic. Whatever goes wrong here, the request still gets an answer."""

import asyncio
import inspect
import logging
import math
from collections.abc import Awaitable, Mapping
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, Protocol

from llmrix_core.config.learning import Semantic
from llmrix_core.errors import ConfigurationError, LLMRixError
from llmrix_core.learning.calls import Classifier
from llmrix_core.learning.conversations import Note
from llmrix_core.runtime.base import Runtime
from llmrix_core.selection.strategies.base import RoutingRequest

logger = logging.getLogger("llmrix")


class Scorer(Protocol):
    async def scores(
        self, runtime: Runtime, request: RoutingRequest, deadline: float
    ) -> Mapping[str, float]:
        """By topic. Empty if there is nothing to go by."""


class Finding(NamedTuple):
    topic: str | None
    is_settled: bool
    scores: Mapping[str, float]


class Topics:
    def __init__(self, route: str, settings: Semantic, scorer: Scorer) -> None:
        self.models = {name: topic.models for name, topic in settings.topics.items()}
        self._route, self._settings, self._scorer = route, settings, scorer
        self._is_failing = False

    async def find(
        self, runtime: Runtime, request: RoutingRequest, note: Note, call_deadline: float
    ) -> Finding:
        """A weak topic may be a greeting's, so it does not settle. Nor does it replace another."""
        held = note.topic if note.topic in self.models else None
        if held and note.is_settled:
            return Finding(held, True, {})
        scores = await self._scores(runtime, request, call_deadline)
        best = max(scores, key=scores.__getitem__, default=None)
        if best is None or scores[best] < self._settings.min_score:
            return Finding(held, False, scores)
        is_settled = scores[best] >= self._settings.settle_score
        return Finding(best if is_settled else held or best, is_settled, scores)

    async def _scores(
        self, runtime: Runtime, request: RoutingRequest, call_deadline: float
    ) -> Mapping[str, float]:
        now = monotonic()
        # A call in a hurry keeps at least half of its time for the answer.
        deadline = now + min(self._settings.timeout, (call_deadline - now) / 2)
        try:
            scores = await self._scorer.scores(runtime, request, deadline)
            if not scores.keys() <= self.models.keys():
                raise ConfigurationError("the classifier named a topic that semantic.topics lacks")
            scores = {name: float(score) for name, score in scores.items() if math.isfinite(score)}
        except Exception as error:
            self._report(error)
            return {}
        self._is_failing = False
        return scores

    def _report(self, error: Exception) -> None:
        # The message of someone else's error may quote the prompt.
        cause = error.message if isinstance(error, LLMRixError) else type(error).__name__
        if isinstance(error, TimeoutError):
            cause = "timed out (semantic.timeout)"
        level, self._is_failing = logging.INFO if self._is_failing else logging.WARNING, True
        logger.log(level, "Route %r goes on without a topic: %s", self._route, cause)


class OwnScorer:
    """The user's classifier, sync or async, under either runtime."""

    def __init__(self, classifier: Classifier) -> None:
        self._classifier = classifier
        self._is_async = inspect.iscoroutinefunction(classifier)

    async def scores(
        self, runtime: Runtime, request: RoutingRequest, deadline: float
    ) -> Mapping[str, float]:
        classify = partial(self._classifier, request)
        found = classify() if self._is_async else await runtime.offload(classify, deadline)
        if inspect.isawaitable(found):
            bounded = _awaited(found, deadline)
            if runtime.blocking:
                found = await runtime.offload(partial(asyncio.run, bounded), deadline)
            else:
                found = await bounded
        if not isinstance(found, str | Mapping | None):
            raise ConfigurationError("the classifier must return a topic, scores by topic, or None")
        return {found: 1.0} if isinstance(found, str) else found or {}


async def _awaited(result: Awaitable[Any], deadline: float) -> Any:
    async with asyncio.timeout(deadline - monotonic()):
        return await result
