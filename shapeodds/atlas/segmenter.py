"""Segmenting a scan: finding the structures, registering similar atlases there, fusing them, and judging the result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from ..errors import ShapeOddsError
from ..inputs import Box, Grid, Mask, Segmentation, Volume
from ..options import takes
from ..progress import Progress, part
from ..result import Image, Result
from ..tables import Row
from ..threads import each
from . import scans
from .atlases import Atlases
from .database import Database, check_atlases, checked_digest, dimensions
from .fusion import Votes, fuse, fuse_nearest, outlines
from .images import Lattice, Raster, box_around, stack, transformed
from .knn import duplicates
from .options import KNN_OPTIONS, Options
from .registration import deform
from .store import Arrays, Store
from .template import Pose, Template, align, best_similarity

MAX_VOTERS = 30
"""Only so many of the most similar atlases vote patch-wise. On hippocampi, more were no better."""
FUSION_WINDOW = 8.0
"""Of local contrast, in voxels."""
MIN_SIMILARITY = 0.3
"""As a share of the atlases' usual similarity to each other. Below it, an image is of something else."""
LONE_SIMILARITY = 0.3
"""What stands for that usual similarity where there is only one atlas: about that of two hearts."""
DOUBTFUL_SIMILARITY, DOUBTFUL_LEAD, DOUBT_WIDTH = 0.65, 0.17, 0.04
"""A pose is as likely wrong as right at this similarity, or this lead over any other place, both as shares of the usual
similarity. They were read off right and wrong poses in 40 hearts that no reported figure has as a target."""


