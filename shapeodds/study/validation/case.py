"""One case of a validation: each model against each rater, and the raters against each other in the same way."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from ...consensus import Object, find_objects
from ...errors import ShapeOddsError
from ...inputs import Box, Mask, NameMap, Segmentation, Structure, dice, is_label, name_key, quoted
from ...progress import Progress, parts
from ...result import Result
from ...tables import Row, grouped, in_unit, mean, means, rows_of
from .. import predictions, storage
from ..cohort.cases import same_structure
from ..metrics import VoxelUnits, added_path_length, coverage, detection_of, segmentation_metrics
from ..predictions import Placed
from ..raters import abstained
from . import Options
from .tables import PAIRWISE, SCHEMA

Prediction = Sequence[Segmentation] | str
"""A model's files or nodes for one case, of which there may be none, or why they cannot be read."""
DRAWN, EMPTY, MISSING, UNUSABLE, ABSENT = "drawn", "empty", "missing", "unusable", "absent"


@dataclass(frozen=True)
class Design:
    """What one case needs to know of the cohort and the options."""

    structures: dict[str, str | None]
    """Each of the cohort's structures, and its name in this case. None where the raters agree that it is absent."""
    others: list[str]
    """The cohort's structures that a prediction may have, but that are not judged in this case."""
    mapping: NameMap
    classes: bool
    threshold: float | None
    tolerance: float

    @staticmethod
    def by_case(cohort: Result, options: Options) -> dict[str, Design]:
        """Return the design of each case that a cohort's run finished."""
        if cohort.analysis != "cohort":
            hint = " For one case, use score." if cohort.analysis == "consensus" else ""
            raise ShapeOddsError(f'This is a result of "{cohort.analysis}". Give the result of a cohort.{hint}')
        names = list(cohort.table("cohort-structures")["structure"])
        chosen = [_named(name, names) for name in options.structures or names]
        absent = cohort.facts.get("absent", {})
        # Format 1 did not record whether label values are classes. A mapping of values says that they are.
        classes = cohort.facts.get("classes", sum(map(is_label, names)) > 1)
        classes |= any(is_label(key) or key.isdecimal() for key in options.mapping or ())
        tolerance = options.surface_tolerance
        designs = {}
        for case, rows in grouped(rows_of(cohort.table("structures")), "case").items():
            own = {row["structure"]: row["structure"] for row in rows if row["fused"]}
            own |= dict.fromkeys(absent.get(case, []))
            designs[case] = Design(
                {name: own[name] for name in chosen if name in own},
                # One structure that was asked for may be all that a model draws, under any name.
                [name for name in (chosen if len(chosen) == 1 else names) if name not in own or name not in chosen],
                options.mapping or cohort.settings.get("mapping") or {},
                classes,
                options.threshold,
                cohort.settings["surface_tolerance"] if tolerance is None else tolerance,
            )
        return designs


def _named(name: str, names: list[str]) -> str:
    keys = {name_key(each): each for each in names}
    if found := keys.get(name_key(name)) or keys.get(name_key(f"label_{name}")):
        return found
    raise ShapeOddsError(f'The cohort has no structure "{name}". It has {quoted(names)}.')


def validate_case(consensus: Result, models: Mapping[str, Prediction], design: Design, progress: Progress) -> Result:
    """Return how each model's prediction compares with the raters of a case's `consensus` result.

    Only the raters' own masks are used. A prediction that is missing or cannot be used counts as empty.
    """
    output, stored = storage.load_grid(consensus), list(consensus.facts["structures"])
    own = {name: same_structure(name, stored) for name, there in design.structures.items() if there}
    structures = [
        replace(storage.load_structure(consensus, own[name]).structure, name=name)
        if name in own
        else Structure(name, dict.fromkeys(consensus.inputs, Mask.empty()))
        for name in design.structures
    ]
    known = [*structures, *(Structure(name, {}) for name in design.others)]
    comparisons = [_Comparison(each, output.units, design.tolerance) for each in structures]
    result = Result("validate-case", "")
    result.facts = {"measure": output.units.measure, "structures": own, "unusable": {}, "unmatched": {}, "maps": []}
    rows, bins, drawn = [], [], {}
    for (model, given), share in zip(models.items(), parts(progress, [1] * len(models)), strict=True):
        placed = Placed()
        try:
            if isinstance(given, str):
                raise ShapeOddsError(given)
            if given:
                result.inputs[model] = "; ".join(each.source for each in given)
                given = [replace(each, name=model) for each in given]
                placed = predictions.place(
                    given, known, output, design.mapping, classes=design.classes, threshold=design.threshold
                )
        except ShapeOddsError as error:
            result.facts["unusable"][model] = str(error)
        result.facts["unmatched"][model] = placed.unmatched
        result.facts["maps"] += [model] if placed.probabilities else []
        result.notes += placed.notes
        if twin := _twin(placed, structures):
            result.notes.append(
                f"{model} equals {twin}, voxel for voxel, so it was compared with the other raters only."
            )
        blank = UNUSABLE if model in result.facts["unusable"] else EMPTY if given else MISSING
        for comparison, step in zip(comparisons, parts(share, [1] * len(comparisons)), strict=True):
            structure = comparison.structure
            step(0, f"Comparing {model} with the raters of {structure.name}")
            mask = placed.masks.get(structure.name, Mask.empty())
            raters = {name: each for name, each in structure.masks.items() if name != twin} or structure.masks
            row: Row = {"model": model, "structure": structure.name}
            if not any(each.count for each in [mask, *raters.values()]):
                rows.append(row | {"status": ABSENT, "raters": len(raters)})
                continue
            # A model that gives probability maps may give nothing for a case, which is a probability of 0.
            if placed.probabilities or not mask.count:
                void = {name: each for name, each in structure.abstained.items() if name in raters}
                scores, own_bins = predictions.calibration(placed, replace(structure, masks=raters, abstained=void))
                bins += [row | each for each in own_bins]
                row |= scores
            rows.append(row | {"status": DRAWN if mask.count else blank} | comparison.row(mask, raters, step))
        drawn[model] = [(each, placed.masks[each.name]) for each in structures if each.name in placed.masks]

    boxes = [mask.box for masks in drawn.values() for _, mask in masks]
    wide = replace(output, extent=Box.around([output.extent, *boxes]))
    result.segmentations = [wide.segmentation(model, masks) for model, masks in drawn.items() if masks]
    result.tables = [SCHEMA.table("comparisons", rows, output.units.measure), SCHEMA.table("reliability", bins)]
    result.conclusion = f"{quoted(models)} beside the raters of one case."
    return in_unit(result, output.grid.unit)


