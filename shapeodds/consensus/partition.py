"""The consensus of structures that never overlap in any rater's masks. It is a label map too: no overlaps, no gaps."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from ..inputs import Box, Mask, shared, union
from ..morphology import thin
from .binarize import kept_groups
from .fit import Fit
from .objects import Object
from .votes import count_votes

DECISIVE = 60
"""In log-odds: more than any two maps differ by."""
FAR_SMALLER = 3
"""In halvings of the volume: about half the radius."""
STEPS = 2 * 0.85 ** np.arange(30)
"""How far each round may shift an object's log-odds. They add up to 13, which spans all probabilities that matter."""


def partition(fits: Sequence[Fit]) -> list[Fit]:
    """Return the fits with outlines that agree. A voxel only ever gets a structure that some rater gave it."""
    boxes = {at: Box.around(each.drawn.box for each in fit.objects) for at, fit in enumerate(fits) if fit.objects}
    if not any((first & second).size for first, second in combinations(boxes.values(), 2)):
        return list(fits)
    frame, beaten = Box.around(boxes.values()), _beaten([fit.objects for fit in fits])
    settled = [
        replace(fit, objects=[replace(each, kept=False) if each in beaten else each for each in fit.objects])
        for fit in fits
    ]
    outlined = _yielding([fit.outlines for fit in settled], frame)
    claims = count_votes([outline for own in outlined for outline in own], frame)
    gaps = (claims == 0) & _covered(fits, frame)

    left = sorted(
        (each for fit in settled for each in fit.objects if not each.kept),
        key=lambda each: (-len(each.masks), -each.volume),
    )
    order = {each: at for at, each in enumerate(left)}

    # Every object bids for the overlaps in its outline and for the gaps that its raters drew.
    owners, bids = np.zeros(frame.shape, np.min_scalar_type(len(fits))), []
    for owner, fit in enumerate(settled, 1):
        left_out = [[each] for each in fit.objects if not each.kept]
        groups, nothing = [*kept_groups(fit.objects), *left_out], Mask.empty(len(frame.shape))
        for objects, outline in zip(groups, [*outlined[owner - 1], *[nothing] * len(left_out)], strict=True):
            drawn = union([each.drawn for each in objects])
            where, inside = drawn.box.within(frame), outline.on(drawn.box)
            owners[where][inside] = owner
            overlaps = inside & (claims[where] > 1)
            if (wanted := overlaps | drawn.voxels & gaps[where]).any():
                if objects[0].kept:  # A thin line would break, so it keeps its voxels.
                    merits = fit.field[drawn.box.within(fit.box)][wanted] + DECISIVE * thin(inside)[wanted]
                else:  # The others take what is left in a fixed order, so that one thing gets one class.
                    merits = np.full(np.count_nonzero(wanted), -DECISIVE * (2.0 + order[objects[0]]))
                voxels = np.ravel_multi_index(
                    tuple((np.argwhere(wanted) + drawn.box.start - frame.start).T), frame.shape
                )
                bids.append((owner, voxels, merits, np.count_nonzero(overlaps), outline.count or np.inf))
    if bids:
        bidders, voxels, merits, counts, volumes = zip(*bids, strict=True)
        won, winners = _match_counts(voxels, merits, np.array(counts), np.array(volumes))
        owners.flat[won] = np.array(bidders)[winners]
    outlines = {at: Mask.of(owners[box.within(frame)] == at + 1, box) for at, box in boxes.items()}
    return [replace(fit, outline=outlines.get(at)) for at, fit in enumerate(fits)]


def _yielding(structures: Sequence[Sequence[Mask]], frame: Box) -> list[list[Mask]]:
    """Return each structure's outlines without the voxels of far smaller ones, to which each voxel matters more."""
    smallness = np.zeros(frame.shape, np.uint8)
    halvings = {outline: 64 - outline.count.bit_length() for own in structures for outline in own}
    for outline in sorted((each for each in halvings if each.count), key=halvings.__getitem__):
        smallness[outline.box.within(frame)][outline.voxels] = halvings[outline]
    return [
        [
            Mask.of(each.voxels & (smallness[each.box.within(frame)] < halvings[each] + FAR_SMALLER), each.box)
            if each.count
            else each
            for each in own
        ]
        for own in structures
    ]


def _covered(fits: Sequence[Fit], frame: Box) -> NDArray[np.bool_]:
    """Return the voxels that every rater gave to some structure, or most raters to two or more kept objects."""
    raters = len({rater for fit in fits for each in fit.objects for rater, mask in each.masks.items() if mask.count})
    votes, kept_votes, most = np.zeros((3, *frame.shape), np.min_scalar_type(raters))
    for each in (each for fit in fits for each in fit.objects if each.drawn.count):
        where, own = each.drawn.box.within(frame), each.counts
        votes[where] += own
        if each.kept:
            kept_votes[where] += own
            np.maximum(most[where], own, out=most[where])
    return (votes >= raters) | (kept_votes > np.maximum(most, raters // 2))


def _match_counts(
    voxels: Sequence[NDArray], merits: Sequence[NDArray], counts: NDArray, volumes: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the voxels and the best bidder for each, with each bidder's merits shifted until it wins its count.

    Where not all can, the round is taken in which they are off by the least share of their `volumes`.
    """
    sizes = np.array([len(own) for own in voxels])
    order = np.argsort(np.concatenate(voxels), kind="stable")
    bidders, merit = np.repeat(np.arange(len(sizes)), sizes)[order], np.concatenate(merits)[order]
    contested, starts, rivals = np.unique(np.concatenate(voxels)[order], return_index=True, return_counts=True)
    offsets, least, chosen = np.zeros(len(sizes)), np.inf, starts
    for step in STEPS:
        shifted = merit + offsets[bidders]
        best = shifted == np.repeat(np.maximum.reduceat(shifted, starts), rivals)
        winners = np.minimum.reduceat(np.where(best, bidders, len(sizes)), starts)
        short = counts - np.bincount(winners, minlength=len(sizes))
        if (error := np.square(short / volumes).sum()) < least:
            least, chosen = error, winners
        offsets += step * (4 * short / sizes).clip(-1, 1)
    return contested, chosen


def _beaten(structures: Sequence[Sequence[Object]]) -> set[Object]:
    """Return the objects that half of the raters drew and the others gave to another structure, which wins the tie.

    A separate object wins over an attached part, and then the larger. Deciding voxel by voxel would mix the two.
    """
    tied = [
        (row, each) for row, own in enumerate(structures) for each in own if 2 * len(each.masks) == len(each.voters)
    ]
    tied.sort(key=lambda entry: (entry[1].attached, -entry[1].volume, entry[0]))
    beaten: set[Object] = set()
    for (row, winner), (other_row, loser) in combinations(tied, 2):
        if row != other_row and winner not in beaten and 2 * shared(winner.drawn, loser.drawn) > loser.drawn.count:
            beaten.add(loser)
    return beaten
