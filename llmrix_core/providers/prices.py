"""What tokens cost. An unknown cost is `None`, never zero."""

from llmrix_core.config.schema import Model
from llmrix_core.types.replies import Usage

_MILLION = 1e6


class Prices:
    __slots__ = ("_cached", "_input", "_output", "_reasoning", "_written")

    def __init__(self, model: Model) -> None:
        self._input = model.input_cost_per_million
        self._output = model.output_cost_per_million
        self._cached = _first(model.cached_input_cost_per_million, self._input)
        self._written = _first(model.cache_write_cost_per_million, self._input)
        self._reasoning = _first(model.reasoning_cost_per_million, self._output)

    def estimate(self, input_tokens: int, output_tokens: int) -> float | None:
        if self._input is None or (output_tokens and self._output is None):
            return None
        return (input_tokens * self._input + output_tokens * (self._output or 0)) / _MILLION

    def cost(self, usage: Usage) -> float | None:
        """Each token is priced once. Without prices, a cost that the server reports is used."""
        cached = min(usage.cached_tokens or 0, usage.input_tokens)
        written = min(usage.cache_write_tokens or 0, usage.input_tokens - cached)
        reasoning = min(usage.reasoning_tokens or 0, usage.output_tokens)
        if self.estimate(usage.input_tokens, usage.output_tokens) is None:
            reported = usage.raw.get("cost")
            return reported if isinstance(reported, int | float) else None
        plain = self.estimate(
            usage.input_tokens - cached - written, usage.output_tokens - reasoning
        )
        special = cached * self._cached + written * self._written + reasoning * self._reasoning
        return (plain or 0) + special / _MILLION


def _first(*prices: float | None) -> float:
    return next((price for price in prices if price is not None), 0)
