"""What commands print: progress on standard error, results on standard output."""

from __future__ import annotations

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ..progress import Progress

if TYPE_CHECKING:
    from ..result import Result, Table


@contextmanager
def progress_bar() -> Iterator[Progress | None]:
    """Yield the callback of a bar that vanishes when the work ends, or None when no terminal would show it."""
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    tqdm.monitor_interval = 0  # No thread of its own, since a cohort forks its workers.
    layout = "{percentage:3.0f}% |{bar:24}| {elapsed}  {desc}"
    with tqdm(total=1, bar_format=layout, leave=False, miniters=0, dynamic_ncols=True) as bar:

        def report(fraction: float, message: str) -> None:
            bar.set_description_str(message, refresh=False)
            bar.update(min(max(fraction, 0), 1) - bar.n)

        yield report


def show(result: Result, out: Path | None = None, first: str = "") -> None:
    """Print a result's conclusion, its notes, where it was written, and the file to open `first`."""
    say(result.conclusion)
    for note in result.notes:
        say(f"Note: {note}")
    if out is not None:
        echo(f"Written to {out}. Open {out / first} first." if first else f"Written to {out}")


def show_table(table: Table, names: Sequence[str] | None = None) -> None:
    """Print a table, or the named columns of it, with rounded numbers."""
    from ..tables import heading, readable  # NumPy is slow to load, and --help does not need it.

    by_name = {column.name: column for column in table.columns}
    columns = []
    for column in (by_name[name] for name in names or by_name):
        cells = [heading(column), *map(readable, column.values)]
        pad = str.ljust if any(isinstance(value, str) for value in column.values) else str.rjust
        width = max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    for index, row in enumerate(zip(*columns, strict=True)):
        echo("  " + "  ".join(row).rstrip(), bold=index == 0)


def say(text: str) -> None:
    """Print prose, wrapped on a terminal and left whole for a log or `grep`."""
    width = min(shutil.get_terminal_size().columns, 100)
    for line in text.splitlines():
        wrapped = textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False)
        echo(wrapped if sys.stdout.isatty() else line)


def echo(line: str = "", *, bold: bool = False) -> None:
    """Print a line. A name that the output's encoding cannot hold is escaped, since the work is already done."""
    encoding = sys.stdout.encoding or "utf-8"
    line = line.encode(encoding, "backslashreplace").decode(encoding)
    click.echo(click.style(line, bold=True) if bold else line)
