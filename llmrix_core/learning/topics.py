"""A request's topic. Whatever goes wrong here, the request still gets an answer."""

import asyncio
import inspect
import logging
import math
from collections.abc import Awaitable, Mapping
from functools import partial
from time import monotonic
from typing import Any, Protocol

from llmrix_core.config.learning import Semantic
from llmrix_core.errors import ConfigurationError, LLMRixError
from llmrix_core.learning.calls import Classifier
from llmrix_core.runtime.base import Runtime
from llmrix_core.selection.strategies.base import RoutingRequest

logger = logging.getLogger("llmrix")


class Scorer(Protocol):
    async def scores(
        self, runtime: Runtime, request: RoutingRequest, deadline: float
    ) -> Mapping[str, float]:
        """By topic. Empty if there is nothing to go by."""


class Topics:
    def __init__(self, route: str, settings: Semantic, scorer: Scorer) -> None:
        self.models = {name: topic.models for name, topic in settings.topics.items()}
        self._route, self._settings, self._scorer = route, settings, scorer
        self._is_failing = False

    async def classify(
        self, runtime: Runtime, request: RoutingRequest, call_deadline: float
    ) -> tuple[str | None, Mapping[str, float]]:
        """The topic, if one scores enough, and the scores."""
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
            return None, {}
        self._is_failing = False
        best = max(scores, key=scores.__getitem__, default=None)
        return best if best and scores[best] >= self._settings.min_score else None, scores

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
