"""The embedded engine: small real models behind an OpenAI-compatible loopback server."""

from llmrix_core.local._engine import DEFAULT_CHAT_MODEL, LocalEngine

__all__ = ["DEFAULT_CHAT_MODEL", "LocalEngine"]
