"""Choosing the smoothness: the search for the least cross-validated criterion."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import solver
from ..progress import Progress, part, parts
from .criterion import Criterion

MAX_WARM_VOXELS = 2**22
"""Up to this size a fold's solve starts from its best map so far. Beyond it, bands around the outlines are cheaper."""
MAX_KEPT_VOXELS, MAX_KEPT_SHARE = 2**19, 1.3
"""All folds' maps together may have so many voxels, or so many times the box's, lest keeping them double the memory."""
FLATTENING = 0.2
"""Log-odds fall as about this power of the smoothness."""
MIN_STIFFNESS = 1e-4
"""The lower bound of lambda / N, in voxel^4, where the map is all but the vote. The upper is the box's side^4."""

# When a coarser lattice will do. These were set on real kidneys, so that the smoothness found there scores within
# 1.5% of the best.
SMALL_VOXELS, CHEAP_VOXELS = 50_000, 15_000
"""A box this small is searched as it is. A lattice of fewer voxels than the second number would save nothing."""
SPACING_ROOTS, SPACING_WIDTHS = 3, 12
"""Otherwise the spacing is doubled, or raised to so many fourth roots of the expected lambda / N, but to no more than
so many widths of the disputed zone."""
MIN_SPREAD = 0.45
"""That will do if the raters' disagreement is at least this many times the blur that it adds..."""
MAX_LOST = 0.5
"""...and the detail that it cannot hold, such as a thin wall, is at most this share of the disagreement..."""
MAX_DOUBLED, MAX_WIDER = 6.5, 4.5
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


class Trial(NamedTuple):
    score: float
    smoothness: float
    fields: NDArray
    """Each fold's map."""


class CoarseSearch:
    """The criterion on as coarse a lattice as still tells the raters apart, which makes the search cheap."""

    trials: list[Trial]
    """The one or two on that lattice with the lowest scores."""

    def __init__(self, full: Criterion) -> None:
        self.full, raters = full, full.total.raters
        volume, self.variance = full.moments()
        self.disagreement = self.variance * raters / (raters - 1)
        width = self.disagreement / area if (area := full.area()) else 0.0
        steps = [step for step, length in zip(full.spacing, full.shape, strict=True) if length > 1] or [full.voxel]
        stiffness = _expected_stiffness(width, len(steps) * volume / area, raters) if width else 0.0
        self.guess = stiffness * (raters - 1)
        cheap = (full.size * math.prod(steps) / CHEAP_VOXELS) ** (1 / len(steps))
        self._use(max(2 * full.voxel, min(SPACING_ROOTS * stiffness**0.25, SPACING_WIDTHS * width, cheap)))

    def score(self, smoothness: float, progress: Progress) -> float:
        level = self.level
        voxels, most = level.total.counts.size, max(MAX_KEPT_VOXELS, MAX_KEPT_SHARE * self.full.total.counts.size)
        warm = voxels <= MAX_WARM_VOXELS and voxels * len(level.folds) <= most
        if not warm and level is self.full:
            return level.score(level.fields(smoothness, None, progress))
        fields = np.array(list(level.fields(smoothness, self._starts(smoothness) if warm else None, progress)))
        score = level.score(fields) * self.full.size / level.size
        trials = sorted([*self.trials, Trial(score, smoothness, fields)], key=lambda trial: trial.score)
        self.trials = trials[: 2 if warm else 1]
        return score

    def _starts(self, smoothness: float) -> NDArray | None:
        """Return the folds' maps as the best trials predict them, if those are near."""
        if not self.trials or abs(math.log(smoothness / self.trials[0].smoothness)) > MAX_BRACKET:
            return None
        first, second = self.trials[0], self.trials[-1]
        scale, other = (np.float32((first.smoothness / each) ** FLATTENING) for each in (smoothness, second.smoothness))
        if abs(scale - 1) < 2 * abs(other - 1):
            return first.fields + (second.fields - first.fields) * ((scale - 1) / (other - 1))
        return first.fields * scale

    def too_coarse(self, best: float) -> bool:
        most = MAX_WIDER if self.spacing > 2 * self.full.voxel else MAX_DOUBLED
        return self.level is not self.full and self.level.voxel > most * (best / self.full.total.raters) ** 0.25

    def refine(self) -> None:
        doubled = 2 * self.full.voxel
        self._use(max(self.spacing / 2, doubled) if self.spacing > doubled else 0)

    def blur(self) -> float:
        """Return what averaging the held-out masks added to a score. It differs little by fold or smoothness."""
        full, level, middle = self.full, self.level, len(self.full.folds) // 2
        if level is full:
            return 0.0
        field = self.trials[0].fields[middle]
        exact = solver.with_refined(field, (len(field), *full.shape), lambda own, at: full.nll(own, middle, at))
        return level.nll(field, middle) * full.size / level.size - sum(exact)

    def _use(self, spacing: float) -> None:
        """Take the lattice with a spacing, or the first finer one that will do. 0 stands for the full one."""
        self.spacing, self.level, self.trials = spacing, self.full, []
        if spacing and self.full.size >= SMALL_VOXELS:
            self.level = self.full.coarser(spacing)
            blurred = self.disagreement < MIN_SPREAD * max(self.level.moments()[1] - self.variance, 1e-12)
            if blurred or self._lost() > MAX_LOST * self.disagreement:
                self.refine()

    def _lost(self) -> float:
        """Return the share of voxels at which the coarse mean mask is wrong by more than a half."""
        votes = self.full.total

        def wrong(mean: NDArray, at: tuple) -> int:
            mean -= votes.changed(itemgetter(at)).mean()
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
