"""One call, from its ranking to its last event.

Invariants:
- Until a target gives output, any failure may move the call on. After that, none does.
- Every attempt leaves through `_leave`, once: it closes, settles, records and emits.
- A store that fails after the answer arrived never costs the caller the answer.
"""

import logging
import os
from collections.abc import Mapping
from time import monotonic
from typing import Generic

from llmrix_core import events
from llmrix_core.config.schema import Execution
from llmrix_core.engine.attempt import Attempt
from llmrix_core.engine.failover import Failover
from llmrix_core.engine.operation import Engine, Operation, R
from llmrix_core.engine.placement import place
from llmrix_core.engine.policy import penalty_for
from llmrix_core.errors import FailedAttempt, LLMRixError, StateUnavailableError
from llmrix_core.runtime.base import Runtime
from llmrix_core.selection.route import Route
from llmrix_core.state.contract import Correction, SessionUpdate, Settlement
from llmrix_core.types.hints import RoutingHints
from llmrix_core.types.replies import ChatReply
from llmrix_core.wire.hints import HINTS_HEADER, encode_hints

logger = logging.getLogger("llmrix")


class Call(Generic[R]):
    def __init__(
        self,
        engine: Engine,
        runtime: Runtime,
        route: Route,
        operation: Operation[R],
        hints: RoutingHints,
        execution: Execution,
        headers: Mapping[str, str],
    ) -> None:
        self._engine, self._runtime, self._route = engine, runtime, route
        self._operation, self._hints, self._execution = operation, hints, execution
        self._headers = headers
        self._unique_id = os.urandom(16).hex()
        self.id = hints.attributes.get("request_id") or self._unique_id
        self.attempt: Attempt[R] | None = None
        self._failed: list[FailedAttempt] = []
        self._attempts = 0
        self._first_slice: int | None = None

    async def run(self) -> R:
        await self.start()
        return await self.finish()

    async def start(self) -> bool:
        """Try targets until one gives output. Returns whether more may follow."""
        self._started = monotonic()
        self._deadline = self._started + self._execution.timeout
        operation, route = self._operation, self._route
        kind, prompt = operation.needs.operation, self._prompt()
        self._emit(events.RequestStarted(self.id, route.name, kind, operation.streams, prompt))
        try:
            ranking, self._admission = place(self._engine, route, operation, self._hints)
            route.turn += 1
            self._quotas, self._excluded = self._admission.quotas, ranking.excluded
            failover = Failover(
                self._engine,
                self._runtime,
                self._execution,
                self._deadline,
                operation.needs,
                ranking,
                self._admission,
                self._hints.max_cost_usd,
            )
            while True:
                attempt = await self._reserve(failover)
                try:
                    return await self._send(attempt)
                except LLMRixError as error:
                    cooling = await self._leave(self._runtime, error)
                    await failover.after(error, attempt.target, cooling)
        except BaseException as error:
            await self.fail(error)
            raise

    async def finish(self, runtime: Runtime | None = None) -> R:
        """End a call whose output was read, or that its caller has had enough of."""
        attempt = self.attempt
        assert attempt is not None
        reply = self._reply(attempt)
        try:
            await self._leave(runtime or self._runtime, None, reply)
        finally:
            self._complete(reply.target, None)
        return reply

    async def fail(self, error: BaseException) -> None:
        """End a call that raised or was cancelled."""
        attempt = self.attempt
        partial = self._reply(attempt) if attempt and attempt.latency is not None else None
        try:
            await self._leave(self._runtime, error, partial)
        finally:
            if isinstance(error, LLMRixError):
                error.request_id, error.attempts = self.id, tuple(self._failed)
                error.partial = partial
            self._complete(partial.target if partial else None, error)

    async def _reserve(self, failover: Failover) -> Attempt[R]:
        lease = f"{self._unique_id}-{self._attempts}"
        verdict = await failover.admit(lease)
        assert verdict.seat is not None
        target, route = self._engine.targets[verdict.seat.id], self._route
        number = failover.tries[target.id]
        attempt = self.attempt = Attempt(
            self._operation, target, verdict, lease, number, self._execution, self._deadline
        )
        self._attempts += 1
        if self._first_slice is None:
            self._first_slice = verdict.charged_in
        if number == 1:
            reason = "pin" if verdict.pinned == target.id else f"strategy:{route.strategy_name}"
            reason = "failover" if self._failed else reason
            self._emit(events.RouteSelected(self.id, target.id, route.strategy_name, reason))
        return attempt

    async def _send(self, attempt: Attempt[R]) -> bool:
        operation, runtime, target = self._operation, self._runtime, attempt.target
        started = events.AttemptStarted(self.id, target.id, attempt.number, dict(self._headers))
        if target.forwards_hints:
            started.headers[HINTS_HEADER] = encode_hints(self._hints)
        self._emit(started)
        body = operation.encode(target, attempt.verdict.chains)
        release_by = min(monotonic() + self._execution.release_timeout, self._deadline)
        await operation.before_send(runtime, release_by, self.id)
        more = await attempt.send(runtime, body, started.headers)
        if operation.streams:
            self._emit(events.FirstTokenReceived(self.id, target.id, monotonic() - self._started))
        if attempt.verdict.probe and attempt.verdict.seat is not None:
            try:
                await self._engine.store.recover(runtime, attempt.verdict.seat)
            except StateUnavailableError as error:
                logger.warning("The recovery of %s was not recorded: %s", target.id, error)
        return more

    def _reply(self, attempt: Attempt[R]) -> R:
        reply = attempt.reader.reply()
        reply.target, reply.request_id, reply.attempts = attempt.target.id, self.id, self._attempts
        reply.cost_usd = attempt.target.prices.cost(reply.usage) if reply.usage else None
        return reply

    async def _leave(
        self, runtime: Runtime, error: BaseException | None, reply: R | None = None
    ) -> bool:
        """End the attempt under way, if there is one. Returns whether its target now cools down."""
        attempt, self.attempt = self.attempt, None
        if attempt is None:
            return False
        target_id, seconds = attempt.target.id, monotonic() - attempt.started
        settlement = self._settlement(attempt, error, reply)
        cooling = False
        try:
            if attempt.response is not None:
                await attempt.response.close()
        finally:
            try:
                cooling = await self._engine.store.settle(runtime, settlement)
            except StateUnavailableError as unsettled:
                logger.warning("An attempt on %s was not settled: %s", target_id, unsettled)
            finally:
                self._report(attempt, seconds, error, reply)
        if cooling and settlement.penalty is not None:
            logger.warning("%s cools down for %g s", target_id, settlement.penalty.cooldown)
            self._emit(events.TargetCooldown(self.id, target_id, settlement.penalty.cooldown))
        return cooling or attempt.verdict.probe

    def _settlement(
        self, attempt: Attempt[R], error: BaseException | None, reply: R | None
    ) -> Settlement:
        seat = attempt.verdict.seat
        assert seat is not None
        settlement = Settlement(attempt.lease, seat, latency=attempt.latency)
        if isinstance(error, LLMRixError):
            if self._is_to_blame(attempt):
                settlement.penalty = penalty_for(error, self._execution)
                if attempt.expired and attempt.latency is None:
                    settlement.latency = monotonic() - attempt.started
        elif reply is not None:
            settlement.success = True
            settlement.session = self._session_update(attempt, reply)
        if reply is not None and (self._quotas or seat.meter):
            estimate = self._admission.tokens
            used = (
                reply.usage.total_tokens
                if reply.usage
                else estimate + attempt.reader.output_tokens()
            )
            settlement.corrections = [
                Correction(self._quotas, self._first_slice or 0, used - estimate),
                Correction(
                    [seat.meter] if seat.meter else [], attempt.verdict.charged_in, used - estimate
                ),
            ]
        return settlement

    def _is_to_blame(self, attempt: Attempt[R]) -> bool:
        """A target is not at fault if the caller's clock or an earlier attempt took its time."""
        if attempt.expired != "timeout":
            return True
        had_full_time = self._execution.timeout >= self._engine.execution.timeout
        return had_full_time and self._attempts == 1 and attempt.latency is None

    def _session_update(self, attempt: Attempt[R], reply: R) -> SessionUpdate | None:
        update, admission = self._operation.accepted(reply), self._admission
        if admission.pin is None or admission.session is None:
            return update
        update = update or SessionUpdate(admission.session)
        # A one-off call that the pinned target cannot serve must not take the conversation along.
        one_off = update.chain is not None and update.chain.turns == 1
        if not (one_off and attempt.verdict.pinned in self._excluded):
            update.pin = admission.pin, attempt.target.id
        return update

    def _report(
        self, attempt: Attempt[R], seconds: float, error: BaseException | None, reply: R | None
    ) -> None:
        target_id, kind = attempt.target.id, type(error).__name__ if error else None
        ended = events.AttemptCompleted(
            self.id, target_id, attempt.number, seconds, error is None, kind
        )
        if isinstance(reply, ChatReply):
            ended.finish_reason = reply.finish_reason
            ended.response_id, ended.response_model = reply.raw.get("id"), reply.raw.get("model")
        if isinstance(error, LLMRixError):
            ended.status = error.status
            self._failed.append(
                FailedAttempt(target_id, type(error).__name__, error.message, error.status, seconds)
            )
            logger.info("Request %r failed on %s: %s", self.id, target_id, error.message)
        if reply is not None and reply.usage is not None:
            self._emit(events.UsageRecorded(self.id, target_id, reply.usage, reply.cost_usd))
        self._emit(ended)

    def _complete(self, target_id: str | None, error: BaseException | None) -> None:
        seconds, kind = monotonic() - self._started, type(error).__name__ if error else None
        self._emit(
            events.RequestCompleted(
                self.id, target_id, seconds, error is None, self._attempts, kind
            )
        )

    def _emit(self, event: events.CallEvent) -> None:
        event.call_id = self._unique_id
        self._engine.bus.emit(event)

    def _prompt(self) -> str | None:
        prompts = self._engine.prompts
        if self._route.name not in prompts.routes:
            return None
        return prompts.excerpt(self._operation.texts())