@takes(Options)
def segment(
    volume: Volume,
    volumes: Sequence[Volume],
    segmentations: Sequence[Segmentation],
    notes: Sequence[str] = (),
    *,
    store: Store | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Give each structure's probability map and segment on the grid of `volume`, with the Dice to expect.

    The atlases, `notes` and `store` are as for `analyse`, whose registration is used again.
    """
    checked_digest(volume)
    segmenter = Segmenter.of(volumes, segmentations, notes, store=store, progress=part(progress, 0, 0.4), **options)
    return segmenter.segment(volume, part(progress, 0.4, 1))


class Segmenter:
    """Atlases that have been checked and aligned, ready for any number of scans."""

    def __init__(self, database: Database, options: Options, store: Store, progress: Progress) -> None:
        self.database, self.options, self._store = database, options, store
        self.atlases = atlases = Atlases(database)

        def make() -> Arrays:
            if options.registration == "none":
                return {"poses": np.array([atlases.identity(grid) for grid in atlases.grids])}
            return {"poses": align(atlases, part(progress, 0, 0.8))}

        aligned, self.reused = self.stored("aligned", make)
        self.template = Template(atlases, aligned["poses"], part(progress, 0.8, 1))
        self.left_out: dict[int, str] = {}
        """Why, for each atlas that is not used."""
        self._screen()
        self.check_count(self.cases)

    @staticmethod
    @takes(Options)
    def of(
        volumes: Sequence[Volume],
        segmentations: Sequence[Segmentation],
        notes: Sequence[str] = (),
        *,
        store: Store | None = None,
        progress: Progress | None = None,
        **options: Any,
    ) -> Segmenter:
        """Prepare the atlases as `segment` does. Where there are fewer than the default k, all of them vote."""
        chosen = Options(**options)
        chosen = replace(chosen, fusion=chosen.fusion or ("knn" if options.keys() & KNN_OPTIONS else "patch"))
        least = chosen if "k" in options and chosen.fusion == "knn" else replace(chosen, k=1)
        database = check_atlases(volumes, segmentations, least, part(progress, 0, 0.2), notes)
        segmenter = Segmenter(database, least, store or Store(), part(progress, 0.2, 1))
        segmenter.options = replace(chosen, k=min(chosen.k, len(segmenter.cases)))
        return segmenter

    def stored(self, step: str, make: Callable[[], Arrays]) -> tuple[Arrays, bool]:
        return self._store.fetch(f"{self.database.digest} {self.options.registration}", step, make)

    def _screen(self) -> None:
        """Leave out the atlases that are unlike all others, and those that repeat another."""
        atlases, between = self.database.atlases, self.template.members @ self.template.members.T
        cases = list(range(len(atlases)))

        def similarities() -> list[float]:
            among = between[np.ix_(cases, cases)]
            return [best_similarity(np.delete(row, at)) for at, row in enumerate(among)]

        if len(cases) > 3:
            own = similarities()
            for case in np.flatnonzero(own < MIN_SIMILARITY * np.median(own)).tolist():
                reason = f"its correlation with the others is {own[case]:.2f}, where {np.median(own):.2f} is usual"
                self.left_out[case] = f"its registration failed, as {reason}"
            cases = [case for case in cases if case not in self.left_out]
        squared = (np.add.outer(between.diagonal(), between.diagonal()) - 2 * between)[np.ix_(cases, cases)]
        firsts = {atlases[case].digest: case for case in reversed(cases)}
        copies = {cases[copy]: cases[first] for copy, first in duplicates(squared.clip(0)).items()}
        copies |= {case: firsts[atlases[case].digest] for case in cases if firsts[atlases[case].digest] != case}
        self.left_out |= {copy: f'it is a duplicate of "{atlases[first].name}"' for copy, first in copies.items()}
        self.cases = cases = [case for case in cases if case not in copies]
        self.similarities = dict(zip(cases, similarities(), strict=True)) if len(cases) > 1 else {}
        self.usual_similarity = max(float(np.median([*self.similarities.values()] or LONE_SIMILARITY)), 0.05)

    def check_count(self, cases: Sequence[int], reasons: Sequence[str] = ()) -> None:
        try:
            self.options.check_count(len(cases))
        except ShapeOddsError as error:
            reasons = [*self.notes[len(self.database.notes) :], *reasons]
            raise ShapeOddsError("\n".join([str(error), *reasons[:30]])) from None

    @property
    def notes(self) -> list[str]:
        names, headers = [atlas.name for atlas in self.database.atlases], map(self.atlases.header, self.atlases.grids)
        flipped = np.linalg.det(self.template.poses) * np.linalg.det(list(headers)) < 0
        mirrored = [names[case] for case in self.cases if flipped[case]]
        return [
            *self.database.notes,
            *(f'"{names[case]}" was left out: {why}.' for case, why in self.left_out.items()),
            *([scans.mirrored_atlases(mirrored)] if mirrored else []),
        ]

    @property
    def rows(self) -> list[Row]:
        """For each atlas, how like the others it is and whether it is used."""
        return [
            {"case": atlas.name, "used": case not in self.left_out, "reason": self.left_out.get(case, "")}
            | {"similarity": self.similarities.get(case, np.nan)}
            for case, atlas in enumerate(self.database.atlases)
        ]

    def locate(self, volume: Volume, among: Sequence[int]) -> Pose | None:
        return self.template.locate(volume, among, search=self.options.registration != "none")

    def segment(self, volume: Volume, progress: Progress | None = None) -> Result:
        """Return the result for one scan. A scan in which nothing resembles the atlases is an error."""
        digest, own, theirs = checked_digest(volume), dimensions(volume.grid), dimensions(self.atlases.typical)
        if own != theirs:
            raise ShapeOddsError(f'The image "{volume.name}" is {own}D, but the atlases are {theirs}D.')
        [pose] = each(lambda scan, _: self.locate(scan, self.cases), [volume], part(progress, 0, 0.2), "Searching")
        if pose is None or best_similarity(pose.similarities[self.cases]) < MIN_SIMILARITY * self.usual_similarity:
            raise ShapeOddsError(
                f'The registration of "{volume.name}" to the atlases failed, as nothing in it looks like them. Check '
                "that it shows the same anatomy in the same kind of scan, and that its spacing is right."
            )
        votes = self.votes(volume, pose, [self.cases], part(progress, 0.2, 1))
        maps = [(probability[0], box) for probability, box in votes]
        masks, structures = outlines(maps, self.database.layers), self.database.structures
        found, voters = self.found(pose), min(len(self.cases), MAX_VOTERS)
        expected = [found * expected_dice(*each, mask, voters) for each, mask in zip(maps, masks, strict=True)]
        status = scans.MISS if found < 0.5 or np.mean(expected) < 0.5 else scans.MIRRORED if pose.mirrored else scans.OK
        mark = "-probable-miss" * (status == scans.MISS)
        segments = [replace(structure, mask=mask) for structure, mask in zip(structures, masks, strict=True)]
        result = Result(
            "segment",
            "",
            images=[
                Image(f"probability-{structure.name}{mark}", "probability", values, volume.grid, box)
                for structure, (values, box) in zip(structures, maps, strict=True)
                if self.options.with_maps(len(structures))
            ],
            segmentations=[Segmentation(f"segmentation{mark}", volume.grid, segments, volume.grid.box)],
            tables=[scans.SCHEMA.table("cases", self.rows)],
            notes=self.notes + [scans.own_label(a.name) for a in self.database.atlases if a.digest == digest],
            inputs={volume.name: volume.source} | self.database.inputs,
            settings=self.options.settings(),
            facts={"atlases": len(self.cases), "registration_reused": self.reused, "mirrored": pose.mirrored},
        )
        return scans.described(result, volume, expected, status)

    def found(self, pose: Pose) -> float:
        """Return the probability that a pose is that of the structures."""
        evidence = np.array([best_similarity(pose.similarities[self.cases]), pose.lead]) / self.usual_similarity
        return float(scipy.special.expit((evidence - [DOUBTFUL_SIMILARITY, DOUBTFUL_LEAD]) / DOUBT_WIDTH).prod())

    def votes(self, volume: Volume, pose: Pose, databases: Sequence[Sequence[int]], progress: Progress) -> list[Votes]:
        """Return each structure's probability from each database of atlases, on the scan's grid."""
        atlases, layers, nearest = self.atlases, self.database.layers, self.options.fusion == "knn"
        box = box_around(transformed(pose.affine, atlases.lattice.corners), volume.grid) & volume.grid.box
        image = Raster.of(volume, box)
        scale = atlases.scale_of(pose.affine)
        levels, to_template = atlases.levels(image, scale), np.linalg.inv(pose.affine)
        voters = [
            sorted(own, key=lambda c: -pose.similarities[c])[: None if nearest else MAX_VOTERS] for own in databases
        ]
        cases = sorted({case for own in voters for case in own})
        # A scan that is much finer than the atlases is compared with them at their resolution.
        finest = atlases.spacing.min() * scale
        target = image.coarsened(finest) if finest > 1.5 * image.lattice.step.min() else image
        lattice, window = target.lattice, FUSION_WINDOW * target.lattice.step.min()
        images = stack((len(cases), *lattice.shape), np.float32)
        labels = stack((len(cases), len(layers), *lattice.shape), np.min_scalar_type(len(self.database.structures)))
        for row, case in enumerate(cases):
            progress(0.4 * row / len(cases), "Registering the atlases")
            crop, affine, points = atlases.crop(case), self.template.poses[case] @ to_template, lattice.points
            if self.options.registration == "diffeomorphic":
                points = points + deform(levels, crop.levels, affine).on(lattice).values
            points = transformed(affine, points)
            # The nearest voxel keeps an image sharp, and in step with its labels.
            images[row] = Raster(crop.image.nearest(points), lattice).contrast(window).values
            labels[row] = crop.labels.nearest(points)
        rows, method = [[cases.index(case) for case in own] for own in voters], fuse_nearest if nearest else fuse
        votes = method(target.contrast(window), images, labels, layers, rows, self.options, part(progress, 0.4, 1))
        return [_on_scan(Raster(probability, lattice.part(at)), volume.grid) for probability, at in votes]


def _on_scan(maps: Raster, grid: Grid) -> Votes:
    if not maps.values.size:  # No atlas has the structure within this scan.
        return Votes(np.zeros((len(maps.values), 1, 1, 1), np.float32), Box.of((1, 1, 1)))
    box = box_around(maps.lattice.corners, grid) & grid.box
    return Votes(maps.on(Lattice.of(grid, box)).values.reshape(-1, *box.shape).clip(0, 1), box)


def expected_dice(probability: NDArray, box: Box, mask: Mask, voters: int) -> float:
    """Return the Dice of a mask with a truth that is drawn from the atlases' votes.

    The votes of n atlases spread 1 + 1 / n times less than a new case does. On hippocampi and hearts they also
    overstate the error by a tenth.
    """
    dice = 2 * probability[mask.on(box)].sum() / (probability.sum() + mask.count + 1e-9)
    return max(1 - 0.9 * (1 + 1 / voters) * (1 - float(dice)), 0) * bool(mask.count)
