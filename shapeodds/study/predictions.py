"""A new segmentation or probability map beside a case's raters: matching it, placing it, and its calibration."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ..errors import ShapeOddsError
from ..inputs import (
    Box,
    Grid,
    Mask,
    NameMap,
    Segment,
    Segmentation,
    Structure,
    bounding_box,
    check_one_scan,
    covering_box,
    equally_thick,
    in_common_units,
    is_label,
    match,
    resample,
    resample_mask,
    same_lattice,
    union,
)
from ..result import Chart, Series
from ..tables import Row, from_columns, grouped
from .storage import OutputGrid

RESULT = "the consensus result"
THRESHOLD = 0.5
NEGLIGIBLE = 1e-3
"""A softmax is never quite 0. Below this it counts as 0, so that memory and scores do not follow the scan's size."""
MIN_PROBABILITY = 0.01
"""Calibration is judged where a map reaches this or a rater drew. The rest is background, which would swamp it."""
BINS = 10


def is_softmax(channels: Sequence[NDArray] | NDArray) -> bool:
    """Tell whether channels sum to 1. A model that ran on a crop may have left all of them 0 around it."""
    total = np.asarray(sum(channels))
    whole = np.abs(total - 1) < 0.01
    if len(channels) < 2 or not (whole | (total == 0)).all():
        return False
    # Masks of exclusive structures sum to 0 or 1 too, but have no fractions.
    return bool(whole.all() or ((channels[0] > 0.01) & (channels[0] < 0.99)).any())


def with_probabilities(segment: Segment, values: NDArray) -> Segment:
    """Return a segment that holds a probability map, which covers all of its segmentation's grid."""
    whole = Box.of(values.shape)
    box = bounding_box(values >= NEGLIGIBLE)
    kept = np.minimum(values[box.within(whole)], 1, dtype=np.float32)
    return replace(segment, probability=(np.where(kept >= NEGLIGIBLE, kept, np.float32(0)), box))


def probability_segments(channels: Sequence[NDArray]) -> list[Segment]:
    """Return a segment for each channel of a model's output, cut at one half, or none if these are no probabilities.

    Channels are the labels from 1, after the background if they sum to 1. A lone one names no structure. An 8-bit
    image counts if a quarter of it is nearly black, as around a structure.
    """
    if len(channels) == 1 and channels[0].dtype == np.uint8 and np.mean(channels[0] <= 2) > 0.25:
        channels = [channels[0] / np.float32(255)]
    if not any(each.dtype.kind == "f" for each in channels):
        return []
    if not all(each.min() >= -NEGLIGIBLE and each.max() <= 1 + NEGLIGIBLE for each in channels):
        return []
    channels = channels[1:] if is_softmax(channels) else channels
    segments = [
        with_probabilities(Segment(f"label_{label}", Mask.of(values >= THRESHOLD), label=label), values)
        for label, values in enumerate(channels, 1)
    ]
    return segments if len(segments) > 1 else [replace(segments[0], name="segment", label=None)]


@dataclass(eq=False)
class Placed:
    """A new segmentation in the indices of a result's grid."""

    masks: dict[str, Mask] = field(default_factory=dict)
    """Of each structure that it has."""
    probabilities: dict[str, list[tuple[NDArray, Box]]] = field(default_factory=dict)
    """Of each structure that it has a map of: that of each segment that is part of it."""
    abstained: Mask = field(default_factory=Mask.empty)
    """Where it gave no vote."""
    unmatched: list[str] = field(default_factory=list)
    """The segments that are drawn, and are none of the structures."""
    notes: list[str] = field(default_factory=list)


def place(
    parts: Sequence[Segmentation],
    structures: Sequence[Structure],
    output: OutputGrid,
    mapping: NameMap,
    *,
    classes: bool = False,
    threshold: float | None = None,
) -> Placed:
    """Match a new segmentation, which may come in several `parts`, to a result's structures, and put it on its grid.

    With `classes`, a lone label value does not pass for a lone structure of another value. `threshold` cuts any
    probability maps anew.
    """
    drawn = [Segment(each.name, union(list(each.masks.values())), None, each.terminology) for each in structures]
    known, name = Segmentation(RESULT, output.grid, drawn, output.scan), parts[0].name
    placed, pieces = Placed(), []
    for part in parts:
        [part] = equally_thick(in_common_units({name: part}, known.scan_grid)[0], known.scan_grid).values()
        part = replace(part, segments=[_cut(segment, threshold) for segment in part.segments])
        placed.notes += part.notes
        if part.drawn.size:
            placed.notes += check_one_scan({RESULT: known, name: part}, None, advice=False)
            if not same_lattice(part.grid, output.grid):
                placed.notes.append(f"{name} was resampled onto the grid of the raters.")
        if part.abstained:
            placed.abstained = union([placed.abstained, resample_mask(part.abstained, part.grid, output.grid)])
        pieces += [(segment, part.grid) for segment in part.segments]
    segments = [segment for segment, _ in pieces]
    members, ignored = _matched(known, replace(parts[0], segments=segments), mapping, classes)
    for structure, indices in members.items():
        own = [pieces[index] for index in indices]
        placed.masks[structure] = union([resample_mask(each.mask, grid, output.grid) for each, grid in own])
        if maps := [_resampled(*each.probability, grid, output.grid) for each, grid in own if each.probability]:
            placed.probabilities[structure] = maps
    used = {index for indices in [*members.values(), ignored] for index in indices}
    placed.unmatched = [each.name for index, each in enumerate(segments) if index not in used and each.mask.count]
    placed.notes = list(dict.fromkeys(placed.notes))
    return placed


