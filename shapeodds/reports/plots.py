"""The statistical figures of a report. Each is one column of a journal wide, which also fits a telephone."""

import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ..colors import Color, chart_color
from ..result import Chart
from .charts import draw_chart, shortened

WIDTH = 3.5
"""In inches."""
MAX_ROWS = 39
"""In one figure, so that it fits on a page."""
MAX_VECTOR_POINTS = 1500
"""More points become a picture within the SVG file, which would otherwise be slow to open."""
MARKERS = "os^Dv"
INK, GREY = (0.1, 0.1, 0.1), (0.45, 0.45, 0.45)


class Estimate(NamedTuple):
    """One row of a figure: a mean with its interval, and the values of the cases."""

    label: str
    mean: float
    low: float
    high: float
    values: Sequence[float] = ()
    color: Color = chart_color(0)
    worst: float = math.nan
    """A bound to which a dotted line continues the interval, if it is lower."""


def span(rows: Sequence[Estimate]) -> list[float]:
    """Return the least and greatest value to show. An interval from a few cases can be far wider than they are."""
    shown = [x for row in rows for x in (row.mean, *(row.values or (row.low, row.high, row.worst))) if math.isfinite(x)]
    return [min(shown), max(shown)]


def strips(
    page: Figure, rows: Sequence[Estimate], label: str, marks: Mapping[float, str] | None, span: Sequence[float]
) -> None:
    """Draw each row's cases as dots over a box of their quartiles, with the mean and its interval below.

    `marks` are values to draw a labelled line at.
    """
    has_cases = any(len(row.values) > 1 for row in rows)
    pitch = (0.36 if has_cases else 0.28) if len(rows) <= 8 else 0.22
    page.set_size_inches(WIDTH, 0.55 + 0.15 * any((marks or {}).values()) + pitch * max(len(rows), 1.5))
    axes, places = page.add_subplot(), np.arange(len(rows))
    if has_cases:
        _draw_cases(axes, rows)
    low, high = min(*span, *(marks or ())), max(*span, *(marks or ()))
    room = 0.06 * (high - low or abs(high) or 1)
    axes.set_xlim(low - room, high + room)
    below, ink = places + 0.3 * has_cases, [INK if has_cases else row.color for row in rows]
    axes.hlines(below, [row.low for row in rows], [row.high for row in rows], ink, linewidth=1.2, zorder=4)
    # An interval that runs off the axis ends in an arrow.
    for marker, edge, cut in (
        ("<", low - room, [row.low < low - room for row in rows]),
        (">", high + room, [row.high > high + room for row in rows]),
    ):
        if any(cut):
            axes.scatter([edge] * sum(cut), below[cut], 14, [INK], marker=marker, linewidths=0, clip_on=False, zorder=4)
    if any(row.worst < row.low for row in rows):
        ends = [min(row.low, row.worst) for row in rows]
        axes.hlines(below, ends, [row.low for row in rows], ink, ":", linewidth=1.2, zorder=4)
    axes.scatter([row.mean for row in rows], below, 11, ink, marker="D", linewidths=0, zorder=4)
    for value, text in (marks or {}).items():
        axes.axvline(value, color=GREY, linewidth=0.8, linestyle="--" if value else "-")
        above: dict = {"xycoords": axes.get_xaxis_transform(), "textcoords": "offset points", "xytext": (0, 2)}
        axes.annotate(text, (value, 1), ha="center", fontsize=7, color=GREY, **above)
    axes.set_yticks(places, [shortened(row.label) for row in rows], fontsize=8 if len(rows) <= 8 else 7)
    axes.set(ylim=(len(rows) - 0.4, -0.55), axisbelow=True)
    axes.set_xlabel(label, fontsize=8)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.tick_params("y", length=0)
    axes.tick_params("x", labelsize=8)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")


def _draw_cases(axes: Axes, rows: Sequence[Estimate]) -> None:
    cases = [np.sort([value for value in row.values if math.isfinite(value)]) for row in rows]
    # Quartiles of a handful of cases would only hide how few they are.
    boxed = [(at, *np.percentile(own, [25, 50, 75])) for at, own in enumerate(cases) if len(own) >= 5]
    halves = [
        [(left, at - 0.34), (right, at - 0.34), (right, at + 0.14), (left, at + 0.14)]
        for at, first, median, third in boxed
        for left, right in ((first, median), (median, third))
    ]
    axes.add_collection(PolyCollection(halves, facecolor="none", edgecolor=GREY, linewidth=0.6, zorder=3))
    counts = [len(own) for own in cases]
    # Steps of the golden ratio keep neighbouring values apart, and are the same in every run.
    jitter = [at - 0.1 + 0.38 * ((0.5 + 0.618 * np.arange(count)) % 1 - 0.5) for at, count in enumerate(counts)]
    size = np.clip(60 / math.sqrt(max(*counts, 1)), 3, 12) * (1 if len(rows) <= 8 else 0.6)
    colors = np.repeat([row.color for row in rows], counts, axis=0)
    dots = axes.scatter(np.concatenate(cases), np.concatenate(jitter), size, colors, alpha=0.6, linewidths=0, zorder=2)
    dots.set_rasterized(sum(counts) > MAX_VECTOR_POINTS)


def chart(page: Figure, source: Chart, bands: Sequence[tuple[list[float], list[float]]] = ()) -> None:
    """Draw a result's chart with its key below, and any series' intervals. Its title is left to the caption."""
    axes = page.add_subplot()
    draw_chart(axes, source)
    if legend := axes.get_legend():
        legend.remove()
    for line in axes.lines:
        line.set(markersize=3.5, markeredgewidth=0, linewidth=1, alpha=0.75 if line.get_marker() == "o" else 1)
        line.set_rasterized(np.size(line.get_xdata()) > MAX_VECTOR_POINTS)
    # Shapes tell series apart in print, and where their colours are alike.
    for line, marker in zip((line for line in axes.lines if line.get_marker() == "o"), cycle(MARKERS)):
        line.set_marker(marker)
    for line, band in zip(axes.lines, bands, strict=False):
        line.set_marker("o")
        axes.fill_between(line.get_xdata(), *band, color=line.get_color(), alpha=0.18, linewidth=0)
    keys: dict[str, Line2D] = {
        shortened(each.label, 36): line for each, line in zip(source.series, axes.lines, strict=True)
    }
    abreast = max(1, int(WIDTH / (0.45 + 0.058 * max(map(len, keys)))))
    page.set_size_inches(WIDTH, 2.4 + 0.15 * math.ceil(len(keys) / abreast) * (len(keys) > 1))
    if len(keys) > 1:
        page.legend(keys.values(), keys, loc="outside lower center", ncols=abreast, fontsize=7, columnspacing=1)
    axes.set_title("")
    axes.tick_params(which="both", labelsize=8)
    if not source.log_x:
        # Volumes have up to seven digits.
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    for label in (axes.xaxis.label, axes.yaxis.label):
        label.set(fontsize=8, wrap=True)
