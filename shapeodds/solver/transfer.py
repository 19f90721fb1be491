"""Moving fields between lattices of one extent: prolongation onto a finer one, and restriction by its transpose."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..threads import Outcome
from .lattice import Field, Lattice, ThreadPool, reflected

BLOCK_ROWS = 16
"""The matrix that resizes an axis is banded. Dense blocks of so many rows, and at most about twice as many columns,
waste little and run at BLAS's speed."""
PART_VOXELS = 2**20
"""A larger field is resized in parts of about this size, so that no temporary is as large as it is."""

Block = tuple[slice, slice, Field]
"""Some rows of a matrix, the columns that they use, and those entries."""


class Kernel(NamedTuple):
    """An interpolation from the `reach` coarse voxels on each side of a fine one."""

    reach: int
    weights: Callable[[NDArray, float], NDArray]
    """Takes their offsets along a last axis and the fine voxel's width, both in coarse voxels."""
    averages: bool = False
    """Whether restriction is scaled to keep a constant, and so is no longer quite the transpose."""


def _catmull_rom(offsets: NDArray, width: float) -> NDArray:
    t = abs(offsets)
    return np.where(t < 1, (1.5 * t - 2.5) * t * t + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2)


def _windowed_sinc(offsets: NDArray, width: float) -> NDArray:
    """This window of Kaiser's keeps the lower half of the frequencies, and their aliases out, to 1e-4."""
    weights = np.sinc(offsets) * np.i0(7.9 * np.sqrt(1 - (offsets / sinc.reach) ** 2))
    return weights / weights.sum(-1, keepdims=True)


overlap = Kernel(1, lambda offsets, width: np.clip((0.5 + width / 2 - abs(offsets)) / width, 0, 1))
linear = Kernel(1, lambda offsets, width: 1 - abs(offsets))
cubic = Kernel(2, _catmull_rom)
sinc = Kernel(5, _windowed_sinc, averages=True)


@lru_cache(maxsize=512)
def taps(coarse: int, fine: int, kernel: Kernel) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    """Return the coarse voxels around each fine one along an axis, and their weights."""
    position = (np.arange(fine)[:, None] + 0.5) * coarse / fine - 0.5
    around = np.floor(position).astype(np.int32) + np.arange(1 - kernel.reach, 1 + kernel.reach, dtype=np.int32)
    return reflected(around, coarse), kernel.weights(position - around, coarse / fine)


def resize(field: NDArray, shape: tuple[int, ...], kernel: Kernel, pool: ThreadPool, out: Field | None = None) -> Field:
    """Prolong a field of any type onto a finer lattice, or restrict it onto a coarser one."""
    resized = np.empty(shape, np.float32) if out is None else out
    pool.map_shared(lambda part: part.fill(field, resized[part.target]), _parts(field.shape, shape, kernel))
    return resized


