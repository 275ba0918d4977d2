"""How well each target's cache is doing."""

from collections.abc import Mapping
from dataclasses import dataclass

from llmrix_core.observability.tallies import Tallies


@dataclass(frozen=True, slots=True)
class TargetStats:
    """One target's totals in this process. `None` means that the server never reported it.

    Attributes:
        calls: The attempts that succeeded.
        hit_rate: The cached share of the input, over the replies that reported cached tokens.
        releases: How many releases had each outcome.
    """

    calls: int
    input_tokens: int | None
    cached_tokens: int | None
    hit_rate: float | None
    cost_usd: float | None
    releases: Mapping[str, int]


def stats_of(tallies: Tallies) -> dict[str, TargetStats]:
    return {
        target_id: TargetStats(
            calls=tally.attempts.get(None, 0),
            input_tokens=tally.input_tokens,
            cached_tokens=tally.cached_tokens,
            hit_rate=(tally.cached_tokens or 0) / total
            if (total := tally.cacheable_tokens)
            else None,
            cost_usd=tally.cost_usd,
            releases=dict(tally.releases),
        )
        for target_id, tally in tallies.snapshot().targets.items()
    }
