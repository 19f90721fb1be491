"""The steps of a clustering (section 3.3 of Elhabian et al.): count the clusters, run EM, and describe the members."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import ShapeOddsError
from ..inputs import quoted
from ..progress import Progress, part, parts
from . import FitOptions
from .distances import Alignment, Thumbnails
from .em import EM, final_scores, search_smoothness
from .initialization import MIN_MEMBERS, Neighbourhood, Partitions, choose_count, initial_poses, lie_alike, separation
from .model import Clusters, Model
from .modes import Modes
from .outliers import Norm
from .pose import Frame
from .shapes import Shape
from .template import Deformations, Template

MAX_STARTS, MAX_INERTIA_RATIO = 2, 1.01
"""EM sets out from this many starts at most, and only from those whose inertia is within this factor of the best."""


def fit(
    given: Sequence[Shape], options: FitOptions, mirrors: tuple[int, ...], structures: list[str], progress: Progress
) -> Clusters:
    """Cluster shapes. `mirrors` are the axes that mirroring may flip, and `structures` name any several."""
    for wanted, what in ((options.n_clusters, "clusters"), (options.n_atlases, "atlases")):
        if wanted and wanted > len(given):
            names = quoted(shape.name for shape in given)
            raise ShapeOddsError(f"{wanted} {what} need at least {wanted} shapes, but there are {len(given)}: {names}.")
    alignment = Alignment(options.align, mirrors if options.mirror else ())
    order = sorted(range(len(given)), key=lambda row: given[row].sort_key)
    shapes = [given[row] for row in order]
    rng = np.random.default_rng(options.seed)

    thumbnails = Thumbnails(shapes, alignment, part(progress, 0, 0.03))
    identities = [shape.identity(placed=not alignment.translates) for shape in shapes]
    first: dict[bytes, int] = {}
    originals = np.array([first.setdefault(identity, row) for row, identity in enumerate(identities)])
    # Copies would pass for tight clusters, so they count once, unless there is little else to go on.
    rows = np.unique(originals)
    rows = rows if len(rows) >= max(2 * MIN_MEMBERS, options.n_clusters or 0) else np.arange(len(shapes))
    neighbourhood = Neighbourhood.of(thumbnails, rows, 4 * (options.n_clusters or 0), rng, part(progress, 0.03, 0.15))

    evidence, starts = _starts(neighbourhood, len(rows), options, part(progress, 0.15, 0.15))
    if alignment.rotates and lie_alike(thumbnails, neighbourhood, starts[0], part(progress, 0.15, 0.15)):
        thumbnails.alignment = replace(alignment, as_scanned=True)
    em, curve = _run_em(thumbnails, neighbourhood, starts, options.smoothness, part(progress, 0.15, 0.8))
    scores, labels, poses = final_scores(em, part(progress, 0.8, 0.9)), em.labels, [p.pose for p in em.placements]

    norms, cluster_modes, reasons = [], [], np.full(len(shapes), "", object)
    distance, ranks = np.empty(len(shapes)), np.empty(len(shapes), int)
    for label, report in enumerate(parts(part(progress, 0.9, 0.95), np.bincount(labels).tolist())):
        rows = np.flatnonzero(labels == label)
        template, deformations = Template.fit([shapes[k] for k in rows], [poses[k] for k in rows], em.mixture, report)
        norm, reasons[rows] = Norm.fit(template, deformations, structures)
        norms.append(norm)
        if stray := norm.stray(norms[0], em.mixture.weights, label):
            reasons[rows] = stray
        distance[rows] = norm.template.distances(deformations)
        ranks[rows[np.lexsort((distance[rows], reasons[rows] != ""))]] = np.arange(1, len(rows) + 1)
        cluster_modes.append(_modes(template, deformations, reasons[rows] == "", np.take(order, rows), options))
    modes, outliers = cluster_modes[0], reasons != ""
    if len(norms) > 1:
        template, deformations = Template.fit(shapes, poses, em.mixture, part(progress, 0.95, 1))
        modes = _modes(template, deformations, ~outliers, order, options)

    atlases = rank_atlases(neighbourhood, labels, ranks, 2 * outliers + (originals != np.arange(len(shapes))))
    back, forth = np.argsort(order), np.array(order)
    copied = np.flatnonzero(np.bincount(originals) > 1)
    return Clusters(
        labels=labels[back],
        log_likelihood=scores[back],
        margin=em.mixture.margins(labels, scores, em.runners_up)[back],
        distance=distance[back],
        reasons=reasons[back].tolist(),
        specks=np.array([shape.specks[0] for shape in given]),
        patches=[em.placements[row].patch for row in back],
        model=Model(em.mixture, norms, structures, dict(zip(identities, labels.tolist(), strict=True))),
        ranks=ranks[back],
        modes=modes,
        cluster_modes=cluster_modes,
        deformations=deformations,
        order=forth,
        scatter=neighbourhood.scatter()[back],
        atlas_order=forth[atlases],
        duplicates=sorted(sorted(forth[originals == row].tolist()) for row in copied),
        evidence=evidence,
        smoothness=em.smoothness,
        smoothness_curve=curve,
        history=em.history,
    )


def _starts(
    neighbourhood: Neighbourhood, distinct: int, options: FitOptions, progress: Progress
) -> tuple[dict[int, float], list[NDArray]]:
    """Return the separation at each count, and the tightest partitions of the landmarks at the count that is chosen."""
    cuts, partitions, evidence = Partitions(neighbourhood), {}, {}
    most = min(options.max_clusters, distinct // MIN_MEMBERS)
    for count in sorted({*range(1, most + 1), options.n_clusters or 1}):
        progress(0, "Counting the clusters")
        partitions[count] = cuts.into(count, options.restarts, np.random.default_rng([options.seed, count]))
        if count > 1:
            evidence[count] = separation(neighbourhood, partitions[count][0][1])
    candidates = partitions[options.n_clusters or choose_count(evidence)]
    tightest = candidates[0][0] * MAX_INERTIA_RATIO + 1e-12
    return evidence, [labels for inertia, labels in candidates[:MAX_STARTS] if inertia <= tightest]


def _run_em(
    thumbnails: Thumbnails, neighbourhood: Neighbourhood, starts: list[NDArray], given: float | None, progress: Progress
) -> tuple[EM, dict[float, float]]:
    """Return the finished run and, unless the smoothness is `given`, the scores of those that were tried.

    Each start takes a step of EM, on one frame so that they compare, and the likeliest runs to the end.
    """
    alignment, runs = thumbnails.alignment, list[EM]()
    for start, report in zip(starts, parts(part(progress, 0, 0.3), [1] * len(starts)), strict=True):
        labels = neighbourhood.extend(start)
        poses = initial_poses(thumbnails, neighbourhood, start, labels, part(report, 0, 0))
        frame = runs[0].frame if runs else Frame.around(thumbnails.shapes, poses, labels, scales=alignment.scales)
        runs.append(EM(thumbnails, frame, labels, poses, neighbourhood.choices(start), part(report, 0, 0.2)))
        runs[-1].align(part(report, 0.2, 1))
    em = max(runs, key=EM.objective)
    runs.clear()
    smoothness, curve = (given, {}) if given else search_smoothness(em, part(progress, 0.3, 0.55))
    em.run(smoothness, part(progress, 0.55, 1))
    em.sort_clusters()
    if alignment.rotates and len(em.clusters) > 1:
        em.face_alike(part(progress, 1, 1))
    return em, curve


def _modes(template: Template, shapes: Deformations, usual: NDArray, places: ArrayLike, options: FitOptions) -> Modes:
    """Return the modes of the usual shapes, with the scores in the order of the shapes' `places` among the inputs."""
    usual = usual if usual.any() else ~usual
    template, rotates = template.averaging(shapes, np.flatnonzero(usual)), Alignment(options.align).rotates
    modes = Modes.fit(template, shapes, usual, options.n_modes, rotates)
    return replace(modes, scores=modes.scores[np.argsort(places)])


