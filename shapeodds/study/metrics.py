"""How alike masks are: overlaps, surface distances and agreement. docs/metrics.md defines each measure."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import scipy
from numpy.typing import NDArray

from ..consensus import Object, count_votes, find_objects, match_objects
from ..distances import nearest_voxels
from ..inputs import Box, Grid, Mask, dice, shared
from ..morphology import indices_of
from ..progress import Progress, part
from ..surfaces import cell_areas
from ..tables import SIZE_UNITS
from ..threads import Outcome
from ..threads import each as each_on_threads

KAPPA_REGION = 2
"""Kappa grows with the background that is counted. Its region is this many times all that was drawn, about as the box
around a ball is, so that it depends on neither the field of view nor the direction of the axes."""
MIN_THREADED = 2**20
"""In voxels of a box. On smaller ones, threads would mostly wait for each other."""
ROUNDING = 1e-5
"""Files round their spacing, which must not put a distance of exactly the tolerance beyond it."""


@dataclass(frozen=True, eq=False)
class VoxelUnits:
    grid: Grid
    flat_axis: int | None
    """The axis that a 2D image lacks."""

    @staticmethod
    def of(grid: Grid, scan: Box) -> VoxelUnits:
        """Return the units of a grid. A single slice is a 2D image unless it is cropped from a thicker `scan`."""
        shape = scan.shape
        return VoxelUnits(grid, shape.index(1) if 1 in shape else None)

    @property
    def measure(self) -> str:
        return "volume" if self.flat_axis is None else "area"

    @property
    def unit(self) -> str:
        return SIZE_UNITS[self.measure].replace("mm", self.grid.unit)

    @property
    def spacing(self) -> tuple[float, ...]:
        """Of the axes that the image has."""
        return tuple(step for axis, step in enumerate(self.grid.spacing) if axis != self.flat_axis)

    def size(self, voxels: float) -> float:
        """Return the volume or the area of so many voxels."""
        return voxels * (self.grid.voxel_volume if self.flat_axis is None else math.prod(self.spacing))

    def squeezed(self, array: NDArray) -> NDArray:
        """Return a 2D image's array without its third axis, and any other as it is."""
        return array if self.flat_axis is None else array.squeeze(self.flat_axis)


def segmentation_metrics(
    mask: Mask,
    reference: Mask,
    units: VoxelUnits,
    tolerance: float,
    progress: Progress | None = None,
    *,
    ignored: Mask | None = None,
) -> dict[str, float]:
    """Return the overlaps, the surface distances and the volume bias of a mask against a reference.

    If one is empty the overlaps are 0, and if both are NaN. The distances are NaN then, and also if `ignored` voxels
    hide part of either, whose surface is unknown there.
    """
    complete = mask.count + reference.count
    if ignored:
        mask, reference = mask - ignored, reference - ignored
    overlap = dice_score(mask, reference)
    found = {"dice": overlap, "volume_bias": volume_bias(mask, reference)} | coverage(mask, reference)
    if not (mask.count and reference.count):
        return found | {"surface_dice": overlap, "hd95": math.nan, "mean_distance": math.nan}
    if mask.count + reference.count < complete:
        return found | dict.fromkeys(["surface_dice", "hd95", "mean_distance"], math.nan)

    def both(work: Callable[[int, Progress], Outcome]) -> list[Outcome]:
        if mask.box.size < MIN_THREADED:
            return [work(side, part(progress)) for side in (0, 1)]
        return each_on_threads(work, (0, 1), part(progress, 0, 0), "Measuring distances")

    points, (areas, other_areas) = zip(*both(lambda side, _: _surface((mask, reference)[side], units)), strict=True)
    there, back = both(lambda side, step: nearest_voxels(points[side], points[1 - side], units.spacing, step)[0])
    distances, weights = np.concatenate([there, back]), np.concatenate([areas, other_areas])
    return found | {
        "surface_dice": float(np.average(distances <= tolerance * (1 + ROUNDING), weights=weights)),
        "hd95": max(percentile_95(there, areas), percentile_95(back, other_areas)),
        "mean_distance": float(np.average(distances, weights=weights)),
    }


def dice_score(first: Mask, second: Mask, ignored: Mask | None = None) -> float:
    """Return the Dice overlap outside `ignored` voxels. Two empty masks agree on absence, which is no overlap: NaN."""
    if ignored:
        first, second = first - ignored, second - ignored
    return dice(first, second) if first.count or second.count else math.nan


def coverage(mask: Mask, reference: Mask) -> dict[str, float]:
    """Return how much of a reference a mask covers, and how much it has outside, both as shares of the reference."""
    inside, size = shared(mask, reference), reference.count or math.nan
    return {"coverage": inside / size, "excess": (mask.count - inside) / size}


def added_path_length(mask: Mask, reference: Mask, units: VoxelUnits, tolerance: float) -> float:
    """Return how much contour has to be drawn, slice by slice, to correct a mask into the reference.

    That is the reference's boundary pixels that lie beyond the tolerance from the mask's in the same slice, times the
    mean side of a pixel. Slices are the thickest ones, or else the axial ones.
    """
    spacing = np.array(units.grid.spacing)
    axial = np.abs(units.grid.to_world[2, :3]) / spacing
    thickest = max(range(3), key=lambda axis: (round(spacing[axis] / spacing.max(), 2), axial[axis]))
    cut = thickest if units.flat_axis is None else units.flat_axis
    # Slices are set further apart than the tolerance, so that each stands alone.
    steps = np.where(np.arange(3) == cut, 2 * tolerance + spacing.max(), spacing)
    reach = tolerance * (1 + ROUNDING) + ROUNDING * spacing.min()
    distances = nearest_voxels(_contours(reference, cut), _contours(mask, cut), steps.tolist(), limit=reach)[0]
    return float(np.isinf(distances).sum() * np.delete(spacing, cut).mean())


