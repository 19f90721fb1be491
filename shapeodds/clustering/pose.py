"""The frame that all maps share, shapes drawn on it in a pose, and the refinement of poses."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import NDArray

from ..inputs import Box, bounding_box
from .distances import Alignment
from .shapes import MAX_VOXELS, Shape

USUAL_VOXELS, MAX_COARSENING = {2: 128**2, 3: 36**3}, 1.5
"""To stay within these, the step may grow by this factor. Beyond that it grows only to stay within MAX_VOXELS."""
MARGIN = 0.35
"""The room to move and rotate in, as a share of a shape's size. Like the budgets of voxels, it was set by hand."""
MIN_SIZE = 0.25
"""A shape of a size below this many voxels leaves no mark."""


class Pose(NamedTuple):
    """A shape is rotated (or flipped) about its centre, which then goes to `translation`. Poses may be stacked."""

    rotation: NDArray
    translation: NDArray


@dataclass(frozen=True, eq=False)
class Patch:
    """A shape in one pose: the share, out of 255, that each structure fills of each voxel in `box`."""

    values: NDArray[np.uint8]
    """(structures, *box.shape)"""
    box: Box
    outside: float = 0.0
    """How many voxels of it fall outside the frame."""


@dataclass(frozen=True, eq=False)
class Frame:
    """An array whose voxel at an index lies at `origin + step * index`."""

    shape: tuple[int, ...]
    origin: NDArray
    step: float
    size: float | None
    """The size that every shape is scaled to, if size is removed."""

    @staticmethod
    def around(shapes: Sequence[Shape], poses: Sequence[Pose], labels: NDArray, *, scales: bool) -> Frame:
        """Return a frame that holds all shapes and, within a budget of voxels, resolves the most delicate cluster."""
        size = float(np.median([shape.size for shape in shapes])) if scales else None
        zooms = np.array([size / shape.size if size else 1 for shape in shapes])
        resolutions = zooms * [shape.resolution for shape in shapes]
        step = min(np.median(resolutions[labels == label]) for label in np.unique(labels))
        ends = []
        for shape, zoom, (rotation, translation) in zip(shapes, zooms, poses, strict=True):
            points, margin = zoom * rotation @ shape.cells[0], max(MARGIN * zoom * shape.size, 3 * step)
            ends += [translation + points.min(axis=1) - margin, translation + points.max(axis=1) + margin]
        low, high = np.min(ends, axis=0), np.max(ends, axis=0)
        usual, finest = (np.prod(high - low) / [USUAL_VOXELS[len(low)], MAX_VOXELS[len(low)]]) ** (1 / len(low))
        step = float(max(np.clip(usual, step, MAX_COARSENING * step), finest))
        start = np.floor(low / step)
        return Frame(Box.between(start, np.ceil(high / step) + 1).shape, start * step, step, size)

    @property
    def box(self) -> Box:
        return Box.of(self.shape)

    @property
    def spacing(self) -> tuple[float, ...]:
        return (self.step,) * len(self.shape)

    def zoom(self, shape: Shape) -> float:
        """Return how many voxels of the frame one unit of the shape's length takes."""
        return (self.size / shape.size if self.size else 1.0) / self.step

    def draw(self, shape: Shape, pose: Pose) -> Patch:
        """Return a shape in a pose, whose `rotation` may be any linear map."""
        zoom, centre = self.zoom(shape), (pose.translation - self.origin) / self.step
        if shape.size * zoom < MIN_SIZE:
            return Patch(np.zeros([len(shape.occupancy)] + [0] * shape.ndim, np.uint8), Box.of([0] * shape.ndim))
        # A blur of about a third of a voxel stands for averaging over the voxel.
        image, to_index, middle = shape.softened(0.35 / zoom)
        to_index = to_index @ np.linalg.inv(pose.rotation) / zoom
        corners = np.array(list(itertools.product(*[(0, length - 1) for length in image.shape[1:]])))
        corners = (corners - middle) @ np.linalg.inv(to_index).T + centre
        reach = Box.between(np.ceil(corners.min(axis=0)), np.floor(corners.max(axis=0)) + 1)
        box = reach & self.box
        values = [_resampled(each, to_index, middle + to_index @ (box.start - centre), box.shape) for each in image]
        # The cells say how much lies outside without drawing what may be a far larger shape.
        points, volumes, _ = shape.cells
        indices = zoom * points.T @ pose.rotation.T + centre
        beyond = ((indices < -0.5) | (indices > np.subtract(self.shape, 0.5))).any(axis=1)
        shares = np.rint(values).astype(np.uint8)
        tight = bounding_box(shares.max(axis=0))
        outside = float(volumes[beyond].sum() * zoom**shape.ndim)
        return Patch(shares[:, *tight.within(Box.of(box.shape))].copy(), tight.shifted(box.start), outside)

    def as_shape(self, patch: Patch) -> tuple[Shape, Pose]:
        """Return a patch as a shape of its own, and the pose that leaves it where it lies."""
        values = patch.values if patch.values.any() else np.ones((len(patch.values), *[1] * len(self.shape)), np.uint8)
        occupancy, axes = np.array([np.pad(each, 1) for each in values]), np.diag(self.spacing)
        origin = self.origin + self.step * np.subtract(patch.box.start, 1)
        volume = values.sum() / 255 * np.prod(self.spacing)
        shape = Shape(occupancy, axes, origin, float(volume), thickness=2 * self.step, pixel=self.step)
        return shape, Pose(np.eye(len(axes)), shape.centre)

    def total(self, patches: Sequence[Patch]) -> NDArray[np.float32]:
        """Return the sum (structures, *shape) of the patches' shares, from 0 to 1 each."""
        total = np.zeros((len(patches[0].values), *self.shape), np.float32)
        for patch in patches:
            total[:, *patch.box.within(self.box)] += patch.values
        total /= 255
        return total


