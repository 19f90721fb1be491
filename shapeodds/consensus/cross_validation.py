"""Choosing the smoothness: it minimises the negative log-likelihood of held-out raters (eq. 11 of Elhabian et al.)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from .. import solver
from ..inputs import Box, Mask
from ..progress import Progress, part, parts
from .votes import Rating, Votes, count_votes, label_shares, masks_of

FOLDS = 5
"""The customary number. Up to so many raters are held out one at a time."""
BATCH_VOXELS = 2**16
"""Folds smaller than this are solved together. Larger ones go one at a time, to bound the memory."""
MIN_STIFFNESS = 1e-4
"""The lower bound of lambda / N, in voxel^4, where the map is all but the vote. The upper is the box's side^4."""

# When a coarser lattice will do. These were set on real kidneys, so that the smoothness found there scores within
# 1.5% of the best.
SMALL_VOXELS = 50_000
"""A lattice this small is searched as it is."""
MIN_SPREAD = 0.45, 1.5
"""A first and a later halving will do if the raters' disagreement is at least this many times the blur they add..."""
MAX_LOST = 0.5
"""...and the detail that it cannot hold, such as a thin wall, is at most this share of the disagreement."""
MIN_COARSE_STIFFNESS = 3e-4
"""An optimum below this, in coarse voxel^4, turns on detail that the coarse lattice lacks."""

# The bracketing of the minimum, in log lambda.
STEP = math.log(4)
MAX_BRACKET = math.log(20)
"""The widest bracket whose parabola is trusted."""
MIN_BRACKET = math.log(2.5)
"""A bound that beats a point this close is the answer."""


@dataclass(frozen=True, eq=False)
class Curve:
    """The held-out negative log-likelihood, in nats a rater, at each smoothness that the search tried."""

    smoothness: NDArray[np.float64]
    score: NDArray[np.float64]
    best: float
    notes: list[str]
    exact: bool
    """False if the scores come from a coarser lattice or from some of the objects: then only their ratios hold."""


def search_smoothness(criteria: Sequence[Criterion], progress: Progress | None, limit: float = math.inf) -> Curve:
    """Minimise the sum of the criteria, up to a `limit` of the smoothness."""
    largest = max(criteria, key=lambda criterion: math.prod(criterion.shape))
    raters, sides = largest.total.raters, np.multiply(largest.shape, largest.spacing)
    low = math.log(raters * MIN_STIFFNESS * largest.voxel**4)
    high = math.log(raters * sides[np.greater(largest.shape, 1)].max(initial=largest.voxel) ** 4)
    high = min(high, max(math.log(limit), low))
    searches = [CoarseSearch(criterion) for criterion in criteria]
    done = 0.0

    def score(position: float) -> float:
        nonlocal done
        # How many values it takes is not known in advance; three to five is usual.
        start, done = done, done + (1 - done) * 0.35
        report = part(progress, start, done)
        steps = parts(
            lambda fraction, _: report(fraction, "Choosing the smoothness"),
            [math.prod(each.shape) for each in criteria],
        )
        return sum(each.score(math.exp(position), step) for each, step in zip(searches, steps, strict=True))

    guess = max(each.guess for each in searches)
    best, scores = minimise(score, math.log(guess) if guess else low, low, high)
    while too_coarse := [each for each in searches if each.too_coarse(math.exp(best))]:
        for each in too_coarse:
            each.refine()
        best, scores = minimise(score, best, low, high)
    blur = sum(each.blur(math.exp(min(scores, key=scores.__getitem__))) for each in searches)
    positions, values = np.transpose(sorted(scores.items()))
    exact = all(len(each.levels) == 1 for each in searches)
    return Curve(np.exp(positions), values - blur, math.exp(best), _bound_notes(best, low, high), exact)


def _bound_notes(best: float, low: float, high: float) -> list[str]:
    if best <= low:
        return ["The smoothness is at its lower bound, so the map is nearly the raters' vote."]
    if best >= high:
        return [
            "The smoothness is at its upper bound: the raters' outlines are far apart for the size of what they drew."
        ]
    return []


def assign_folds(masks: Sequence[Mask]) -> list[list[int]]:
    """Return the indices in each fold. Raters are dealt out by volume, so that their order does not matter."""
    return _fold_indices([[mask] for mask in masks])