def _contours(mask: Mask, cut: int) -> NDArray:
    """Return the indices of a mask's boundary pixels, in the slices across one axis."""
    inner = np.zeros_like(mask.voxels)
    pixels, within = np.moveaxis(mask.voxels, cut, 0), np.moveaxis(inner, cut, 0)
    within[:, 1:-1, 1:-1] = pixels[:, :-2, 1:-1] & pixels[:, 2:, 1:-1] & pixels[:, 1:-1, :-2] & pixels[:, 1:-1, 2:]
    return indices_of(mask.voxels & ~inner) + mask.box.start


def detection(
    mask: Mask, rater_masks: Sequence[Mask], spacing: Sequence[float], *, ignored: Mask | None = None
) -> dict[str, float]:
    """Return how many of the objects that half of the raters drew a mask `found` and `missed`, and its `extra` ones."""
    box = Box.around(each.box for each in [mask, *rater_masks]).grown(1)
    return detection_of(mask, find_objects(dict(enumerate(rater_masks)), spacing, box), spacing, ignored=ignored)


def detection_of(
    mask: Mask, objects: Sequence[Object], spacing: Sequence[float], *, ignored: Mask | None = None
) -> dict[str, float]:
    """Do what `detection` does, given the raters' objects. Attached parts count as the object that they belong to."""
    kept, ignored = [each for each in objects if each.kept], ignored or Mask.empty(len(spacing))
    box = Box.around([mask.box, *(each.box for each in kept)])
    drawn, extra = match_objects(mask - ignored, kept, spacing, box)
    separate = [each for each in kept if not each.attached]
    missed = sum(each not in drawn and 2 * shared(each.drawn, ignored) <= each.drawn.count for each in separate)
    return detection_row(len(drawn.intersection(separate)), missed, extra)


def detection_row(found: int, missed: int, extra: int) -> dict[str, float]:
    total = 2 * found + missed + extra
    return {"found": found, "missed": missed, "extra": extra, "f1": 2 * found / total if total else math.nan}


def _surface(mask: Mask, units: VoxelUnits) -> tuple[NDArray, NDArray]:
    """Return the voxel corners that the surface passes, as indices, and its area at each."""
    codes = np.pad(units.squeezed(mask.voxels), 1).view(np.uint8)
    for step, axis in enumerate(reversed(range(codes.ndim))):
        before = (slice(None),) * axis
        codes = codes[*before, :-1] | codes[*before, 1:] * np.uint8(2**2**step)
    areas = cell_areas(units.spacing)
    cut = np.flatnonzero((codes != 0) & (codes != len(areas) - 1))
    start = [first for axis, first in enumerate(mask.box.start) if axis != units.flat_axis]
    return np.column_stack(np.unravel_index(cut, codes.shape)) + start, areas[codes.ravel()[cut]]


def percentile_95(distances: NDArray, areas: NDArray) -> float:
    order = np.argsort(distances)
    covered = np.cumsum(areas[order])
    return float(distances[order[np.searchsorted(covered, 0.95 * covered[-1])]])


def conformity_index(masks: Sequence[Mask]) -> float:
    """Return the generalised conformity index: all pairwise intersections over all pairwise unions."""
    intersections = sum(shared(first, second) for first, second in combinations(masks, 2))
    unions = (len(masks) - 1) * sum(mask.count for mask in masks) - intersections
    return intersections / (unions or math.nan)


def fleiss_kappa(masks: Sequence[Mask]) -> float:
    """Return Fleiss' kappa, whose items are the voxels that anyone drew and as many that nobody did."""
    raters, votes = len(masks), count_votes(masks, Box.around(mask.box for mask in masks))
    drawn, counts = np.arange(raters + 1), histogram(votes, raters)
    counts[0] = (KAPPA_REGION - 1) * counts[1:].sum()
    share = counts / max(counts.sum(), 1)
    prevalence = share @ drawn / raters
    discord = share @ (drawn * (raters - drawn)) / (raters * (raters - 1))
    chance = prevalence * (1 - prevalence)
    return float(1 - discord / chance) if chance else math.nan


def histogram(votes: NDArray, raters: int) -> NDArray:
    """Return how many voxels have each count of votes. Most are unanimous, and `np.bincount` is slow."""
    counts = np.bincount(votes[(votes > 0) & (votes < raters)], minlength=raters + 1)
    counts[raters] = np.count_nonzero(votes) - counts.sum()
    counts[0] = votes.size - counts.sum()
    return counts


def volume_cv(masks: Sequence[Mask]) -> float:
    """Return the coefficient of variation of volume in per cent, from the sample standard deviation."""
    counts = [mask.count for mask in masks]
    return float(100 * np.std(counts, ddof=1) / (np.mean(counts) or math.nan))


def volume_bias(mask: Mask, reference: Mask) -> float:
    """Return how many per cent larger a mask is than the reference."""
    return 100 * (mask.count / reference.count - 1) if reference.count else math.nan


def entropy(log_odds: NDArray) -> NDArray:
    """Return the entropy in bits of being inside or outside, which is 1 where the odds are even."""
    certainty = np.abs(log_odds).clip(max=80)
    unlikely = scipy.special.expit(-certainty)
    return (unlikely * certainty - np.log1p(-unlikely)) / math.log(2)
