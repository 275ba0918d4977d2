"""Which target a call tries next, how long it waits first, and when it stops."""

import random
from collections.abc import Mapping
from time import monotonic

from llmrix_core import errors
from llmrix_core.engine.operation import Engine
from llmrix_core.engine.options import Options
from llmrix_core.engine.policy import Next, next_step
from llmrix_core.providers.target import Target
from llmrix_core.runtime.base import Runtime
from llmrix_core.selection.filter import Needs
from llmrix_core.selection.route import Ranking
from llmrix_core.state.contract import Admission, Refusal, Seat, Verdict

_LONGEST_BACKOFF = 8.0
# Past this, the caller is told when to come back, unless it chose to wait.
_LONGEST_WAIT_FOR_REST = 60.0


class Failover:
    """Holds the call's queue of seats. Every attempt, a retry too, passes the store's limits."""

    def __init__(
        self,
        engine: Engine,
        runtime: Runtime,
        options: Options,
        deadline: float,
        needs: Needs,
        ranking: Ranking,
        admission: Admission,
    ) -> None:
        self._engine, self._runtime, self._execution = engine, runtime, options.execution
        self._deadline, self._needs, self._budget = deadline, needs, options.hints.max_cost_usd
        self._ranking, self._admission = ranking, admission
        self.tries: dict[str, int] = {}
        self.last_error: errors.LLMRixError | None = None

    async def admit(self, lease: str) -> tuple[Seat, Verdict]:
        """Reserve the best seat that is left, or raise the call's final error."""
        admission, store = self._admission, self._engine.store
        admission.lease, admission.last_resort = lease, False
        admission.seats = self._ranking.seats
        while admission.seats:
            verdict = await store.admit(self._runtime, admission)
            if verdict.seat is not None:
                self.tries[verdict.seat.id] = self.tries.get(verdict.seat.id, 0) + 1
                admission.quotas = ()  # A call is charged to its route once.
                return verdict.seat, verdict
            if turn_to_last_resort(admission, verdict):
                continue
            await self._wait_or_raise(verdict)
            admission.seats, admission.last_resort = self._ranking.seats, False
        raise self.last_error or no_candidate(self._ranking.excluded)

    async def after(self, error: errors.LLMRixError, target: Target, cooling: bool) -> None:
        """Reorder the queue after a failure, and back off if the same target is next."""
        self.last_error = error
        step, ranking = next_step(error), self._ranking
        failed = [seat for seat in ranking.seats if seat.id == target.id]
        others = [seat for seat in ranking.seats if seat.id != target.id]
        if step is Next.GIVE_UP or monotonic() >= self._deadline:
            raise error
        if error.is_relayed:
            # The gateway has retried already, and its replicas have the same targets.
            ranking.seats = [s for s in others if self._target(s.id).name != target.name]
            if not ranking.seats and await self._wait_for_gateway(error):
                ranking.seats = failed + others
        elif step is Next.LARGER_TARGET:
            ranking.seats = [s for s in others if _may_be_larger(self._target(s.id), target)]
        elif step is Next.OTHER_TARGET or self.tries[target.id] > self._execution.max_retries:
            ranking.seats = others
        elif step is Next.SAME_TARGET and not cooling:
            ranking.seats = failed + others
        else:
            ranking.seats = others + failed
            ranking.crowded.add(target.id)  # Its pin must not bring it back to the front.
        self._spend(target)
        if error.retry_after is None:
            await self._back_off()

    async def _wait_for_gateway(self, error: errors.LLMRixError) -> bool:
        """Wait out a limit that stopped the call before any attempt, if the caller chose to."""
        wait, remaining = error.retry_after, self._deadline - monotonic()
        if (
            wait is None
            or wait >= remaining
            or error.attempts
            or not self._execution.wait_for_quota
        ):
            return False
        await self._wait(wait, remaining)
        return True

    async def _wait(self, seconds: float, remaining: float) -> None:
        # Jitter, so that all who wait do not come back in the same instant.
        jitter = min(random.uniform(0.001, 0.05), (remaining - seconds) / 2)
        await self._runtime.sleep(seconds + jitter)

    def _spend(self, target: Target) -> None:
        """A failed attempt may still be billed, so it keeps its share of the budget."""
        if self._budget is None or not self._ranking.seats:
            return
        budget = self._budget = self._budget - self._estimate(target.id)
        seats = self._ranking.seats
        self._ranking.seats = [seat for seat in seats if self._estimate(seat.id) <= budget]
        if not self._ranking.seats:
            self.last_error = errors.BudgetExceededError(
                "another attempt could cost more than is left of max_cost_usd"
            )

    async def _back_off(self) -> None:
        now, loads, seats = monotonic(), self._engine.store.loads, self._ranking.seats
        upcoming = [seat for seat in seats if loads[seat.id].cooldown_until <= now] or seats
        if upcoming and (tries := self.tries.get(upcoming[0].id)):
            base = self._execution.retry_delay
            ceiling = min(base * 2 ** min(tries - 1, 16), max(_LONGEST_BACKOFF, base))
            delay = ceiling * random.uniform(0.5, 1)
            if now + delay < self._deadline:
                await self._runtime.sleep(delay)
            else:
                self._ranking.seats = [seat for seat in seats if seat.id not in self.tries]

    async def _wait_or_raise(self, verdict: Verdict) -> None:
        refusals = _refusals(verdict)
        waits = [r.retry_after for r in refusals.values() if r.retry_after is not None]
        wait = min(waits, default=None)
        only_rests = all(refusal.reason == "rest" for refusal in refusals.values())
        patience = _LONGEST_WAIT_FOR_REST if only_rests else -1
        remaining = self._deadline - monotonic()
        if (
            wait is not None
            and wait < remaining
            and (self._execution.wait_for_quota or wait <= patience)
        ):
            await self._wait(wait, remaining)
            return
        if self.last_error is not None:
            raise self.last_error
        kind = errors.RateLimitError if only_rests else errors.QuotaExceededError
        reasons = {name: refusal.reason for name, refusal in refusals.items()}
        advice = "The request alone is over the limit" if wait is None else f"Retry in {wait:.2f} s"
        error = kind(f"refused by a limit ({_listed(reasons)}). {advice}.", retry_after=wait)
        error.excluded = self._ranking.excluded | reasons
        raise error

    def _target(self, target_id: str) -> Target:
        return self._engine.targets[target_id]

    def _estimate(self, target_id: str) -> float:
        prices = self._target(target_id).prices
        return prices.estimate(self._needs.input_tokens, self._needs.output_tokens) or 0


