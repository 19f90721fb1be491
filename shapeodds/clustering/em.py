"""A mixture of parameter maps, its fit by expectation-maximisation, and its cross-validation.

Assignments are hard, since the likelihoods of shapes are too peaked for soft ones.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .. import solver
from ..consensus import minimise
from ..progress import Progress, part
from .distances import Alignment, Thumbnails
from .pose import Frame, Patch, Pose, refine
from .shapes import Shape

ORIENTATIONS = {2: 2, 3: 3}
"""How many of the thumbnails' best orientations are refined, by dimension."""


@dataclass(frozen=True, eq=False)
class Placement:
    """A shape laid on one cluster's map."""

    cluster: int
    pose: Pose
    patch: Patch


@dataclass(frozen=True, eq=False)
class Mixture:
    frame: Frame
    alignment: Alignment
    log_odds: NDArray[np.float32]
    """(clusters, structures, *frame.shape). Each structure has a map of its own."""
    weights: NDArray

    def log_likelihood(self, patch: Patch, cluster: int) -> float:
        """Return eq. 6 of Elhabian et al. for one shape, relaxed as the solver relaxes it."""
        under = self.log_odds[cluster][:, *patch.box.within(self.frame.box)]
        inside = float((under * patch.values).sum(dtype=np.float64)) / 255 * (1 - 2 * solver.EPS)
        return inside + patch.outside * math.log(solver.EPS) + self._empty_log_likelihood[cluster]

    def log_joint(self, placement: Placement) -> float:
        return self.log_likelihood(placement.patch, placement.cluster) + math.log(self.weights[placement.cluster])

    def margins(self, labels: NDArray, log_likelihoods: NDArray, runners_up: Sequence[Placement | None]) -> NDArray:
        """Return how much likelier each shape is in its cluster than in the next best."""
        others = [self.log_joint(each) if each else np.nan for each in runners_up]
        return log_likelihoods + np.log(self.weights[labels]) - others

    def search(
        self, thumbnails: Thumbnails, rows: Sequence[int], clusters: Sequence[int], keep: int, progress: Progress | None
    ) -> list[list[Placement]]:
        """Return each row's best placement in each of the `keep` likeliest of `clusters`, best first."""
        outlines = [self._outlines[cluster] for cluster in clusters]
        found: list[list[Placement]] = []
        # The likelihood would turn a thin wall over to touch the map's, so it gets no choice where the scans give one.
        count = 1 if self.alignment.as_scanned else ORIENTATIONS[len(self.frame.shape)]
        starts = thumbnails.orientations(rows, outlines, count, part(progress, 0, 0.2))
        centres = np.repeat([outline.centre for outline in outlines], starts.shape[2], axis=0)
        for row, rotations in zip(rows, starts.reshape(len(rows), -1, *starts.shape[3:]), strict=True):
            part(progress, 0.2, 1)(len(found) / len(rows), "Fitting the shapes to the maps")
            shape = thumbnails.shapes[row]
            poses = Pose(rotations, centres if self.alignment.translates else shape.moved_centre(rotations))
            found.append(self._refine(shape, poses, clusters, keep))
        return found

    def _refine(self, shape: Shape, starts: Pose, clusters: Sequence[int], keep: int) -> list[Placement]:
        each = len(starts.rotation) // len(clusters)
        poses, integrals = refine(shape, starts, np.repeat(clusters, each), self.log_odds, self.frame, self.alignment)
        best = integrals.reshape(-1, each).argmax(axis=1) + each * np.arange(len(clusters))
        estimates = integrals[best] + (self._empty_log_likelihood + np.log(self.weights))[list(clusters)]
        placements = []
        for index in np.argsort(-estimates, kind="stable")[:keep]:
            pose = Pose(poses.rotation[best[index]], poses.translation[best[index]])
            placements.append(Placement(int(clusters[index]), pose, self.frame.draw(shape, pose)))
        return sorted(placements, key=self.log_joint, reverse=True)

    @cached_property
    def _empty_log_likelihood(self) -> NDArray:
        """The log-likelihood of an empty mask under each map."""
        empty = np.array(solver.EPS, np.float32)
        return np.array([-solver.negative_log_likelihood(field, empty) for field in self.log_odds])

    @cached_property
    def _outlines(self) -> list[Shape]:
        """Each map as a shape of its expected volume, to match thumbnails with."""
        outlines, axes = [], np.diag(self.frame.spacing)
        for fields in self.log_odds:
            filled = np.array([np.pad(highest_voxels(field, solver.sigmoid(field).sum()), 1) for field in fields])
            volume = filled.sum() * np.linalg.det(axes)
            outlines.append(Shape(filled * np.uint8(255), axes, self.frame.origin - self.frame.step, volume))
        return outlines


