"""One process: a router shared by threads and tasks, and the gauges that watch it."""

import asyncio
import contextlib
import faulthandler
import gc
import itertools
import logging
import os
import signal
import sys
import threading
import warnings
from collections import Counter
from ctypes import c_long
from enum import IntEnum
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from benchmarks.soak.caller import Caller
from benchmarks.soak.plan import NARROW, TASKS, THREADS, Log
from benchmarks.soak.styles import Async, Sync
from llmrix_core import Router, events
from llmrix_core.runtime.base import drive

# By then, all that is imported on first use has been.
_CALLS_TO_LOAD = 100


class Stage(IntEnum):
    """The run's stage, and the one that a worker has reached. A kill could strand a lock."""

    CALLING = 0
    IDLE = 1
    CLOSED = 2


def work(
    name: str, seed: int, config: dict[str, Any], folder: Path, wanted: c_long, gauges: Any
) -> None:
    """`gauges` is shared memory: the number of calls begun, and the stage reached."""
    faulthandler.register(signal.SIGUSR1)
    log = Log(folder / f"{name}.jsonl")
    _report_stray_errors(log)
    gc.freeze()  # Leaves the imports out of each collection.
    sockets_before = _sockets()
    asyncio.run(_call(name, seed, config, log, wanted, gauges))
    give_up_at = monotonic() + 5
    while (left := _sockets() - sockets_before) and monotonic() < give_up_at:
        sleep(0.05)
    log.write("closed", worker=name, sockets=len(left))
    gauges[1] = Stage.CLOSED


async def _call(
    name: str, seed: int, config: dict[str, Any], log: Log, wanted: c_long, gauges: Any
) -> None:
    begun, sampling = itertools.count(1), threading.Event()

    def may_call() -> bool:
        if wanted.value == Stage.CALLING:
            gauges[0] = next(begun)
        return wanted.value == Stage.CALLING

    def sample() -> None:
        # On a thread of its own, so that the collector also closes what other threads dropped.
        while not sampling.wait(0.25):
            gc.collect()
            if wanted.value == Stage.CALLING and gauges[0] > _CALLS_TO_LOAD:
                blocks = sys.getallocatedblocks()
                log.write("memory", worker=name, calls=gauges[0], blocks=blocks, rss=_rss())

    async with Router.from_dict(config) as router:
        router.subscribe(watcher := _Watcher(log))
        threading.Thread(target=sample, daemon=True).start()
        styles = [Sync(router)] * THREADS + [Async(router)] * TASKS
        runs = [
            Caller(f"{name}.{number}", seed, style, log).run(may_call)
            for number, style in enumerate(styles)
        ]
        await asyncio.gather(
            *(asyncio.to_thread(drive, run) for run in runs[:THREADS]), *runs[THREADS:]
        )
        gauges[1] = Stage.IDLE
        # The router stays open while the run looks for leases and sockets: closing frees them.
        while wanted.value != Stage.CLOSED:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        log.write("idle", unfinished=len(watcher.began), releases=watcher.releases)
        sampling.set()


class _Watcher:
    """Follows the router's events. An attempt's two events both fall within its lease."""

    def __init__(self, log: Log) -> None:
        self.began: dict[str, float] = {}
        self.releases = Counter[str]()
        self._log, self._seated = log, dict[str, float]()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.RequestStarted():
                self.began[event.call_id] = monotonic()
            case events.RequestCompleted():
                del self.began[event.call_id]
            case events.AttemptStarted() if event.target.startswith(NARROW):
                self._seated[event.call_id] = monotonic()
            case events.AttemptCompleted() if event.target.startswith(NARROW):
                began, seated = self.began[event.call_id], self._seated.pop(event.call_id)
                self._log.write("seat", began=began, since=seated, at=monotonic())
            case events.CacheReleased():
                self.releases[event.release.reason] += 1


def _report_stray_errors(log: Log) -> None:
    """Errors that reach no caller: in a thread, a finaliser, the event loop or a listener."""

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            log.write("untyped", detail=self.format(record))

    def report(hooked: Any) -> None:
        logging.error("Uncaught", exc_info=hooked.exc_value)

    logging.root.addHandler(Handler(logging.ERROR))
    threading.excepthook = sys.unraisablehook = report
    # Such as a socket that only the collector closed, or a coroutine that nobody awaited.
    warnings.simplefilter("error", ResourceWarning)
    warnings.simplefilter("error", RuntimeWarning)


def _sockets() -> set[str]:
    found = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.add(os.readlink(descriptor))
    return {name for name in found if name.startswith("socket:")}


def _rss() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
