"""Whether and where groups of subjects differ in shape, by permutation, with any covariates adjusted for."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy
from numpy.typing import NDArray

from ..errors import ShapeOddsError
from ..progress import Progress, part
from ..result import Column, Surface
from ..surfaces import vertex_normals
from .design import Design
from .distances import Alignment
from .modes import Modes
from .template import Deformations, by_surface

ALPHA = 0.05
SMOOTHING_PASSES = 2, 24
"""A place, and its surroundings, are averages over the mesh by this many passes: about 1 and 3 voxels wide. They
were set by hand on dents of 5 to 7 mm radius in hippocampi."""
RESISTANT_PASSES, RIDGE = 4, 1e-3
"""The ridge leaves out a motion that barely moves the surface, as the rotation of a ball."""
PERMUTATIONS_A_PAIR = 50
"""With fewer, no pair of many groups could be significant once its p-value is adjusted for their number."""
BATCH_VALUES = 2_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """One group against a reference group, or all groups at once.

    Attributes
    ----------
    group, reference : str
        Both are empty for all groups at once, which have no difference and no surfaces.
    p_value : float
        Of the hypothesis that the groups have the same shapes.
    difference : (vertices,) array
        How far the group's surface lies outside the reference's, at each vertex of the mean surface.
    p_values : (vertices,) array
        At each vertex, corrected for the whole surface.
    surfaces : list of Surface
        Each structure's mean surface, with those values.
    notes : list of str
        Name the shapes and groups that were left out.
    """

    group: str
    reference: str
    sizes: list[int]
    p_value: float
    difference: NDArray
    p_values: NDArray
    areas: NDArray
    """Each vertex's share of the surface."""
    surfaces: list[Surface]
    notes: list[str]

    def __repr__(self) -> str:
        return f"<Comparison of {self.title}: p = {self.p_value:.3g}>"

    @property
    def title(self) -> str:
        return f"{self.group} vs {self.reference}" if self.group else "all groups"

    @property
    def significant(self) -> NDArray[np.bool_]:
        return self.p_values < ALPHA


def compare(
    modes: Modes,
    shapes: Deformations,
    alignment: Alignment,
    design: Design,
    permutations: int,
    seed: int,
    to_world: NDArray,
    progress: Progress | None = None,
) -> list[Comparison]:
    """Compare each pair of groups, or each with the reference, after all at once if there are more than two."""
    template, labels = modes.template, design.groups
    surfaces, indices = template.surfaces(modes.deformation(), to_world)
    areas = np.concatenate([np.linalg.norm(vertex_normals(each), axis=1) for each in surfaces])
    areas /= areas.sum()
    # In voxels, so that what counts as rounding does not depend on the unit of length.
    moved, motions = template.displacements(shapes, indices) / template.frame.step, template.motions(indices)
    basis = np.vstack([*motions, np.ones(len(areas), np.float32)])
    amounts = _resistant_fit(moved, basis, areas)
    # Pose, size and proportions vary widely, and would hide a thicker wall. Bending would hide a small dent too.
    unstretched = moved - amounts[:, :-1] @ basis[:-1]
    standing_out = unstretched, _less_surroundings(unstretched, surfaces)
    pose = len(motions[0]) * alignment.translates + len(motions[1]) * alignment.rotates
    moved -= amounts[:, :pose] @ basis[:pose]

    names, reference = design.names, design.reference
    pairs = (
        [(reference, name) for name in names if name != reference] if reference else itertools.combinations(names, 2)
    )
    tested: list[Sequence[str]] = [*([names] if len(names) > 2 else []), *pairs]
    found, permutations = [], max(permutations, PERMUTATIONS_A_PAIR * (len(tested) - 1))
    for index, members in enumerate(tested):
        report = part(progress, index / len(tested), (index + 1) / len(tested))
        rows = np.isin(labels, members)
        indicators = (labels[rows, None] == np.array(members[1:], object)).astype(float)
        nuisance, effect = _bases(indicators, design.covariates[rows], members)
        values, *local = (_residuals(each[rows], nuisance) for each in (moved, *standing_out))
        p_value, p_values = _permutation_test(values, local, nuisance[:, 1:], effect, areas, permutations, seed, report)
        sizes = [int((labels == name).sum()) for name in members]
        if len(members) > 2:
            group, against, difference, drawn = "", "", np.full(len(areas), np.nan), []
        else:
            difference = template.frame.step * effect[:, 0] @ values / (effect[:, 0] @ indicators[:, 0])
            (against, group), sizes, drawn = members, sizes[::-1], _with_scalars(surfaces, difference, p_values)
        found.append(Comparison(group, against, sizes, p_value, difference, p_values, areas, drawn, design.notes))
    return found


