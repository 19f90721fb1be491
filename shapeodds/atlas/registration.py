"""Registering one image to another near a structure: a search for its pose, an affine fit, and a deformation.

All three compare local contrast. Maps go from the fixed image's coordinates to the moving one's. The constants were
tuned on 60 hippocampi and 40 hearts that no reported figure has as a target.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np
import scipy
from numpy.typing import NDArray

from ..inputs import Grid
from .images import THICK, Lattice, Raster, blurred, directions, gradient, homogeneous, transformed

TURNS = 18
"""How many rotations about the slices' normal are tried."""
TILT, MAX_UPRIGHT = np.radians([25, 50])
SCALES = {1: (1, 0.83, 1.2, 0.69, 1.44), 1.9: (1.73, 2.07)}
"""The scales that are tried, by how much coarser a scan is made for them."""
MAX_STRETCH = 2.7
TURN_PENALTY, MIRROR_PENALTY, SHRINK_PENALTY = 0.02, 0.045, 0.3
"""In correlation. The last is for each squared unit of log scale."""
AFFINE_STEPS, DEMONS_STEPS = 8, 5
STIFFNESS, SHEAR_STIFFNESS = 0.1, 1.0
"""The prior on an affine map, beside what the image says of a typical parameter."""
UPDATE_SMOOTHING, FIELD_SMOOTHING = 1.5, 1.3
"""Gaussians, in voxels of the level."""
GAIN = 2.0
"""Of a demons step. Images of two people correlate by about a half, so a plain step goes only half the way."""
MIN_JACOBIAN = 0.1


def header_rotation(fixed: Grid, moving: Grid) -> NDArray:
    """Return the matrix from one scan's coordinates to another's that keeps directions in the patient."""
    left, _, right = np.linalg.svd(directions(moving).T @ directions(fixed))  # In 2D, this tilts slice onto slice.
    return left @ right


def nearest_axes(rotation: NDArray) -> NDArray:
    """Return the signed permutation that is nearest to a square matrix."""
    chosen = scipy.optimize.linear_sum_assignment(np.abs(rotation), maximize=True)
    permutation = np.zeros_like(rotation)
    permutation[chosen] = np.where(rotation[chosen] < 0, -1, 1)
    return permutation


def orientations(header: NDArray, lattice: Lattice) -> list[NDArray]:
    """Return the orientations to try: the header's first, then every turn about the slices' normal, and mirrored.

    Oblique slices are often planned along the anatomy, so the turns start from the scan's own axes.
    """
    size, axes = len(header), nearest_axes(header)
    # Among axes with about the same spacing, it is the first.
    normal = int(np.argmax(lattice.step * (1 - 0.1 * np.arange(size)))) if size == 3 else None
    plane = [axis for axis in range(size) if axis != normal]
    flips = np.ones((2 ** (size - 1), size))
    flips[:, [plane[0]] if normal is None else [plane[0], normal]] = list(product([1, -1], repeat=size - 1))
    turns = [_rotation(size, plane, 2 * np.pi * turn / TURNS) for turn in range(TURNS)]
    tilts = []
    if normal is not None and lattice.step.max() < THICK * lattice.step.min():
        tilts = [_rotation(size, [normal, axis], angle) for axis in plane for angle in (-TILT, TILT)]
    return [header, *(header @ tilt for tilt in tilts), *(axes @ turn * flip for flip in flips for turn in turns)]


def _rotation(size: int, plane: Sequence[int], angle: float) -> NDArray:
    rotation = np.eye(size)
    rotation[np.ix_(plane, plane)] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return rotation


def is_mirrored(affine: NDArray, header: NDArray) -> bool:
    return bool(np.linalg.det(affine) * np.linalg.det(header) < 0)


def is_upright(affine: NDArray, header: NDArray) -> bool:
    """Tell whether a pose keeps, more or less, the directions that the scan's header gives."""
    left, _, right = np.linalg.svd(affine[:-1, :-1])
    near = np.trace(header.T @ left @ right) > len(header) - 2 + 2 * np.cos(MAX_UPRIGHT)
    return bool(near) and not is_mirrored(affine, header)


def pose_penalty(affine: NDArray, header: NDArray) -> float:
    """Return how much better a pose must correlate for being mirrored, turned or small. Small ones match by chance."""
    turned = MIRROR_PENALTY if is_mirrored(affine, header) else TURN_PENALTY * (not is_upright(affine, header))
    return turned + SHRINK_PENALTY * min(np.linalg.slogdet(affine)[1] / len(header), 0) ** 2


def is_plausible(affine: NDArray) -> bool:
    stretches = np.linalg.svd(np.nan_to_num(affine[:-1, :-1]), compute_uv=False)
    return bool(1 / MAX_STRETCH < stretches.min() <= stretches.max() < MAX_STRETCH)


