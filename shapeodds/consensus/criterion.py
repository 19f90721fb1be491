"""How well a smoothness foretells held-out raters: their negative log-likelihood (eq. 11 of Elhabian et al.)."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from .. import solver
from ..inputs import Box, Mask
from ..progress import Progress, parts
from .votes import NOBODY, Drawing, Rating, Votes, count_votes, label_shares, masks_of

FOLDS = 5
"""The customary number. Up to so many raters are held out one at a time."""
BATCH_VOXELS = 2**16
"""Folds smaller than this are solved together. Larger ones go one at a time, to bound the memory."""


def assign_folds(masks: Sequence[Mask]) -> list[list[int]]:
    """Return the indices in each fold. Raters are dealt out by volume, so that their order does not matter."""
    return _fold_indices([[Drawing(mask)] for mask in masks])


def _fold_indices(ratings: Sequence[Rating]) -> list[list[int]]:
    keys: list = [tuple(each.mask.count if each else -1 for each in rating) for rating in ratings]
    if len(set(keys)) < len(keys):
        # Equal volumes are told apart by agreement with the others, which no change of axes alters either.
        box = Box.around(mask.box for mask in masks_of(ratings))
        votes = count_votes(masks_of(ratings), box)
        for index, rating in enumerate(ratings):
            masks = [mask for mask in masks_of([rating]) if mask.count]
            agreement = [int(votes[mask.box.within(box)][mask.voxels].sum(dtype=np.int64)) for mask in masks]
            keys[index] = keys[index], agreement, [(mask.box.start, mask.voxels.tobytes()) for mask in masks]
    order = sorted(range(len(ratings)), key=keys.__getitem__)
    return [order[fold::FOLDS] for fold in range(min(FOLDS, len(order)))]


@dataclass(frozen=True, eq=False)
class Criterion:
    folds: list[Votes]
    spacing: tuple[float, ...]
    exclusive: bool

    @staticmethod
    def on(
        boxes: Sequence[Box], ratings: Sequence[Rating], spacing: Sequence[float], exclusive: bool
    ) -> list[Criterion]:
        folds = [[ratings[index] for index in fold] for fold in _fold_indices(ratings)]
        counted = ([Votes.of(fold, box, len(ratings)) for fold in folds] for box in boxes)
        return [Criterion(own, tuple(spacing), exclusive) for own in counted]

    @cached_property
    def total(self) -> Votes:
        return sum(self.folds[1:], self.folds[0])

    @property
    def shape(self) -> tuple[int, ...]:
        return self.total.counts.shape[1:]

    @property
    def voxel(self) -> float:
        """The finest spacing of any axis that has neighbours."""
        return min([step for step, length in zip(self.spacing, self.shape, strict=True) if length > 1] or self.spacing)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def moments(self) -> NDArray:
        """Return the means over the box of f, the mean mask, and of f (1 - f), which disagreement and blur add to."""

        def summed(counts: NDArray, voters: NDArray) -> list[float]:
            mean = np.divide(counts, voters, dtype=np.float32)
            return [float(mean.sum()), max(float(np.vdot(mean, 1 - mean)), 0)]

        sums = solver.in_slabs(summed, *np.broadcast_arrays(self.total.counts, np.maximum(self.total.voters, NOBODY)))
        return np.sum(sums, axis=0) / self.size

    def area(self) -> float:
        """Return about the area of a rater's voxel faces, over the box's volume."""
        faces = 0.0
        for fold, (axis, step) in product(self.folds, enumerate(self.spacing, 1)):
            before, after = (fold.counts[(slice(None),) * axis + (side,)] for side in (slice(-1), slice(1, None)))
            faces += sum(solver.in_slabs(lambda *pair: np.count_nonzero(np.not_equal(*pair)), before, after)) / step
        return faces / self.total.raters / self.size

    def coarser(self, spacing: float) -> Criterion:
        shape, steps = solver.coarser(self.shape, self.spacing, spacing)
        folds = [fold.changed(partial(solver.coarsen, shape=(len(fold.counts), *shape))) for fold in self.folds]
        return Criterion(folds, steps, self.exclusive)

    def fields(self, smoothness: float, starts: NDArray | None, progress: Progress) -> Iterator[NDArray]:
        """Yield the log-odds that each fold's other raters give, stacked on a first axis even if there is one map."""
        trainings = [self.total - fold for fold in self.folds]
        if not self.exclusive and self.total.counts.size < BATCH_VOXELS:
            means = np.concatenate([each.mean(self.total) for each in trainings])
            stiffness = np.repeat([smoothness / each.raters for each in trainings], len(self.total.counts))
            start = None if starts is None else starts.reshape(means.shape)
            solver.solve_each(means, self.spacing, stiffness, start=start, tolerance=None, progress=progress, out=means)
            yield from means.reshape(-1, *self.total.counts.shape)
            return
        for at, (training, step) in enumerate(zip(trainings, parts(progress, [1] * len(trainings)), strict=True)):
            solve = solver.solve_labels if self.exclusive else solver.solve_each
            shares = label_shares(training.mean(self.total)) if self.exclusive else training.mean(self.total)
            start = None if starts is None else starts[at]
            yield solve(shares, self.spacing, smoothness / training.raters, start=start, tolerance=None, progress=step)

    def score(self, fields: Iterable[NDArray]) -> float:
        """Return the mean over folds of a held-out rater's negative log-likelihood, in nats."""
        return float(np.mean([self.nll(field, fold) for fold, field in enumerate(fields)]))

    def nll(self, field: NDArray, fold: int, at: tuple = ()) -> float:
        """Return a fold's score in a part of the box. A voxel counts if both it and the others had a vote there."""
        held_out, weights = self.folds[fold].changed(itemgetter(at)), None
        kept = np.flatnonzero(held_out.drew)
        if self.total.abstained is not None:
            others = self.total.changed(itemgetter(at)).voters - held_out.voters
            drew = replace(held_out, abstained=None).voters
            weights = held_out.voters / np.maximum(drew, 1) * others.clip(0, 1)
        if not self.exclusive:
            return solver.negative_log_likelihood(field, held_out.mean(), weights)
        # A structure that the whole fold left out counts as its background.
        background = np.logaddexp.reduce(np.delete(field, kept + 1, axis=0), keepdims=True)
        return solver.label_negative_log_likelihood(
            np.concatenate([background, field[kept + 1]]),
            label_shares(held_out.mean()[kept]),
            1 if weights is None else weights[kept].min(axis=0),
        )
