"""Telling whether an input node has changed since a result was made of it, also after saving and reopening."""

import zlib
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from vtkmodules.vtkCommonTransforms import vtkGeneralTransform

from ..inputs import Grid, name_key
from .geometry import has_voxels, volume_grid, voxels_of
from .mrml import LABELMAP, VOLUME_NODE, Node, is_segmentation, segments_of
from .read import segment_masks

_TOLERANCE = 0.01
"""In millimetres: well above the rounding of a saved scene, and well below a voxel of any scan."""
_seen: dict[str, tuple[Hashable, int, NDArray]] = {}
"""By node ID, the `_version` last read, and its `_contents`."""


def fingerprint(node: Node) -> str:
    """Return numbers that change with a node's voxels, its segments' names or its place, but not with its looks."""
    if node.GetID() not in _seen or _seen[node.GetID()][0] != _version(node):
        _seen[node.GetID()] = _version(node), *_contents(node)
    _, checksum, points = _seen[node.GetID()]
    segments = segments_of(node.GetSegmentation()).values() if is_segmentation(node) else []
    checksum = zlib.crc32(" ".join(name_key(each.GetName() or "") for each in segments).encode(), checksum)
    to_world: Any = vtkGeneralTransform()
    if node.GetParentTransformNode():
        node.GetParentTransformNode().GetTransformToWorld(to_world)
    return " ".join([str(checksum), *(f"{x:.4f}" for point in points for x in to_world.TransformPoint(*point))])


def is_same(first: str, second: str) -> bool:
    a, b = (np.array(text.split(), float) for text in (first, second))
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=_TOLERANCE)


def _version(node: Node) -> Hashable:
    """Return what differs whenever a node's own data may have changed. It is quick, and lasts for one session."""
    if is_segmentation(node):
        return tuple(source.GetMTime() if source else 0 for source in _sources(node))
    image = node.GetImageData() if node.IsA(VOLUME_NODE) else None
    return node.GetMTime(), image and image.GetMTime()


def _sources(node: Node) -> list[Node]:
    stored = node.GetSegmentation()
    return [each.GetRepresentation(stored.GetSourceRepresentationName()) for each in segments_of(stored).values()]


def _contents(node: Node) -> tuple[int, NDArray]:
    """Return a checksum of a node's voxels, and points in its own coordinates that fix where they lie."""
    parts: list[tuple[NDArray, NDArray]] = []
    if is_segmentation(node) and node.GetSegmentation().GetSourceRepresentationName() == LABELMAP:
        masks = filter(None, segment_masks(node.GetSegmentation()).values())
        parts = [(mask.voxels, _corners(grid.part(mask.box))) for grid, mask in masks if mask.count]
    elif is_segmentation(node):
        meshes = [each for each in _sources(node) if each and each.GetNumberOfPoints()]
        parts = [(np.array([each.GetNumberOfPoints()]), np.reshape(each.GetBounds(), (3, 2)).T) for each in meshes]
    elif node.IsA(VOLUME_NODE) and has_voxels(node.GetImageData()):
        parts = [(voxels_of(node.GetImageData()), _corners(volume_grid(node)))]
    checksums = [zlib.crc32(np.ascontiguousarray(values).data) for values, _ in parts]
    return zlib.crc32(str(checksums).encode()), np.concatenate([np.zeros((0, 3)), *(points for _, points in parts)])


def _corners(grid: Grid) -> NDArray:
    return grid.world(np.array([(0, 0, 0), grid.shape]))