def search(pattern: Raster, moving: Raster, matrices: Sequence[NDArray]) -> list[tuple[float, NDArray]]:
    """Return a score and an affine map for each matrix, at the best of all translations, by Fourier transforms.

    `pattern` is the fixed image times its weights, around the origin. It must fade out towards its edges.
    """
    step, lengths, axes = moving.lattice.step, moving.lattice.shape, np.arange(moving.values.ndim)
    reaches = np.linalg.norm(np.multiply(matrices, pattern.lattice.extent / 2), axis=2)
    halves = np.minimum(np.ceil(reaches / step), lengths).astype(int)
    # What wraps around lands outside the image.
    shape = [scipy.fft.next_fast_len(int(n) + 1, real=True) for n in lengths + halves.max(axis=0)]
    # Most matrices differ only by flips of the scan's axes, so those share a posed pattern, and the scan is flipped.
    alike = defaultdict(list)
    for index, matrix in enumerate(matrices):
        signs = np.sign(matrix[axes, abs(matrix).round(6).argmax(axis=1)])
        alike[tuple((signs[:, None] * matrix).round(6).flat)].append((index, tuple(axes[signs < 0].tolist())))

    @cache
    def spectrum(flipped: tuple[int, ...]) -> NDArray:
        return scipy.fft.rfftn(np.flip(moving.values, flipped), shape)

    found = {}
    for entries, members in alike.items():
        matrix, half = np.reshape(entries, (len(axes), -1)), halves[members[0][0]]
        points = Lattice(tuple(2 * half + 1), -half * step, step).points
        kernel = scipy.fft.rfftn(np.flip(pattern.at(transformed(homogeneous(np.linalg.inv(matrix)), points))), shape)
        # The mean over the pattern, less for one that is shrunk, which matches more easily by chance.
        volume = abs(np.linalg.det(matrix))
        weight = step.prod() / volume * min(volume, 1) ** (0.5 / len(step))
        inside = tuple(slice(a, a + n) for a, n in zip(half, lengths, strict=True))
        for index, flipped in members:
            scores = np.flip(scipy.fft.irfftn(spectrum(flipped) * kernel, shape, overwrite_x=True)[inside], flipped)
            best = np.unravel_index(np.argmax(scores), scores.shape)
            found[index] = (
                float(scores[best] * weight),
                homogeneous(matrices[index], moving.lattice.start + step * best),
            )
    return [found[index] for index in range(len(matrices))]


class AffineFit:
    """Gauss-Newton steps in the inverse compositional form, whose matrix depends on the fixed image alone."""

    def __init__(self, fixed: Raster, weights: NDArray) -> None:
        lattice, used = fixed.lattice, weights > 0.05 * weights.max()
        self.points, self.values = lattice.points[:, used], fixed.values[..., used]
        radius = lattice.extent.max() / 4
        self.scaled = homogeneous(np.eye(len(self.points)) / radius, -self.points.mean(axis=1) / radius)
        terms = np.vstack([transformed(self.scaled, self.points), np.ones(used.sum())])
        slopes = gradient(fixed.values, lattice)[..., used].reshape(len(self.points), 1, -1, used.sum())
        jacobian = slopes * terms[:, None]
        weighted = (jacobian * weights[used]).reshape(len(slopes) * len(terms), -1)
        hessian = weighted @ jacobian.reshape(weighted.shape).T
        # A prior on the matrix holds still what the image says little about, such as the tilt of a thin slab.
        prior = _prior(len(slopes)) * (np.trace(hessian) / len(hessian) + 1e-12)
        self.solution = np.linalg.inv(hessian + prior).astype(np.float32) @ weighted.astype(np.float32)
        self.pull = np.linalg.solve(hessian + prior, prior)

    def __call__(self, moving: Raster, start: NDArray) -> NDArray:
        """Return the map near `start` that best brings `moving` onto the fixed image."""
        affine, change = start, np.zeros(len(self.pull))
        for _ in range(AFFINE_STEPS):
            points = transformed(affine, self.points)
            residual = (self.values - moving.at(points)) * moving.lattice.covers(points)
            change += self.solution @ residual.ravel() - self.pull @ change
            affine = start + start[:, :-1] @ change.reshape(len(points), -1) @ self.scaled
        return affine


def _prior(size: int) -> NDArray:
    """Return the precision of an affine map's change. Shear is held more firmly than rotation and scale."""
    changes = np.eye(size * (size + 1)).reshape(-1, size, size + 1)[..., :-1]
    shear = (changes + changes.swapaxes(1, 2)) / 2 - np.trace(changes, 0, 1, 2)[:, None, None] * np.eye(size) / size
    whole, shear = changes.reshape(len(changes), -1), shear.reshape(len(changes), -1)
    return STIFFNESS * whole @ whole.T + SHEAR_STIFFNESS * shear @ shear.T + 1e-3 * np.eye(len(changes))


def deform(fixed: Sequence[Raster], moving: Sequence[Raster], affine: NDArray) -> Raster:
    """Return the displacement, before `affine`, that brings each level of `moving` onto that of `fixed`.

    It is demons with the forces averaged in a window, as Lucas and Kanade's are, which needs few steps.
    """
    field = Raster(np.zeros_like(fixed[0].lattice.points), fixed[0].lattice)
    for still, image in zip(fixed, moving, strict=True):
        lattice, shift = still.lattice, field.on(still.lattice).values
        slopes, voxel = gradient(still.values, lattice), lattice.step.min() / lattice.step
        stiffness = blurred((slopes * slopes).sum(axis=0), UPDATE_SMOOTHING * voxel)
        gain = GAIN / (stiffness + 0.3 * stiffness.mean() + np.float32(1e-12))
        for _ in range(DEMONS_STEPS):
            points = transformed(affine, lattice.points + shift)
            moved = image.at(points)
            force = (slopes + 3 * gradient(moved, lattice)) / 4 * (still.values - moved) * image.lattice.covers(points)
            shift = blurred(shift + gain * blurred(force, UPDATE_SMOOTHING * voxel), FIELD_SMOOTHING * voxel)
        field = Raster(shift, lattice)
    while _jacobian(field).min() < MIN_JACOBIAN:
        field = Raster(0.95 * blurred(field.values, voxel), lattice)
    return field


def _jacobian(field: Raster) -> NDArray:
    slopes = gradient(field.values, field.lattice)
    slopes[range(len(slopes)), range(len(slopes))] += 1
    if len(slopes) == 2:
        return slopes[0, 0] * slopes[1, 1] - slopes[0, 1] * slopes[1, 0]
    return (slopes[0] * np.cross(slopes[1], slopes[2], axis=0)).sum(axis=0)
