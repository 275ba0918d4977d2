"""A short, seeded run of `make soak`, with every kind of call, fault and check."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="it counts sockets and memory in /proc")
def test_a_short_soak_passes():
    command = [sys.executable, "-m", "benchmarks.soak", "--calls=2000", "--seconds=100"]
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE, start_new_session=True
    ) as soak:
        try:
            report = soak.communicate()[0].decode()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(soak.pid, signal.SIGKILL)
    assert soak.returncode == 0, report
