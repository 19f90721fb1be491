"""Showing a result: the map in colour on the scan, the raters' outlines, and the views centred on it."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import slicer
from numpy.typing import NDArray

from ..colors import OVERLAY, Color
from ..errors import ShapeOddsError
from ..inputs import Box, bounding_box, numbered
from ..result import Image
from . import views
from .cases import rater_names
from .embedded import add_segmentation
from .models import MODEL_NODE
from .mrml import (
    LABELMAP,
    SEGMENTATION_NODE,
    SURFACE,
    Node,
    is_segmentation,
    modifying,
    nodes_of,
    references,
    segments_of,
)
from .output import Output, checksum, is_result, load_output, outputs
from .read import read_segmentation
from .record import CHECKSUM, OUTLINES, SCAN

# Opacity and whiteness were chosen by eye on the sample nodules.
_MAP_OPACITY = 0.55
_FAINT = 0.15
_WITH_RATERS = ("consensus", "score")
_RATER_COLORS = [OVERLAY[index] for index in (0, 1, 3, 6, 4, 2, 5, 7)]
"""The least alike come first. Yellow comes late, since charts have a rater's colour too, and are white."""
_ORIGINAL = "ShapeOddsOriginal"
_MAX_FLYING_EDGES_VOXELS = 100_000
_WHITENESS = 0.8
"""No map is pale, so a colour mixed with this much white stands out from all, and keeps a hint of its hue."""


def show(
    output: Output | Node,
    *,
    raters: Sequence[Node] | None = None,
    image: str | None = None,
    segmentation: str | None = None,
    surface: bool = True,
    models: Sequence[str] = (),
    keep_view: bool = False,
) -> None:
    """Show a result in the slice and 3D views, and hide the others. Only how things are displayed changes.

    Parameters
    ----------
    raters : nodes, optional
        What to draw as outlines. By default, the inputs of a consensus or a score.
    image : str, optional
        The name of the map to show and centre on. By default, the first.
    segmentation : str, optional
        The name of the one to draw as a thick outline. By default, the first.
    surface : bool
        Also show that segmentation in 3D, unless it lies in one slice.
    models : names
        The result's surfaces to show in 3D, in place of the segmentation.
    keep_view : bool
        Leave the slices and the zoom as they are, if the map can be seen in them.
    """
    output = load_output(output)
    mrml_scene, maps, result = output.require_scene(), output.images, output.result
    for kind, name, known in [("image", image, maps), *(("surface", name, output.surfaces) for name in models)]:
        if name is not None and name not in known:
            raise ShapeOddsError(f"There is no {kind} called {name!r}. There are {', '.join(known) or 'none'}.")
    views.ensure_views(mrml_scene)
    if raters is None:
        raters = output.sources if result.analysis in _WITH_RATERS else []
    _hide_others(output, raters)
    _outline_raters(output, [node for node in raters if node.GetScene() is mrml_scene])
    anatomy = {each.name: maps[each.name] for each in result.images if each.kind == "anatomy" and each.name in maps}
    image = image or next((name for name in maps if name not in anatomy), "")
    outlined = output if result.segmentations else output.basis or output
    nodes = outlined.segmentations
    for each in outlined.result.segmentations:
        if each.name in nodes and each.name == (segmentation or next(iter(nodes))):
            _outline_result(nodes[each.name], image, in_3d=not models)
            if surface and min(each.drawn.shape) > 1:
                _add_surface(nodes[each.name], each.drawn)
    for name in models:
        output.surfaces[name].SetDisplayVisibility(True)
        for column in result.surface(name).scalars[:1]:
            _add_legend(output.surfaces[name], column.title, column.unit, in_3d=True)
    if image:
        _show_map(output, image, next(iter(anatomy.values()), None) or scan_of(output), keep_view)


def _show_map(output: Output, name: str, scan: Node | None, keep_view: bool) -> None:
    mrml_scene, node, image = output.require_scene(), output.images[name], output.result.image(name)
    corners, through = _focus(image)
    scan = scan or _scan_in_view(output, through)
    views.set_layers(mrml_scene, scan or node, scan and node, _MAP_OPACITY)
    if view := flat_view(output):
        views.lay_flat(view, node)
    if keep_view and views.is_in_view(mrml_scene, corners):
        views.aim_cameras(mrml_scene, corners, unless_aimed=True)
    else:
        views.frame(mrml_scene, corners, through)
    slices = sum(each.IsMappedInLayout() for each in nodes_of(mrml_scene, "vtkMRMLSliceNode"))
    title = name.partition("-")[0] if image.kind == "scalar" else image.kind
    _add_legend(node, title.capitalize(), image.unit, large_view=slices == 1)


