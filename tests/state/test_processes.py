"""Real processes on one Redis."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from llmrix_core import QuotaExceededError, Router
from tests.configs import config, integration
from tests.upstream import delta, hang, stream


@pytest.fixture
def start():
    """Starts a worker for each job, and lets them all begin at once."""
    with contextlib.ExitStack() as stack:

        def start(settings, *jobs):
            workers = []
            for job in jobs:
                strict = "-W", "always::ResourceWarning"
                worker = subprocess.Popen(
                    [
                        sys.executable,
                        *strict,
                        "-m",
                        "tests.state.worker",
                        job,
                        json.dumps(settings),
                    ],
                    cwd=Path(__file__).parents[2],
                    text=True,
                    **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
                )
                workers.append(stack.enter_context(worker))
                stack.callback(worker.kill)
            for worker in workers:
                assert worker.stdout.readline() == "ready\n", worker.stderr.read()
            for worker in workers:
                print(file=worker.stdin, flush=True)
            return workers

        yield start


def output(worker):
    out, errors = worker.communicate()
    assert (worker.returncode, errors) == (0, "")
    return out


def test_four_processes_get_exactly_the_limit(redis, upstream, start):
    limited = integration(upstream, model={"limits": {"requests-per-minute": 100}})
    settings = config({"a": limited}, state=redis.state())
    workers = start(settings, *["offer_on_threads", "offer_on_a_loop"] * 2)
    assert sum(int(output(worker)) for worker in workers) == len(upstream.chats) == 100
    assert redis.leases() == []


def test_a_killed_process_blocks_no_one_after_the_lease_time(redis, upstream, start):
    upstream.script(*[stream(delta(content="Hello"), then=hang)] * 2)
    limited = integration(upstream, model={"limits": {"max-concurrency": 2}})
    settings = config({"a": limited}, state=redis.state(**{"lease-ttl": "1s"}))
    (worker,) = start(settings, "hold_two_streams")
    assert worker.stdout.readline() == "holding\n"

    with Router.from_dict(settings) as router:
        with pytest.raises(QuotaExceededError, match="max-concurrency"):
            router.chat("Hi")
        worker.kill()
        worker.wait()
        time.sleep(1.05)
        with router.stream("Hi"), router.stream("Hi"):
            assert len(redis.leases()) == 2


def test_one_router_serves_many_event_loops_without_noise(redis, upstream, start):
    (worker,) = start(config({"a": integration(upstream)}, state=redis.state()), "run_many_loops")
    output(worker)
    assert (len(upstream.chats), redis.leases()) == (5, [])


def test_a_forked_child_has_connections_of_its_own(redis, upstream, start):
    settings = config({"a": integration(upstream)}, state=redis.state())
    (worker,) = start(settings, "fork_while_streaming")
    output(worker)
    assert (len(upstream.chats), redis.leases()) == (44, [])
