"""Awate et al.'s model of the error, MSE(M) = delta + beta (k / M)^(4 / D): its fit, forecasts and intervals."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import ShapeOddsError

DIMENSIONS = np.geomspace(0.5, 100, 400)
"""The values of D that are tried. For each, the best delta and beta have a closed form."""
FIT_SIZES = 10
LEVEL = 0.9
DRAWS = 1000
MAX_ATLASES = 100_000
"""No count past this is given: it would say more about the model than about the data."""


class Model(NamedTuple):
    """One curve, or an array of them."""

    k: int
    delta: NDArray
    beta: NDArray
    dimension: NDArray

    @property
    def has_dimension(self) -> NDArray:
        """Where D is a result of the fit, and not a limit of its search or that of a flat curve."""
        inside = (self.dimension > DIMENSIONS[0]) & (self.dimension < DIMENSIONS[-1])
        return inside & (self.beta > 1e-9) & (self.delta > 0)

    def at(self, size: ArrayLike) -> NDArray:
        """Return the errors, of shape (*size's, *the curves')."""
        return self.delta + self.beta * np.power.outer(self.k / np.asarray(size, float), 4 / self.dimension)

    def with_scaled_dimension(self, factor: NDArray, size: int) -> Model:
        """Multiply D by `factor`, as far as delta >= 0 allows, and keep the value and the slope at `size`."""
        error = self.at(size)
        excess = error - self.delta
        factor = np.minimum(factor, np.divide(error, excess, out=np.ones_like(error), where=excess > 0))
        dimension = np.clip(self.dimension * factor, DIMENSIONS[0], DIMENSIONS[-1])
        excess = excess * dimension / self.dimension
        return Model(self.k, np.maximum(error - excess, 0), excess * (size / self.k) ** (4 / dimension), dimension)


def fit(k: int, sizes: NDArray, errors: NDArray, dimensions: NDArray = DIMENSIONS) -> Model:
    """Fit curves (..., sizes) by least squares, with delta >= 0, beta >= 0 and D among `dimensions`."""
    shapes = (k / sizes) ** (4 / dimensions[:, None])
    level = shapes.mean(axis=1)
    spread = shapes.var(axis=1)
    mean = errors.mean(axis=-1, keepdims=True)
    covariance = (errors - mean) @ (shapes.T - level) / len(sizes)
    # The best beta; or, where that would take delta below zero, the best one for a delta of zero.
    beta = np.maximum(covariance / spread, 0)
    beta = np.where(beta * level > mean, (covariance + mean * level) / (spread + level**2), beta)
    delta = np.maximum(mean - beta * level, 0)
    best = np.argmin(beta * (beta * spread - 2 * covariance) + (delta + beta * level - mean) ** 2, axis=-1)
    delta, beta = (np.take_along_axis(values, best[..., None], -1)[..., 0] for values in (delta, beta))
    return Model(k, delta, beta, dimensions[best])


def fitted_columns(k: int, sizes: NDArray) -> NDArray:
    """Return the positions in the rising `sizes` that the fit uses.

    The model is an expansion for M much larger than k, and a fit from M = k overestimates the error of large databases.
    So it starts at 2.5 k, or at 70% of a smaller pilot. Both were tuned on random pilots of the Decathlon's hippocampi.
    """
    start = min(np.searchsorted(sizes, max(k, min(2.5 * k, 0.7 * sizes[-1]))), len(sizes) - 3)
    wanted = np.geomspace(sizes[start], sizes[-1], FIT_SIZES)
    chosen = np.unique(np.abs(np.log(sizes / wanted[:, None])).argmin(axis=1))
    return chosen if len(chosen) >= 3 else np.arange(start, len(sizes))


def log_spaced(first: int, last: int, count: int) -> NDArray:
    """Return up to `count` database sizes."""
    return np.unique(np.geomspace(first, last, count).round().astype(int))


class Parameter(NamedTuple):
    """A fitted value, its interval, and whether that is narrow enough for the value to mean anything."""

    value: float
    low: float
    high: float
    determined: bool

    @staticmethod
    def of(value: ArrayLike, draws: NDArray, *, scale: float = 0.0, fitted: bool = True) -> Parameter:
        """Determined means known within a factor of 1.5 either way, or with `scale`, within a sixth of that."""
        low, high = interval_of(draws, LEVEL)
        narrow = high - low <= scale / 3 if scale else 0 < high <= 1.5**2 * low
        return Parameter(float(np.asarray(value)), float(low), float(high), bool(narrow and fitted))


def interval_of(draws: NDArray, level: float) -> NDArray:
    if not 0 < level < 1:
        raise ShapeOddsError(f"The level of an interval must be between 0 and 1, such as 0.9, not {level}.")
    return np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=-1)


class Needed(NamedTuple):
    """A number of atlases, and its interval."""

    count: int  # type: ignore[assignment]
    low: int
    high: int


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """The error of the estimator with `k` neighbours, as measured on a pilot and as fitted.

    Errors are summed squared errors of the label, over the structure's mean volume.
    """

    k: int
    sizes: NDArray[np.int_]
    """The database sizes that were measured, rising from k to one less than the pilot's."""
    errors: NDArray
    """The summed squared error of each case as the target, of shape (cases, sizes)."""
    volumes: NDArray
    """Each case's voxel count."""
    seed: int = 0

    def __repr__(self) -> str:
        return f"<{type(self).__name__} for k = {self.k}: {self.sizes[-1]} atlases give {self.mse[-1]:.3g}>"

    @cached_property
    def mse(self) -> NDArray:
        """The measured error at each of `sizes`."""
        return self.errors.sum(axis=0) / self.volumes.sum()

    @property
    def delta(self) -> float:
        """The floor: the lowest error for this k."""
        return float(self.model.delta)

    @property
    def beta(self) -> float:
        return float(self.model.beta)

    @property
    def dimension(self) -> float:
        return float(self.model.dimension)

    def predict(self, size: ArrayLike) -> Any:
        """Return the fitted error for a database of `size` atlases: a number, or an array for an array."""
        return self.model.at(self._checked(size))[()]

    def interval(self, size: ArrayLike, level: float = LEVEL) -> tuple[Any, Any]:
        """Return the low and high ends of the interval for the error at `size`. An infinite size gives the floor's."""
        size = self._checked(size)
        # Below the sizes that the fit uses, its first interval is scaled to span both the fit and the measurement.
        anchor = np.maximum(size, self._first_fitted)
        centre, ends = self.model.at(anchor), interval_of(self._drawn_at(anchor), level)
        low, high = np.divide(ends, centre, out=np.ones_like(ends), where=centre > 0)
        both = self.model.at(size), self._expected(size)
        return (np.minimum(*both) * np.minimum(low, 1))[()], (np.maximum(*both) * np.maximum(high, 1))[()]

    def atlases_needed(self, mse: Any, level: float = LEVEL) -> Any:
        """Return how many atlases bring the error down to `mse`, or a list of answers for several errors.

        Returns
        -------
        Needed, "unreachable" or "cannot tell"
            The count with its interval; "unreachable" if `mse` is below the whole interval of the floor; and
            "cannot tell" if the interval of the count has no upper end.
        """
        if np.ndim(mse):
            return [self.atlases_needed(each, level) for each in mse]
        if np.asarray(mse).dtype.kind not in "iuf" or not 0 <= mse < np.inf:
            raise ShapeOddsError(f"The target error must be a number from 0 up, not {mse!r}.")
        if mse < self.interval(np.inf, level)[0]:
            return "unreachable"
        count, low, high = self.crossings(mse, level)
        return "cannot tell" if count is None or low is None or high is None else Needed(count, low, high)

    def crossings(self, mse: float, level: float = LEVEL) -> tuple[int | None, int | None, int | None]:
        """Return the sizes at which the curve and the two ends of its interval reach `mse`, or None for never."""

        def first(curve: Callable[[int], Any]) -> int | None:
            size = bisect_left(range(MAX_ATLASES + 1), True, lo=self.k, key=lambda size: curve(size) <= mse)
            return size if size <= MAX_ATLASES else None

        return (
            first(self._expected),
            first(lambda size: self.interval(size, level)[0]),
            first(lambda size: self.interval(size, level)[1]),
        )

    @property
    def parameters(self) -> dict[str, Parameter]:
        """The fitted parameters by name, each with its 90% interval and whether the pilot determines it."""
        model, draws = self.model, self.draws
        falls = interval_of(draws.beta, LEVEL)[0] > 1e-9
        return {
            "delta": Parameter.of(model.delta, draws.delta, scale=self.mse[-1] or 1),
            "beta": Parameter.of(model.beta, draws.beta),
            "D": Parameter.of(model.dimension, draws.dimension, fitted=bool(falls and model.has_dimension)),
        }

    @cached_property
    def model(self) -> Model:
        used = fitted_columns(self.k, self.sizes)
        return self._fit(self.sizes[used], self.mse[used])

    def _fit(self, sizes: NDArray, errors: NDArray) -> Model:
        return fit(self.k, sizes, errors)

    @cached_property
    def draws(self) -> Model:
        """The curves that other pilots might have given: a bootstrap over the targets, widened for what it misses."""
        curves, noise = self._bootstrap
        return curves.with_scaled_dimension(np.exp(self._drift * noise), self.sizes[-1])

    def _drawn_at(self, size: NDArray) -> NDArray:
        return self.draws.at(size)

    @cached_property
    def _bootstrap(self) -> tuple[Model, NDArray]:
        """The fits to resampled targets, and a standard normal number for each."""
        random, cases, used = np.random.default_rng(self.seed), len(self.volumes), fitted_columns(self.k, self.sizes)
        # Weighting the targets leaves the neighbours alone, so no case can become its own.
        weights = random.dirichlet(np.ones(cases), DRAWS)
        errors, mse = weights @ self.errors[:, used] / (weights @ self.volumes)[:, None], self.mse[used]
        # The second factor makes normal tails Student's.
        widening = self._widening * np.sqrt((cases + 1) / random.chisquare(cases - 1, (DRAWS, 1)))
        ratio = np.divide(errors, mse, out=np.ones_like(errors), where=mse > 0)
        curves = self._fit(self.sizes[used], mse * ratio**widening)
        return curves, random.standard_normal(DRAWS)

    @property
    def _widening(self) -> float:
        """A case is an atlas too, which adds 1 / k to its influence."""
        return 1 + 1 / self.k

    @property
    def _drift(self) -> float:
        """The spread of log D that the model's being approximate adds, the more the nearer the pilot's size is to k.

        It was tuned so that 90% intervals from random pilots of hippocampi hold nine times in ten.
        """
        return 0.15 + 1.5 * self.k / self.sizes[-1]

    @cached_property
    def _first_fitted(self) -> int:
        return int(self.sizes[fitted_columns(self.k, self.sizes)[0]])

    def _expected(self, size: ArrayLike) -> NDArray:
        """Return the fitted error, or the measured one for sizes that the fit leaves out."""
        return np.where(np.less(size, self._first_fitted), np.interp(size, self.sizes, self.mse), self.model.at(size))  # type: ignore[arg-type]

    def _checked(self, size: ArrayLike) -> NDArray:
        if np.asarray(size).dtype.kind not in "iuf":
            raise ShapeOddsError(f"The size of a database must be a number, not {size!r}.")
        sizes = np.asarray(size, float)
        if not (sizes >= self.k).all():
            raise ShapeOddsError(f"A database needs at least k = {self.k} atlases, not {sizes.min():g}.")
        return sizes
