"""Which shapes are alike, how many clusters they form, and the partitions and poses that EM starts from."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import NDArray

from ..progress import Progress, part
from .distances import ShapeContexts, Thumbnails
from .pose import Pose

MAX_LANDMARKS, MAX_LANDMARKS_ROTATING_3D = 200, 96
NEIGHBOURS = 3
"""How many shapes count as near to one."""
MIN_DISTANCE = 2e-3
"""Distances below this are rounding."""
PIXELATION = {False: 0.4, True: 1.0}
"""A mask lies within this many roots of pixel over size from a finer one of its shape, without and with contexts.

Like the other constants here, it was set by hand on generated populations, hippocampi, atria and silhouettes.
"""


@dataclass(frozen=True, eq=False)
class Neighbourhood:
    """The distances from all shapes to a bounded number of them, the landmarks, so that the cost is linear."""

    landmarks: NDArray[np.intp]
    distances: NDArray
    """(shapes, landmarks), each pair in its best pose."""
    pixelation: NDArray
    """For each landmark, the distance that its pixels alone can cause once it is scaled."""
    by_context: bool
    """Whether the distances count shape contexts as well as overlap."""

    @staticmethod
    def of(
        thumbnails: Thumbnails, rows: NDArray, at_least: int, rng: np.random.Generator, progress: Progress | None = None
    ) -> Neighbourhood:
        """Take landmarks from `rows`: all, or a random sample and then the shapes that the sample covers worst."""
        shapes, rotates, contexts = thumbnails.shapes, thumbnails.alignment.rotates, None
        if rotates and shapes[0].ndim == 2:
            contexts = ShapeContexts(shapes, mirror=bool(thumbnails.alignment.mirrors), progress=part(progress, 0, 0.2))

        def measure(others: NDArray, report: Progress) -> NDArray:
            overlap = thumbnails.distances([shapes[row] for row in others], part(report, 0, 0.5))
            return overlap + contexts.distances(others, part(report, 0.5, 1)) if contexts else overlap

        count = max(MAX_LANDMARKS_ROTATING_3D if rotates and shapes[0].ndim == 3 else MAX_LANDMARKS, at_least)
        landmarks = rows if len(rows) <= count else np.sort(rng.choice(rows, count * 3 // 4, replace=False))
        share = 1 if len(rows) <= count else 0.75
        distances = measure(landmarks, part(progress, 0.2, share))
        if len(landmarks) < len(rows):
            rest = np.setdiff1d(rows, landmarks)
            rare = rest[np.argsort(-np.sort(distances[rest])[:, NEIGHBOURS], kind="stable")[: count - len(landmarks)]]
            more = measure(rare, part(progress, share, 1))
            landmarks, distances = np.r_[landmarks, rare], np.c_[distances, more]
        among = (distances[landmarks] + distances[landmarks].T) / 2
        np.fill_diagonal(among, 0)
        distances[landmarks] = among
        by_context = contexts is not None
        pixelation = PIXELATION[by_context] * np.sqrt([shapes[row].pixel / shapes[row].size for row in landmarks])
        distances[distances < MIN_DISTANCE] = 0
        return Neighbourhood(landmarks, distances, pixelation * thumbnails.alignment.scales, by_context)

    @cached_property
    def among(self) -> NDArray:
        """The distances between landmarks."""
        return self.distances[self.landmarks]

    @cached_property
    def ranks(self) -> NDArray:
        """How many landmarks are nearer to the row's than the column's is, counting the row's own."""
        return np.array([np.searchsorted(np.sort(row), row) for row in self.among])

    def extend(self, labels: NDArray) -> NDArray[np.intp]:
        """Give every shape the label of its nearest landmark."""
        extended = labels[self.distances.argmin(axis=1)]
        extended[self.landmarks] = labels
        return extended

    def choices(self, labels: NDArray) -> NDArray[np.bool_]:
        """Return the clusters that EM may move each shape to, (shapes, clusters), from the landmarks' labels.

        Maps see only overlap, by which an unusual member of a tight class is likelier under any vague map. So where
        shape contexts were compared, a shape may only join one of its nearest neighbours.
        """
        nearest = np.argsort(self.distances, kind="stable")[:, : NEIGHBOURS + 1 if self.by_context else None]
        return np.eye(labels.max() + 1, dtype=bool)[labels[nearest]].any(axis=1)

    def scatter(self) -> NDArray:
        """Return positions (shapes, 2) that keep the distances as well as a plane can (landmark scaling)."""
        squares = self.among**2
        centring = np.eye(len(squares)) - 1 / len(squares)
        values, vectors = np.linalg.eigh(-centring @ squares @ centring / 2)
        positions = np.zeros((len(self.distances), 2))
        for axis, (value, vector) in enumerate(zip(values[::-1][:2], vectors.T[::-1], strict=False)):
            if value > MIN_DISTANCE**2:
                upright = vector * np.sign(vector[abs(vector).argmax()])
                positions[:, axis] = (squares.mean(axis=0) - self.distances**2) @ upright / (2 * np.sqrt(value))
        return positions


