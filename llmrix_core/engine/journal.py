"""What a call tells the world: its events, its log lines, and the attempts in its error."""

import logging
import os
from collections.abc import Iterable, Mapping
from time import monotonic
from typing import Any

from llmrix_core import events
from llmrix_core.engine.attempt import Attempt
from llmrix_core.engine.operation import Engine, Operation
from llmrix_core.errors import FailedAttempt, LLMRixError
from llmrix_core.selection.route import Route
from llmrix_core.types.releases import Release
from llmrix_core.types.replies import ChatReply, Reply

logger = logging.getLogger("llmrix")


class Journal:
    """`call_id` is unique. `request_id` is the same, unless the caller chose one."""

    __slots__ = ("_bus", "_failed", "_route", "attempts", "call_id", "request_id", "started")

    def __init__(
        self, engine: Engine, route: Route, operation: Operation[Any], request_id: str | None
    ) -> None:
        self._bus, self._route = engine.bus, route
        self._failed: list[FailedAttempt] = []
        self.call_id = os.urandom(16).hex()
        self.request_id = request_id or self.call_id
        self.attempts = 0
        self.started = monotonic()
        prompts, kind = engine.prompts, operation.needs.operation
        prompt = prompts.excerpt(operation.texts()) if route.name in prompts.routes else None
        self._emit(
            events.RequestStarted(self.request_id, route.name, kind, operation.streams, prompt)
        )

    def attempt_started(self, attempt: Attempt[Any], headers: Mapping[str, str]) -> dict[str, str]:
        """Returns the headers, with whatever listeners added."""
        self.attempts += 1
        target_id, strategy = attempt.target.id, self._route.strategy_name
        if attempt.number == 1:
            reason = "pin" if attempt.verdict.pinned == target_id else f"strategy:{strategy}"
            reason = "failover" if self._failed else reason
            self._emit(events.RouteSelected(self.request_id, target_id, strategy, reason))
        started = events.AttemptStarted(self.request_id, target_id, attempt.number, dict(headers))
        self._emit(started)
        return started.headers

    @property
    def failures(self) -> int:
        """How many tries have failed, those behind a gateway included."""
        return len(self._failed)

    def released(self, releases: Iterable[Release]) -> None:
        for release in releases:
            self._bus.emit(events.CacheReleased(self.request_id, release))

    def first_token(self, target_id: str) -> None:
        self._emit(
            events.FirstTokenReceived(self.request_id, target_id, monotonic() - self.started)
        )

    def attempt_ended(
        self, attempt: Attempt[Any], error: BaseException | None, reply: Reply | None
    ) -> None:
        target_id, seconds = attempt.target.id, monotonic() - attempt.started
        ended = events.AttemptCompleted(
            self.request_id, target_id, attempt.number, seconds, error is None, _kind(error)
        )
        if isinstance(reply, ChatReply):
            ended.finish_reason = reply.finish_reason
            ended.response_id, ended.response_model = reply.raw.get("id"), reply.raw.get("model")
        if isinstance(error, LLMRixError):
            ended.status = error.status
            own = FailedAttempt(
                target_id, type(error).__name__, error.message, error.status, seconds
            )
            self._failed += error.attempts if error.is_relayed else [own]
            logger.info("Request %r failed on %s: %s", self.request_id, target_id, error.message)
        if reply is not None and reply.usage is not None:
            self._emit(
                events.UsageRecorded(self.request_id, target_id, reply.usage, reply.cost_usd)
            )
        self._emit(ended)

    def cooldown(self, target_id: str, seconds: float) -> None:
        logger.warning("%s cools down for %g s", target_id, seconds)
        self._emit(events.TargetCooldown(self.request_id, target_id, seconds))

    def ended(self, reply: Reply | None, error: BaseException | None) -> None:
        if isinstance(error, LLMRixError):
            error.request_id = error.request_id if error.is_relayed else self.request_id
            error.attempts = tuple(self._failed)
            error.partial = reply
            error.__context__ = None  # A library's own exception may hold the request's headers.
        target_id, seconds = reply.target if reply else None, monotonic() - self.started
        self._emit(
            events.RequestCompleted(
                self.request_id, target_id, seconds, error is None, self.attempts, _kind(error)
            )
        )

    def _emit(self, event: events.CallEvent) -> None:
        event.call_id = self.call_id
        self._bus.emit(event)


def _kind(error: BaseException | None) -> str | None:
    return None if error is None else type(error).__name__
