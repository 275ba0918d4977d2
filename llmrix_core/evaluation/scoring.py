"""From an answer to a row: what it is compared with, and what a failure on either side means."""

from dataclasses import replace
from typing import SupportsFloat

from llmrix_core.errors import LLMRixError
from llmrix_core.evaluation.answering import Job
from llmrix_core.evaluation.checkpoint import Checkpoint, key_of
from llmrix_core.evaluation.results import Row
from llmrix_core.evaluation.samples import EvaluationError, Sample
from llmrix_core.evaluation.scorers import Case, Score, Scorer
from llmrix_core.router import Router


class Scoring:
    def __init__(self, router: Router, scorer: Scorer) -> None:
        self._router, self._scorer, self.name = router, scorer, scorer.name
        settings = scorer.prepare(router)
        self._key = None if settings is None else key_of(scorer.name, settings)

    def check(self, sample: Sample) -> None:
        if self._scorer.needs_expected and not sample.accepted and not sample.answers:
            raise EvaluationError(
                f'has no "expected", which the scorer ({self.name}) needs. Add it, or use a judge'
            )
        self._scorer.check(sample)

    async def score(self, checkpoint: Checkpoint, job: Job) -> None:
        sample, answer = job.sample, job.answer
        assert answer is not None
        assert sample.id is not None
        case = Case(answer.text or "", sample, sample.accepted)
        row = Row(
            sample=job.position, id=sample.id, subject=job.subject, answer=answer, basis="none"
        )
        if sample.accepted:
            row = replace(row, basis="expected")
        elif self._scorer.needs_expected and sample.primary_text is None:
            row = replace(row, basis="incomparable")
        elif self._scorer.needs_expected:
            row = replace(row, basis="reference" if job.is_primary else "primary")
            case = replace(case, accepted=(sample.primary_text or "",), against_primary=True)

        if not row.counts:
            job.row = row
        elif answer.failed:
            job.row = replace(row, score=0.0)
        else:
            job.row = await self._scored(row, case, job.key, checkpoint)

    async def _scored(self, row: Row, case: Case, answer_key: str, checkpoint: Checkpoint) -> Row:
        key = self._key and key_of(self._key, answer_key, _inputs_of(case))
        if (score := checkpoint.scores.get(key or "")) is None:
            try:
                score = _checked(await self._scorer.score(case, self._router))
            except LLMRixError as error:
                return replace(row, scorer_error=str(error))
            except Exception as error:
                return replace(row, scorer_error=f"{type(error).__name__}: {error}")
            if key:
                checkpoint.keep_score(key, score)
        return replace(row, score=score.value, reason=score.reason)


def _inputs_of(case: Case) -> object:
    sample = case.sample
    return case.text, case.accepted, case.against_primary, sample.fields, sample.primary_text


def _checked(score: Score) -> Score:
    value, reason = score
    if not isinstance(value, SupportsFloat) or not 0 <= float(value) <= 1:
        raise EvaluationError(f"a score is a bool or a number from 0 to 1, not {value!r:.40}")
    return Score(float(value), None if reason is None else str(reason))
