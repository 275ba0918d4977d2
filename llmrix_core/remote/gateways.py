"""What only a router's gateways know: explanations, health, sessions and feedback."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from llmrix_core import errors
from llmrix_core.engine.chat import Chat
from llmrix_core.engine.operation import Engine
from llmrix_core.engine.options import Options
from llmrix_core.engine.placement import Explanation
from llmrix_core.events import CacheReleased
from llmrix_core.kvcache.session import Session
from llmrix_core.observability.health import Health, health_of
from llmrix_core.providers import relayed
from llmrix_core.providers.relay import Relay
from llmrix_core.providers.target import Target
from llmrix_core.remote.questions import Question
from llmrix_core.runtime.base import Runtime, T
from llmrix_core.selection.route import Route
from llmrix_core.types.hints import RoutingHints
from llmrix_core.types.learning import FeedbackOutcome, Insight
from llmrix_core.types.releases import Outcome, Release
from llmrix_core.wire.hints import HINTS_HEADER, ON_BEHALF_OF, encode_hints
from llmrix_core.wire.json import encode


class Gateways:
    def __init__(self, engine: Engine, routes: Mapping[str, Route]) -> None:
        self._engine, self._routes, self._execution = engine, routes, engine.execution
        self._seconds = 2 * engine.execution.connect_timeout
        # Any of a server's targets will do to reach it.
        self._servers = list({t.server: t for t in engine.targets.values() if t.relay}.values())

    async def explain(self, runtime: Runtime, chat: Chat, options: Options) -> Explanation | None:
        """`None` for a route that has a choice of its own to explain."""
        route, execution = options.route, options.execution
        first = route.targets[0]
        if first.relay is None or any(target.name != first.name for target in route.targets):
            return None
        headers = first.relay.headers((first.id, first.name), options.hints, "")
        question = Question(
            "/explain",
            partial(_explanation, route.name),
            execution,
            min(execution.timeout, execution.attempt_timeout),
            chat.encode(first, ()),
            headers | dict(options.headers),
        )
        return await question.put_to_any(runtime, route.targets)

    async def health(self, runtime: Runtime, own: Health) -> Health:
        """Put each gateway's targets in the place of the gateway."""
        if own.error is not None:
            return own
        question = Question("/health", _health, self._execution, self._seconds)
        jobs = [partial(_outcome, question, runtime, target) for target in self._servers]
        found = await runtime.gather(jobs, len(jobs))
        answers = {
            target.server: health
            for target, health in zip(self._servers, found, strict=True)
            if isinstance(health, Health)
        }

        def is_ready(target: Target) -> bool:
            if target.relay is None:
                return own.targets[target.id] == "available"
            answer = answers.get(target.server)
            return answer is not None and answer.routes.get(target.model.name, False)

        ready = {
            name: any(map(is_ready, route.targets))
            if any(target.relay for target in route.targets)
            else own.routes[name]
            for name, route in self._routes.items()
        }
        # The first gateway's word stands, and ours stands over all of theirs.
        targets = {k: v for answer in reversed(answers.values()) for k, v in answer.targets.items()}
        targets |= {k: v for k, v in own.targets.items() if not self._engine.targets[k].relay}
        problems = [str(error) for error in found if not isinstance(error, Health)]
        return health_of(ready, targets, "; ".join(problems) or None)

    async def end_session(self, runtime: Runtime, session: Session) -> list[Release]:
        """Every gateway is told, as they may share no state. One that fails is only reported."""
        question = Question(
            "/sessions/end",
            lambda document: relayed.releases(document["data"], session.id, session.tenant),
            self._execution,
            self._execution.connect_timeout + self._execution.release_timeout,
            encode(Relay.session_fields(session.id, session.tenant)),
        )
        jobs = [partial(_outcome, question, runtime, target) for target in self._servers]
        releases: list[Release] = []
        for target, found in zip(self._servers, await runtime.gather(jobs, len(jobs)), strict=True):
            releases += found if isinstance(found, list) else [_missed(session, target, found)]
        for release in releases:
            self._engine.bus.emit(CacheReleased("", release))
        return releases

    async def feedback(
        self,
        runtime: Runtime,
        request_id: str,
        reward: float,
        tenant: str | None,
        principal: str | None,
    ) -> FeedbackOutcome:
        """Ask each gateway, until one knows the request."""
        owner = Relay.owner(tenant, principal)
        hints = RoutingHints(attributes={ON_BEHALF_OF: owner} if owner else {})
        question: Question[FeedbackOutcome] = Question(
            "/feedback",
            lambda document: document["outcome"],
            self._execution,
            self._seconds,
            encode({"request_id": request_id, "reward": reward}),
            {HINTS_HEADER: encode_hints(hints)},
        )
        failure = None
        for target in self._servers:
            found = await _outcome(question, runtime, target)
            if isinstance(found, str):
                return found
            if not isinstance(found, relayed.UnknownRequestError):
                failure = found
        if failure is not None:
            raise failure  # It may be the one that knows.
        return "unknown"


async def _outcome(
    question: Question[T], runtime: Runtime, target: Target
) -> T | errors.LLMRixError:
    try:
        return await question.put(runtime, target)
    except errors.LLMRixError as error:
        return error


def _missed(session: Session, target: Target, error: errors.LLMRixError) -> Release:
    outcome: Outcome = "timeout" if isinstance(error, errors.ModelTimeoutError) else "failed"
    return Release(session.id, session.tenant, target.id, 0, None, "end", outcome)


def _health(document: Any) -> Health:
    routes, targets = (dict(document.get(name, ())) for name in ("routes", "targets"))
    return Health(document["status"], routes, targets)


def _explanation(route: str, document: Any) -> Explanation:
    told = {
        name: document[name] for name in ("topic", "topic_scores", "context") if name in document
    }
    insight = Insight(**told) if told else None
    names = "strategy", "selected", "eligible", "excluded", "pinned"
    return Explanation(route, insight=insight, **{name: document[name] for name in names})
