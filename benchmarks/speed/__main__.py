"""Time LLMRix beside its peers, and print the tables of docs/performance.md."""

import argparse
import os
import platform
import re
import sys
from importlib.metadata import version
from time import monotonic

from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.report import Report
from benchmarks.speed.runs import Bench
from benchmarks.speed.workloads import COMPARED, GROWING

_WORKLOADS = ["startup", *COMPARED, *GROWING]
_LIBRARIES = (
    *("langchain-core", "langchain-openai", "llama-index-core", "llama-index-llms-openai-like"),
    *("openai", "litellm"),
)


def main() -> None:
    options = _options()
    contenders = [one for name, one in CONTENDERS.items() if re.search(options.contenders, name)]
    startup, costs, growth = {}, {}, {}
    with Bench(contenders, options.rounds) as bench:
        for name in options.workloads:
            started = monotonic()
            if name in COMPARED:
                costs |= bench.costs(name)
            elif name in GROWING:
                growth |= bench.growth(name)
            else:
                startup = bench.startup()
            print(f"Timed {name} in {monotonic() - started:.0f} s", file=sys.stderr)
    report = Report()
    tables = [report.against_peers(costs), report.against_routers(costs)]
    tables += [report.startup(startup), report.growth(growth)]
    missed = "\n".join(f"- {miss}" for miss in report.missed) or "None."
    print(_conditions(options.rounds), *filter(None, tables), "### Missed", missed, sep="\n\n")


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=_WORKLOADS,
        default=_WORKLOADS,
        metavar="NAME",
        help=f"any of {', '.join(_WORKLOADS)}",
    )
    parser.add_argument("--rounds", type=int, default=5, help="samples for each median")
    parser.add_argument(
        "--contenders", default="", metavar="REGEX", help=f"to match among {', '.join(CONTENDERS)}"
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def _conditions(rounds: int) -> str:
    machine = f"{platform.system()} on {platform.machine()} with {os.cpu_count()} cores"
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return (
        f"Medians of {rounds} rounds. {machine}, Python {platform.python_version()},\n{libraries}."
    )


if __name__ == "__main__":
    main()
