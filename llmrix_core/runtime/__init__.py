"""The two ways to wait: blocking, and on an event loop."""
