"""Runs in vLLM's environment: puts each request through a real scheduler for every pool size.

It reads pickled commands on standard input, and answers `finish` on the descriptor in `argv`.
"""

import logging
import pickle
import sys
from typing import Any

from benchmarks.vllm_scheduler import Replica


class Fleets:
    """One set of replicas for each pool size and each setting of the plugin."""

    def start(self, replicas: int, variants: list[tuple[int, bool]]) -> None:
        self._fleets = {
            (pool, plugin): [Replica(pool, plugin=plugin) for _ in range(replicas)]
            for pool, plugin in variants
        }
        self._counts: dict[tuple[int, bool], list[tuple[int, int]]] = {v: [] for v in variants}

    def chat(self, replica: int, prompt: list[int], output: list[int], labels: Any) -> None:
        for variant, fleet in self._fleets.items():
            cached = fleet[replica].run(prompt, output, **labels)
            self._counts[variant].append((len(prompt), cached))

    def release(self, replica: int, session: str) -> None:
        for fleet in self._fleets.values():
            fleet[replica].release(session)

    def finish(self) -> None:
        with open(int(sys.argv[1]), "wb", closefd=False) as answers:
            pickle.dump(self._counts, answers)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # vLLM repeats its notices for every scheduler.
    fleets = Fleets()
    while sys.stdin.buffer.peek(1):
        command, *arguments = pickle.load(sys.stdin.buffer)
        getattr(fleets, command)(*arguments)