def _fold_indices(ratings: Sequence[Rating]) -> list[list[int]]:
    keys: list = [tuple(mask.count if mask else -1 for mask in rating) for rating in ratings]
    if len(set(keys)) < len(keys):
        # Equal volumes are told apart by agreement with the others, which no change of axes alters either.
        box = Box.around(mask.box for mask in masks_of(ratings))
        votes = count_votes(masks_of(ratings), box)
        for index, rating in enumerate(ratings):
            masks = [mask for mask in rating if mask and mask.count]
            agreement = [int(votes[mask.box.within(box)][mask.voxels].sum(dtype=np.int64)) for mask in masks]
            keys[index] = keys[index], agreement, [(mask.box.start, mask.voxels.tobytes()) for mask in masks]
    order = sorted(range(len(ratings)), key=keys.__getitem__)
    return [order[fold::FOLDS] for fold in range(min(FOLDS, len(order)))]


@dataclass(frozen=True, eq=False)
class Criterion:
    folds: list[Votes]
    total: Votes
    spacing: tuple[float, ...]
    exclusive: bool

    @staticmethod
    def on(
        boxes: Sequence[Box], ratings: Sequence[Rating], spacing: Sequence[float], exclusive: bool
    ) -> list[Criterion]:
        folds = [[ratings[index] for index in fold] for fold in _fold_indices(ratings)]
        return [
            Criterion([Votes.of(fold, box) for fold in folds], Votes.of(ratings, box), tuple(spacing), exclusive)
            for box in boxes
        ]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.total.counts.shape[1:]

    @property
    def voxel(self) -> float:
        """The finest spacing of any axis that has neighbours."""
        return min([step for step, length in zip(self.spacing, self.shape, strict=True) if length > 1] or self.spacing)

    def coarser(self) -> Criterion:
        coarse = [solver.coarsen(fold.counts, self.spacing) for fold in self.folds]
        folds = [replace(fold, counts=votes) for fold, (votes, _) in zip(self.folds, coarse, strict=True)]
        total = replace(self.total, counts=np.sum([fold.counts for fold in folds], axis=0))
        return Criterion(folds, total, coarse[0][1], self.exclusive)

    def fields(self, smoothness: float, progress: Progress) -> Iterator[NDArray]:
        """Yield the log-odds that each fold's other raters give, stacked on a first axis even if there is one map."""
        trainings = (self.total - fold for fold in self.folds)
        if not self.exclusive and self.total.counts.size < BATCH_VOXELS:
            means, raters = zip(*((each.mean(), each.raters) for each in trainings), strict=True)
            stiffness = np.repeat(np.divide(smoothness, raters), len(self.total.counts))
            fields = solver.solve_each(
                np.concatenate(means), self.spacing, stiffness, tolerance=None, progress=progress
            )
            yield from fields.reshape(-1, *self.total.counts.shape)
        else:
            for training, step in zip(trainings, parts(progress, [1] * len(self.folds)), strict=True):
                solve = solver.solve_labels if self.exclusive else solver.solve_each
                shares = label_shares(training.mean()) if self.exclusive else training.mean()
                yield solve(shares, self.spacing, smoothness / training.raters, tolerance=None, progress=step)

    def score(self, fields: Iterable[NDArray]) -> float:
        """Return the mean over folds of a held-out rater's negative log-likelihood, in nats."""
        return float(np.mean(list(map(self.nll, fields, self.folds))))

    def nll(self, field: NDArray, fold: Votes) -> float:
        held_out = fold.mean()
        if not self.exclusive:
            return solver.negative_log_likelihood(field, held_out)
        # A structure that the whole fold left out counts as its background.
        kept = np.flatnonzero(fold.drew)
        background = np.logaddexp.reduce(np.delete(field, kept + 1, axis=0), keepdims=True)
        return solver.label_negative_log_likelihood(
            np.concatenate([background, field[kept + 1]]), label_shares(held_out[kept])
        )


