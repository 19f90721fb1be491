"""From raters' masks to a fit: check them, choose the box and the smoothness, and solve."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import ShapeOddsError
from ..inputs import Box, Mask, as_label_masks, as_masks, as_spacing, check_label_values, shared, union
from ..options import ByObject, Smoothed, Thresholded
from ..progress import Progress, part, parts
from .fit import Fit, LabelFit
from .matching import Masks
from .model import Model
from .partition import partition
from .votes import count_votes
from .working_box import output_extent, working_box

MAX_WORKING_VOXELS = 2**28
"""Of the working box times the number of maps solved jointly: 512 x 512 x 1024, in about 20 GB."""
SEARCH_SHARE = 0.6
"""How much of the progress bar the search for the smoothness takes."""


def estimate(
    masks: Sequence[ArrayLike] | NDArray,
    spacing: Sequence[float] | None = None,
    smoothness: float | None = None,
    crop: bool = True,
    *,
    threshold: float | None = None,
    by_object: bool = True,
    progress: Progress | None = None,
) -> Fit:
    """Fuse several raters' masks of one structure into a probability map and a consensus.

    Parameters
    ----------
    masks
        One binary array a rater, all of one 2D or 3D shape: a sequence, or stacked along a first axis.
    spacing
        The voxel size along each array axis; 1 by default.
    smoothness
        Lambda in eq. 8 of Elhabian et al., in the spacing's unit to the fourth power. None cross-validates it.
    crop
        Solve on the masks' bounding box plus a margin. False solves the paper's plain model on exactly the given grid.
    threshold
        Cut the consensus at this probability. By default it has the raters' mean volume instead.
    by_object
        Model who drew each lesion, cell or part apart from its outline. False gives the paper's plain model.
    progress
        Called with the fraction done and a message. It can raise `Cancelled`.

    Examples
    --------
    >>> import numpy as np
    >>> y, x = np.ogrid[-20:21, -20:21]
    >>> fit = estimate([np.hypot(x, y) <= radius for radius in (9, 10, 11)], spacing=(0.5, 0.5))
    >>> int(fit.consensus.sum())
    316
    >>> round(float(fit.probability[20, 20]), 2), round(float(fit.probability[0, 0]), 2)
    (1.0, 0.0)
    """
    masks = list(masks) if isinstance(masks, Iterator) else masks
    cropped, view = as_masks(masks)
    _check_drawn(cropped)
    shape, steps = _given_grid(masks, view, spacing)
    fit = fit_masks(
        cropped,
        steps,
        view,
        smoothness=smoothness,
        threshold=threshold,
        crop=crop,
        by_object=by_object,
        progress=progress,
    )
    return replace(fit, shape=shape)


def fit_masks(
    masks: Sequence[Mask],
    spacing: Sequence[float],
    view: Box,
    *,
    threshold: float | None = None,
    **options: Any,
) -> Fit:
    """Do what `estimate` does, for masks that lie in `view`. The other options are those of `fit_labels`."""
    threshold = Thresholded(threshold=threshold).threshold
    (fit,) = fit_labels([dict(enumerate(masks))], spacing, view, **options).fits
    return replace(fit, threshold=threshold)


def estimate_labels(
    label_maps: Sequence[ArrayLike] | NDArray,
    spacing: Sequence[float] | None = None,
    smoothness: float | None = None,
    crop: bool = True,
    *,
    by_object: bool = True,
    progress: Progress | None = None,
) -> LabelFit:
    """Fuse several raters' label maps into probabilities that sum to one and a consensus label map.

    `label_maps` holds one array of whole numbers a rater, with 0 for the background. The other parameters are those
    of `estimate`.

    Examples
    --------
    >>> import numpy as np
    >>> y, x = np.ogrid[-20:21, -20:21]
    >>> rings = [np.select([np.hypot(x, y) <= inner, np.hypot(x, y) <= 14], [2, 7]) for inner in (7, 8, 9)]
    >>> fit = estimate_labels(rings)
    >>> fit.labels, fit.probability.shape, int(fit.consensus[20, 20])
    ([0, 2, 7], (3, 41, 41), 2)
    """
    label_maps = list(label_maps) if isinstance(label_maps, Iterator) else label_maps
    labels, ratings, view = as_label_masks(label_maps)
    shape, steps = _given_grid(label_maps, view, spacing)
    structures = [{rater: mask for rater, mask in enumerate(masks) if mask} for masks in zip(*ratings, strict=True)]
    _check_drawn([mask for own in structures for mask in own.values()])
    named = [{f"rater {rater + 1}": mask for rater, mask in own.items()} for own in structures]
    notes = check_label_values({f"label_{label}": own for label, own in zip(labels, named, strict=True)}, classes=True)
    fit = fit_labels(structures, steps, view, smoothness=smoothness, crop=crop, by_object=by_object, progress=progress)
    return replace(fit, labels=[0, *labels], shape=shape, notes=[*notes, *fit.notes])


def fit_labels(
    structures: Sequence[Masks],
    spacing: Sequence[float],
    view: Box,
    *,
    scan: Box | None = None,
    abstained: Sequence[Masks] | None = None,
    smoothness: float | None = None,
    crop: bool = True,
    by_object: bool = True,
    progress: Progress | None = None,
) -> LabelFit:
    """Do what `estimate_labels` does, for each structure's masks in `view`. Labels count up from 1.

    `scan` is the scan's extent, where it is known, and `abstained` where raters gave no vote on each structure.
    """
    _check(structures, smoothness, by_object)
    masks = [mask for own in structures for mask in own.values()]
    if not any(mask.count for mask in masks):
        # Agreed absence has a map too, which is 0 everywhere.
        box, smoothness, by_object, crop = Box.between(view.start, np.add(view.start, 1)), math.nan, True, True
    else:
        box = working_box(masks, spacing, view, scan) if crop else view
    _check_size(box, len(structures) + (len(structures) > 1))
    part(progress)(0.0, "Finding the objects")
    model, curve = Model.of(structures, abstained, box, spacing, by_object=by_object, crop=crop), None
    notes = _notes(structures, model, searched=smoothness is None, cropped=crop)
    if smoothness is None:
        smoothness, curve = model.cross_validate(part(progress, 0, SEARCH_SHARE))
        notes, progress = notes + (curve.notes if curve else []), part(progress, SEARCH_SHARE, 1)
    field, extent = model.fields(smoothness, progress), output_extent(masks, box, view, scan)
    common = box, view, extent, model, float(smoothness), curve, notes
    fits = [Fit(own, *common, objects=objects) for own, objects in zip(field, model.structures, strict=True)]
    joint = LabelFit(field, *common, labels=list(range(len(fits) + 1)), fits=partition(fits))
    part(progress)(1.0, "Fitting the map")
    return joint


def leave_one_out(fits: Sequence[Fit], progress: Progress | None = None) -> Iterator[tuple[int, list[Fit]]]:
    """Yield each rater, and what the others make of one structure or of several that were fitted jointly.

    The boxes, the smoothness and which objects are kept stay as all raters decided, so that one rater who is wrong
    cannot tip the balance among the rest.
    """
    model = fits[0].model
    for rater, step in zip(model.raters, parts(progress, [1] * len(model.raters)), strict=True):
        others = model.without(rater)
        fields = others.fields(fits[0].smoothness, step)
        yield (
            rater,
            [
                replace(fit, field=field, model=others, objects=objects, outline=None, curve=None, notes=())
                for fit, field, objects in zip(fits, fields, others.structures, strict=True)
            ],
        )


def _given_grid(
    arrays: Iterable[ArrayLike], view: Box, spacing: ArrayLike | None
) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Return the arrays' own shape, with any trailing axes of length one, and the spacing of the axes of `view`."""
    shape = np.shape(next(iter(arrays)))
    return shape, as_spacing(spacing, len(view.shape), given_ndim=len(shape))


