"""One subject's shape: its structures without specks, held no finer than their size and thickness call for."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import scipy
from numpy.typing import NDArray

from ..errors import ShapeOddsError
from ..inputs import Box, Mask, bounding_box, union

STEPS_PER_SIZE = {2: 20, 3: 9}
"""The voxels per root-mean-square radius that resolve a compact shape, by dimension."""
CELLS_PER_SIZE = {2: 9, 3: 4.5}
"""The same for the points of an integral. Both were set by hand, to keep the benchmarks' accuracy at the least cost."""
MAX_VOXELS = {2: 400**2, 3: 80**3}
SPECK_SHARE, SMALL_SHARE, MAX_SMALL_PARTS, MAX_SPECKS_SHARE = 0.002, 0.02, 3, 0.2
"""See `without_specks`. They were set by hand."""


@dataclass(frozen=True, eq=False)
class Shape:
    """A fuzzy image of a shape. The voxel at an index lies at `origin + axes @ index`."""

    occupancy: NDArray[np.uint8]
    """(structures, ...): the share of each voxel that each fills, out of 255. The outermost voxels are empty."""
    axes: NDArray
    origin: NDArray
    volume: float
    name: str = ""
    thickness: float = math.inf
    pixel: float = 0.0
    """The finest spacing of the mask that it came from."""
    middle: NDArray | None = None
    """The centre of the image that it came from."""
    fingerprint: bytes = b""
    """Equal for masks with the same voxels and spacing, wherever they lie."""
    specks: tuple[int, float] = (0, 0.0)
    """How many specks were left out, and their volume."""
    _softened: dict = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def of(masks: Sequence[Mask], axes: NDArray, origin: NDArray, name: str, middle: NDArray) -> Shape:
        """Return the shape of one mask for each structure. Their index 0 lies at `origin`."""
        cleaned, counts = zip(*map(without_specks, masks), strict=True)
        whole, ndim, spacing = union(cleaned), len(axes), np.linalg.norm(axes, axis=0)
        thickness = min(
            2 * mask.count / sum(_faces(mask.voxels, axis) / spacing[axis] for axis in range(ndim))
            for mask in cleaned
            if mask.count
        )
        # About the size of a ball of this volume (0.40 in 2D, 0.48 in 3D), which no shape's is below.
        size = 0.45 * (whole.count * spacing.prod()) ** (1 / ndim)
        step = min(size / STEPS_PER_SIZE[ndim], thickness / 3)
        step = max(step, (whole.box.size * spacing.prod() / MAX_VOXELS[ndim]) ** (1 / ndim))
        block = np.maximum(1, (step / spacing + 1e-6).astype(int))
        layers = [mask.on(whole.box) for mask in cleaned]
        shares = [np.rint(_block_sums(layer, block) * (255 / block.prod())).astype(np.uint8) for layer in layers]
        occupancy = np.array([np.pad(each, 1) for each in shares])
        if not occupancy.any():
            raise ShapeOddsError(f"{name} is only specks that lie far apart. Leave it out, or remove the strays.")
        bits = b"".join(np.packbits(layer).tobytes() for layer in layers)
        digest = hashlib.sha1(bits + f"{whole.box.shape}{np.round(axes, 5) + 0.0}".encode()).digest()
        corner = origin + axes @ (whole.box.start + (block - 1) / 2 - block)
        voxel = abs(float(np.linalg.det(axes)))
        specks = sum(counts), voxel * (sum(mask.count for mask in masks) - sum(mask.count for mask in cleaned))
        volume = whole.count * voxel
        return Shape(occupancy, axes * block, corner, volume, name, thickness, spacing.min(), middle, digest, specks)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @cached_property
    def volumes(self) -> NDArray:
        """The volume of each structure."""
        return self.occupancy.reshape(len(self.occupancy), -1).sum(axis=1) * abs(np.linalg.det(self.axes)) / 255

    def structure(self, index: int) -> Shape | None:
        """Return one of its structures as a shape, or None if that is empty."""
        if len(self.occupancy) == 1:
            return self
        if not (box := bounding_box(self.occupancy[index])).size:
            return None
        occupancy = self.occupancy[index : index + 1, *box.grown(1).within(Box.of(self.occupancy.shape[1:]))]
        origin = self.origin + self.axes @ np.subtract(box.start, 1)
        return replace(self, occupancy=occupancy, origin=origin, volume=self.volumes[index])

    @property
    def sort_key(self) -> tuple:
        return float(f"{self.volume:.9g}"), self.fingerprint, tuple(self.centre), self.name

    @property
    def centre(self) -> NDArray:
        return self._moments[0]

    @property
    def covariance(self) -> NDArray:
        return self._moments[1]

    @cached_property
    def size(self) -> float:
        """The root-mean-square distance from the centre."""
        return math.sqrt(np.trace(self.covariance))

    @cached_property
    def principal_axes(self) -> NDArray:
        """The rotation whose columns are the principal axes, longest last."""
        axes = np.linalg.eigh(self.covariance)[1]
        axes[:, 0] *= np.sign(np.linalg.det(axes))
        return axes

    @property
    def resolution(self) -> float:
        """The spacing of a grid that would resolve the shape."""
        return max(self.pixel, min(self.size / STEPS_PER_SIZE[self.ndim], self.thickness / 2))

    @cached_property
    def cells(self) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.uint8]]:
        """Points about the centre (ndim, n) that stand for the shape in an integral, their volumes and structures."""
        places, shares, structures = self._filled()
        places -= self.centre[:, None]
        # The offset is arbitrary. It keeps the cells' faces off the voxels of a symmetric shape.
        cubes = np.floor(places * (CELLS_PER_SIZE[self.ndim] / self.size) + 0.4321).astype(int)
        cubes -= cubes.min(axis=1, keepdims=True)
        cubes = np.vstack([structures, cubes])
        keys = np.ravel_multi_index(tuple(cubes), cubes.max(axis=1) + 1)
        _, first, cell = np.unique(keys, return_index=True, return_inverse=True)
        volumes = np.bincount(cell, shares)
        points = np.array([np.bincount(cell, shares * along) for along in places]) / volumes
        return points.astype("f4"), (volumes * self.volumes.sum()).astype("f4"), structures[first].astype(np.uint8)

    def identity(self, *, placed: bool) -> bytes:
        """Return what copies of a shape share. If they are `placed`, copies must also lie in the same place."""
        return hashlib.sha1(self.fingerprint + (self.centre.round(4) + 0.0).tobytes() * placed).digest()

    def moved_centre(self, flips: NDArray) -> NDArray:
        """Return the centre after each of `flips` (..., ndim, ndim) about the middle of the image."""
        middle = self.centre if self.middle is None else self.middle
        return middle + flips @ (self.centre - middle)

    def blurred(self, width: float) -> tuple[NDArray[np.float32], NDArray, NDArray]:
        """Return the occupancy with a blur of standard deviation `width`, counting the blur of its own voxels.

        The matrix and the offset that follow it turn a place relative to the centre into an index.
        """
        sigma = np.sqrt(np.maximum((width / np.linalg.norm(self.axes, axis=0)) ** 2 - 1 / 4, 0))
        sigma[sigma < 0.4] = 0
        margin = np.ceil(3 * sigma).astype(int)
        image = np.pad(self.occupancy, [(0, 0), *np.c_[margin, margin]]) * np.float32(1 / 255)
        for layer, own in zip(image, self.occupancy, strict=True) if margin.any() else ():
            # One structure of several fills little of the image.
            near = layer[bounding_box(own).grown(margin).shifted(margin).within(Box.of(layer.shape))]
            near[...] = scipy.ndimage.gaussian_filter(near, sigma, mode="constant", truncate=3)
        to_index = np.linalg.inv(self.axes)
        return image, to_index, to_index @ (self.centre - self.origin) + margin

    def softened(self, width: float) -> tuple[NDArray[np.uint8], NDArray, NDArray]:
        """Return `blurred` out of 255, which is small enough to keep for the many poses that are drawn of a shape."""
        if width not in self._softened:
            image, to_index, centre = self.blurred(width)
            self._softened[width] = np.rint(image * 255).astype(np.uint8), to_index, centre
        return self._softened[width]

    @cached_property
    def _moments(self) -> tuple[NDArray, NDArray]:
        places, shares, _ = self._filled()
        centre = places @ shares
        places -= centre[:, None]
        return centre, (places * shares) @ places.T + self.axes @ self.axes.T / 12

    def _filled(self) -> tuple[NDArray, NDArray, NDArray]:
        indices = np.nonzero(self.occupancy)
        shares = self.occupancy[indices].astype(float)
        return self.axes @ np.array(indices[1:], float) + self.origin[:, None], shares / shares.sum(), indices[0]


