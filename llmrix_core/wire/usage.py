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
    written = _count(prompt_details, "cache_write_tokens")
    return Usage(
        input_tokens,
        output_tokens,
        _count(usage, "prompt_cache_hit_tokens") if cached is None else cached,
        _count(prompt_details, "created_cache_tokens") if written is None else written,
        _count(usage.get("completion_tokens_details"), "reasoning_tokens"),
        usage,
    )


def write_usage(usage: Usage) -> dict[str, Any]:
    """A count that was not reported stays out, so that it does not read as zero."""
    counts: dict[str, Any] = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
    }
    for name in ("prompt_tokens_details", "completion_tokens_details"):
        if isinstance(details := usage.raw.get(name), dict):
            counts[name] = dict(details)
    for name, detail, count in (
        ("prompt_tokens_details", "cached_tokens", usage.cached_tokens),
        ("prompt_tokens_details", "cache_write_tokens", usage.cache_write_tokens),
        ("completion_tokens_details", "reasoning_tokens", usage.reasoning_tokens),
    ):
        if count is not None:
            counts.setdefault(name, {})[detail] = count
    return counts


def _count(source: Any, key: str) -> int | None:
    value = source.get(key) if isinstance(source, dict) else None
    return value if isinstance(value, int) and value >= 0 else None
