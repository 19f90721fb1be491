"""Connected components, dilation and surfaces. Voxels that share a corner are connected."""

from collections.abc import Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from .inputs import Box, Mask

MIN_RUN_VOXELS, MIN_RUN_LENGTH = 50_000, 40
"""Labelling runs beats labelling voxels in an array of this size, with so many voxels for each run."""


def label(voxels: NDArray[np.bool_]) -> tuple[NDArray, int]:
    """Return the number of each voxel's connected component, and how many there are."""
    if voxels.size >= MIN_RUN_VOXELS:
        padded = np.pad(voxels, 1)
        edges = np.flatnonzero(padded.ravel()[1:] != padded.ravel()[:-1]) + 1
        if 0 < len(edges) * MIN_RUN_LENGTH <= 2 * voxels.size:
            count, numbers = _label_runs(edges[::2], edges[1::2], padded.shape)
            if count == 1:
                return voxels.view(np.uint8), 1
            values = np.zeros(len(edges) + 1, np.int32)
            values[1::2] = numbers + 1
            labels = np.repeat(values, np.diff(edges, prepend=0, append=padded.size)).reshape(padded.shape)
            return labels[(slice(1, -1),) * voxels.ndim], count
    return scipy.ndimage.label(voxels, np.ones([3] * voxels.ndim))


def _label_runs(starts: NDArray, stops: NDArray, shape: tuple[int, ...]) -> tuple[int, NDArray]:
    """Return the count of components and that of each run along the last axis, given as flat indices."""
    strides = np.cumprod(shape[:0:-1])[::-1]
    offsets = (np.argwhere(np.ones([3] * len(strides))) - 1) @ strides
    later = offsets[offsets > 0]
    first = np.searchsorted(stops, starts + later[:, None]).T.ravel()
    counts = np.searchsorted(starts, stops + later[:, None], "right").T.ravel() - first
    ends = np.cumsum(counts)
    touched = np.repeat(first - ends + counts, counts) + np.arange(ends[-1])
    rows = np.append(0, ends[len(later) - 1 :: len(later)])
    graph = np.ones(len(touched)), touched.astype(np.int32), rows.astype(np.int32)
    return scipy.sparse.csgraph.connected_components(scipy.sparse.csr_array(graph, [len(starts)] * 2), directed=False)


def components(mask: Mask) -> list[Mask]:
    labels, count = label(mask.voxels)
    if count < 2:
        return [mask] * count
    found = []
    for number, where in enumerate(scipy.ndimage.find_objects(labels), 1):
        box = Box.between([each.start for each in where], [each.stop for each in where])
        found.append(Mask(labels[where] == number, box.shifted(mask.box.start)))
    return found


def dilated(voxels: NDArray[np.bool_], steps: int = 1, *, corners: bool | Sequence[bool] = True) -> NDArray[np.bool_]:
    """Return the voxels with those so many steps away. A step takes in faces only, or `corners` too.

    Shifting bits is many times faster than SciPy's dilation.
    """
    bits: NDArray = np.packbits(voxels, -1)
    for diagonal in [corners] * steps if isinstance(corners, bool) else corners:
        grown = bits | bits >> 1 | bits << 1
        grown[..., 1:] |= bits[..., :-1] << 7
        grown[..., :-1] |= bits[..., 1:] >> 7
        for axis in range(voxels.ndim - 1):
            source, before = grown.copy() if diagonal else bits, (slice(None),) * axis
            grown[*before, 1:] |= source[*before, :-1]
            grown[*before, :-1] |= source[*before, 1:]
        bits = grown
    return np.unpackbits(bits, -1, voxels.shape[-1]).view(bool)


def rim(voxels: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the voxels of a region that share a face with one outside it, within the array."""
    outer = dilated(~voxels, corners=False)
    outer &= voxels
    return outer


def indices_of(voxels: NDArray[np.bool_]) -> NDArray:
    """Return `np.argwhere(voxels)`, several times faster."""
    return np.column_stack(np.unravel_index(np.flatnonzero(voxels), voxels.shape))


def faces(voxels: NDArray[np.bool_], axis: int) -> int:
    """Return how many faces of a region's surface are normal to an axis."""
    along = np.swapaxes(voxels, 0, axis)
    return 2 * int(np.count_nonzero(voxels) - np.count_nonzero(along[1:] & along[:-1]))


def touch(first: Mask, second: Mask) -> bool:
    around = first.box.grown(1)
    return bool((dilated(first.on(around)) & second.on(around)).any())


def interior(voxels: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the voxels that have both of their neighbours along two axes. A line up to two voxels wide has none."""
    padded, flanks = np.pad(voxels, 1), np.zeros(voxels.shape, np.uint8)
    for axis in range(voxels.ndim):
        before, after = (
            [slice(1, -1)] * axis + [side] + [slice(1, -1)] * (voxels.ndim - axis - 1)
            for side in (slice(-2), slice(2, None))
        )
        flanks += padded[*before] & padded[*after]
    return voxels & (flanks >= 2)


def thin(voxels: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the voxels of a region's lines, as opposed to its body."""
    return voxels & ~dilated(interior(voxels))
