"""Where raters disagree, in millimetres: the local standard deviation of their surfaces, and contours by agreement.

docs/metrics.md has the definitions, and the errors on shapes with known offsets.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import NDArray

from ..consensus import Object, count_votes
from ..distances import nearest
from ..inputs import Box, Grid, Mask, Structure, union
from ..morphology import touch
from ..progress import Progress
from ..result import Chart, Column, Series, Surface
from ..surfaces import isosurface, vertex_normals
from ..tables import Row, grouped
from .fusion import Fused
from .metrics import VoxelUnits, histogram, percentile_95
from .storage import OutputGrid

MAX_RATIO = 4
"""A rater with this many times the volume of the consensus drew another thing."""
DIRECTIONS = ("right", "left", "anterior", "posterior", "superior", "inferior")
"""Along and against each of the RAS axes."""
OVERALL = "all"
STEP = 0.5
"""In voxels, along a normal. No wall of one voxel is then stepped over."""
NORMAL_PASSES, OFFSET_PASSES = 16, 5
"""How often a vertex is averaged with its neighbours, to iron out the voxels' steps. Chosen on spheres and bumps."""
MIN_CLEARANCE = 0.7
"""A normal is followed while all the consensus surface is this share of its length away. Beyond, it has come nearer to
the far side or to a neighbour. It is less than 1 since the normals of voxels are some degrees off."""
MAX_SHIFT = 0.4
"""In voxels: how far a vertex moves along each axis to smooth the mesh that is shown."""


class Boundary:
    """The surface of a mask, from which other masks' surfaces are measured. Its `points` are indices of the grid."""

    def __init__(self, mask: Mask, units: VoxelUnits) -> None:
        self.thick = np.arange(3) != units.flat_axis
        box = mask.box.grown(self.thick)
        self.mesh = isosurface("", mask.on(box), Grid(box.shape, np.eye(4)).part(box), 0.5)
        self.points = np.where(self.thick, self.mesh.vertices, box.start).astype(float)
        self.mask, self.units, self.to_world = mask, units, units.grid.to_world[:3, :3]

    @cached_property
    def neighbours(self) -> scipy.sparse.csr_array:
        """The matrix that averages each vertex with the corners of the faces around it."""
        faces = self.mesh.faces
        rows, columns = faces.repeat(3, axis=1).ravel(), np.tile(faces, 3).ravel()
        return scipy.sparse.csr_array((1 / np.bincount(rows)[rows], (rows, columns)))

    def averaged(self, values: NDArray, passes: int) -> NDArray:
        for _ in range(passes):
            values = self.neighbours @ values
        return values

    @cached_property
    def elements(self) -> NDArray:
        """At each vertex the outward normal in RAS, with a length in proportion to the area there."""
        own = vertex_normals(self.mesh)
        smooth = self.averaged(own, NORMAL_PASSES)
        # On a part one voxel thick, the two sides cancel.
        return np.where(np.sum(smooth * own, axis=1, keepdims=True) > 0, smooth, own) @ np.linalg.inv(self.to_world)

    @cached_property
    def areas(self) -> NDArray:
        """In proportion to each vertex's share of the surface."""
        return np.linalg.norm(vertex_normals(self.mesh) @ np.linalg.inv(self.to_world), axis=1)

    @cached_property
    def steps(self) -> tuple[NDArray, NDArray]:
        """One step along each normal, as indices and as a length."""
        along = np.linalg.solve(self.to_world, self.elements.T).T * self.thick
        along *= STEP / np.linalg.norm(along, axis=1, keepdims=True).clip(1e-300)
        return along, np.linalg.norm(along @ self.to_world.T, axis=1)

    @cached_property
    def tree(self) -> scipy.spatial.cKDTree:
        return scipy.spatial.cKDTree(self.points @ self.to_world.T, balanced_tree=False, compact_nodes=False)

    def offsets(self, mask: Mask, silent: Mask, progress: Progress) -> NDArray:
        """Return how far outside each vertex a mask's surface lies, along the normal.

        It is NaN where the way there touches `silent`. Where the normal misses the mask's surface, it is the length
        that was searched, or the distance to the nearest point of that surface if that is more.
        """
        (step, length), last = self.steps, _at(mask, self.points) - 0.5
        side, taken = np.sign(last), np.where((_at(silent, self.points) < 0.25) & (length > 0), 0.0, np.nan)
        searching, missed = np.flatnonzero((side != 0) & (taken == 0)), np.zeros(len(side), bool)
        while len(searching):
            progress(0.0, "Measuring the raters' surfaces")
            count = taken[searching] + 1
            points = self.points[searching] + (side[searching] * count)[:, None] * step[searching]
            value, voting = _at(mask, points) - 0.5, _at(silent, points) < 0.25
            crossed = value * side[searching] <= 0
            beyond = np.divide(value, value - last[searching], out=np.zeros(len(value)), where=crossed)
            taken[searching], last[searching], going = (
                np.where(voting, count - beyond, np.nan),
                value,
                voting & ~crossed,
            )
            # The voxels' steps can take one voxel off the clearance.
            needed = (MIN_CLEARANCE * count - 1 / STEP) * length[searching]
            # So a normal can pass right through a thin part.
            astray = going & (side[searching] < 0) & (_at(self.mask, points) == 0)
            if len(far := np.flatnonzero(going & (needed > 0))):
                clearance = self.tree.query(points[far] @ self.to_world.T, distance_upper_bound=needed[far].max())[0]
                astray[far] |= clearance < needed[far]
            missed[searching[astray]], searching = True, searching[going & ~astray]
        reach = taken * length
        if missed.any():
            own = Boundary(mask, self.units).points @ self.to_world.T
            reach[missed] = np.maximum(reach[missed], nearest(self.tree.data[missed], own, progress)[0])
        return side * reach

    def surface(self, name: str, scalars: list[Column], limits: tuple[float, float]) -> Surface:
        """Return the mesh in RAS, without the voxels' steps."""
        blurred = self.averaged(self.points, NORMAL_PASSES)
        # Adding back what a second blur takes away keeps the mesh from shrinking.
        shift = (2 * blurred - self.averaged(blurred, NORMAL_PASSES) - self.points).clip(-MAX_SHIFT, MAX_SHIFT)
        vertices = self.units.grid.world(self.mesh.vertices + shift).astype(np.float32)
        faces = self.mesh.faces if np.linalg.det(self.to_world) > 0 else self.mesh.faces[:, ::-1].copy()
        return Surface(name, vertices, faces, scalars, limits=limits)


