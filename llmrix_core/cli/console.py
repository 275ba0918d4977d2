"""What the commands share: the terminal, and errors as one message in place of a traceback."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from llmrix_core.errors import LLMRixError

# Markup is off, so that a model's answer or a user's name stays text.
console = Console(markup=False, emoji=False, highlight=False)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except LLMRixError as error:
        typer.echo(printable(f"error: {error}"), err=True)
        raise typer.Exit(1) from None


def printable(text: str) -> str:
    """Spell out control characters, so that a name or a server's words cannot drive a terminal."""
    text = "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    return text.encode(console.encoding, "backslashreplace").decode(console.encoding)


def say(text: str, style: str | None = None) -> None:
    console.print(printable(text), style=style, soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*("-" if cell is None else printable(str(cell)) for cell in row))
    # In a pipe a row stays on one line, for grep.
    width = None if console.is_terminal else 10_000
    console.line()
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)
