"""Images as volume nodes and segmentations as segmentation nodes, and whether a node still holds what was written."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import slicer
from numpy.typing import NDArray
from vtkmodules.vtkCommonDataModel import vtkImageData

from ..colors import overlay_color
from ..inputs import Box, Grid, Mask, Segment, Segmentation, geometry_string, shared
from ..result import Image
from .geometry import copy_into, has_voxels, ijk_to_ras, oriented_image, same_place, volume_grid, voxels_of
from .mrml import GEOMETRY, LABEL, LABELMAP, NO_VOTE, READING, TERMINOLOGY, Node, Scene, nodes_of, one_line, segments_of
from .read import segment_masks, tag_of

_MIN_VISIBLE = 0.02
"""The part of a map's range below which it is transparent, so that the scan shows around it. Chosen by eye."""
_MAX_LOG_ODDS = 6.0
"""Log-odds run to hundreds far from the boundary. At this the probability is already 0.998."""
_MAX_OWN_LAYERS = 8
"""A segment with its own layer is quicker to change, but costs Slicer a pass over the scan when it is first saved."""
_STORED_AS = {"bool": np.uint8, "float16": np.float32, "int64": np.float64, "uint64": np.float64}
_COLORS_OF = "ShapeOdds.Colors"
_COLOR_COUNT = 256
_RAMPS = {
    # Each ramp grows steadily lighter away from zero, so that it reads in grey and to the colour-blind.
    # No map is ever pale: that is left to the outlines.
    "probability": ["14124f", "3b1a85", "76209a", "b52c78", "e8553f"],
    "log-odds": ["3d8fe0", "25508f", "262633", "8f2a35", "e8553f"],
    "scalar": ["1b1a52", "24407f", "1f6a85", "1c8c73", "4aa83c"],
    # Surfaces have no outline over them. These are steps of matplotlib's viridis and of Moreland's cool to warm.
    "surface": ["440154", "3b528b", "21918c", "5ec962", "fde725"],
    "signed": ["3b4cc0", "8db0fe", "dddddd", "f4987a", "b40426"],
}


def add_segments(node: Node, segmentation: Segmentation, tags: dict[str, str] | None = None) -> None:
    """Add segments to an empty node. A layer covers only its segments where the reference geometry gives the scan."""
    if segmentation.scan is not None:
        node.GetSegmentation().SetConversionParameter(
            GEOMETRY, geometry_string(segmentation.grid.stored, segmentation.scan)
        )
    layers: dict[int, tuple[Any, int]] = {}
    for number, members in enumerate(_layer_members([each.mask for each in segmentation.segments])):
        masks = [segmentation.segments[index].mask for index in members]
        whole = [segmentation.grid.box] * (segmentation.scan is None and number == 0)
        layer = _labelmap(segmentation, masks, Box.around([*whole, *(mask.box for mask in masks)]))
        layers |= {index: (layer, value) for value, index in enumerate(members, 1)}
    for index, segment in enumerate(segmentation.segments):
        added = slicer.vtkSegment()
        added.SetName(one_line(segment.name))
        added.SetColor(segment.color or overlay_color(index))
        label = None if segment.label is None else f"{segment.label} {segment.name}"
        for name, value in {TERMINOLOGY: segment.terminology, LABEL: label, **(tags or {})}.items():
            if value:
                added.SetTag(name, value)
        added.AddRepresentation(LABELMAP, layers[index][0])
        added.SetLabelValue(layers[index][1])
        node.GetSegmentation().AddSegment(added, segment_id(index))
    if (abstained := segmentation.abstained) is not None and abstained.count:
        added = slicer.vtkSegment()
        added.SetName("No vote")
        added.SetTag(NO_VOTE, "1")
        added.AddRepresentation(LABELMAP, _labelmap(segmentation, [abstained], abstained.box))
        node.GetSegmentation().AddSegment(added, NO_VOTE)
    _note_reading(node, segmentation.grid, segmentation)
    # Last, or every view would redraw for each segment.
    node.CreateDefaultDisplayNodes()
    if node.GetSegmentation().GetSegment(NO_VOTE):
        node.GetDisplayNode().SetSegmentVisibility(NO_VOTE, False)