def _at(mask: Mask, points: NDArray) -> NDArray:
    """Return a mask at fractional indices, interpolated linearly."""
    if not mask.box.size:
        return np.zeros(len(points))
    voxels = mask.voxels.view(np.uint8)
    return scipy.ndimage.map_coordinates(voxels, (points - mask.box.start).T, float, order=1, mode="grid-constant")


@dataclass(frozen=True, eq=False)
class Variability:
    """How far each rater's surface lies from one structure's consensus."""

    structure: str
    boundary: Boundary
    raters: Sequence[str]
    offsets: NDArray
    """For each rater and vertex: outwards is positive, and NaN is no vote."""

    @cached_property
    def votes(self) -> NDArray:
        return np.isfinite(self.offsets).sum(axis=0)

    @cached_property
    def sd(self) -> NDArray:
        """The sample standard deviation at each vertex, which takes two votes."""
        sd = np.full(len(self.votes), np.nan)
        sd[self.votes > 1] = np.nanstd(self.offsets[:, self.votes > 1], axis=0, ddof=1)
        return sd

    @cached_property
    def sides(self) -> dict[str, NDArray]:
        """The measured vertices, all and by the direction that they face most."""
        facing = (self.boundary.elements[:, :, None] * [1, -1]).reshape(-1, 6).argmax(axis=1)
        measured = self.votes > 1
        sides = {OVERALL: measured} | {name: measured & (facing == at) for at, name in enumerate(DIRECTIONS)}
        return {name: side for name, side in sides.items() if side.any()}

    def rows(self) -> list[Row]:
        areas, rows = self.boundary.areas, []
        for direction, side in self.sides.items():
            sd, weights = self.sd[side], areas[side]
            p95 = percentile_95(sd, weights)
            figures = {"sd_mean": np.average(sd, weights=weights), "sd_p95": p95}
            share = 100 * weights.sum() / areas.sum()
            rows.append({"structure": self.structure, "direction": direction, "surface_share": share} | figures)
        return rows

    def rater_rows(self) -> list[Row]:
        return [
            {"structure": self.structure, "rater": rater, "direction": direction}
            | {"offset": np.average(own[voted], weights=self.boundary.areas[voted])}
            for rater, own in zip(self.raters, self.offsets, strict=True)
            for direction, side in self.sides.items()
            if (voted := side & np.isfinite(own)).any()
        ]

    def surface(self) -> Surface:
        sd, unit = self.sd.astype(np.float32), "mm"
        scalars = [
            Column("sd", sd, unit, "The standard deviation of the raters' surfaces along the normal", "Local SD"),
            Column("raters", self.votes.astype(np.float32), "", "How many raters' surfaces were measured here"),
        ]
        # A few extreme vertices would leave all the rest in one colour.
        highest = max(float(np.nanpercentile(sd, 99)), STEP * min(self.boundary.units.spacing))
        return self.boundary.surface(f"variability-{self.structure}", scalars, (0.0, float(f"{highest:.2g}")))


