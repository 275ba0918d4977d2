"""Holding back the library's warnings, so that a command shows them in its own way."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from llmrix_core.cli.console import say


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.records: list[logging.LogRecord] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.records.append(record)


@contextmanager
def held_warnings() -> Iterator[list[logging.LogRecord]]:
    logger, collector = logging.getLogger("llmrix"), _Collector()
    logger.addHandler(collector)
    try:
        yield collector.records
    finally:
        logger.removeHandler(collector)


@contextmanager
def shown_warnings() -> Iterator[list[logging.LogRecord]]:
    """They are shown on an error too: a skipped entry is often its cause."""
    with held_warnings() as records:
        try:
            yield records
        finally:
            for record in records:
                say(f"warning: {record.getMessage()}", "yellow")
