"""`llmrix eval`: a data set over targets or routes, with a progress bar and a table."""

import asyncio
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from pkgutil import resolve_name
from typing import Unpack

import typer
from rich import progress as bars
from rich.console import Console

from llmrix_core.cli.console import print_table, say
from llmrix_core.cli.logs import held_warnings, shown_warnings
from llmrix_core.evaluation import (
    Custom,
    EvaluationError,
    ExactMatch,
    Judge,
    Pattern,
    Progress,
    Report,
    Scorer,
    Similarity,
    aevaluate,
    wording,
)
from llmrix_core.evaluation.files import PAGE
from llmrix_core.evaluation.runner import Settings
from llmrix_core.router import Router

_SCORERS = "exact, pattern[:REGEX], similarity[:ROUTE], judge:ROUTE or python:FILE.py:NAME"


def run_eval(path: Path, data: Path, **settings: Unpack[Settings]) -> bool:
    """Returns whether every subject answered at all, and every answer was scored."""
    with shown_warnings():
        router = Router.from_file(path)

    async def run() -> Report:
        async with router:
            return await aevaluate(router, data, **settings)

    try:
        # The report's notes say all that the router's own warnings would.
        with held_warnings(), _progress_bar() as settings["on_progress"]:
            report = asyncio.run(run())
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command resumes the run.", err=True)
        raise typer.Exit(130) from None
    say(f"{wording.count(len(report.samples), 'sample')}, scored by {report.scorer}")
    lines: list[tuple[str, ...]] = [("Subject", *wording.HEADINGS)]
    lines += [(summary.subject, *wording.cells(summary)) for summary in report.summaries]
    # With the interval, 80 columns would leave no room for a target's name.
    headings, *rows = ((name, quality, *rest) for name, quality, _, *rest in lines)
    print_table(headings, rows)
    for note in report.notes:
        say(f"\nnote: {note}", "yellow")
    say(f"\nReport: {Path(settings['out'] or '') / PAGE}")
    return all(summary.answers and not summary.unscored for summary in report.summaries)


def scorer_from(option: str, ignore_case: bool, criteria: str | None) -> Scorer:
    kind, _, argument = option.partition(":")
    if ignore_case and kind not in ("exact", "pattern"):
        raise typer.BadParameter("it is for exact and pattern", param_hint="--ignore-case")
    if criteria is not None and kind != "judge":
        raise typer.BadParameter("it is for --scorer judge:ROUTE", param_hint="--criteria")
    match kind, bool(argument):
        case "exact", False:
            return ExactMatch(ignore_case=ignore_case)
        case "pattern", _:
            return Pattern(argument if ":" in option else None, ignore_case=ignore_case)
        case "similarity", _:
            return Similarity(argument or None)
        case "judge", True:
            return Judge(argument, criteria=criteria)
        case "python", True if ":" in argument:
            return _users_scorer(argument)
    raise typer.BadParameter(f"expected {_SCORERS}", param_hint="--scorer")


def _users_scorer(reference: str) -> Scorer:
    source, _, name = reference.rpartition(":")
    is_file = source.endswith(".py")
    # As Python itself would, so that the scorer can import its neighbours.
    sys.path.insert(0, str(Path(source).resolve().parent if is_file else Path.cwd()))
    try:
        names = runpy.run_path(source) if is_file else vars(resolve_name(f"{source}:"))
    except Exception as error:
        raise EvaluationError(f"{source}: {type(error).__name__}: {error}") from None
    if name not in names:
        raise EvaluationError(f"{source}: defines no {name!r}")
    scorer = names[name]
    return scorer if isinstance(scorer, Scorer) else Custom(scorer)


@contextmanager
def _progress_bar() -> Iterator[Callable[[Progress], None]]:
    """On stderr, and only on a terminal, so that a pipe gets the table alone."""
    console, tasks = Console(stderr=True), dict[str, bars.TaskID]()
    columns = bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
    bar = bars.Progress(
        "{task.description}",
        *columns,
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )

    def show(progress: Progress) -> None:
        phase, done, total = progress
        if phase not in tasks:
            tasks[phase] = bar.add_task(phase.capitalize(), total=total, completed=done)
        bar.update(tasks[phase], completed=done)

    with bar:
        yield show
