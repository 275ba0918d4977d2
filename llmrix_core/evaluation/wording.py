"""The figures and notes in words, alike on the terminal and on the page."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from llmrix_core.evaluation.results import Row, Summary

UNKNOWN = "unknown"
HEADINGS = ("Quality", "95% interval", "Median", "p95", "USD / 1,000", "Failures")


def cells(summary: Summary) -> tuple[str, ...]:
    quality = "reference" if summary.is_reference else score(summary.quality)
    if summary.unscored and summary.quality is not None:
        quality += f" ({summary.unscored} unscored)"
    cost = UNKNOWN if summary.mean_cost_usd is None else amount(summary.mean_cost_usd * 1000)
    if 0 < summary.priced < summary.answers:
        cost += f" ({summary.priced} of {summary.answers} priced)"
    return (
        quality,
        " to ".join(f"{end:.2f}" for end in summary.quality_interval or ()) or "-",
        seconds(summary.median_seconds),
        seconds(summary.p95_seconds),
        cost,
        f"{summary.failures} of {summary.samples}",
    )


def score(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.3f}"


def seconds(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{amount(value)} s" if value >= 0.9995 else f"{value * 1000:.0f} ms"


def amount(value: float) -> str:
    """Three figures and no exponent, so that a small cost never reads as free."""
    places = max(2 - math.floor(math.log10(value)), 0) if value > 0 else 0
    return f"{value:,.{places}f}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def notes_on(
    summaries: Sequence[Summary], rows: Sequence[Row], resumed: int, resumed_failures: int
) -> Iterator[str]:
    if compared := len({row.sample for row in rows if row.basis in ("primary", "reference")}):
        yield (
            f'For {count(compared, "sample")} with no "expected", answers were compared with the '
            "primary answer. There, quality is agreement with it, not correctness."
        )
    if lost := len({row.sample for row in rows if row.basis == "incomparable"}):
        yield (
            f'Quality leaves out {count(lost, "sample")} with no "expected" and no primary answer.'
        )
    for summary in summaries:
        if summary.failures:
            yield _failures(summary, rows)
    if errors := Counter(row.scorer_error for row in rows if row.scorer_error):
        yield (
            f"The scorer failed on {count(errors.total(), 'answer')}, which the next run scores "
            f"again. Most often: {_brief(errors.most_common(1)[0][0])}"
        )
    if cut := sum(row.answer.finish_reason == "length" for row in rows):
        yield f"The token limit cut {count(cut, 'answer')} short."
    if unpriced := [s.subject for s in summaries if s.priced < s.answers]:
        yield (
            f"Costs are missing for {', '.join(unpriced)}. They need the server's token counts, "
            "input-cost-per-million and output-cost-per-million."
        )
    if resumed:
        kept = f" Of those, {resumed_failures:,} failed; --retry-failed asks again."
        yield f"{count(resumed, 'result')} came from an earlier run.{kept * bool(resumed_failures)}"
    if retried := sum(r.answer.earlier_failures > 0 and not r.answer.failed for r in rows):
        yield f"Not counted: the earlier failures of {count(retried, 'answer')} asked for again."


def _failures(summary: Summary, rows: Sequence[Row]) -> str:
    kinds = ", ".join(f"{number} {kind}" for kind, number in summary.errors.items())
    messages = (row.answer.message for row in rows if row.subject == summary.subject)
    first = next(filter(None, messages), None)
    return f"{summary.subject} failed: {kinds}." + (f" First: {_brief(first)}" if first else "")


def _brief(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 300 else f"{text[:300]}..."
