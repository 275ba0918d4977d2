"""Fetches what a `semantic` or `bandit` route ranks by, and records how its calls went."""

import logging
from dataclasses import dataclass
from typing import Any

from llmrix_core.engine.advice import Advice
from llmrix_core.engine.chat import Chat
from llmrix_core.engine.evaluating import is_evaluating
from llmrix_core.engine.operation import Operation
from llmrix_core.errors import StateUnavailableError
from llmrix_core.learning.bandits import Bandits, context_of
from llmrix_core.learning.conversations import Conversation, Note, digest
from llmrix_core.learning.topics import Topics
from llmrix_core.runtime.base import Runtime
from llmrix_core.selection.strategies.base import RoutingRequest
from llmrix_core.state.contract import Store
from llmrix_core.types.hints import RoutingHints
from llmrix_core.types.learning import Insight

logger = logging.getLogger("llmrix")


@dataclass(frozen=True, slots=True)
class RouteAdvisor:
    route: str
    store: Store
    topics: Topics | None
    bandits: Bandits

    async def advise(
        self, runtime: Runtime, operation: Operation[Any], hints: RoutingHints, deadline: float
    ) -> Advice | None:
        if not isinstance(operation, Chat):
            return None
        conversation = Conversation(self.store, self.route, operation, hints.tenant)
        note, insight, is_settled = await conversation.recall(runtime), Insight(), False
        if (topics := self.topics) is not None:
            request = RoutingRequest("chat", operation.messages, hints, None)
            found = await topics.find(runtime, request, note, deadline)
            insight.topic, is_settled, insight.topic_scores = found
            insight.preferred = topics.models[insight.topic] if insight.topic else ()
        if (bandit := self.bandits.routes.get(self.route)) is not None:
            insight.context = context_of(bandit, insight.topic, operation.needs, hints)
            insight.exploration = bandit.exploration
            insight.arms = await self.bandits.store.arms(runtime, self.route, insight.context)
            if note.model and note.context == digest(insight.context):
                insight.preferred = (note.model,)
        return _Advice(
            insight, Note(insight.topic, is_settled=is_settled), self, conversation, hints
        )


@dataclass(slots=True)
class _Advice:
    insight: Insight
    note: Note
    advisor: RouteAdvisor
    conversation: Conversation
    hints: RoutingHints

    async def attempt_ended(
        self, runtime: Runtime, model: str, request_id: str, *, answered: bool
    ) -> None:
        if is_evaluating.get():
            return
        try:
            await self._learn(runtime, model, request_id if answered else None)
        except StateUnavailableError as error:
            logger.warning("Route %r did not learn from a call: %s", self.advisor.route, error)

    async def _learn(self, runtime: Runtime, model: str, answered: str | None) -> None:
        advisor, note = self.advisor, self.note
        if (context := self.insight.context) is not None:
            note = note._replace(context=digest(context), model=model)
            await advisor.bandits.record(
                runtime, advisor.route, context, model, answered, self.hints
            )
        if answered:
            await self.conversation.keep(runtime, note)
