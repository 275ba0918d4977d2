import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.observability.telemetry import Traces

PRELUDE = """
import sys
from llmrix_core import Router
router = Router.for_model("m", sys.argv[1])
"""


@pytest.fixture
def run_program(upstream):
    """Runs code that has a `router` in a fresh process, for what is global to one."""

    def run(code):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), upstream.url]
        done = subprocess.run(
            command, capture_output=True, text=True, cwd=Path(__file__).parents[2]
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    return run


@pytest.fixture
def traces(caplog):
    """Also fails the test if a listener raised, or the SDK saw a span ended twice or misused."""
    yield Traces()
    assert [
        record.getMessage()
        for record in caplog.get_records("call")
        if record.name.startswith("opentelemetry") or record.exc_info
    ] == []
