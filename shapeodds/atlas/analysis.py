"""What more atlases would buy. Each case of a pilot is taken in turn as a new scan, and the others as its atlases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ShapeOddsError
from ..inputs import Box, Mask, Segment, Segmentation, Volume, dice
from ..options import takes
from ..progress import Progress, part, parts
from ..result import Image, Result
from ..threads import each
from . import accuracy, knn, report
from .curve import MAPS, measure
from .database import check_atlases
from .images import Lattice, Raster, box_around, long_axes, stack, transformed
from .options import CurveOptions
from .registration import deform
from .segmenter import Segmenter
from .store import Arrays, Store
from .template import Pose

MIN_OVERLAP = 0.5
"""A case was found if its structures, at the pose found, have this Dice with themselves at the pose of their labels."""
KNN_WINDOW = 0.25
"""Of the local contrast that the exact curve compares, as a share of the structures' size."""


@takes(CurveOptions)
def analyse(
    volumes: Sequence[Volume],
    segmentations: Sequence[Segmentation],
    notes: Sequence[str] = (),
    *,
    store: Store | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Register a pilot database, and say for each structure what Dice and what error more atlases would buy.

    Parameters
    ----------
    volumes, segmentations
        In the same order. Images are taken one at a time, so they may be read on demand.
    notes : list of str
        On how they were paired, as in a `Pilot`.
    store : Store, optional
        Where the registration is kept for other processes. The last few are always kept in this one.
    """
    chosen = CurveOptions(**options)
    chosen = replace(chosen, fusion=chosen.fusion or "patch")
    database = check_atlases(volumes, segmentations, chosen, part(progress, 0, 0.02), notes)
    segmenter = Segmenter(database, chosen, store or Store(), part(progress, 0.02, 0.08))
    targets = Targets(segmenter, part(progress, 0.08, 0.3))
    nearest = [chosen.k, chosen.distance, chosen.weights] * (chosen.fusion == "knn")
    step = "-".join(map(str, ["dice", chosen.fusion, chosen.patch_radius, *nearest, chosen.seed]))
    scores, _ = segmenter.stored(
        step, lambda: accuracy.measure(segmenter, targets.poses, chosen.seed, part(progress, 0.3, 0.85))
    )

    labels = targets.labels(part(progress, 0.85, 0.87))
    grid, structures = segmenter.atlases.grid, database.structures
    reach = knn.patch_reach(chosen.patch_radius, grid.shape, grid.spacing)
    box = Box.around(mask.box for masks in labels for mask in masks).grown(reach) & grid.box
    scans, template = targets.images(box, part(progress, 0.87, 0.9))
    metric = knn.metric(scans, grid.spacing, chosen, part(progress, 0.9, 0.9))
    curves, images, majority = {}, [], []
    stages = parts(part(progress, 0.9, 1), [1] * len(structures))
    for index, (structure, stage) in enumerate(zip(structures, stages, strict=True)):
        masks = stack((len(labels), *box.shape), bool)
        for row, own in zip(masks, labels, strict=True):
            row[...] = own[index].on(box)
        if not masks.any():
            raise ShapeOddsError(f'"{structure.name}" is thinner than the images\' voxels, and vanishes when warped.')
        curve = curves[structure.name] = measure(metric, masks, chosen, stage)
        curve.parameters  # noqa: B018 (fitted here, between two calls of progress)
        if chosen.with_maps(len(structures)):
            images += [Image(f"{name}-{structure.name}", "scalar", curve.maps[name], grid, box) for name in MAPS]
        else:
            gain = curve.maps["gain"] + (images[0].values if images else 0)
            images = [Image(f"gain-{report.ALL}", "scalar", gain, grid, box)]
        curve.maps.clear()
        most = Mask.of(2 * masks.sum(axis=0, dtype=np.int16) >= len(masks), box)
        majority.append(Segment(structure.name, most, structure.color, structure.terminology, structure.label))

    failed = [database.atlases[case].name for case in segmenter.cases if case not in targets.poses]
    result = Result(
        "atlas-size",
        "",
        images=[*images, Image("template", "anatomy", template, grid, grid.box)],
        segmentations=[Segmentation("majority", grid, majority)],
        tables=[*report.curve_tables(curves, chosen), report.cases_table(segmenter.rows, failed, curves, scores)],
        notes=[*segmenter.notes, *report.warnings(curves)],
        inputs=database.inputs,
        settings=chosen.settings(),
        facts={
            "atlases": len(segmenter.cases),
            "failed_registrations": failed,
            "registration_reused": segmenter.reused,
        },
    )
    return report.with_answer(result, curves, scores)


class Targets:
    """The cases as new scans: each is searched for and registered to the template without its labels."""

    def __init__(self, segmenter: Segmenter, progress: Progress) -> None:
        self.segmenter, self.atlases = segmenter, segmenter.atlases

        def register() -> Arrays:
            found = each(self._register, segmenter.cases, progress, "Registering")
            return {"cases": np.array(segmenter.cases)} | {key: value for own in found for key, value in own.items()}

        self._stored, _ = segmenter.stored("found", register)
        self.poses = {
            case: Pose(self._stored[f"affine-{case}"], self._stored[f"similarities-{case}"], np.nan, False)
            for case in segmenter.cases
            if f"affine-{case}" in self._stored
        }
        """Of the cases in which the structures were found."""
        failed = [self.atlases.database.atlases[case].name for case in segmenter.cases if case not in self.poses]
        segmenter.check_count(list(self.poses), [report.not_found(failed, len(segmenter.cases))] * bool(failed))

    def _register(self, case: int, _: Progress) -> Arrays:
        template, others = self.segmenter.template, [other for other in self.segmenter.cases if other != case]
        pose = self.segmenter.locate(self.atlases.database.read(case), others)
        if pose is None:
            return {}
        found, known = (Mask.of(template.mean.labelled(case, affine)) for affine in (pose.affine, template.poses[case]))
        if known.count and dice(found, known) < MIN_OVERLAP:
            return {}
        arrays = {f"affine-{case}": pose.affine, f"similarities-{case}": pose.similarities}
        if self.segmenter.options.registration == "diffeomorphic":
            field = deform(template.mean.levels, self.atlases.crop(case).levels, pose.affine)
            # So smooth a field loses little at half the resolution, and hundreds of them then fit in memory.
            arrays[f"field-{case}"] = field.on(self._field_lattice).values
        return arrays

    @property
    def _field_lattice(self) -> Lattice:
        return self.atlases.lattice.coarsened(2 * self.atlases.steps[-1])

    def _shift(self, case: int) -> NDArray:
        """Return how far each voxel of the template moves, before a case's affine map."""
        lattice, field = self.atlases.lattice, self._stored.get(f"field-{case}")
        return np.zeros_like(lattice.points) if field is None else Raster(field, self._field_lattice).on(lattice).values

    def labels(self, progress: Progress) -> list[list[Mask]]:
        """Return each case's structures on the template's grid."""
        template, whole = self.atlases.lattice, self.atlases.grid.box

        def warp(case: int, _: Progress) -> list[Mask]:
            affine, shift, grid, masks = self.poses[case].affine, self._shift(case), self.atlases.grids[case], []
            points = transformed(affine, template.points + shift).reshape(-1, *whole.shape)
            margin = np.ceil(abs(shift).max() / np.array(self.atlases.grid.spacing))
            for mask in self.atlases.masks[case]:
                around = mask.box.grown(np.isin(range(3), long_axes(grid)))
                lattice = Lattice.of(grid, around)
                drawn = Raster(mask.on(around).reshape(lattice.shape).astype(np.float32), lattice)
                corners = transformed(np.linalg.inv(affine), lattice.corners) - template.start[:, None]
                box = box_around(corners, self.atlases.grid).grown(margin) & whole
                masks.append(Mask.of(drawn.at(points[:, *box.within(whole)]) >= 0.5, box) if box.size else Mask.empty())
            return masks

        return each(warp, list(self.poses), progress, "Warping the labels")

    def images(self, box: Box, progress: Progress) -> tuple[NDArray, NDArray]:
        """Return each case's contrast in a box of the template, and the mean of the images on all of it."""
        grid, lattice, cases = self.atlases.grid, self.atlases.lattice, list(self.poses)
        images, mean = stack((len(cases), *box.shape), np.float32), np.zeros(grid.shape, np.float32)
        for row, case in enumerate(cases):
            progress(row / len(cases), "Warping the images")
            points = transformed(self.poses[case].affine, lattice.points + self._shift(case))
            warped = Raster(self.atlases.crop(case).image.at(points), lattice)
            contrast = warped.contrast(KNN_WINDOW * self.atlases.size).values
            images[row] = contrast.reshape(grid.shape)[box.within(grid.box)]
            mean += warped.values.reshape(grid.shape) / len(cases)
        return images, mean
