"""The segmenter's Dice against the number of atlases: measured on cases left out, and fitted by a power law."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import ShapeOddsError
from ..inputs import dice
from ..progress import Progress
from ..threads import each
from .atlases import spread
from .forecast import LEVEL, Forecast, Model, log_spaced
from .fusion import outlines
from .segmenter import Segmenter
from .store import Arrays
from .template import Pose

MAX_TARGETS = 60
"""Of a larger pilot, only so many cases are targets. All are atlases."""
SIZES, DATABASES, POOL = 9, 3, 40
"""How many sizes are measured, and the most databases that a target gets of each. Only small databases differ much by
luck, so the several of one size come from a pool of this many atlases, each of which costs a registration."""


def measure(segmenter: Segmenter, poses: Mapping[int, Pose], seed: int, progress: Progress) -> Arrays:
    """Segment cases at their `poses` with random databases of the others. Return Dice (structures, targets, sizes)."""
    options, others = segmenter.options, len(segmenter.cases) - 1
    first = options.k if options.fusion == "knn" else 1
    sizes = log_spaced(first, others, SIZES)
    pool = min(others, POOL)
    counts = np.minimum(-(-pool // sizes), DATABASES)

    def left_out(case: int, step: Progress) -> NDArray:
        order = np.random.default_rng([seed, case]).permutation([other for other in segmenter.cases if other != case])
        # Each size's databases hold the smaller ones, so that their luck is shared along the curve.
        starts = [np.r_[np.roll(order[:pool], -n * pool // DATABASES), order[pool:]].tolist() for n in range(DATABASES)]
        databases = [start[:size] for size, count in zip(sizes, counts, strict=True) for start in starts[:count]]
        votes, scores = segmenter.votes(segmenter.database.read(case), poses[case], databases, step), []
        for row in range(len(databases)):
            masks = outlines([(probability[row], box) for probability, box in votes], segmenter.database.layers)
            scores.append([dice(*pair) for pair in zip(masks, segmenter.atlases.masks[case], strict=True)])
        return np.add.reduceat(scores, counts.cumsum() - counts).T / counts

    targets = spread(list(poses), MAX_TARGETS)
    scores = each(left_out, targets, progress, "Segmenting each case with the others")
    return {"sizes": sizes, "targets": np.array(targets), "dice": np.stack(scores, axis=1)}


class _Shortfall(Forecast):
    """The model of `Forecast` for 1 - Dice, which for a hard outline is half its error."""

    @property
    def _widening(self) -> float:
        """A case is an atlas too, one of about ten that count."""
        return 1.1

    @property
    def _drift(self) -> float:
        """The spread of log D that the law's being approximate adds. It is about that of the k-nearest curve."""
        return 0.3

    def _fit(self, sizes: NDArray, errors: NDArray) -> Model:
        """The curve is moved to pass through the last measurement, or more atlases could seem to do worse."""
        model = super()._fit(sizes, errors)
        return model._replace(delta=np.maximum(model.delta + errors[..., -1] - model.at(sizes[-1]), 0))

    def _drawn_at(self, size: NDArray) -> NDArray:
        """The sizes that were measured span the whole fit, so only larger ones depend on the law."""
        return np.where((size > self.sizes[-1])[..., None], self.draws.at(size), self._bootstrap[0].at(size))


@dataclass(frozen=True, eq=False, repr=False)
class DiceForecast:
    """The mean Dice of the segmenter on new scans, against the number of atlases M: 1 - delta - beta M^(-4 / D).

    Attributes
    ----------
    sizes : array
        The numbers of atlases that were measured.
    scores : array of shape (targets, sizes)
        Each case's Dice when it was left out.
    seed : int
        For the intervals.
    """

    sizes: NDArray[np.int_]
    scores: NDArray
    seed: int = 0

    def __repr__(self) -> str:
        return f"<DiceForecast: {self.sizes[-1]} atlases give {self.dice[-1]:.3f}>"

    @cached_property
    def shortfall(self) -> Forecast:
        """The fit of 1 - Dice, with its `parameters`."""
        return _Shortfall(int(self.sizes[0]), self.sizes, 1 - self.scores, np.ones(len(self.scores)), self.seed)

    @property
    def dice(self) -> NDArray:
        """The measured mean Dice at each of `sizes`."""
        return self.scores.mean(axis=0)

    def predict(self, size: ArrayLike) -> Any:
        """Return the fitted Dice for `size` atlases: a number, or an array for an array."""
        return 1 - self.shortfall.predict(size)

    def interval(self, size: ArrayLike, level: float = LEVEL) -> tuple[Any, Any]:
        """Return the low and high ends of the interval for the Dice at `size`. An infinite size gives the ceiling's."""
        low, high = self.shortfall.interval(size, level)
        return np.maximum(1 - high, 0), 1 - low

    def atlases_needed(self, dice: float | Sequence[float], level: float = LEVEL) -> Any:
        """Return how many atlases give a mean Dice: `Needed(count, low, high)`, "unreachable" or "cannot tell"."""
        if np.asarray(dice).dtype.kind not in "iuf" or not np.all(np.greater(dice, 0) & np.less_equal(dice, 1)):
            raise ShapeOddsError(f"The target Dice must be a number between 0 and 1, not {dice!r}.")
        return self.shortfall.atlases_needed(1 - np.asarray(dice)[()], level)
