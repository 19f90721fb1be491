"""A case: several raters' segmentations of one scan, matched and put on one grid."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..colors import Color
from ..errors import ShapeOddsError
from ..progress import Progress, part
from .abstention import Gaps, find_gaps, with_ignore_value
from .geometry import Box, Grid, covering_box
from .masks import Mask, Segment, Segmentation, Volume, resample_mask, union
from .matching import TRUE, NameMap, match
from .names import code_key, is_label, listing, most_common, names_void, unique_names
from .placement import common_grid, equally_thick, in_common_units, with_known_position
from .validation import (
    check_geometry_conflicts,
    check_label_values,
    check_negatives,
    check_one_scan,
    check_pictures,
    coincide,
)


@dataclass(frozen=True, eq=False)
class Structure:
    """One structure as each rater drew it."""

    name: str
    masks: dict[str, Mask]
    """By rater, in the case's indices. A rater who left it out is absent; one who drew it empty has an empty mask."""
    color: Color | None = None
    terminology: str | None = None
    label: int | None = None
    """Its value in the raters' label maps, which no other structure of the case has."""
    abstained: dict[str, Mask] = field(default_factory=dict)
    """By rater, where that rater gave no vote, which is never in the rater's mask. Most raters have no entry."""


@dataclass(frozen=True, eq=False)
class Case:
    """What the analysis of one scan starts from."""

    raters: dict[str, str]
    """Each rater's unique name, and the path or node ID that it came from."""
    grid: Grid
    """Covers every rater's stored array."""
    structures: list[Structure]
    scan: Box | None = None
    """The scan's extent in the grid's indices, where it is known."""
    notes: list[str] = field(default_factory=list)


def assemble(
    segmentations: Sequence[Segmentation],
    *,
    structures: Sequence[str] | str | None = None,
    mapping: NameMap | None = None,
    reference: Grid | Volume | None = None,
    classes: bool = False,
    sparse: bool | None = None,
    progress: Progress | None = None,
) -> Case:
    """Match the raters' structures, check that they are of one scan, and put them on one grid.

    `structures`, `mapping` and `classes` are as for `match`. The grid is that of `reference`, or by default the
    raters' finest. `sparse` says whether empty slices between drawn ones were skipped; see `_with_skipped_slices`.
    """
    if not segmentations:
        raise ShapeOddsError("There are no segmentations. Give one for each rater.")
    check_distinct(segmentations)
    asked = [
        *([structures] if isinstance(structures, str) else structures or []),
        *(key for key, to in (mapping or {}).items() if to),
    ]
    # Whoever asks for the label 255 by name takes it for a structure.
    segmentations = with_ignore_value(segmentations, 0 if any(map(names_void, asked)) else None)
    matching = match(segmentations, structures=structures, mapping=mapping, classes=classes)
    raters = dict(zip(matching.raters, segmentations, strict=True))
    if not matching.structures:
        held = {name: [segment.name for segment in rater.segments] for name, rater in raters.items()}
        raise ShapeOddsError(
            f"No structure could be matched across the raters. There are {listing(held)}. Default names such as "
            "Segment_1 do not say which of several is which. Give the same structure the same name, or map the "
            'segments to structures ("*" maps them all to one).'
        )

    raters, given = in_common_units(raters, reference.grid if isinstance(reference, Volume) else reference)
    placed = equally_thick(with_known_position(raters), given)
    notes = sorted({note for rater in segmentations for note in rater.notes}) + matching.notes
    notes += check_one_scan(placed, given)
    grid, scan, grid_notes = common_grid(placed, given)
    if grid.unit == "px":
        grid_notes.append("The pictures state no pixel size, so lengths are in pixels (px). Give pixel_size for mm.")

    raters |= placed
    void = {
        name: resample_mask(rater.abstained, rater.grid, grid)
        for name, rater in raters.items()
        if rater.abstained and rater.abstained.count
    }
    # A small structure in a sparse label map may be on too few slices to show that by itself.
    throughout = {
        name: find_gaps(union([each.mask for each in rater.segments]))
        if sparse is not False and len(rater.segments) > 1 and all(each.label for each in rater.segments)
        else None
        for name, rater in raters.items()
    }
    found: list[Structure] = []
    by_value = {}
    for number, (name, members) in enumerate(matching.structures.items()):
        segments = {rater: [raters[rater].segments[index] for index in members[rater]] for rater in members}
        stored, masks = {}, {}
        for rater in members:
            part(progress)(number / len(matching.structures), f"Aligning {name} of {rater}")
            stored[rater] = union([each.mask for each in segments[rater]])
            masks[rater] = resample_mask(stored[rater], raters[rater].grid, grid)
        if len(matching.structures) == 1:
            check_negatives(masks, grid.box)
        own = [each for rater in sorted(members) for each in segments[rater]]
        unnamed = [each.name for each in own if is_label(each.name)]
        if not mapping:
            _check_one_structure(segments, masks)
        by_value[name if mapping or not unnamed else unnamed[0]] = masks
        codes = [each.terminology for each in own]
        terminology = most_common(filter(code_key, codes)) or most_common(codes)
        abstained = {rater: void[rater] - masks[rater] for rater in members if rater in void}
        structure = Structure(
            name, masks, most_common(each.color for each in own), terminology, _label(name, own), abstained
        )
        found.append(_with_skipped_slices(structure, stored, throughout, raters, grid, sparse, notes))
    notes += check_label_values(by_value, classes)

    uses = Counter(each.label for each in found)
    found = [each if uses[each.label] == 1 else replace(each, label=None) for each in found]
    sources = {name: rater.source for name, rater in raters.items()}
    return Case(sources, grid, found, scan, notes + grid_notes)


