"""The one grid that a case's raters are put on, and its unit."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..errors import ShapeOddsError
from .geometry import Box, Grid, check_size, covering_box, same_lattice, shape_text
from .masks import Segmentation

SPACING_TOLERANCE = 1e-3
"""The relative difference below which two spacings are one."""
MARGIN_SHARE, MIN_MARGIN = 0.1, 6
"""Around cropped segments: a share of their longest side, and at least so many voxels. It holds the map's fringe."""


def common_grid(raters: Mapping[str, Segmentation], reference: Grid | None) -> tuple[Grid, Box | None, list[str]]:
    """Return a grid that holds all that was drawn, the scan's extent in it where known, and notes on any resampling.

    It is the reference's, or else at least as fine as every rater's along each axis. Rater order plays no part.
    """
    lattice = reference or _finest([rater.grid for rater in raters.values()])
    if reference:
        drawn = [covering_box(rater.grid, lattice, rater.drawn) for rater in raters.values() if rater.drawn.size]
        box = Box.around([reference.box, *drawn])
        scans = [box]
    else:
        box = Box.around(covering_box(rater.grid, lattice) for rater in raters.values())
        scans = [covering_box(rater.grid, lattice, rater.scan) for rater in raters.values() if rater.scan]
        box = box if scans else _with_margin(box, lattice, list(raters.values()))
    check_size(box.shape, f"The grid that holds {', '.join(raters)}")
    grid = lattice.part(box)

    notes = []
    if moved := sorted(name for name, rater in raters.items() if not same_lattice(rater.grid, grid)):
        spacing = " x ".join(f"{length:.6g}" for length in grid.spacing[::-1])
        notes.append(
            f"Resampled by nearest neighbour onto {'the reference' if reference else 'the finest'} grid "
            f"({shape_text(grid.shape[::-1])} voxels of {spacing} {grid.unit}): {', '.join(moved)}."
        )
    if reference and box != reference.box:
        notes.append("Some segments reach outside the reference volume, so its grid was extended to hold them.")
    return grid, Box.around([box, *scans]).shifted(np.negative(box.start)) if scans else None, notes


def with_known_position(raters: Mapping[str, Segmentation]) -> dict[str, Segmentation]:
    """Return the raters whose grid says where the scan is. That of an empty segmentation from Slicer does not."""
    placed = {
        name: rater
        for name, rater in raters.items()
        if rater.drawn.size or (rater.grid.box.size > 1 and [segment.label for segment in rater.segments] == [0])
    }
    return placed or dict(raters)


def in_common_units(
    raters: Mapping[str, Segmentation], reference: Grid | None
) -> tuple[dict[str, Segmentation], Grid | None]:
    """Return the raters and the reference, where those that state no unit or pixel size take it from one that does.

    A mask seldom keeps its scan's calibration, and what Slicer saves of a file in microns has its numbers but no unit.
    """
    grids = [*([reference] if reference else []), *(raters[name].grid for name in sorted(raters))]
    model = min((grid for grid in grids if grid.units), key=lambda grid: grid.unit == "px", default=None)
    if model is None:
        return dict(raters), reference
    found = {name: replace(rater, grid=in_units_of(model, rater.grid)) for name, rater in raters.items()}
    return found, reference and in_units_of(model, reference)


def in_units_of(model: Grid, grid: Grid) -> Grid:
    """Return a grid of the same scan as `model`, which takes the model's unit or pixel size if it states none."""
    if model.units is None:
        return grid
    if grid.unit == "px" and grid.shape == model.shape:
        return model
    stored, true = (abs(np.log(grid.voxel_volume / each.voxel_volume)) for each in (model.stored, model))
    return grid.with_units(model.units) if grid.units is None and stored <= true else grid


def common_unit(grids: Mapping[str, Grid]) -> str:
    """Return the unit of different scans' grids, by name. Refuse calibrated images beside pictures that are not."""
    pixels, calibrated = (
        [name for name, grid in grids.items() if grid.units and grid.unit == unit] for unit in ("px", "mm")
    )
    if pixels and calibrated:
        raise ShapeOddsError(f"{calibrated[0]} states its pixel size, but {pixels[0]} does not. Give pixel_size.")
    return "px" if pixels and len(pixels) == len(grids) else "mm"


