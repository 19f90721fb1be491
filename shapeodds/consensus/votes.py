"""Counting raters voxel by voxel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..inputs import Box, Mask

Rating = Sequence[Mask | None]
"""One rater's mask of each structure, or None for a structure that the rater left out."""


@dataclass(frozen=True, eq=False)
class Votes:
    """The votes of some raters for each structure, stacked on a first axis, and how many of them drew it."""

    counts: NDArray
    drew: NDArray[np.int_]
    raters: int

    @staticmethod
    def of(ratings: Sequence[Rating], box: Box) -> Votes:
        structures = [[mask for mask in masks if mask] for masks in zip(*ratings, strict=True)]
        votes = np.zeros((len(structures), *box.shape), np.min_scalar_type(len(ratings)))
        for own, masks in zip(votes, structures, strict=True):
            add_votes(own, masks, box)
        return Votes(votes, np.array([len(masks) for masks in structures]), len(ratings))

    def mean(self) -> NDArray[np.float32]:
        """Return each structure's mean mask, over the raters who drew it."""
        drew = np.maximum(self.drew, 1).reshape(-1, *[1] * (self.counts.ndim - 1))
        mean = np.divide(self.counts, drew, dtype=np.float32)
        return mean.clip(0, 1, mean)

    def at(self, index: tuple) -> Votes:
        """Return the votes in a part of the box."""
        return Votes(self.counts[index], self.drew, self.raters)

    def __sub__(self, other: Votes) -> Votes:
        return Votes(self.counts - other.counts, self.drew - other.drew, self.raters - other.raters)


def masks_of(ratings: Sequence[Rating]) -> list[Mask]:
    return [mask for rating in ratings for mask in rating if mask]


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
