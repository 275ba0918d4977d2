"""Marks an evaluation's calls. They are nobody's traffic: no shadow copies, no route learns."""

from contextvars import ContextVar

is_evaluating = ContextVar("llmrix_is_evaluating", default=False)
