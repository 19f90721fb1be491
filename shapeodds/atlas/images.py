"""Images as registration sees them: 2D or 3D arrays in millimetres along their own axes, and filters on them.

A scan's coordinates are its indices times its spacing, without the axes that are one voxel long. So a single slice is a
2D image however it lies, and an affine map is a homogeneous matrix from one scan's coordinates to another's.
"""

from __future__ import annotations

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise, starmap

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ..inputs import Box, Grid, Volume

Banded = list[tuple[slice, slice, NDArray[np.float32]]]
"""A matrix as the rows, the columns and the values of the blocks that hold its band."""
IN_MEMORY_BYTES = 2**28
BLOCK_POINTS, BLOCK_ROWS = 2**14, 12
"""So many points are interpolated, and so many rows of a filter's matrix applied, at a time. Both are for speed."""
THICK = 2.5
"""Slices are thick if they are this many times as far apart as their pixels."""
NOISE_FLOOR = 0.05
"""Of the mean local variance. Contrast below it is not amplified."""


def long_axes(grid: Grid) -> list[int]:
    """Return the array axes that are more than one voxel long."""
    return [axis for axis, length in enumerate(grid.shape) if length > 1]


def directions(grid: Grid) -> NDArray:
    """Return the world direction of each long axis, as the columns of a (3, dimensions) matrix."""
    return (grid.to_world[:3, :3] / grid.spacing)[:, long_axes(grid)]


def homogeneous(matrix: NDArray, translation: ArrayLike = 0) -> NDArray:
    affine = np.eye(len(matrix) + 1)
    affine[:-1, :-1], affine[:-1, -1] = matrix, translation
    return affine


def transformed(affine: NDArray, points: NDArray) -> NDArray:
    """Return points (dimensions, ...) under an affine map."""
    affine, flat = affine.astype(points.dtype), points.reshape(len(points), -1)
    return (affine[:-1, :-1] @ flat + affine[:-1, -1:]).reshape(points.shape)


@dataclass(frozen=True, eq=False)
class Lattice:
    """The points `start` + index * `step`."""

    shape: tuple[int, ...]
    start: NDArray
    step: NDArray

    @staticmethod
    def of(grid: Grid, box: Box | None = None) -> Lattice:
        """Return the voxels of a scan, or those in `box`."""
        axes, box = long_axes(grid), box or grid.box
        step = np.take(grid.spacing, axes)
        return Lattice(tuple(box.shape[axis] for axis in axes), np.take(box.start, axes) * step, step)

    @property
    def extent(self) -> NDArray:
        return self.step * self.shape

    @property
    def corners(self) -> NDArray:
        ends = np.indices([2] * len(self.shape)).reshape(len(self.shape), -1)
        return (self.start - self.step / 2)[:, None] + ends * self.extent[:, None]

    @cached_property
    def points(self) -> NDArray[np.float32]:
        """Of shape (dimensions, *shape)."""
        lines = (start + step * np.arange(n) for start, step, n in zip(self.start, self.step, self.shape, strict=True))
        return np.array(np.broadcast_arrays(*np.ix_(*lines)), np.float32)

    def indices(self, points: NDArray) -> NDArray:
        """Return the fractional indices (dimensions, points) of points (dimensions, ...)."""
        start, scale, _ = self._columns
        return (points.reshape(len(points), -1) - start) * scale

    def clipped(self, points: NDArray) -> NDArray:
        indices = self.indices(points)
        return indices.clip(np.float32(0), self._columns[2], out=indices)

    def covers(self, points: NDArray) -> NDArray[np.bool_]:
        indices = self.indices(points)
        return ((indices >= -0.5) & (indices <= self._columns[2] + 0.5)).all(axis=0).reshape(points.shape[1:])

    @cached_property
    def _columns(self) -> NDArray[np.float32]:
        return np.array([self.start, 1 / self.step, np.subtract(self.shape, 1)], np.float32)[..., None]

    def part(self, box: Box) -> Lattice:
        return Lattice(box.shape, self.start + self.step * box.start, self.step)

    def coarsened(self, step: float) -> Lattice:
        """Return a lattice of the same extent, with the axes that are finer than `step` brought to about that."""
        shape = np.minimum(np.maximum(np.round(self.extent / step + 0.01), 2), self.shape).astype(int)
        return Lattice(tuple(shape.tolist()), self.start + (self.extent / shape - self.step) / 2, self.extent / shape)


