"""A worker process: `python -m tests.state.worker JOB CONFIG`. It waits for a line to begin."""

import asyncio
import gc
import json
import os
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

from llmrix_core import QuotaExceededError, Router


def offer_on_threads(router):
    def call(_):
        try:
            return bool(router.chat("Hi"))
        except QuotaExceededError:
            return False

    with ThreadPoolExecutor(20) as threads:
        print(sum(threads.map(call, range(100))))


def offer_on_a_loop(router):
    async def call():
        try:
            return bool(await router.achat("Hi"))
        except QuotaExceededError:
            return False

    async def all_at_once():
        return await asyncio.gather(*(call() for _ in range(100)))

    print(sum(asyncio.run(all_at_once())))


def hold_two_streams(router):
    with router.stream("Hi"), router.stream("Hi"):
        print("holding", flush=True)
        time.sleep(60)


def run_many_loops(router):
    async def last():
        async with router:
            await router.achat("Hi")

    async def close_as_the_loop_ends():
        await router.achat("Hi")
        router.close()

    for _ in range(2):
        asyncio.run(router.achat("Hi"))
        asyncio.run(close_as_the_loop_ends())
    loop = asyncio.new_event_loop()
    loop.run_until_complete(last())
    loop.close()
    gc.collect()


def fork_while_streaming(router):
    """Both processes call at once, sync and async, over what the parent had opened."""

    def call():
        for _ in range(10):
            router.chat("Hi")
            asyncio.run(router.achat("Hi"))

    async def fork():
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # On purpose.
        await router.achat("Hi")
        with router.stream("Hi"):
            if child := os.fork():
                await asyncio.to_thread(call)
                assert os.waitpid(child, 0)[1] == 0  # noqa: ASYNC222
                await router.achat("Hi")
            else:
                with ThreadPoolExecutor(1) as thread:
                    os._exit(bool(thread.submit(call).exception()))

    router.chat("Hi")
    asyncio.run(fork())


if __name__ == "__main__":
    with Router.from_dict(json.loads(sys.argv[2])) as started:
        print("ready", flush=True)
        sys.stdin.readline()
        globals()[sys.argv[1]](started)
