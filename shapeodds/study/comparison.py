"""The first paper's comparison of methods: each rater is held out in turn, and every method is fitted on the rest."""

import math

import numpy as np
from numpy.typing import NDArray

from .. import consensus, solver
from ..inputs import Mask
from ..progress import Progress, parts
from ..tables import Row, grouped, mean, means
from ..threads import each as each_on_threads
from .baselines import Baselines, Map, clipped_nll
from .fusion import Fused
from .metrics import MIN_THREADED, dice_score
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
        scores = _scores(others, mask, size, methods, by_object, step)
        rows += [{"structure": name, "method": METHODS[method], "rater": rater} | scores[method] for method in METHODS]
    summary = [
        {"structure": name, "method": method} | means(own, "nll relative_nll brier dice")
        for method, own in grouped(rows, "method").items()
    ]
    return {"methods": summary, "methods-by-rater": rows, "staple": staple_rows(fused, methods)}


def _scores(
    masks: list[Mask], held_out: Mask, size: float, methods: Baselines, by_object: bool, progress: Progress
) -> dict[str, Row]:
    """Return how well each method's map of some masks predicts another."""

    def score(method: str, step: Progress) -> Row:
        if method != "shapeodds":
            fitted = methods.fit(method, masks, step)
        elif any(mask.count for mask in masks):
            # The box ends at the masks only where the scan does, so this is the map that these raters alone would get.
            box = methods.box
            fit = consensus.fit_masks(masks, methods.spacing, box, scan=box, by_object=by_object, progress=step)
            fitted = Map(solver.sigmoid(fit.field), fit.box, fit.mask, fit.smoothness)
        else:
            fitted = methods.fit("majority-vote", masks)
        return held_out_scores(fitted, held_out, size)

    # The slowest start first.
    order, threads = list(reversed(METHODS)), None if methods.box.size >= MIN_THREADED else 1
    return dict(zip(order, each_on_threads(score, order, progress, "Comparing methods", threads=threads), strict=True))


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
