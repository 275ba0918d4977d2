"""Compares targets or routes on a data set, by quality, latency, cost and failures.

Start with `evaluate`.
"""

from llmrix_core.evaluation.data import read_samples
from llmrix_core.evaluation.model_scorers import Judge, Similarity
from llmrix_core.evaluation.report import Report
from llmrix_core.evaluation.results import Row, Summary
from llmrix_core.evaluation.runner import Progress, aevaluate, evaluate
from llmrix_core.evaluation.samples import Answer, EvaluationError, RecordedAnswer, Sample
from llmrix_core.evaluation.scorers import Case, Custom, ExactMatch, Pattern, Score, Scorer

__all__ = [
    "Answer",
    "Case",
    "Custom",
    "EvaluationError",
    "ExactMatch",
    "Judge",
    "Pattern",
    "Progress",
    "RecordedAnswer",
    "Report",
    "Row",
    "Sample",
    "Score",
    "Scorer",
    "Similarity",
    "Summary",
    "aevaluate",
    "evaluate",
    "read_samples",
]