class CoarseSearch:
    """The criterion on as coarse a lattice as still tells the raters apart, which makes the search cheap."""

    def __init__(self, full: Criterion) -> None:
        self.full = full
        self.levels, self.guess = _lattices(full)
        self.coarse_fields: dict[float, list[NDArray]] = {}

    def score(self, smoothness: float, progress: Progress) -> float:
        fields = self.levels[-1].fields(smoothness, progress)
        if len(self.levels) == 1:
            return self.full.score(fields)
        self.coarse_fields[smoothness] = list(fields)
        return self._coarse_score(smoothness)

    def too_coarse(self, best: float) -> bool:
        return (
            len(self.levels) > 1 and best / self.full.total.raters < MIN_COARSE_STIFFNESS * self.levels[-1].voxel ** 4
        )

    def refine(self) -> None:
        self.levels.pop()

    def blur(self, smoothness: float) -> float:
        """Return what averaging the held-out masks added to a score. It is about the same at every smoothness."""
        if len(self.levels) == 1:
            return 0.0
        full = self.full

        def refined(field: NDArray, fold: Votes) -> float:
            return sum(solver.with_refined(field, (len(field), *full.shape), lambda own, at: full.nll(own, fold.at(at))))

        scores = map(refined, self.coarse_fields[smoothness], full.folds)
        return self._coarse_score(smoothness) - float(np.mean(list(scores)))

    def _coarse_score(self, smoothness: float) -> float:
        level = self.levels[-1]
        return level.score(self.coarse_fields[smoothness]) * math.prod(self.full.shape) / math.prod(level.shape)


def _lattices(full: Criterion) -> tuple[list[Criterion], float]:
    """Return the criterion on each lattice that will do, finest first, and a guess at lambda."""
    raters = full.total.raters
    variance = _variance(full)
    disagreement = variance * raters / (raters - 1)
    levels = [full]
    while math.prod(levels[-1].shape) > 1:
        coarse = levels[-1].coarser()
        spread = disagreement / max(_variance(coarse) - variance, variance / 100, 1e-12)
        small = math.prod(levels[-1].shape) < SMALL_VOXELS
        if small or spread < MIN_SPREAD[len(levels) > 1] or _lost(coarse, full.total) > MAX_LOST * disagreement:
            # An empirical law, usually right within a factor of five. Only the search's speed depends on it.
            return levels, 0.06 * spread**2.5 * raters * min(1, 5 / raters) ** 1.75 * levels[-1].voxel ** 4
        levels.append(coarse)
    return levels, 0.0


def _variance(criterion: Criterion) -> float:
    """Return the mean of f (1 - f), which both disagreement and blur add to."""

    def summed(counts: NDArray, raters: int) -> float:
        mean = np.divide(counts, max(raters, 1), dtype=np.float32).clip(0, 1)
        return float(np.multiply(mean, 1 - mean, mean).sum())

    structures = zip(criterion.total.counts, criterion.total.drew, strict=True)
    sums = (sum(solver.in_slabs(partial(summed, raters=raters), counts)) for counts, raters in structures)
    return sum(sums) / math.prod(criterion.shape)


def _lost(coarse: Criterion, votes: Votes) -> float:
    """Return the share of voxels at which the coarse mean mask is wrong by more than a half."""

    def wrong(mean: NDArray, at: tuple) -> float:
        return int(np.count_nonzero(abs(mean - votes.at(at).mean()) > 0.5))

    return sum(solver.with_refined(coarse.total.mean(), votes.counts.shape, wrong)) / votes.counts[0].size


def minimise(
    score: Callable[[float], float], guess: float, low: float, high: float
) -> tuple[float, dict[float, float]]:
    """Return the position of the least score within `low` and `high`, and every score that was taken."""
    guess = min(max(guess, low), high)
    scores = {guess: score(guess)}
    while True:
        tried = sorted(scores)
        best = min(tried, key=scores.__getitem__)
        near = tried[max(tried.index(best) - 1, 0) : tried.index(best) + 2]
        if len(near) == 3 and near[2] - near[0] <= MAX_BRACKET:
            return _vertex(near, scores), scores
        # Striding out doubles the range searched, so a poor guess costs little.
        stride = max(STEP, tried[-1] - tried[0] - STEP)
        gap = max((other - best for other in near), key=abs)
        if best == tried[-1] < high:
            probe = min(best + stride, high)
        elif best == tried[0] > low:
            probe = max(best - stride, low)
        elif abs(gap) > MIN_BRACKET:
            probe = best + gap / 2
        else:
            return best, scores
        scores[probe] = score(probe)


def _vertex(positions: list[float], scores: dict[float, float]) -> float:
    """Return the lowest point of the parabola through three scores."""
    middle = positions[1]
    curvature, slope, _ = np.polyfit(np.subtract(positions, middle), [scores[position] for position in positions], 2)
    return middle - float(slope / (2 * curvature)) if curvature > 0 else middle
