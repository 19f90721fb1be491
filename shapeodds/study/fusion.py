"""The map and the consensus of each structure of a case, fitted alone or jointly with the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import consensus, solver
from ..consensus import Fit, Model, Object
from ..errors import ShapeOddsError
from ..inputs import Box, Case, Mask, Structure, shared
from ..progress import Progress, parts
from .options import Options

FAR = 10**6
"""In voxels: beyond any margin."""


@dataclass(frozen=True, eq=False)
class Fused:
    """One structure's map against everything else, whether it was fitted alone or jointly with the others."""

    structure: Structure
    raters: Sequence[str]
    """Of the whole case. Objects number them by their position here."""
    mask: Mask
    """The consensus."""
    load: Callable[[], Fit]
    """Most uses of a stored result need only its masks, so its objects are not found again until `fit` is."""

    @staticmethod
    def of(structure: Structure, raters: Sequence[str], fit: Fit) -> Fused:
        return Fused(structure, raters, fit.mask, lambda: fit)

    @cached_property
    def fit(self) -> Fit:
        return self.load()

    @cached_property
    def objects(self) -> Sequence[Object]:
        """Its lesions, cells or parts, even if the map was made without regard to them."""
        if not self.fit.model.plain:
            return self.fit.objects
        return model_of([self.structure], self.raters, self.fit.box, self.fit.spacing, by_object=True).structures[0]


@dataclass(eq=False)
class HeldOutMaps:
    """What it takes to score any mask under the maps that each lack one rater, without solving them again.

    The negative log-likelihood is linear in the mask. So its mean over those maps follows from that of one known mask,
    and from their mean log-odds at the voxels where the two masks differ.
    """

    known: Mask
    box: Box
    nll: float
    """The mean for `known`."""
    log_odds: NDArray
    """The mean, on `box`."""

    @staticmethod
    def of(structure: Structure, box: Box, nll: float, log_odds: NDArray) -> HeldOutMaps:
        return HeldOutMaps(next(iter(structure.masks.values())), box, nll, log_odds)

    def add(self, fit: Fit, share: float) -> None:
        self.nll += share * fit.score(self.known)
        solver.in_slabs(lambda mean, own: np.add(mean, share * consensus.finite(own), mean), self.log_odds, fit.field)

    def score(self, mask: Mask) -> float:
        known, inside = self.known.on(self.box), mask.on(self.box)
        differs = np.flatnonzero(known != inside)
        change = self.log_odds.ravel()[differs] @ np.where(known.ravel()[differs], 1.0, -1.0)
        return float(self.nll + change - (mask.count - np.count_nonzero(inside)) * consensus.OUTSIDE)


def fuse(case: Case, options: Options, progress: Progress) -> tuple[list[Fused], list[str]]:
    """Return the structures that can be fused, and notes, which name those that cannot."""
    obstacles = {structure.name: _obstacle(structure, case, options) for structure in case.structures}
    notes = [f"{name} has no consensus: {obstacle}" for name, obstacle in obstacles.items() if obstacle]
    structures = [structure for structure in case.structures if not obstacles[structure.name]]
    if not structures:
        raise ShapeOddsError(" ".join(notes) or "The segmentations are all empty. Draw a structure in two or more.")
    raters, overlaps = list(case.raters), _overlaps(structures)
    if options.exclusive and overlaps:
        (first, second), (rater, count) = next(iter(overlaps.items()))
        raise ShapeOddsError(
            f"{first.name} and {second.name} overlap in {count} of the voxels that {rater} drew, so they are "
            "not exclusive. Remove the overlap, or fit each structure alone, as is the default."
        )
    groups = _groups(structures, options.exclusive)
    fits: dict[Structure, Fit] = {}
    failures, concerned = [], defaultdict[str, list[str]](list)
    for group, step in zip(groups, steps(groups, progress), strict=True):
        masks, abstained = _numbered(group, raters)
        settings: dict[str, Any] = {"smoothness": options.smoothness, "by_object": options.by_object, "progress": step}
        try:
            joint = consensus.fit_labels(
                masks, case.grid.spacing, case.grid.box, scan=_scan(case), abstained=abstained, **settings
            )
        except ShapeOddsError as error:
            failures.append(type(error)(f"{_title(group)} has no consensus. {error}"))
            continue
        fits |= zip(group, joint.fits, strict=True)
        for note in joint.notes:
            concerned[note] += [_title(group)] if len(group) == 1 else []
    notes += [f"{', '.join(names)}: {note}" if names else note for note, names in concerned.items()]
    if not any(map(is_drawn, fits)) and failures:
        raise failures[0]
    if not options.exclusive:
        apart = [each for each in fits if not any(each in pair for pair in overlaps)]
        fits |= zip(apart, consensus.partition([fits[each] for each in apart]), strict=True)
    fused = [
        Fused.of(each, raters, replace(fits[each], threshold=options.threshold)) for each in structures if each in fits
    ]
    return fused, [*notes, *map(str, failures)]


