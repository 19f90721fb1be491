"""The other ways to fuse masks: STAPLE, majority vote, the smoothed mean and signed distance.

A method's one setting is tuned by the same cross-validation as ShapeOdds.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import scipy
from numpy.typing import NDArray

from .. import consensus, solver
from ..consensus import islands
from ..inputs import Box, Mask, union
from ..progress import Progress, part
from ..threads import each as each_on_threads
from ..threads import simple_itk
from .fusion import Fused
from .options import METHODS

STAPLE_ITERATIONS, STAPLE_TOLERANCE = 1000, 1e-7
"""STAPLE stops, as ITK's does, when no sensitivity or specificity changes by more. That takes tens of iterations."""
BLUR_ROWS = 32
SAMPLE_STRIDE, MIN_SAMPLED = 4, 2**17
"""Where raters differ in so many voxels, a setting is tuned on those whose indices are all equal modulo the stride.
That is one in 16, or in 2D one in 4, and the same share of every slice along any axis."""

Family = Callable[[float], NDArray]
"""A method's map as a function of its setting."""


@dataclass(frozen=True, eq=False)
class Map:
    """What a method makes of some masks."""

    probability: NDArray[np.float32]
    box: Box
    mask: Mask
    setting: float = math.nan


@dataclass(eq=False)
class Baselines:
    """Fits the other methods to any masks inside one box.

    Like ShapeOdds, they see only the islands around far-apart parts. A map here is those islands' voxels in one row.
    """

    box: Box
    spacing: Sequence[float]
    islands: Sequence[Box]
    _distances: dict[tuple[Mask, Box], NDArray] = field(default_factory=dict)

    @staticmethod
    def beside(fused: Fused) -> Baselines:
        """Return the methods on the region that ShapeOdds was fitted on."""
        fit, masks = fused.fit, list(fused.structure.masks.values())
        return Baselines(fit.box, fit.spacing, islands(masks, fit.spacing, fit.box))

    def fit(self, method: str, masks: Sequence[Mask], progress: Progress | None = None) -> Map:
        """Return a method's map, and its consensus: the voxels that are more likely inside than outside."""
        step, setting = part(progress), math.nan
        step(0.0, f"Fitting {METHODS[method]}")
        if method == "staple":
            probability = self.staple(masks)[0]
        elif method == "majority-vote":
            probability = self._mean(masks)
        elif method == "smoothed-mean":
            setting = self._tune(masks, self.smoothed_mean, min(self.spacing), step)
            probability = self.smoothed_mean(masks)(setting)
        else:
            setting = self._tune(masks, self.signed_distance, 1 / min(self.spacing), step)
            probability = self.signed_distance(masks, step)(setting)
        probability = self.on_box(probability)
        return Map(probability, self.box, Mask.of(probability > 0.5, self.box), setting)

    def on_box(self, row: NDArray) -> NDArray:
        """Return a map as an array that covers the box."""
        if list(self.islands) == [self.box]:
            return row.reshape(self.box.shape)
        whole = np.zeros(self.box.shape, row.dtype)
        ends = np.cumsum([island.size for island in self.islands])
        for island, values in zip(self.islands, np.split(row, ends[:-1]), strict=True):
            whole[island.within(self.box)] = values.reshape(island.shape)
        return whole

    def staple(self, masks: Sequence[Mask]) -> tuple[NDArray, NDArray, NDArray]:
        """Return the probabilities of STAPLE (Warfield et al.), and its sensitivity and specificity of each mask.

        Voxels that the same raters drew have the same probability, so the iterations run on those patterns.
        """
        votes = _row(consensus.count_votes(masks, island) for island in self.islands)
        unanimous, disputed = votes == len(masks), np.flatnonzero((votes > 0) & (votes < len(masks)))
        drawn = np.column_stack([_row(mask.on(island) for island in self.islands)[disputed] for mask in masks])
        pattern = np.zeros(len(disputed), int)
        for byte in np.packbits(drawn, axis=1).T:
            _, first, pattern = np.unique(256 * pattern + byte, return_index=True, return_inverse=True)
        patterns = np.vstack([drawn[first], np.ones(len(masks), bool), np.zeros(len(masks), bool)])
        counts = np.append(np.bincount(pattern), [np.count_nonzero(unanimous), np.count_nonzero(votes == 0)])
        chances, sensitivities, specificities = _staple(patterns, counts)
        probability = np.where(unanimous, np.float32(chances[-2]), np.float32(chances[-1]))
        probability[disputed] = chances[pattern]
        return probability, sensitivities, specificities

    def smoothed_mean(self, masks: Sequence[Mask], progress: Progress | None = None, stride: int = 1) -> Family:
        """Return the mean mask as a function of the Gaussian's standard deviation, at the voxels of `_sampled`."""
        means = [_mean(masks, island) for island in self.islands]
        return lambda width: _row(
            block for mean in means for block in _blurred(mean, np.divide(width, self.spacing), stride)
        )

    def signed_distance(self, masks: Sequence[Mask], progress: Progress | None = None, stride: int = 1) -> Family:
        """Return the sigmoid of the mean signed distance as a function of its slope, at the voxels of `_sampled`.

        A mask that is empty on an island has no distances there, so it lowers the probabilities by its share instead.
        """
        means = []
        for island in self.islands:
            drawn = [each for mask in masks if (each := self._distance(mask, island, part(progress))) is not None]
            samples = [_sampled(each, stride) for each in drawn or [np.zeros(island.shape, np.float32)]]
            means.append((sum(samples[1:], samples[0]), len(samples), len(drawn) / len(masks)))
        return lambda slope: _row(solver.sigmoid(np.float32(slope / n) * total) * share for total, n, share in means)

    def _distance(self, mask: Mask, island: Box, progress: Progress) -> NDArray | None:
        if (mask, island) not in self._distances:
            if not (inside := mask.on(island)).any():
                return None
            outside, within = each_on_threads(
                lambda region, _: _distance_from(region, self.spacing),
                [inside, ~inside],
                progress,
                "Measuring distances",
            )
            self._distances[mask, island] = np.subtract(within, outside, within)
        return self._distances[mask, island]

    def _mean(self, masks: Sequence[Mask], stride: int = 1) -> NDArray[np.float32]:
        votes = _row(_sampled(consensus.count_votes(masks, island), stride) for island in self.islands)
        return np.divide(votes, len(masks), dtype=np.float32)

    def _tune(
        self,
        masks: Sequence[Mask],
        family: Callable[[Sequence[Mask], Progress, int], Family],
        guess: float,
        progress: Progress,
    ) -> float:
        """Return the setting with the least held-out negative log-likelihood (eq. 11), within 3%."""
        disputed = union(masks).count - min(mask.count for mask in masks)
        stride = SAMPLE_STRIDE if disputed >= MIN_SAMPLED else 1
        trials = [
            (
                family([mask for at, mask in enumerate(masks) if at not in fold], progress, stride),
                self._mean([masks[at] for at in fold], stride),
            )
            for fold in consensus.assign_folds(masks)
        ]

        @cache
        def score(doublings: float) -> float:
            progress(0.0, "Tuning the other methods")
            setting = guess * 2**doublings
            return sum(sum(solver.in_slabs(clipped_nll, fitted(setting), held_out)) for fitted, held_out in trials)

        # Clipping makes the score flat far from its minimum, so walk there in doublings before refining.
        best = min((-1, 0, 1, 2), key=score)
        while abs(best) < 6 and score(neighbour := min(best - 1, best + 1, key=score)) < score(best):
            best = neighbour
        found = scipy.optimize.minimize_scalar(score, bounds=(best - 1, best + 1), options={"xatol": 0.04})
        return guess * 2 ** min(float(found.x), best, key=score)