def highest_voxels(field: NDArray, count: float) -> NDArray[np.bool_]:
    """Return the `count` highest voxels, and at least one. A cut at one half would erase what is thin or varied."""
    rank = int(np.clip(field.size - round(count), 0, field.size - 1))
    return field >= np.partition(field, rank, axis=None)[rank]


def solve_maps(
    means: NDArray,
    frame: Frame,
    stiffness: NDArray,
    start: NDArray | None,
    tolerance: float | None,
    progress: Progress | None,
) -> NDArray[np.float32]:
    """Return the log-odds of mean shapes (n, structures, *frame.shape), which each have a stiffness."""
    flat, each = means.reshape(-1, *frame.shape), np.repeat(stiffness, means.shape[1])
    start = None if start is None else start.reshape(flat.shape)
    fields = solver.solve_each(flat, frame.spacing, each, start=start, tolerance=tolerance, progress=progress)
    return fields.reshape(means.shape)


MAX_SEARCHES, MAX_ITER = 3, 20
MIN_GAIN = 0.02
"""EM stops when a search of poses moves no shape to another cluster and gains less than this share."""
TOLERANCE = 1e-2
INITIAL_SMOOTHNESS = {2: 3.0, 3: 0.8}
"""In voxels to the fourth, by dimension. It is about what cross-validation usually chooses, and serves until then."""