WALK_STEPS = 8
"""A random walk takes this many steps, each to a mutual neighbour."""


class Partitions:
    """Cuts the landmarks by the distances between where random walks from them end.

    Walks follow a varied class from end to end and see a tight one no differently, since they go by rank. A little of
    the plain distance is mixed in to tell which groups are far apart.
    """

    def __init__(self, neighbourhood: Neighbourhood) -> None:
        steps = np.exp(-np.maximum(neighbourhood.ranks, neighbourhood.ranks.T) / NEIGHBOURS)
        ends = np.sqrt(np.linalg.matrix_power(steps / steps.sum(axis=1, keepdims=True), WALK_STEPS))
        self._squares = np.maximum(2 - 2 * ends @ ends.T, 0) * np.sqrt(neighbourhood.among)

    def into(self, count: int, restarts: int, rng: np.random.Generator) -> list[tuple[float, NDArray]]:
        """Return different partitions after their inertia, tightest first.

        They come from k-means, started from Ward's partition and from `restarts` seedings by k-means++.
        """
        if count == 1:
            return [(0.0, np.zeros(len(self._squares), np.intp))]
        found = {}
        for start in [
            self._cuts[:, -count],
            *(_k_means_plus_plus(self._squares, count, rng) for _ in range(restarts)),
        ]:
            inertia, labels = _k_means(self._squares, start)
            _, first = np.unique(labels, return_index=True)
            found[first[labels].tobytes()] = inertia, labels
        return sorted(found.values(), key=lambda each: each[0])

    @cached_property
    def _cuts(self) -> NDArray:
        """Ward's partitions, in columns from the finest to the coarsest."""
        tree = scipy.cluster.hierarchy.ward(scipy.spatial.distance.squareform(np.sqrt(self._squares), checks=False))
        return scipy.cluster.hierarchy.cut_tree(tree)


def _k_means_plus_plus(squares: NDArray, count: int, rng: np.random.Generator) -> NDArray:
    seeds = [rng.integers(len(squares))]
    while len(seeds) < count:
        nearest = squares[seeds].min(axis=0) + 1e-12
        nearest[seeds] = 0
        drawn = rng.choice(len(squares), 4, p=nearest / nearest.sum())
        seeds.append(drawn[np.minimum(squares[drawn], nearest).sum(axis=1).argmin()])
    labels = squares[seeds].argmin(axis=0)
    labels[seeds] = range(count)
    return labels


def _k_means(squares: NDArray, labels: NDArray) -> tuple[float, NDArray]:
    """Run Lloyd's iteration on squared distances alone, stopping short of an empty cluster."""
    count = labels.max() + 1
    for remaining in reversed(range(30)):
        shares = np.eye(count)[labels] / np.bincount(labels)
        means = squares @ shares
        costs = means - (shares * means).sum(axis=0) / 2
        nearest = costs.argmin(axis=1)
        if not remaining or (nearest == labels).all() or len(np.unique(nearest)) < count:
            break
        labels = nearest
    return float(costs[np.arange(len(labels)), labels].sum()), labels


MIN_SEPARATION = 11.0
"""The separation that cutting one population rarely reaches."""
MAX_SEPARATION = 50.0
"""Copies of two shapes are infinitely well separated, which no chart can show."""
MIN_MEMBERS = 3
MIN_AGREEMENT = 0.5
"""The mean cosine between a direction and its rotations, beyond chance, from which subjects count as lying alike."""


