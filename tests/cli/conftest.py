import json

import pytest
from typer.testing import CliRunner

from llmrix_core.cli import app


@pytest.fixture
def llmrix(tmp_path):
    """Runs a command on a configuration. Its `lines` have their columns one space apart."""

    def run(command, settings, *arguments, charset="utf-8"):
        path = tmp_path / "llmrix.json"
        path.write_text(json.dumps(settings))
        result = CliRunner(charset).invoke(
            app, [command, str(path), *arguments], catch_exceptions=False
        )
        result.lines = [" ".join(line.split()) for line in result.output.splitlines()]
        return result

    return run
