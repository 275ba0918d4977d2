"""Token counts, under each name that servers give them."""

from typing import Any

from llmrix_core.types.replies import Usage


def read_usage(usage: Any) -> Usage | None:
    """Odd counts read as not reported: they are no reason to throw an answer away."""
    if not isinstance(usage, dict):
        return None
    input_tokens = _count(usage, "prompt_tokens")
    output_tokens = _count(usage, "completion_tokens") or 0
    if input_tokens is None:
        if (total := _count(usage, "total_tokens")) is None:
            return None
        input_tokens = max(total - output_tokens, 0)
    if not input_tokens and not output_tokens:
        return None  # No request has no tokens: these are a placeholder's zeros.
    prompt_details = usage.get("prompt_tokens_details")
    cached = _count(prompt_details, "cached_tokens")
    return Usage(
        input_tokens,
        output_tokens,
        _count(usage, "prompt_cache_hit_tokens") if cached is None else cached,
        _count(prompt_details, "cache_write_tokens"),
        _count(usage.get("completion_tokens_details"), "reasoning_tokens"),
        usage,
    )


def _count(source: Any, key: str) -> int | None:
    value = source.get(key) if isinstance(source, dict) else None
    return value if isinstance(value, int) and value >= 0 else None
