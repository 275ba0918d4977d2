"""What a Fugu run may spend, and what it has spent."""

from collections.abc import Sequence
from time import monotonic

from llmrix_core.config.orchestration import FuguSettings
from llmrix_core.engine.options import Options
from llmrix_core.providers.target import Target
from llmrix_core.selection.filter import Needs
from llmrix_core.types.replies import Reply, Usage
from llmrix_core.wire.usage import write_usage


class Budget:
    """Where a server reports no usage, or an attempt fails, the estimate counts as spent."""

    def __init__(self, settings: FuguSettings, options: Options) -> None:
        execution, caps = options.execution, (settings.max_cost_usd, options.hints.max_cost_usd)
        timeout = min(execution.timeout, settings.timeout or execution.timeout)
        self.execution = execution.model_copy(update={"timeout": timeout})
        self.started = monotonic()
        self.deadline = self.started + timeout
        self.usd_left = min((cap for cap in caps if cap is not None), default=None)
        self.replies: list[Reply] = []
        self._tokens_left = settings.token_budget or float("inf")

    def has_tokens_for(self, needs: Needs) -> bool:
        return needs.input_tokens < self._tokens_left

    def charge(self, reply: Reply, needs: Needs, target: Target) -> None:
        self.replies.append(reply)
        guess = needs.input_tokens + needs.output_tokens
        self._tokens_left -= reply.usage.total_tokens if reply.usage else guess
        if self.usd_left is not None:
            estimate = target.prices.estimate(needs.input_tokens, needs.output_tokens) or 0
            answered = estimate if reply.cost_usd is None else reply.cost_usd
            self.usd_left = max(self.usd_left - answered - (reply.attempts - 1) * estimate, 0)

    def usage(self) -> Usage | None:
        """A sum with an unknown part is unknown."""
        usages = [reply.usage for reply in self.replies if reply.usage is not None]
        if len(usages) < len(self.replies):
            return None
        total = Usage(
            sum(usage.input_tokens for usage in usages),
            sum(usage.output_tokens for usage in usages),
            _reported([usage.cached_tokens for usage in usages]),
            _reported([usage.cache_write_tokens for usage in usages]),
            _reported([usage.reasoning_tokens for usage in usages]),
        )
        total.raw = write_usage(total)  # The frameworks' token counters read it.
        return total


def _reported(counts: Sequence[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
