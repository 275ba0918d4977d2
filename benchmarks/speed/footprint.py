"""From a fresh interpreter to the first reply. It imports nothing that a contender would not.

python -m benchmarks.speed.footprint CONTENDER sync|async URL...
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


def main(name: str, mode: str, *urls: str) -> None:
    contender = CONTENDERS[name]
    client = contender.client(contender.build(Setup("chat", urls)), is_async=mode == "async")

    async def first_reply() -> None:
        assert await client.chat(client.messages(opening()), "first") == ANSWER
        heavy = [module for module in _HEAVY if module in sys.modules]
        print(json.dumps([process_time(), peak_megabytes(), heavy]))

    if client.is_async:
        asyncio.run(first_reply())
    else:
        with suppress(StopIteration):
            first_reply().send(None)


if __name__ == "__main__":
    main(*sys.argv[1:])
