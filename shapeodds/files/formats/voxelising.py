"""The voxels inside a closed mesh."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ...errors import ShapeOddsError
from ...inputs import KJI, Box, Grid, Mask, Segment, Segmentation, check_size
from . import LPS_TO_RAS
from .closed_mesh import Mesh

MIN_VOXELS_ACROSS = 96
"""Where nothing else sets the size of the voxels: along the longest side of the meshes, and up to twice as many."""
CANDIDATES = 2**20
"""How many pairs of a triangle and a ray are tested at once."""


def own_lattice(meshes: Sequence[Mesh], voxel_size: Sequence[float] | None) -> Grid:
    """Return a lattice for meshes that come without a scan. Its voxels are a power of two in size, or as given."""
    longest = max(np.ptp(mesh.points, axis=0).max() for mesh in meshes)
    # The voxels must span all meshes together, but those that lie far apart are not of one thing.
    longest = min(np.ptp(np.concatenate([mesh.points for mesh in meshes]), axis=0).max(), 4 * longest)
    size = list(voxel_size or [2.0 ** np.floor(np.log2(longest / MIN_VOXELS_ACROSS))])
    to_world = LPS_TO_RAS @ np.diag([*size, *[size[0]] * (3 - len(size)), 1])
    # Voxels then have their faces, not their centres, at round numbers, where meshes tend to have theirs.
    to_world[:3, 3] = to_world[:3, :3].sum(axis=1) / 2
    return Grid((1, 1, 1), to_world[:, KJI])


def segmentation(mesh: Mesh, lattice: Grid) -> Segmentation:
    """Return the inside of a mesh as the one segment of a crop of a lattice."""
    mask = _voxelised(mesh, lattice)
    spacing = " x ".join(f"{length:.6g}" for length in lattice.spacing[::-1])
    segment = Segment("Segment_1", Mask(mask.voxels, Box.of(mask.box.shape)))
    notes = [f"Meshes were converted to voxels of {spacing} {lattice.unit}."]
    return Segmentation("", lattice.part(mask.box), [segment], notes=notes)


def _voxelised(mesh: Mesh, lattice: Grid) -> Mask:
    """Return the voxels of a lattice whose centres lie inside a mesh, by the crossings of a ray along each row."""
    inverse = np.linalg.inv(lattice.stored.to_world)
    # Irrational offsets keep a ray from passing exactly through an edge, where it would count twice or not at all.
    points = mesh.points @ inverse[:3, :3].T + inverse[:3, 3] + np.array([np.pi, np.e, np.sqrt(2)]) * 1e-5
    check_size(
        np.minimum(np.ptp(points, axis=0) + 2, 2**40).astype(np.int64).tolist(), f"{mesh.path}, in these voxels,"
    )
    box = Box.between(np.floor(points.min(axis=0)), np.ceil(points.max(axis=0)) + 1)
    steps = np.zeros(box.shape, np.int8)
    for rows, depths, signs in _crossings((points - box.start)[mesh.triangles]):
        np.add.at(steps, (*rows.T, np.clip(np.ceil(depths).astype(int), 0, box.shape[2] - 1)), signs)
    # The winding number makes parts that overlap one solid. It needs faces that are oriented, and parity does not.
    winding = np.cumsum(steps, axis=2, out=steps)
    mask = Mask.of(winding if mesh.oriented else winding & 1, box)
    if not mask.count:
        raise ShapeOddsError(f"{mesh.path} is too thin or small to hold a voxel. Is it in millimetres, as its scan is?")
    return mask


def _crossings(corners: NDArray) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
    """Yield the rays along the last axis that pass through triangles, where they do, and from which side."""
    low = np.ceil(corners[..., :2].min(axis=1)).astype(np.int64)
    sizes = np.floor(corners[..., :2].max(axis=1)).astype(np.int64) - low + 1
    ends = np.cumsum(counts := sizes.prod(axis=1))
    for start in range(0, ends[-1], CANDIDATES):
        candidates = np.arange(start, min(start + CANDIDATES, ends[-1]))
        which = np.searchsorted(ends, candidates, side="right")
        rows = low[which] + np.column_stack(np.divmod(candidates - (ends - counts)[which], sizes[which, 1]))
        offsets = corners[which, :, :2] - rows[:, None]
        after, before = np.roll(offsets, -1, axis=1), np.roll(offsets, 1, axis=1)
        weights = after[..., 0] * before[..., 1] - after[..., 1] * before[..., 0]
        hit = (weights > 0).all(axis=1) | (weights < 0).all(axis=1)
        areas = weights[hit].sum(axis=1)
        yield rows[hit], (weights[hit] * corners[which[hit], :, 2]).sum(axis=1) / areas, np.sign(areas).astype(np.int8)
