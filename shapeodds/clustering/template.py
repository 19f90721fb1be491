"""The mean of aligned shapes, and how far each shape's surface lies outside it at any place.

Shapes are compared through their signed distance maps, which needs no corresponding points. Those maps are linear in
the displacement only while it is less than a wall's thickness. So each structure is first stretched to its mean
position and proportions, and what that stretch does to the surface is added back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from ..inputs import Box, Grid
from ..progress import Progress, part
from ..result import Surface
from ..surfaces import isosurface
from .em import Mixture
from .pose import Frame, Pose
from .shapes import Shape

MAX_VOXELS = {2: 160**2, 3: 48**3}
BATCH = 32
"""How many distance maps are held in single precision at a time."""
MIN_SURFACE_DENSITY = 0.02
"""A voxel counts in sums over the surface if the surfaces of this share of the shapes pass through it."""
_PROBITS = np.array([NormalDist().inv_cdf((level + 0.5) / 256) for level in range(256)], np.float32)


@dataclass(frozen=True, eq=False)
class Deformations:
    """Shapes as they differ from a template. Each structure is its distance map, stretched and then shifted."""

    distances: NDArray
    """(shapes, structures, *frame.shape), in voxels, and negative inside."""
    volumes: NDArray
    """(shapes, structures), in voxels, before the stretch."""
    stretches: NDArray
    """(shapes, structures, ndim, ndim), symmetric."""
    shifts: NDArray
    pixels: NDArray
    """The finest spacing of each one's mask, in voxels."""

    def __getitem__(self, rows: NDArray | list[int]) -> Deformations:
        return Deformations(*(each[rows] for each in vars(self).values()))


class _Posed(NamedTuple):
    """A structure, the linear map that poses it about its centroid, and where that then lies."""

    shape: Shape
    linear: NDArray
    centre: NDArray

    @property
    def covariance(self) -> NDArray:
        return self.linear @ self.shape.covariance @ self.linear.T


