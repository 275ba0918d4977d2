"""Replays conversations through a LangChain agent, and counts the tokens that vLLM recomputes."""

import asyncio
import dataclasses
import json
from argparse import ArgumentParser
from pathlib import Path

from benchmarks.cache import report, runs
from benchmarks.cache.clients import ROWS

_FULL = {
    "replicas": 4,
    "conversations": 32,
    "length": 5,
    "pools": [24_000, 32_000, 200_000],
    "seeds": [1, 2, 3],
    "rows": list(ROWS),
}
# A CPU prefills slowly. This keeps the window, and the middle pool's share for each conversation.
_SMALL = {
    "replicas": 2,
    "conversations": 8,
    "length": 3,
    "pools": [16_000],
    "seeds": [1],
    "rows": ["pinned", "plugin"],
}

parser = ArgumentParser(prog="python -m benchmarks.cache", description=__doc__)
parser.add_argument("--data", type=Path, help="a file of tau-bench runs; else text is generated")
parser.add_argument("--real", action="store_true", help="a smaller run, on servers with a model")
parser.add_argument("--window", type=int, default=5400, help="max_tokens for trim_messages")
parser.add_argument("--replicas", type=int)
parser.add_argument("--conversations", type=int)
parser.add_argument("--length", type=int, help="the exchanges that make one conversation")
parser.add_argument("--pools", type=int, nargs="+", help="KV tokens for each replica")
parser.add_argument("--seeds", type=int, nargs="+")
parser.add_argument("--rows", choices=ROWS, nargs="+")
parser.add_argument("--chart", type=Path, help="draw the middle pool into this image")
parser.add_argument("--json", type=Path, help="write each request's counts to this file")
parser.set_defaults(**(_SMALL if parser.parse_args().real else _FULL))
options = parser.parse_args()

results = asyncio.run((runs.on_servers if options.real else runs.on_schedulers)(options))
print(report.tables(results))
if options.json:
    options.json.write_text(json.dumps([dataclasses.asdict(result) for result in results]))
if options.chart:
    report.draw(results, options.pools[len(options.pools) // 2], options.chart)