def _label(name: str, segments: list[Segment]) -> int | None:
    """Return the value that most raters gave a structure, or the one that it was mapped to."""
    values = sorted(each.label for each in segments if each.label and not each.name.startswith("color_"))
    if is_label(name) and name.startswith("label_") and not (name == "label_1" and set(values) <= set(TRUE)):
        return int(name.removeprefix("label_"))
    return most_common(values)


def _with_skipped_slices(
    structure: Structure,
    stored: Mapping[str, Mask],
    throughout: Mapping[str, Gaps | None],
    raters: Mapping[str, Segmentation],
    grid: Grid,
    sparse: bool | None,
    notes: list[str],
) -> Structure:
    """Return a structure on which raters abstain in the slices that they skipped, given their masks as `stored`.

    If all skipped slices, nobody would have a vote there, so their gaps are filled instead. But then the gaps may be
    real, as between the discs of a spine in thick slices, so that takes `sparse`.
    """
    drawn = {rater: mask for rater, mask in stored.items() if mask.count and sparse is not False}
    skipping = {
        rater: gaps
        for rater, mask in drawn.items()
        if (gaps := throughout[rater] or find_gaps(mask, 1 if sparse else 2))
    }
    if not skipping:
        return structure
    who = f'{", ".join(sorted(skipping))} drew "{structure.name}" on single slices, with empty ones between'
    masks, abstained = dict(structure.masks), dict(structure.abstained)
    if any(min(mask.box.shape) > 1 for rater, mask in drawn.items() if rater not in skipping):
        notes.append(f"{who}. The skipped slices count as no vote. With sparse=False they count as background.")
        # Far from all masks, a vote changes nothing. Memory then follows the structure and not the scan.
        around = Box.around(mask.box for mask in masks.values())
        around = around.grown(np.floor_divide(around.shape, 2) + 8) & grid.box
        for rater, gaps in skipping.items():
            own = raters[rater].grid
            skipped = resample_mask(gaps.slices(covering_box(grid, own, around)), own, grid)
            skipped = union([Mask.of(skipped.on(around), around), abstained.get(rater, Mask.empty())])
            abstained[rater] = skipped - masks[rater]
    elif sparse:
        notes.append(f"{who}. Those were filled by interpolating each rater's outlines.")
        for rater, gaps in skipping.items():
            own = raters[rater].grid
            filled = resample_mask(gaps.filled(stored[rater], own), own, grid)
            masks[rater] = Mask.of(filled.on(inside := filled.box & grid.box), inside)
        abstained = {rater: mask - masks[rater] for rater, mask in abstained.items()}
    else:
        raise ShapeOddsError(
            f"{who}. Were those skipped? If so, give sparse=True (--sparse) to interpolate them, or fill them in "
            "Slicer's Segment Editor. If they are really empty, give sparse=False (--no-sparse)."
        )
    return replace(structure, masks=masks, abstained=abstained)


def combine(name: str, parts: Sequence[Segmentation]) -> Segmentation:
    """Return as one segmentation what a rater saved in several, such as a file for each structure."""
    named = in_common_units(dict(zip(unique_names(parts), parts, strict=True)), None)[0]
    parts, placed = list(named.values()), with_known_position(named)
    check_pictures(placed)
    check_geometry_conflicts({name: each.scan_grid for name, each in placed.items()})
    grid, scan, notes = common_grid(placed, None)
    segments = [
        replace(segment, mask=resample_mask(segment.mask, each.grid, grid))
        for each in parts
        for segment in each.segments
    ]
    notes += [note for each in parts for note in each.notes]
    source = "; ".join(each.source for each in parts)
    abstained = union([resample_mask(each.abstained or Mask.empty(), each.grid, grid) for each in parts])
    geometry = all(each.has_geometry for each in parts)
    return Segmentation(name, grid, segments, scan, source, notes, geometry, abstained=abstained)


def check_distinct(segmentations: Sequence[Segmentation]) -> None:
    """Refuse a file or node that is given twice. Equal masks from different sources are valid."""
    seen = set()
    for segmentation in segmentations:
        if (source := segmentation.source or id(segmentation)) in seen:
            raise ShapeOddsError(f"{segmentation.name} ({segmentation.source}) is given twice. Give each one once.")
        seen.add(source)


def _check_one_structure(segments: dict[str, list[Segment]], masks: dict[str, Mask]) -> None:
    values = {rater: [each.name for each in found if is_label(each.name)] for rater, found in segments.items()}
    values = {rater: names for rater, names in values.items() if names}
    if not coincide([(names[0], masks[rater]) for rater, names in values.items()]):
        raise ShapeOddsError(
            f"The raters use different label values, in different places: {listing(values)}. "
            'If these are one structure, map "*" to its name.'
        )
