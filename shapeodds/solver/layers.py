"""Which lattices carry a map, and the first guess on them, by nested iteration from coarser ones.

A smooth map needs no lattice as fine as its grid. A sharp one needs that only in a band around the outlines.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .band import RUN, SEAM, Band, grown, runs_over
from .conjugate_gradient import ConjugateGradient, Layer
from .lattice import MAPS, Field, Lattice
from .likelihood import Bernoulli
from .transfer import cubic, overlap, resize, sinc

SMOOTH_SPACING = 0.72
"""Of a smooth map's lattice, in fourth roots of the stiffness. Finer detail in the masks moves a probability by
2e-4, or 8e-4 if they are all speckle. That grows as the fourth power of this."""
MAX_STEEPNESS = 2.0
"""The largest difference in log-odds between neighbours on such a lattice. Where raters agree closely a map is steep
whatever its stiffness, and the error of sampling it is then about 5e-4."""
MIN_RATIO, MIN_GAIN = 1.45, 2.5
"""It widens an axis so many times or not at all, and has so many times fewer voxels. Less would save little and lose
more, since the grid's own Laplacian is soft on its shortest waves."""
MIN_SIDE = 32
"""It keeps so many voxels along its longest side."""

MIN_DOUBT = 1e-3
"""A band holds the raters' outlines, and the voxels that the coarser lattice leaves this far from certain."""
MARGINS, APPROXIMATE_MARGINS = (4, 1), (2, 0)
"""It has so many coarser voxels around each of those. Narrower bands take more iterations, and lose accuracy."""
UNANIMOUS = 1e-6
"""A mean mask this close to 0 or 1 differs by rounding alone."""
MIN_BAND_VOXELS, MAX_BAND_SHARE = 100_000, 0.5
"""On a smaller lattice, or over a larger share of one, a band costs more than it saves."""
BAND_COST, MAX_BAND_SPACING = 50, 6
"""Bands cost about so many voxels of a whole lattice for each change in the mean mask along the last axis. They never
beat a lattice with the second spacing, in voxels."""

COLD_START_VOXELS, COLD_LOG_ODDS = 4000, 6
"""Up to this size a coarser lattice costs more in calls than it saves. Unanimous voxels start at these log-odds."""
COARSE_STEP, WIDE_COARSE_STEP = 0.3, 0.04
"""A coarser lattice is solved until its steps are about its own error: with its own stencil, and with a wider one."""
MAX_COARSE_ITERATIONS = 12


def widest_spacing(grid: Lattice, stiffness: float) -> float:
    """Return the spacing of the coarsest lattice that holds the detail of a map."""
    longest = max((grid.shape[axis] * grid.spacing[axis] for axis in grid.coupling), default=1)
    return min(SMOOTH_SPACING * stiffness**0.25, longest / MIN_SIDE)


