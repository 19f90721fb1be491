"""The template, which is the mean of the aligned atlases, and finding its place and pose in a whole scan.

The constants were tuned on 60 hippocampi and 40 hearts that no reported figure has as a target.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..inputs import Grid, Volume
from ..progress import Progress, part
from ..threads import each
from .atlases import TEMPLATE_CASES, WINDOW, Atlases, spread
from .images import Lattice, Raster, blurred, gradient, transformed
from .registration import SCALES, AffineFit, is_mirrored, is_plausible, is_upright, orientations, pose_penalty, search

FINE, COARSE = 32, 10
"""Steps across the structures, at which they and their surroundings are compared."""
SHARES = (0.7, 0.15, 0.15)
"""Of the contrast, the strength of edges and the surroundings, in the similarity of two scans."""
NEAREST = 3
CANDIDATES = {2: 48, 3: 10}
"""How many poses are fitted and compared with the atlases. A slice has more that look alike than a volume has."""
MAX_OFF_CENTRE_PENALTY = 0.05
ELSEWHERE = 0.22
"""Two poses are different places if their centres are this share of the structures' size apart."""


class Pose(NamedTuple):
    """Where the template lies in a scan."""

    affine: NDArray
    similarities: NDArray
    """The scan's correlation there with each atlas. No deformation is in it, which could make anything look alike."""
    lead: float
    """How much better it matches than any other place does."""
    mirrored: bool


def best_similarity(similarities: NDArray) -> float:
    """Return how well a scan matches a database: its mean correlation with the few most similar atlases."""
    return float(np.sort(similarities)[-NEAREST:].mean())


class MeanImage:
    """The mean contrast of some atlases at their `poses`, and how much each of its points counts."""

    def __init__(self, atlases: Atlases, poses: NDArray, progress: Progress) -> None:
        self.atlases, lattices = atlases, [atlases.lattice.coarsened(step) for step in atlases.steps]
        self.lattice = atlases.lattice.coarsened(max(atlases.size / FINE, atlases.steps[-1]))

        def warped(case: int, _: Progress) -> list[NDArray]:
            levels = zip(atlases.crop(case).levels, lattices, strict=True)
            return [self.labelled(case, poses[case]), *(level.warped(poses[case], at) for level, at in levels)]

        some = each(warped, spread(range(len(poses)), 2 * TEMPLATE_CASES), progress, "Building the template")
        labelled, *means = (np.array(own, np.float32).mean(axis=0) for own in zip(*some, strict=True))
        self.weights = Raster(atlases.weights(labelled, self.lattice), self.lattice)
        self.levels = [Raster(*each) for each in zip(means, lattices, strict=True)]
        self._fits = [AffineFit(level, self.weights.on(level.lattice).values) for level in self.levels[:2]]

    def labelled(self, case: int, affine: NDArray) -> NDArray[np.bool_]:
        """Return where an atlas has any structure, under a map from the template."""
        labels, points = self.atlases.crop(case).labels, transformed(affine, self.lattice.points)
        return labels.nearest(points).any(axis=0) & labels.lattice.covers(points)

    def fit(self, levels: Sequence[Raster], affine: NDArray) -> NDArray:
        """Return the map near `affine` that best brings an image's levels onto the mean."""
        return self._fits[1](levels[1], self._fits[0](levels[0], affine))


def align(atlases: Atlases, progress: Progress) -> NDArray:
    """Return each atlas's pose. Its labels put it in place, and its image then settles it, as a new scan's would."""
    poses = atlases.align(part(progress, 0, 0.7))
    mean = MeanImage(atlases, poses, part(progress, 0.7, 0.8))

    def settle(case: int, _: Progress) -> NDArray:
        affine = mean.fit(atlases.crop(case).levels, poses[case])
        return affine if is_plausible(affine) else poses[case]

    return np.array(each(settle, range(len(poses)), part(progress, 0.8, 1), "Building the template"))


