"""Hands out the jobs: one process a contender, one job at a time, in shuffled rounds."""

import compileall
import json
import multiprocessing
import os
import random
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from itertools import product
from statistics import median
from typing import Any, NamedTuple, Self, TypeVar

from benchmarks.speed import upstream, worker
from benchmarks.speed.contenders import CONTENDERS, Contender, Setup
from benchmarks.speed.interfaces import Core
from benchmarks.speed.workloads import COMPARED, GROWING, Workload
from tests.redis_server import RedisServer

MODES = ("sync", "async")
T = TypeVar("T")


class Cell(NamedTuple):
    workload: str
    contender: str
    mode: str


class Footprint(NamedTuple):
    seconds: float
    megabytes: float
    heavy_modules: Sequence[str] = ()


class Bench(ExitStack):
    """Owns the upstream, Redis and the contenders' processes."""

    def __init__(self, contenders: Sequence[Contender], rounds: int) -> None:
        super().__init__()
        self._contenders, self._rounds = contenders, rounds
        self._workers: dict[object, ProcessPoolExecutor] = {}

    def __enter__(self) -> Self:
        self._upstream = self.enter_context(upstream.running())
        # Loading the machine's own authorities is part of starting up, so `startup` keeps them.
        self._usual_environment = dict(os.environ)
        os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", SSL_CERT_FILE=self._upstream.ca_file)
        return self

    def startup(self) -> dict[Cell, list[Footprint]]:
        """The framework's own footprint, and that with ours on top."""
        cells = [
            Cell("startup", str(contender), mode)
            for contender, mode in product(self._contenders, MODES)
            if contender.is_ours_in_memory and contender.interface is not Core
        ]
        for package in ("llmrix_core", "llmrix_langchain", "llmrix_llamaindex"):
            compileall.compile_dir(package, quiet=1)  # As pip does for the frameworks.
        urls, samples = self._setup(COMPARED["small"]).urls, defaultdict(list)
        for cell in _shuffled(cells, min(self._rounds, 3)):
            command = sys.executable, "-m", "benchmarks.speed.footprint", *cell[1:], *urls
            lines = subprocess.check_output(command, env=self._usual_environment).splitlines()
            samples[cell].append([Footprint(*json.loads(line)) for line in lines])
        for pairs in samples.values():
            pairs.sort(key=lambda pair: pair[1].seconds - pair[0].seconds)
        return {cell: samples[cell][len(samples[cell]) // 2] for cell in cells}

    def costs(self, name: str) -> dict[Cell, float]:
        workload = COMPARED[name]
        cells = [
            Cell(name, str(contender), mode)
            for contender, mode in product(self._contenders, MODES)
            if contender.kind in workload.kinds
            and ("router" in workload.kinds or not contender.on_redis)
            and (mode == "async" or not contender.async_only)
        ]
        quick = [cell for cell in cells if CONTENDERS[cell.contender].kind != "router"]
        samples = defaultdict(list)
        for cell in _shuffled(cells + quick * (workload.samples - 1), self._rounds):
            setup = self._setup(workload)
            if CONTENDERS[cell.contender].on_redis:
                setup = setup._replace(redis_uri=self._redis.uri)
            cost = self._ask(worker.cost, cell.contender, name, setup, cell.mode == "async")
            samples[cell].append(cost)
        return {cell: median(samples[cell]) for cell in cells}

    def growth(self, name: str) -> dict[Cell, list[Footprint]]:
        workload, found = GROWING[name], {}
        for contender in self._contenders:
            # The table of sessions is the core's, and filling it takes half a minute.
            if contender.is_ours_in_memory and (name != "sessions" or contender.interface is Core):
                found[Cell(name, str(contender), "sync")] = [
                    Footprint(*self._ask(worker.growth, str(contender), name, setup, size))
                    for size in (workload.size, 10 * workload.size)
                    for setup in [self._setup(workload._replace(size=size))]
                ]
        return found

    @cached_property
    def _redis(self) -> RedisServer:
        return self.enter_context(RedisServer())

    def _setup(self, workload: Workload) -> Setup:
        origins = self._upstream.tls_origins if workload.over_tls else self._upstream.origins
        if workload.size_is_replicas:
            urls = [f"{origins[0]}/answer/{number}/v1" for number in range(workload.size)]
        else:
            urls = [f"{origin}/{workload.script.format(workload.size)}/v1" for origin in origins]
        return Setup(workload.operation, tuple(urls))

    def _ask(self, function: Callable[..., T], contender: str, *arguments: Any) -> T:
        key = function, contender  # Memory is measured on a heap that other jobs have not grown.
        if key not in self._workers:
            process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._workers[key] = self.enter_context(process)
        return self._workers[key].submit(function, contender, *arguments).result()


def _shuffled(cells: list[Cell], rounds: int) -> Iterator[Cell]:
    for _ in range(rounds):
        yield from random.sample(cells, len(cells))
