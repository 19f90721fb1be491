"""Choosing the smoothness: it minimises the negative log-likelihood of held-out raters (eq. 11 of Elhabian et al.)."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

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
MAX_WARM_VOXELS = 2**22
"""Up to this size a fold's solve starts from its best map so far. Beyond it, bands around the outlines are cheaper."""
FLATTENING = 0.2
"""Log-odds fall as about this power of the smoothness."""
MIN_STIFFNESS = 1e-4
"""The lower bound of lambda / N, in voxel^4, where the map is all but the vote. The upper is the box's side^4."""

# When a coarser lattice will do. These were set on real kidneys, so that the smoothness found there scores within
# 1.5% of the best.
SMALL_VOXELS = 50_000
"""A lattice this small is searched as it is."""
SPACING, SPACING_WIDTHS = 3, 12
"""Otherwise the spacing is doubled, or raised to so many fourth roots of the expected lambda / N, but to no more than
so many widths of the disputed zone."""
MIN_SPREAD = 0.45
"""That will do if the raters' disagreement is at least this many times the blur that it adds..."""
MAX_LOST = 0.5
"""...and the detail that it cannot hold, such as a thin wall, is at most this share of the disagreement..."""
MAX_SPACINGS = 7.6, 4.5
"""...and a doubled or a wider spacing turns out at most so many fourth roots of the best lambda / N."""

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
    largest = max(criteria, key=lambda criterion: criterion.size)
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
            [each.size for each in criteria],
        )
        return sum(each.score(math.exp(position), step) for each, step in zip(searches, steps, strict=True))

    guess = max(each.guess for each in searches)
    best, scores = minimise(score, math.log(guess) if guess else low, low, high)
    while too_coarse := [each for each in searches if each.too_coarse(math.exp(best))]:
        for each in too_coarse:
            each.refine()
        best, scores = minimise(score, best, low, high)
    blur = sum(each.blur() for each in searches)
    positions, values = np.transpose(sorted(scores.items()))
    exact = all(each.level is each.full for each in searches)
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

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def moments(self) -> NDArray:
        """Return the means over the box of f, the mean mask, and of f (1 - f), which disagreement and blur add to."""

        def summed(counts: NDArray, raters: int) -> list[float]:
            mean = np.divide(counts, max(raters, 1), dtype=np.float32)
            return [float(mean.sum()), max(float(np.vdot(mean, 1 - mean)), 0)]

        structures = zip(self.total.counts, self.total.drew, strict=True)
        sums = [own for counts, drew in structures for own in solver.in_slabs(partial(summed, raters=drew), counts)]
        return np.sum(sums, axis=0) / self.size

    def area(self) -> float:
        """Return about the area of a rater's voxel faces, over the box's volume."""
        faces = 0.0
        for fold, (axis, step) in product(self.folds, enumerate(self.spacing, 1)):
            before, after = (fold.counts[(slice(None),) * axis + (side,)] for side in (slice(-1), slice(1, None)))
            faces += sum(solver.in_slabs(lambda *pair: np.count_nonzero(np.not_equal(*pair)), before, after)) / step
        return faces / self.total.raters / self.size

    def coarser(self, spacing: float) -> Criterion:
        coarse = [solver.coarsen(fold.counts, self.spacing, spacing) for fold in self.folds]
        folds = [replace(fold, counts=votes) for fold, (votes, _) in zip(self.folds, coarse, strict=True)]
        total = replace(self.total, counts=np.sum([fold.counts for fold in folds], axis=0))
        return Criterion(folds, total, coarse[0][1], self.exclusive)

    def fields(self, smoothness: float, starts: NDArray | None, progress: Progress) -> Iterator[NDArray]:
        """Yield the log-odds that each fold's other raters give, stacked on a first axis even if there is one map."""
        trainings = [self.total - fold for fold in self.folds]
        if not self.exclusive and self.total.counts.size < BATCH_VOXELS:
            means = np.concatenate([each.mean() for each in trainings])
            stiffness = np.repeat([smoothness / each.raters for each in trainings], len(self.total.counts))
            start = None if starts is None else starts.reshape(means.shape)
            solver.solve_each(means, self.spacing, stiffness, start=start, tolerance=None, progress=progress, out=means)
            yield from means.reshape(-1, *self.total.counts.shape)
            return
        for at, (training, step) in enumerate(zip(trainings, parts(progress, [1] * len(trainings)), strict=True)):
            solve = solver.solve_labels if self.exclusive else solver.solve_each
            shares = label_shares(training.mean()) if self.exclusive else training.mean()
            start = None if starts is None else starts[at]
            yield solve(shares, self.spacing, smoothness / training.raters, start=start, tolerance=None, progress=step)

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