def coarser(shape: Sequence[int], spacing: Sequence[float], least: float) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Return the shape and the spacing of the same extent, with no axis finer than about `least`."""
    lattice = Lattice(shape, spacing, ThreadPool()).coarser(least)
    return lattice.shape, lattice.spacing


def coarsen(field: NDArray, shape: tuple[int, ...]) -> Field:
    """Average a field onto a coarser lattice."""
    with ThreadPool() as pool:
        return resize(field, shape, overlap, pool)


def refine(field: NDArray, shape: tuple[int, ...]) -> Field:
    """Interpolate log-odds onto a finer lattice."""
    with ThreadPool() as pool:
        return resize(field, shape, cubic, pool)


def with_refined(maps: NDArray, shape: tuple[int, ...], work: Callable[[Field, tuple], Outcome]) -> list[Outcome]:
    """Return `work(part, index)` for each part of `refine(maps, shape)`, which is never held whole."""
    with ThreadPool() as pool:
        return pool.map_shared(lambda part: work(part.fill(maps), part.target), _parts(maps.shape, shape, cubic))


class _Part(NamedTuple):
    """How to resize a part of a field, by one matrix product an axis."""

    source: tuple
    target: tuple
    products: list[tuple[tuple[int, ...], tuple[int, ...], list[Block]]]
    """The shape after each, the order of the axes for it, and its matrix."""

    def fill(self, field: NDArray, out: Field | None = None) -> Field:
        field = np.asarray(field[self.source], np.float32)
        for product in self.products:
            shape, order, blocks = product
            resized = out if out is not None and product is self.products[-1] else np.empty(shape, np.float32)
            source, target = field.transpose(order), resized.transpose(order)
            for rows, columns, block in blocks:
                np.matmul(block, source[..., columns, :], target[..., rows, :])
            field = resized
        return field


@lru_cache(maxsize=512)
def _parts(source: tuple[int, ...], target: tuple[int, ...], kernel: Kernel) -> list[_Part]:
    """Return the work of resizing, cut along the first axis that changes."""
    first, *others = [axis for axis in range(len(source)) if source[axis] != target[axis]] or [0]
    count = math.ceil(max(math.prod(source), math.prod(target)) / PART_VOXELS)
    axes = [first, *others]
    if math.prod(target) > math.prod(source):
        # The last axis is the slowest to multiply, so its turn comes when the field is smallest.
        axes = axes[::-1] if count == 1 else [first, *others[::-1]]
    matrices = {axis: _blocks(source[axis], target[axis], kernel) for axis in axes}
    blocks, before, parts = matrices[first], (slice(None),) * first, []
    size = math.ceil(len(blocks) / count)
    for start in range(0, len(blocks), size):
        rows, columns, entries = zip(*blocks[start : start + size], strict=True)
        (written, rows), (read, columns) = _spanned(rows), _spanned(columns)
        matrices[first] = list(zip(rows, columns, entries, strict=True))
        shape, products = [*source[:first], read.stop - read.start, *source[first + 1 :]], []
        for axis in axes:
            shape[axis] = matrices[axis][-1][0].stop
            products.append((tuple(shape), _matrix_order(shape, axis), matrices[axis]))
        parts.append(_Part((*before, read), (*before, written), products))
    return parts


def _spanned(slices: Sequence[slice]) -> tuple[slice, tuple[slice, ...]]:
    """Return the slice around some others, and those within it."""
    start, stop = min(each.start for each in slices), max(each.stop for each in slices)
    return slice(start, stop), tuple(slice(each.start - start, each.stop - start) for each in slices)


def _matrix_order(shape: Sequence[int], axis: int) -> tuple[int, ...]:
    """Order the axes as a stack of matrices whose rows run along `axis`. Small matrices keep BLAS on one thread."""
    others = [other for other in range(len(shape)) if other != axis]
    across = max(others, key=lambda other: (min(shape[other], BLOCK_ROWS), other))
    return (*(other for other in others if other != across), axis, across)


@lru_cache(maxsize=512)
def _blocks(source: int, target: int, kernel: Kernel) -> list[Block]:
    """Return the non-zero blocks of the matrix that resizes one axis."""
    coarse, fine = sorted((source, target))
    columns, weights = taps(coarse, fine, kernel)
    rows = np.indices(columns.shape)[0]
    if target < source:
        scale = np.bincount(columns.ravel(), weights.ravel())[columns] if kernel.averages else fine / coarse
        rows, columns, weights = columns, rows, weights / scale
    used = np.flatnonzero(weights)
    used = used[np.argsort(rows.flat[used], kind="stable")]
    rows, columns, weights, blocks = rows.flat[used], columns.flat[used], weights.flat[used], []
    most = min(BLOCK_ROWS, math.ceil(2 * BLOCK_ROWS * target / source))
    for start in range(0, target, most):
        own = slice(*rows.searchsorted([start, start + most]))
        first, height = int(columns[own].min()), min(most, target - start)
        width = int(columns[own].max()) + 1 - first
        block = np.bincount((rows[own] - start) * width + columns[own] - first, weights[own], height * width)
        blocks.append(
            (slice(start, start + height), slice(first, first + width), block.astype(np.float32).reshape(height, -1))
        )
    return blocks
