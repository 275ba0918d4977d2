"""What the store is told when an attempt ends: health, real tokens, the pin and the chain."""

from collections.abc import Container
from time import monotonic
from typing import Generic

from llmrix_core.config.schema import Execution
from llmrix_core.engine.attempt import Attempt
from llmrix_core.engine.operation import Operation, R
from llmrix_core.engine.policy import penalty_for
from llmrix_core.errors import LLMRixError
from llmrix_core.state.contract import Admission, Correction, SessionUpdate, Settlement


class Ledger(Generic[R]):
    """`excluded` are the targets that did not fit. `hurried` is a call with a shortened timeout."""

    def __init__(
        self,
        operation: Operation[R],
        admission: Admission,
        excluded: Container[str],
        execution: Execution,
        *,
        hurried: bool,
    ) -> None:
        self._operation, self._admission, self._excluded = operation, admission, excluded
        self._execution, self._hurried = execution, hurried
        self._quotas = admission.quotas
        self._quotas_charged_in: int | None = None

    def settlement(
        self, attempt: Attempt[R], error: BaseException | None, reply: R | None
    ) -> Settlement:
        is_first = self._quotas_charged_in is None
        if self._quotas_charged_in is None:
            self._quotas_charged_in = attempt.verdict.charged_in
        settlement = Settlement(attempt.lease, attempt.seat, latency=attempt.latency)
        if isinstance(error, LLMRixError):
            # The call's own deadline is a target's fault only if it had all of it, to no avail.
            had_full_time = is_first and not self._hurried and attempt.latency is None
            if attempt.expired != "timeout" or had_full_time:
                settlement.penalty = penalty_for(error, self._execution)
                if attempt.expired and attempt.latency is None:
                    settlement.latency = monotonic() - attempt.started
        elif reply is not None:
            settlement.success = True
            settlement.session = self._session_update(attempt, reply)
        meter = attempt.seat.meter
        if reply is not None and (self._quotas or meter):
            surplus = self._surplus(attempt, reply)
            settlement.corrections = [
                Correction(self._quotas, self._quotas_charged_in, surplus),
                Correction([meter] if meter else [], attempt.verdict.charged_in, surplus),
            ]
        return settlement

    def _surplus(self, attempt: Attempt[R], reply: R) -> int:
        if reply.usage is None:
            return attempt.reader.output_tokens()
        return reply.usage.total_tokens - self._admission.tokens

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