def turn_to_last_resort(admission: Admission, verdict: Verdict) -> bool:
    """If nothing but cooldowns stands in the way, ask again for the seats that recover soonest."""
    waits = {
        target_id: refusal.retry_after or 0
        for target_id, refusal in verdict.refusals.items()
        if refusal.reason == "cooldown"
    }
    only_limited = any(
        refusal.reason not in ("cooldown", "rest") and refusal.retry_after is not None
        for refusal in verdict.refusals.values()
    )
    if not waits or only_limited:
        return False
    admission.seats = sorted(admission.seats, key=lambda seat: waits.get(seat.id, float("inf")))
    admission.last_resort = True
    return True


def no_candidate(excluded: Mapping[str, str]) -> errors.NoCandidateError:
    reasons, kind = set(excluded.values()), errors.NoCandidateError
    if "max-cost" in reasons:
        kind = errors.BudgetExceededError
    elif "context-window" in reasons:
        kind = errors.PromptTooLongError
    error = kind(f"no target of the route can serve this request ({_listed(excluded)})")
    error.excluded = dict(excluded)
    return error


def _refusals(verdict: Verdict) -> dict[str, Refusal]:
    if verdict.over_quota is None:
        return verdict.refusals
    meter, refusal = verdict.over_quota
    return {f"the route's {meter.name}": refusal}


def _listed(reasons: Mapping[str, str]) -> str:
    return "; ".join(f"{name}: {reason}" for name, reason in reasons.items())


def _may_be_larger(other: Target, failed: Target) -> bool:
    limits = other.model.max_input_tokens, failed.model.max_input_tokens
    if other.name == failed.name:
        return False
    return limits[0] is None or limits[1] is None or limits[0] > limits[1]
