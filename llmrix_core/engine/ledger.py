"""What the store is told when an attempt ends: health, real tokens, the pin and the chain."""

from time import monotonic
from typing import Generic

from llmrix_core.config.schema import Execution
from llmrix_core.engine.attempt import Attempt
from llmrix_core.engine.operation import Operation, R
from llmrix_core.engine.options import Options
from llmrix_core.engine.policy import penalty_for
from llmrix_core.errors import InvalidRequestError, LLMRixError, ModelUnavailableError
from llmrix_core.state.contract import Admission, Correction, SessionUpdate, Settlement


class Ledger(Generic[R]):
    """`configured` is the router's own `execution`: health is shared, so no call sets its rules."""

    def __init__(
        self, operation: Operation[R], options: Options, admission: Admission, configured: Execution
    ) -> None:
        self._operation, self._options, self._admission = operation, options, admission
        self._configured, self._began = configured, monotonic()
        self._quotas = admission.quotas
        self._quotas_charged_in: int | None = None
        self._unwell: set[str] = set()

    def settlement(
        self, attempt: Attempt[R], error: BaseException | None, reply: R | None
    ) -> Settlement:
        if self._quotas_charged_in is None:
            self._quotas_charged_in = attempt.verdict.charged_in
        settlement = Settlement(attempt.lease, attempt.seat, latency=attempt.latency)
        if isinstance(error, LLMRixError):
            if attempt.expired and attempt.latency is None:
                settlement.latency = attempt.waited
            if self._is_to_blame(attempt, error):
                settlement.penalty = penalty_for(error, self._configured)
            if not isinstance(error, InvalidRequestError):
                self._unwell.add(attempt.target.id)
        if reply is None:
            return settlement
        settlement.success = not isinstance(error, LLMRixError)
        settlement.session = self._session_update(attempt, reply, pins=settlement.success)
        if settlement.session is not None:
            settlement.session.began = self._began
        if (meter := attempt.seat.meter) or self._quotas:
            surplus = self._surplus(attempt, reply)
            settlement.corrections = [
                Correction(self._quotas, self._quotas_charged_in, surplus),
                Correction([meter] if meter else [], attempt.verdict.charged_in, surplus),
            ]
        return settlement

    def _is_to_blame(self, attempt: Attempt[R], error: LLMRixError) -> bool:
        """One caller's haste, key or model name must not take a target away from the others."""
        if attempt.expired:
            allowed = getattr(self._configured, attempt.expired) or self._configured.attempt_timeout
            return attempt.waited >= allowed / 2
        options = self._options
        on_own_terms = "model" in options.params or attempt.target.server.is_impersonated_by(
            options.headers
        )
        return isinstance(error, ModelUnavailableError) or not on_own_terms

    def _surplus(self, attempt: Attempt[R], reply: R) -> int:
        if reply.usage is None:
            return attempt.reader.output_tokens()
        return reply.usage.total_tokens - self._admission.tokens

    def _session_update(self, attempt: Attempt[R], reply: R, *, pins: bool) -> SessionUpdate | None:
        update, admission = self._operation.accepted(reply), self._admission
        if not pins or admission.pin is None or admission.session is None:
            return update
        update = update or SessionUpdate(admission.session)
        # A one-off call takes the conversation along only if the pinned target is unwell.
        pinned, refusals = attempt.verdict.pinned, attempt.verdict.refusals
        one_off = update.chain is not None and update.chain.turns == 1
        cooling = pinned in refusals and refusals[pinned].reason in ("cooldown", "rest")
        if not one_off or pinned is None or cooling or pinned in self._unwell:
            update.pin = admission.pin, attempt.target.id
        return update
