"""The objects in a structure, such as lesions, cells and separate parts, and who drew each.

The connected components of different raters' masks are matched into objects. A large part of one that only some raters
drew is then cut off as an object of its own. Nothing here depends on the raters' order, the unit of length or the field
of view.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..inputs import Box, Mask, reframe, shared, union
from ..morphology import faces
from .matching import MIN_SHARED, Masks, joined, lies_near, match_components, neighbours
from .splitting import split
from .votes import count_votes
from .working_box import margin

CROWD = 16
"""More objects than this are a crowd. A crowd with equally many raters each is solved with half the margin."""
MIN_SHARED_BY_FEW = 3 / 4
"""In a crowd, components may overlap by chance. Those that no more than half of the raters drew must share this much:
on neurons, looser pairs were rarely drawn again."""


@dataclass(frozen=True, eq=False)
class Object:
    """One lesion, cell or part, as each rater who drew it did."""

    masks: Masks
    """By the rater's position among those that were given."""
    voters: frozenset[int]
    """The raters who had a say in whether it is there: all, except any who abstained where it lies."""
    box: Box
    """Its working box."""
    kept: bool = True
    """Whether at least half of `voters` drew it."""
    attached: bool = False
    """Whether everyone who drew it did so as part of another object."""
    group: int = 0
    """Objects that were cut from each other share this number."""
    abstained: Masks = field(default_factory=dict)
    """Where those who drew it gave no vote."""
    sole: bool = False
    """Whether it is the only object that is kept."""

    @cached_property
    def drawn(self) -> Mask:
        """The voxels that anyone drew."""
        return union(list(self.masks.values()))

    @cached_property
    def counts(self) -> NDArray:
        """How many raters drew each voxel of the box of `drawn`."""
        return count_votes(list(self.masks.values()), self.drawn.box)

    @cached_property
    def core(self) -> tuple[int, list[int]]:
        """The count of the voxels on which its raters agree most, and that of their outer faces along each axis."""
        voxels = self.counts == self.counts.max()
        return int(np.count_nonzero(voxels)), [faces(voxels, axis) for axis in range(voxels.ndim)]

    @cached_property
    def volume(self) -> float:
        """The mean count of voxels of those who drew it."""
        if self.abstained:
            return float(self.mean(self.drawn.box).sum(dtype=np.float64))
        return sum(mask.count for mask in self.masks.values()) / max(len(self.masks), 1)

    def votes(self, box: Box) -> tuple[NDArray, NDArray | int]:
        """Return how many raters drew each voxel of `box`, and how many of those who drew the object had a vote."""
        raters = max(len(self.masks), 1)
        voters = np.maximum(raters - count_votes(list(self.abstained.values()), box), 1) if self.abstained else raters
        return self.counts if box == self.drawn.box else reframe(self.counts, self.drawn.box, box), voters

    def mean(self, box: Box) -> NDArray[np.float32]:
        """Return the mean mask of those who drew it."""
        return np.divide(*self.votes(box), dtype=np.float32)

    def without(self, rater: int | None) -> Object:
        """Return it as the other raters drew it. Its box, and whether it is kept, stay as all of them decided."""
        masks, abstained = ({at: own[at] for at in own if at != rater} for own in (self.masks, self.abstained))
        return replace(self, masks=masks, abstained=abstained, voters=self.voters - {rater})


def find_objects(masks: Masks, spacing: Sequence[float], box: Box, abstained: Masks | None = None) -> list[Object]:
    """Return the objects in the raters' masks, largest first. `box` is the structure's working box."""
    abstained = abstained or {}
    drawn = {rater: mask for rater, mask in _completed(masks, abstained).items() if mask.count}
    steps, objects = np.asarray(spacing, float), []
    groups = match_components(drawn, steps, box)
    if len(groups) > CROWD:
        few = [joined(group) for group in groups if 2 <= len(group) <= len(masks) / 2]
        groups = [group for group in groups if not 2 <= len(group) <= len(masks) / 2]
        groups += [group for own in few for group in match_components(own, steps, box, MIN_SHARED_BY_FEW)]
    found = [(group, *each) for group, own in enumerate(groups) for each in split(own, steps, box)]
    alike = Counter(len(own) for _, own, _ in found)
    for group, completed, attached in found:
        anywhere = union(list(completed.values()))
        hidden = {rater: count for rater, where in abstained.items() if (count := shared(where, anywhere))}
        voted = {rater: mask - abstained[rater] if rater in hidden else mask for rater, mask in completed.items()}
        if own := {rater: mask for rater, mask in voted.items() if mask.count}:
            voters = frozenset(rater for rater in masks if rater in own or 2 * hidden.get(rater, 0) <= anywhere.count)
            width = margin(list(completed.values()), spacing, np.equal(box.shape, 1))
            around = anywhere.box.grown(np.ceil(width / 2) if alike[len(completed)] > CROWD else width) & box
            silent = {rater: abstained[rater] for rater in own if rater in hidden}
            objects.append(Object(own, voters, around, 2 * len(own) >= len(voters), attached, group, silent))
    if sum(each.kept for each in objects) == 1:
        objects = [replace(each, sole=each.kept) for each in objects]
    return sorted(objects, key=lambda each: (-each.volume, -len(each.masks), each.drawn.box.start))


def whole(masks: Masks, box: Box, abstained: Masks | None = None) -> Object:
    """Return a structure as the paper's plain model sees it: one object, which even an empty mask outlines."""
    return Object(masks, frozenset(masks), box, abstained=abstained or {}, sole=True)


def match_objects(mask: Mask, objects: Sequence[Object], spacing: Sequence[float], box: Box) -> tuple[set[Object], int]:
    """Return those of some objects that another mask has too, and how many further things it has."""
    steps = np.asarray(spacing, float)
    things = [joined(own)[0] for own in match_components({0: mask}, steps, box)]
    pieces = [*things, *(each.drawn for each in objects)]
    found, matched = set(), set()
    for smaller, larger, reach in neighbours(pieces, steps, box):
        thing, other = sorted((smaller, larger))
        if thing < len(things) <= other and lies_near(pieces[smaller], pieces[larger], reach, MIN_SHARED):
            found.add(objects[other - len(things)])
            matched.add(thing)
    return found, len(things) - len(matched)


def _completed(masks: Masks, abstained: Masks) -> Masks:
    """Return the masks with the others' majority wherever a rater abstained, so that a gap cuts no object in two."""
    if not abstained:
        return masks
    box = Box.around(mask.box for mask in masks.values())
    votes, voters = count_votes(list(masks.values()), box), len(masks) - count_votes(list(abstained.values()), box)
    majority = (votes > 0) & (votes >= voters - voters // 2)
    return masks | {
        rater: Mask.of(masks[rater].on(box) | where.on(box) & majority, box) for rater, where in abstained.items()
    }
