"""Binary masks, and the segmentations and volumes that files and nodes both yield.

A mask holds only its bounding box, so that memory follows the structure and not the scan.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..colors import Color
from .geometry import (
    TIE_BREAK,
    Box,
    Grid,
    apply_affine,
    check_size,
    covering_box,
    index_map,
    reframe,
    same_lattice,
    sample,
)


@dataclass(frozen=True, eq=False)
class Mask:
    """Boolean `voxels` that cover `box`, the tightest box around the foreground. An empty mask has an empty box."""

    voxels: NDArray[np.bool_]
    box: Box

    @staticmethod
    def of(array: NDArray, box: Box | None = None) -> Mask:
        """Return the non-zero voxels of an array that covers `box` (by default, that starts at index 0)."""
        tight = bounding_box(array)
        if not tight.size:
            return Mask.empty(array.ndim)
        voxels = array[tight.within(Box.of(array.shape))].astype(bool, order="C")
        return Mask(voxels, tight if box is None else tight.shifted(box.start))

    @staticmethod
    def empty(ndim: int = 3) -> Mask:
        return Mask(np.zeros([0] * ndim, bool), Box.of([0] * ndim))

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.voxels))

    def on(self, frame: Box) -> NDArray[np.bool_]:
        """Return the mask as an array that covers `frame`."""
        return reframe(self.voxels, self.box, frame)

    def __sub__(self, other: Mask) -> Mask:
        return Mask.of(self.voxels & ~other.on(self.box), self.box) if (self.box & other.box).size else self


def union(masks: Sequence[Mask]) -> Mask:
    """Return the voxels that are in any of the masks. Of no masks, that is an empty 3D one."""
    filled = [mask for mask in masks if mask.box.size]
    if len(filled) < 2:
        return (filled or masks or [Mask.empty()])[0]
    box = Box.around(mask.box for mask in filled)
    voxels = np.zeros(box.shape, bool)
    for mask in filled:
        voxels[mask.box.within(box)] |= mask.voxels
    return Mask(voxels, box)


def shared(first: Mask, second: Mask) -> int:
    """Return how many voxels two masks have in common."""
    if not (box := first.box & second.box).size:
        return 0
    return int(np.count_nonzero(first.voxels[box.within(first.box)] & second.voxels[box.within(second.box)]))


def dice(first: Mask, second: Mask | None) -> float:
    """Return the overlap of two masks, which is 0 if either is empty or absent."""
    return 0.0 if second is None else 2 * shared(first, second) / max(first.count + second.count, 1)


def bounding_box(array: NDArray) -> Box:
    """Return the tightest box around the non-zero voxels. Only the first axis needs a pass over all of them."""
    start, stop = [0] * array.ndim, [0] * array.ndim
    for axis in sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])):
        filled = np.flatnonzero(array.any(axis=tuple(other for other in range(array.ndim) if other != axis)))
        if not filled.size:
            return Box.of([0] * array.ndim)
        start[axis], stop[axis] = filled[0], filled[-1] + 1
        array = array[(slice(None),) * axis + (slice(start[axis], stop[axis]),)]
    return Box.between(start, stop)


def resample_mask(mask: Mask, source: Grid, target: Grid) -> Mask:
    """Return a mask in the indices of `target`, by nearest neighbour. It is not cut to the target's extent.

    A part so thin that it falls between the target's voxel centres is kept, in the voxels nearest to it.
    """
    if not mask.box.size:
        return mask
    box = covering_box(source, target, mask.box)
    forward = index_map(source.part(mask.box), target.part(box))
    if same_lattice(source, target):
        steps = np.rint(forward[:3, :3])
        flipped = np.flip(mask.voxels, tuple(np.flatnonzero(steps.sum(axis=0) < 0)))
        return Mask(np.ascontiguousarray(flipped.transpose(np.abs(steps).argmax(axis=1))), box)
    check_size(box.shape, "The resampled mask")
    voxels = sample(mask.voxels.view(np.uint8), np.linalg.inv(forward), box.shape, 0, 0).view(bool)
    # The voxels that have no foreground among their 26 neighbours.
    far = np.pad(~voxels, 1, constant_values=True)
    for axis in range(3):
        along = np.moveaxis(far, axis, 0)
        far = np.moveaxis(along[:-2] & along[1:-1] & along[2:], 0, axis)
    lost = Mask.of(mask.voxels & sample(far.view(np.uint8), forward, mask.box.shape, 0, 0).view(bool))
    for index, layer in enumerate(lost.voxels):
        centres = np.insert(np.argwhere(layer), 0, index, axis=1) + lost.box.start
        landed = np.floor(apply_affine(forward, centres) + 0.5 + TIE_BREAK).astype(int)
        voxels[*landed.clip(0, np.subtract(box.shape, 1)).T] = True
    return Mask.of(voxels, box)


@dataclass(frozen=True, eq=False)
class Segment:
    """A named mask, in the indices of its segmentation's grid."""

    name: str
    mask: Mask
    color: Color | None = None
    terminology: str | None = None
    """Slicer's TerminologyEntry tag."""
    label: int | None = None
    """Its value in a label map. That of a colour is 0xRRGGBB."""
    probability: tuple[NDArray, Box] | None = None
    """The map that a model gave with the mask, and the box that it covers. Elsewhere it is 0."""


@dataclass(frozen=True, eq=False)
class Segmentation:
    """What one file or node holds."""

    name: str
    grid: Grid
    """The stored array."""
    segments: list[Segment]
    scan: Box | None = None
    """The scan's extent in the grid's indices, where a reference geometry gives it."""
    source: str = ""
    """The path or node ID that it came from."""
    notes: list[str] = field(default_factory=list)
    """What the user should know about how it was read."""
    has_geometry: bool = True
    """False for a picture, which has no origin or orientation."""
    planar: bool = False
    """True for a 2D image, as opposed to one slice of a volume."""
    label_names: dict[int, str] = field(default_factory=dict)
    """What a label map's header or description calls each value, whether the map holds it or not."""
    abstained: Mask | None = None
    """Where its rater gave no vote. None until `with_ignore_value` has looked."""

    @property
    def is_tight(self) -> bool:
        """Whether its segments touch every side of the stored array, which is then a crop and not the scan."""
        return self.drawn == self.grid.box

    @cached_property
    def scan_grid(self) -> Grid:
        """The grid of its scan, as far as that is known."""
        return self.grid.part(Box.around([self.grid.box, self.scan or self.grid.box]))

    @cached_property
    def drawn(self) -> Box:
        """The box around all its segments."""
        return Box.around([Mask.empty().box, *(segment.mask.box for segment in self.segments)])


@dataclass(frozen=True, eq=False)
class Volume:
    """An intensity image."""

    name: str
    grid: Grid
    values: NDArray
    source: str = ""