class Trial(NamedTuple):
    score: float
    smoothness: float
    fields: NDArray
    """Each fold's map."""


class CoarseSearch:
    """The criterion on as coarse a lattice as still tells the raters apart, which makes the search cheap."""

    best: list[Trial]
    """The trials on that lattice with the lowest scores."""

    def __init__(self, full: Criterion) -> None:
        self.full, raters = full, full.total.raters
        volume, self.variance = full.moments()
        self.disagreement = self.variance * raters / (raters - 1)
        width = self.disagreement / area if (area := full.area()) else 0.0
        stiffness = (
            _expected_stiffness(width, np.sum(np.greater(full.shape, 1)) * volume / area, raters) if width else 0
        )
        self.guess = stiffness * (raters - 1)
        self._use(max(2 * full.voxel, min(SPACING * stiffness**0.25, SPACING_WIDTHS * width)))

    def score(self, smoothness: float, progress: Progress) -> float:
        level = self.level
        small = level.total.counts.size <= MAX_WARM_VOXELS
        if not small and level is self.full:
            return level.score(level.fields(smoothness, None, progress))
        fields = np.array(list(level.fields(smoothness, self._starts(smoothness) if small else None, progress)))
        score = level.score(fields) * self.full.size / level.size
        self.best = sorted([*self.best, Trial(score, smoothness, fields)], key=lambda trial: trial.score)[: 1 + small]
        return score

    def _starts(self, smoothness: float) -> NDArray | None:
        """Return the folds' maps as the best trials predict them, if those are near."""
        if not self.best or abs(math.log(smoothness / self.best[0].smoothness)) > MAX_BRACKET:
            return None
        first, second = self.best[0], self.best[-1]
        scale, other = (np.float32((first.smoothness / each) ** FLATTENING) for each in (smoothness, second.smoothness))
        if abs(scale - 1) < 2 * abs(other - 1):
            return first.fields + (second.fields - first.fields) * ((scale - 1) / (other - 1))
        return first.fields * scale

    def too_coarse(self, best: float) -> bool:
        most = MAX_SPACINGS[bool(self.spacing > 2 * self.full.voxel)] * (best / self.full.total.raters) ** 0.25
        return self.level is not self.full and self.level.voxel > most

    def refine(self) -> None:
        halved = 2 * self.full.voxel
        self._use(max(self.spacing / 2, halved) if self.spacing > halved else 0)

    def blur(self) -> float:
        """Return what averaging the held-out masks added to a score. It differs little by fold or smoothness."""
        full, level, middle = self.full, self.level, len(self.full.folds) // 2
        if level is full:
            return 0.0
        field, fold = self.best[0].fields[middle], full.folds[middle]
        exact = solver.with_refined(field, (len(field), *full.shape), lambda own, at: full.nll(own, fold.at(at)))
        return level.nll(field, level.folds[middle]) * full.size / level.size - sum(exact)

    def _use(self, spacing: float) -> None:
        """Take the lattice with a spacing, or the first finer one that will do."""
        self.spacing, self.level, self.best = spacing, self.full, []
        if spacing and self.full.size >= SMALL_VOXELS:
            self.level = self.full.coarser(spacing)
            blurred = self.disagreement < MIN_SPREAD * max(self.level.moments()[1] - self.variance, 1e-12)
            if blurred or self._lost() > MAX_LOST * self.disagreement:
                self.refine()

    def _lost(self) -> float:
        """Return the share of voxels at which the coarse mean mask is wrong by more than a half."""
        votes = self.full.total

        def wrong(mean: NDArray, at: tuple) -> int:
            mean -= votes.at(at).mean()
            return int(np.count_nonzero(abs(mean) > 0.5))

        return sum(solver.with_refined(self.level.total.mean(), votes.counts.shape, wrong)) / self.full.size


def _expected_stiffness(width: float, radius: float, raters: int) -> float:
    """Return the best lambda / N, usually within a factor of two, from the disputed zone's width and the radius.

    The masks bend a map with a moment of width^2, and the prior bends it back with lambda / N * slope / radius, where
    the slope is 1 / width. The factors were fitted on nodules, kidneys, cells and generated shapes.
    """
    radius /= 1 + radius / (600 * width)  # A large outline is curved by its bumps.
    return 2.1 * width**3 * radius * min(1, 4 / raters) ** 1.75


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
