"""A fitted map, of one structure or of exclusive labels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import solver
from ..errors import ShapeOddsError
from ..inputs import Box, Mask, as_masks, reframe, union
from .binarize import kept_groups, matched_outline, whole_outline
from .cross_validation import Curve
from .model import Model
from .objects import Object

OUTSIDE = math.log(solver.EPS / (1 - solver.EPS))
"""The log-odds beyond the working box."""


@dataclass(frozen=True, eq=False)
class BaseFit:
    """A probability map, held on its working box and expanded to the given grid on request."""

    field: NDArray[np.float32]
    """The log-odds on `box`. Between parts that lie far apart nothing is solved, and they are minus infinity."""
    box: Box
    """The working box."""
    view: Box
    """The given grid."""
    extent: Box
    """What a written map covers: the given grid, and more where that is only a crop."""
    model: Model
    """The raters' objects, and how they are solved."""
    smoothness: float
    """Lambda, in the spacing's unit to the fourth power."""
    curve: Curve | None = None
    """The cross-validation criterion, unless the smoothness was given."""
    notes: Sequence[str] = ()
    """What to know about the masks and the search before relying on the map."""
    shape: tuple[int, ...] | None = None
    """The given arrays' shape, if it is that of `view` with trailing axes of length one."""
    converged = True
    """There is no other kind of fit: the solver raises `ConvergenceError` instead."""

    @property
    def spacing(self) -> tuple[float, ...]:
        """The voxel size along each array axis."""
        return self.model.spacing

    def _expanded(self, values: NDArray, outside: float = 0) -> NDArray:
        """Return values on the working box as an array of the given shape."""
        return reframe(values, self.box, self.view, outside).reshape(self.shape or self.view.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Fit(BaseFit):
    """The map and the consensus of one structure."""

    objects: Sequence[Object]
    """Its lesions, cells or separate parts, largest first. In the plain model the whole structure is one."""
    outline: Mask | None = None
    """The default consensus, if it was settled together with other structures'."""
    threshold: float | None = None
    """The probability at which the consensus is cut, or None for the raters' mean volume."""

    @cached_property
    def probability(self) -> NDArray[np.float32]:
        """The chance that a rater draws each voxel of the given grid."""
        probability, shown = np.zeros(self.view.shape, np.float32), self.box & self.view
        solver.sigmoid(self.field[shown.within(self.box)], probability[shown.within(self.view)])
        return probability.reshape(self.shape or self.view.shape)

    @cached_property
    def log_odds(self) -> NDArray[np.float32]:
        """The logit of `probability`."""
        return self._expanded(finite(self.field), OUTSIDE)

    @cached_property
    def consensus(self) -> NDArray[np.bool_]:
        """The consensus on the given grid."""
        return self.mask.on(self.view).reshape(self.shape or self.view.shape)

    @cached_property
    def mask(self) -> Mask:
        """The consensus, held as its bounding box."""
        if self.threshold is not None:
            return self.mask_at(self.threshold)
        return self.outline or union([Mask.empty(self.field.ndim), *self.outlines])

    @cached_property
    def outlines(self) -> list[Mask]:
        """The consensus of each kept object, with any parts that are attached to it."""
        if self.model.plain:
            return [matched_outline(self.field, self.box, each) for each in self.objects]
        return [whole_outline(self.field, self.box, group) for group in kept_groups(self.objects)]

    def mask_at(self, threshold: float) -> Mask:
        """Return the voxels whose probability is at least `threshold`."""
        shown = self.box & self.extent
        return Mask.of(solver.sigmoid(self.field[shown.within(self.box)]) >= threshold, shown)

    def score(self, mask: ArrayLike | Mask, *, ignored: Mask | None = None) -> float:
        """Return the negative log-likelihood, in nats, of a mask on the given grid, except in `ignored` voxels."""
        if not isinstance(mask, Mask):
            (mask,), view = as_masks([mask])
            if view != self.view:
                raise ShapeOddsError(f"The mask has shape {view.shape}, but the map was fitted on {self.view.shape}.")
        return score_field(self.field, self.box, mask, ignored)


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelFit(BaseFit):
    """The joint map of exclusive labels. Its `field` has a first axis: each label's log-odds, but the background's."""

    labels: list[int]
    """The label values, 0 first."""
    fits: Sequence[Fit]
    """Each label but the background, against everything else."""

    @cached_property
    def probability(self) -> NDArray[np.float32]:
        """The probability of each of `labels` on the given grid, stacked on a first axis."""
        drawn = [self._expanded(solver.sigmoid(field)) for field in self.field]
        return np.array([np.maximum(1 - sum(drawn), 0), *drawn], np.float32)

    @cached_property
    def consensus(self) -> NDArray[np.integer]:
        """The label of each voxel of the given grid."""
        consensus = np.zeros(self.view.shape, np.result_type(*map(np.min_scalar_type, self.labels)))
        for label, mask in zip(self.labels[1:], (fit.mask for fit in self.fits), strict=True):
            if mask.count:
                consensus[mask.box.within(self.view)][mask.voxels] = label
        return consensus.reshape(self.shape or self.view.shape)


def finite(field: NDArray) -> NDArray:
    """Return the log-odds with `OUTSIDE` wherever nothing was solved."""
    return np.where(np.isneginf(field), np.float32(OUTSIDE), field)


def score_field(field: NDArray, box: Box, mask: Mask, ignored: Mask | None = None) -> float:
    """Return a mask's negative log-likelihood. Where the log-odds were not solved, only its foreground counts."""
    mask = mask - ignored if ignored else mask
    inside = mask.on(box)
    if (ignored and ignored.count) or field.min() == -np.inf:
        solved = np.isfinite(field) & ~ignored.on(box) if ignored else np.isfinite(field)
        field, inside = field[solved], inside[solved]
    beyond = mask.count - np.count_nonzero(inside)
    return solver.negative_log_likelihood(field, inside) - beyond * math.log(solver.EPS)
