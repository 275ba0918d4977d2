"""Time `llmrix serve` beside LiteLLM's proxy, and print the table of docs/gateway.md."""

import argparse
import os
import platform
import subprocess
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median, quantiles
from time import perf_counter
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import orjson
import uvloop

from benchmarks.gateway import servers, upstream
from benchmarks.gateway.load import Exchange, drive
from benchmarks.speed import texts

_CONNECTIONS = 32
_TARGET = 5
_OURS, _THEIRS, _DIRECT = "LLMRix", "LiteLLM", "direct"


class Workload(NamedTuple):
    title: str
    script: str
    fields: dict[str, Any]
    expected: str
    times: int = 1


_WORKLOADS = {
    "short": Workload("Short chat", "whole", {"messages": texts.opening()}, texts.ANSWER),
    "long": Workload("100 messages", "whole", {"messages": texts.history(100)}, texts.ANSWER),
    "stream": Workload(
        f"Stream of {upstream.CHUNKS} chunks",
        "stream",
        {"messages": texts.opening(), "stream": True},
        texts.TOKEN,
        upstream.CHUNKS,
    ),
}


@dataclass
class Samples:
    per_second: list[float] = field(default_factory=list)
    per_cpu_second: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)


def main() -> None:
    options = _options()
    *others, core = sorted(os.sched_getaffinity(0))
    if not others:
        raise SystemExit("This needs two cores: one for the gateway, and one for all else.")
    os.sched_setaffinity(0, others)
    with ExitStack() as stack:
        origins = stack.enter_context(upstream.running())
        routes = {
            name: [f"{origin}/{workload.script}/v1" for origin in origins]
            for name, workload in _WORKLOADS.items()
        }
        gateways = {
            _OURS: stack.enter_context(servers.llmrix(routes, core)),
            _THEIRS: stack.enter_context(servers.litellm(routes, core, options.litellm)),
        }
        found = {
            name: uvloop.run(_measure(name, routes[name][0], gateways, options))
            for name in _WORKLOADS
        }
    print(_conditions(options), _table(found), sep="\n\n")


async def _measure(
    name: str, url: str, gateways: dict[str, servers.Server], options: argparse.Namespace
) -> dict[str, Samples]:
    direct = urlsplit(url)
    exchanges = {_DIRECT: _exchange(name, direct.port, direct.path)}
    exchanges |= {who: _exchange(name, server.port, "/v1") for who, server in gateways.items()}
    for exchange in exchanges.values():
        await drive(exchange, _CONNECTIONS, 1, at_least=100)
    found: dict[str, Samples] = defaultdict(Samples)
    for _ in range(options.rounds):
        for who, exchange in exchanges.items():
            found[who].latencies += await drive(exchange, 1, 0, options.samples // options.rounds)
            if server := gateways.get(who):
                began, spent = perf_counter(), server.cpu_seconds()
                count = len(await drive(exchange, _CONNECTIONS, options.seconds))
                found[who].per_second.append(count / (perf_counter() - began))
                await drive(exchange, 1, 0, 1)  # Work that was put off counts too.
                found[who].per_cpu_second.append((count + 1) / (server.cpu_seconds() - spent))
    return found


def _exchange(name: str, port: int, base_path: str) -> Exchange:
    workload = _WORKLOADS[name]
    body = orjson.dumps({"model": name, **workload.fields})
    head = (
        f"POST {base_path}/chat/completions HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\n"
        f"authorization: Bearer {servers.KEY}\r\ncontent-type: application/json\r\n"
        f"content-length: {len(body)}\r\n\r\n"
    )
    return Exchange(port, head.encode() + body, workload.expected.encode(), workload.times)


def _table(found: dict[str, dict[str, Samples]]) -> str:
    lines = [
        "| Workload | Gateway | Requests/s | Requests/CPU-s | Added median | Added p99 |",
        "|---|---|--:|--:|--:|--:|",
    ]
    missed = []
    for name, samples in found.items():
        title, floor = _WORKLOADS[name].title, _percentiles(samples[_DIRECT].latencies)
        theirs = _rates(samples[_THEIRS])
        for who in (_OURS, _THEIRS):
            rates = [
                f"{rate:,.0f}" + (f" ({rate / other:.1f}x)" if who == _OURS else "")
                for rate, other in zip(_rates(samples[who]), theirs, strict=True)
            ]
            taken = zip(_percentiles(samples[who].latencies), floor, strict=True)
            added = [f"{(total - direct) * 1000:.2f} ms" for total, direct in taken]
            lines.append(f"| {' | '.join([title if who == _OURS else '', who, *rates, *added])} |")
        if _rates(samples[_OURS])[0] < _TARGET * theirs[0]:
            missed.append(title)
    verdict = f"missed for: {', '.join(missed)}" if missed else "met for every workload"
    return "\n".join([*lines, "", f"The target of {_TARGET}x the requests a second is {verdict}."])


def _rates(samples: Samples) -> tuple[float, float]:
    return median(samples.per_second), median(samples.per_cpu_second)


def _percentiles(latencies: list[float]) -> tuple[float, float]:
    return median(latencies), quantiles(latencies, n=100, method="inclusive")[98]


def _conditions(options: argparse.Namespace) -> str:
    ask = "from importlib.metadata import version; print(version('litellm'))"
    version = subprocess.check_output([options.litellm / "bin/python", "-c", ask], text=True)
    return (
        f"Rates are medians of {options.rounds} rounds of {options.seconds:g} s, and latencies are "
        f"over {options.samples:,} requests.\n{platform.system()} on {platform.machine()} with "
        f"{os.cpu_count()} cores, at a load average of {os.getloadavg()[0]:.1f}. "
        f"Python {platform.python_version()}, LiteLLM {version.strip()}."
    )


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gateway", description=__doc__)
    parser.add_argument("--litellm", type=Path, default=Path(".venv-litellm"), help="its venv")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=5, help="of load, in each round")
    parser.add_argument("--samples", type=int, default=900, help="requests timed one at a time")
    options = parser.parse_args()
    if not (options.litellm / "bin/litellm").exists():
        parser.error(f"LiteLLM's proxy is not in {options.litellm}; `make bench` installs it")
    return options


if __name__ == "__main__":
    main()
