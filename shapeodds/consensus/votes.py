"""Counting raters voxel by voxel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..inputs import Box, Mask

NOBODY = 1e-3
"""So few voters are the rounding of a coarser lattice."""


class Drawing(NamedTuple):
    """One rater's mask of a structure, and where that rater gave no vote."""

    mask: Mask
    abstained: Mask | None = None


Rating = Sequence[Drawing | None]
"""One rater's drawing of each structure, or None for a structure that the rater left out."""


@dataclass(frozen=True, eq=False)
class Votes:
    """The votes of some raters for each structure, stacked on a first axis, and how many of them drew it."""

    counts: NDArray
    drew: NDArray[np.int_]
    raters: int
    abstained: NDArray | None = None
    """How many of those who drew it gave no vote at each voxel, if any."""

    @staticmethod
    def of(ratings: Sequence[Rating], box: Box, most: int) -> Votes:
        """Count some ratings in a box, in a type that holds sums of up to `most` raters."""
        structures = [[each for each in drawings if each] for drawings in zip(*ratings, strict=True)]
        dtype, shape = np.min_scalar_type(most), (len(structures), *box.shape)
        counts, abstained = np.zeros(shape, dtype), np.zeros(shape, dtype)
        for row, drawings in enumerate(structures):
            add_votes(counts[row], [each.mask for each in drawings], box)
            add_votes(abstained[row], [each.abstained for each in drawings if each.abstained], box)
        some = any(each.abstained for drawings in structures for each in drawings)
        return Votes(counts, np.array(list(map(len, structures))), len(ratings), abstained if some else None)

    @property
    def voters(self) -> NDArray[np.float32]:
        """How many had a vote, in a shape that broadcasts against `counts`."""
        drew = self.drew.reshape(-1, *[1] * (self.counts.ndim - 1)).astype(np.float32)
        return drew if self.abstained is None else drew - self.abstained

    def mean(self, otherwise: Votes | None = None) -> NDArray[np.float32]:
        """Return each structure's mean mask. Where nobody had a vote it is 0, or the mean of other votes."""
        voters = self.voters
        mean = np.divide(self.counts, np.maximum(voters, NOBODY), dtype=np.float32)
        if otherwise and self.abstained is not None:
            np.copyto(mean, otherwise.mean(), where=voters <= NOBODY)
        return mean.clip(0, 1, mean)

    def changed(self, change: Callable[[NDArray], NDArray]) -> Votes:
        """Return the votes in a part of the box or on another lattice, as `change` makes that of an array."""
        abstained = None if self.abstained is None else change(self.abstained)
        return replace(self, counts=change(self.counts), abstained=abstained)

    def __add__(self, other: Votes) -> Votes:
        return self._combined(other, np.add)

    def __sub__(self, other: Votes) -> Votes:
        return self._combined(other, np.subtract)

    def _combined(self, other: Votes, how: np.ufunc) -> Votes:
        abstained = self.abstained
        if other.abstained is not None:
            abstained = how(0 if abstained is None else abstained, other.abstained)
        return Votes(
            how(self.counts, other.counts), how(self.drew, other.drew), int(how(self.raters, other.raters)), abstained
        )


def masks_of(ratings: Sequence[Rating]) -> list[Mask]:
    return [each.mask for rating in ratings for each in rating if each]


def count_votes(masks: Sequence[Mask], box: Box, most: int | None = None) -> NDArray[np.unsignedinteger]:
    """Return how many masks hold each voxel of `box`. `most` is a bound on that, if one is known."""
    return add_votes(np.zeros(box.shape, np.min_scalar_type(most or len(masks))), masks, box)


def add_votes(votes: NDArray, masks: Sequence[Mask], box: Box) -> NDArray:
    for mask in masks:
        if (shared := mask.box & box).size:
            votes[shared.within(box)] += mask.voxels[shared.within(mask.box)].view(np.uint8)
    return votes


def label_shares(means: NDArray[np.float32]) -> NDArray[np.float32]:
    """Put the background before the structures' mean masks, so that all sum to one."""
    claimed = means.sum(axis=0, keepdims=True)
    return np.concatenate([np.maximum(1 - claimed, 0), means / np.maximum(claimed, 1)])