def equally_thick(raters: Mapping[str, Segmentation], reference: Grid | None) -> dict[str, Segmentation]:
    """Give 2D images one thickness, which some formats store and others do not, so that they stay one slice."""
    grids = [rater.scan_grid for rater in raters.values()] + ([reference] if reference else [])
    if any(grid.shape.count(1) != 1 for grid in grids):
        return dict(raters)
    thickness = max(grid.spacing[grid.shape.index(1)] for grid in ([reference] if reference else grids))

    def thickened(rater: Segmentation) -> Segmentation:
        axis, to_world = rater.scan_grid.shape.index(1), rater.grid.to_world.copy()
        to_world[:, axis] *= thickness / rater.grid.spacing[axis]
        return replace(rater, grid=replace(rater.grid, to_world=to_world))

    return {name: thickened(rater) for name, rater in raters.items()}


def _with_margin(box: Box, lattice: Grid, raters: list[Segmentation]) -> Box:
    """Add a margin if all the arrays are crops, whose sides would otherwise pass for the edges of the scan."""
    drawn = {rater: covering_box(rater.grid, lattice, rater.drawn) for rater in raters if rater.drawn.size}
    if not drawn or any(not rater.is_tight and covering_box(rater.grid, lattice) == box for rater in raters):
        return box
    # A crop with a margin lacks it only where the scan ends.
    cut = np.zeros((2, 3), bool)
    for rater, reach in drawn.items():
        reached = np.equal([reach.start, reach.stop], [box.start, box.stop])
        cut |= reached & (not rater.is_tight or (rater.planar & np.equal(box.shape, 1)))
    spacing, whole = np.array(lattice.spacing), Box.around(drawn.values())
    margin = np.ceil(max(MARGIN_SHARE * max(whole.shape * spacing), MIN_MARGIN * spacing.min()) / spacing) + 1
    below, above = margin * ~cut
    return Box.around([box, Box.between(whole.start - below, whole.stop + above)])


def _finest(grids: list[Grid]) -> Grid:
    smallest = min(grid.voxel_volume for grid in grids)
    base = _preferred_grid([grid for grid in grids if grid.voxel_volume <= smallest * (1 + 3 * SPACING_TOLERANCE)])
    # A rater may be coarser overall and yet finer along one axis. Whole divisions keep the base's voxels exact.
    along = [np.take(grid.spacing, np.abs(_directions(grid).T @ _directions(base)).argmax(axis=0)) for grid in grids]
    divisions = np.ceil(base.spacing / np.min(along, axis=0) * (1 - SPACING_TOLERANCE))
    refine = np.diag([*(1 / divisions), 1.0])
    refine[:3, 3] = (1 / divisions - 1) / 2
    return replace(base, to_world=base.to_world @ refine, conflict=None)


def _preferred_grid(grids: list[Grid]) -> Grid:
    """Return the grid that spares most raters a resampling, then that most of them stored, then the least oblique."""
    lattices: list[list[Grid]] = []
    for grid in sorted(grids, key=lambda grid: grid.to_world.ravel().tolist()):
        if shared := next((lattice for lattice in lattices if same_lattice(grid, lattice[0])), None):
            shared.append(grid)
        else:
            lattices.append([grid])
    matrices = np.array([grid.to_world for grid in grids])

    def preference(grid: Grid, lattice: list[Grid]) -> tuple:
        gaps = np.abs(matrices - grid.to_world)
        same_axes = gaps[:, :3, :3].max(axis=(1, 2))
        return (
            len(lattice),
            np.sum(same_axes < SPACING_TOLERANCE * min(grid.spacing)),
            np.sum(same_axes == 0),
            np.sum(gaps.max(axis=(1, 2)) == 0),
            np.abs(_directions(grid)).max(axis=0).sum().round(4),
        )

    return max(((grid, lattice) for lattice in lattices for grid in lattice), key=lambda pair: preference(*pair))[0]


def _directions(grid: Grid) -> NDArray:
    return grid.to_world[:3, :3] / grid.spacing