def _mean(masks: Sequence[Mask], box: Box) -> NDArray[np.float32]:
    return np.divide(consensus.count_votes(masks, box), len(masks), dtype=np.float32)


def _row(blocks: Iterable[NDArray]) -> NDArray:
    rows = [block.ravel() for block in blocks]
    return np.concatenate(rows) if len(rows) > 1 else rows[0]


def _phases(shape: Sequence[int], stride: int) -> list[tuple[slice, ...]]:
    """Return the slices that pick the voxels whose indices are all equal modulo `stride`, along the longer axes."""
    return [
        tuple(slice(first, None, stride) if length >= stride else slice(None) for length in shape)
        for first in range(stride)
    ]


def _sampled(values: NDArray, stride: int) -> NDArray:
    return _row(values[phase] for phase in _phases(values.shape, stride))


def _staple(patterns: NDArray, counts: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Return each pattern's chance of being inside, and each rater's sensitivity and specificity."""
    chances = patterns.mean(axis=1)
    prior, last = np.average(chances, weights=counts), np.array(np.inf)
    if prior in (0, 1):
        return chances, *np.full((2, patterns.shape[1]), np.nan)
    for _ in range(STAPLE_ITERATIONS):
        inside, outside = counts * chances, counts * (1 - chances)
        found = np.minimum([inside @ patterns / inside.sum(), outside @ ~patterns / outside.sum()], 1)
        inside = prior * np.where(patterns, found[0], 1 - found[0]).prod(axis=1)
        total = inside + (1 - prior) * np.where(patterns, 1 - found[1], found[1]).prod(axis=1)
        chances = np.divide(inside, total, out=chances, where=total > 0)
        if np.abs(found - last).max() <= STAPLE_TOLERANCE:
            break
        last = found
    return chances, *found


def _blurred(mean: NDArray, widths: NDArray, stride: int) -> Iterator[NDArray]:
    """Yield SciPy's Gaussian filter at each of the `_phases`."""
    mean = _blurred_along(mean, 0, widths[0], slice(None))
    for phase in _phases(mean.shape, stride):
        blurred = mean[phase[0]]
        for axis in range(1, mean.ndim):
            blurred = _blurred_along(blurred, axis, widths[axis], phase[axis])
        yield blurred


def _blurred_along(values: NDArray, axis: int, width: float, picked: slice) -> NDArray[np.float32]:
    """Return the `picked` part of a blur along one axis. Matrix products are many times faster than SciPy's filter."""
    length, rows = values.shape[axis], np.arange(values.shape[axis])[picked]
    # Five deviations reach the probability at which scores are clipped.
    reach = int(5 * width + 0.5)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    source = values.reshape(-1, length, math.prod(values.shape[axis + 1 :]))
    target, count = np.empty((len(source), len(rows), source.shape[-1]), np.float32), BLUR_ROWS // (picked.step or 1)
    for start in range(0, len(rows), count):
        around = rows[start : start + count, None] + np.arange(-reach, reach + 1)
        columns = np.minimum(around % (2 * length), (-1 - around) % (2 * length))
        block = np.zeros((len(around), np.ptp(columns) + 1), np.float32)
        at = np.arange(len(around))[:, None], columns - columns.min()
        np.add.at(block, at, (weights / weights.sum()).astype(np.float32))
        near, out = source[:, columns.min() : columns.max() + 1], target[:, start : start + count]
        if source.shape[-1] == 1:
            np.matmul(near[..., 0], block.T, out[..., 0])
        else:
            np.matmul(block, near, out)
    return target.reshape(*values.shape[:axis], len(rows), *values.shape[axis + 1 :])


def _distance_from(region: NDArray[np.bool_], spacing: Sequence[float]) -> NDArray[np.float32]:
    """Return each voxel's distance from the nearest one of a region. ITK takes 40% of SciPy's time on a large array."""
    with simple_itk() as sitk:
        image = sitk.GetImageFromArray(region.view(np.uint8))
        image.SetSpacing(spacing[::-1])
        signed = sitk.SignedMaurerDistanceMap(image, squaredDistance=False, useImageSpacing=True)
    return sitk.GetArrayViewFromImage(signed).clip(0, np.float32(np.linalg.norm(np.multiply(region.shape, spacing))))


def clipped_nll(probability: NDArray, mean: NDArray) -> float:
    """Return the negative log-likelihood. Probabilities are clipped, so that no method pays infinitely for a voxel."""
    inside, outside = (np.log(each.clip(solver.EPS, 1 - solver.EPS)) for each in (probability, 1 - probability))
    return -float((mean * inside + (1 - mean) * outside).sum(dtype=np.float64))
