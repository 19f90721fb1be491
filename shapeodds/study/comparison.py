"""The first paper's comparison of methods: each rater is held out in turn, and every method is fitted on the rest."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .. import consensus, solver
from ..inputs import Mask
from ..progress import Progress, parts
from ..tables import Row, grouped, mean, means
from .baselines import Baselines, Map, clipped_nll
from .fusion import Fused
from .metrics import dice_score
from .options import METHODS
from .raters import abstained

MIN_RATERS = 3
"""One to hold out, and two to tune on."""


def compare(fused: Fused, by_object: bool, progress: Progress) -> dict[str, list[Row]]:
    """Return the rows of the tables "methods", "methods-by-rater" and "staple"."""
    # The other methods know no abstention, so all are compared on the voxels on which every rater voted.
    name, ignored = fused.structure.name, abstained(fused.structure, *fused.structure.masks)
    masks = {rater: mask - ignored for rater, mask in fused.structure.masks.items()}
    size, methods = mean(mask.count for mask in masks.values()) or math.nan, Baselines.beside(fused)
    rows = []
    for (rater, mask), step in zip(masks.items(), parts(progress, [1] * len(masks)), strict=True):
        others = [each for other, each in masks.items() if other != rater]
        for method, fitted in _maps(others, methods, by_object, step):
            scores = held_out_scores(fitted, mask, size)
            rows.append({"structure": name, "method": METHODS[method], "rater": rater} | scores)
    summary = [
        {"structure": name, "method": method} | means(own, "nll relative_nll brier dice")
        for method, own in grouped(rows, "method").items()
    ]
    return {"methods": summary, "methods-by-rater": rows, "staple": staple_rows(fused, methods)}


def held_out_scores(fitted: Map, mask: Mask, size: float) -> Row:
    """Return how well a map predicts a mask. `size` is the raters' mean count of voxels."""

    def errors(probability: NDArray, inside: NDArray) -> tuple[float, float]:
        drawn = inside.astype(np.float32)
        return clipped_nll(probability, drawn), float(np.square(probability - drawn).sum(dtype=np.float64))

    inside = mask.on(fitted.box)
    beyond = mask.count - np.count_nonzero(inside)
    nll, error = np.sum(solver.in_slabs(errors, fitted.probability, inside), axis=0).tolist()
    nll, error = nll - beyond * math.log(solver.EPS), error + beyond
    return {
        "nll": nll,
        "relative_nll": nll / size,
        "brier": error / size,
        "dice": dice_score(fitted.mask, mask),
        "setting": fitted.setting,
    }


def staple_rows(fused: Fused, methods: Baselines) -> list[Row]:
    masks = fused.structure.masks
    _, sensitivities, specificities = methods.staple(list(masks.values()))
    return [
        {"structure": fused.structure.name, "rater": rater, "sensitivity": sensitivity, "specificity": specificity}
        for rater, sensitivity, specificity in zip(masks, sensitivities, specificities, strict=True)
    ]


def _maps(masks: list[Mask], methods: Baselines, by_object: bool, progress: Progress) -> Iterator[tuple[str, Map]]:
    ours, *theirs = parts(progress, [6, 1, 1, 1, 1])
    if any(mask.count for mask in masks):
        # The box ends at the masks only where the scan does, so this is the map that these raters alone would get.
        fit = consensus.fit_masks(
            masks, methods.spacing, methods.box, scan=methods.box, by_object=by_object, progress=ours
        )
        yield "shapeodds", Map(solver.sigmoid(fit.field), fit.box, fit.mask, fit.smoothness)
    else:
        yield "shapeodds", methods.fit("majority-vote", masks)
    for method, step in zip(list(METHODS)[1:], theirs, strict=True):
        yield method, methods.fit(method, masks, step)
