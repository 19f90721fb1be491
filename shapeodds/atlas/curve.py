"""The error curve of one structure: measured for many k and database sizes, and fitted as a whole and at each voxel."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import ShapeOddsError
from ..inputs import as_masks, as_spacing, as_volume
from ..progress import Progress, part
from . import knn
from .forecast import Forecast, Model, Parameter, fit, fitted_columns, log_spaced
from .images import stack
from .knn import Metric, Patches, WholeImages, disputed, duplicates, labelled_distances, patch_reach
from .options import CurveOptions

SEVERAL_K = (1, 2, 3, 5, 7, 10, 15, 20)
"""Those whose floors give alpha and gamma, and all that Monte Carlo tries."""
MAX_K = 50
EVERY_SIZE_UP_TO = 300
SAMPLED_SIZES = 10
SAMPLES = 400_000
"""About how many estimates Monte Carlo draws for each size, over all voxels and targets."""
MAPS = ("gain", "error", "delta", "beta", "dimension")


@dataclass(frozen=True, eq=False)
class ErrorTable:
    """Each target's summed squared error (ks, sizes, cases), which is NaN where k exceeds the size."""

    ks: NDArray
    sizes: NDArray
    errors: NDArray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ErrorCurve(Forecast):
    """What `error_curve` returns: the forecast for one k, with the errors of other k and of single voxels.

    Attributes
    ----------
    sizes, mse : arrays
        Each database size that was measured, and its error.
    delta, beta, dimension, alpha, gamma : float
        The fitted parameters. `parameters` has their intervals.
    maps : dict of arrays
        On the images' grid, in squared error a voxel: the "error" measured with the whole pilot, the "gain" from twice
        as many atlases, and the fitted "delta", "beta" and "dimension". The dimension is 0 where a voxel has none.
    notes : list of str
        Name duplicate cases, which are not removed.
    """

    by_k: ErrorTable
    maps: dict[str, NDArray[np.float32]]
    notes: list[str] = field(default_factory=list)

    @property
    def alpha(self) -> float:
        """The floor for any k."""
        return self.parameters["alpha"].value

    @property
    def gamma(self) -> float:
        """What few neighbours add to it: delta = alpha + gamma / k."""
        return self.parameters["gamma"].value

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """delta, beta, D, alpha and gamma, each with its 90% interval and whether the pilot determines it."""
        # Only a k that is small beside the pilot's size is fitted well.
        largest = max(self.sizes[-1] / 2, min(self.sizes[-1] - 2, 2))
        others = [self.for_k(k) for k in SEVERAL_K if k <= largest and np.sum(self.by_k.sizes >= k) >= 3]
        floors = np.array([np.append(other.delta, other.draws.delta) for other in others])
        if len(others) < 2:
            unknown = Parameter(np.nan, np.nan, np.nan, False)
            return super().parameters | {"alpha": unknown, "gamma": unknown}
        inverse = np.array([1 / other.k for other in others])
        gamma = np.maximum(np.polyfit(inverse, floors, 1)[0], 0)
        alpha = np.maximum(floors.mean(axis=0) - gamma * inverse.mean(), 0)
        return super().parameters | {
            "alpha": Parameter.of(alpha[0], alpha[1:], scale=self.mse[-1] or 1),
            "gamma": Parameter.of(gamma[0], gamma[1:]),
        }

    def for_k(self, k: int) -> Forecast:
        """Return the curve of another k, which costs no new measurement."""
        by_k, columns = self.by_k, self.by_k.sizes >= k
        if k not in by_k.ks or columns.sum() < 3:
            raise ShapeOddsError(f"No curve was measured for k = {k}. Call error_curve with that k.")
        errors = by_k.errors[by_k.ks == k][0, columns].T
        return Forecast(k, by_k.sizes[columns], errors, self.volumes, self.seed)

    def errors_by_k(self, size: int) -> dict[int, float]:
        """Return the measured error of each k that was tried, for a size that the pilot spans."""
        by_k = self.by_k
        if not by_k.sizes[0] <= size <= by_k.sizes[-1]:
            raise ShapeOddsError(f"Databases of {by_k.sizes[0]} to {by_k.sizes[-1]} were measured, not of {size}.")
        column = np.searchsorted(by_k.sizes, size, "right") - 1
        errors = by_k.errors[:, column].sum(axis=1) / self.volumes.sum()
        return {int(k): float(error) for k, error in zip(by_k.ks, errors, strict=True) if not np.isnan(error)}

    def best_k(self, size: Any) -> Any:
        """Return the k with the lowest error for `size` atlases, or an array for an array.

        Up to the pilot's size it is measured. From there it grows as M^(4 / (D + 4)), as the minimum of
        alpha + gamma / k + beta (k / M)^(4 / D) does. Comparing each k's own fitted curve would be far noisier.
        """
        if np.ndim(size):
            return np.array([self.best_k(each) for each in size])
        if (pilot := self.sizes[-1]) < size < np.inf:
            return round(self.best_k(pilot) * (size / pilot) ** (4 / (self.dimension + 4)))
        errors = self.errors_by_k(size)
        return min(errors, key=errors.__getitem__)


