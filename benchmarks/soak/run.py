"""Starts the processes, breaks them as the calls go by, and notes what is left at the end."""

import contextlib
import multiprocessing
import os
import signal
import socket
from collections.abc import Callable
from ctypes import c_long
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from time import monotonic, sleep, time
from typing import Any

from benchmarks.soak import plan, upstream
from benchmarks.soak.worker import Stage, work
from tests.redis_server import RedisServer, free_ports

_OUTAGE = 0.5
_LONGEST_DRAIN = 30
# Half of a lease's life, so that a lease that nobody freed cannot just expire in the meantime.
_LONGEST_CLEAN_UP = plan.LEASE_TTL / 2

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([__name__, "llmrix_core.state.redis.store", "urllib3"])


class StuckError(Exception):
    pass


class Run:
    def __init__(self, calls: int, seed: int, seconds: float, folder: Path) -> None:
        self._calls, self._seed, self._folder = calls, seed, folder
        self._deadline = monotonic() + seconds
        self._log = plan.Log(folder / "run.jsonl")
        self._wanted = _processes.RawValue(c_long, Stage.CALLING)
        self._serving = [_processes.RawValue(c_long) for _ in plan.PROVIDERS]
        self._gauges: dict[str, Any] = {}
        self._workers: dict[str, BaseProcess] = {}
        self._upstreams: dict[int, BaseProcess] = {}
        self._started = 0
        self._killed_leases_end = 0.0

    def __call__(self) -> None:
        with contextlib.ExitStack() as self._stack:
            self._redis = self._stack.enter_context(RedisServer())  # type: ignore[no-untyped-call]
            self._ports = free_ports(len(plan.PROVIDERS))  # type: ignore[no-untyped-call]
            for index in range(len(self._ports)):
                self._start_upstream(index)
            for _ in range(plan.WORKERS):
                self._start_worker()
            for share, disrupt in self._disruptions():
                self._wait(partial(self._has_made, share), self._deadline, "the calls")
                disrupt()
            self._wait(partial(self._has_made, 1), self._deadline, "the calls")
            self._reach(Stage.IDLE)
            self._note_leftovers()
            self._reach(Stage.CLOSED)

    def _disruptions(self) -> list[tuple[float, Callable[[], None]]]:
        """Each at a share of the calls. The kill follows the restart, which would hide it."""
        restarts = max(len(self._ports), self._calls // 5000)
        disruptions: list[tuple[float, Callable[[], None]]] = [
            ((number + 1) / (restarts + 1), partial(self._restart_upstream, number))
            for number in range(restarts)
        ]
        disruptions += [(0.3, self._restart_redis), (0.45, self._kill_worker)]
        return sorted(disruptions, key=lambda disruption: disruption[0])

    def _restart_upstream(self, number: int) -> None:
        index = number % len(self._ports)
        _kill(self._upstreams[index])
        sleep(_OUTAGE)
        self._start_upstream(index)
        self._log.write("disruption", what="upstream restart")

    def _restart_redis(self) -> None:
        self._redis.stop()
        self._log.write("disruption", what="Redis restart", at=monotonic())
        sleep(_OUTAGE)
        self._redis.start()

    def _kill_worker(self) -> None:
        _kill(self._workers.popitem()[1])
        self._killed_leases_end = monotonic() + plan.LEASE_TTL + 0.5
        self._log.write("disruption", what="worker kill")
        self._start_worker()

    def _note_leftovers(self) -> None:
        client, give_up_at = self._redis.client, monotonic() + _LONGEST_CLEAN_UP

        def requests() -> int:
            return sum(serving.value for serving in self._serving)

        def leases() -> int:
            keys = client.scan_iter("*:leases", count=10_000)
            return sum(client.zcount(key, time() * 1000, "+inf") for key in keys)

        with contextlib.suppress(StuckError):
            self._wait(lambda: not requests(), give_up_at, "")
            self._wait(lambda: not leases(), max(give_up_at, self._killed_leases_end), "")
        keys = client.info("keyspace")["db0"]
        lasting = keys["keys"] - keys["expires"]
        self._log.write("leftovers", requests=requests(), leases=leases(), lasting_keys=lasting)

    def _has_made(self, share: float) -> bool:
        made = sum(gauges[0] for gauges in self._gauges.values())
        # The calls that were under way in the killed worker do not count.
        return made >= share * self._calls + plan.THREADS + plan.TASKS

    def _reach(self, stage: Stage) -> None:
        self._wanted.value = stage
        self._wait(
            lambda: all(self._gauges[name][1] == stage for name in self._workers),
            monotonic() + _LONGEST_DRAIN,
            f"the workers to be {stage.name.lower()}",
        )

    def _wait(self, condition: Callable[[], object], deadline: float, what: str) -> None:
        while not condition():
            if crashed := [name for name, worker in self._workers.items() if worker.exitcode]:
                raise RuntimeError(f"worker {crashed[0]} crashed")
            if monotonic() > deadline:
                raise StuckError(f"gave up waiting for {what}")
            sleep(0.02)

    def _start_upstream(self, index: int) -> None:
        port, log = self._ports[index], self._folder / f"upstream-{self._started}.jsonl"
        seed = f"{self._seed}-{self._started}"
        self._upstreams[index] = self._start(upstream.serve, port, seed, log, self._serving[index])
        self._wait(partial(_listens, port), self._deadline, "an upstream to start")

    def _start_worker(self) -> None:
        name, config = f"w{len(self._gauges)}", plan.config(self._redis.uri, self._ports)
        gauges = self._gauges[name] = _processes.RawArray(c_long, 2)
        arguments = name, self._seed, config, self._folder, self._wanted, gauges
        worker = self._workers[name] = self._start(work, *arguments)
        self._stack.push(partial(_show_if_stuck, worker))

    def _start(self, function: Callable[..., None], *arguments: Any) -> BaseProcess:
        process = _processes.Process(target=function, args=arguments, daemon=True)
        process.start()
        self._started += 1
        self._stack.callback(_kill, process)
        return process


def _kill(process: BaseProcess) -> None:
    process.kill()
    process.join()


def _show_if_stuck(worker: BaseProcess, kind: object, *_: object) -> None:
    """Has the worker print the stack of each of its threads."""
    if kind is StuckError and worker.pid and worker.is_alive():
        os.kill(worker.pid, signal.SIGUSR1)
        sleep(0.2)


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
