"""Nodes as the plain objects of `shapeodds.inputs`, in world coordinates. The nodes are never changed."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import slicer
from numpy.typing import NDArray
from vtkmodules.vtkCommonCore import reference

from ..errors import ShapeOddsError
from ..inputs import (
    Box,
    Grid,
    Mask,
    Segment,
    Segmentation,
    Units,
    Volume,
    bounding_box,
    check_size,
    checked_grid,
    covering_box,
    geometry_string,
    label_segments,
    masks_of,
    resample_mask,
    same_lattice,
    union,
)
from ..progress import Progress, part
from .geometry import (
    has_voxels,
    image_grid,
    moved,
    reference_grid,
    segmentation_in_world,
    volume_grid,
    volume_in_world,
    voxels_of,
    world_matrix,
)
from .mrml import (
    GEOMETRY,
    LABEL,
    LABELMAP,
    NO_VOTE,
    READING,
    SURFACE,
    TERMINOLOGY,
    Node,
    as_list,
    converts_to_labelmap,
    enable_conversions,
    is_segmentation,
    segments_of,
)

_labels_seen: dict[str, tuple[int, list[Segment]]] = {}
"""By node ID, when its voxels last changed and its labels then, without masks."""
_VOXELS_ACROSS = 200
"""Along the longest side of surfaces that come with no grid at all. Slicer's own converter takes about 250."""


def read_segmentations(
    nodes: Iterable[Node],
    *,
    reference: Node | None = None,
    lattice: Grid | None = None,
    progress: Progress | None = None,
) -> list[Segmentation]:
    """Read segmentation nodes and label-map volumes.

    Those with no grid of their own in the world (bare surfaces, warped or empty segments) are put on that of the
    volume node `reference`, on `lattice`, or else on the finest among the others, which spares them a second
    resampling.
    """
    nodes = [_checked(node) for node in as_list(nodes)]
    lattice = read_grid(reference) if reference else lattice
    lattice = lattice and lattice.stored
    grids = [lattice] if lattice else [grid for node in nodes if (grid := _world_grid(node))]
    lattice = min(grids, key=lambda grid: (grid.voxel_volume, grid.to_world.tolist()), default=None)
    lattice = lattice or _default_lattice([node for node in nodes if is_segmentation(node)])
    segmentations = []
    for index, node in enumerate(nodes):
        part(progress)(index / len(nodes), f"Reading {node.GetName()}")
        if is_segmentation(node):
            local = _read_segments(node, lattice)
        else:
            local = Segmentation(node.GetName(), _stored_voxels(node)[0], _read_labels(node))
        placed = segmentation_in_world(local, node, lattice if grids else local.grid)
        segmentations.append(_as_read(placed, node))
    return segmentations


def read_segmentation(node: Node, *, reference: Node | None = None) -> Segmentation:
    """Read one segmentation node or label-map volume."""
    return read_segmentations([node], reference=reference)[0]


def read_prediction(node: Node, lattice: Grid | None = None) -> Segmentation:
    """Read what a model made: a segmentation, a label map, or a scalar volume of probabilities."""
    if (
        not is_segmentation(_checked(node))
        and (values := _stored_voxels(node)[1]).dtype.kind == "f"
        and (values % 1).any()
    ):
        from ..study.predictions import probability_segments  # The panels load this module at start.

        volume = read_volume(node)
        if segments := probability_segments([volume.values]):
            return Segmentation(volume.name, volume.grid, segments, volume.grid.box, volume.source)
    return read_segmentations([node], lattice=lattice)[0]


def read_names(node: Node) -> Segmentation:
    """Return a node's segments with empty masks on no real grid: quick, and enough for `inputs.match`."""
    if is_segmentation(_checked(node)):
        segments = [_segment(segment, Mask.empty()) for segment in segments_of(node.GetSegmentation()).values()]
    else:
        segments = _label_names(node)
    return _as_read(Segmentation(node.GetName(), Grid((1, 1, 1), np.eye(4)), segments), node)


