"""The application's layout, and its table and plot views. Without a main window there are none, and nothing happens."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import qt
import slicer

from .. import scene
from ..scene.mrml import SEGMENTATION_NODE, Node, nodes_of, reference_volume
from ..scene.views import frame, mark_provisional, set_layers

_FORMAT_1_LAYOUTS = dict(enumerate(itertools.product(("Red", "Green", "Yellow"), (False, True)), 73300))
"""Format 1 had layouts of its own. By ID, their one slice view and whether they had a chart."""


@contextmanager
def drawn_once() -> Iterator[None]:
    """Draw the views at the end of a block or a decorated function, and not after each of its changes."""
    with slicer.util.RenderBlocker():
        yield


def frame_node(node: slicer.vtkMRMLDisplayableNode) -> None:
    bounds = [0.0] * 6
    node.GetRASBounds(bounds)
    corners = np.reshape(bounds, (3, 2)).T
    if np.all(corners[0] <= corners[1]):  # An empty node has none.
        frame(slicer.mrmlScene, corners, corners.mean(axis=0))
        mark_provisional(slicer.mrmlScene)


def show_raters(nodes: list[Node]) -> None:
    """Put newly loaded raters in the views, over their scan, in place of whatever case was there."""
    for node in nodes_of(slicer.mrmlScene, SEGMENTATION_NODE):
        node.SetDisplayVisibility(node in nodes)
    set_layers(slicer.mrmlScene, reference_volume(nodes), None, 0)
    frame_node(nodes[0])


def set_layout(table: bool, chart: bool, flat: Node | None) -> None:
    """Choose one of Slicer's own layouts, so that a saved scene also opens where ShapeOdds is missing.

    A chart takes the place of the 3D view. `flat` is the slice view that shows all of a 2D result.
    """
    if manager := slicer.app.layoutManager():
        own = slicer.vtkMRMLLayoutNode
        if chart:
            manager.setLayout(own.SlicerLayoutFourUpPlotTableView if table else own.SlicerLayoutFourUpPlotView)
        elif table:
            manager.setLayout(own.SlicerLayoutFourUpTableView)
        else:
            manager.setLayout(_one_up(flat.GetLayoutName()) if flat else own.SlicerLayoutFourUpView)


def _one_up(slice_view: str) -> int:
    return getattr(slicer.vtkMRMLLayoutNode, f"SlicerLayoutOneUp{slice_view}SliceView")


def lacks_table() -> bool:
    layout = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    return layout is None or "vtkMRMLTableViewNode" not in (layout.GetCurrentLayoutDescription() or "")


def show(table: Node | None, chart: Node | None) -> None:
    """Put a table and a chart in whatever views there are for them."""
    if chart:
        scene.tick_series(chart)
    for view in nodes_of(slicer.mrmlScene, "vtkMRMLTableViewNode"):
        view.SetTableNodeID(table and table.GetID())
    for view in nodes_of(slicer.mrmlScene, "vtkMRMLPlotViewNode"):
        view.SetPlotChartNodeID(chart and chart.GetID())


def register_layouts() -> None:
    """Make format 1's layouts known, or a scene or an application that was left in one would open without views."""
    if node := slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode"):
        for number, (view, _chart) in _FORMAT_1_LAYOUTS.items():
            slices = f'<view class="vtkMRMLSliceNode" singletontag="{view}"/>'
            node.AddLayoutDescription(number, f'<layout type="horizontal"><item>{slices}</item></layout>')
        _leave_format_1_layout()


def _leave_format_1_layout() -> None:
    node = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLLayoutNode")
    if node and node.GetViewArrangement() in _FORMAT_1_LAYOUTS:
        node.SetViewArrangement(_one_up(_FORMAT_1_LAYOUTS[node.GetViewArrangement()][0]))


def mend_opened_scene(*_event: object) -> None:
    """Migrate its layout, and give the results' charts back the series that Slicer's plot view unticks on opening."""

    def mend() -> None:
        _leave_format_1_layout()
        for output in scene.outputs(slicer.mrmlScene):
            for node in output.nodes:
                if node.IsA("vtkMRMLPlotChartNode"):
                    scene.tick_series(node)

    qt.QTimer.singleShot(0, mend)