def _note_reading(node: Node, grid: Grid, read: Segmentation | None = None) -> None:
    noted: dict[str, Any] = {"units": grid.units and asdict(grid.units), "frame": grid.frame}
    noted["to_world"] = grid.stored.to_world.tolist()
    if read:
        noted |= {name: getattr(read, name) for name in ("notes", "has_geometry", "planar", "label_names")}
        noted["abstained"] = read.abstained is not None
    node.SetAttribute(READING, json.dumps(noted))


def write_segmentation(node: Node, segmentation: Segmentation) -> None:
    segmentation = replace(segmentation, scan=segmentation.scan or segmentation.grid.box)
    if not node.GetSegmentation().GetNumberOfSegments():
        # Without these tags, DICOM SEG export would declare the segments drawn by hand.
        tags = {"DICOM.SegmentAlgorithmType": "SEMIAUTOMATIC", "DICOM.SegmentAlgorithmName": "ShapeOdds"}
        add_segments(node, segmentation, tags)
        return
    # As the Segment Editor does it, which keeps the display and brings a 3D surface up to date.
    masks = segment_masks(node.GetSegmentation())
    for index, segment in enumerate(segmentation.segments):
        key = segment_id(index)
        if not _same_mask(masks[key], segmentation.grid, segment.mask):
            frame = segment.mask.box if segment.mask.count else Box.of((2, 2, 2))  # The least that has a surface.
            labelmap = _labelmap(segmentation, [segment.mask], frame)
            slicer.vtkSlicerSegmentationsModuleLogic.SetBinaryLabelmapToSegment(labelmap, node, key)


def holds_segmentation(node: Node, segmentation: Segmentation) -> bool:
    stored = node.GetSegmentation()
    segments = segments_of(stored)
    expected = {segment_id(index): segment for index, segment in enumerate(segmentation.segments)}
    if list(segments) != list(expected) or stored.GetSourceRepresentationName() != LABELMAP:
        return False
    masks = segment_masks(stored)
    return all(
        _same_labels(segments[key], segment, index) and _same_mask(masks[key], segmentation.grid, segment.mask)
        for index, (key, segment) in enumerate(expected.items())
    )


def segment_id(index: int) -> str:
    # Never the segment's name: the DICOM SEG exporter makes a file name of the ID.
    return f"Segment_{index + 1}"


def _layer_members(masks: Sequence[Mask]) -> list[list[int]]:
    """Return the indices of the masks in each layer. Many share layers, wherever they do not overlap."""
    if len(masks) <= _MAX_OWN_LAYERS:
        return [[index] for index in range(len(masks))]
    layers: list[list[int]] = [[]]
    for index, mask in enumerate(masks):
        free = (each for each in layers if len(each) < 255 and not any(shared(mask, masks[other]) for other in each))
        next(free).append(index)
        layers += [[]] * bool(layers[-1])
    return layers[:-1]


def _labelmap(segmentation: Segmentation, masks: Sequence[Mask], frame: Box) -> Any:
    """Return masks as the values 1, 2, ... of an image in the scan's own indices, as Slicer's tools make them."""
    scan, labels = segmentation.scan or segmentation.grid.box, np.zeros(frame.shape, np.uint8)
    for value, mask in enumerate(masks, 1):
        if mask.count:
            np.copyto(labels[mask.box.within(frame)], value, where=mask.voxels)
    box = frame.shifted(np.negative(scan.start)) if frame.size else frame
    return oriented_image(segmentation.grid.part(scan), box, labels)


def _same_labels(stored: Any, segment: Segment, index: int) -> bool:
    return (
        stored.GetName().strip() == one_line(segment.name).strip()
        and np.allclose(stored.GetColor(), segment.color or overlay_color(index), atol=1e-4)
        and tag_of(stored, TERMINOLOGY) == (segment.terminology or tag_of(slicer.vtkSegment(), TERMINOLOGY))
    )