def box_around(points: NDArray, grid: Grid) -> Box:
    """Return the voxels of a scan around points (dimensions, points) in its coordinates. They may lie outside it."""
    indices = np.zeros((3, points.shape[1]))
    indices[long_axes(grid)] = Lattice.of(grid).indices(points)
    return Box.between(np.rint(indices.min(axis=1) + 0.01), np.rint(indices.max(axis=1) - 0.01) + 1)


@dataclass(frozen=True, eq=False)
class Raster:
    """Values on a lattice. Any leading axes are channels."""

    values: NDArray
    lattice: Lattice

    @staticmethod
    def of(volume: Volume, box: Box | None = None) -> Raster:
        """Return a scan, or its part in `box`, with standardised intensities."""
        box = box or volume.grid.box
        lattice = Lattice.of(volume.grid, box)
        return Raster(standardised(volume.values, box).reshape(lattice.shape), lattice)

    def at(self, points: NDArray) -> NDArray:
        """Interpolate linearly at points (dimensions, ...). The border goes on outwards, so a scan's edge is no edge.

        Most of registration's time is spent here, and this is four times as fast as `map_coordinates`.
        """
        (flat, strides), listed = self._flat, points.reshape(len(points), -1)
        found = np.empty((*flat.shape[:-1], listed.shape[1]), flat.dtype)

        def along(axis: int, first: NDArray) -> NDArray:
            if axis == len(strides):
                return flat.take(first, axis=-1, mode="clip")
            low, high = along(axis + 1, first), along(axis + 1, first + int(strides[axis]))
            high -= low
            high *= fractions[axis]
            high += low
            return high

        for start in range(0, listed.shape[1], BLOCK_POINTS):
            block = slice(start, start + BLOCK_POINTS)
            fractions = self.lattice.clipped(listed[:, block])
            below = np.floor(fractions)
            fractions -= below
            found[..., block] = along(0, (strides @ below).astype(np.intp))
        return found.reshape(flat.shape[:-1] + points.shape[1:])

    def warped(self, affine: NDArray, lattice: Lattice) -> NDArray:
        """Return the values at the points of a lattice under an affine map, and 0 where there are none."""
        points = transformed(affine, lattice.points)
        return self.at(points) * self.lattice.covers(points)

    def nearest(self, points: NDArray) -> NDArray:
        flat, strides = self._flat
        found = flat.take((strides @ np.rint(self.lattice.clipped(points))).astype(np.intp), axis=-1)
        return found.reshape(flat.shape[:-1] + points.shape[1:])

    @cached_property
    def _flat(self) -> tuple[NDArray, NDArray]:
        shape = self.lattice.shape
        exact = np.float32 if np.prod(shape) < 2**24 else np.float64
        strides = np.array(np.cumprod([1, *shape[:0:-1]])[::-1], exact)
        return self.values.reshape(*self.values.shape[: -len(shape)], -1), strides

    def on(self, lattice: Lattice) -> Raster:
        """Interpolate linearly on another lattice with the same axes, averaging where that is coarser."""
        own = self.lattice
        axes = zip(own.shape, own.step, lattice.shape, lattice.step, lattice.start - own.start, strict=True)
        return Raster(_separable(self.values, [_linear(*axis) for axis in axes]), lattice)

    def coarsened(self, step: float) -> Raster:
        lattice = self.lattice.coarsened(step)
        return self if lattice.shape == self.lattice.shape else self.on(lattice)

    def contrast(self, window: float) -> Raster:
        """Return z-scores in a Gaussian window, in mm. They do not depend on a scan's brightness or its shading."""
        sigmas = window / self.lattice.step
        detail = self.values - blurred(self.values, sigmas)
        variance = blurred(detail * detail, sigmas)
        floor = NOISE_FLOOR * variance.mean(axis=tuple(range(-len(sigmas), 0)), keepdims=True) + np.float32(1e-10)
        return replace(self, values=detail / np.sqrt(variance + floor))


