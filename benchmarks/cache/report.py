"""The results as Markdown tables, and as a chart."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import mean, median, quantiles

from benchmarks.cache.clients import ROWS, Ours
from benchmarks.cache.runs import Result


def tables(results: Sequence[Result]) -> str:
    rows = list(dict.fromkeys(result.row for result in results))
    timed = bool(results[0].first_token_seconds)
    head = ["Client", "Mean prompt", "Hit rate", "Recomputed (k)", "Seeds (k)", "Over the last row"]
    head += ["First token: median (s)", "p95 (s)"] if timed else []
    lines = []
    for pool in dict.fromkeys(result.pool for result in results):
        requests = mean(len(run.counts) for run in _runs(results, rows[0], pool))
        lines += [f"\nA pool of {pool:,} tokens, {requests:,.0f} requests a run:\n", _line(head)]
        lines.append(_line(["---", *["--:"] * (len(head) - 1)]))
        last = mean(map(_recomputed, _runs(results, rows[-1], pool)))
        lines += [_line(_cells(_runs(results, row, pool), last)) for row in rows]
    return "\n".join(lines)


def draw(results: Sequence[Result], pool: int, path: Path) -> None:
    from matplotlib.figure import Figure

    keys = list(dict.fromkeys(result.row for result in results))
    values = [mean(map(_recomputed, _runs(results, key, pool))) / 1e6 for key in keys]
    colours = ["#1f6feb" if ROWS[key].client is Ours else "#8b949e" for key in keys]
    figure = Figure(figsize=(8.5, 2.9), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([ROWS[key].name for key in keys], values, color=colours)
    axes.bar_label(bars, [f"{v:.2f} M ({v / values[-1]:.1f}x)" for v in values], padding=4)
    axes.set(xlim=(0, 1.25 * max(values)), xticks=[])
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(f"Prompt tokens recomputed, with a KV pool of {pool:,} tokens a replica")
    figure.savefig(path, dpi=130)


def _cells(runs: Sequence[Result], baseline: float) -> list[str]:
    prompts = [prompt for run in runs for prompt, _ in run.counts]
    totals = [_recomputed(run) for run in runs]
    cells = [
        ROWS[runs[0].row].name,
        f"{mean(prompts):,.0f}",
        f"{1 - sum(totals) / sum(prompts):.1%}",
        f"{mean(totals) / 1000:,.0f}",
        ", ".join(f"{total / 1000:.0f}" for total in totals),
        f"{mean(totals) / baseline:.2f}x",
    ]
    if seconds := [sample for run in runs for sample in run.first_token_seconds]:
        cells += [f"{median(seconds):.2f}", f"{quantiles(seconds, n=20)[-1]:.2f}"]
    return cells


def _runs(results: Sequence[Result], row: str, pool: int) -> list[Result]:
    return [result for result in results if (result.row, result.pool) == (row, pool)]


def _recomputed(run: Result) -> int:
    return sum(prompt - cached for prompt, cached in run.counts)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
