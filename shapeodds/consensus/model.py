"""From objects to a map: the chance that a rater draws each, times the ShapeOdds map of its outline."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.typing import NDArray

from .. import solver
from ..inputs import Box, Mask, union
from ..progress import Progress, parts
from .criterion import Criterion
from .cross_validation import Curve, search_smoothness
from .matching import Masks
from .objects import Object, find_objects, whole
from .presence import Presence
from .votes import Drawing, label_shares
from .working_box import equivalent_radius, islands

MAX_STIFFNESS = 2e-3
"""Of an object among others: lambda / N over the fourth power of its thickness. A ball then keeps about 0.95 at its
centre. Cross-validation finds about a quarter of this for nodules and neurons."""
TAIL = 3
"""The map of an outline has faded so many times the fourth root of lambda / N beyond it."""
SMALL = 1 / 3
"""An object with less than this share of the largest one's radius has no say in the smoothness."""
SEARCHED_OBJECTS = 24
"""So many objects, spread over the sizes, choose the smoothness for all."""
BATCH_VOXELS = 2**17
"""Small objects are padded to one shape and solved in batches of this size, to share their calls into NumPy."""

Batch = list[tuple[Sequence[Object], Box]]
"""Boxes of one shape, and the objects that are solved in each."""


@dataclass(frozen=True, eq=False)
class Model:
    """What there is to solve, for one structure or for several that exclude each other."""

    raters: Sequence[int]
    structures: Sequence[Sequence[Object]]
    box: Box
    spacing: tuple[float, ...]
    abstained: Sequence[Masks]
    """Of each structure, where raters gave no vote."""
    joint: Sequence[Sequence[Object]]
    """Of each structure, the objects that are solved together, with the multinomial model if there are several."""
    islands: Sequence[Box] = ()
    """Where those are solved. Every other object has a map of its own."""
    plain: bool = False
    """Whether this is the paper's model, in which a structure is one object."""

    @staticmethod
    def of(
        masks: Sequence[Masks],
        abstained: Sequence[Masks] | None,
        box: Box,
        spacing: Sequence[float],
        *,
        by_object: bool,
        crop: bool = True,
    ) -> Model:
        """Return the model of each structure's masks, on their working `box`."""
        abstained = abstained or [{}] * len(masks)
        given, raters = list(zip(masks, abstained, strict=True)), sorted(set().union(*masks))
        if by_object and crop:
            structures = [find_objects(own, spacing, box, silent) for own, silent in given]
            return Model(raters, structures, box, tuple(spacing), abstained, [[]] * len(masks))._with_joint_map()
        structures = [[whole(own, box, silent)] for own, silent in given]
        boxes = islands([mask for own in masks for mask in own.values()], spacing, box) if crop else [box]
        return Model(raters, structures, box, tuple(spacing), abstained, structures, boxes, plain=True)

    def _with_joint_map(self) -> Model:
        """Let exclusive structures share one multinomial map of the objects that the usual raters drew."""
        volumes: Counter[frozenset[int]] = Counter()
        for each in _flat(self.structures):
            volumes[frozenset(each.masks)] += each.kept * sum(mask.count for mask in each.masks.values())
        usual = max(volumes, key=volumes.__getitem__, default=frozenset())
        joint = [
            [each for each in self._sizeable(objects) if each.kept and set(each.masks) == usual & each.voters]
            for objects in self.structures
        ]
        if sum(map(bool, joint)) < 2:
            return self
        masks = [mask for each in _flat(joint) for mask in each.masks.values()]
        boxes = islands(masks, self.spacing, Box.around(each.box for each in _flat(joint)))
        return replace(self, joint=joint, islands=boxes)

    def without(self, rater: int) -> Model:
        """Return the model of the other raters, on the same boxes."""
        left = {each: each.without(rater) for each in _flat(self.structures)}

        def of_others(structures: Sequence[Sequence[Object]]) -> list[list[Object]]:
            return [[left[each] for each in objects if left[each].masks] for objects in structures]

        raters = [other for other in self.raters if other != rater]
        return replace(self, raters=raters, structures=of_others(self.structures), joint=of_others(self.joint))

    def cross_validate(self, progress: Progress) -> tuple[float, Curve | None]:
        """Return the smoothness and its criterion. Only outlines count, so that a miss cannot flatten the map."""
        criteria, joint = [], _flat(self.joint)
        if len(raters := _raters(joint)) > 1:
            rows = [each for each in zip(self.joint, self.abstained, strict=True) if each[0]]
            ratings = [[_drawn_by(rater, objects, silent) for objects, silent in rows] for rater in raters]
            criteria = Criterion.on(self.islands, ratings, self.spacing, len(ratings[0]) > 1)
        outlined = [each for each in _flat(self.structures) if len(each.masks) > 1]
        counted = self._sizeable([each for each in outlined if each.kept] or outlined)
        chosen = sorted((each for each in counted if each not in joint), key=lambda each: -each.volume)
        chosen = chosen[:: math.ceil(len(chosen) / SEARCHED_OBJECTS) or 1]
        by_raters = defaultdict(list)
        for each in chosen:
            by_raters[len(each.masks)].append(each)
        for batch in (batch for objects in by_raters.values() for batch in self._batches(objects)):
            by_size = list(zip(*(_drawings(each, box) for (each,), box in batch), strict=True))
            criteria += Criterion.on([Box.of(batch[0][1].shape)], by_size, self.spacing, False)
        if not criteria:
            return max(self._max_smoothness(each) for each in _flat(self.structures)) / 4, None
        limits = [
            max(limits.values())
            for row in range(len(self.structures))
            if (limits := self._limits(row, counted + joint))
        ]
        curve = search_smoothness(criteria, progress, min(limits, default=math.inf))
        return curve.best, replace(curve, exact=curve.exact and len(chosen) + len(joint) >= len(outlined))

    def fields(self, smoothness: float, progress: Progress | None) -> NDArray[np.float32]:
        """Return each structure's log-odds on the box, stacked. Where nothing is solved they are minus infinity."""
        presence, voxel = [Presence(objects) for objects in self.structures], min(self.spacing) ** 4
        # Past these the map no longer changes, but the arithmetic overflows.
        smoothness = min(max(smoothness, 1e-20 * voxel), 1e30 * voxel)
        rows = [row for row, objects in enumerate(self.joint) if objects]
        boxes = self.islands if rows else []
        separate = [(row, *each) for row in range(len(presence)) for each in self._separate(row, smoothness)]
        costs = [len(rows) * box.size for box in boxes] + [len(batch) * batch[0][1].size for *_, batch in separate]
        steps = iter(parts(progress, costs))

        def solve(batch: Batch, stiffness: float) -> NDArray[np.float32]:
            means = _means(batch)
            return solver.solve_each(means, self.spacing, stiffness, progress=next(steps), out=means)

        if len(presence) == len(_flat(self.structures)) == len(separate) == 1:
            _, stiffness, [([only], box)] = separate[0]
            if box == self.box and presence[0].chance(only) == 1:
                return solve([([only], box)], stiffness)  # The usual case needs no second array as large as the map.
        fields = np.empty((len(presence), *self.box.shape), np.float32)
        for field, own in zip(fields, presence, strict=True):
            field[:] = own.unseen(self.box, self.spacing)

        def add(row: int, objects: Sequence[Object], box: Box, log_odds: NDArray) -> None:
            _add(fields[row][box.within(self.box)], log_odds, presence[row].chance(objects[0]))

        for box in boxes:
            means = _means([(self.joint[row], box) for row in rows])
            stiffness = smoothness / len(_raters(_flat(self.joint)))
            for row, log_odds in zip(rows, _solve_jointly(means, self.spacing, stiffness, next(steps)), strict=True):
                add(row, self.joint[row], box, log_odds)
        for row, stiffness, batch in separate:
            for (objects, box), log_odds in zip(batch, solve(batch, stiffness), strict=True):
                add(row, objects, box, log_odds)
        if len(fields) > 1 and separate:
            _normalise(fields)
        return fields

    def _separate(self, row: int, smoothness: float) -> Iterator[tuple[float, Batch]]:
        """Yield a structure's objects that are not in the joint map, with their stiffness."""
        objects = [each for each in self.structures[row] if each not in self.joint[row]]
        limits, alike = self._limits(row, objects), defaultdict[tuple[float, int, int], list[Object]](list)
        for each in objects:
            # In steps of four, so that many objects can share a batch.
            steps = math.ceil(math.log(max(smoothness / limits.get(each, math.inf), 1), 4) - 1e-6)
            stiffness = smoothness / 4**steps / len(each.masks)
            tail = each.drawn.box.grown([int(TAIL * stiffness**0.25 / step) for step in self.spacing]) & self.box
            if each in limits and (wider := Box.around([each.box, tail])) != each.box:
                each = replace(each, box=wider)
            alike[stiffness, len(each.masks), len(each.voters)].append(each)
        for (stiffness, *_), own in alike.items():
            around = Box.around(each.box for each in own)
            if around.size < sum(each.box.size for each in own):
                yield stiffness, [(own, around)]
            else:
                yield from ((stiffness, batch) for batch in self._batches(own))

    def _limits(self, row: int, objects: Sequence[Object]) -> dict[Object, float]:
        """Return the most smoothness that each of some objects bears, for those that are in one structure.

        What suits a mass would erase a small lesion beside it. A structure's only kept object has no limit.
        """
        own = set(self.structures[row])
        return {each: self._max_smoothness(each) for each in objects if each in own and not each.sole}

    def _max_smoothness(self, each: Object) -> float:
        """Return the most smoothness that leaves clear what an object's raters agree on."""
        flat, (count, faces) = np.equal(self.box.shape, 1), each.core
        axes = [axis for axis, lacking in enumerate(flat) if flat.all() or not lacking]
        surface = sum(faces[axis] / self.spacing[axis] for axis in axes)
        # For a ball this is the radius, as the faces of its voxels have 1.5 times its area.
        thickness = 1.5 * len(axes) * count / surface
        # The less compact it is, the thinner than that its thinnest places are.
        compactness = min(thickness / equivalent_radius(count, self.spacing, flat), 1)
        return MAX_STIFFNESS * len(each.masks) * thickness**4 * compactness**2

    def _batches(self, objects: Sequence[Object]) -> Iterator[Batch]:
        """Yield objects in batches, with their boxes widened to one shape inside the working box."""
        left = sorted(objects, key=lambda each: (each.box.size, each.box.start))
        while left:
            batch = [left.pop()]
            shape, needed = np.array(batch[0].box.shape), batch[0].box.size
            while left and (size := np.maximum(shape, left[-1].box.shape).prod() * (len(batch) + 1)) <= BATCH_VOXELS:
                needed += left[-1].box.size
                if size > 2 * needed:
                    break
                shape = np.maximum(shape, left[-1].box.shape)
                batch.append(left.pop())
            starts = (each.box.start - (shape - each.box.shape) // 2 for each in batch)
            inside = (start.clip(self.box.start, self.box.stop - shape) for start in starts)
            yield [([each], Box.between(start, start + shape)) for each, start in zip(batch, inside, strict=True)]

    def _radius(self, each: Object) -> float:
        return equivalent_radius(each.volume, self.spacing, np.equal(self.box.shape, 1))

    def _largest_radius(self, objects: Sequence[Object]) -> float:
        return self._radius(max(objects, key=lambda each: each.volume)) if objects else 0.0

    def _sizeable(self, objects: Sequence[Object]) -> list[Object]:
        least = SMALL * self._largest_radius([each for each in objects if each.kept] or objects)
        return [each for each in objects if self._radius(each) >= least]


def _flat(structures: Iterable[Iterable[Object]]) -> list[Object]:
    return [each for objects in structures for each in objects]


def _raters(objects: Iterable[Object]) -> list[int]:
    return sorted({rater for each in objects for rater in each.masks})


def _drawn_by(rater: int, objects: Sequence[Object], abstained: Masks) -> Drawing | None:
    masks = [each.masks[rater] for each in objects if rater in each.masks]
    return Drawing(union(masks), abstained.get(rater)) if masks else None


def _drawings(each: Object, box: Box) -> list[Drawing]:
    """Return an object's drawings by size, in the indices of a box."""

    def within(mask: Mask) -> Mask:
        return Mask(mask.voxels, mask.box.shifted(np.negative(box.start)))

    raters = sorted(each.masks, key=lambda rater: (each.masks[rater].count, each.masks[rater].box.start))
    return [
        Drawing(within(each.masks[at]), within(each.abstained[at]) if at in each.abstained else None) for at in raters
    ]


def _means(batch: Batch) -> NDArray[np.float32]:
    """Return the mean mask in each box, stacked."""
    means = np.zeros((len(batch), *batch[0][1].shape), np.float32)
    for mean, (objects, box) in zip(means, batch, strict=True):
        for each in objects:
            if (own := each.drawn.box & box).size and len(objects) == 1:
                np.divide(*each.votes(own), mean[own.within(box)], dtype=np.float32)
            elif own.size:
                mean[own.within(box)] += each.mean(own)
    return means if all(len(objects) == 1 for objects, _ in batch) else means.clip(0, 1, means)


def _solve_jointly(means: NDArray, spacing: Sequence[float], stiffness: float, progress: Progress) -> Iterator[NDArray]:
    """Yield the log-odds of each of some exclusive structures, without ever subtracting a probability from 1."""
    if len(means) == 1:
        yield solver.solve_each(means, spacing, stiffness, progress=progress, out=means)[0]
        return
    fields = solver.solve_labels(label_shares(means), spacing, stiffness, progress=progress)
    fields -= fields.max(axis=0)
    odds = np.exp(np.maximum(fields, -80))  # Any less would be subnormal, and slow.
    before, after = odds[0], np.cumsum(odds[:1:-1], axis=0)[::-1]
    for label in range(1, len(fields)):
        yield fields[label] - np.log(before + after[label - 1] if label <= len(after) else before)
        before += odds[label]


def _add(field: NDArray, log_odds: NDArray, chance: float) -> None:
    """Add `chance` times a map to the probabilities of `field`. A rater's objects are disjoint, so they do add up."""
    if chance == 1 and field.max() == -np.inf:
        field[:] = log_odds
    else:
        total = solver.sigmoid(field) + np.float32(chance) * solver.sigmoid(log_odds)
        field[:] = np.log(total / np.maximum(1 - total, np.float32(solver.EPS)))


def _normalise(fields: NDArray) -> None:
    """Scale exclusive structures' probabilities down where they add up to more than one."""
    total = sum(map(solver.sigmoid, fields), np.full(fields.shape[1:], solver.EPS, np.float32))
    over = total > 1
    for field in fields:
        field[over] = scipy.special.logit(solver.sigmoid(field[over]) / total[over])