def without_specks(mask: Mask) -> tuple[Mask, int]:
    """Return a mask without its specks, and how many there were.

    A separate part is a speck if it is under SPECK_SHARE of the largest part. Up to SMALL_SHARE it is one too if it is
    no more than three voxels across, or one of many. Where specks are much of the mask, they are its shape.
    """
    ndim = mask.voxels.ndim
    if not mask.count:
        return mask, 0
    parts, count = scipy.ndimage.label(mask.voxels, np.ones([3] * ndim))
    if count < 2:
        return mask, 0
    sizes = np.bincount(parts[mask.voxels])[1:]
    small = sizes < SMALL_SHARE * sizes.max()
    specks = (sizes < SPECK_SHARE * sizes.max()) | (small & (sizes <= 3**ndim))
    if np.count_nonzero(small & ~specks) > MAX_SMALL_PARTS:
        specks = small
    if not 0 < sizes[specks].sum() <= MAX_SPECKS_SHARE * mask.count:
        return mask, 0
    return Mask.of(np.r_[False, ~specks][parts], mask.box), int(specks.sum())


def _faces(voxels: NDArray[np.bool_], axis: int) -> int:
    """Count the voxel faces across `axis` that lie on the surface."""
    along = np.moveaxis(voxels, axis, 0)
    return int(np.count_nonzero(along[1:] != along[:-1]) + np.count_nonzero(along[0]) + np.count_nonzero(along[-1]))


def _block_sums(voxels: NDArray[np.bool_], block: NDArray) -> NDArray:
    sums = voxels.view(np.uint8)
    for axis, length in enumerate(block):
        along = np.moveaxis(sums, axis, 0)
        total = along[::length].astype(np.min_scalar_type(block[: axis + 1].prod()))
        for first in range(1, length):
            layer = along[first::length]
            total[: len(layer)] += layer
        sums = np.moveaxis(total, 0, axis)
    return sums
