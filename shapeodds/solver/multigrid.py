"""The preconditioner: a multigrid K-cycle, which approximates the inverse of the Hessian H = diag(weight) + L^2.

The constants were found by trial, for the least time on the masks of the solver's tests and benchmark.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce

import numpy as np
from numpy.typing import NDArray

from .band import Band
from .lattice import MAPS, Field, Lattice
from .transfer import linear, overlap, resize

DIRECT_WORK = 99**3
"""A lattice is solved directly if the cube of its voxels, times its maps, is at most this. From 100 voxels on OpenBLAS
starts threads, which wait for each other a hundred times as long as that takes on a busy machine."""
PRESMOOTHING = 0.55
"""Two equal smoothings would cancel on any error that each overshoots twofold, and hide it from conjugate gradients."""
KRYLOV_VOXELS = 3000
"""Below this size a second cycle costs more in calls than it gains."""
BLUR_EXCESS = 1.45
"""The finest axis is blurred by [1, 2 + this, 1]. That leaves L^2 a condition number of 4, and Jacobi one of 36."""
SPECTRAL_RADIUS = 1.75
"""The largest eigenvalue of the smoother times L^2. The cycle is positive definite while that stays below 2."""
DAMPING = 0.5
"""Weights that jump from voxel to voxel can double the spectral radius. This factor makes room for that."""
BLUR_FADE, JACOBI_ONSET = 0.35, 0.3
"""How the blur hands over to Jacobi as the weight outgrows L^2. They affect speed alone."""


class Multigrid:
    """The cycle over some bands, finest first, and the whole lattice under them. It takes a field for each."""

    def __init__(self, lattices: Sequence[Lattice], shares: Sequence[Field | None]) -> None:
        self.lattices, self.shares = lattices, shares
        self.bands = [(band, Smoother(band, band.free)) for band in lattices if isinstance(band, Band)]
        self.whole = _level(lattices[-1])

    def setup(self, weights: Sequence[Field], damped: bool) -> None:
        """Prepare for the weights. A damped cycle is slower, but copes with any jump in them."""
        self.weights, weight = weights, weights[0]
        for (band, smoother), coarser in zip(self.bands, weights[1:], strict=True):
            smoother.setup(weight, damped)
            weight = band.restrict(weight, overlap)
            weight += coarser
        self.whole.setup(weight, damped)

    def cycle(self, rhs: Sequence[Field], depth: int = 0) -> list[Field]:
        """Return fields from `depth` on that agree wherever a band is tied, so that any sum of them does too."""
        if not self.bands:
            return [self.whole.cycle(rhs[0])]
        band, smoother = self.bands[depth]
        coarse_rhs = band.restrict(smoother.before(rhs[0]))
        coarse_rhs += rhs[1]
        corrections = self._solve([coarse_rhs, *rhs[2:]], depth + 1)
        return [smoother.after(rhs[0], band.prolong(corrections[0])), *corrections]

    def _solve(self, rhs: Sequence[Field], depth: int) -> list[Field]:
        if depth == len(self.bands):
            return [self.whole.solve(rhs[0])]
        if depth % 3 != 1:
            # A band in a picture only halves from level to level, so two cycles on each would cost too much.
            return self.cycle(rhs, depth)
        lattices, (band, smoother) = self.lattices[depth:], self.bands[depth]
        ends = np.cumsum([field.size for field in rhs[:-1]])
        shares, weights = [band.share, *self.shares[depth + 1 :]], [smoother.weight, *self.weights[depth + 1 :]]

        def split(joined: Field) -> list[Field]:
            return [own.reshape(each.shape) for own, each in zip(np.split(joined, ends), lattices, strict=True)]

        def cycle(joined: Field) -> tuple[Field, Field]:
            fields = self.cycle(split(joined), depth)
            products = map(_hessian_product, lattices, shares, weights, fields)
            return np.concatenate(fields, None), np.concatenate(list(products), None)

        def dot(one: Field, other: Field) -> float:
            return sum(
                each.volume * each.dot(*pair) for each, *pair in zip(lattices, split(one), split(other), strict=True)
            )

        return split(_two_steps(cycle, dot, np.concatenate(rhs, None)))


def _hessian_product(lattice: Lattice, share: Field | None, weight: Field, field: Field) -> Field:
    laplacian = lattice.whole_laplacian(field, np.empty_like(field))
    product = lattice.whole_laplacian(laplacian if share is None else laplacian * share, np.empty_like(field))
    product += weight * field
    return product


def _two_steps(
    cycle: Callable[[Field], tuple[Field, Field]], dot: Callable[[Field, Field], float], rhs: Field
) -> Field:
    """Take two conjugate-gradient steps (a K-cycle). A V-cycle's error on L^2 grows with each level.

    `cycle` returns an approximate solution, and H times it.
    """
    first, first_product = cycle(rhs)
    first_energy = dot(first, first_product)
    if first_energy <= 0:
        return first
    first_length = dot(first, rhs) / first_energy
    first, residual = first.copy(), rhs - first_length * first_product
    second, second_product = cycle(residual)
    beta = dot(second, first_product) / first_energy
    second_energy = dot(second, second_product) - beta**2 * first_energy
    second_length = dot(second, residual) / second_energy if second_energy > 0 else 0.0
    first *= first_length - beta * second_length
    first += second_length * second
    return first


def _level(lattice: Lattice) -> Level | CoarsestLevel:
    direct = lattice.voxels == 1 or lattice.voxels**3 * lattice.shape[MAPS] <= DIRECT_WORK
    return CoarsestLevel(lattice) if direct else Level(lattice)


class Level:
    """One whole lattice of the hierarchy. What its methods return may be overwritten by the next call."""

    def __init__(self, lattice: Lattice) -> None:
        self.lattice, self.smoother, self.coarser = lattice, Smoother(lattice), _level(lattice.coarser())

    def setup(self, weight: Field, damped: bool) -> None:
        self.smoother.setup(weight, damped)
        kernel = linear if damped else overlap
        self.coarser.setup(resize(weight, self.coarser.lattice.shape, kernel, self.lattice.pool), damped)

    def cycle(self, rhs: Field) -> Field:
        """Smooth, correct on the coarser lattice, and smooth again."""
        lattice = self.lattice
        coarse_rhs = resize(self.smoother.before(rhs), self.coarser.lattice.shape, linear, lattice.pool)
        coarse = self.coarser.solve(coarse_rhs)
        return self.smoother.after(rhs, resize(coarse, lattice.shape, linear, lattice.pool, self.smoother.residual))

    def solve(self, rhs: Field) -> Field:
        if self.lattice.voxels < KRYLOV_VOXELS:
            return self.cycle(rhs)
        return _two_steps(lambda own: (self.cycle(own), own - self.smoother.residual_of(own)), self.lattice.dot, rhs)


class CoarsestLevel:
    """A lattice small enough to solve directly."""

    def __init__(self, lattice: Lattice) -> None:
        self.lattice = lattice
        self.prior = _dense_prior(tuple((lattice.shape[axis], each) for axis, each in lattice.coupling.items()))

    def setup(self, weight: Field, damped: bool) -> None:
        self.inverses = np.linalg.inv(self.prior + self._columns(weight) * np.eye(len(self.prior)))

    def solve(self, rhs: Field) -> Field:
        solution = np.empty_like(rhs)
        maps = solution.swapaxes(0, MAPS)
        maps[...] = (self.inverses @ self._columns(rhs)).reshape(maps.shape)
        return solution

    cycle = solve

    def _columns(self, field: Field) -> Field:
        return field.swapaxes(0, MAPS).reshape(-1, self.lattice.voxels, 1)


@lru_cache
def _dense_prior(axes: tuple[tuple[int, float], ...]) -> NDArray[np.float64]:
    """Return L^2 as a matrix, given each axis's length and coupling."""
    laplacian = np.zeros((1, 1))
    for length, coupling in axes:
        difference = np.diff(np.eye(length), axis=0)
        along = coupling * difference.T @ difference
        laplacian = np.kron(laplacian, np.eye(length)) + np.kron(np.eye(len(laplacian)), along)
    return laplacian @ laplacian


