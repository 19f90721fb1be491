"""Tables and charts as nodes, and whether a node still holds what was written."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from numbers import Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import slicer
from numpy.typing import NDArray
from vtkmodules.util import numpy_support
from vtkmodules.vtkCommonCore import vtkStringArray
from vtkmodules.vtkCommonDataModel import vtkTable

from ..colors import Color, chart_color
from ..result import Chart, Column, Series, Table
from .mrml import Node, modifying, one_line, references, remove_node

TABLE_NODE = "vtkMRMLTableNode"
_LOOKALIKES = str.maketrans({'"': "\N{RIGHT DOUBLE QUOTATION MARK}", "#": "\N{FULLWIDTH NUMBER SIGN}"})
"""Slicer's reader takes a straight quote to open a string, and a hash to start a comment."""
CHART_NODE = "vtkMRMLPlotChartNode"
_DATA = "ShapeOddsData"
_SERIES = "ShapeOddsSeries"
"""All of a chart's series. Which of them are ticked is a matter of display."""
_SHORT_LEGEND = 5
_PER_CM = {"mm2": 100, "mm3": 1000}
_NAMES = ("cluster", "object")
"""Numbers that name a row."""
_FIRST = {"dice": 0, "hd95": 1, "volume": 2, "area": 2}
Cells = NDArray | list[str]
_shown: WeakKeyDictionary[Table, list[tuple[Column, Cells]]] = WeakKeyDictionary()
"""Each table as its node has it. A panel compares the two whenever the scene changes."""


def readable(table: Table) -> Table:
    """Return a table for people: names, Dice, HD95 and volume first, in sensible digits, and large volumes in cm3."""
    sizes = [
        (c.unit, abs(x)) for c in table.columns if c.unit in _PER_CM for x in _numbers(c) or [] if math.isfinite(x)
    ]
    in_cm = bool(sizes and np.median([size / _PER_CM[unit] for unit, size in sizes]) >= 1)
    names = len(list(takewhile(lambda column: column.name in _NAMES or _is_text(column), table.columns)))
    first = _FIRST if any(column.name == "hd95" for column in table.columns) else {}  # Of masks that are compared.
    figures = sorted(
        table.columns[names:],
        key=lambda column: (_is_blank(column), column.unit.startswith("nats"), first.get(column.name, 3)),
    )
    return replace(table, columns=[_readable(each, in_cm) for each in [*table.columns[:names], *figures]])


def superscripts(text: str) -> str:
    """Return text with mm3 and the like as they are printed."""
    return re.sub(r"\b([cmu]m|px)\^?([234])\b", lambda found: found[1] + "\u00b2\u00b3\u2074"[int(found[2]) - 2], text)


def _readable(column: Column, in_cm: bool) -> Column:
    numbers, unit = _numbers(column), column.unit
    values: list[Any] = [{True: "yes", False: "no"}.get(x, x) if isinstance(x, bool) else x for x in _values(column)]
    if numbers is not None and not all(isinstance(number, int) for number in numbers):
        if in_cm and unit in _PER_CM:
            numbers, unit = [number / _PER_CM[unit] for number in numbers], f"c{unit[1:]}"
        values = [_rounded(number, unit) for number in numbers]
        if not all(map(math.isfinite, values)):  # A column of numbers could only say "nan".
            values = ["" if math.isnan(number) else f"{number:g}" for number in values]
    else:
        values = ["" if isinstance(x, float) and math.isnan(x) else x for x in values]
    return replace(column, values=values, unit=superscripts(unit))


def _rounded(number: float, unit: str) -> float:
    """Return three significant digits, or all before the point. A percentage has one after it."""
    if unit == "%" or not math.isfinite(number):
        return round(number, 1) + 0.0
    return float(f"{number:.3g}" if abs(number) < 1000 else f"{round(number):.6g}")


def _values(column: Column) -> list[Any]:
    return [value.item() if isinstance(value, np.generic) else value for value in column.values]


def _numbers(column: Column) -> list[float] | None:
    """Return a column's values if all are numbers."""
    values = _values(column)
    return values if all(issubclass(kind, Real) and kind is not bool for kind in set(map(type, values))) else None