def _as_read(segmentation: Segmentation, node: Node) -> Segmentation:
    """Give a node's segmentation its source, and what is known of the file that ShapeOdds loaded it from."""
    noted, segments = json.loads(node.GetAttribute(READING) or "{}"), segmentation.segments
    abstained = Mask.empty() if noted.get("abstained") else None
    if is_segmentation(node):
        by_id = dict(zip(node.GetSegmentation().GetSegmentIDs(), segments, strict=True))
        segments = [by_id.pop(key) for key in segment_ids(node)]
        abstained = union([each.mask for each in by_id.values()]) if by_id else abstained
    return replace(
        segmentation,
        grid=_with_units(segmentation.grid, node),
        segments=segments,
        source=node.GetID() or "",
        notes=[*noted.get("notes", []), *segmentation.notes],
        has_geometry=noted.get("has_geometry", True) or node.GetParentTransformNode() is not None,
        planar=noted.get("planar", False),
        label_names={int(value): name for value, name in noted.get("label_names", {}).items()},
        abstained=abstained,
    )


def segment_ids(node: Node) -> list[str]:
    """Return the IDs of the segments that a node is read with, which leaves out abstentions. A label map has none."""
    segments = segments_of(node.GetSegmentation()) if is_segmentation(node) else {}
    return [key for key, segment in segments.items() if not tag_of(segment, NO_VOTE)]


def _with_units(grid: Grid, node: Node) -> Grid:
    noted = json.loads(node.GetAttribute(READING) or "{}")
    # A transform, hardened or not, is how the user brings another DICOM frame of reference into this one.
    in_place = noted.get("frame") and same_lattice(grid, Grid(grid.shape, np.array(noted["to_world"])))
    grid = replace(grid, frame=noted["frame"] if in_place and not node.GetParentTransformNode() else "")
    return grid.with_units(Units(tuple(units["scale"]), units["name"])) if (units := noted.get("units")) else grid


def read_volume(node: Node) -> Volume:
    """Read a scalar volume. The values are a copy, so the node may change or go while they are in use."""
    grid, values = _stored_voxels(node)
    volume = volume_in_world(Volume(node.GetName(), grid, values.copy(), node.GetID() or ""), node)
    return replace(volume, grid=_with_units(volume.grid, node))


def read_grid(node: Node) -> Grid:
    """Return the grid of a volume node in the world."""
    grid, matrix = _stored_voxels(node)[0], world_matrix(node)
    return read_volume(node).grid if matrix is None else _with_units(moved(grid, matrix, node.GetName()), node)


def _read_segments(node: Node, lattice: Grid) -> Segmentation:
    """Return a segmentation node in its own coordinates."""
    stored, name, notes = node.GetSegmentation(), node.GetName(), []
    scan, matrix = reference_grid(stored), world_matrix(node)
    fallback = scan or (lattice if matrix is None else moved(lattice, np.linalg.pinv(matrix), name))
    if stored.GetSourceRepresentationName() != LABELMAP and stored.GetNumberOfSegments():
        stored = _rasterised(node, fallback)
        spacing = " x ".join(f"{length:.3g}" for length in fallback.spacing[::-1])
        notes = [f"Surfaces and contours were converted to voxels of {spacing} mm."]
    masks = segment_masks(stored)
    grid = _union_grid([placed[0] for placed in masks.values() if placed] or [fallback], name)
    segments = [
        _segment(stored.GetSegment(key), resample_mask(placed[1], placed[0], grid) if placed else Mask.empty())
        for key, placed in masks.items()
    ]
    return Segmentation(name, grid, segments, covering_box(scan, grid) if scan else None, notes=notes)


def _union_grid(grids: Sequence[Grid], name: str) -> Grid:
    """Return the finest of a node's layers, extended to hold them all."""
    checked = [checked_grid(grid.shape, grid.to_world, name) for grid in grids]
    finest = min(checked, key=lambda grid: grid.voxel_volume)
    grid = finest.part(Box.around(covering_box(grid, finest) for grid in checked))
    return checked_grid(grid.shape, grid.to_world, name)


