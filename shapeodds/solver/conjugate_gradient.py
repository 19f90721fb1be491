"""Nonlinear conjugate gradients on the energy (eq. 8 of Elhabian et al.), preconditioned by multigrid.

The constants were found by trial, for the fewest iterations on the masks of the solver's tests and benchmark.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .lattice import Field, Lattice, Stencil, dot
from .likelihood import Bernoulli
from .multigrid import Multigrid

MAX_NEWTON_STEP = 16
"""A trust region: the largest Newton step of a voxel's own log-odds. Saturated voxels would overshoot without it."""
MIN_VARIANCE = 1e-4
"""Keeps the rounding of probabilities near 1 from counting as a large step in a map that is certain everywhere."""
MIN_UNDAMPED_LENGTH = 0.6
"""A direction whose best length is below this shows that the cycle overshoots and must be damped."""
WOLFE_CURVATURE = 0.3
"""The strong Wolfe condition: a line search ends where the slope is this fraction of what it was."""


@dataclass(frozen=True)
class Layer:
    """The map on one band or whole lattice."""

    lattice: Lattice
    mean: Field
    log_odds: Field
    share: Field | None = None
    """How much of each voxel's energy counts in this layer, unless it is the only one."""
    stencil: Stencil | None = None
    """The Laplacian of the energy, if it is not the lattice's own. The preconditioner keeps the lattice's."""


class Step(NamedTuple):
    """The size of a step, which is about the error before it."""

    max_change: float
    """The largest change in probability."""
    rms: float
    """The root-mean-square change in log-odds where the map is uncertain."""


class ConjugateGradient:
    """Improves the layers' log-odds in place, on fidelity * (negative log-likelihood of mean) + |L phi|^2 / 2.

    It looks at slopes only: differences of energies drown in single precision.
    """

    def __init__(self, layers: Sequence[Layer], model: Bernoulli, fidelity: float) -> None:
        self.model, self.fidelity = model, fidelity
        self.terms = [Term(layer, model, fidelity) for layer in layers]
        lattices = [layer.lattice for layer in layers]
        self.multigrid = Multigrid(lattices, [layer.share for layer in layers])
        self.slabs = [(term, slab) for term in self.terms for slab in term.lattice.slabs]
        self.pool = lattices[-1].pool
        self.least_weight = MIN_VARIANCE * fidelity * math.prod(lattices[-1].shape) * lattices[-1].volume
        self.old_decrement, self.damped = math.inf, False

    def step(self) -> Step:
        for term in self.terms:
            term.gradient, term.old_gradient = term.old_gradient, term.gradient
        weights, local_errors = zip(*self._each(Term.linearise), strict=True)
        self.multigrid.setup([term.weight for term in self.terms], self.damped)
        for term, field in zip(self.terms, self.multigrid.cycle([term.gradient for term in self.terms]), strict=True):
            term.preconditioned = self.model.project(field)
        slope = self._update_direction()
        *sums, changes = zip(*self._each(Term.directional_derivatives), strict=True)
        prior_slope, prior_curvature, data_curvature = map(sum, sums)
        curvature = prior_curvature + data_curvature
        if curvature == 0:
            return Step(0.0, 0.0)
        if -slope / curvature < MIN_UNDAMPED_LENGTH:
            self.damped = True

        def slope_at(length: float) -> float:
            return prior_slope + length * prior_curvature + sum(self._each(Term.data_slope, length))

        length = line_search(slope_at, slope, -slope / curvature) if slope < 0 else 0.0
        self._each(Term.move, length)
        # A shortened step must not pass for a small error.
        max_change = max(max(changes) * max(length, 1), *local_errors) / self.fidelity
        return Step(max_change, math.sqrt(max(-slope, curvature) / (sum(weights) + self.least_weight)))

    def _update_direction(self) -> float:
        """Set the next direction by the rule of Polak and Ribiere, and return the energy's slope along it."""
        decrement, overlap, old_slope = map(sum, zip(*self._each(Term.products), strict=True))
        beta = max(0.0, (decrement - overlap) / self.old_decrement)
        if beta * old_slope > decrement / 2:
            beta = 0.0
        self.old_decrement = decrement if decrement > 0 else math.inf
        self._each(Term.turn, beta)
        return beta * old_slope - decrement

    def _each(self, work: Callable[..., Any], *arguments: float) -> list:
        return self.pool.map_shared(lambda each: work(*each, *arguments), self.slabs)


