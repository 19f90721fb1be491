"""The terms of the energy (eq. 8 of Elhabian et al.): the likelihood of masks under a map, and the smoothness prior."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .lattice import MAPS, Field, Lattice, ThreadPool, in_slabs

EPS = 1e-6
"""How far a unanimous vote is relaxed from 0 or 1, so that its log-odds stay finite."""

SATURATED = 30
"""Log-odds past which a probability no longer counts. Clipping there avoids overflow and slow subnormal numbers."""


def sigmoid(log_odds: NDArray, out: NDArray | None = None) -> NDArray:
    probability = np.empty_like(log_odds) if out is None else out
    in_slabs(_sigmoid, log_odds, probability)
    return probability


def _sigmoid(log_odds: NDArray, out: NDArray) -> NDArray:
    odds = log_odds.clip(-SATURATED, SATURATED, out)
    np.exp(odds, odds)
    return np.divide(odds, odds + 1, odds)


def softmax(log_odds: NDArray, axis: int, out: NDArray | None = None) -> NDArray:
    odds = log_odds - log_odds.max(axis, keepdims=True)
    np.exp(odds.clip(-SATURATED, 0, odds), odds)
    return np.divide(odds, odds.sum(axis, keepdims=True), out)


class Bernoulli:
    """Each map stands alone (eq. 6 of Elhabian et al.)."""

    diagonal_scale = 1
    """The Hessian's largest eigenvalue at a boundary, in units of its diagonal."""

    def relax(self, mean: Field) -> None:
        mean *= 1 - 2 * EPS
        mean += EPS

    def probability(self, log_odds: Field, out: Field) -> Field:
        return _sigmoid(log_odds, out)

    def hessian_product(self, probability: Field, weight: Field, direction: Field) -> Field:
        """Return the data term's Hessian times `direction`, given `diagonal_scale` times its diagonal."""
        return weight * direction

    def project(self, direction: Field) -> Field:
        return direction


class Multinomial(Bernoulli):
    """The maps are labels that exclude each other."""

    diagonal_scale = 2

    def relax(self, mean: Field) -> None:
        mean *= 1 - mean.shape[MAPS] * EPS
        mean += EPS

    def probability(self, log_odds: Field, out: Field) -> Field:
        return softmax(log_odds, MAPS, out)

    def hessian_product(self, probability: Field, weight: Field, direction: Field) -> Field:
        # The Hessian is diag(q) - q q^T, and the weight already holds a factor 1 - q.
        hessian_product = direction - (probability * direction).sum(MAPS, keepdims=True)
        hessian_product *= weight
        hessian_product /= np.maximum(self.diagonal_scale * (1 - probability), EPS)
        return hessian_product

    def project(self, direction: Field) -> Field:
        """Keep the maps' sum at zero: it changes no probability, so the Hessian is singular along it."""
        direction -= direction.mean(MAPS, keepdims=True)
        return direction


def negative_log_likelihood(log_odds: NDArray, mean: NDArray, weights: NDArray | None = None) -> float:
    """Return the negative log-likelihood in nats of a mask, or its mean over the masks whose mean is given."""
    arrays = (log_odds, mean) if weights is None else (log_odds, mean, weights)
    return sum(in_slabs(_negative_log_likelihood, *np.broadcast_arrays(*arrays)))


def _negative_log_likelihood(log_odds: NDArray, mean: NDArray, weights: NDArray | None = None) -> float:
    # Written as a sum of non-negative terms, so that nothing cancels in single precision.
    terms = np.maximum(-abs(log_odds), -SATURATED)
    np.log1p(np.exp(terms, terms), terms)
    terms += np.subtract(log_odds > 0, mean, dtype=terms.dtype) * log_odds
    return float((terms if weights is None else terms * weights).sum())


def label_negative_log_likelihood(fields: NDArray, means: NDArray, weights: NDArray | float = 1) -> float:
    """Return `negative_log_likelihood` for exclusive labels, stacked on a first axis."""
    below = fields.max(axis=0) - fields
    terms = np.log(np.exp(-below.clip(0, SATURATED)).sum(axis=0)) + (means * below).sum(axis=0)
    return float((terms * weights).sum(dtype=np.float64))


def bending(log_odds: NDArray, spacing: Sequence[float]) -> float:
    """Return the bending energy, the sum of (L phi)^2, with L in the units of `spacing`."""
    field = np.ascontiguousarray(log_odds[:, None])
    lattice = Lattice(field.shape, [spacing[0], math.inf, *spacing[1:]], ThreadPool())
    return sum(float(np.square(lattice.laplacian(field, slab)).sum(dtype=np.float64)) for slab in lattice.slabs)