def _is_text(column: Column) -> bool:
    return all(isinstance(value, str) for value in column.values) and not _is_blank(column)


def _is_blank(column: Column) -> bool:
    return len(column.values) > 0 and all(value == "" or value != value for value in _values(column))


def write_table(node: Node, table: Table) -> None:
    _write(node, table.title, _as_shown(table))


def holds_table(node: Node, table: Table) -> bool:
    return _holds(node, _as_shown(table)) or _holds(node, _columns(table))  # Format 1 showed a table as it was.


def _as_shown(table: Table) -> list[tuple[Column, Cells]]:
    if table not in _shown:
        _shown[table] = _columns(readable(table))
    return _shown[table]


def _columns(table: Table) -> list[tuple[Column, Cells]]:
    return [(column, _cells(column, index)) for index, column in enumerate(table.columns)]


def _write(node: Node, title: str, columns: list[tuple[Column, Cells]]) -> None:
    stored = vtkTable()
    for column, cells in columns:
        stored.AddColumn(_array(column.name, cells))
    with modifying(node):
        node.SetAndObserveTable(stored)
        for column, _ in columns:
            name = _text(column.name)
            node.SetColumnTitle(name, _text(column.title))
            node.SetColumnUnitLabel(name, _text(column.unit))
            node.SetColumnDescription(name, _text(column.description))
        node.SetDescription(one_line(title))
        node.SetUseColumnTitleAsColumnHeader(True)
        node.SetLocked(True)


def _holds(node: Node, columns: list[tuple[Column, Cells]]) -> bool:
    stored = node.GetTable()
    return stored.GetNumberOfColumns() == len(columns) and all(
        _same(stored.GetColumn(index), column.name, cells) for index, (column, cells) in enumerate(columns)
    )


def _text(value: Any) -> str:
    """Return a cell that survives in a saved table."""
    return "" if value is None else one_line(str(value)).strip().translate(_LOOKALIKES)


def _cells(column: Column, index: int) -> Cells:
    """Return a column as numbers if it holds nothing else, and otherwise as text."""
    values = _values(column)
    if _numbers(column) is None:
        # A row that starts with an empty cell would come back shifted by a column.
        return [_text(value) or ("" if index else "-") for value in values]
    numbers = np.array(values)
    if numbers.dtype.kind in "iu":
        return numbers.astype(np.int64)
    # 0 / 0 makes a negative NaN, which would be saved as "-nan" and come back as 0.
    return np.where(np.isnan(numbers), np.nan, numbers).astype(np.float64)


def _array(name: str, cells: Cells) -> Any:
    if isinstance(cells, list):
        array = vtkStringArray()
        for cell in cells:
            array.InsertNextValue(cell)
    else:
        array = numpy_support.numpy_to_vtk(cells, deep=True)
    array.SetName(_text(name))
    return array


def _same(array: Any, name: str, cells: Cells) -> bool:
    if array.GetName() != _text(name) or array.GetNumberOfValues() != len(cells):
        return False
    if isinstance(cells, list):
        return list(map(array.GetValue, range(len(cells)))) == cells
    # A saved table has six significant digits.
    return bool(array.IsNumeric()) and np.allclose(
        numpy_support.vtk_to_numpy(array), cells, rtol=6e-6, atol=0, equal_nan=True
    )


