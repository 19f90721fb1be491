"""Figures in one style, any result's chart as a PNG, and the web pages that embed them."""

import base64
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jinja2
import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, NullFormatter

from ..colors import chart_color
from ..result import Chart
from ..tables import heading, readable
from ..version import __version__

STYLE: dict = {
    "axes.prop_cycle": cycler(color=[chart_color(index) for index in range(24)]),
    "text.parse_math": False,  # A `$` in a name is a dollar sign.
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "legend.frameon": False,
    "grid.color": "#e6e6e6",
    "savefig.dpi": 150,
    "svg.fonttype": "none",  # Text stays text, for a journal to set.
    "svg.hashsalt": "",  # The same figure gives the same file.
}
LINES = {"line": {"linestyle": "-"}, "dashed": {"linestyle": "--"}, "points": {"linestyle": "", "marker": "o"}}
_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@contextmanager
def figure(width: float = 6.4, height: float = 4.0) -> Iterator[Figure]:
    """Yield a figure of a size in inches. Draw it and save it inside the block, where the style holds."""
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield Figure((width, height), layout="constrained")


def draw_chart(axes: Axes, chart: Chart) -> None:
    """Draw a result's chart, with a legend if it has several series."""
    lines = [
        axes.plot(series.x, series.y, color=series.color, markersize=4, **LINES[series.style])[0]  # type: ignore[arg-type]
        for series in chart.series
    ]
    axes.set(title=chart.title, xlabel=typeset(chart.x_label), ylabel=typeset(chart.y_label), axisbelow=True)
    axes.grid()
    if chart.log_x:
        axes.set_xscale("log")
        # The default labels are typeset as mathematics, which is switched off.
        low, high = axes.get_xlim()
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        between = FuncFormatter(lambda value, _: f"{value:g}" if f"{value:e}"[0] in "25" else "")
        axes.xaxis.set_minor_formatter(between if high < 300 * low else NullFormatter())
    if len(lines) > 1:
        # Named outright, since matplotlib otherwise hides a label that starts with an underscore.
        labels = [series.label for series in chart.series]
        beside: dict = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": 1 + len(lines) // 19}
        axes.legend(lines, labels, fontsize=8, **(beside if len(lines) > 3 else {}))


def chart_png(chart: Chart, width: float = 6.4, height: float = 4.0) -> bytes:
    """Return a result's chart as a PNG file's contents."""
    with figure(width, height) as page:
        draw_chart(page.add_subplot(), chart)
        return png(page)


def png(page: Figure, *, tight: bool = False) -> bytes:
    """Return a figure as a PNG file's contents. A `tight` one is as large as what is drawn, so that nothing is cut."""
    contents = io.BytesIO()
    page.savefig(contents, format="png", bbox_inches="tight" if tight else None)
    return contents.getvalue()


def data_url(contents: bytes, kind: str = "png") -> str:
    """Return the address that embeds a picture in a web page."""
    return f"data:image/{kind};base64," + base64.b64encode(contents).decode()


def typeset(text: str) -> str:
    """Return a text with the powers of its units raised."""
    return re.sub(r"\b(mm|cm|px)\^?([234])\b", lambda found: found[1] + "²³⁴"[int(found[2]) - 2], text)


def shortened(name: str, length: int = 26) -> str:
    """Return a name on one line that leaves room for a figure. Its end, often a side or a number, stays."""
    name = "".join(each if each.isprintable() else " " for each in name)
    return name if len(name) <= length else f"{name[: length // 2]}\N{HORIZONTAL ELLIPSIS}{name[1 - length // 2 :]}"


def render_page(template: str, **values: Any) -> bytes:
    """Return the contents of the HTML file that a template makes of `values`, all of which are escaped."""
    return _TEMPLATES.get_template(template).render(version=__version__, **values).encode(errors="replace")


_TEMPLATES.filters |= {each.__name__: each for each in (heading, readable, data_url, typeset)}
