"""What a clustering finds, and how it judges new shapes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import solver
from ..errors import ShapeOddsError
from ..inputs import quoted
from ..progress import Progress, part, parts
from . import GroupOptions
from .design import Design
from .distances import Thumbnails
from .em import Mixture
from .groups import Comparison, compare
from .modes import Modes
from .outliers import Norm
from .pose import Patch
from .shapes import Shape
from .subjects import from_arrays, has_own_spacings
from .template import Deformations

BATCH_SHAPES = 256
"""So many new shapes are assigned at a time, to bound the memory."""


@dataclass(frozen=True, eq=False)
class Assignment:
    """Each shape's cluster and how well it fits.

    Attributes
    ----------
    labels : (shapes,) array
        From 0, largest cluster first.
    log_likelihood : (shapes,) array
        In nats, under the map of its cluster as fitted without it.
    margin : (shapes,) array
        That less its log-likelihood under the next cluster's map, both with the clusters' weights. NaN for one cluster.
    distance : (shapes,) array
        How far its surface lies from its cluster's mean shape, as a root mean square in the unit of the spacing.
    outliers : (shapes,) boolean array
        Whether its volume, thickness or shape is far outside those of the cluster's members.
    reasons : list of str
        Why each is an outlier, such as "too small", or nothing.
    specks : (shapes,) array
        How many specks were left out of each.
    """

    labels: NDArray[np.intp]
    log_likelihood: NDArray
    margin: NDArray
    distance: NDArray
    reasons: list[str]
    specks: NDArray
    patches: list[Patch]

    @property
    def outliers(self) -> NDArray[np.bool_]:
        return np.array([bool(reason) for reason in self.reasons])


@dataclass(frozen=True, eq=False)
class Model:
    mixture: Mixture
    norms: list[Norm]
    """Of each cluster."""
    structures: list[str]
    """Their names, if there are several."""
    members: dict[bytes, int]
    """The cluster of each shape that was clustered, by its identity."""
    redrawn: bool = False
    """Whether the norms are those of shapes as drawn on the frame, as new shapes then must be too."""

    def assign(self, shapes: Sequence[Shape], progress: Progress | None = None) -> Assignment:
        """Give each shape its likeliest cluster and pose, but one that was clustered the cluster that it has."""
        if shapes[0].ndim != (ndim := len(self.mixture.frame.shape)):
            names = quoted(shape.name for shape in shapes)
            raise ShapeOddsError(f"The clusters are of {ndim}D shapes, but these are {shapes[0].ndim}D: {names}.")
        batches = [shapes[first : first + BATCH_SHAPES] for first in range(0, len(shapes), BATCH_SHAPES)]
        found = list(map(self._assign, batches, parts(progress, list(map(len, batches)))))
        columns = zip(*(vars(each).values() for each in found), strict=True)
        joined: list[Any] = [np.concatenate(c) if isinstance(c[0], np.ndarray) else [*chain(*c)] for c in columns]
        return Assignment(*joined)

    def _assign(self, shapes: Sequence[Shape], progress: Progress) -> Assignment:
        mixture = self.mixture
        clusters = range(len(mixture.weights))
        thumbnails = Thumbnails(shapes, mixture.alignment, part(progress, 0, 0.1))
        found = mixture.search(thumbnails, range(len(shapes)), clusters, 3, part(progress, 0.1, 1))
        best, runners_up = [], []
        for row, (shape, placements) in enumerate(zip(shapes, found, strict=True)):
            label = self.members.get(shape.identity(placed=not mixture.alignment.translates), placements[0].cluster)
            own = [each for each in placements if each.cluster == label]
            best.append((own or mixture.search(thumbnails, [row], [label], 1, part(progress, 1, 1))[0])[0])
            runners_up.append(next((each for each in placements if each.cluster != label), None))
        scores = np.array([mixture.log_likelihood(each.patch, each.cluster) for each in best])
        labels, distance, reasons = np.array([each.cluster for each in best]), np.empty(len(best)), [""] * len(best)
        posed = [
            mixture.frame.as_shape(each.patch) if self.redrawn else (shape, each.pose)
            for shape, each in zip(shapes, best, strict=True)
        ]
        for label, norm in enumerate(self.norms):
            if rows := np.flatnonzero(labels == label).tolist():
                members, poses = zip(*(posed[row] for row in rows), strict=True)
                deformations = norm.template.measure(members, poses, part(progress, 1, 1))
                distance[rows] = norm.template.distances(deformations)
                for row, reason in zip(rows, norm.judge(deformations, self.structures), strict=True):
                    reasons[row] = reason or norm.stray(self.norms[0], mixture.weights, label)
        margin, specks = mixture.margins(labels, scores, runners_up), np.array([shape.specks[0] for shape in shapes])
        return Assignment(labels, scores, margin, distance, reasons, specks, [each.patch for each in best])


@dataclass(frozen=True, eq=False, repr=False)
class Clusters(Assignment):
    """Shapes in clusters, in the order in which they were given. `Assignment` describes the first attributes.

    Attributes
    ----------
    ranks : (shapes,) array
        From 1 for the most typical member of each cluster, by `distance`, with outliers last.
    modes : Modes
        The modes of variation of all shapes.
    cluster_modes : list of Modes
        Those of each cluster, with the scores of its members.
    scatter : (shapes, 2) array
        The shapes' positions by multidimensional scaling.
    duplicates : list of lists
        The indices of shapes that are identical.
    evidence : dict
        The separation at each count of clusters.
    smoothness, smoothness_curve : float, dict
        Lambda, and the held-out negative log-likelihood at each smoothness tried.
    history : list
        The penalised log-likelihood after every step of EM.
    """

    model: Model
    ranks: NDArray
    modes: Modes
    cluster_modes: list[Modes]
    deformations: Deformations
    """All shapes against the template of `modes`, in `order`."""
    order: NDArray
    """The shapes' indices in an order of their own, so that the order of the inputs cannot matter."""
    scatter: NDArray
    atlas_order: NDArray
    duplicates: list[list[int]]
    evidence: dict[int, float]
    smoothness: float
    smoothness_curve: dict[float, float]
    history: list[float]
    given_spacing: Any = None

    def __repr__(self) -> str:
        return f"<Clusters of sizes {np.bincount(self.labels).tolist()}>"

    @property
    def n_clusters(self) -> int:
        return len(self.weights)

    @property
    def weights(self) -> NDArray:
        return self.model.mixture.weights

    @property
    def log_odds(self) -> NDArray:
        log_odds = self.model.mixture.log_odds
        return log_odds if self.model.structures else log_odds[:, 0]

    @property
    def maps(self) -> NDArray:
        """Each cluster's probability map, (clusters, ...), on a grid of their own: see `spacing` and `origin`."""
        return solver.sigmoid(self.log_odds)

    @property
    def spacing(self) -> tuple[float, ...]:
        return self.model.mixture.frame.spacing

    @property
    def origin(self) -> NDArray:
        """Where the maps' first voxel lies: from the shapes' centre or, without alignment, from their first voxel."""
        return self.model.mixture.frame.origin

    def aligned(self, index: int) -> NDArray:
        """Return the share that a shape fills of each voxel of the maps, in the pose that it was given."""
        return self.model.mixture.frame.total([self.patches[index]]).sum(axis=0).clip(0, 1)

    def compare_groups(
        self,
        groups: Sequence[Any],
        covariates: Mapping[str, Sequence[Any]] | None = None,
        *,
        reference_group: Any = None,
        permutations: int = 1000,
        seed: int = 0,
    ) -> list[Comparison]:
        """Test whether and where groups differ in shape. `groups`, and each covariate, has a value for each shape."""
        options = GroupOptions(reference_group=reference_group, permutations=permutations)
        names = [f"masks[{row}]" for row in range(len(self.labels))]
        design = Design.of(names, groups, covariates or {}, options.reference_group)
        return self.compare(design, options.permutations, seed, np.eye(4))

    def compare(
        self, design: Design, permutations: int, seed: int, to_world: NDArray, progress: Progress | None = None
    ) -> list[Comparison]:
        design = replace(design, groups=design.groups[self.order], covariates=design.covariates[self.order])
        modes, compared = self.modes, design.groups != ""
        if not compared.all():
            # The mean surface is that of the shapes that are compared.
            usual = compared & ~self.outliers[self.order]
            usual = usual if usual.any() else compared
            template = modes.template.averaging(self.deformations, np.flatnonzero(usual))
            modes = Modes.fit(template, self.deformations, usual, count=1, rotates=False)
        alignment = self.model.mixture.alignment
        return compare(modes, self.deformations, alignment, design, permutations, seed, to_world, progress)

    def pick_atlases(self, n: int) -> NDArray:
        """Return the indices of `n` shapes that cover the clusters, best first."""
        if n not in range(1, len(self.labels) + 1):
            raise ShapeOddsError(f"The number of atlases must be a whole number from 1 to {len(self.labels)}, not {n}.")
        return self.atlas_order[: int(n)]

    def assign(self, masks: Iterable[ArrayLike], spacing: Any = None, *, progress: Progress | None = None) -> NDArray:
        """Return the likeliest cluster of each new mask, and for a clustered mask the label that it has.

        The spacing is by default the one that all the clustered masks had.
        """
        return self.evaluate(masks, spacing, progress=progress).labels

    def evaluate(
        self, masks: Iterable[ArrayLike], spacing: Any = None, *, progress: Progress | None = None
    ) -> Assignment:
        """Assign new masks, and say how well each fits."""
        if spacing is None and has_own_spacings(self.given_spacing):
            raise ShapeOddsError("The clustered masks each had their own spacing, so give that of the new masks too.")
        shapes = from_arrays(masks, self.given_spacing if spacing is None else spacing, part(progress, 0, 0.2))
        return self.model.assign(shapes, part(progress, 0.2, 1))