class Term:
    """One layer's part of the energy. Its methods work on a slab, and their sums count each voxel by its volume."""

    preconditioned: Field

    def __init__(self, layer: Layer, model: Bernoulli, fidelity: float) -> None:
        self.lattice, self.mean, self.log_odds, self.share = layer.lattice, layer.mean, layer.log_odds, layer.share
        self.model, self.fidelity = model, fidelity
        self._laplacian = partial(self.lattice.laplacian, stencil=layer.stencil)
        zeros = self.lattice.zeros
        self.probability, self.weight, self.gradient, self.old_gradient = zeros(), zeros(), zeros(), zeros()
        # L phi is carried along, as taking it afresh would amplify the rounding of large log-odds.
        self.direction, self.laplacian, self.direction_laplacian = zeros(), zeros(), zeros()
        self.lattice.each(self._start)

    def _start(self, slab: slice) -> None:
        self._shared(self._laplacian(self.log_odds, slab, self.laplacian[slab]), slab)
        self.model.probability(self.log_odds[slab], self.probability[slab])

    def _shared(self, values: Field, slab: slice) -> Field:
        """Scale values, in place, by the share of their voxels that counts here."""
        return values if self.share is None else np.multiply(values, self.share[slab], values)

    def _dot(self, one: Field, other: Field) -> float:
        return self.lattice.volume * dot(one, other)

    def linearise(self, slab: slice) -> tuple[float, float]:
        """Update the gradient (eq. 9) and the weight. Return the weight's sum, and the error that voxels show alone.

        That error does not pass through the multigrid cycle, so it also tells of what the cycle overlooks.
        """
        probability, weight = self.probability[slab], self.weight[slab]
        data_gradient = self._shared(probability - self.mean[slab], slab)
        data_gradient *= self.fidelity
        gradient = self._laplacian(self.laplacian, slab, self.gradient[slab])
        gradient += data_gradient
        np.subtract(1, probability, weight)
        weight *= probability
        weight *= self.model.diagonal_scale * self.fidelity
        data_gradient *= 1 / MAX_NEWTON_STEP
        np.maximum(self._shared(weight, slab), np.abs(data_gradient, data_gradient), out=weight)
        local = np.divide(weight, np.add(weight, self.lattice.max_eigenvalue, data_gradient), data_gradient)
        return self.lattice.volume * float(weight.sum()), _max_norm(np.multiply(local, gradient, local))

    def products(self, slab: slice) -> list[float]:
        gradient, preconditioned = self.gradient[slab], self.preconditioned[slab]
        pairs = (preconditioned, gradient), (preconditioned, self.old_gradient[slab]), (self.direction[slab], gradient)
        return [self._dot(*pair) for pair in pairs]

    def turn(self, slab: slice, beta: float) -> None:
        np.subtract(beta * self.direction[slab], self.preconditioned[slab], self.direction[slab])

    def directional_derivatives(self, slab: slice) -> tuple[float, float, float, float]:
        """Return the prior's slope and curvature, and the data term's curvature and largest Hessian product."""
        direction = self.direction[slab]
        shared = self._laplacian(self.direction, slab, self.direction_laplacian[slab])
        laplacian = shared if self.share is None else shared.copy()
        prior = self._dot(laplacian, self.laplacian[slab]), self._dot(laplacian, self._shared(shared, slab))
        product = self.model.hessian_product(self.probability[slab], self.weight[slab], direction)
        return *prior, self._dot(product, direction), _max_norm(product)

    def data_slope(self, slab: slice, length: float) -> float:
        """Return the data term's slope after a move of `length`, and keep the probabilities there."""
        moved = length * self.direction[slab]
        moved += self.log_odds[slab]
        residual = np.subtract(self.model.probability(moved, self.probability[slab]), self.mean[slab], moved)
        return self.fidelity * self._dot(self._shared(residual, slab), self.direction[slab])

    def move(self, slab: slice, length: float) -> None:
        self.log_odds[slab] += length * self.direction[slab]
        self.laplacian[slab] += length * self.direction_laplacian[slab]


def _max_norm(values: Field) -> float:
    return max(float(values.max()), -float(values.min()))


def line_search(slope_at: Callable[[float], float], first_slope: float, guess: float) -> float:
    """Return the last step length tried in a safeguarded secant search for the zero of a rising slope."""
    short, short_slope, long, long_slope = 0.0, first_slope, math.inf, math.inf
    length = min(guess, 4.0)
    slope = slope_at(length)
    for _ in range(12):
        if abs(slope) <= -WOLFE_CURVATURE * first_slope:
            break
        if slope < 0:
            short, short_slope = length, slope
        else:
            long, long_slope = length, slope
        if math.isinf(long):
            length *= first_slope / min(first_slope - slope, first_slope / 4)
        else:
            length = short + (long - short) * min(max(short_slope / (short_slope - long_slope), 0.25), 0.75)
        slope = slope_at(length)
    return length
