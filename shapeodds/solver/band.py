"""A band: the part of a lattice that lies near the outlines. The next coarser lattice carries the map elsewhere.

The energy is split between them. Towards its edge a band's log-odds are tied to the interpolation of the coarser ones,
which joins the two in value and in slope.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from ..morphology import dilated
from .lattice import MAPS, SLAB_VOXELS, Field, Lattice
from .transfer import Kernel, cubic, overlap, taps

RUN = 8
"""A band is stored as runs of so many voxels along the last axis, which NumPy gathers about as fast as it adds them."""
SEAM = 2
"""The width, in coarser voxels, of the edge where the band is tied."""


class Band(Lattice):
    """Some runs of a whole lattice, in raster order. A field has the shape (runs, maps, `RUN`)."""

    def __init__(self, whole: Lattice, coarser: Lattice, needed: NDArray[np.bool_]) -> None:
        """Cover the voxels of `coarser` that are `needed`, an array on its whole grid."""
        self.pool, self.grid, self.volume = whole.pool, whole.grid, whole.volume
        self.coupling, self.stencil, self.max_eigenvalue = whole.coupling, whole.stencil, whole.max_eigenvalue
        self.covered = grown(needed, SEAM)
        """The coarser voxels whose energy the band takes over."""
        held = runs_over(self.covered, self.grid)
        self.runs = np.nonzero(held)
        count = len(self.runs[0])
        self.shape, self.voxels = (count, whole.shape[MAPS], RUN), count * RUN
        self._numbers = np.full(held.shape, -1, np.int32)
        self._numbers[held] = np.arange(count)
        # Slabs hold whole planes, so that only the neighbours along the first axis lie in another slab.
        starts = np.unique(
            np.searchsorted(self.runs[0], self.runs[0][:: max(SLAB_VOXELS // RUN // self.shape[MAPS], 1)])
        )
        self.slabs = [slice(*ends) for ends in zip(starts.tolist(), [*starts[1:].tolist(), count], strict=True)]
        self._link(np.repeat(starts, np.diff(starts, append=count)))
        self._coarser_shape, self._interpolation = coarser.shape, self._matrices(coarser)
        self._transposes = {kernel: [each.T for each in own] for kernel, own in self._interpolation.items()}
        self.share = self.prolong(coarser.gather(self.covered[:, None]), overlap)
        """How much of each voxel's energy counts here, and not on the coarser lattice."""
        self.free = self.prolong(coarser.gather(needed[:, None]), overlap) > 0.99
        """The voxels that are not tied."""

    def _link(self, slab_starts: NDArray) -> None:
        """Find each run's neighbours. Where there is none, a voxel is its own neighbour, as at a reflecting border."""
        own, numbers = np.arange(self.shape[0]), np.pad(self._numbers, 1, constant_values=-1)
        at = np.ravel_multi_index([index + 1 for index in self.runs], numbers.shape)
        *across, (before, after) = (
            [numbers.ravel()[at + side * stride // numbers.itemsize] for side in (-1, 1)] for stride in numbers.strides
        )
        self._across = {
            axis + (axis > 0): [np.where(side < 0, own, side) - (slab_starts if axis else 0) for side in sides]
            for axis, sides in enumerate(across)
        }
        last = np.minimum(self.grid[-1] - 1 - RUN * self.runs[-1], RUN - 1)
        self._ends = {}
        for slab in self.slabs:
            firsts, lasts = np.flatnonzero(before[slab] < 0), np.flatnonzero(after[slab] < 0)
            self._ends[slab.start] = RUN * firsts, RUN * lasts + last[slab][lasts]

    def neighbours(self, field: Field, slab: slice, axis: int, distance: int = 1) -> Field:
        """Only next neighbours are linked, since a band never has a wider stencil."""
        if axis in self._across:
            before, after = self._across[axis]
            total = field.take(before[slab], 0)
            total += field.take(after[slab], 0)
            return total
        line, (firsts, lasts) = _by_voxel(field), self._ends[slab.start]
        total = np.empty_like(line)
        np.add(line[:-2], line[2:], total[1:-1])
        total[-1] = 0
        total[firsts] = line[firsts] + line[firsts + 1]
        total[lasts] = line[lasts] + line[lasts - 1]
        return _by_map(total, field.shape)

    def numbers(self, lines: tuple[NDArray, ...], positions: NDArray) -> NDArray:
        run, offset = np.divmod(positions, RUN)
        first = np.ravel_multi_index((*lines, 0), self._numbers.shape).astype(np.int32)
        # Only voxels of no weight lie outside the band.
        return np.maximum(self._numbers.ravel().take(first + run), 0) * RUN + offset

    def gather(self, field: NDArray) -> Field:
        gathered = np.zeros((self.shape[0], field.shape[MAPS], RUN), np.float32)
        for runs, where, view in self._pieces(field):
            gathered[runs, :, : view.shape[-1]] = view[where]
        return gathered

    def scatter(self, values: NDArray, field: NDArray) -> NDArray:
        for runs, where, view in self._pieces(field):
            view[where] = values[runs, :, : view.shape[-1]]
        return field

    def _pieces(self, field: NDArray) -> list[tuple[NDArray, tuple, NDArray]]:
        """Return the full runs and those that the border cuts short, and where each lies in a view of a whole field."""
        full = self.grid[-1] // RUN
        views = field[..., : full * RUN].reshape(*field.shape[:-1], full, RUN), field[..., None, full * RUN :]
        pieces = []
        for cut, view in enumerate(views):
            runs = np.flatnonzero((self.runs[-1] == full) == cut)
            first, *others, last = (index[runs] for index in self.runs)
            pieces.append((runs, (first, slice(None), *others, last - cut * full), view))
        return pieces

    def _matrices(self, coarser: Lattice) -> dict[Kernel, list[scipy.sparse.csr_array]]:
        """Return the factors of each interpolation, one an axis. The last acts on voxels, and the others on runs."""
        matrices: dict[Kernel, list] = {cubic: [], overlap: []}

        def add(axis: int, positions: NDArray, columns: NDArray, width: int) -> None:
            for kernel, factors in matrices.items():
                weights = taps(coarser.grid[axis], self.grid[axis], kernel)[1].astype(np.float32)
                weights = np.pad(weights, ((0, RUN), (0, 0))).take(positions, 0).ravel()
                own = columns[..., cubic.reach - kernel.reach : cubic.reach + kernel.reach].ravel()
                rows = np.arange(0, own.size + 1, 2 * kernel.reach, dtype=np.int32)
                factors.append(scipy.sparse.csr_array((weights, own, rows), (len(rows) - 1, width)))

        runs: Any = self.runs
        shape: list[int] = list(self._numbers.shape)
        for axis in range(len(shape) - 1):
            if coarser.grid[axis] != shape[axis]:
                sources = taps(coarser.grid[axis], shape[axis], cubic)[0].take(runs[axis], 0)
                shape[axis] = coarser.grid[axis]
                others: Any = np.ravel_multi_index((*runs[:axis], 0, *runs[axis + 1 :]), shape)
                sources = others[:, None] + sources * math.prod(shape[axis + 1 :])
                used = np.zeros(math.prod(shape), np.bool_)
                used[sources] = True
                numbers = np.cumsum(used, dtype=np.int32) - 1
                add(axis, runs[axis], numbers.take(sources), numbers[-1] + 1)
                runs = np.nonzero(used.reshape(shape))
        positions = RUN * runs[-1][:, None] + np.arange(RUN)
        sources = taps(coarser.grid[-1], self.grid[-1], cubic)[0].take(positions, 0, mode="clip")
        columns = coarser.numbers(tuple(index[:, None, None] for index in runs[:-1]), sources)
        add(-1, positions, columns, coarser.voxels)
        return matrices

    def prolong(self, field: Field, kernel: Kernel = cubic) -> Field:
        """Interpolate a field of the coarser lattice."""
        *across, along = self._interpolation[kernel]
        shape = -1, field.shape[MAPS], RUN
        runs = _by_map(along @ _by_voxel(field), shape).reshape(-1, field.shape[MAPS] * RUN)
        return reduce(lambda runs, matrix: matrix @ runs, across[::-1], runs).reshape(shape)

    def restrict(self, field: Field, kernel: Kernel = cubic) -> Field:
        """Average a field onto the coarser lattice, by the transpose of `prolong`."""
        *across, along = self._transposes[kernel]
        runs = reduce(lambda runs, matrix: matrix @ runs, across, field.reshape(len(field), -1))
        runs = runs.reshape(-1, *field.shape[1:]) * np.float32(self.covered.size / math.prod(self.grid))
        return _by_map(along @ _by_voxel(runs), self._coarser_shape)


def runs_over(covered: NDArray[np.bool_], grid: tuple[int, ...]) -> NDArray[np.bool_]:
    """Return which runs of a finer grid hold, or are next to, a voxel that overlaps a `covered` one."""
    for axis in reversed(range(len(grid))):
        coarse, fine, step = covered.shape[axis], grid[axis], RUN if axis == len(grid) - 1 else 1
        starts = np.arange(0, fine, step)
        first = np.maximum(starts - 1, 0) * coarse // fine
        last = (np.minimum(starts + step + 1, fine) * coarse - 1) // fine
        reached = (covered.take(np.minimum(first + offset, last), axis) for offset in range((last - first).max() + 1))
        covered = reduce(np.logical_or, reached)
    return covered


def grown(voxels: NDArray[np.bool_], steps: int) -> NDArray[np.bool_]:
    """Return the voxels within about so many steps. Every third step takes in the corners, which keeps it round."""
    return dilated(voxels, steps, corners=[step % 3 == 0 for step in range(steps)])


def _by_voxel(field: Field) -> Field:
    """Return a row for each voxel and a column for each map. With one map, nothing is copied."""
    return field.transpose(0, *range(2, field.ndim), MAPS).reshape(-1, field.shape[MAPS])


def _by_map(rows: Field, shape: tuple[int, ...]) -> Field:
    field = rows.reshape(shape[0], *shape[2:], shape[MAPS])
    return np.ascontiguousarray(field.transpose(0, -1, *range(1, len(shape) - 1)))