class Template:
    """The atlases at their `poses`: the affine maps from the template to each."""

    def __init__(self, atlases: Atlases, poses: NDArray, progress: Progress) -> None:
        self.atlases, self.poses, cases = atlases, poses, range(len(poses))
        self.mean = MeanImage(atlases, poses, part(progress, 0, 0.3))
        step = np.maximum(atlases.size / COARSE, atlases.spacing)
        reach = np.floor((atlases.extent + atlases.size) / 2 / step + 0.01).astype(int)
        self._surroundings = Lattice(tuple((2 * reach + 1).tolist()), -reach * step, step)
        self._off_centre = np.median([_off_centre(poses[case], atlases.grids[case]) for case in cases])

        def appearance(case: int, _: Progress) -> NDArray:
            return self._appearances(atlases.crop(case).image, [poses[case]])[0]

        self.members = np.array(each(appearance, cases, part(progress, 0.3, 1), "Building the template"))
        """Each atlas's appearance."""

    def locate(self, volume: Volume, among: Sequence[int], *, search: bool = True) -> Pose | None:
        """Return where in a whole scan it looks most like the atlases `among`; or without `search`, where they lie."""
        image, header = Raster.of(volume), self.atlases.header(volume.grid)
        found = self._candidates(image, header) if search else [self.atlases.identity(volume.grid)]
        found = [affine for affine in found if image.lattice.covers(affine[:-1, -1:]).all()]
        if not found:
            return None
        similarities = self._appearances(image, found) @ self.members.T
        scores = np.array([best_similarity(own[among]) for own in similarities])
        for index, affine in enumerate(found):
            # Scans of one kind are centred alike, which settles a near tie with something at the edge.
            farther = (_off_centre(affine, volume.grid) - self._off_centre) / 2
            scores[index] -= pose_penalty(affine, header) + np.clip(farther, 0, MAX_OFF_CENTRE_PENALTY)
        best = int(np.argmax(scores))
        elsewhere = np.linalg.norm((found - found[best])[..., -1], axis=1) > ELSEWHERE * self.atlases.size
        lead = scores[best] - scores[elsewhere].max(initial=0)
        return Pose(found[best], similarities[best], float(lead), is_mirrored(found[best], header))

    def _candidates(self, image: Raster, header: NDArray) -> list[NDArray]:
        """Return affine maps to the places and poses that look most like the mean of the atlases."""
        atlases, mean, found = self.atlases, self.mean.levels[0], []
        pattern = Raster(mean.values * self.mean.weights.on(mean.lattice).values, mean.lattice)
        rotations, corners = orientations(header, atlases.lattice), atlases.lattice.corners
        for coarsening, scales in SCALES.items():
            levels = atlases.levels(image, coarsening, 2)
            for scaling in map(atlases.scaling, scales):
                matrices = [rotation @ scaling for rotation in rotations]
                found += [(score, affine, levels) for score, affine in search(pattern, levels[0], matrices)]
        ranked = [(affine, levels) for _, affine, levels in sorted(found, key=lambda each: -each[0])]
        # The best as the header has it, and the best that is not mirrored, always get their chance.
        upright = next(each for each in ranked if is_upright(each[0], header))
        unmirrored = next(each for each in ranked if not is_mirrored(each[0], header))
        starts: list[NDArray] = []
        fitted = []
        for affine, levels in [upright, unmirrored, *ranked]:
            apart = (np.linalg.norm(transformed(affine - other, corners), axis=0).mean() for other in starts)
            if all(distance > 0.4 * atlases.size for distance in apart):
                starts.append(affine)
                fitted.append(self.mean.fit(levels, affine))
            if len(starts) == CANDIDATES[len(header)]:
                break
        return [affine for affine in fitted if is_plausible(affine)]

    def _appearances(self, image: Raster, affines: Sequence[NDArray]) -> NDArray:
        """Return a unit vector for each pose in an image, such that the product of two is their similarity."""
        lattice, weights, vectors = self.mean.lattice, self.mean.weights.values, []
        fine, coarse = image.coarsened(lattice.step.min() / 1.3), image.coarsened(self._surroundings.step.min())
        for affine in affines:
            points = transformed(affine, lattice.points)
            seen, root = Raster(fine.at(points), lattice), np.sqrt(weights) * fine.lattice.covers(points)
            slopes = gradient(seen.values, lattice) * lattice.step.min()
            edges = np.log(blurred((slopes * slopes).sum(axis=0), 0.7 * lattice.step.min() / lattice.step) + 1e-3)
            around = np.tanh(coarse.at(transformed(affine, self._surroundings.points)))
            parts = [
                (seen.contrast(WINDOW * lattice.step.min()).values * root)[weights > 0.05],
                ((edges - np.sum(edges * root**2) / (np.sum(root**2) + 1e-9)) * root)[weights > 0.05],
                (around - around.mean()).ravel(),
            ]
            scaled = (np.sqrt(s) * each / (np.linalg.norm(each) + 1e-4) for s, each in zip(SHARES, parts, strict=True))
            vectors.append(np.concatenate(list(scaled), dtype=np.float32))
        return np.array(vectors)


def _off_centre(affine: NDArray, grid: Grid) -> float:
    """Return the squared distance of a pose from the middle of its scan, in widths of the scan."""
    return float(np.sum((affine[:-1, -1] / Lattice.of(grid).extent - 0.5) ** 2))
