"""Modes of variation: the principal components of how far the shapes' surfaces lie outside their template."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.typing import NDArray

from ..result import Column, Surface
from .template import BATCH, Deformations, Template, by_surface, matrix_function


@dataclass(frozen=True, eq=False, repr=False)
class Modes:
    """The ways in which shapes vary, from the largest.

    Attributes
    ----------
    variance_shares : (modes,) array
        The share of all variance that each mode explains.
    standard_deviations : (modes,) array
        How far one standard deviation of each moves the surface, as a root mean square in the unit of the spacing.
    scores : (shapes, modes) array
        Each shape's place along each mode, in the same unit. Outliers have scores, but do not shape the modes.
    """

    variance_shares: NDArray
    standard_deviations: NDArray
    scores: NDArray
    template: Template
    regression: Deformations
    """The mean deformation, then its change for one standard deviation of each mode. Volumes and stretches are logs."""

    def __repr__(self) -> str:
        return f"<Modes that explain {', '.join(f'{share:.0%}' for share in self.variance_shares) or 'nothing'}>"

    @staticmethod
    def fit(template: Template, shapes: Deformations, usual: NDArray[np.bool_], count: int, rotates: bool) -> Modes:
        """Return up to `count` modes of the `usual` shapes, which `template` averages, with the scores of all.

        If the alignment `rotates`, what rotation it left is no variation, and likewise for position.
        """
        indices, weights = template.band
        # A millimetre means more to a thin wall than to the cavity inside it.
        areas = template.density.reshape(len(template.density), -1).sum(axis=1)
        weights = weights * ((areas / shapes.volumes[usual].mean(axis=0)) ** 2)[indices[0]].astype(np.float32)
        weights /= weights.sum()
        # Sizes vary by factors, so stretches count by their logarithms.
        logs = np.log(shapes.volumes + 1e-9), matrix_function(np.log, shapes.stretches)
        moved = template.displacements(replace(shapes, stretches=np.eye(len(indices) - 1) + logs[1]), indices)
        moved -= moved[usual].mean(axis=0)
        moved *= np.sqrt(weights)
        translations, rotations, _ = template.motions(indices)
        if template.centred:
            motions = np.vstack([translations, rotations] if rotates else [translations]) * np.sqrt(weights)
            directions, lengths, _ = np.linalg.svd(motions.T, full_matrices=False)
            # A rotation that barely moves the surface, as of a ball, has no direction to speak of.
            directions = directions[:, lengths > 0.1]
            moved -= moved @ directions @ directions.T
        outward = moved @ np.sqrt(weights)
        # A wall can double its share of the volume and barely move. So the structures' proportions count too, as far
        # as a structure would move if its size changed by that factor.
        volumes = logs[0] + np.linalg.slogdet(shapes.stretches)[1]
        ratios = (volumes - volumes.mean(axis=1, keepdims=True)) * template.sizes.mean() / np.sqrt(len(areas))
        moved = np.c_[moved, (ratios - ratios[usual].mean(axis=0)).astype(np.float32)]
        products, freedom = (moved @ moved[usual].T).astype(float), max(usual.sum() - 1, 1)
        among = products[usual]
        total, leading = np.trace(among), [max(len(among) - count, 0), len(among) - 1]
        values, vectors = scipy.linalg.eigh(among, subset_by_index=leading, overwrite_a=True)
        # What moves the surface by under a thousandth of a voxel is rounding.
        kept = np.flatnonzero(values > max(freedom * (1e-3 * template.frame.step) ** 2, 1e-5 * values[-1]))[::-1]
        scores = products @ vectors[:, kept] / np.sqrt(values[kept])
        # A mode's sign is arbitrary. Here the surface moves outward on the whole as the score rises.
        scores *= np.where(scores[usual].T @ outward[usual] < 0, -1, 1)
        deviations = np.sqrt(values[kept] / freedom)

        shares = np.r_[[usual / usual.sum()], (scores / deviations).T * usual / freedom]
        distances = np.zeros((len(shares), *template.distance.shape), np.float32)
        for first in range(0, len(usual), BATCH):
            batch = slice(first, first + BATCH)
            distances += np.tensordot(shares[:, batch].astype(np.float32), shapes.distances[batch], 1)
        rest = (np.tensordot(shares, each, 1) for each in (*logs, shapes.shifts, shapes.pixels))
        regression = Deformations(distances.astype(np.float16), *rest)
        return Modes(values[kept] / total, deviations, scores, template, regression)

    def deformation(self, mode: int = 0, deviations: float = 0.0) -> Deformations:
        """Return the one shape that lies this many standard deviations along a mode, counted from 0."""
        rows, weights = ([0, mode + 1], np.array([1, deviations], "f4")) if deviations else ([0], np.ones(1, "f4"))
        distances, volumes, stretches, shifts, pixels = (
            np.tensordot(weights, each.astype(np.promote_types(each.dtype, np.float32)), 1)[None]
            for each in vars(self.regression[rows]).values()
        )
        return Deformations(distances, np.exp(volumes), matrix_function(np.exp, stretches), shifts, pixels)

    def surfaces(self, mode: int, deviations: float, to_world: NDArray) -> list[Surface]:
        """Return each structure of that shape, with how far each vertex has moved out from the mean shape."""
        template, shape = self.template, self.deformation(mode, deviations)
        surfaces, indices = template.surfaces(shape, to_world)
        mean, far = (template.displacements(each, indices)[0] for each in (self.deformation(), shape))
        # The colours keep their meaning along the mode.
        limit = 4 * float(self.standard_deviations[mode]) if len(self.standard_deviations) else 1.0
        meaning = "mm", "How far the surface lies outside the mean", "Displacement"
        return [
            replace(surface, scalars=[Column("displacement", moved, *meaning)], limits=(-limit, limit))
            for surface, moved in zip(surfaces, by_surface(far - mean, surfaces), strict=True)
        ]
