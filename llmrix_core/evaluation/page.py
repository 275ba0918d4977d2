"""The HTML report: one file, with no script and nothing to fetch."""

from collections.abc import Mapping, Sequence
from importlib.resources import files

from llmrix_core.evaluation import wording
from llmrix_core.evaluation.chart import badge, chart
from llmrix_core.evaluation.markup import Markup, tag
from llmrix_core.evaluation.results import FORMAT_VERSION, Question, Row, Summary

# The page stays small enough to open. The JSON files hold everything.
MAX_SAMPLES, MAX_CHARACTERS = 200, 4000
_HEAD = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="llmrix-format-version" content="{FORMAT_VERSION}">
<title>LLMRix evaluation</title>
"""
_METHOD = (
    "Quality is the mean score from 0 to 1, and a failure scores 0. "
    "Median and p95 latency, and the cost of 1,000 answers, leave failures out."
)
_NO_SCORE = {"reference": "reference", "incomparable": "not compared"}


def render_page(
    scorer: str,
    summaries: Sequence[Summary],
    notes: Sequence[str],
    samples: Sequence[Question],
    rows: Sequence[Row],
) -> str:
    numbers = {summary.subject: number for number, summary in enumerate(summaries, 1)}
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    main = tag(
        "main",
        tag("h1", "Evaluation"),
        tag("p", f"{wording.count(len(samples), 'sample')}, scored by {scorer}", class_="soft"),
        _table(summaries),
        tag("p", _METHOD, class_="soft small"),
        tag("ul", *(tag("li", note) for note in notes), class_="notes") if notes else None,
        chart(summaries),
        _samples(samples, rows, numbers),
    )
    return f"{_HEAD}<style>\n{style}</style>\n{main}\n</html>\n"


def _table(summaries: Sequence[Summary]) -> Markup:
    lines = []
    for number, summary in enumerate(summaries, 1):
        name = tag("th", _named(number, summary.subject), scope="row")
        cells = zip(wording.HEADINGS, wording.cells(summary), strict=True)
        lines.append(tag("tr", name, *(tag("td", cell, data_name=head) for head, cell in cells)))
    headings = (tag("th", heading, scope="col") for heading in ("Subject", *wording.HEADINGS))
    return tag("table", tag("thead", tag("tr", *headings)), tag("tbody", *lines))


def _named(number: int, subject: str) -> Markup:
    return tag("span", badge(number), tag("span", subject), class_="subject")


def _samples(
    samples: Sequence[Question], rows: Sequence[Row], numbers: Mapping[str, int]
) -> Markup:
    by_sample: dict[int, list[Row]] = {}
    for row in sorted(rows, key=lambda row: numbers[row.subject]):
        by_sample.setdefault(row.sample, []).append(row)
    order = sorted(by_sample, key=lambda index: (_mean_score(by_sample[index]), index))
    remark = "The lowest scores come first."
    if len(order) > MAX_SAMPLES:
        remark += f" These are {MAX_SAMPLES} of {len(order):,}; results.jsonl has them all."
    shown = (_sample(samples[index], by_sample[index], numbers) for index in order[:MAX_SAMPLES])
    return tag("section", tag("h2", "Samples"), tag("p", remark, class_="soft small"), *shown)


def _mean_score(rows: Sequence[Row]) -> float:
    scores = [row.score or 0 for row in rows if row.counts]
    return sum(scores) / len(scores) if scores else 2


def _sample(sample: Question, rows: Sequence[Row], numbers: Mapping[str, int]) -> Markup:
    # A conversation's question is at its end, after a system prompt that many samples share.
    opening = sample.prompt.rpartition("\n\nuser: ")[2][:200]
    scores = (tag("span", badge(numbers[r.subject]), _verdict(r), class_="chip") for r in rows)
    heading = tag(
        "summary",
        tag("span", sample.id[:200], class_="id"),
        tag("span", opening, class_="opening", dir="auto"),
        tag("span", *scores, class_="chips"),
    )
    given = [("Input", sample.prompt), *(("Expected", text) for text in sample.expected)]
    parts = (tag("div", tag("h3", name), _quoted(text)) for name, text in given)
    answers = (_answer(row, numbers[row.subject]) for row in rows)
    return tag("details", heading, tag("div", *parts, *answers, class_="body"))


def _verdict(row: Row) -> Markup:
    if row.answer.failed:
        return tag("span", "failed", class_="bad")
    text = _NO_SCORE.get(row.basis, "unscored") if row.score is None else f"{row.score:.2f}"
    return tag("span", text)


def _answer(row: Row, number: int) -> Markup:
    answer = row.answer
    facts = [
        f"from {answer.target}" if answer.target and answer.target not in row.subject else "",
        "" if answer.seconds is None else wording.seconds(answer.seconds),
        "" if answer.cost_usd is None else f"${wording.amount(answer.cost_usd)}",
        "cut short" if answer.finish_reason == "length" else "",
    ]
    failure = ": ".join(filter(None, (answer.error, answer.message)))
    remark = f"The scorer failed: {row.scorer_error}" if row.scorer_error else row.reason
    facts_shown = tag("span", " · ".join(filter(None, facts)), class_="soft")
    return tag(
        "div",
        tag("h3", _named(number, row.subject), _verdict(row), facts_shown),
        _quoted(failure, "bad") if answer.failed else _quoted(answer.text or ""),
        _quoted(remark, "reason") if remark else None,
    )


def _quoted(text: str, kind: str = "") -> Markup:
    left_out = len(text) - MAX_CHARACTERS
    rest = f" [and {wording.count(left_out, 'character')}]" if left_out > 0 else ""
    aside = tag("i", rest if text else "empty", class_="soft") if rest or not text else None
    return tag("div", text[:MAX_CHARACTERS], aside, class_=f"text {kind}".strip(), dir="auto")
