"""One call, from its ranking to its last event.

Invariants:
- Until a target gives output, any failure may move the call on. After that, none does.
- Every attempt leaves through `_leave`, once: it closes, settles, records and emits.
- A store that fails after the answer arrived never costs the caller the answer.
"""

import logging
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Generic

from llmrix_core.engine.advice import Advice
from llmrix_core.engine.attempt import Attempt
from llmrix_core.engine.failover import Failover
from llmrix_core.engine.journal import Journal
from llmrix_core.engine.ledger import Ledger
from llmrix_core.engine.operation import Engine, Operation, R
from llmrix_core.engine.options import Options
from llmrix_core.engine.placement import place
from llmrix_core.errors import LLMRixError, StateUnavailableError
from llmrix_core.runtime.base import Runtime, drive
from llmrix_core.runtime.collector import is_collecting
from llmrix_core.runtime.janitor import janitor
from llmrix_core.state.contract import Settlement
from llmrix_core.wire.hints import HINTS_HEADER, encode_hints

logger = logging.getLogger("llmrix")


class Call(Generic[R]):
    """One request, over as many attempts as it takes.

    Attributes:
        attempt: The one under way: from its admission until the call has left it.
        on_answer: Given the reply, once the call has ended well.
        outcome: The reply of a call that has no attempts of its own to read from.
    """

    on_answer: Callable[[R], None] | None = None
    outcome: R | None = None
    _advice: Advice | None = None
    _relayed_headers: Mapping[str, str] = {}

    def __init__(
        self, engine: Engine, runtime: Runtime, operation: Operation[R], options: Options
    ) -> None:
        self._engine, self._runtime = engine, runtime
        self._operation, self._options = operation, options
        self.attempt: Attempt[R] | None = None
        self.attempts = 0
        self._has_ended = False

    async def run(self) -> R:
        await self.start()
        return await self.finish()

    async def start(self) -> bool:
        """Try targets until one gives output. Returns whether more may follow."""
        engine, operation = self._engine, self._operation
        route, hints, execution, *_ = self._options
        self._runtime.load()
        janitor.start()
        self._journal = Journal(engine, route, operation, hints.attributes.get("request_id"))
        deadline = self._options.deadline or self._journal.started + execution.timeout
        try:
            if advisor := engine.advisors.get(route):
                self._advice = await advisor.advise(self._runtime, operation, hints, deadline)
            insight = self._advice.insight if self._advice else None
            ranking, admission = place(engine, route, operation, hints, insight)
            route.turn += 1
            self._ledger = Ledger(operation, self._options, admission, engine.execution)
            failover = Failover(
                engine, self._runtime, self._options, deadline, operation.needs, ranking, admission
            )
            while True:
                lease = f"{self._journal.call_id}-{self._journal.attempts}"
                seat, verdict = await failover.admit(lease)
                target, number = engine.targets[seat.id], failover.tries[seat.id]
                self.attempt = Attempt(
                    operation, target, seat, verdict, lease, number, execution, deadline
                )
                try:
                    return await self._send(self.attempt, deadline)
                except LLMRixError as error:
                    cooling = await self._leave(self._runtime, error, None)
                    await failover.after(error, target, cooling)
        except BaseException as error:
            await self.fail(error)
            raise

    async def finish(self) -> R:
        """End a call whose output was read, or that its caller has had enough of."""
        assert self.attempt is not None
        reply, self._has_ended = self._reply(self.attempt), True
        try:
            await self._leave(self._runtime, None, reply)
        finally:
            self._journal.ended(reply, None)
        if self.on_answer is not None:
            self.on_answer(reply)
        return reply

    async def fail(self, error: BaseException) -> None:
        """End a call that raised or was cancelled."""
        if is_collecting():
            self.abandon(error)
            return
        attempt, self._has_ended = self.attempt, True
        partial = self._reply(attempt) if attempt and attempt.latency is not None else None
        try:
            await self._leave(self._runtime, error, partial)
        finally:
            self._journal.ended(partial, error)

    def abandon(self, error: BaseException | None = None) -> None:
        """Have the janitor end a call whose caller is gone. It takes no lock."""
        janitor.submit(lambda: drive(self._end_abandoned(error)))

    async def _end_abandoned(self, error: BaseException | None) -> None:
        if self._has_ended:  # The collector finalises a stream and its reader in any order.
            return
        attempt, self._runtime = self.attempt, self._engine.janitor_runtime
        if attempt is not None and attempt.response is not None:
            attempt.response.abandon()
            attempt.response = None
        if error is not None:
            await self.fail(error)
        elif attempt is not None and attempt.latency is not None:
            await self.finish()

    async def _send(self, attempt: Attempt[R], deadline: float) -> bool:
        operation, runtime, target = self._operation, self._runtime, attempt.target
        headers = self._journal.attempt_started(attempt, self._options.headers)
        self.attempts = self._journal.attempts
        if (relay := target.relay) is not None:
            about = self._options.hints, self._journal.request_id, operation.needs.remote_model
            headers = relay.headers((target.id, target.name), *about) | headers
        elif target.forwards_hints:
            headers[HINTS_HEADER] = encode_hints(self._options.hints)
        body = operation.encode(target, attempt.verdict.chains)
        release_by = min(monotonic() + self._options.execution.release_timeout, deadline)
        await operation.before_send(runtime, release_by, self._journal.request_id)
        more = await attempt.send(runtime, body, headers)
        if relay is not None and attempt.response is not None:
            self._relayed_headers = attempt.response.headers
            answerer, tries = relay.answerer(self._relayed_headers)
            attempt.answerer, self.attempts = answerer or target.id, self._journal.failures + tries
        if operation.streams:
            self._journal.first_token(target.id)
        if attempt.verdict.probe:
            try:
                await self._engine.store.recover(runtime, attempt.seat)
            except StateUnavailableError as error:
                logger.warning("The recovery of %s was not recorded: %s", target.id, error)
        return more

    def _reply(self, attempt: Attempt[R]) -> R:
        reply = attempt.reader.reply()
        reply.target, reply.attempts = attempt.answerer, self.attempts
        reply.request_id = self._journal.request_id
        reply.cost_usd = attempt.target.prices.cost(reply.usage) if reply.usage else None
        if (relay := attempt.target.relay) is not None:
            reply.via = attempt.target.id
            relay.adopt(reply, self._relayed_headers)
            if session := self._operation.session:
                self._journal.released(relay.releases(reply, session.id, session.tenant))
        return reply

    async def _leave(self, runtime: Runtime, error: BaseException | None, reply: R | None) -> bool:
        """End the attempt under way, if there is one. Returns whether its target now cools down."""
        attempt, self.attempt = self.attempt, None
        if attempt is None:
            return False
        self._journal.attempt_ended(attempt, error, reply)
        settlement, cooling = Settlement(attempt.lease, attempt.seat), False
        try:
            settlement = self._ledger.settlement(attempt, error, reply)
            if attempt.response is not None:
                await attempt.response.close()
        finally:
            try:
                cooling = await self._engine.store.settle(runtime, settlement)
            except StateUnavailableError as unsettled:
                logger.warning("An attempt on %s was not settled: %s", attempt.target.id, unsettled)
        if self._advice is not None:
            model, request_id = attempt.target.name, self._journal.request_id
            await self._advice.attempt_ended(
                runtime, model, request_id, answered=settlement.success
            )
        if (update := settlement.session) and update.too_late and self._operation.session:
            timeout = self._options.execution.release_timeout
            await self._engine.tracker.end_late(runtime, self._operation.session, update, timeout)
        if cooling and settlement.penalty is not None:
            self._journal.cooldown(attempt.target.id, settlement.penalty.cooldown)
        return cooling or attempt.verdict.probe