@dataclass(frozen=True)
class Problem:
    """A mean mask on its grid, and the weight of its likelihood against the prior."""

    grid: Lattice
    mean: NDArray
    model: Bernoulli
    fidelity: float

    def first_guess(self, spacing: float, start: NDArray | None, *, rough: bool = False) -> list[Layer]:
        """Return the layers to solve on, finest first. They begin at `start`, or at a coarser lattice's solution."""
        grid, lattice = self.grid, self._cheapest_lattice(spacing)
        if lattice is grid:
            if start is None:
                return self._nested(grid, self.mean, APPROXIMATE_MARGINS if rough else MARGINS)
            return [self._layer(grid, self.mean, grid.gather(start))]
        mean = resize(self.mean, lattice.shape, sinc, grid.pool)
        if start is None:
            coarser = lattice.coarser()
            (layer,) = self._nested(coarser, resize(mean, coarser.shape, sinc, grid.pool), ())
            self._roughly_solve([self._with_grids_energy(layer)])
            start = layer.log_odds
        return [self._with_grids_energy(self._layer(lattice, mean, resize(start, lattice.shape, sinc, grid.pool)))]

    def steepness(self, layer: Layer) -> float:
        """Return the steepest slope where a map is uncertain, along the axes that were widened, over its limit."""
        lattice = layer.lattice
        if not layer.stencil:
            return 0.0
        axes = [axis for axis in lattice.coupling if lattice.shape[axis] < self.grid.shape[axis]]

        def in_slab(slab: slice) -> float:
            own = layer.log_odds[slab.start : slab.stop + 1]
            probability = self.model.probability(own, np.empty_like(own)).clip(0.03, 0.97)
            log_odds = np.log(probability / (1 - probability))
            return max((float(abs(np.diff(log_odds, axis=axis)).max(initial=0)) for axis in axes), default=0)

        return max(lattice.each(in_slab)) / MAX_STEEPNESS

    def _cheapest_lattice(self, spacing: float) -> Lattice:
        """Return the lattice with a spacing, or the grid itself if that is nearly as coarse, or cheaper in bands."""
        grid = self.grid
        lattice = grid.coarser(spacing, MIN_RATIO) if spacing > 1 else grid
        if MIN_GAIN * lattice.voxels > grid.voxels:
            return grid
        if spacing < MAX_BAND_SPACING and grid.voxels >= MIN_BAND_VOXELS:
            sample = self.mean[::7, -1]
            changes = np.count_nonzero(sample[..., 1:] != sample[..., :-1]) * grid.voxels / sample.size
            if BAND_COST * changes < lattice.voxels:
                return grid
        return lattice

    def _nested(self, lattice: Lattice, mean: NDArray, margins: Sequence[int]) -> list[Layer]:
        """Return layers that hold a rough solution on the next coarser lattice. Without margins none is a band."""
        if lattice.voxels <= COLD_START_VOXELS:
            return [self._layer(lattice, mean, COLD_LOG_ODDS * (2 * lattice.gather(mean) - 1))]
        coarser = lattice.coarser()
        coarse_mean = resize(mean, coarser.shape, overlap, lattice.pool)
        # The band under this one must have room for it and its interpolation.
        nesting = [math.ceil((margin + SEAM + 2) / 2) for margin in margins]
        # Rounding must not take the mean past 0 or 1, where the log-odds have no bound.
        top, *below = layers = self._nested(coarser, coarse_mean.clip(0, 1, coarse_mean), nesting)
        self._roughly_solve(layers)
        if margins and lattice.voxels >= MIN_BAND_VOXELS:
            needed = self._in_doubt(top, coarse_mean, margins)
            runs = np.count_nonzero(runs_over(grown(needed, SEAM), lattice.grid))
            if 0 < RUN * runs <= MAX_BAND_SHARE * lattice.voxels:
                band = Band(lattice, top.lattice, needed)
                rest = top.lattice.gather(~band.covered[:, None])
                top = replace(top, share=rest if top.share is None else rest * top.share)
                return [replace(self._layer(band, mean, band.prolong(top.log_odds)), share=band.share), top, *below]
        coarse = whole_map(layers, coarse_mean) if below else top.log_odds
        return [self._layer(lattice, mean, resize(coarse, lattice.shape, cubic, lattice.pool))]

    def _roughly_solve(self, layers: Sequence[Layer]) -> None:
        optimiser = ConjugateGradient(layers, self.model, self.fidelity)
        for _ in range(MAX_COARSE_ITERATIONS):
            if optimiser.step().rms <= (WIDE_COARSE_STEP if layers[0].stencil else COARSE_STEP):
                return

    def _layer(self, lattice: Lattice, mean: NDArray, log_odds: Field) -> Layer:
        own = lattice.gather(mean)
        self.model.relax(own)
        return Layer(lattice, own, self.model.project(log_odds))

    def _with_grids_energy(self, layer: Layer) -> Layer:
        """Give a layer the grid's Laplacian. That is stiffer on short waves, so the preconditioner is stiffened too."""
        own = layer.lattice
        stiffer = Lattice(own.shape, [0.92 * step for step in own.spacing], own.pool)
        return replace(layer, lattice=stiffer, stencil=own.imitating(self.grid))

    def _in_doubt(self, layer: Layer, mean: Field, margins: Sequence[int]) -> NDArray[np.bool_]:
        """Return the voxels of a layer's whole grid that need a finer lattice."""
        lattice, nothing = layer.lattice, np.zeros_like(mean[:, :1], bool)
        probability = self.model.probability(layer.log_odds, lattice.zeros())
        doubt = abs(probability - 0.5).min(MAPS, keepdims=True) < 0.5 - MIN_DOUBT
        needed = grown(lattice.scatter(doubt, nothing.copy())[:, 0], margins[1])
        for own in mean.swapaxes(0, MAPS):
            needed |= grown(own > UNANIMOUS, margins[0]) & grown(own < 1 - UNANIMOUS, margins[0])
        if isinstance(lattice, Band):
            # A band must lie well inside the one under it.
            needed &= ~grown(~lattice.scatter(lattice.free, nothing)[:, 0], SEAM + 1)
        return needed


def whole_map(layers: Sequence[Layer], out: Field) -> Field:
    """Write the layers' map on a lattice that is as fine as theirs, or finer."""
    top, *below = layers
    if below:
        coarser = below[0].lattice
        shape = coarser.grid[0], out.shape[MAPS], *coarser.grid[1:]
        under = whole_map(below, np.empty(shape, np.float32)) if below[1:] else below[0].log_odds
        resize(under, out.shape, cubic, coarser.pool, out)
    elif top.lattice.shape != out.shape:
        return resize(top.log_odds, out.shape, sinc, top.lattice.pool, out)
    return top.lattice.scatter(top.log_odds, out)