def _world_grid(node: Node) -> Grid | None:
    """Return a grid that a node's voxels lie on in the world, if there is one, without reading them."""
    if (matrix := world_matrix(node)) is None:
        return None
    if not is_segmentation(node):
        return read_grid(node).stored
    stored = node.GetSegmentation()
    layers = _layers_of(stored) if stored.GetSourceRepresentationName() == LABELMAP else {}
    grid = next(map(image_grid, layers), None) or reference_grid(stored)
    return grid and moved(grid, matrix, node.GetName())


def _checked(node: Node) -> Node:
    if not (hasattr(node, "IsA") and (is_segmentation(node) or node.IsA("vtkMRMLScalarVolumeNode"))):
        raise ShapeOddsError(f"Expected a segmentation or a label map, not {_description(node)}.")
    return node


def _layers_of(segmentation: Any) -> dict[Any, list[str]]:
    """Return each label map that has voxels, with the IDs of the segments that share it."""
    layers = defaultdict(list)
    for key, segment in segments_of(segmentation).items():
        if has_voxels(layer := segment.GetRepresentation(LABELMAP)):
            layers[layer].append(key)
    return layers


def segment_masks(segmentation: Any) -> dict[str, tuple[Grid, Mask] | None]:
    """Return by ID each segment's mask with the grid of its layer, or None where it has no layer.

    Each layer is read in place and once, where Slicer's own calls would copy all of it for every segment.
    """
    masks: dict[str, tuple[Grid, Mask] | None] = dict.fromkeys(segmentation.GetSegmentIDs())
    for layer, keys in _layers_of(segmentation).items():
        labels, grid = voxels_of(layer), image_grid(layer)
        drawn = bounding_box(labels)
        values = [segmentation.GetSegment(key).GetLabelValue() for key in keys]
        found = masks_of(labels[drawn.within(Box.of(labels.shape))], values, drawn) if drawn.size else []
        masks.update({key: (grid, mask) for key, mask in zip(keys, found or [Mask.empty()] * len(keys), strict=True)})
    return masks


def tag_of(segment: Any, name: str) -> str:
    value = reference("")
    return str(value) if segment.GetTag(name, value) else ""


def _segment(segment: Any, mask: Mask) -> Segment:
    """Return a mask with the name, colour and terminology of a vtkSegment."""
    name = segment.GetName() or ""
    value, _, given = tag_of(segment, LABEL).partition(" ")
    label = int(value) if value.isdigit() and given == name else None
    return Segment(name, mask, segment.GetColor(), tag_of(segment, TERMINOLOGY) or None, label)


def _stored_voxels(node: Node) -> tuple[Grid, NDArray]:
    """Return the grid of a volume node before its transform, and a view of its voxels."""
    if not (hasattr(node, "IsA") and node.IsA("vtkMRMLScalarVolumeNode")):
        raise ShapeOddsError(f"Expected a volume node, not {_description(node)}.")
    if not has_voxels(node.GetImageData()):
        raise ShapeOddsError(f"'{node.GetName()}' has no voxels. Load it again, or leave it out.")
    values = voxels_of(node.GetImageData())
    if values.ndim > 3:
        raise ShapeOddsError(
            f"'{node.GetName()}' has {values.shape[3]} values in each voxel, as a colour picture or a time series has. "
            "Make it a scalar volume first (Vector to Scalar Volume)."
        )
    grid = volume_grid(node)
    return checked_grid(grid.shape, grid.to_world, node.GetName()), values


def _description(node: Node) -> str:
    return f"'{node.GetName()}', which is a {node.GetClassName()}" if hasattr(node, "GetScene") else repr(node)


def _read_labels(node: Node) -> list[Segment]:
    return _named(label_segments(_stored_voxels(node)[1], node.GetName()), node)