def error_curve(
    images: Iterable[ArrayLike],
    masks: Iterable[ArrayLike],
    k: int = 10,
    patch_radius: int = 2,
    *,
    distance: str = "patch",
    weights: str = "uniform",
    spacing: ArrayLike | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> ErrorCurve:
    """Measure how the error of kNN label fusion falls with the number of atlases M, and fit a model to it.

    The model is MSE(M) = delta + beta (k / M)^(4 / D), where MSE is the summed squared error over the mean volume.

    Parameters
    ----------
    images, masks : 2D or 3D arrays of one shape, in sequences or stacked along a first axis
        One of each for every case. They are used as given: align them and normalise the intensities first.
    k, patch_radius, distance, weights, seed
        As in `CurveOptions`. Patches reflect at the borders. Uniform weights give the exact mean over all databases,
        and decaying ones a Monte Carlo estimate.
    spacing : one length for each array axis, optional
        Shortens the patch along coarser axes.

    Examples
    --------
    >>> images = np.random.default_rng(0).standard_normal((30, 8, 8))
    >>> curve = error_curve(images, images > 0, k=3, patch_radius=0)
    >>> bool(curve.predict(100) < curve.mse[-1] < curve.mse[0])
    True
    """
    options = CurveOptions(k=k, patch_radius=patch_radius, distance=distance, weights=weights, seed=seed)
    labels, box = as_masks(masks)
    options.check_count(len(labels))
    if empty := [f"masks[{index}]" for index, mask in enumerate(labels) if not mask.count]:
        raise ShapeOddsError(f"There is nothing in {', '.join(empty)}. Leave out cases that lack the structure.")
    values = _stacked(images, (len(labels), *box.shape))
    reach = patch_reach(options.patch_radius, box.shape, as_spacing(spacing, len(box.shape)))
    voxels = stack(values.shape, bool)
    for row, mask in zip(voxels, labels, strict=True):
        row[...] = mask.on(box)
    whole = WholeImages.of(values, part(progress, 0, 0.03))
    curve = measure(whole if distance == "image" else Patches(values, reach), voxels, options, part(progress, 0.03, 1))
    curve.notes.extend(
        f"images[{copy}] is a duplicate of images[{first}], which makes the error look lower than it is."
        for copy, first in duplicates(whole.between).items()
    )
    return curve


def _stacked(images: Iterable[ArrayLike], shape: tuple[int, ...]) -> NDArray:
    if isinstance(images, str) or not np.iterable(images):
        raise ShapeOddsError(f"images must be a sequence of arrays, not {type(images).__name__}.")
    checked = [as_volume(image, f"images[{index}]") for index, image in enumerate(images)]
    if len(checked) != shape[0]:
        raise ShapeOddsError(f"There are {len(checked)} images and {shape[0]} masks. Give one of each for every case.")
    for index, image in enumerate(checked):
        if image.shape != shape[1:]:
            raise ShapeOddsError(
                f"images[{index}] has shape {image.shape}, but the masks have shape {shape[1:]}. Arrays must be "
                "aligned on one grid; shapeodds.files and shapeodds.scene register images that are not."
            )
    if isinstance(images, np.ndarray) and images.flags.c_contiguous:
        return np.asarray(images).reshape(shape)
    return np.stack(checked, out=stack(shape, np.result_type(*{image.dtype for image in checked})))


def measure(metric: Metric, masks: NDArray, options: CurveOptions, progress: Progress) -> ErrorCurve:
    """Take each of the boolean masks (cases, *grid) in turn as the target, and the others as the pool of atlases."""
    k, voxels = options.k, disputed(masks)
    method = _exact if options.weights == "uniform" else _sampled
    by_k, by_voxel = method(metric, masks, voxels, options, part(progress, 0, 0.95))
    sizes, errors = by_k.sizes[by_k.sizes >= k], by_k.errors[by_k.ks == k][0, by_k.sizes >= k].T
    maps = {name: np.zeros(masks.shape[1:], np.float32) for name in MAPS}
    volumes = np.array([np.count_nonzero(mask) for mask in masks])
    curve = ErrorCurve(k, sizes, errors, volumes, options.seed, by_k=by_k, maps=maps)
    for start in range(0, len(voxels), 1024):
        progress(0.95 + 0.05 * start / len(voxels), "Fitting each voxel")
        for name, values in zip(MAPS, _voxel_fits(curve, by_voxel[start : start + 1024] / len(masks)), strict=True):
            maps[name].flat[voxels[start : start + 1024]] = values
    return curve


def _voxel_fits(curve: Forecast, errors: NDArray) -> tuple[NDArray, ...]:
    """Return the values of `MAPS` from errors (voxels, fitted sizes)."""
    k, sizes = curve.k, curve.sizes[fitted_columns(curve.k, curve.sizes)]
    own, shared = fit(k, sizes, errors), fit(k, sizes, errors, np.array([curve.dimension]))
    # A voxel whose curve gives no D of its own would have a wild delta and beta, so it takes the structure's D.
    determined = own.has_dimension
    model = Model(k, *np.where(determined, own[1:], shared[1:]))
    gain = model.at(sizes[-1]) - model.at(2 * sizes[-1])
    return gain, errors[:, -1], model.delta, model.beta, model.dimension * determined


def _exact(
    metric: Metric, masks: NDArray, voxels: NDArray, options: CurveOptions, progress: Progress
) -> tuple[ErrorTable, NDArray]:
    """Return the errors, and each voxel's summed error (voxels, sizes) at the sizes that the fit uses."""
    k, others = options.k, len(masks) - 1
    sizes = np.union1d(np.arange(1, min(others, EVERY_SIZE_UP_TO) + 1), log_spaced(k, others, 100))
    ks = np.union1d(np.arange(1, min(others, MAX_K) + 1), [k])
    fitted = knn.rank_weights(others, sizes[sizes >= k][fitted_columns(k, sizes[sizes >= k])], [k])[0]
    sums, by_voxel = np.zeros((2 * others, len(masks))), np.empty((len(voxels), len(fitted)))
    for block, distances, labels in labelled_distances(metric, masks, voxels):
        progress(0.95 * block.start / len(voxels), "Comparing the atlases")
        of_targets, of_voxels = knn.rank_sums(distances, labels)
        sums += of_targets
        by_voxel[block] = (fitted @ of_voxels).T
    errors = np.empty((len(ks), len(sizes), len(masks)))
    for column, size in enumerate(sizes):
        progress(0.95 + 0.05 * column / len(sizes), "Averaging over all databases")
        errors[:, column] = knn.rank_weights(others, [size], ks)[:, 0] @ sums
    return ErrorTable(ks, sizes, errors), by_voxel


def _sampled(
    metric: Metric, masks: NDArray, voxels: NDArray, options: CurveOptions, progress: Progress
) -> tuple[ErrorTable, NDArray]:
    k, others, random = options.k, len(masks) - 1, np.random.default_rng(options.seed)
    sizes, ks = log_spaced(k, others, SAMPLED_SIZES), np.union1d([each for each in SEVERAL_K if each <= others], [k])
    used, draws = fitted_columns(k, sizes), int(np.clip(SAMPLES // max(len(voxels) * len(masks), 1), 2, 100))
    errors, by_voxel = np.zeros((len(ks), len(sizes), len(masks))), np.empty((len(voxels), len(used)))
    errors[ks[:, None] > sizes] = np.nan
    for block, distances, labels in labelled_distances(metric, masks, voxels):
        progress(block.start / len(voxels), "Drawing databases")
        found = knn.sampled_errors(distances, labels, sizes, ks, draws, random)
        errors += found.sum(axis=3, dtype=float)
        by_voxel[block] = found[ks == k][0, used].sum(axis=1).T
    return ErrorTable(ks, sizes, errors), by_voxel