def _resistant_fit(values: NDArray, basis: NDArray, areas: NDArray) -> NDArray:
    """Return the amount of each motion in `basis` that fits most of each shape's surface, by Cauchy's weights.

    A dent moves the centroid, so aligning by that would spread it over the whole surface. This fit passes it by.
    """
    weights, count = np.tile(areas.astype(np.float32), (len(values), 1)), len(basis)
    products = (basis[:, None] * basis).reshape(count**2, -1).T
    for _ in range(RESISTANT_PASSES):
        matrices = (weights @ products).reshape(-1, count, count) + RIDGE * np.eye(count, dtype=np.float32)
        amounts = np.linalg.solve(matrices, ((weights * values) @ basis.T)[..., None])[..., 0]
        residuals = abs(values - amounts @ basis)
        scales = 3 * np.median(residuals[:, ::7], axis=1, keepdims=True) + 1e-9
        weights = areas.astype(np.float32) / (1 + (residuals / scales) ** 2)
    return amounts


def _bases(indicators: NDArray, covariates: NDArray, names: Sequence[str]) -> tuple[NDArray, NDArray]:
    """Return orthonormal columns for the mean and the covariates, and for what the groups add to them."""
    varied = covariates[:, np.ptp(covariates, axis=0) > 0]
    standard = (varied - varied.mean(axis=0)) / varied.std(axis=0)
    nuisance = np.c_[
        np.full(len(varied), len(varied) ** -0.5), scipy.linalg.orth(standard, 1e-8) if varied.size else varied
    ]
    vectors, lengths, _ = np.linalg.svd(_residuals(indicators, nuisance), full_matrices=False)
    if lengths.min() < 1e-4 or nuisance.shape[1] + len(lengths) >= len(indicators):
        raise ShapeOddsError(
            f"The covariates alone tell {' from '.join(names)}, or are too many for so few subjects, "
            "so nothing is left to compare. Adjust for fewer."
        )
    return nuisance, vectors


def _residuals(values: NDArray, basis: NDArray) -> NDArray:
    basis = basis.astype(values.dtype)
    return values - basis @ (basis.T @ values)


