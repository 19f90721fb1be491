"""A lattice of the multigrid hierarchy, and its Laplacian.

Borders reflect. Fields are worked on a slab at a time, so that the work stays in the cache and threads can share it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from ..threads import MAX_THREADS, Item, Outcome, cores

Field = NDArray[np.float32]
"""One or more maps on a lattice. They are stacked along `MAPS`, not the first axis, to keep slabs contiguous."""

MAPS = 1
SLAB_VOXELS = 2**18
"""A megabyte of single precision: an operation's few fields fit the cache, and threads seldom wait for the GIL."""

Stencil = tuple[float, list[tuple[int, int, float]]]
"""A Laplacian: the weight of a voxel itself, and an axis, a distance and a weight for each pair of its neighbours."""


class ThreadPool(ThreadPoolExecutor):
    """Threads that share slabs with the calling thread, as NumPy releases the GIL. Their number changes no result.

    `heartbeat` is called before each job that is large enough to share, so a caller can cancel in mid-iteration.
    """

    def __init__(self, heartbeat: Callable[[], object] = tuple, threads: int = MAX_THREADS) -> None:
        self.threads = min(cores(), threads)
        self.heartbeat = heartbeat
        super().__init__(self.threads)

    def map_shared(self, work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
        if len(items) == 1:
            return [work(items[0])]
        self.heartbeat()
        outcomes: dict[int, Outcome] = {}
        # Each thread takes the next item, so one that starts late holds nobody up.
        queue = iter(list(enumerate(items)))

        def drain() -> None:
            for index, item in queue:
                outcomes[index] = work(item)

        futures = [self.submit(drain) for _ in range(self.threads - 1)]
        drain()
        for future in futures:
            if not future.cancel():
                future.result()
        return [outcomes[index] for index in range(len(items))]


class Lattice:
    """The shape of a field and the spacing of its axes. Maps do not touch, so their axis has infinite spacing."""

    def __init__(self, shape: Sequence[int], spacing: Sequence[float], pool: ThreadPool) -> None:
        self.shape, self.spacing, self.pool = tuple(shape), tuple(spacing), pool
        self.coupling = {axis: h**-2 for axis, h in enumerate(spacing) if shape[axis] > 1 and math.isfinite(h)}
        self.stencil: Stencil = -2 * sum(self.coupling.values()), [(axis, 1, c) for axis, c in self.coupling.items()]
        self.max_eigenvalue = (4 * sum(self.coupling.values())) ** 2
        """The largest eigenvalue of L^2."""
        self.grid = (shape[0], *shape[MAPS + 1 :])
        """The shape of one map."""
        self.voxels = math.prod(self.grid)
        self.volume = math.prod(h for h in spacing if math.isfinite(h))
        """Of a voxel."""
        self._strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        rows = math.ceil(shape[0] / math.ceil(math.prod(shape) / SLAB_VOXELS))
        self.slabs = [slice(start, min(start + rows, shape[0])) for start in range(0, shape[0], rows)]

    def each(self, work: Callable[[slice], Outcome]) -> list[Outcome]:
        """Do `work` on every slab, in any order."""
        return self.pool.map_shared(work, self.slabs)

    def zeros(self) -> Field:
        return np.zeros(self.shape, np.float32)

    def coarser(self, least: float | None = None, min_ratio: float = 1) -> Lattice:
        """Return the same extent with no axis finer than about `least`: by default, twice the finest spacing.

        An axis that this would not widen by `min_ratio` stays as it is.
        """
        least = least or 2 / math.sqrt(max(self.coupling.values()))
        axes = zip(self.shape, self.spacing, strict=True)
        shape = [math.ceil(n * h / least - 1e-3) or 1 if h * min_ratio <= least else n for n, h in axes]
        spacing = [h * n / m for h, n, m in zip(self.spacing, self.shape, shape, strict=True)]
        return Lattice(shape, spacing, self.pool)

    def imitating(self, finer: Lattice) -> Stencil:
        """Return a wider stencil, whose Laplacian of a smooth field is that of a finer lattice to the sixth order."""
        pairs = []
        for axis, coupling in self.coupling.items():
            # The finer second difference is a series in this lattice's own: d - second * d^2 + third * d^3.
            ratio = coupling / finer.coupling[axis]
            second, third = (1 - ratio) / 12, (1 - ratio) * (4 - ratio) / 360
            weights = 1 + 4 * second + 15 * third, -second - 6 * third, third
            pairs += [(axis, distance, coupling * weight) for distance, weight in enumerate(weights, 1) if weight]
        return -2 * sum(weight for *_, weight in pairs), pairs

    def gather(self, field: NDArray) -> Field:
        """Return this lattice's part of a field on the whole grid, as a copy."""
        return np.array(field, np.float32, order="C")

    def scatter(self, values: NDArray, field: NDArray) -> NDArray:
        """Write this lattice's part of a field on the whole grid, and return that."""
        field[:] = values
        return field

    def numbers(self, lines: tuple[NDArray, ...], positions: NDArray) -> NDArray:
        """Return where voxels are stored in a map, given their indices along the other axes and along the last."""
        return np.ravel_multi_index((*lines, 0), self.grid).astype(np.int32) + positions

    def neighbours(self, field: Field, slab: slice, axis: int, distance: int = 1) -> Field:
        """Return a slab's sums of two neighbours along an axis. `field` is whole for the first axis, else that slab."""
        length = self.shape[axis]
        if axis == 0:
            total = np.empty((slab.stop - slab.start, *field.shape[1:]), field.dtype)
            start, stop = max(slab.start, distance), min(slab.stop, length - distance)
            if start < stop:
                inner = total[start - slab.start : stop - slab.start]
                np.add(field[start - distance : stop - distance], field[start + distance : stop + distance], inner)
            for own, before, after in _borders(length, distance):
                if slab.start <= own < slab.stop:
                    np.add(field[before], field[after], total[own - slab.start])
            return total
        # One long flat sum is much faster than many short rows. It wraps at the borders, which are then redone.
        stride = self._strides[axis]
        total, flat, shift = np.empty(field.size, field.dtype), field.ravel(), distance * stride
        np.add(flat[: -2 * shift], flat[2 * shift :], total[shift:-shift])
        rows, sums = flat.reshape(-1, length, stride), total.reshape(-1, length, stride)
        for own, before, after in _borders(length, distance):
            np.add(rows[:, before], rows[:, after], sums[:, own])
        return total.reshape(field.shape)

    def laplacian(self, field: Field, slab: slice, out: Field | None = None, stencil: Stencil | None = None) -> Field:
        """Return one slab of L applied to `field`."""
        own, (centre, pairs) = field[slab], stencil or self.stencil
        total = np.multiply(own, centre, out)
        for axis, distance, weight in pairs:
            term = self.neighbours(own if axis else field, slab, axis, distance)
            if weight != 1:
                term *= weight
            total += term
        return total

    def whole_laplacian(self, field: Field, out: Field) -> Field:
        self.each(lambda slab: self.laplacian(field, slab, out[slab]))
        return out

    def dot(self, one: Field, other: Field) -> float:
        return sum(dot(one[slab], other[slab]) for slab in self.slabs)


def dot(one: Field, other: Field) -> float:
    """Return a slab's inner product as a double, so that the sum over slabs loses nothing."""
    return float(np.vdot(one, other))


def reflected(indices: NDArray, length: int) -> NDArray:
    """Return where indices along an axis lead, since its borders reflect."""
    return np.minimum(indices % (2 * length), (-1 - indices) % (2 * length))


@lru_cache(maxsize=512)
def _borders(length: int, distance: int) -> list[list[int]]:
    """Return each index that has a neighbour beyond a border, with its two neighbours."""
    near = np.array(sorted({*range(min(distance, length)), *range(max(length - distance, 0), length)}))
    return reflected(near[:, None] + [0, -distance, distance], length).tolist()


def in_slabs(work: Callable[..., Outcome], *arrays: NDArray) -> list[Outcome]:
    """Return `work` of each slab of some arrays of one shape. Temporaries then stay in the cache."""
    if arrays[0].size <= SLAB_VOXELS:
        return [work(*arrays)]
    if len(arrays[0]) == 1:
        return in_slabs(work, *(array[0] for array in arrays))
    rows = max(SLAB_VOXELS * len(arrays[0]) // arrays[0].size, 1)
    with ThreadPool() as pool:
        starts = range(0, len(arrays[0]), rows)
        return pool.map_shared(lambda start: work(*(array[start : start + rows] for array in arrays)), starts)
