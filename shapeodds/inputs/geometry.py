"""Boxes of voxels, the grids that place them in the patient, and resampling between grids."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from ..errors import ShapeOddsError

MAX_VOXELS = 2**31
"""In one image or grid: 512 x 512 x 8192, or 1290 cubed. More is refused before any memory is allocated."""
KJI = [2, 1, 0, 3]
"""Picks the columns of an IJK-to-RAS matrix in array-axis order, and back."""
POSITION_TOLERANCE = 0.02
"""In voxels: positions this close differ only by the rounding in a header, which may hold just six digits."""
TIE_BREAK = 1e-3
"""In voxels: keeps that rounding from deciding on which side of a voxel's face a point falls."""


@dataclass(frozen=True)
class Box:
    """The indices from `start` up to but not including `stop`, in array-axis order. They may be negative."""

    start: tuple[int, ...]
    stop: tuple[int, ...]

    @staticmethod
    def between(start: ArrayLike, stop: ArrayLike) -> Box:
        """Return the box between two index vectors, empty where `stop` is not past `start`."""
        return Box(tuple(np.asarray(start, int).tolist()), tuple(np.maximum(start, stop).astype(int).tolist()))

    @staticmethod
    def of(shape: Sequence[int]) -> Box:
        """Return the box of a whole array."""
        return Box((0,) * len(shape), tuple(map(int, shape)))

    @staticmethod
    def around(boxes: Iterable[Box]) -> Box:
        """Return the smallest box that holds one or more boxes. Empty ones do not count."""
        boxes = list(boxes)
        filled = [box for box in boxes if box.size] or boxes[:1]
        starts, stops = (
            zip(*(box.start for box in filled), strict=True),
            zip(*(box.stop for box in filled), strict=True),
        )
        return Box(tuple(map(min, starts)), tuple(map(max, stops)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(operator.sub, self.stop, self.start))

    @property
    def size(self) -> int:
        return math.prod(map(operator.sub, self.stop, self.start))

    def __and__(self, other: Box) -> Box:
        start = tuple(map(max, self.start, other.start))
        return Box(start, tuple(map(max, start, map(min, self.stop, other.stop))))

    def grown(self, margin: ArrayLike) -> Box:
        return Box.between(np.subtract(self.start, margin), np.add(self.stop, margin))

    def shifted(self, offset: ArrayLike) -> Box:
        return Box.between(np.add(self.start, offset), np.add(self.stop, offset))

    def within(self, outer: Box) -> tuple[slice, ...]:
        """Return the slices that pick this box out of an array that covers `outer`."""
        return tuple(map(slice, map(operator.sub, self.start, outer.start), map(operator.sub, self.stop, outer.start)))


def reframe(values: NDArray, box: Box, frame: Box, outside: float = 0) -> NDArray:
    """Return a copy of `values`, whose last axes cover `box`, cut or padded with `outside` to cover `frame`."""
    shape = values.shape[: values.ndim - len(box.shape)] + frame.shape
    # Zeros cost no memory until they are written to.
    framed = np.full(shape, outside, values.dtype) if outside else np.zeros(shape, values.dtype)
    shared = box & frame
    if shared.size:
        leading = (slice(None),) * (values.ndim - len(box.shape))
        framed[leading + shared.within(frame)] = values[leading + shared.within(box)]
    return framed


@dataclass(frozen=True, eq=False)
class GeometryConflict:
    """Why other programs place a file elsewhere than Slicer does."""

    cause: str
    """Completes a sentence that starts with the file's name."""
    move: NDArray[np.float64]
    """The 4x4 matrix from Slicer's positions to theirs."""


@dataclass(frozen=True)
class Units:
    """How a grid's lengths relate to the numbers in its file, which Slicer takes for millimetres whatever they are."""

    scale: tuple[float, ...] = (1.0, 1.0, 1.0)
    """The true length of one of the file's units, along each axis of the world."""
    name: str = "mm"
    """Of the true lengths: "mm", or "px" for a picture whose pixels have no known size."""


@dataclass(frozen=True, eq=False)
class Grid:
    """A 3D array's place in the world. A 2D image is a grid of one slice.

    `to_world` is the 4x4 matrix from an index in array-axis order (k, j, i) to RAS millimetres.
    """

    shape: tuple[int, ...]
    to_world: NDArray[np.float64]
    conflict: GeometryConflict | None = None
    units: Units | None = None
    """None for a file that states none, whose numbers count as millimetres."""
    frame: str = ""
    """The UID of its DICOM frame of reference, if it has one. Positions in different frames cannot be compared."""

    @property
    def unit(self) -> str:
        """Of its lengths: "mm" or "px"."""
        return self.units.name if self.units else "mm"

    @property
    def stored(self) -> Grid:
        """The grid in its file's own numbers, which is where Slicer shows that file."""
        scale = self.units.scale if self.units else (1, 1, 1)
        return replace(self, to_world=self.to_world / np.c_[[*scale, 1]], units=None)

    def with_units(self, units: Units | None) -> Grid:
        """Return the grid whose file has this one's numbers, in `units`."""
        scale = units.scale if units else (1, 1, 1)
        return replace(self, to_world=self.stored.to_world * np.c_[[*scale, 1]], units=units)

    @property
    def box(self) -> Box:
        return Box.of(self.shape)

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(np.linalg.norm(self.to_world[:3, :3], axis=0).tolist())

    @property
    def voxel_volume(self) -> float:
        return abs(float(np.linalg.det(self.to_world[:3, :3])))

    def world(self, indices: ArrayLike) -> NDArray[np.float64]:
        """Return the RAS positions of indices of shape (..., 3)."""
        return apply_affine(self.to_world, np.asarray(indices))

    def part(self, box: Box) -> Grid:
        """Return the grid of an array that covers `box`, which may reach outside this grid."""
        to_world = self.to_world.copy()
        to_world[:3, 3] = self.world(box.start)
        return replace(self, shape=box.shape, to_world=to_world)


def checked_grid(shape: Sequence[int], to_world: ArrayLike, name: str) -> Grid:
    """Return a grid, unless it is past the size limit or its voxels have no volume."""
    check_size(shape, name)
    grid = Grid(tuple(int(length) for length in shape), np.array(to_world, float))
    if not np.isfinite(grid.to_world).all() or min(grid.spacing) <= 0:
        raise spacing_error(name)
    if grid.voxel_volume < 1e-3 * np.prod(grid.spacing):
        raise ShapeOddsError(
            f"{name} has axis directions that lie in one plane. Correct its geometry, or save it again."
        )
    return grid


def spacing_error(name: str) -> ShapeOddsError:
    return ShapeOddsError(
        f"{name} has zero or missing spacing, or an undefined origin, so its voxels have no size or place. "
        "Save it again with the geometry of its scan (in Slicer: Volumes, Volume Information)."
    )


def scan_box(grid: Grid, geometry: str) -> Box | None:
    """Return the extent in `grid` of Slicer's "Reference image geometry", or None if that states no extent."""
    try:
        numbers = np.array(geometry.strip().rstrip(";").split(";"), float)
    except ValueError:
        return None
    if len(numbers) != 22 or not np.isfinite(numbers).all():
        return None
    extent = Box.between(numbers[20:15:-2], numbers[21:16:-2] + 1)
    scan = Grid(extent.shape, numbers[:16].reshape(4, 4)[:, KJI])
    return covering_box(scan.part(extent), grid) if extent.size and scan.voxel_volume else None


def geometry_string(grid: Grid, scan: Box | None = None) -> str:
    """Return Slicer's "Reference image geometry" for the box `scan` of a grid (by default, all of it)."""
    grid = grid.part(scan or grid.box)
    extent = [end for length in grid.shape[::-1] for end in (0, length - 1)]
    return "".join(f"{number!r};" for number in [*grid.to_world[:, KJI].ravel().tolist(), *extent])


def index_map(source: Grid, target: Grid) -> NDArray:
    """Return the 4x4 matrix from `source` indices to `target` indices."""
    return np.linalg.solve(target.to_world, source.to_world)


def same_lattice(source: Grid, target: Grid) -> bool:
    """Tell whether the two grids' voxels coincide, whatever their extent, axis order and direction."""
    matrix = index_map(source, target)
    whole = np.rint(matrix)
    steps = np.abs(whole[:3, :3])
    permutes = (steps.sum(axis=0) == 1).all() and (steps.sum(axis=1) == 1).all()
    return bool(permutes and np.abs(apply_affine(matrix - whole, _corners(source.box))).max() < POSITION_TOLERANCE)


def covering_box(source: Grid, target: Grid, box: Box | None = None) -> Box:
    """Return the box of `target` indices whose voxels cover `box` of `source` (by default, all of it)."""
    matrix = index_map(source, target)
    corners = apply_affine(np.rint(matrix) if same_lattice(source, target) else matrix, _corners(box or source.box))
    start = np.floor(corners.min(axis=0) + 0.5 + POSITION_TOLERANCE)
    return Box.between(start, np.maximum(np.ceil(corners.max(axis=0) + 0.5 - POSITION_TOLERANCE), start + 1))


def resample(values: NDArray, source: Grid, target: Grid, *, order: int = 1, outside: float = 0) -> NDArray:
    """Return an array on `source` as one on `target`: nearest neighbour for order 0, linear (in floats) for order 1."""
    if order and values.dtype.kind != "f":
        values = values.astype(np.float32)
    matrix = index_map(target, source)
    if same_lattice(target, source):
        matrix, order = np.rint(matrix), 0
        if np.array_equal(matrix[:3, :3], np.eye(3)):
            return reframe(values, source.box, target.box.shifted(matrix[:3, 3]), outside)
    return sample(values, matrix, target.shape, order, outside)


def sample(values: NDArray, matrix: NDArray, shape: tuple[int, ...], order: int, outside: float) -> NDArray:
    """Sample `values` at `matrix` times each index. The outermost voxels hold their value out to their faces."""

    def transform(array: NDArray, shift: float, **options: object) -> NDArray:
        return scipy.ndimage.affine_transform(array, matrix[:3, :3], matrix[:3, 3] + shift, shape, **options)

    if order:
        sampled = transform(values, 0, order=order, mode="nearest")
        sampled[sample(np.ones(values.shape, np.uint8), matrix, shape, 0, 0) == 0] = outside
        return sampled
    axes = np.abs(matrix[:3, :3]).argmax(axis=0)
    drift = np.abs(matrix[:3, :3]) @ shape - np.bincount(axes, np.abs(matrix[axes, range(3)]) * shape, 3)
    if len(set(axes)) < 3 or drift.max() > TIE_BREAK / 10:
        return transform(values, TIE_BREAK, order=0, mode="grid-constant", cval=outside)
    # Where the grids' axes are parallel, as they mostly are, picking along each in turn is many times as fast.
    sampled = np.pad(values.transpose(axes), 1, constant_values=outside)
    for axis in (2, 1, 0):
        nearest = np.floor(matrix[axes[axis], axis] * np.arange(shape[axis]) + matrix[axes[axis], 3] + 0.5 + TIE_BREAK)
        sampled = sampled.take(nearest.astype(np.intp) + 1, axis, mode="clip")
    return sampled


def _corners(box: Box) -> NDArray[np.float64]:
    return np.array(list(itertools.product(*zip(box.start, box.stop, strict=True)))) - 0.5


def apply_affine(matrix: NDArray, points: NDArray) -> NDArray[np.float64]:
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def shape_text(shape: Sequence[object]) -> str:
    return " x ".join(map(str, shape))


def check_size(shape: Sequence[int], name: str) -> None:
    if math.prod(int(length) for length in shape) > MAX_VOXELS:
        raise ShapeOddsError(
            f"{name} is too large: {shape_text(shape)} voxels, where the limit is {MAX_VOXELS:,}. "
            "Crop it to the structure, or resample it more coarsely."
        )
