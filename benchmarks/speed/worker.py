"""What runs in a contender's own process. CPU time is the whole process's, on all its threads."""

import asyncio
import atexit
import logging
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from statistics import mean
from time import process_time
from typing import Any

from benchmarks.speed.contenders import CONTENDERS, Setup
from benchmarks.speed.footprint import peak_megabytes, reset_peak
from benchmarks.speed.workloads import COMPARED, GROWING, Job
from llmrix_core.runtime.base import drive

_SHORTEST_SAMPLE = 0.05
_loop = asyncio.Runner()
atexit.register(logging.disable)  # Or each client that is still open would be reported.


def cost(contender: str, workload: str, setup: Setup, is_async: bool) -> float:
    """CPU seconds for each unit of a compared workload."""
    job = _job(contender, workload, setup, is_async)
    if workload != "paced":  # One connect is nothing beside its 500 waits.
        _run(job, is_async)  # Idle connections have closed since the last round.
    started, units = process_time(), 0
    while (spent := process_time() - started) < _SHORTEST_SAMPLE:
        units += _run(job, is_async)
    return spent / units


def growth(contender: str, workload: str, setup: Setup, size: int) -> tuple[float, float]:
    """A job's CPU seconds and the megabytes that it adds at its peak."""
    CONTENDERS[contender].build(setup)  # Imports once, for all the children.
    # A child each, or a job would reuse the memory that the last one freed.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(_growth, contender, workload, setup, size).result()


def _growth(contender: str, workload: str, setup: Setup, size: int) -> tuple[float, float]:
    client = CONTENDERS[contender].client(_model(contender, setup), is_async=False)
    job = GROWING[workload].prepare(client, size)
    reset_peak()
    held, times = peak_megabytes(), []
    while sum(times) < 0.5:
        started = process_time()
        drive(job())
        times.append(process_time() - started)
        if len(times) == 1:
            added = peak_megabytes() - held
    # The first run of a short job also pays for connecting and for lazy imports.
    return mean(times[1:] or times), added


@cache
def _model(contender: str, setup: Setup) -> Any:
    return CONTENDERS[contender].build(setup)


@cache
def _job(contender: str, workload: str, setup: Setup, is_async: bool) -> Job:
    client = CONTENDERS[contender].client(_model(contender, setup), is_async=is_async)
    return COMPARED[workload].prepare(client, COMPARED[workload].size)


def _run(job: Job, is_async: bool) -> int:
    return _loop.run(job()) if is_async else drive(job())
