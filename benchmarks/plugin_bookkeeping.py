"""What the vLLM plugin adds to a request, on vLLM's real scheduler and block pool.

    python scripts/vllm_env.py cpu -m benchmarks.plugin_bookkeeping

1,000 live conversations share a system prompt, and are all cached. The CPU time is all that the
plugin does at a request's start and at its end, the move of dead blocks included.
"""

import random
import statistics
import sys
from collections.abc import Callable
from time import thread_time
from typing import Any

import vllm

from benchmarks.vllm_scheduler import Replica

CONVERSATIONS = 1000
PROMPT_TOKENS = 4000
SYSTEM_TOKENS = 500

_random = random.Random(0)


class Stopwatch:
    """Times the one door through which a scheduler enters the plugin."""

    def __init__(self, scheduler: Any) -> None:
        self._enter, scheduler._guarded = scheduler._guarded, self._timed
        self._spent = 0.0

    def milliseconds(self, action: Callable[..., object], *args: Any) -> float:
        self._spent = 0.0
        action(*args)
        return self._spent * 1000

    def _timed(self, *args: Any) -> Any:
        start = thread_time()
        result = self._enter(*args)
        self._spent += thread_time() - start
        return result


def text(length: int) -> list[int]:
    return _random.choices(range(30_000), k=length)


def scatter(queue: Any) -> None:
    """A new pool's blocks lie in order in memory, which would flatter the times."""
    blocks = queue.popleft_n(queue.num_free_blocks)
    _random.shuffle(blocks)
    queue.prepend_n(blocks)


def main() -> None:
    replica = Replica(pool_tokens=CONVERSATIONS * PROMPT_TOKENS * 3 // 2)
    scatter(replica.scheduler.kv_cache_manager.block_pool.free_block_queue)
    stopwatch, system = Stopwatch(replica.scheduler), text(SYSTEM_TOKENS)
    histories: dict[str, list[int]] = {}

    def ask(session: str, prompt: list[int]) -> None:
        reply = text(8)
        replica.run(prompt, reply, session=session, chain="main")
        histories[session] = prompt + reply

    def fresh(session: str) -> None:
        ask(session, system + text(PROMPT_TOKENS - SYSTEM_TOKENS))

    def turn(session: str) -> None:
        ask(session, histories[session] + text(40))

    sessions = [_random.randbytes(16).hex() for _ in range(CONVERSATIONS)]
    for session in sessions:
        fresh(session)

    times: dict[str, list[float]] = {}
    # Each in its turn, so that a conversation's blocks have left the processor's cache.
    for name, case in (("the next turn", turn), ("a deep trim", fresh)):
        times[name] = [stopwatch.milliseconds(case, session) for session in sessions]
    ends, starts = times.setdefault("a session's end", []), times.setdefault("a new session", [])
    for session in sessions:
        ends.append(stopwatch.milliseconds(replica.release, session))
        starts.append(stopwatch.milliseconds(fresh, session))
    if replica.release("nobody") is None:
        sys.exit("The plugin failed on the way, so there is nothing to report")

    print(f"vLLM {vllm.__version__}, blocks of 16 tokens, milliseconds of CPU a request")
    print(f"{'':20}{'median':>8}{'mean':>8}{'p99':>8}")
    for name, sample in times.items():
        median, mean = statistics.median(sample), statistics.fmean(sample)
        print(f"{name:20}{median:8.3f}{mean:8.3f}{statistics.quantiles(sample, n=100)[98]:8.3f}")


if __name__ == "__main__":
    main()