@dataclass(frozen=True, eq=False)
class Template:
    """A mean shape, each of whose structures is held about the origin of `frame`."""

    frame: Frame
    covariances: NDArray
    centres: NDArray
    """Where each structure lies among the clusters' maps."""
    scaled_size: float | None
    """The size that shapes are scaled to, if size is removed."""
    centred: bool
    """Whether position is removed. Centroids then coincide, since the likeliest place of a thin wall is off centre."""
    distance: NDArray[np.float32]
    """(structures, *frame.shape): the mean signed distance, in voxels."""
    density: NDArray[np.float32]
    """The same shape: the share of the shapes whose surface passes through each voxel."""

    @staticmethod
    def fit(
        shapes: Sequence[Shape], poses: Sequence[Pose], mixture: Mixture, progress: Progress | None = None
    ) -> tuple[Template, Deformations]:
        """Return the template of shapes in their poses, and the shapes as deformations of it."""
        scaled_size, centred = mixture.frame.size, mixture.alignment.translates
        posed = [_posed(shape, pose, scaled_size, centred) for shape, pose in zip(shapes, poses, strict=True)]
        covariances, centres, ends = [], [], []
        for column in zip(*posed, strict=True):
            members = [each for each in column if each]
            own = np.array([each.covariance for each in members])
            logs = matrix_function(np.log, own)
            # A collapsed shape must not shrink the template.
            apart = np.linalg.norm(logs - np.median(logs, axis=0), axis=(1, 2))
            usual = apart <= 5 * np.median(apart)
            covariances.append(matrix_function(np.exp, logs[usual].mean(axis=0)))
            centres.append(np.array([each.centre for each in members])[usual].mean(axis=0))
            reach = []
            for each, stretch in zip(members, _stretch(covariances[-1], own), strict=True):
                points = np.linalg.solve(stretch, each.linear) @ each.shape.cells[0]
                reach.append([-points.min(axis=1), points.max(axis=1)])
            # One shape with a far part must not coarsen the grid for all.
            ends.append(np.minimum(np.max(reach, axis=0), 1.5 * np.median(reach, axis=0)))
        (low, high), ndim = np.max(ends, axis=0), shapes[0].ndim
        step = float(np.median([each.resolution * (scaled_size or each.size) / each.size for each in shapes]))
        step = max(step, float(np.prod(high + low + 4 * step) / MAX_VOXELS[ndim]) ** (1 / ndim))
        box = Box.between(np.floor(-low / step) - 2, np.ceil(high / step) + 3)
        frame, nothing = Frame(box.shape, step * np.array(box.start, float), step, None), np.zeros(0, np.float32)
        template = Template(frame, np.array(covariances), np.array(centres), scaled_size, centred, nothing, nothing)
        deformations = template._measure(shapes, posed, progress)
        return template.averaging(deformations, np.arange(len(shapes))), deformations

    def averaging(self, deformations: Deformations, rows: NDArray) -> Template:
        """Return the template of some of the shapes, on the same grid."""
        distance, density = np.zeros((2, *deformations.distances.shape[1:]), np.float32)
        for row in rows:
            own = deformations.distances[row].astype(np.float32)
            distance += own
            density += surface_weight(own)
        return replace(self, distance=distance / len(rows), density=density / len(rows))

    def measure(self, shapes: Sequence[Shape], poses: Sequence[Pose], progress: Progress | None = None) -> Deformations:
        posed = [_posed(shape, pose, self.scaled_size, self.centred) for shape, pose in zip(shapes, poses, strict=True)]
        return self._measure(shapes, posed, progress)

    def _measure(
        self, shapes: Sequence[Shape], posed: list[list[_Posed | None]], progress: Progress | None
    ) -> Deformations:
        frame, (layers, ndim) = self.frame, self.centres.shape
        distances = np.full((len(shapes), layers, *frame.shape), max(frame.shape), np.float16)
        volumes, shifts = np.zeros((len(shapes), layers)), np.zeros((len(shapes), layers, ndim))
        stretches = np.tile(np.eye(ndim), (len(shapes), layers, 1, 1))
        for row, structures in enumerate(posed):
            part(progress)(row / len(shapes), "Measuring the surfaces")
            for index, each in enumerate(structures):
                if each:
                    stretches[row, index] = _stretch(self.covariances[index], each.covariance)
                    shifts[row, index] = each.centre - self.centres[index]
                    # At the template's size, a structure is blurred as much as the template's voxels call for.
                    sized = replace(frame, size=float(self.sizes[index]))
                    linear = np.linalg.solve(stretches[row, index], each.linear) / frame.step
                    patch = sized.draw(each.shape, Pose(linear / sized.zoom(each.shape), np.zeros(ndim)))
                    distances[row, index] = signed_distance(frame.total([patch])[0])
                    volumes[row, index] = each.shape.volume * abs(np.linalg.det(linear))
        pixels = [each.pixel * (self.scaled_size or each.size) / each.size / frame.step for each in shapes]
        return Deformations(distances, volumes, stretches, shifts, np.array(pixels))

    @cached_property
    def sizes(self) -> NDArray:
        """Each structure's root-mean-square distance from its centroid."""
        return np.sqrt(np.trace(self.covariances, axis1=1, axis2=2))

    @cached_property
    def band(self) -> tuple[NDArray, NDArray[np.float32]]:
        """The voxels (1 + ndim, n) that surfaces pass through, structure first, and their shares of the surface."""
        inside = self.density >= min(MIN_SURFACE_DENSITY, self.density.max())
        return np.array(np.nonzero(inside)), self.density[inside] / self.density[inside].sum()

    def displacements(self, deformations: Deformations, indices: NDArray) -> NDArray[np.float32]:
        """Return how far each shape's surface lies outside the template's at `indices`: (shapes, n), in mm.

        The indices (1 + ndim, n) start with the structure, and need not be whole.
        """
        sampler = interpolation_matrix(indices, self.distance.shape)
        normals, places = self._normals(sampler), self._places(indices)
        products = (normals[:, None] * np.array([places, normals])[:, None]).reshape(2, -1, indices.shape[1])
        strains = (deformations.stretches - np.eye(len(places))).reshape(*deformations.volumes.shape, -1)
        strains, shifts = strains.astype(np.float32), deformations.shifts.astype(np.float32)
        voxels = np.unique(sampler.indices)
        mean, sampler = sampler @ self.distance.ravel(), sampler[:, voxels]
        moved = np.empty((len(shifts), indices.shape[1]), np.float32)
        for rows in (slice(first, first + BATCH) for first in range(0, len(moved), BATCH)):
            own = deformations.distances[rows].reshape(-1, self.distance.size).take(voxels, axis=1)
            outward = self.frame.step * (mean - (sampler @ own.T.astype(np.float32, order="C")).T)
            for index in np.unique(indices[0]).astype(int):
                at = indices[0] == index
                stretched, across = strains[rows, index] @ products[..., at]
                moved[rows, at] = stretched + shifts[rows, index] @ normals[:, at] + (1 + across) * outward[:, at]
        return moved

    def motions(self, indices: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return the displacements (any, n) at `indices` as the template starts to translate, rotate and stretch."""
        normals = self._normals(interpolation_matrix(indices, self.distance.shape))
        centres = self.centres[indices[0].astype(int)].T.astype(np.float32)
        places = (self._places(indices) + centres) / float(self.sizes.max())
        products, turning, stretching = normals[:, None] * places, *(np.triu_indices(len(places), k) for k in (1, 0))
        return normals, (products - products.swapaxes(0, 1))[turning], (products + products.swapaxes(0, 1))[stretching]

    def distances(self, deformations: Deformations) -> NDArray:
        """Return how far each shape's surface lies from the template's, as a root mean square in mm."""
        indices, weights = self.band
        return np.sqrt(self.displacements(deformations, indices) ** 2 @ weights).astype(float)

    def surfaces(self, shape: Deformations, to_world: NDArray) -> tuple[list[Surface], NDArray]:
        """Return each structure of one deformation, and all their vertices as indices for `displacements`.

        `to_world` (4, 4) takes the coordinates of the clusters' maps, in 2D after a third across the plane, to RAS.
        """
        surfaces, indices = zip(*(self._surface(shape, k, to_world) for k in range(len(self.centres))), strict=True)
        return list(surfaces), np.hstack(indices)

    def _surface(self, shape: Deformations, structure: int, to_world: NDArray) -> tuple[Surface, NDArray]:
        distance, volume = shape.distances[0, structure].astype(np.float32), shape.volumes[0, structure]
        # A mean of thin walls that do not coincide is nowhere negative, so the level is that of the right volume.
        rank = int(np.clip(volume, 0, distance.size - 1))
        level = np.partition(distance, rank, axis=None)[rank]
        near = distance[distance < level + 2]
        for _ in range(5):
            shares = np.clip(0.5 + level - near, 0, 1)
            level += np.clip((volume - shares.sum()) / max(np.count_nonzero(shares % 1), 1), -0.3, 0.3)
        ndim, stretch, placing = distance.ndim, shape.stretches[0, structure], np.eye(4)
        placing[3 - ndim : 3, 3 - ndim :] = np.c_[
            stretch * self.frame.step,
            stretch @ self.frame.origin + self.centres[structure] + shape.shifts[0, structure],
        ]
        grid = Grid((1,) * (3 - ndim) + distance.shape, to_world @ placing)
        surface = isosurface("", -distance.reshape(grid.shape), grid, -max(level, distance.min() + 0.1))
        indices = np.linalg.solve(grid.to_world[:3, :3], (surface.vertices - grid.to_world[:3, 3]).T)[-ndim:]
        return surface, np.vstack([np.full(indices.shape[1], structure), indices])

    def _places(self, indices: NDArray) -> NDArray:
        return (self.frame.origin[:, None] + self.frame.step * indices[1:]).astype(np.float32)

    def _normals(self, sampler: scipy.sparse.csr_array) -> NDArray:
        slopes = np.array([sampler @ slope.ravel() for slope in self._slopes])
        # In the middle of a wall there is no outward direction.
        return slopes / np.maximum(np.linalg.norm(slopes, axis=0), 0.3)

    @cached_property
    def _slopes(self) -> list[NDArray]:
        return list(np.gradient(self.distance, axis=tuple(range(1, self.distance.ndim))))


def by_surface(values: NDArray, surfaces: Sequence[Surface]) -> list[NDArray]:
    """Split the values at the vertices of several surfaces."""
    return np.split(values, np.cumsum([len(each.vertices) for each in surfaces])[:-1])


def surface_weight(distance: NDArray) -> NDArray:
    """Return how much of a surface each voxel holds, from the distance to it in voxels."""
    return np.maximum(1 - abs(distance), 0)


def signed_distance(shares: NDArray) -> NDArray[np.float32]:
    """Return the distance in voxels to where a drawn shape fills half, negative inside, and finer than a voxel."""
    # What is too thin to fill half a voxel anywhere still has a surface.
    inside, edge = shares > shares.max() / 2, np.zeros(shares.shape, bool)
    for axis in range(shares.ndim):
        along, marks = np.moveaxis(inside, axis, 0), np.moveaxis(edge, axis, 0)
        crossed = along[1:] != along[:-1]
        marks[1:] |= crossed
        marks[:-1] |= crossed
    if not edge.any():
        return np.full(shares.shape, -1 if inside.any() else max(shares.shape), np.float32)
    # Across a blurred edge the probit of the share is linear, so a voxel beside it can tell where the surface lies.
    probits = _PROBITS[(shares * (255 / shares.max()) + 0.5).astype(np.uint8)].ravel()
    beside, strides = np.flatnonzero(edge), np.array(edge.strides)[:, None]
    own = probits[beside]
    ahead, behind = ((own - probits.take(beside + step, mode="clip")) * np.sign(own) for step in (strides, -strides))
    towards = np.where(ahead > behind, np.maximum(ahead, 0), -np.maximum(behind, 0))
    feet = np.empty((shares.ndim, shares.size), np.float32)
    feet[:, beside] = np.unravel_index(beside, shares.shape) + towards * abs(own) / ((towards**2).sum(axis=0) + 1e-9)
    nearest = scipy.ndimage.distance_transform_edt(~edge, return_distances=False, return_indices=True)
    way = feet.take(np.ravel_multi_index(nearest, shares.shape), axis=1) - np.indices(shares.shape, np.float32)
    distance = np.sqrt(np.einsum("i...,i...->...", way, way))
    return np.where(inside, -distance, distance)


def interpolation_matrix(indices: NDArray, shape: tuple[int, ...]) -> scipy.sparse.csr_array:
    """Return the matrix that interpolates a flattened array linearly at `indices` (len(shape), n)."""
    count = indices.shape[1]
    rows, columns, weights = np.arange(count), np.zeros(count, np.intp), np.ones(count, np.float32)
    for along, length in zip(indices, shape, strict=True):
        low, fraction = np.divmod(np.clip(along, 0, length - 1)[rows], 1)
        columns, between = columns * length + low.astype(np.intp), fraction > 0
        rows, columns = np.r_[rows, rows[between]], np.r_[columns, columns[between] + 1]
        weights = np.r_[weights * (1 - fraction), (weights * fraction)[between]]
    return scipy.sparse.csr_array((weights.astype(np.float32), (rows, columns)), (count, int(np.prod(shape))))


def matrix_function(function: Callable[[NDArray], NDArray], matrices: NDArray) -> NDArray:
    """Apply a function to the eigenvalues of symmetric matrices."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[..., None, :]) @ vectors.swapaxes(-1, -2)


def _posed(shape: Shape, pose: Pose, scaled_size: float | None, centred: bool) -> list[_Posed | None]:
    linear = (scaled_size or shape.size) / shape.size * pose.rotation
    structures, centre = map(shape.structure, range(len(shape.occupancy))), pose.translation * (not centred)
    return [
        _Posed(each, linear, centre + linear @ (each.centre - shape.centre)) if each else None for each in structures
    ]


def _stretch(mean: NDArray, covariances: NDArray) -> NDArray:
    """Return the symmetric maps that take a shape of the `mean` covariance to one or more others."""
    root = matrix_function(np.sqrt, mean)
    inverse = np.linalg.inv(root)
    return inverse @ matrix_function(np.sqrt, root @ covariances @ root) @ inverse