class EM:
    """One run from a start. The objective is the log-likelihood of shapes and labels less the maps' penalty."""

    def __init__(
        self,
        thumbnails: Thumbnails,
        frame: Frame,
        labels: NDArray,
        poses: list[Pose],
        choices: NDArray,
        progress: Progress,
    ) -> None:
        self.thumbnails, self.shapes, self.frame = thumbnails, thumbnails.shapes, frame
        self.choices = choices
        """Whether each shape may move to each cluster."""
        self.clusters = range(labels.max() + 1)
        self.placements: list[Placement] = []
        for shape, label, pose in zip(self.shapes, labels, poses, strict=True):
            part(progress)(len(self.placements) / len(poses), "Aligning the shapes")
            self.placements.append(Placement(int(label), pose, self.frame.draw(shape, pose)))
        self.runners_up: list[Placement | None] = [None] * len(poses)
        """Each shape in the likeliest of the other clusters."""
        self.smoothness = INITIAL_SMOOTHNESS[len(frame.shape)] * frame.step**4
        self.mixture = self._fit_maps(None, part(progress, 1, 1))
        self.history: list[float] = []

    @property
    def labels(self) -> NDArray[np.intp]:
        return np.array([placement.cluster for placement in self.placements])

    def patches(self, rows: NDArray) -> list[Patch]:
        return [self.placements[row].patch for row in rows]

    def objective(self) -> float:
        return float(self._objectives(self.mixture).sum() + np.log(self.mixture.weights[self.labels]).sum())

    def align(self, progress: Progress | None = None) -> None:
        """Search every member's pose under its own map, and refit. The labels stay."""
        for cluster in self.clusters:
            report = part(progress, cluster / len(self.clusters), (cluster + 1) / len(self.clusters))
            rows = np.flatnonzero(self.labels == cluster).tolist()
            for row, found in zip(rows, self.mixture.search(self.thumbnails, rows, [cluster], 1, report), strict=True):
                self.placements[row] = max(self.placements[row], *found, key=self.mixture.log_joint)
        self.m_step(part(progress, 1, 1))

    def run(self, smoothness: float, progress: Progress | None = None) -> None:
        """Iterate at a fixed smoothness. `history` gets the objective after every E-step and M-step.

        Searching poses is what costs, so each search is followed by steps that choose among the poses already found.
        """
        self.smoothness = smoothness
        self.m_step(part(progress, 0, 0))
        self.history = [self.objective()]
        for search in range(MAX_SEARCHES):
            report = part(progress, 1 - 0.5**search, 1 - 0.5 ** (search + 1))
            before, start = self.labels, self.history[-1]
            self.e_step(self.mixture.search(self.thumbnails, range(len(self.shapes)), self.clusters, 2, report))
            for _ in range(MAX_ITER):
                self.history.append(self.objective())
                self.m_step(part(report, 1, 1))
                self.history.append(self.objective())
                if not self.e_step([[]] * len(self.shapes)):
                    break
            if (self.labels == before).all() and self.history[-1] - start <= MIN_GAIN * abs(start):
                break

    def e_step(self, found: Sequence[list[Placement]]) -> bool:
        """Give each shape the likeliest of its placements, old and newly `found`. Say whether a label changed."""
        before = self.labels
        sizes = np.bincount(before)
        for row, new in enumerate(found):
            # The placement that it has is among those ranked, so the objective cannot fall.
            held = [each for each in (self.placements[row], self.runners_up[row]) if each]
            ranked = sorted(held + new, key=self.mixture.log_joint, reverse=True)
            # A cluster's last member stays.
            may_join = self.choices[row] & (sizes[before[row]] > 1)
            best = next(each for each in ranked if each.cluster == before[row] or may_join[each.cluster])
            sizes[before[row]] -= 1
            sizes[best.cluster] += 1
            self.placements[row] = best
            self.runners_up[row] = next((each for each in ranked if each.cluster != best.cluster), None)
        return bool((self.labels != before).any())

    def m_step(self, progress: Progress | None = None) -> None:
        """Refit the maps and the weights."""
        fitted = self._fit_maps(self.mixture.log_odds, progress)
        # A map that was already optimal must not be swapped for one that is worse by the solver's tolerance.
        worse = self._objectives(fitted) < self._objectives(self.mixture)
        fitted.log_odds[worse] = self.mixture.log_odds[worse]
        self.mixture = replace(fitted)

    def sort_clusters(self) -> None:
        """Number the clusters from the largest to the smallest, and equal ones by their first members."""
        _, first, sizes = np.unique(self.labels, return_index=True, return_counts=True)
        order = np.lexsort((first, -sizes))
        new = np.argsort(order).tolist()
        self.placements = [replace(each, cluster=new[each.cluster]) for each in self.placements]
        self.runners_up = [each and replace(each, cluster=new[each.cluster]) for each in self.runners_up]
        self.choices = self.choices[:, order]
        self.mixture = replace(self.mixture, log_odds=self.mixture.log_odds[order], weights=self.mixture.weights[order])

    def face_alike(self, progress: Progress | None = None) -> None:
        """Rotate each cluster as a whole, so that its map lies on the first cluster's."""
        frame, alignment, labels = self.frame, self.mixture.alignment, self.labels
        means = []
        for cluster in self.clusters:
            shares = frame.total(self.patches(np.flatnonzero(labels == cluster)))
            values = np.rint(255 * shares / max(shares.max(), 1e-9)).astype(np.uint8)
            means.append(frame.as_shape(Patch(values, frame.box))[0])
        thumbnails = Thumbnails(means, alignment)
        coarse = thumbnails.orientations(self.clusters, means[:1], 1)[:, 0, 0]
        turns = [np.eye(len(frame.shape)), *(thumbnails.refined(k, means[0], coarse[k]) for k in self.clusters[1:])]

        def turned(placement: Placement) -> Pose:
            turn, (rotation, translation) = turns[placement.cluster], placement.pose
            return Pose(turn @ rotation, turn @ (translation - means[placement.cluster].centre))

        poses = [turned(each) for each in self.placements]
        self.frame = Frame.around(self.shapes, poses, labels, scales=alignment.scales)
        for row, shape in enumerate(self.shapes):
            part(progress)(row / len(poses), "Turning the maps to face alike")
            for held in (self.placements, self.runners_up):
                if each := held[row]:
                    held[row] = Placement(each.cluster, turned(each), self.frame.draw(shape, turned(each)))
        self.mixture = self._fit_maps(None, part(progress, 1, 1))

    def _fit_maps(self, start: NDArray | None, progress: Progress | None) -> Mixture:
        labels = self.labels
        sizes = np.bincount(labels)
        means = [self.frame.total(self.patches(np.flatnonzero(labels == k))) / float(sizes[k]) for k in self.clusters]
        tolerance = None if start is None else TOLERANCE
        log_odds = solve_maps(np.array(means), self.frame, self.smoothness / sizes, start, tolerance, progress)
        return Mixture(self.frame, self.thumbnails.alignment, log_odds, sizes / sizes.sum())

    def _objectives(self, mixture: Mixture) -> NDArray:
        """Return each cluster's members' log-likelihood less its map's penalty: minus eq. 8 of Elhabian et al."""
        likelihoods = [mixture.log_likelihood(each.patch, each.cluster) for each in self.placements]
        bending = np.array(
            [sum(solver.bending(each, self.frame.spacing) for each in maps) for maps in mixture.log_odds]
        )
        return np.bincount(self.labels, likelihoods) - self.smoothness / 2 * bending