class Smoother:
    """An approximate inverse of H on the frequencies that are too high for the next coarser lattice.

    It is gain * blur(gain * rhs) + jacobi * rhs: a separable blur inverts L^2, and Jacobi the weight.
    """

    def __init__(self, lattice: Lattice, free: NDArray[np.bool_] | None = None) -> None:
        self.lattice, self.free = lattice, free
        self.gain, self.jacobi, self.solution, self.residual, self.scratch = (lattice.zeros() for _ in range(5))
        finest = max(lattice.coupling.values())
        self.centres = {axis: 2 + BLUR_EXCESS * finest / coupling for axis, coupling in lattice.coupling.items()}
        frequencies = np.linspace(0, 4, 9)
        stiffness = reduce(np.add.outer, [coupling * frequencies for coupling in lattice.coupling.values()]) ** 2
        blur = reduce(np.multiply.outer, [centre + 2 - frequencies for centre in self.centres.values()])
        self.diagonal = float((stiffness * blur).max() / blur.max() / SPECTRAL_RADIUS)
        self.amplitude = float(np.sqrt(self.diagonal / blur.max()))

    def setup(self, weight: Field, damped: bool) -> None:
        self.weight = weight
        amplitude = self.amplitude * (DAMPING**0.5 if damped else 1)

        def update(slab: slice) -> None:
            own = weight[slab]
            np.divide(amplitude / BLUR_FADE, own + self.diagonal / BLUR_FADE, self.gain[slab])
            onset = own + JACOBI_ONSET * self.diagonal
            np.divide(own, onset, onset)
            np.divide(onset, own + self.lattice.max_eigenvalue, self.jacobi[slab])
            if self.free is not None:
                self.gain[slab] *= self.free[slab]
                self.jacobi[slab] *= self.free[slab]

        self.lattice.each(update)

    def before(self, rhs: Field) -> Field:
        """Start a solution, and return the residual for the coarser lattice to correct."""
        each = self.lattice.each
        each(lambda slab: np.multiply(rhs[slab], self.gain[slab], self.scratch[slab]))
        each(lambda slab: np.multiply(self._apply(rhs, slab), PRESMOOTHING, self.solution[slab]))
        return self.residual_of(rhs)

    def after(self, rhs: Field, correction: Field) -> Field:
        """Return the solution, corrected and smoothed again."""
        each, solution = self.lattice.each, self.solution
        each(lambda slab: np.add(solution[slab], correction[slab], solution[slab]))
        residual = self.residual_of(rhs)
        each(lambda slab: np.multiply(residual[slab], self.gain[slab], self.scratch[slab]))
        each(lambda slab: np.add(solution[slab], self._apply(residual, slab), solution[slab]))
        return solution

    def residual_of(self, rhs: Field) -> Field:
        """Return rhs - H solution."""

        def subtract(slab: slice) -> None:
            product = self.lattice.laplacian(self.scratch, slab)
            product += self.weight[slab] * self.solution[slab]
            np.subtract(rhs[slab], product, self.residual[slab])

        self.lattice.whole_laplacian(self.solution, self.scratch)
        self.lattice.each(subtract)
        return self.residual

    def _apply(self, rhs: Field, slab: slice) -> Field:
        """Return one slab of the smoother times `rhs`, while `scratch` holds `gain * rhs`."""
        blurred = self.scratch[slab]
        for axis, centre in self.centres.items():
            total = self.lattice.neighbours(blurred if axis else self.scratch, slab, axis)
            total += centre * blurred
            blurred = total
        blurred *= self.gain[slab]
        blurred += self.jacobi[slab] * rhs[slab]
        return blurred
