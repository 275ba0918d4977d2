"""A finished evaluation, and its files."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter

from llmrix_core.evaluation import files
from llmrix_core.evaluation.page import render_page
from llmrix_core.evaluation.results import FORMAT_VERSION, Question, Row, Summary, summarise
from llmrix_core.evaluation.samples import EvaluationError, Sample
from llmrix_core.evaluation.wording import notes_on


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Report:
    """What an evaluation found.

        report = Report.load("results")
        wrong = [row for row in report.rows if row.score == 0]

    Attributes:
        scorer: The scorer's name.
        summaries: One for each subject, the best quality first.
        notes: What a reader must know to read the figures rightly.
        samples: Each one's `id`, `prompt` and `expected`.
        rows: One for each answer, in the samples' order.
    """

    scorer: str
    summaries: list[Summary]
    notes: list[str]
    samples: list[Question]
    rows: list[Row]

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Report":
        """Open the results that a run or `save` left in a folder."""
        path = Path(folder) / files.REPORT
        with files.file_errors(path):
            content = path.read_bytes()
        try:
            data = json.loads(content)
            files.require_version(data["version"], path)
            return TypeAdapter(Report).validate_python(data)
        except EvaluationError:
            raise
        except (ValueError, LookupError, TypeError, RecursionError):
            raise EvaluationError(f"{path}: is not the report of an evaluation") from None

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `report.json`, `results.jsonl` and `report.html`."""
        folder, data = Path(folder), {"version": FORMAT_VERSION, **asdict(self)}
        with files.file_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
        lines = (files.as_json({"version": FORMAT_VERSION, **row}) for row in data["rows"])
        files.write_whole(folder / files.ROWS, b"".join(lines))
        files.write_whole(folder / files.REPORT, files.as_json(data, indent=2))
        files.write_whole(folder / files.PAGE, self.to_html().encode())

    def to_html(self) -> str:
        """The report as one page, with no script and nothing to fetch."""
        return render_page(self.scorer, self.summaries, self.notes, self.samples, self.rows)

    def __repr__(self) -> str:
        return f"Report({ ({s.subject: s.quality for s in self.summaries}) })"


def report_of(
    scorer: str, samples: Sequence[Sample], rows: list[Row], resumed: int, resumed_failures: int
) -> Report:
    by_subject: dict[str, list[Row]] = {}
    for row in rows:
        by_subject.setdefault(row.subject, []).append(row)
    summaries = [summarise(subject, its_rows) for subject, its_rows in by_subject.items()]
    summaries.sort(key=lambda s: (not s.is_reference, s.quality is None, -(s.quality or 0)))
    return Report(
        scorer=scorer,
        summaries=summaries,
        notes=list(notes_on(summaries, rows, resumed, resumed_failures)),
        samples=[Question(id=s.id or "", prompt=s.prompt, expected=s.accepted) for s in samples],
        rows=rows,
    )
