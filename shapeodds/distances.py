"""Exact distances from points to their nearest targets, at a cost that follows the points and not the scan."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import scipy
from numpy.typing import NDArray

from .progress import Progress, part
from .threads import MAX_THREADS, cores

QUERY_POINTS = 20_000
"""Distances are found for so many points at a time, so that Cancel acts soon and the work stays in the cache."""
MAX_PAIRS = 2**21
"""Up to so many pairs of a point and a target, trying all is about as quick as a search, and SciPy need not load."""
REACH = 12
"""In voxels of the finest axis: how far the lattice is searched. A k-d tree finds what lies further."""
ROWS = 8
"""So many rows of the lattice are searched before the points that are done are set aside."""


def nearest(
    points: NDArray, targets: NDArray, progress: Progress | None = None, limit: float = math.inf
) -> tuple[NDArray, NDArray]:
    """Return each point's distance from the nearest target, and that target's index. Past `limit` it is infinite."""
    if 0 < len(points) * len(targets) <= MAX_PAIRS:
        centred = targets - targets[0]
        across, squares = -2.0 * centred.T, np.square(centred).sum(axis=1)
        # Small products keep BLAS on one thread.
        chunks = np.array_split(points - targets[0], min(math.ceil(len(points) * len(targets) / 2**16), len(points)))
        indices = np.concatenate([(chunk @ across + squares).argmin(axis=1) for chunk in chunks])
        distances = np.linalg.norm(points - targets[indices], axis=1)
        return np.where(distances < limit, distances, np.inf), np.where(distances < limit, indices, len(targets))
    tree = scipy.spatial.cKDTree(targets, balanced_tree=False, compact_nodes=False)
    distances, indices = np.empty(len(points)), np.empty(len(points), int)
    workers = min(cores(), MAX_THREADS) if len(points) > QUERY_POINTS else 1
    for start in range(0, len(points), QUERY_POINTS):
        part(progress)(0.0, "Measuring distances")
        chunk = slice(start, start + QUERY_POINTS)
        distances[chunk], indices[chunk] = tree.query(points[chunk], distance_upper_bound=limit, workers=workers)
    return distances, indices


def nearest_voxels(
    points: NDArray,
    targets: NDArray,
    spacing: Sequence[float],
    progress: Progress | None = None,
    limit: float = math.inf,
) -> tuple[NDArray, NDArray]:
    """Do what `nearest` does, several times faster, for voxels' indices. The targets must be in the array's order."""
    if len(points) * len(targets) <= MAX_PAIRS:
        return nearest(points * spacing, targets * spacing, progress, limit)
    if (thick := np.ptp(points, axis=0) + np.ptp(targets, axis=0) + abs(points[0] - targets[0]) > 0).sum() == 2:
        # A picture is one slice, and the rows of other slices hold nothing.
        points, targets, spacing = points[:, thick], targets[:, thick], np.compress(thick, spacing).tolist()
    reach = min(REACH * min(spacing), limit)
    distances, indices = _search_lattice(points, targets, tuple(spacing), reach, part(progress))
    if reach < limit and len(far := np.flatnonzero(np.isinf(distances))):
        distances[far], indices[far] = nearest(points[far] * spacing, targets * spacing, progress, limit)
    return distances, indices


def _search_lattice(
    points: NDArray, targets: NDArray, spacing: tuple[float, ...], reach: float, progress: Progress
) -> tuple[NDArray, NDArray]:
    """Return what `nearest` does, up to `reach`.

    Each voxel near a target is marked with the way to the nearest one in its own row. A point then looks at one voxel
    in each row around it, nearest rows first, until no further row can hold a nearer target.
    """
    offsets, lengths, rows, ranks = _neighbourhood(spacing, reach)
    radius = offsets.max(axis=0)
    start = np.array([min(own.min(), other.min()) for own, other in zip(points.T, targets.T, strict=True)]) - radius
    stop = np.array([max(own.max(), other.max()) for own, other in zip(points.T, targets.T, strict=True)]) + radius + 1
    strides = np.append(np.cumprod((stop - start)[:0:-1])[::-1], 1)
    origins, marked = (each @ strides - start @ strides for each in (points, targets))
    # Zeros cost no memory until they are written to.
    ways, steps = np.zeros(math.prod(stop - start), np.uint8), offsets @ strides
    for step in sorted(range(-radius[-1], radius[-1] + 1), key=abs, reverse=True):
        ways[marked - step] = step + radius[-1] + 1

    best, starts = np.full(len(points), len(offsets), ranks.dtype), np.arange(0, ranks.size, ranks.shape[1])
    for first in range(0, len(points), QUERY_POINTS):
        progress(0.0, "Measuring distances")
        left = np.arange(first, min(first + QUERY_POINTS, len(points)))
        for row in range(0, len(rows), ROWS):
            if not len(left := left[best[left] > rows[row]]):
                break
            some = slice(row, row + ROWS)
            found = ways.take(steps[rows[some], None] + origins[left])
            best[left] = np.minimum(best[left], ranks.take(starts[some, None] + found).min(axis=0))
    return np.append(lengths, np.inf)[best], np.searchsorted(marked, origins + np.append(steps, 0)[best])


@lru_cache(maxsize=8)
def _neighbourhood(spacing: tuple[float, ...], reach: float) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return the offsets within `reach` and their lengths, shortest first, and two tables of positions in that order.

    The first has each row's middle offset. The second has, for each row, no offset and then each of its offsets.
    """
    radius = (reach / np.array(spacing)).astype(int)
    offsets = np.argwhere(np.ones(2 * radius + 1)) - radius
    lengths = np.linalg.norm(offsets * spacing, axis=1)
    order = np.argsort(lengths, kind="stable")[: np.count_nonzero(lengths <= reach)]
    ranks: NDArray = np.full(len(offsets), len(order), np.uint16)
    ranks[order] = range(len(order))
    ranks = ranks.reshape(-1, 2 * radius[-1] + 1)
    middles = ranks[:, radius[-1]]
    rows = np.argsort(middles)[: np.count_nonzero(middles < len(order))]
    return offsets[order], lengths[order], middles[rows], np.insert(ranks[rows], 0, len(order), axis=1)
