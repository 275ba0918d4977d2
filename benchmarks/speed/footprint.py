"""From a fresh interpreter to the framework's own first reply, and then on to ours.

    python -m benchmarks.speed.footprint CONTENDER sync|async URL...

One process does both, since the difference between two would drown in their noise.
"""

import asyncio
import json
import sys
from contextlib import suppress
from time import process_time

from benchmarks.speed.contenders import CONTENDERS, Setup
from benchmarks.speed.texts import ANSWER, opening

_HEAVY = ("aiohttp", "redis", "starlette", "torch", "transformers", "uvicorn")


def peak_megabytes() -> float:
    """From Linux's own count, since `ru_maxrss` starts at the parent's."""
    with open("/proc/self/status") as status:
        return int(status.read().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def reset_peak() -> None:
    with open("/proc/self/clear_refs", "w") as counters:
        counters.write("5")


async def _first_replies(name: str, is_async: bool, urls: tuple[str, ...]) -> None:
    ours = CONTENDERS[name]
    floors = [c for c in CONTENDERS.values() if (c.kind, c.interface) == ("floor", ours.interface)]
    for contender in (*floors, ours):
        client = contender.client(contender.build(Setup("chat", urls)), is_async=is_async)
        assert await client.chat(client.messages(opening()), "first") == ANSWER
        heavy = [module for module in _HEAVY if module in sys.modules]
        print(json.dumps([process_time(), peak_megabytes(), heavy]))


def main(name: str, mode: str, *urls: str) -> None:
    replies = _first_replies(name, mode == "async", urls)
    if mode == "async":
        asyncio.run(replies)
    else:
        with suppress(StopIteration):  # Not `drive`, whose import is part of what is measured.
            replies.send(None)


if __name__ == "__main__":
    main(*sys.argv[1:])