def _resampled(image: NDArray, to_index: NDArray, offset: NDArray, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Interpolate linearly at `offset + to_index @ index`. Unless it rotates, axis by axis is far quicker."""
    if np.count_nonzero(to_index) > image.ndim and all(shape):
        return scipy.ndimage.affine_transform(image, to_index, offset, shape, np.float32, order=1)
    sources = abs(to_index).argmax(axis=0)
    values = image.transpose(sources).astype(np.float32)
    for axis, (source, length) in enumerate(zip(sources, shape, strict=True)):
        places = offset[source] + to_index[source, axis] * np.arange(length)
        weights = np.maximum(0, 1 - abs(np.arange(len(values))[:, None] - places))
        values = np.tensordot(values, weights.astype(np.float32), (0, 0))
    return values


MAX_ITER = 8
MIN_STEP = 0.1
"""A step shorter than this many voxels ends the ascent."""


def refine(
    shape: Shape, starts: Pose, which: NDArray, log_odds: NDArray, frame: Frame, alignment: Alignment
) -> tuple[Pose, NDArray]:
    """Raise the likelihood, which is the integral of the log-odds over the shape, by BFGS from n stacked poses.

    `which` (n,) says which cluster's maps of `log_odds` each is to fit. Returns the poses and their integrals.
    """
    ndim, zoom = shape.ndim, frame.zoom(shape)
    points, volumes = shape.cells[0] * np.float32(zoom), shape.cells[1] * np.float32(zoom**ndim)
    fields, layers = log_odds.reshape(-1, *frame.shape), which[:, None] * log_odds.shape[1] + shape.cells[2]
    # Angles are measured as arcs at this radius, so that a unit of any parameter moves the outline by about a voxel.
    radius = shape.size * zoom
    rows, columns = np.triu_indices(ndim, 1) if alignment.rotates else (np.zeros(0, int),) * 2

    def measure(rotation: NDArray, centre: NDArray) -> tuple[NDArray, NDArray]:
        arms = rotation.astype(np.float32) @ points
        values, slopes = _interpolate(fields, layers, arms + centre.astype(np.float32)[..., None])
        torque = (slopes * volumes) @ arms.swapaxes(1, 2) / radius
        gradient = np.hstack([slopes @ volumes, torque[:, rows, columns] - torque[:, columns, rows]])
        return (values @ volumes).astype(float), gradient.astype(float)

    rotation, centre = starts.rotation.copy(), (starts.translation - frame.origin) / frame.step
    value, gradient = measure(rotation, centre)
    inverse = np.eye(gradient.shape[1]) * (0.5 / (np.linalg.norm(gradient, axis=1) + 1e-9))[:, None, None]
    for attempt in range(MAX_ITER if alignment.translates else 0):
        step = np.einsum("nij,nj->ni", inverse, gradient)
        lengths = np.linalg.norm(step, axis=1, keepdims=True)
        if lengths.max() < MIN_STEP:
            break
        step /= np.maximum(1, lengths / max(1, radius / 4))
        half = np.zeros_like(rotation)
        half[:, rows, columns] = step[:, ndim:] / (2 * radius)
        half -= half.swapaxes(1, 2)
        # The Cayley transform of a skew matrix is a rotation.
        new_rotation = np.linalg.solve(np.eye(ndim) - half, (np.eye(ndim) + half) @ rotation)
        new_centre = centre + step[:, :ndim]
        new_value, new_gradient = measure(new_rotation, new_centre)
        better = new_value > value
        inverse = _bfgs(inverse, step, gradient - new_gradient, better, rescale=attempt == 0)
        for old, new in ((rotation, new_rotation), (centre, new_centre), (value, new_value), (gradient, new_gradient)):
            old[better] = new[better]
    return Pose(rotation, frame.origin + centre * frame.step), value


def _bfgs(inverse: NDArray, step: NDArray, change: NDArray, better: NDArray, *, rescale: bool) -> NDArray:
    """Update inverse Hessians from steps and the fall in gradient along them."""
    curvature = np.einsum("ni,ni->n", step, change)[:, None, None]
    concave, identity = curvature > 1e-9, np.eye(step.shape[1])
    curvature = np.where(concave, curvature, 1)
    if rescale:
        squares = np.einsum("ni,ni->n", change, change)[:, None, None] + 1e-30
        inverse = np.where(concave, identity * curvature / squares, inverse)
    left = identity - step[:, :, None] * change[:, None] / curvature
    updated = left @ inverse @ left.swapaxes(1, 2) + step[:, :, None] * step[:, None] / curvature
    return np.where(concave, updated, inverse * np.where(better, 2, 0.25)[:, None, None])


def _interpolate(fields: NDArray, which: NDArray, indices: NDArray) -> tuple[NDArray, NDArray]:
    """Return the linear interpolant (n, points) and its gradient (n, ndim, points) at `indices` of that shape.

    `which` (n, points) says which of the fields each point lies in.
    """
    lengths = fields.shape[1:]
    strides = np.cumprod([1, *lengths[::-1]])[::-1]
    inside = np.clip(indices, 0, np.array(lengths, np.float32)[:, None] - np.float32(1.001))
    cells = np.floor(inside)
    fractions = inside - cells
    first = (strides[1:].astype(np.float32) @ cells).astype(np.intp) + which * strides[0]
    corners = np.array(list(itertools.product((0, 1), repeat=len(lengths)))) @ strides[1:]
    # Each axis in turn halves the corners, and adds the slope along it to what is interpolated.
    stack = fields.ravel().take(first + corners[:, None, None])[None]
    for axis in range(len(lengths)):
        low = stack[:, : stack.shape[1] // 2]
        rise = stack[:, low.shape[1] :] - low
        stack = np.concatenate([low + rise * fractions[:, axis], rise[:1]])
    return stack[0, 0], stack[1:, 0].swapaxes(0, 1) * (inside == indices)
