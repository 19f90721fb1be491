"""Is a new segmentation as plausible as the raters' own?"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import consensus, solver
from ..errors import ShapeOddsError
from ..inputs import (
    Box,
    Mask,
    NameMap,
    Segment,
    Segmentation,
    Structure,
    check_distinct,
    check_label_values,
    dice,
    is_label,
    match,
    quoted,
    reframe,
    union,
    unique_names,
    with_ignore_value,
)
from ..options import takes
from ..progress import Progress, monotonic, parts
from ..result import Image, Result
from ..tables import Row, grouped, in_unit, mean, rows_of
from . import places, predictions, raters, report, storage
from .fusion import Fused, held_out
from .metrics import VoxelUnits, detection_of, dice_score, segmentation_metrics
from .options import Options, ScoreOptions
from .predictions import Placed
from .storage import OutputGrid
from .tables import SCHEMA

MAX_DISPUTED = 0.25
"""A rater drew the consensus's objects if the missed and the extra ones are at most this share of its volume."""
KINDS = {"separate": "separate part added", "outside": "added", "inside": "missing"}


@takes(ScoreOptions)
def score(
    result: Result,
    segmentations: Sequence[Segmentation],
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Score new segmentations under a consensus result's maps, beside its raters.

    Parameters
    ----------
    result
        What `consensus` returned, or that result loaded again.
    segmentations
        The new ones, on any grid of the same scan. Without a `mapping`, the result's own is used.
    progress
        Called with the fraction done and a message. It can raise `Cancelled`.

    Returns
    -------
    Result
        The tables "scores" and "departures", and a volume of each mask's negative log-likelihood, voxel by voxel.
        Probability maps add the table "reliability" and its diagrams.
    """
    chosen, output = ScoreOptions(**options), storage.load_grid(result)
    mapping = chosen.mapping
    if not segmentations:
        raise ShapeOddsError("There is nothing to score. Give one or more segmentations.")
    check_distinct(segmentations)
    scoring, locating = parts(monotonic(progress), [4, 1])
    rules, structures = mapping or result.settings.get("mapping") or {}, list(result.facts["structures"])
    segmentations = [
        _with_absent(replace(each, name=name), structures, rules)
        for name, each in zip(unique_names(segmentations), with_ignore_value(segmentations), strict=True)
    ]
    if mapping:
        match(segmentations, mapping=mapping)  # Refuses a rule that fits none of them.
    fused = [storage.load_structure(result, name) for name in structures]
    scored = Result("score", "", settings=chosen.settings() | {"mapping": mapping or None})
    new: dict[str, dict[str, Placed]] = defaultdict(dict)
    for segmentation in segmentations:
        scoring(0.0, f"Aligning {segmentation.name}")
        placed = _place(segmentation, [each.structure for each in fused], output, rules, chosen.threshold)
        scored.inputs[segmentation.name] = segmentation.source
        scored.notes += placed.notes
        for structure in placed.masks:
            new[structure][segmentation.name] = placed

    rows = _scores(fused, new, result, output, scoring)
    departures, bins = [], []
    pairs = [(each, name, placed) for each in fused for name, placed in new[each.structure.name].items()]
    for (each, name, placed), step in zip(pairs, parts(locating, [1] * len(pairs)), strict=True):
        image, found = _departures(each, name, placed, output, step)
        scored.images.append(image)
        departures += found
        if each.structure.name in placed.probabilities:
            key: Row = {"structure": each.structure.name, "segmentation": name}
            figures, own = predictions.calibration(placed, each.structure)
            next(row for row in rows if key.items() <= row.items()).update(figures)
            bins += [key | row for row in own]
    measure = output.units.measure
    scored.tables = [SCHEMA.table("scores", rows, measure), SCHEMA.table("departures", departures, measure)]
    scored.tables += [SCHEMA.table("reliability", bins)] if bins else []
    scored.charts = predictions.reliability_diagrams(bins, "segmentation")
    scored.conclusion = report.verdicts(rows)
    scored.facts = {"measure": measure, "raters": dict(result.inputs)}
    return in_unit(scored, output.grid.unit)


def _scores(
    fused: list[Fused], new: dict[str, dict[str, Placed]], result: Result, output: OutputGrid, progress: Progress
) -> list[Row]:
    """Return the rows of the new masks and of the raters."""
    units, tolerance = output.units, result.settings.get("surface_tolerance", Options.surface_tolerance)
    judged, trials = _held_out_scores(fused, new, result, units, tolerance, progress)
    rows = []
    for each in (each for each in fused if new[each.structure.name]):
        structure, peers = each.structure, _peers(each)
        own: list[Row] = [
            row | {"segmentation": row["rater"], "role": "rater", "held_out_nll": row["nll"]}
            for row in judged.get(structure.name, [])
        ]
        for row in own:
            rest = [peer for peer in peers if peer != row["rater"]] if row["rater"] in peers else []
            row["pairwise_dice"] = mean(raters.pair_dice(structure, row["rater"], peer) for peer in rest)
        fresh: list[Row] = []
        for name, placed in new[structure.name].items():
            mask, ignored = placed.masks[structure.name], placed.abstained
            overlaps = [
                dice_score(mask, structure.masks[peer], union([ignored, raters.abstained(structure, peer)]))
                for peer in peers
            ]
            row = {"structure": structure.name, "segmentation": name, "role": "new", "pairwise_dice": mean(overlaps)}
            row |= {"nll": float(each.fit.score(mask, ignored=ignored)), "volume": units.size(mask.count)}
            row |= {"held_out_nll": mean(trials[structure.name, name])}
            row |= segmentation_metrics(mask, each.mask, units, tolerance, progress, ignored=ignored)
            row |= detection_of(mask, each.objects, units.grid.spacing, ignored=ignored)
            fresh.append(row | {"verdict": _verdict(row, [theirs for theirs in own if theirs["rater"] in peers], own)})
        usual = mean(row["nll"] for row in own) or math.nan
        rows += [{"verdict": "", "ratio": row["held_out_nll"] / usual} | row for row in fresh + own]
    return rows


def _held_out_scores(
    fused: list[Fused],
    new: dict[str, dict[str, Placed]],
    result: Result,
    units: VoxelUnits,
    tolerance: float,
    progress: Progress,
) -> tuple[dict[str, list[Row]], dict[tuple[str, str], list[float]]]:
    """Return each structure's rows of held-out raters, and each new mask's scores under the same maps.

    A map of all raters predicts better than one that lacks a rater, which would flatter a new mask. Those maps are
    solved again only where the run did not compare the raters, or a new mask abstains.
    """
    exclusive, trials, unknown = result.settings.get("exclusive", False), defaultdict(list), []
    wanted = {each: new[each.structure.name] for each in fused if new[each.structure.name]}
    for each, own in wanted.items():
        maps = storage.load_held_out(result, each.structure)
        if maps is None or any(placed.abstained.count for placed in own.values()):
            unknown.append(each)
            continue
        for name, placed in own.items():
            trials[each.structure.name, name] = [maps.score(placed.masks[each.structure.name])]
    judged = grouped(rows_of(result.table("raters"), units.measure), "structure") if trials else {}
    judged |= {each.structure.name: [] for each in unknown}
    for rater, each, others in held_out(fused if exclusive and unknown else unknown, exclusive, progress):
        if each in unknown:
            structure = each.structure.name
            judged[structure].append(raters.judged(rater, each, others, units, tolerance, progress))
            for name, placed in wanted[each].items():
                trials[structure, name].append(others.score(placed.masks[structure], ignored=placed.abstained))
    return judged, trials


def _peers(fused: Fused) -> list[str]:
    """Return the raters who set the standard. One who is empty or drew something else would let any mask pass.

    They are those who drew the objects that the consensus has, if most did, and otherwise all who drew any of them.
    """
    objects, numbers = fused.objects, [fused.raters.index(rater) for rater in fused.structure.masks]
    allowed = MAX_DISPUTED * sum(each.volume for each in objects if each.kept)
    wrong = {
        at: sum(each.volume for each in objects if at in each.voters and each.kept != (at in each.masks))
        for at in numbers
    }
    peers = [at for at in numbers if wrong[at] <= allowed]
    if 2 * len(peers) <= len(numbers):
        peers = [at for at in numbers if any(each.kept and at in each.masks for each in objects)]
    return [fused.raters[at] for at in peers]


def _verdict(new: Row, peers: list[Row], own: list[Row]) -> str:
    """The verdict rests on overlap, which treats too little and too much alike. The likelihood favours too little."""
    if not new["volume"] and 2 * sum(bool(row["volume"]) for row in own) > len(own):
        return "less plausible"
    if len(peers) < 2:
        return "cannot tell"
    if not any(row["volume"] for row in peers):
        return "less plausible" if new["volume"] else "as plausible"
    overlaps = new["pairwise_dice"] >= (1 - raters.TIE) * min(row["pairwise_dice"] for row in peers)
    complete = all(new[key] <= max(row[key] for row in peers) for key in ("missed", "extra"))
    return "as plausible" if overlaps and complete and new["pairwise_dice"] else "less plausible"


def _departures(
    fused: Fused, name: str, placed: Placed, output: OutputGrid, progress: Progress
) -> tuple[Image, list[Row]]:
    """Return the volume of each voxel's negative log-likelihood, and the rows of the places where it gathers."""
    structure, fit = fused.structure.name, fused.fit
    mask = placed.masks[structure]
    box = Box.around([fit.box, mask.box])
    inside, nll = mask.on(box), reframe(fit.field, fit.box, box, -np.inf)
    solver.in_slabs(_to_nll, nll, inside)
    if placed.abstained.count:
        nll[placed.abstained.on(box)] = 0
    differences = nll * (inside != fused.mask.on(box))
    rows = [
        {"structure": structure, "segmentation": name, "rank": rank, "kind": KINDS[place.side], "nll": place.weight}
        | place.row(output.units)
        for rank, place in enumerate(places.find_places(differences, box, fused.mask, output.units, progress), 1)
    ]
    wide = replace(output, extent=Box.around([output.extent, mask.box]))
    return wide.image(f"departure-{name}-{structure}", "scalar", nll, box, unit="nats"), rows


def _to_nll(log_odds: NDArray, inside: NDArray) -> None:
    """Replace each voxel's log-odds by the negative log-likelihood of its value in a mask."""
    # Beyond the working box, background costs nothing and foreground has the least probability that the model allows.
    log_odds[inside & np.isinf(log_odds)] = consensus.OUTSIDE
    against = np.where(inside, -log_odds, log_odds)
    np.add(np.maximum(against, 0), np.log1p(np.exp(-abs(against))), log_odds)


def _with_absent(new: Segmentation, structures: Sequence[str], mapping: NameMap) -> Segmentation:
    """Return a segmentation with an empty segment for what it says is absent, so that a miss is scored as one.

    A label map says of every voxel what it is. Of one structure, though, any value may stand for that structure.
    """
    if (new.segments and len(structures) == 1) or any(segment.label is None for segment in new.segments):
        return new
    keys = [str(key).casefold().removeprefix(f"{new.name}:".casefold()).strip() for key in mapping]
    named = [*filter(is_label, structures), *keys]
    values = {int(found[1]) for name in named if (found := re.fullmatch(r"(?:label_)?(\d+)", name))}
    lacking = sorted(values - {0, *(segment.label for segment in new.segments)})
    blanks = [Segment(f"label_{value}", Mask.empty(), label=value) for value in lacking]
    if not (new.segments or blanks):
        blanks = [Segment(name, Mask.empty()) for name in structures]
    return replace(new, segments=[*new.segments, *blanks])


def _place(
    new: Segmentation, structures: Sequence[Structure], output: OutputGrid, mapping: NameMap, threshold: float | None
) -> Placed:
    """Return a new segmentation in the result's indices, with notes. Refuse one that does not fit the result."""
    placed = predictions.place([new], structures, output, mapping, threshold=threshold)
    masks, extra, notes = placed.masks, placed.unmatched, placed.notes
    if not masks or (extra and not any(mask.count for mask in masks.values())):
        raise ShapeOddsError(
            f"{new.name} has none of the result's structures, which are {quoted(each.name for each in structures)}. "
            f"It has {quoted(extra) or 'no segments'}. Give them the same names, or map its segments to them "
            '("*" maps them all to one).'
        )
    check_label_values({each.name: each.masks | {new.name: masks.get(each.name, Mask.empty(3))} for each in structures})
    for each in (each for each in structures if each.name in masks):
        if twins := [rater for rater, mask in each.masks.items() if dice(mask, masks[each.name]) == 1]:
            notes.append(f"{new.name}'s {each.name} equals that of {twins[0]}, who helped to make the map.")
    if blank := [name for name, mask in masks.items() if not mask.count]:
        notes.append(f"{new.name} has no voxel of {quoted(blank)}, which is scored as a miss.")
    if absent := [each.name for each in structures if each.name not in masks]:
        notes.append(f"{new.name} has no {quoted(absent)}, so that was not scored.")
    if extra:
        notes.append(f"{new.name} also has {quoted(extra)}, which the result lacks.")
    return placed
