"""The `llmrix` command."""

from llmrix_core.cli.main import app

__all__ = ["app"]