def _permutation_test(
    values: NDArray,
    local: list[NDArray],
    nuisance: NDArray,
    effect: NDArray,
    areas: NDArray,
    permutations: int,
    seed: int,
    report: Progress,
) -> tuple[float, NDArray]:
    """Return the overall p-value and each vertex's, from the residuals in their true order and in random ones.

    Permuting the residuals of the covariates is Freedman and Lane's method. The statistic at a vertex is the share of
    variance that the groups explain: of `values`, or of any `local` ones that point the same way, if that is more.
    A vertex is held to the largest over the surface. Overall, the rarer of the largest and the mean counts.
    """
    basis, terms = np.c_[effect, nuisance].astype(np.float32), effect.shape[1]
    values, *local = (each / (np.linalg.norm(each, axis=0) + np.float32(1e-4)) for each in (values, *local))
    (largest, means), rng = np.empty((2, permutations + 1)), np.random.default_rng(seed)
    batch = max(1, BATCH_VALUES // (basis.shape[1] * max(values.shape)))
    for first in range(0, len(means), batch):
        report(first / len(means), "Permuting the groups")
        chosen = slice(first, first + batch)
        orders = rng.permuted(np.tile(np.arange(len(basis)), (len(means[chosen]), 1)), axis=1)
        if not first:
            orders[0].sort()
        permuted = basis.T[:, orders]
        plain = permuted @ values
        shares = _explained(plain, terms)
        means[chosen] = shares @ areas.astype(np.float32)
        for each in local:
            relative = permuted @ each
            agrees = np.einsum("tpv,tpv->pv", plain[:terms], relative[:terms]) > 0
            np.maximum(shares, _explained(relative, terms) * agrees, out=shares)
        largest[chosen] = shares.max(axis=1)
        if not first:
            observed = shares[0]
    rarest = np.minimum(share_reaching(largest, largest), share_reaching(means, means))
    return float((rarest <= rarest[0]).mean()), share_reaching(largest, observed)


def _explained(projections: NDArray, terms: int) -> NDArray:
    """Return partial R squared from the projections of unit vectors on the groups' `terms`, then the covariates'."""
    explained, adjusted = (np.einsum("tpv,tpv->pv", each, each) for each in np.split(projections, [terms]))
    return explained / np.maximum(1 - adjusted, 1e-6) if len(projections) > terms else explained


def share_reaching(null: NDArray, values: NDArray) -> NDArray:
    """Return the share of `null` that is at least each value. Equal statistics may differ by rounding."""
    return (len(null) - np.searchsorted(np.sort(null), values * (1 - 1e-4))) / len(null)


def _less_surroundings(values: NDArray, surfaces: Sequence[Surface]) -> NDArray:
    """Return values (shapes, vertices) less those around each vertex."""
    starts = np.cumsum([0, *(len(each.vertices) for each in surfaces)])
    faces = np.vstack([each.faces + start for each, start in zip(surfaces, starts, strict=False)])
    pairs = np.repeat(faces, 3, axis=1).ravel(), np.tile(faces, 3).ravel()
    weights = (1 / np.bincount(pairs[0])[pairs[0]]).astype(np.float32)
    averaging, smooth = scipy.sparse.csr_array((weights, pairs)), np.ascontiguousarray(values.T)
    for done in range(1, SMOOTHING_PASSES[1] + 1):
        smooth = averaging @ smooth
        if done == SMOOTHING_PASSES[0]:
            place = smooth
    return (place - smooth).T


def _with_scalars(surfaces: Sequence[Surface], difference: NDArray, p_values: NDArray) -> list[Surface]:
    limit, drawn = float(abs(difference).max()) or 1.0, []
    for surface, mm, p in zip(surfaces, by_surface(difference, surfaces), by_surface(p_values, surfaces), strict=True):
        scalars = [
            Column("difference", mm, "mm", "How far the group's surface lies outside the reference's", "Difference"),
            Column("p_value", p, "", "By permutation, corrected for the whole surface", "Corrected p"),
            Column("significant", (p < ALPHA).astype(float), "", f"1 where p is under {ALPHA}", "Significant"),
            Column("significant_difference", mm * (p < ALPHA), "mm", "0 where it is not significant", "Difference"),
        ]
        drawn.append(replace(surface, scalars=scalars, limits=(-limit, limit)))
    return drawn


def association(labels: NDArray, groups: NDArray, permutations: int, seed: int) -> float:
    """Return the p-value by permutation of Pearson's chi-squared for the clusters against the groups."""
    grouped = groups != ""
    clusters, members = (np.unique(each[grouped], return_inverse=True)[1] for each in (labels, groups))
    expected = np.outer(np.bincount(clusters), np.bincount(members)).ravel() / len(members)
    rng = np.random.default_rng(seed)
    statistics = []
    for shuffled in (members, *(rng.permutation(members) for _ in range(permutations))):
        counts = np.bincount(clusters * (members.max() + 1) + shuffled, minlength=len(expected))
        statistics.append(((counts - expected) ** 2 / expected).sum())
    return float(share_reaching(np.array(statistics), statistics[0]))


def holm(p_values: Sequence[float]) -> NDArray:
    """Return p-values adjusted for their number by Holm's method."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)]