def held_out(fused: list[Fused], jointly: bool, progress: Progress) -> Iterator[tuple[str, Fused, Fit]]:
    """Yield each rater of each structure that has several, the structure, and what the other raters make of it."""
    by_structure = {each.structure: each for each in fused if len(each.structure.masks) > 1}
    groups = _groups(list(by_structure), jointly)
    for group, step in zip(groups, steps(groups, progress), strict=True):
        own = [by_structure[structure] for structure in group]
        fits, raters = [each.fit for each in own], own[0].raters
        if len(fits[0].model.structures) != len(fits):  # They were stored one by one.
            model = model_of(group, raters, fits[0].box, fits[0].spacing, by_object=not fits[0].model.plain)
            fits = [replace(fit, model=model) for fit in fits]
        for number, others in consensus.leave_one_out(fits, step):
            for each, fit in zip(own, others, strict=True):
                if raters[number] in each.structure.masks:
                    yield raters[number], each, fit


def model_of(
    structures: Sequence[Structure], raters: Sequence[str], box: Box, spacing: Sequence[float], *, by_object: bool
) -> Model:
    return Model.of(*_numbered(structures, raters), box, spacing, by_object=by_object)


def is_drawn(structure: Structure) -> bool:
    return any(mask.count for mask in structure.masks.values())


def steps(groups: Sequence[Sequence[Structure]], progress: Progress) -> list[Progress]:
    """Return a callback for each group of structures that names it, with a share that follows its size."""

    def named(name: str, step: Progress) -> Progress:
        return lambda fraction, message: step(fraction, f"{name}: {message}")

    sizes = [1 + Box.around(mask.box for each in group for mask in each.masks.values()).size for group in groups]
    return [named(_title(group), step) for group, step in zip(groups, parts(progress, sizes), strict=True)]


def _title(group: Sequence[Structure]) -> str:
    return group[0].name if len(group) == 1 else "The joint map"


def _groups(structures: Sequence[Structure], jointly: bool) -> list[list[Structure]]:
    """Return the structures that are fitted together."""
    together = [each for each in structures if jointly and is_drawn(each)]
    return [group for group in [together, *([each] for each in structures if each not in together)] if group]


def _numbered(
    structures: Sequence[Structure], raters: Sequence[str]
) -> tuple[list[dict[int, Mask]], list[dict[int, Mask]]]:
    """Return each structure's masks, and where its raters abstained, by the raters' positions."""

    def numbered(masks: Mapping[str, Mask]) -> dict[int, Mask]:
        return {raters.index(rater): mask for rater, mask in masks.items()}

    return [numbered(each.masks) for each in structures], [numbered(each.abstained) for each in structures]


def _overlaps(structures: Sequence[Structure]) -> dict[tuple[Structure, Structure], tuple[str, int]]:
    """Return the pairs of structures that overlap in some rater's masks, with that rater and the count of voxels."""
    return {
        (first, second): (rater, count)
        for first, second in combinations(structures, 2)
        for rater in reversed(first.masks)
        if rater in second.masks and (count := shared(first.masks[rater], second.masks[rater]))
    }


def _obstacle(structure: Structure, case: Case, options: Options) -> str | None:
    if len(structure.masks) > 1:
        return None
    if not is_drawn(structure):
        return "it is empty, and no other rater has it."
    (rater,) = structure.masks
    if options.exclusive and len(case.raters) > 1:
        return f"only {rater} drew it. Match it to another rater's structure."
    if options.smoothness is None:
        return (
            f"only {rater} drew it, and choosing the smoothness takes two raters. "
            "Add a rater, match it to another rater's structure, or give a smoothness."
        )
    return None


def _scan(case: Case) -> Box | None:
    """Return the scan's extent. If the structures together touch every side of the grid, that is only a crop."""
    drawn = Box.around(mask.box for structure in case.structures for mask in structure.masks.values())
    return drawn.grown(FAR) if case.scan is None and drawn == case.grid.box else case.scan
