"""A run: check everything, get the answers, then score them.

Scoring comes last, so that a judge's calls slow no target that is being timed.
"""

import asyncio
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict, TypeVar, Unpack

from llmrix_core.evaluation.answering import Job, ask, planned_jobs, recorded_jobs
from llmrix_core.evaluation.calls import work_through
from llmrix_core.evaluation.checkpoint import open_checkpoint
from llmrix_core.evaluation.data import check_samples, read_samples
from llmrix_core.evaluation.files import FILES
from llmrix_core.evaluation.report import Report, report_of
from llmrix_core.evaluation.samples import EvaluationError, Sample
from llmrix_core.evaluation.scorers import Case, Custom, ExactMatch, Scorer
from llmrix_core.evaluation.scoring import Scoring
from llmrix_core.evaluation.subjects import subjects_of
from llmrix_core.router import Router

Data = str | os.PathLike[str] | Iterable[Sample]
T = TypeVar("T")
_SET_BY_RUNNER = frozenset({"route", "hints", "execution", "session_id", "messages", "model"})


class Progress(NamedTuple):
    """How far a phase is. Its first report counts what an earlier run had done."""

    phase: Literal["asking", "scoring"]
    done: int
    total: int


class Settings(TypedDict, total=False):
    routes: str | Sequence[str]
    whole: bool
    scorer: Scorer | Callable[[Case], Any]
    out: str | os.PathLike[str] | None
    params: Mapping[str, Any]
    concurrency: int
    retry_failed: bool
    on_progress: Callable[[Progress], object]


def evaluate(router: Router, data: Data, **settings: Unpack[Settings]) -> Report:
    """Ask each target of a route every sample, and score the answers.

        report = evaluate(router, "capitals.jsonl", routes="general", out="results")

    `data` is a JSONL file or `Sample`s. A shadow log's answers are scored as they were recorded.

    - `routes`: one name or several, if not the default route. Of a shadow log, the lines to use.
    - `whole`: call each route as a user would, in place of its targets one by one.
    - `scorer`: a `Scorer`, or a function of a `Case`. By default `ExactMatch()`.
    - `out`: a folder for the reports. A run resumes from what it finds there.
    - `params`: fields for every request, such as `max_tokens`.
    - `concurrency`: calls at a time to each target or route, and to the scorer. By default 4.
    - `retry_failed`: ask again where an earlier run failed.
    - `on_progress`: called with each `Progress`.
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise EvaluationError("an event loop is running, so use `await aevaluate(...)`")
    return asyncio.run(aevaluate(router, data, **settings))


async def aevaluate(router: Router, data: Data, **settings: Unpack[Settings]) -> Report:
    """The async twin of `evaluate`."""
    _check_settings(settings)
    routes, params = settings.get("routes", ()), settings.get("params", {})
    routes = [routes] if isinstance(routes, str) else routes
    out = None if (folder := settings.get("out")) is None else Path(folder)
    given = settings.get("scorer", ExactMatch())
    scoring = Scoring(router, given if isinstance(given, Scorer) else Custom(given))
    samples = _load(data, routes, out, scoring)
    if samples[0].answers:
        jobs = recorded_jobs(samples)
    else:
        subjects = subjects_of(router, routes, settings.get("whole", False))
        jobs = planned_jobs(samples, subjects, params)

    with open_checkpoint(out) as checkpoint:
        due: dict[str, list[Job]] = {}
        resumed = Counter[bool]()
        for job in jobs:
            job.answer = job.answer or checkpoint.answers.get(job.key)
            if job.answer is None or (
                job.via and job.answer.failed and settings.get("retry_failed")
            ):
                due.setdefault(job.subject, []).append(job)
            elif job.via:
                resumed[job.answer.failed] += 1

        async def answer(job: Job) -> None:
            failures = job.answer.earlier_failures + 1 if job.answer else 0
            job.answer = replace(await ask(router, job, params), earlier_failures=failures)
            checkpoint.keep_answer(job.key, job.answer)

        if not samples[0].answers:
            await _phase("asking", list(due.values()), len(jobs), answer, settings)
        await _phase("scoring", [jobs], len(jobs), partial(scoring.score, checkpoint), settings)

    rows = [job.row for job in jobs if job.row]
    report = report_of(scoring.name, samples, rows, resumed.total(), resumed[True])
    if out is not None:
        report.save(out)
    return report


def _check_settings(settings: Settings) -> None:
    if unknown := settings.keys() - Settings.__optional_keys__:
        raise TypeError(f"evaluate got an unexpected keyword argument {min(unknown)!r}")
    if taken := _SET_BY_RUNNER & settings.get("params", {}).keys():
        raise EvaluationError(f"params: {min(taken)!r} is set by the evaluation; leave it out")
    concurrency = settings.get("concurrency", 1)
    if not isinstance(concurrency, int) or concurrency < 1:
        raise EvaluationError(f"concurrency must be 1 or more, not {concurrency!r}")


def _load(data: Data, routes: Sequence[str], out: Path | None, scoring: Scoring) -> list[Sample]:
    if isinstance(data, str | os.PathLike):
        source, samples = f"{data}: ", read_samples(data)
        if out and Path(data).resolve() in [(out / name).resolve() for name in FILES]:
            raise EvaluationError(f"{source}the results would overwrite it; use another folder")
    else:
        source, samples = "", list(data)
        if not samples or not all(isinstance(sample, Sample) for sample in samples):
            raise EvaluationError("data must be a file's path, or at least one Sample")
    check_samples(samples, source, scoring.check)
    if samples[0].answers and routes:
        recorded = {sample.route or "" for sample in samples}
        if missing := set(routes) - recorded:
            found = ", ".join(sorted(recorded)[:20])
            raise EvaluationError(f"{source}has no line of route {min(missing)!r}, only of {found}")
        samples = [sample for sample in samples if sample.route in routes]
    return [replace(s, id=s.id or str(number)) for number, s in enumerate(samples, 1)]


async def _phase(
    name: Literal["asking", "scoring"],
    queues: Sequence[Sequence[T]],
    total: int,
    work: Callable[[T], Awaitable[None]],
    settings: Settings,
) -> None:
    tell = settings.get("on_progress", lambda progress: None)
    done = total - sum(map(len, queues))

    async def counted(item: T) -> None:
        nonlocal done
        await work(item)
        done += 1
        tell(Progress(name, done, total))

    tell(Progress(name, done, total))
    await work_through(queues, counted, settings.get("concurrency", 4))
