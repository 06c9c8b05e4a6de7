"""Writes to a terminal. Text from files, tools and models must not be able to drive it."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Sequence

from plugscope.kernel import to_json

from .traces import readable

SETBACKS = ("plugin failed", "plugin waiting")
"""The log's events that a command leaves out, because it reports them itself, in full."""
_CONTROLS = re.compile(r"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Failed(Exception):
    """Ends a command with this message and exit code 1."""


def harmless(text: str) -> str:
    """The text with its control characters spelt out."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def brief(value: object, width: int) -> str:
    """A value as JSON, cut to a width."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= width else f"{text[: width - 3]}..."


def show(text: str, end: str = "\n") -> None:
    """A result. It goes to the real stdout, whatever has been done about plugins' `print`."""
    print(harmless(text), end=end, file=sys.__stdout__, flush=True)


def show_json(value: object) -> None:
    """Print a result as one line of JSON."""
    print(to_json(value), file=sys.__stdout__, flush=True)


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a result as a table."""
    cells = [[harmless("" if cell is None else str(cell)) for cell in row] for row in (headings, *rows)]
    if sys.__stdout__ is None or not sys.__stdout__.isatty():  # nothing is wrapped, so that grep finds whole rows
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        show("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))
        return
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in cells[1:]:
        table.add_row(*map(Text, row))
    Console(file=sys.__stdout__).print(table)


def complain(text: str, end: str = "\n") -> None:
    """Print to stderr."""
    print(harmless(text), end=end, file=sys.stderr, flush=True)


class Log(logging.Handler):
    """Shows the host's and the plugins' warnings and errors as a person would read them."""

    def emit(self, record: logging.LogRecord) -> None:
        fields = {"event": record.getMessage(), **getattr(record, "fields", {})}
        event, plugin, trace = fields.pop("event"), fields.pop("plugin", "plugscope"), fields.pop("exception", "")
        if fields.get("location") == os.getcwd():
            del fields["location"]
        if event not in SETBACKS:
            details = "".join(f"\n  {name}: {value}" for name, value in fields.items())
            complain(f"{plugin}: {event}{details}\n{readable(trace)}".rstrip())
