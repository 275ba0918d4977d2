"""An evaluation's rows, and what they add up to."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Literal

from llmrix_core.evaluation.samples import Answer

FORMAT_VERSION = 1
_Z_95 = 1.96


@dataclass(frozen=True, slots=True, kw_only=True)
class Question:
    """A sample, as the results keep it."""

    id: str
    prompt: str
    expected: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Row:
    """One subject's answer to one sample.

    Attributes:
        sample: The sample's index in the report. Ids may repeat in a shadow log.
        subject: A target's id, `route NAME`, or a recorded target with its role.
        basis: `expected` or `none` if the answer was scored by the sample alone, `primary` if
            against the primary answer. A `reference` is that primary answer, and a row is
            `incomparable` if there was none. Those two have no score.
        score: From 0 to 1, and 0 for a failure. `None` is unknown.
        reason: The scorer's own words, or in `scorer_error` why it gave no score.
    """

    sample: int
    id: str
    subject: str
    answer: Answer
    basis: Literal["expected", "none", "primary", "reference", "incomparable"]
    score: float | None = None
    reason: str | None = None
    scorer_error: str | None = None

    @property
    def counts(self) -> bool:
        """Whether it bears on its subject's quality."""
        return self.basis not in ("reference", "incomparable")


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    """One subject over all its samples. `None` means unknown, which is not zero.

    Attributes:
        errors: The failures, counted by class.
        quality: The mean score, with each failure as 0. An answer that the scorer failed on is
            taken to be like the subject's other answers.
        quality_interval: Wilson's 95% interval. For scores between 0 and 1 it errs on the wide
            side.
        unscored: The answers that the scorer failed on.
        is_reference: It has no quality, because the others were scored against it.
        median_seconds: Of the answers alone, like `p95_seconds`: a quick failure is not speed.
        priced: The answers whose cost is known. `mean_cost_usd` is over those, and
            `total_cost_usd` is known only if all are.
    """

    subject: str
    samples: int
    failures: int
    errors: dict[str, int]
    quality: float | None
    quality_interval: tuple[float, float] | None
    unscored: int
    is_reference: bool
    median_seconds: float | None
    p95_seconds: float | None
    priced: int
    mean_cost_usd: float | None
    total_cost_usd: float | None

    @property
    def answers(self) -> int:
        """How many samples got an answer."""
        return self.samples - self.failures


def summarise(subject: str, rows: Sequence[Row]) -> Summary:
    answers = [row.answer for row in rows if not row.answer.failed]
    seconds = sorted(answer.seconds for answer in answers if answer.seconds is not None)
    costs = [answer.cost_usd for answer in answers if answer.cost_usd is not None]
    counted = [row for row in rows if row.counts]
    quality, known = _quality(counted), sum(row.score is not None for row in counted)
    errors = Counter(row.answer.error for row in rows if row.answer.error is not None)
    return Summary(
        subject=subject,
        samples=len(rows),
        failures=len(rows) - len(answers),
        errors=dict(errors.most_common()),
        quality=quality,
        quality_interval=None if quality is None else _wilson(quality, known),
        unscored=len(counted) - known,
        is_reference=not counted and any(row.basis == "reference" for row in rows),
        median_seconds=median(seconds) if seconds else None,
        p95_seconds=seconds[math.ceil(0.95 * len(seconds)) - 1] if seconds else None,
        priced=len(costs),
        mean_cost_usd=fmean(costs) if costs else None,
        total_cost_usd=math.fsum(costs) if costs and len(costs) == len(answers) else None,
    )


def _quality(rows: Sequence[Row]) -> float | None:
    answered = [row for row in rows if not row.answer.failed]
    if not answered:
        return 0.0 if rows else None
    scores = [row.score for row in answered if row.score is not None]
    return fmean(scores) * len(answered) / len(rows) if scores else None


def _wilson(mean: float, count: int) -> tuple[float, float]:
    pull = _Z_95**2 / count
    centre = (mean + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * max(mean * (1 - mean), 0) + pull**2 / 4) / (1 + pull)
    return max(centre - reach, 0), min(centre + reach, 1)