def rank_atlases(neighbourhood: Neighbourhood, labels: NDArray, ranks: NDArray, last: NDArray) -> NDArray[np.intp]:
    """Return every shape's index, best atlas first.

    Each cluster's most typical member leads. After that, clusters take turns in proportion to their sizes
    (Sainte-Lague). Shapes with a `last` above 0 come at the end, in its order.
    """
    queue = []
    for label in range(labels.max() + 1):
        rows = np.flatnonzero(labels == label)
        rows = rows[np.lexsort((ranks[rows], last[rows]))]
        usable = max(1, int((last[rows] == 0).sum()))
        distances = neighbourhood.distances[np.ix_(rows[:usable], labels[neighbourhood.landmarks] == label)]
        for rank, row in enumerate([*rows[list(_covering(distances))], *rows[usable:]]):
            queue.append((last[row], rank > 0, (rank + 0.5) / len(rows), label, row))
    return np.array([entry[-1] for entry in sorted(queue)])


def _covering(distances: NDArray) -> Iterator[int]:
    """Yield row 0, then always the row that most shortens the columns' distances to their nearest chosen row."""
    left, nearest = list(range(1, len(distances))), distances[0]
    yield 0
    while left and (gains := np.maximum(nearest - distances[left], 0).sum(axis=1)).any():
        row = left.pop(gains.argmax())
        nearest = np.minimum(nearest, distances[row])
        yield row
    yield from left
