"""What a report's pages are made of: figures yet to be drawn, and tables of means with their spread."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from ..colors import CHART, Color
from ..result import Chart, Result, Table
from ..tables import Row, grouped, rows_of
from . import plots
from .charts import typeset
from .plots import Estimate

MAX_ABREAST = 6
"""So many structures, raters or models are the columns of a table. More are its rows."""
MAX_APART = 6
"""So many structures get figures of their own. More share theirs."""


class Outlines(NamedTuple):
    """A figure of one structure in one case."""

    case: str
    structure: str
    raters: Mapping[str, Color]
    """Whose outlines to draw beside the consensus."""
    model: str = ""
    """A model whose outline to draw instead, beside all the raters'."""


@dataclass(eq=False)
class Figure:
    name: str
    title: str
    caption: str
    draw: Callable[[Any], None] | Outlines
    file: str = ""
    """Without its extension. This and the rest are filled in when it is drawn."""
    contents: dict[str, bytes] = field(default_factory=dict)
    """By extension."""
    inches: tuple[float, ...] = ()


class Cell(NamedTuple):
    text: str
    below: str = ""
    """In smaller type."""
    kind: str = ""
    """Its class in the style sheet."""


class Sheet(NamedTuple):
    """A table as it is shown. The first cell of a row names it."""

    headings: list[Cell]
    rows: list[list[Cell]]