def separation(neighbourhood: Neighbourhood, labels: NDArray) -> float:
    """Return the separation of the two least distinct clusters of landmarks.

    Likelihood cannot count clusters: voxels count as independent, so cutting any varied population raises it. This
    looks for a gap instead. It is 0 if one is too small to judge, or if two differ only as coarse and fine masks
    of one shape do.
    """
    members = [labels == label for label in range(labels.max() + 1)]
    if min(map(np.count_nonzero, members)) < MIN_MEMBERS:
        return 0.0
    # No shape is its own neighbour.
    distances = neighbourhood.among + np.diag(np.full(len(labels), np.inf))
    near = [np.sort(distances[:, rows])[:, : min(NEIGHBOURS, rows.sum() - 1)].mean(axis=1) ** 2 for rows in members]
    links = np.exp(-(neighbourhood.ranks + neighbourhood.ranks.T) / 2)
    resolved = neighbourhood.among >= np.maximum.outer(neighbourhood.pixelation, neighbourhood.pixelation)
    weakest = MAX_SEPARATION
    for (one, to_one), (other, to_other) in itertools.combinations(zip(members, near, strict=True), 2):
        if resolved[np.ix_(one, other)].mean() < 0.5:
            return 0.0
        score = to_one - to_other
        contrast = 2 * (score[other].mean() - score[one].mean()) / (score[one].std() + score[other].std() + 1e-12)
        gap = -np.log(links[np.ix_(one, other)].sum() + 1e-300)
        # A few shapes part from the rest by chance. 12 / n was set by hand, with MIN_SEPARATION, to offset that.
        weakest = min(weakest, contrast + gap - 12 / min(one.sum(), other.sum()))
    return max(float(weakest), 0.0)


def choose_count(evidence: dict[int, float]) -> int:
    """Return the largest count whose clusters are all distinct, or 1."""
    return max((count for count, value in evidence.items() if value >= MIN_SEPARATION), default=1)


def initial_poses(
    thumbnails: Thumbnails, neighbourhood: Neighbourhood, start: NDArray, labels: NDArray, progress: Progress
) -> list[Pose]:
    """Lay each shape on the most central landmark of its cluster, and those on each other so that maps look alike."""
    shapes, alignment, anchors = thumbnails.shapes, thumbnails.alignment, _anchors(neighbourhood, start)
    first, poses = shapes[anchors[0]], {}
    facing = thumbnails.orientations(anchors, [first], 1, progress)[:, 0, 0]
    facing = facing if alignment.as_scanned else thumbnails.upright(first).T @ facing
    for label, anchor in enumerate(anchors):
        rows = np.flatnonzero(labels == label).tolist()
        rotations = facing[label] @ thumbnails.orientations(rows, [shapes[anchor]], 1, progress)[:, 0, 0]
        for row, rotation in zip(rows, rotations, strict=True):
            centre = np.zeros(first.ndim) if alignment.translates else shapes[row].moved_centre(rotation)
            poses[row] = Pose(rotation, centre)
    return [poses[row] for row in range(len(labels))]


def lie_alike(thumbnails: Thumbnails, neighbourhood: Neighbourhood, start: NDArray, progress: Progress) -> bool:
    """Tell whether the rotations that lay landmarks on their clusters mostly leave some direction where it is."""
    rotations: list[NDArray] = []
    for label, anchor in enumerate(_anchors(neighbourhood, start)):
        if rows := [row for row in neighbourhood.landmarks[start == label].tolist() if row != anchor]:
            rotations.extend(thumbnails.orientations(rows, [thumbnails.shapes[anchor]], 1, progress)[:, 0, 0])
    if len(rotations) < 2 * MIN_MEMBERS:
        return False
    mean = np.mean(rotations, axis=0)
    return bool(np.linalg.eigvalsh(mean + mean.T).max() / 2 > MIN_AGREEMENT + 0.5 / len(rotations) ** 0.5)


def _anchors(neighbourhood: Neighbourhood, start: NDArray) -> list[int]:
    """Return the most central landmark of each cluster."""
    return [
        neighbourhood.landmarks[inside][(neighbourhood.among[np.ix_(inside, inside)] ** 2).sum(axis=1).argmin()]
        for inside in start == np.unique(start)[:, None]
    ]