def _twin(placed: Placed, structures: list[Structure]) -> str | None:
    """Return the one rater whom a prediction repeats. That rater's agreement with it would be no evidence."""

    def repeats(rater: str) -> bool:
        pairs = [(each.masks[rater], placed.masks.get(each.name)) for each in structures if rater in each.masks]
        drawn = [dice(theirs, own) for theirs, own in pairs if own is not None and (own.count or theirs.count)]
        return set(drawn) == {1}

    twins = list(filter(repeats, {rater for each in structures for rater in each.masks}))
    return twins[0] if len(twins) == 1 else None


class _Comparison:
    """The raters of one structure. What they score against each other is found once, for all models."""

    def __init__(self, structure: Structure, units: VoxelUnits, tolerance: float) -> None:
        self.structure, self.units, self.tolerance = structure, units, tolerance
        self._between: dict[tuple[str, str], list[Row]] = {}
        self._objects: dict[tuple[str, ...], list[Object]] = {}

    def row(self, mask: Mask, raters: Mapping[str, Mask], progress: Progress) -> Row:
        """Return a model's means over the raters, and under raters_ the same means over all their pairs."""
        own: list[Row] = []
        theirs: list[Row] = []
        for rater in raters:
            progress(len(own) / len(raters), f"Comparing with {rater}")
            own.append(self._surfaces(mask, rater) | self._one_way(mask, rater))
        for rater, other in combinations(raters, 2):
            progress(1, f"Comparing {rater} with {other}")
            if (rater, other) not in self._between:
                found = self._surfaces(raters[rater], other, rater)
                ways = (rater, other), (other, rater)
                self._between[rater, other] = [found | self._one_way(raters[a], b, a) for a, b in ways]
            theirs += self._between[rater, other]
        model, peers = means(own, PAIRWISE), means(theirs, PAIRWISE)
        row = model | self._against_all(mask, *raters) | {f"raters_{key}": value for key, value in peers.items()}
        return row | {"raters": len(raters), "difference": model["dice"] - peers["dice"]}

    def _surfaces(self, mask: Mask, rater: str, *owner: str) -> Row:
        """Return the metrics that are the same both ways, where the rater and the mask's `owner` voted."""
        ignored = abstained(self.structure, rater, *owner)
        found = segmentation_metrics(mask, self.structure.masks[rater], self.units, self.tolerance, ignored=ignored)
        # Leaving out pairs of empty masks would hide what a model draws where the raters agree that there is nothing.
        return found | {"dice": 1.0, "surface_dice": 1.0} if math.isnan(found["dice"]) else found

    def _one_way(self, mask: Mask, rater: str, *owner: str) -> Row:
        """Return the metrics that take the rater's mask for the reference."""
        ignored = abstained(self.structure, rater, *owner)
        f1 = detection_of(mask, self._objects_of(rater), self.units.grid.spacing, ignored=ignored)["f1"]
        mask, reference = mask - ignored, self.structure.masks[rater] - ignored
        path = added_path_length(mask, reference, self.units, self.tolerance)
        return coverage(mask, reference) | {"added_path_length": path, "pairwise_f1": 1.0 if math.isnan(f1) else f1}

    def _against_all(self, mask: Mask, *raters: str) -> Row:
        """Return the volume against the raters' mean, and the objects against those that half of them drew."""
        ignored = abstained(self.structure, *raters)
        volume = mean((self.structure.masks[rater] - ignored).count for rater in raters) or math.nan
        found = {"volume": self.units.size(mask.count), "volume_bias": 100 * ((mask - ignored).count / volume - 1)}
        return found | detection_of(mask, self._objects_of(*raters), self.units.grid.spacing)

    def _objects_of(self, *raters: str) -> list[Object]:
        if raters not in self._objects:
            masks, silent = (
                {at: own[rater] for at, rater in enumerate(raters) if rater in own}
                for own in (self.structure.masks, self.structure.abstained)
            )
            box = Box.around(each.box for each in self.structure.masks.values()).grown(1)
            self._objects[raters] = find_objects(masks, self.units.grid.spacing, box, silent)
        return self._objects[raters]