def _label_names(node: Node) -> list[Segment]:
    """Return the segments without their masks. The voxels are only read again once they have changed."""
    values = _stored_voxels(node)[1]
    changed = node.GetImageData().GetMTime()
    if _labels_seen.get(node.GetID(), (None,))[0] != changed:
        segments = [replace(segment, mask=Mask.empty()) for segment in label_segments(values, node.GetName())]
        _labels_seen[node.GetID()] = changed, segments
    return _named(_labels_seen[node.GetID()][1], node)


def _named(segments: list[Segment], node: Node) -> list[Segment]:
    """Take names from the colour table that Slicer makes when it exports segments, or from one of the user's own."""
    display = node.GetDisplayNode()
    table = display.GetColorNode() if display and node.IsA("vtkMRMLLabelMapVolumeNode") else None
    # The built-in tables, which are singletons, would call every label 1 "tissue".
    if table is None or table.GetSingletonTag() or not table.IsA("vtkMRMLColorTableNode"):
        return segments

    def named(segment: Segment) -> Segment:
        label = segment.label or 0
        if not (0 < label < table.GetNumberOfColors() and table.GetColorDefined(label) and table.GetColorName(label)):
            return segment
        color = table.GetLookupTable().GetTableValue(label)[:3]
        return Segment(table.GetColorName(label), segment.mask, color, table.GetTerminologyAsString(label) or None)

    return [named(segment) for segment in segments]


def _rasterised(node: Node, lattice: Grid) -> Any:
    """Return a copy of a node's vtkSegmentation that has label maps, on `lattice` where they have to be made."""
    enable_conversions()
    copy = slicer.vtkSegmentation()
    copy.DeepCopy(node.GetSegmentation())
    source = copy.GetSourceRepresentationName()
    if not (converts_to_labelmap(source) or copy.ContainsRepresentation(SURFACE)):
        if copy.ContainsRepresentation(LABELMAP):
            return copy
        raise ShapeOddsError(
            f"'{node.GetName()}' holds only {source.lower()}s, which Slicer converts with the SlicerRT extension. "
            "Install SlicerRT, or convert it to a binary labelmap in a Slicer that has it."
        )
    if (block := _bounds_of([node])) is not None:
        check_size(covering_box(block, lattice).shape, f"'{node.GetName()}' as a label map")
    # A label map that the node already has may be on any grid that was once chosen for display.
    copy.RemoveRepresentation(LABELMAP)
    copy.SetConversionParameter(GEOMETRY, geometry_string(lattice, Box.of((1, 1, 1))))
    copy.SetConversionParameter("Oversampling factor", "1")
    copy.SetConversionParameter("Crop to reference image geometry", "0")
    copy.SetConversionParameter("Collapse labelmaps", "0")
    if not copy.CreateRepresentation(LABELMAP):
        raise ShapeOddsError(f"Slicer could not convert '{node.GetName()}' from {source.lower()} to a binary labelmap.")
    return copy


def _bounds_of(nodes: Sequence[Node]) -> Grid | None:
    """Return the bounds of the nodes' source data before any transform, as a grid of one voxel."""
    sources = [
        segment.GetRepresentation(node.GetSegmentation().GetSourceRepresentationName())
        for node in nodes
        for segment in segments_of(node.GetSegmentation()).values()
    ]
    bounds = np.array([source.GetBounds() for source in sources if source and source.GetNumberOfPoints()])
    if not bounds.size:
        return None
    low, high = bounds[:, ::2].min(axis=0), bounds[:, 1::2].max(axis=0)
    to_world = np.diag([*np.maximum(high - low, 1e-6), 1.0])
    to_world[:3, 3] = (low + high) / 2
    return Grid((1, 1, 1), to_world)


def _default_lattice(nodes: Sequence[Node]) -> Grid:
    """Return cubic voxels of a round size that suit the largest of some segmentation nodes."""
    sides = [max(block.spacing) for node in nodes if (block := _bounds_of([node]))]
    spacing = float(f"{max(sides) / _VOXELS_ACROSS:.1g}") if sides else 1.0
    return Grid((1, 1, 1), np.diag([spacing, spacing, spacing, 1.0])[:, [2, 1, 0, 3]])