def stack(shape: Sequence[int], dtype: DTypeLike) -> NDArray:
    """Return an array to fill. A large one is a nameless temporary file, of which only the part in use need be read."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.memmap(file, dtype, "w+", shape=tuple(shape))


def standardised(values: NDArray, box: Box) -> NDArray[np.float32]:
    """Return the z-scores in a box, after clipping the few wild voxels that would otherwise set the scale."""
    sample = values.flat[:: values.size // 2**16 | 1].astype(float)
    low, high = np.quantile(sample, [0.005, 0.995])
    if low == high:  # A small object on a blank ground.
        sample = values.astype(float)
        low, high = sample.min(), sample.max()
    low, high = low - (high - low) / 2, high + (high - low) / 2
    sample = np.clip(sample, low, high)
    scores, mean, spread = np.empty(box.shape, np.float32), sample.mean(), sample.std() or 1
    for plane, own in zip(scores, values[box.within(Box.of(values.shape))], strict=True):
        plane[...] = (np.clip(own, low, high) - mean) / spread
    return scores


def blurred(values: NDArray, sigmas: ArrayLike) -> NDArray:
    """Smooth the last axes with a Gaussian, in voxels."""
    widths = np.asarray(sigmas, float).round(2).tolist()
    return _separable(values, [_gaussian(*each) for each in zip(values.shape[-len(widths) :], widths, strict=True)])


def _separable(values: NDArray, matrices: Sequence[Banded]) -> NDArray:
    """Multiply each of the last axes by its matrix. That is several times as fast as SciPy's filters."""
    for axis, blocks in enumerate(matrices, values.ndim - len(matrices)):
        before, length, after = values.shape[:axis], values.shape[axis], values.shape[axis + 1 :]
        lines = values.reshape(-1, length, math.prod(after))
        product = np.empty((len(lines), blocks[-1][0].stop, lines.shape[2]), np.result_type(values, np.float32))
        for rows, columns, block in blocks:
            if after:
                np.matmul(block, lines[:, columns], out=product[:, rows])
            else:
                np.matmul(lines[:, columns, 0], block.T, out=product[:, rows, 0])
        values = product.reshape(*before, -1, *after)
    return values


@lru_cache(256)
def _gaussian(length: int, sigma: float) -> Banded:
    apart = np.subtract.outer(np.arange(length), np.arange(length)) / max(sigma, 0.01)
    return _averaging(np.exp(-(apart**2) / 2) * (abs(apart) < 4))


@lru_cache(256)
def _linear(length: int, step: float, new_length: int, new_step: float, start: float) -> Banded:
    line = step * np.arange(length)
    wanted = np.clip(start + new_step * np.arange(new_length), 0, line[-1])
    return _averaging(np.maximum(1 - abs(wanted[:, None] - line) / max(step, new_step), 0))


def _averaging(weights: NDArray) -> Banded:
    """Return the matrix whose rows average with these weights."""
    matrix, blocks = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32), []
    edges = np.linspace(0, len(matrix), max(len(matrix) // BLOCK_ROWS, 1) + 1).astype(int).tolist()
    for rows in starmap(slice, pairwise(edges)):
        used = np.flatnonzero(matrix[rows].any(axis=0)).tolist()
        columns = slice(used[0], used[-1] + 1)
        blocks.append((rows, columns, matrix[rows, columns].copy()))
    return blocks


def gradient(values: NDArray, lattice: Lattice) -> NDArray:
    """Return the slopes along the last axes, stacked along a new first one."""
    slopes = [
        np.gradient(values, np.float32(step), axis=axis) if values.shape[axis] > 1 else np.zeros_like(values)
        for axis, step in enumerate(lattice.step, -len(lattice.shape))
    ]
    return np.array(slopes)


def correlation(first: NDArray, second: NDArray, weights: NDArray) -> NDArray:
    """Return the weighted correlation of contrast images, which have a mean of zero. `first` may be a stack."""
    first, weights = first.reshape(*first.shape[: -weights.ndim], -1), weights.ravel()
    weighted = weights * second.ravel()
    return first @ weighted / np.sqrt((first * first) @ weights * (second.ravel() @ weighted) + 1e-12)