def scan_of(output: Output) -> Node | None:
    return output.record.GetNodeReference(SCAN)


def _hide_others(output: Output, raters: Sequence[Node]) -> None:
    """Different patients share the same coordinates, so only one can be looked at."""
    kept = {*raters, *(output.basis.sources if output.basis else [])}
    for other in outputs(output.mrml_scene):
        drawn = other.sources if other.analysis in _WITH_RATERS else []
        for node in {*other.nodes, *drawn} - kept:
            if (is_segmentation(node) or node.IsA(MODEL_NODE)) and node.GetDisplayVisibility():
                node.SetDisplayVisibility(False)
    if folder := output.folder and output.require_scene().GetSubjectHierarchyNode().GetItemDataNode(output.folder):
        folder.SetVisibility(True)  # Its eye in the Data module may be shut.


def flat_view(output: Output) -> Node | None:
    """Return the slice view that best faces a result that lies in one slice, or None for any other result."""
    grids = [image.grid for image in output.result.images]
    if output.mrml_scene is None or not grids or any(min(grid.shape) > 1 for grid in grids):
        return None
    edges = np.delete(grids[0].to_world[:3, :3], np.argmin(grids[0].shape), axis=1)
    return views.facing(output.mrml_scene, np.cross(*edges.T))


def _focus(image: Image) -> tuple[NDArray, NDArray]:
    """Return the RAS corners of where an image is high, and a voxel there, since the centre may be empty."""
    level = {"probability": 0.1, "log-odds": 0.0}.get(image.kind)
    peak = np.fmax.reduce(image.values, axis=None, initial=-np.inf)
    high = image.values >= min(0.1 * peak if level is None else level, peak)
    box = bounding_box(high)
    if box.size:
        # The fullest slice, its fullest row, and the middle one of that row's voxels.
        k = _middle_of_fullest(np.count_nonzero(high, axis=(1, 2)))
        j = _middle_of_fullest(np.count_nonzero(high[k], axis=1))
        voxel = [k, j, _middle_of_fullest(high[k, j])]
    else:
        box, voxel = Box.of(image.values.shape), [length // 2 for length in image.values.shape]
    grid = image.grid.part(image.box).stored
    corners = np.array(list(itertools.product(*zip(box.start, box.stop, strict=True)))) - 0.5
    return grid.world(corners), grid.world(voxel)


def _middle_of_fullest(counts: NDArray) -> int:
    fullest = np.flatnonzero(counts == counts.max())
    return int(fullest[len(fullest) // 2])


def _scan_in_view(output: Output, position: NDArray) -> Node | None:
    """Return the volume that the user is looking at, if it covers `position` and may be of the result's case."""
    own = {*output.sources, *(output.basis.sources if output.basis else [])}
    theirs = {scan_of(other) for other in outputs(output.mrml_scene) if own.isdisjoint(other.sources)}
    for layers in nodes_of(output.mrml_scene, "vtkMRMLSliceCompositeNode"):
        volume, bounds = layers.GetNodeReference("backgroundVolume"), [0.0] * 6
        if volume is not None and not is_result(volume) and volume not in theirs:
            volume.GetRASBounds(bounds)
            if np.all((bounds[::2] <= position) & (position <= bounds[1::2])):
                return volume
    return None


def _add_legend(node: Node, title: str, unit: str, *, in_3d: bool = False, large_view: bool = False) -> None:
    # Only the application knows this class. A bundle with one would not open on plain slicer-core.
    if node.GetScene().IsNodeClassRegistered("vtkMRMLColorLegendDisplayNode"):
        legend = slicer.vtkSlicerColorLogic.AddDefaultColorLegendDisplayNode(node)
        legend.SetVisibility(True)
        legend.SetVisibility2D(not in_3d)
        legend.SetVisibility3D(in_3d)
        legend.SetTitleText(f"{title} ({unit})" if unit else title)
        legend.SetLabelFormat("%.2g")
        legend.SetNumberOfLabels(3)
        legend.GetLabelTextProperty().SetFontFamilyToArial()
        size = (0.03, 0.2) if large_view else (0.06, 0.3)  # In parts of the view. The text is scaled to fit.
        legend.SetSize(*size)
        legend.SetPosition(0.98, 0.03)


def _outline_result(node: Node, image: str, in_3d: bool) -> None:
    """Draw a result's segments as thick, pale lines. In 3D, the structure of the map `image` shows through the rest."""
    segments = segments_of(node.GetSegmentation())
    mapped = [key for key, segment in segments.items() if image.endswith(f"-{segment.GetName()}")] or segments
    with _outlining(node, thickness=3, in_3d=in_3d) as display:
        for key, segment in segments.items():
            # Their own colours stay as they are, for export.
            display.SetSegmentOverrideColor(key, *(_WHITENESS + (1 - _WHITENESS) * x for x in segment.GetColor()))
            display.SetSegmentOpacity3D(key, 1 if key in mapped else _FAINT)


def _outline_raters(output: Output, raters: list[Node]) -> None:
    """Draw raters as thin lines, in display colours of their own if theirs are alike."""
    nodes = [node if is_segmentation(node) else _copy(output, node) for node in raters]
    colors = [{segment.GetColor() for segment in segments_of(node.GetSegmentation()).values()} for node in nodes]
    alike = output.basis is not None or any(first & second for first, second in itertools.combinations(colors, 2))
    # A rater of a cohort has one colour in all of its cases.
    names = _rater_names(output) | {node: node.GetID() for node in raters if node not in output.sources}
    order = list(dict.fromkeys(names.values()))
    for rater, node in zip(raters, nodes, strict=True):
        color = _RATER_COLORS[order.index(names[rater]) % len(_RATER_COLORS)]
        with _outlining(node, thickness=1, in_3d=False) as display:
            for key in node.GetSegmentation().GetSegmentIDs() if alike else ():
                display.SetSegmentOverrideColor(key, *color)


def rater_colors(output: Output) -> dict[str, Color]:
    """Return the colour of each rater of a case whose outlines have just one."""
    names, colors = _rater_names(output), {node: outline_color(node) for node in output.sources}
    return {names[node]: color for node, color in colors.items() if color}


def _rater_names(output: Output) -> dict[Node, str]:
    """Return the names of a result's inputs, and of those of the other cases of its cohort, or of its basis."""
    cohorts = (each.cases for each in outputs(output.mrml_scene, "cohort"))
    if cases := next((cases for cases in cohorts if output in cases.values()), None):
        return rater_names({name: case.sources for name, case in cases.items()})
    nodes = list(dict.fromkeys([*(output.basis.sources if output.basis else []), *output.sources]))
    return dict(zip(nodes, numbered([node.GetName() for node in nodes]), strict=True))


def outline_color(rater: Node) -> Color | None:
    """Return the colour in which a rater is drawn, if there is just one."""
    node = _outline_of(rater)
    if node is None or (display := node.GetDisplayNode()) is None:
        return None
    colors = {tuple(display.GetSegmentColor(key)) for key in node.GetSegmentation().GetSegmentIDs()}
    return colors.pop() if len(colors) == 1 else None


def _outline_of(node: Node) -> Node | None:
    """Return the segmentation node that draws a rater: the rater's own, or the latest copy of a label map."""
    if is_segmentation(node):
        return node
    others = nodes_of(node.GetScene(), SEGMENTATION_NODE)
    return next((copy for copy in reversed(others) if copy.GetNodeReference(_ORIGINAL) is node), None)


def _copy(output: Output, label_map: Node) -> Node:
    """A view has one label layer, so a label map is outlined from a copy in the result's folder, which is made once."""
    for copy in references(output.record, OUTLINES):
        if copy.GetNodeReference(_ORIGINAL) is label_map:
            return copy
    rater = read_segmentation(label_map)
    outline = replace(rater, name=f"{rater.name} outline", scan=rater.grid.box)
    copy = add_segmentation(output.require_scene(), outline, folder=output.folder)
    copy.SetAttribute(CHECKSUM, checksum(copy))
    copy.SetNodeReferenceID(_ORIGINAL, label_map.GetID())
    output.record.AddNodeReferenceID(OUTLINES, copy.GetID())
    return copy


def _add_surface(node: Node, drawn: Box) -> None:
    if drawn.size > _MAX_FLYING_EDGES_VOXELS and not node.GetSegmentation().ContainsRepresentation(SURFACE):
        # Surface nets are a little rougher and six times quicker, so the surface keeps up with a threshold slider.
        node.GetSegmentation().SetConversionParameter("Conversion method", "1")
        node.GetSegmentation().SetConversionParameter("SurfaceNets smoothing", "1")
    node.CreateClosedSurfaceRepresentation()
    # Slices of a smoothed surface are not the voxels that were counted.
    node.GetDisplayNode().SetPreferredDisplayRepresentationName2D(LABELMAP)


@contextmanager
def _outlining(node: Node, *, thickness: int, in_3d: bool) -> Iterator[Node]:
    """Show a segmentation's outlines, and yield its display node. The views are told of all changes at once."""
    node.CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    with modifying(display):
        display.SetVisibility(True)
        display.SetVisibility2DFill(False)
        display.SetVisibility2DOutline(True)
        display.SetVisibility3D(in_3d)
        display.SetSliceIntersectionThickness(thickness)
        yield display