def write_chart(node: Node, chart: Chart) -> None:
    mrml_scene = node.GetScene()
    for series in references(node, _SERIES):
        remove_node(series)
    node.RemoveNodeReferenceIDs(_SERIES)
    data = chart_data(node) or mrml_scene.AddNewNodeByClass(TABLE_NODE, f"{node.GetName()} data")
    node.SetNodeReferenceID(_DATA, data.GetID())
    _write(data, chart.title, _chart_columns(chart))
    for index, series in enumerate(chart.series):
        plot = mrml_scene.AddNewNodeByClass("vtkMRMLPlotSeriesNode")
        plot.SetName(one_line(series.label))  # The legend shows it.
        _style(plot, series, index)
        plot.SetXColumnName(data.GetColumnName(2 * index))
        plot.SetYColumnName(data.GetColumnName(2 * index + 1))
        plot.SetAndObserveTableNodeID(data.GetID())
        node.AddNodeReferenceID(_SERIES, plot.GetID())
    tick_series(node)
    node.SetTitle(one_line(chart.title))
    node.SetXAxisTitle(_axis_title(chart.x_label))
    node.SetYAxisTitle(_axis_title(chart.y_label))
    node.SetXAxisLogScale(chart.log_x)
    # The default sizes clip the titles and hide the data in a view that shares the window.
    node.SetTitleFontSize(14)
    node.SetAxisTitleFontSize(11)
    node.SetAxisLabelFontSize(10)
    node.SetLegendFontSize(10)
    node.SetLegendVisibility(len(chart.series) > 1)
    _clear_legend(node, chart)


def _axis_title(label: str) -> str:
    return superscripts(one_line(label)).replace("\u2074", "^4")  # The plots' font leaves that character out.


def holds_chart(node: Node, chart: Chart) -> bool:
    data = chart_data(node)
    return (
        (node.GetTitle() or "") == one_line(chart.title)
        and all(series.GetTableNode() is data for series in _ticked(node))
        and (data is None or _holds(data, _chart_columns(chart)))
    )


def chart_data(node: Node) -> Node | None:
    return node.GetNodeReference(_DATA)


def chart_helpers(node: Node) -> list[Node]:
    """Return the nodes that only serve a chart. Other nodes have none."""
    return references(node, _DATA) + references(node, _SERIES) if node.IsA(CHART_NODE) else []


def tick_series(node: Node) -> None:
    """Show all of a result's series in its chart node again. Slicer's plot view unticks one when a scene is opened."""
    own, ticked = references(node, _SERIES), _ticked(node)
    wanted = own + [series for series in ticked if series not in own]
    if ticked != wanted:
        node.RemoveAllPlotSeriesNodeIDs()
        for series in wanted:
            node.AddAndObservePlotSeriesNodeID(series.GetID())


def recolor_series(node: Node, colors: Mapping[str, Color]) -> None:
    """Give the series of a chart node that have these labels these colours."""
    for series in references(node, _SERIES):
        if series.GetName() in colors:
            series.SetColor(*colors[series.GetName()])


def _clear_legend(node: Node, chart: Chart) -> None:
    """Lengthen the x axis, since a long legend would hide the points at its end."""
    x = np.concatenate([[], *(series.x for series in chart.series)])
    x = x[np.isfinite(x)]
    crowded = len(chart.series) > _SHORT_LEGEND and not chart.log_x and len(set(x)) > 1
    node.SetXAxisRangeAuto(not crowded)
    if crowded:
        node.SetXAxisRange(x.min() - 0.05 * np.ptp(x), x.max() + 0.6 * np.ptp(x))


def _ticked(node: Node) -> list[Node]:
    return references(node, node.GetPlotSeriesNodeReferenceRole())


def _chart_columns(chart: Chart) -> list[tuple[Column, Cells]]:
    """Return two columns for each series. Shorter ones end in NaN, which is not drawn."""
    rows = max((len(series.x) for series in chart.series), default=0)
    columns = [
        Column(f"{axis}{index}", [*map(float, values), *[math.nan] * (rows - len(values))], description=about)
        for index, each in enumerate(chart.series, 1)
        for axis, values, about in (
            ("x", each.x, f"{each.label}: {chart.x_label}"),
            ("y", each.y, f"{each.label}: {chart.y_label}"),
        )
    ]
    return _columns(Table(chart.name, chart.title, columns))


def _style(plot: Node, series: Series, index: int) -> None:
    styles = slicer.vtkMRMLPlotSeriesNode
    lines = {"line": styles.LineStyleSolid, "dashed": styles.LineStyleDash, "points": styles.LineStyleNone}
    plot.SetPlotType(styles.PlotTypeScatter)
    plot.SetLineStyle(lines[series.style])
    plot.SetMarkerStyle(styles.MarkerStyleCircle if series.style == "points" else styles.MarkerStyleNone)
    plot.SetColor(*(series.color or chart_color(index)))