class Page:
    """One HTML file. Its template gets `values`."""

    def __init__(self, result: Result, file: str, template: str, prefix: str = "") -> None:
        self.result, self.file, self.template, self.prefix = result, file, template, prefix
        self.root, self.number = "../" * file.count("/"), count(1).__next__
        # Only the last part of the path, since the folders above it may be named after a patient or a hospital.
        self.name = Path(result.facts.get("source", "")).name.removesuffix(".csv")
        self.figures: list[Figure] = []
        self.values: dict[str, Any] = {}
        self.tables = {table.name: table for table in result.tables}
        self._rows: dict[str, list[Row]] = {}

    def rows(self, table: str, **where: Any) -> list[Row]:
        """Return the rows of one of the result's tables that have these values. It need not be there."""
        if table not in self._rows:
            self._rows[table] = rows_of(self.tables.get(table))
        return [row for row in self._rows[table] if where.items() <= row.items()]

    def part(self, table: Table, rows: Sequence[Row], keys: str) -> Table:
        """Return some of a table's rows and columns."""
        columns = {column.name: column for column in table.columns}
        return replace(
            table, columns=[replace(columns[key], values=[row[key] for row in rows]) for key in keys.split()]
        )

    def compared(self) -> list[Row]:
        """Return a cohort's comparisons of one rater with the others, wherever somebody drew."""
        drawn = {(row["case"], row["structure"]) for row in self.rows("cohort-cases")}
        return [row for row in self.rows("raters") if (row["case"], row["structure"]) in drawn]

    def key(self, name: str) -> str:
        """Return a column's key in this result, whose volumes may be areas."""
        return name.replace("volume", self.result.facts["measure"])

    def add(self, name: str, title: str, caption: str, draw: Callable[[Any], None] | Outlines) -> Figure:
        self.figures.append(Figure(self.prefix + name, title, caption, draw))
        return self.figures[-1]

    def chart(self, chart: Chart, caption: str) -> Figure:
        return self.add(chart.name, chart.title, caption, partial(plots.chart, source=chart))

    def strips(
        self,
        name: str,
        title: str,
        caption: str,
        rows: Sequence[Estimate],
        label: str,
        marks: Mapping[float, str] | None = None,
    ) -> list[Figure]:
        """Add a figure of some rows, or as many as they need, on one scale."""
        rows = [row for row in rows if not math.isnan(row.mean)]
        if len(rows) == 1 and math.isnan(rows[0].low):
            return []  # One number needs no figure.
        pieces = math.ceil(len(rows) / plots.MAX_ROWS)
        figures = []
        for piece in range(pieces):
            own = rows[piece * len(rows) // pieces : (piece + 1) * len(rows) // pieces]
            draw = partial(plots.strips, rows=own, label=typeset(label), marks=marks, span=plots.span(rows))
            number, which = (f"-{piece + 1}", f" ({piece + 1} of {pieces})") if pieces > 1 else ("", "")
            figures.append(self.add(name + number, title + which, "" if piece else caption, draw))
        return figures

    def terms(self, keys: str) -> dict[str, str]:
        """Return the title and definition of those columns that the result has."""
        columns = {column.name: column for table in reversed(self.result.tables) for column in table.columns}
        return {each.title: each.description for key in self.key(keys).split() if (each := columns.get(key))}

    def notes(self) -> list[str]:
        """Return the result's notes, less those on failed cases and on `remarks`, which have places of their own."""
        elsewhere = (
            "In every case: ",
            'The table "notes"',
            *(f"Case {case} failed: " for case in self.result.facts["failed"]),
        )
        return [note for note in self.result.notes if not note.startswith(elsewhere)]

    def remarks(self) -> list[tuple[str, str]]:
        """Return each of the cases' notes once, after where it applies, however many cases and structures have it."""
        names = {row["structure"] for table in ("structures", "validation") for row in self.rows(table)}
        rows = []
        for row in self.rows("notes"):
            start, _, note = row["note"].partition(": ")
            own = [start] if start in names else start.split(", ")
            if not names.issuperset(own):
                own, note = [""], row["note"]
            rows += [row | {"structure": name, "note": note} for name in own]
        found = []
        for note, own in grouped(rows, "note").items():
            cases, structures = grouped(own, "case"), [name for name in grouped(own, "structure") if name]
            where = "All cases" if len(cases) == self.result.facts["cases"] > 1 else _some(list(cases), "cases")
            found.append(
                (where + (f" ({_some(structures, 'structures')})" if structures and len(names) > 1 else ""), note)
            )
        return found


def _some(names: Sequence[str], kind: str) -> str:
    return ", ".join(names) if len(names) <= 3 else f"{len(names)} {kind}"


def estimate(label: str, row: Row, values: Iterable[float] = (), color: Color = CHART[0]) -> Estimate:
    """Return a row of a table of means as a row of a figure."""
    return Estimate(label, row["mean"], row["ci_low"], row["ci_high"], list(values), color)


def labelled(row: Row) -> str:
    """Return the title and unit of a row of a table of means."""
    return typeset(f"{row['title']} ({row['unit']})" if row["unit"] else row["title"])


def number(value: float, like: float | None = None, *, sign: str = "-") -> str:
    """Return a value to the decimal place of the third significant digit of `like`, which by default is itself."""
    if not math.isfinite(value):
        return "\N{EN DASH}"
    like = abs(value if like is None else like)
    decimals = max(2 - math.floor(math.log10(like)), 0) if like > 1e-9 else 0
    return f"{value:{sign}z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def interval(low: float, high: float, like: float, *, sign: str = "-") -> str:
    return "" if math.isnan(low) else f"{number(low, like, sign=sign)} to {number(high, like, sign=sign)}"


def scale(row: Row) -> float:
    """Return the size that sets a mean's digits. Overlaps and other pure numbers get three decimals."""
    return max(abs(row["mean"]), 0 if math.isnan(row["sd"]) else row["sd"]) if row["unit"] else 0.5


def spread(row: Row | None, cases: int | None = None, like: float | None = None, sign: str = "-") -> Cell:
    """Return a mean with its SD and interval, and its number of cases unless that is `cases`."""
    if row is None or math.isnan(row["mean"]):
        return Cell("\N{EN DASH}")
    like = like or scale(row)
    text = number(row["mean"], like, sign=sign) + ("" if math.isnan(row["sd"]) else f" ± {number(row['sd'], like)}")
    below = [
        interval(row["ci_low"], row["ci_high"], like, sign=sign),
        "" if cases is None or cases == row["cases"] else f"n = {row['cases']}",
    ]
    return Cell(text, ", ".join(filter(None, below)))


def means_sheet(
    rows: Sequence[Row], by: str, title: str, across: str = "metric", keys: Iterable[str] | None = None
) -> Sheet:
    """Return a table of means with a row for each value of `by`, and a column for each of the `keys` of `across`."""
    found = grouped(rows, across)
    columns = [key for key in keys or found if key in found]
    names = [labelled(found[key][0]) if across == "metric" else key.capitalize() for key in columns]
    lines = [[Cell(title), Cell("Cases"), *map(Cell, names)]]
    for name, own in grouped([row for key in columns for row in found[key]], by).items():
        cells, cases = {row[across]: row for row in own}, max(row["cases"] for row in own)
        lines.append([Cell(name), Cell(str(cases)), *(spread(cells.get(key), cases) for key in columns)])
    return sheet(lines)


def sheet(lines: list[list[Cell]]) -> Sheet:
    """Return a table, turned so that it is not wide if it has few rows."""
    if 0 < len(lines) - 1 <= MAX_ABREAST and len(lines) < len(lines[0]):
        lines = [list(line) for line in zip(*lines, strict=True)]
        lines[0][0] = Cell("")
    return Sheet(lines[0], lines[1:])
