"""Dividing matched components that are not one object after all: a satellite, an attached part, or another thing."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from ..distances import nearest_voxels
from ..inputs import Box, Mask, shared, union
from ..morphology import components, dilated, indices_of, rim, touch
from .matching import Components, DisjointSets, Masks, finest, joined, match_components
from .votes import count_votes

MIN_DRAWN = 0.25
"""A rater drew a part who has this share of what the fullest has there."""
REACH = 1.3, 2.5
"""An attached part lies beyond a + b / (N - 1) times the median width of the band in which N outlines run. That is
about the 99th percentile of the range of N normal offsets, over its median."""
MIN_DISTANT = 0.1
"""At least this share of the disputed voxels must lie that far out..."""
MIN_PART = 0.01
"""...and a part's share of them, squared, times its share of the raters' median volume must reach this. Both were set
so that smooth generated outlines have no parts and 19 in 20 LIDC nodules none, while a lobe that would move the
consensus by 0.05 Dice usually is one."""
SAMPLE = 2000
"""So many voxels give a median distance to a few per cent."""
MIN_SATELLITE = 25
"""In voxels. On LIDC nodules and cells, smaller components beside an outline were fragments of it."""
MAX_RATIO = 10
"""Masks whose volumes differ by more than this factor are not of one thing."""
MIN_OVERLAP, STANDOUT = 0.6, 3
"""Nor are those that overlap less than this, to within a voxel, and differ so many times more than raters usually do.
Half or double the volume is still the same thing, and four times is not."""


def split(group: Components, spacing: NDArray, box: Box, attached: bool = False) -> Iterator[tuple[Masks, bool]]:
    """Yield the objects in a group of matched components, and whether each is an attached part."""
    masks = joined(group)
    if len(masks) == 1:
        yield masks, attached
    elif parts := _satellite(group, masks) or _attached_parts(group, masks, spacing, box):
        rest = {rater: mask - parts[rater] if rater in parts else mask for rater, mask in masks.items()}
        left = match_components(rest, spacing, box)
        main = max(left, key=lambda own: sum(mask.count for mask in joined(own).values()))
        for own in left:
            yield from split(own, spacing, box, attached if own is main else _hangs_on(own, parts))
        for own in match_components(parts, spacing, box):
            yield from split(own, spacing, box, _hangs_on(own, rest))
    elif len(sides := _alike(masks)) > 1:
        for own in (own for side in sides for own in match_components(side, spacing, box)):
            yield from split(own, spacing, box, attached)
    else:
        yield masks, attached


def _hangs_on(group: Components, other: Masks) -> bool:
    """Return whether every rater of a group drew it in one piece with something else."""
    return all(rater in other and touch(mask, other[rater]) for rater, mask in joined(group).items())


def _satellite(group: Components, masks: Masks) -> Masks:
    """Return what raters drew of a small thing beside a larger one, which one of them drew apart and not all drew."""
    apart = [piece for pieces in group.values() for piece in pieces if len(pieces) > 1 and piece.count >= MIN_SATELLITE]
    overlaps = {piece: {rater: shared(mask, piece) for rater, mask in masks.items()} for piece in apart}
    for piece in sorted(apart, key=lambda piece: (-piece.count, -sum(overlaps[piece].values()), piece.box.start)):
        drawers = [rater for rater, count in overlaps[piece].items() if 2 * count >= piece.count]
        if len(drawers) < 2 or len(drawers) == len(masks) or 2 * piece.count > max(masks[at].count for at in drawers):
            continue
        around = piece.box.grown(2)
        close = dilated(piece.on(around))
        theirs = union([mask for rater, mask in masks.items() if rater not in drawers]).on(around)
        if np.count_nonzero(piece.on(around) & dilated(theirs)) < piece.count / 2:
            return {rater: Mask.of(masks[rater].on(around) & close & ~theirs, around) for rater in drawers}
    return {}


def _alike(masks: Masks) -> list[Masks]:
    """Return the masks in groups of those that are alike enough to be outlines of one thing."""
    raters, frame = list(masks), Box.around(mask.box for mask in masks.values())
    counts = np.array([mask.count for mask in masks.values()])
    if np.count_nonzero(count_votes(list(masks.values()), frame) == len(masks)) >= MIN_OVERLAP * counts.max():
        return [masks]
    near = [Mask(dilated(mask.on(frame)), frame) for mask in masks.values()]
    within = np.array([[shared(mask, other) for other in near] for mask in masks.values()])
    overlaps = (within + within.T) / np.add.outer(counts, counts)
    np.fill_diagonal(overlaps, 0)
    least = min(MIN_OVERLAP, 1 - STANDOUT * (1 - np.median(overlaps.max(axis=1))))
    sets = DisjointSets(len(raters))
    for first, second in combinations(range(len(raters)), 2):
        if overlaps[first, second] >= least and max(counts[[first, second]]) <= MAX_RATIO * min(
            counts[[first, second]]
        ):
            sets.join(first, second)
    sides: dict[int, Masks] = defaultdict(dict)
    for at, rater in enumerate(raters):
        sides[sets.find(at)][rater] = masks[rater]
    return list(sides.values())


def _attached_parts(group: Components, masks: Masks, spacing: NDArray, box: Box) -> Masks:
    """Return what each rater drew of any large parts that not all of them drew."""
    frame = Box.around(mask.box for mask in masks.values()).grown(1) & box
    votes = count_votes(list(masks.values()), frame)
    core, reach = votes == votes.max(), REACH[0] + REACH[1] / (len(masks) - 1)
    undecided = np.flatnonzero(np.greater(votes, 0) > core)
    if dilated(core, int(reach), corners=False).flat[undecided].all():
        return {}
    inner, outer = indices_of(rim(core)), indices_of(rim(votes == 0))
    if not (len(inner) and len(outer)):
        return {}
    # Between voxel centres, even outlines that coincide are half a voxel too far apart.
    width = np.median(nearest_voxels(_sample(inner), outer, spacing.tolist())[0]) - finest(spacing, box) / 2
    # In these units a part begins at a distance of 1. Thick slices differ by whole slices.
    scale = spacing / np.maximum(width, spacing) / (reach + 1e-3)

    def beyond(border: NDArray, voxels: NDArray) -> NDArray[np.bool_]:
        return np.isinf(nearest_voxels(voxels, border, scale.tolist(), limit=1)[0])

    if beyond(inner, np.transpose(np.unravel_index(_sample(undecided), frame.shape))).mean() < MIN_DISTANT / 2:
        return {}
    disputed, far = np.transpose(np.unravel_index(undecided, frame.shape)), np.zeros(frame.shape, bool)
    far[*disputed[beyond(inner, disputed)].T] = True
    if np.count_nonzero(far) < MIN_DISTANT * len(disputed):
        return {}
    distant = components(Mask.of(far, frame))
    volume = np.median([mask.count for mask in masks.values()])
    taken: dict[int, NDArray] = {}
    for part in distant:
        counts = {rater: shared(mask, part) for rater, mask in masks.items()}
        drawers = [rater for rater in masks if counts[rater] >= MIN_DRAWN * max(counts.values())]
        if len(drawers) < len(masks) and part.count >= MIN_DISTANT * max(each.count for each in distant):
            # It goes on from where it is distant back to the core.
            zone = part.on(frame)
            zone[*disputed[~beyond(indices_of(rim(zone)), disputed)].T] = True
            if np.count_nonzero(zone) / volume * (part.count / len(disputed)) ** 2 >= MIN_PART:
                taken |= {rater: taken.get(rater, False) | zone for rater in drawers}
    agreed, parts = Mask.of(core, frame), {}
    for rater, zone in taken.items():
        # Only the components that reach out are cut, and a rest that holds none of the core goes with the part.
        own = union([each for each in group[rater] if (each.on(frame) & zone & far).any()])
        near = components(Mask.of(own.on(frame) & ~zone, frame))
        parts[rater] = own - union([Mask.empty(core.ndim), *(each for each in near if shared(each, agreed))])
    return parts


def _sample(voxels: NDArray) -> NDArray:
    return voxels[:: math.ceil(len(voxels) / SAMPLE)]