def _check_drawn(masks: Sequence[Mask]) -> None:
    if not any(mask.count for mask in masks):
        raise ShapeOddsError("Every mask is empty, so there is nothing to fuse. Check that the structure is right.")


def _check(structures: Sequence[Masks], smoothness: float | None, by_object: bool) -> None:
    if smoothness is None and len(set().union(*structures)) < 2:
        raise ShapeOddsError("One rater is too few to choose the smoothness. Add a rater, or give a smoothness.")
    Smoothed(smoothness=smoothness)
    ByObject(by_object=by_object)


def _check_size(box: Box, maps: int) -> None:
    if box.size * maps > MAX_WORKING_VOXELS:
        extent = " x ".join(map(str, box.shape)) + (f" voxels for each of {maps} labels" if maps > 1 else " voxels")
        raise ShapeOddsError(
            f"The structure is too large: it spans {extent}, where the limit is {MAX_WORKING_VOXELS:,} in all. "
            "Remove stray voxels, fuse its parts separately, or resample it more coarsely."
        )


def _notes(structures: Sequence[Masks], model: Model, *, searched: bool, cropped: bool) -> list[str]:
    masks = [union([own[rater] for own in structures if rater in own]) for rater in model.raters]
    drawn, box = Box.around(mask.box for mask in masks), model.box
    filled = [mask for mask in masks if mask.count]
    if not filled:
        return []
    votes = count_votes(masks, drawn)
    most, empty, complete = int(votes.max()), len(masks) - len(filled), not any(model.abstained)
    pairs = (pair for own in structures for pair in pairwise(own.values()))
    identical = all(first.count == second.count == shared(first, second) for first, second in pairs)
    thick = np.greater(box.shape, 1)
    at_edge = np.equal(drawn.start, box.start) | np.equal(drawn.stop, box.stop)
    notes = {
        "There is one rater, so the map is that mask smoothed and says nothing of disagreement.": len(masks) == 1,
        "With two raters each is predicted from the other alone, so the smoothness is only roughly determined.": (
            searched and len(masks) == 2
        ),
        "The raters' masks are identical, so the map says nothing of disagreement.": len(masks) > 1 and identical,
        f"{empty} of {len(masks)} masks {'is' if empty == 1 else 'are'} empty, which counts as a vote that the "
        "structure is absent.": empty > 0,
        "The raters' masks are disjoint: no two share a voxel. Check that they drew the same structure.": (
            len(filled) > 1 and most == 1 and complete
        ),
        "No voxel was drawn by every rater. Check that they drew the same structure.": (
            1 < most < len(filled) and complete
        ),
        "The structure reaches the edge of the scan, and is taken to go on beyond it.": (
            cropped and (at_edge & thick).any()
        ),
        "The structure is only a few voxels large, so the map depends on the voxel grid.": np.count_nonzero(votes) <= 8,
    }
    return [note for note, due in notes.items() if due]
