"""Deciding when a server's KV cache has gone stale, and telling it so."""