def measure(fused: Fused, output: OutputGrid, progress: Progress) -> Variability | None:
    """Return the variability along a structure's default consensus, or None if no two raters drew any of it.

    Whether a thing is there is another question than where its outline runs, so a rater has no vote on an object that
    they missed. A part that is attached to what they did draw is a matter of outline, and counts.
    """
    structure, fit = fused.structure, fused.fit
    consensus = fused.mask if fit.threshold is None else replace(fit, threshold=None).mask
    if not consensus.count:
        return None
    objects, scan = fused.objects, output.bounds
    kept, boundary = [each for each in objects if each.kept], Boundary(consensus, output.units)
    # Where the scan ends, everyone's surface does.
    real = ((boundary.points >= scan.start) & (boundary.points <= np.subtract(scan.stop, 1))).all(axis=1)
    real &= _at(union([each.drawn for each in kept]), boundary.points) > 0
    groups = defaultdict(list)
    for each in objects:
        groups[each.group].append(each)
    offsets = np.full((len(structure.masks), len(real)), np.nan)
    for row, rater in enumerate(structure.masks):
        at = fused.raters.index(rater)
        mask = union([_outline(group, at) for group in groups.values()])
        if mask.count:
            missed = [each.drawn for each in kept if at not in each.masks and not touch(each.drawn, mask)]
            silent = union([*missed, structure.abstained.get(rater, Mask.empty())]) - mask
            offsets[row, real] = boundary.offsets(mask, silent, progress)[real]
    voted = np.isfinite(offsets)
    totals, weights = (boundary.averaged(each.T, OFFSET_PASSES).T for each in (np.nan_to_num(offsets), voted * 1.0))
    offsets[voted] = totals[voted] / weights[voted]
    found = Variability(structure.name, boundary, list(structure.masks), offsets)
    return found if found.sides else None


def _outline(group: Sequence[Object], rater: int) -> Mask:
    """Return what a rater drew of some objects that hang together, unless that is another thing than the consensus."""
    own = [each for each in group if rater in each.masks]
    mask, agreed = union([each.masks[rater] for each in own]), sum(each.volume for each in group if each.kept)
    return mask if any(each.kept for each in own) and mask.count <= MAX_RATIO * agreed else Mask.empty()


def agreement(structure: Structure) -> tuple[NDArray, Box]:
    """Return how many of all the raters drew each voxel of a box. Those who gave no vote are like the rest."""
    masks = list(structure.masks.values())
    box = Box.around(mask.box for mask in masks)
    votes = count_votes(masks, box)
    if structure.abstained:
        voters = len(masks) - count_votes(list(structure.abstained.values()), box)
        votes = votes.astype(np.uint32) * len(masks) // np.maximum(voters, 1)
    return votes, box


def contour(structure: Structure, level: str) -> Mask:
    """Return the "union" or the "intersection" of the raters' masks, or what at least so many of them drew."""
    votes, box = agreement(structure)
    return Mask.of(votes >= int({"union": 1, "intersection": len(structure.masks)}.get(level, level)), box)


def agreement_rows(structure: Structure, units: VoxelUnits) -> list[Row]:
    """Return the volume that at least k raters drew, for each k. Their mean is the raters' mean volume."""
    raters = len(structure.masks)
    counts = histogram(agreement(structure)[0], raters)[:0:-1].cumsum()[::-1]
    return [
        {"structure": structure.name, "at_least": k, "agreement": 100 * k / raters}
        | {"volume": units.size(count), "relative_volume": 100 * count / counts.mean()}
        for k, count in enumerate(counts.tolist() if counts.any() else [], 1)
    ]


def agreement_chart(rows: Sequence[Row], measure: str) -> Chart:
    series = [
        Series(name, [row["agreement"] for row in own], [row["relative_volume"] for row in own])
        for name, own in grouped(rows, "structure").items()
    ]
    title = f"{measure.capitalize()} against agreement"
    return Chart(
        "volume-agreement", title, "Raters who drew it, at least (%)", f"{measure.capitalize()} (% of the mean)", series
    )