def _cut(segment: Segment, threshold: float | None) -> Segment:
    if segment.probability is None or threshold is None:
        return segment
    values, box = segment.probability
    return replace(segment, mask=Mask.of(values >= threshold, box))


def _matched(
    known: Segmentation, new: Segmentation, mapping: NameMap, classes: bool
) -> tuple[dict[str, list[int]], list[int]]:
    """Return which new segments make each structure, and which the mapping leaves out.

    Only the rules that concern the new segmentation apply, and they must not rename the result's structures.
    """
    rules = {}
    for key, target in mapping.items():
        try:
            match([new], mapping={key: target})
        except ShapeOddsError:
            continue
        rules[key if key.casefold().startswith(f"{new.name}:".casefold()) else f"{new.name}:{key}"] = target
    names = [segment.name for segment in known.segments]
    if classes and any(is_label(segment.name) for segment in new.segments):
        # One segment on each side would match whatever they are called.
        known = replace(known, segments=[*known.segments, Segment("the other classes", Mask.empty())])
    found = match([known, new], mapping=rules).structures.values()
    members = {
        names[own[RESULT][0]]: own[new.name]
        for own in found
        if new.name in own and own.get(RESULT) and own[RESULT][0] < len(names)
    }
    kept = {index for own in match([new], mapping=rules).structures.values() for index in own[new.name]}
    return members, [index for index in range(len(new.segments)) if index not in kept]


def _resampled(values: NDArray, box: Box, source: Grid, target: Grid) -> tuple[NDArray, Box]:
    if not box.size:
        return values, box
    covering = covering_box(source, target, box)
    return resample(values, source.part(box), target.part(covering), order=1), covering


def calibration(placed: Placed, structure: Structure) -> tuple[Row, list[Row]]:
    """Return a prediction's `brier` score and `calibration_error` against the raters, and its reliability bins.

    Each rater's vote on each voxel is one observation. A plain mask counts as probabilities of 0 and 1.
    """
    mask = placed.masks.get(structure.name, Mask.empty())
    maps = placed.probabilities.get(structure.name, [(mask.voxels, mask.box)])
    masks = list(structure.masks.values())
    box = Box.around([Mask.empty().box, *(box for _, box in maps), *(mask.box for mask in masks)])
    probability, (drew, skipped) = np.zeros(box.shape, np.float32), np.zeros((2, *box.shape), np.uint16)
    for total, layers in (
        (probability, maps),
        (drew, [(mask.voxels, mask.box) for mask in masks]),
        (skipped, [(void.on(box), box) for void in structure.abstained.values()]),
    ):
        for values, own in layers:
            if own.size:
                total[own.within(box)] += values
    some = (probability > 0) | (drew > 0)
    p, ones, votes = np.minimum(probability[some], 1, dtype=float), drew[some], len(masks) - skipped[some].astype(int)
    squared_error = float(ones @ (1 - p) ** 2 + (votes - ones) @ p**2)

    judged = (p >= MIN_PROBABILITY) | (ones > 0)
    edges = np.linspace(0, 1, BINS + 1)
    index = np.searchsorted(edges[1:-1], p[judged])
    count, predicted, observed = (np.bincount(index, each[judged], BINS) for each in (votes, votes * p, ones))
    filled = count > 0
    bins = from_columns(
        bin_low=edges[:-1][filled].round(9).tolist(),
        bin_high=edges[1:][filled].round(9).tolist(),
        votes=count[filled].astype(int).tolist(),
        predicted=(predicted[filled] / count[filled]).tolist(),
        observed=(observed[filled] / count[filled]).tolist(),
    )
    brier = squared_error / int(ones.sum()) if ones.any() else math.nan
    return {"brier": brier, "calibration_error": calibration_error(bins)}, bins


def calibration_error(bins: list[Row]) -> float:
    """Return the expected calibration error: how far the mean vote's bin lies from the diagonal."""
    votes = sum(row["votes"] for row in bins)
    return sum(row["votes"] * abs(row["predicted"] - row["observed"]) for row in bins) / votes if votes else math.nan


def pooled(bins: list[Row]) -> list[Row]:
    """Return the reliability bins of several cases as one set."""
    return [
        rows[0]
        | {"votes": (votes := sum(row["votes"] for row in rows))}
        | {key: sum(row["votes"] * row[key] for row in rows) / votes for key in ("predicted", "observed")}
        for _, rows in sorted(grouped(bins, "bin_low").items())
    ]


def reliability_diagrams(bins: list[Row], key: str) -> list[Chart]:
    """Return a diagram for each structure, with a curve for each value of `key`."""
    return [
        Chart(
            f"reliability-{structure}",
            f"Reliability diagram of {structure}",
            "Predicted probability",
            "Share of raters who drew it",
            [
                *(
                    Series(name, [row["predicted"] for row in own], [row["observed"] for row in own])
                    for name, own in grouped(rows, key).items()
                ),
                Series("Perfect calibration", [0.0, 1.0], [0.0, 1.0], "dashed", (0.35, 0.35, 0.35)),
            ],
        )
        for structure, rows in grouped(bins, "structure").items()
    ]
