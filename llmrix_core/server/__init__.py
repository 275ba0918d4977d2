"""The gateway: a router behind OpenAI's HTTP API. It needs the `server` extra."""

from llmrix_core.errors import needs_extra

with needs_extra("server"):
    from llmrix_core.server.app import create_app
    from llmrix_core.server.auth import Caller, Verifier

__all__ = ["Caller", "Verifier", "create_app"]