def _same_mask(stored: tuple[Grid, Mask] | None, grid: Grid, mask: Mask) -> bool:
    if stored is None or not stored[1].count:
        return not mask.count
    stored_grid, stored_mask = stored
    return same_place(stored_grid.part(stored_mask.box), grid.part(mask.box)) and np.array_equal(
        stored_mask.voxels, mask.voxels
    )


def set_voxels(node: Node, values: NDArray, grid: Grid) -> None:
    values = values.astype(_STORED_AS.get(values.dtype.name, values.dtype.name), copy=False)
    node.SetIJKToRASMatrix(ijk_to_ras(grid))
    _note_reading(node, grid)
    node.SetAndObserveImageData(copy_into(vtkImageData(), values, grid.box))


def write_image(node: Node, image: Image) -> None:
    # The display comes first, which spares Slicer the histogram of an automatic window.
    node.CreateDefaultDisplayNodes()
    display = node.GetDisplayNode()
    display.AutoWindowLevelOff()
    low, high = _range(image)
    display.SetWindowLevelMinMax(low, high)
    if image.kind != "anatomy":
        display.SetAndObserveColorNodeID(color_table(node.GetScene(), image.kind).GetID())
        display.SetThreshold(_MIN_VISIBLE * high, float(np.finfo(np.float32).max))
        display.SetApplyThreshold(low == 0)
    if image.unit:
        units = slicer.vtkCodedEntry()
        units.SetValueSchemeMeaning(image.unit, "UCUM", image.unit)
        node.SetVoxelValueUnits(units)
    set_voxels(node, image.values, image.grid.part(image.box))


def holds_image(node: Node, image: Image) -> bool:
    if not has_voxels(node.GetImageData()):
        return not image.box.size
    return same_place(volume_grid(node), image.grid.part(image.box)) and (
        # The first test is far quicker, and only fails wrongly where there is NaN.
        np.array_equal(voxels_of(node.GetImageData()), image.values)
        or np.array_equal(voxels_of(node.GetImageData()), image.values, equal_nan=True)
    )


def _range(image: Image) -> tuple[float, float]:
    if image.kind == "probability":
        return 0.0, 1.0
    if image.kind == "log-odds":
        return -_MAX_LOG_ODDS, _MAX_LOG_ODDS
    finite = np.isfinite(image.values)
    low, high = (float(end(image.values, where=finite, initial=0)) for end in (np.min, np.max))
    return low, high if high > low else low + 1


def color_table(mrml_scene: Scene, kind: str) -> Node:
    """Return the scene's colour table for a kind of image, which all results share."""
    for node in nodes_of(mrml_scene, "vtkMRMLColorTableNode"):
        if node.GetAttribute(_COLORS_OF) == kind:
            return node
    knots = np.array([list(bytes.fromhex(color)) for color in _RAMPS[kind]]) / 255
    ramp = [np.interp(np.linspace(0, 1, _COLOR_COUNT), np.linspace(0, 1, len(knots)), channel) for channel in knots.T]
    node = slicer.vtkMRMLColorTableNode()
    node.SetName(f"ShapeOdds {kind} colors")
    node.SetAttribute(_COLORS_OF, kind)
    node.SetTypeToUser()
    node.SetHideFromEditors(False)  # The Save dialog skips hidden nodes.
    node.SetNumberOfColors(_COLOR_COUNT)
    node.GetLookupTable().SetTableRange(0, _COLOR_COUNT - 1)
    for index, color in enumerate(zip(*ramp, strict=True)):
        node.SetColor(index, str(index), *color, 1.0)
    node.GetLookupTable().SetNanColor(0.5, 0.5, 0.5, 1)
    return mrml_scene.AddNode(node)


def unused_color_tables(mrml_scene: Scene) -> list[Node]:
    used = {display.GetColorNodeID() for display in nodes_of(mrml_scene, "vtkMRMLDisplayNode")}
    tables = nodes_of(mrml_scene, "vtkMRMLColorTableNode")
    return [node for node in tables if node.GetAttribute(_COLORS_OF) and node.GetID() not in used]
