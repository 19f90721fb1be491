"""Which connected components of the raters' masks are the same thing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import scipy
from numpy.typing import NDArray

from ..inputs import Box, Mask, shared, union
from ..morphology import components

Masks = dict[int, Mask]
"""By the rater's index."""
Components = dict[int, list[Mask]]

MIN_SHARED = 1 / 3
"""A component matches a larger one if this share of it lies in or near that one, as for balls a radius apart."""
NEAR_VOXELS, NEAR_EXTENT = 2, 0.1
"""Near is across a gap of one voxel or, so that thin vessels match without overlap, this share of its own extent."""
MAX_GAP = 0.25
"""A gap may be at most this share of the larger one's extent, or else specks of noise would match each other."""


def match_components(masks: Masks, spacing: NDArray, box: Box, share: float = MIN_SHARED) -> list[Components]:
    """Return the raters' connected components, in groups that are the same thing."""
    pieces = [(rater, piece) for rater, mask in masks.items() for piece in components(mask)]
    sets = DisjointSets(len(pieces))
    for at, other, reach in neighbours([piece for _, piece in pieces], spacing, box):
        if sets.find(at) != sets.find(other) and lies_near(pieces[at][1], pieces[other][1], reach, share):
            sets.join(at, other)
    groups: dict[int, Components] = defaultdict(lambda: defaultdict(list))
    for at, (rater, piece) in enumerate(pieces):
        groups[sets.find(at)][rater].append(piece)
    return list(groups.values())


def joined(group: Components) -> Masks:
    return {rater: union(pieces) for rater, pieces in group.items()}


class DisjointSets:
    """SciPy has these too, in a package that takes longer to load than a nodule to fit."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def find(self, at: int) -> int:
        while self._parents[at] != at:
            self._parents[at] = self._parents[self._parents[at]]
            at = self._parents[at]
        return at

    def join(self, first: int, second: int) -> None:
        self._parents[self.find(first)] = self.find(second)


def neighbours(pieces: Sequence[Mask], spacing: NDArray, box: Box) -> Iterator[tuple[int, int, NDArray]]:
    """Yield each piece's index with that of each no smaller one whose box is near, and what near is along each axis."""
    if not pieces:
        return
    counts, voxel = np.array([piece.count for piece in pieces]), finest(spacing, box)
    starts, stops = np.array([[piece.box.start, piece.box.stop] for piece in pieces]).transpose(1, 0, 2)
    extents = np.linalg.norm((stops - starts - 1) * spacing, axis=1) + voxel
    gaps = np.minimum(NEAR_VOXELS * voxel, MAX_GAP * extents)

    def reach(distance: float) -> NDArray:
        """Neighbouring slices are near, however thick. The allowance keeps rounding in the spacing from deciding."""
        return np.maximum(distance / spacing, distance >= 0.999 * voxel) + 1e-3

    for at, own in enumerate(NEAR_EXTENT * extents):
        most = reach(max(own, NEAR_VOXELS * voxel))
        close = ((starts < stops[at] + most) & (stops > starts[at] - most)).all(axis=1) & (counts >= counts[at])
        yield from (
            (at, other, reach(max(own, gaps[other]))) for other in np.flatnonzero(close).tolist() if other != at
        )


def lies_near(piece: Mask, other: Mask, reach: NDArray, share: float) -> bool:
    """Return whether a `share` of a piece lies within `reach`, in voxels along each axis, of another."""
    needed = share * piece.count
    if shared(piece, other) >= needed:
        return True
    close = piece.box & other.box.grown(reach.astype(int))
    if np.count_nonzero(piece.on(close)) < needed:
        return False
    window = Box.around([close, close.grown(reach.astype(int)) & other.box])
    if not (inside := other.on(window)).any():
        return False
    distances = scipy.ndimage.distance_transform_edt(~inside, 1 / reach)
    return bool(np.count_nonzero(distances[piece.on(window)] <= 1) >= needed)


def finest(spacing: NDArray, box: Box) -> float:
    """Return the finest spacing of any axis that has neighbours."""
    return float(spacing[np.greater(box.shape, 1)].min(initial=spacing.max()))