SEARCH_FOLDS = 3
FINAL_VOXELS = 1_500_000
"""The final scores take as many folds as fit in this many voxels, and at least five."""
MIN_SMOOTHNESS, MAX_SMOOTHNESS = 1e-2, 1e5
"""The range of the search, in voxels to the fourth."""
BATCH_VOXELS = 500_000


def search_smoothness(em: EM, progress: Progress | None = None) -> tuple[float, dict[float, float]]:
    """Return the smoothness with the best held-out likelihood, and the mean negative log-likelihood of each tried."""
    if not _folds(em, SEARCH_FOLDS):
        return em.smoothness, {}
    tried: list[float] = []

    def score(log_smoothness: float) -> float:
        report = part(progress, 1 - 0.7 ** len(tried), 1 - 0.7 ** (len(tried) + 1))
        tried.append(log_smoothness)
        return -float(np.nanmean(cross_validate(em, math.exp(log_smoothness), SEARCH_FOLDS, None, report)))

    unit = 4 * math.log(em.frame.step)
    low, high = unit + math.log(MIN_SMOOTHNESS), unit + math.log(MAX_SMOOTHNESS)
    best, scores = minimise(score, math.log(em.smoothness), low, high)
    return math.exp(best), {math.exp(position): scores[position] for position in sorted(scores)}


def final_scores(em: EM, progress: Progress | None = None) -> NDArray:
    """Return each shape's held-out log-likelihood. A cluster's only member can only be scored under its own map."""
    folds = max(5, FINAL_VOXELS // em.mixture.log_odds.size)
    scores = cross_validate(em, em.smoothness, folds, TOLERANCE, progress)
    own = [em.mixture.log_likelihood(each.patch, each.cluster) for each in em.placements]
    return np.where(np.isnan(scores), own, scores)


def cross_validate(
    em: EM, smoothness: float, folds: int, tolerance: float | None, progress: Progress | None = None
) -> NDArray:
    """Return each shape's log-likelihood under its cluster's map without its fold (eq. 11), or NaN if it is alone."""
    frame, labels = em.frame, em.labels
    totals = [frame.total(em.patches(np.flatnonzero(labels == cluster))) for cluster in em.clusters]
    sizes, groups = np.bincount(labels), _folds(em, folds)
    scores = np.full(len(labels), np.nan)
    batch = max(1, BATCH_VOXELS // totals[0].size)
    for first in range(0, len(groups), batch):
        chosen = groups[first : first + batch]
        clusters = [labels[rows[0]] for rows in chosen]
        counts = sizes[clusters] - [len(rows) for rows in chosen]
        means = [
            np.clip((totals[cluster] - frame.total(em.patches(rows))) / float(count), 0, 1)
            for cluster, rows, count in zip(clusters, chosen, counts, strict=True)
        ]
        report = part(progress, first / len(groups), (first + len(chosen)) / len(groups))
        log_odds = solve_maps(np.array(means), frame, smoothness / counts, None, tolerance, report)
        others = Mixture(frame, em.mixture.alignment, log_odds, counts)
        for index, rows in enumerate(chosen):
            scores[rows] = [others.log_likelihood(patch, index) for patch in em.patches(rows)]
    return scores


def _folds(em: EM, count: int) -> list[NDArray]:
    """Deal each cluster's members, which come sorted by volume, into folds. Copies of a shape stay together."""
    groups = []
    for cluster in em.clusters:
        rows = np.flatnonzero(em.labels == cluster)
        seen: dict[bytes, int] = {}
        numbers = np.array([seen.setdefault(em.shapes[row].fingerprint, len(seen)) for row in rows.tolist()])
        if len(seen) == 1:
            numbers = np.arange(len(rows))
        if len(rows) > 1:
            groups += [rows[numbers % count == fold] for fold in np.unique(numbers % count)]
    return groups
