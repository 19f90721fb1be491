"""The commands `cluster` and `assign` on plain inputs, and what a result keeps for later use."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import solver
from ..colors import chart_color, overlay_color
from ..errors import ShapeOddsError
from ..inputs import Mask, Segment, Segmentation, quoted
from ..options import Number, takes
from ..progress import Progress, part, parts
from ..result import Image, Result, Surface
from ..tables import in_unit
from . import STRUCTURES, FitOptions, Options, ShapeOptions, report, storage
from .design import Design, SubjectTable, check_columns, join
from .em import TOLERANCE, solve_maps
from .fitting import fit
from .groups import association
from .model import Clusters
from .modes import Modes
from .shapes import Shape
from .storage import OutputGrid
from .subjects import Subjects, from_arrays, from_segmentations

DEFAULT_ATLASES = 20
MAX_DEVIATIONS = 10
DRAWN_MODES, DEVIATIONS = 3, (-2, -1, 1, 2)
"""A result has meshes of this many modes, at these standard deviations."""


@takes(FitOptions)
def cluster(
    masks: Iterable[ArrayLike],
    n_clusters: int | None = None,
    spacing: Any = None,
    align: str = "translation",
    mirror: bool = False,
    seed: int = 0,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Clusters:
    """Find the kinds of shape among masks, as a mixture of parameter maps (section 3.3 of Elhabian et al.).

    Parameters
    ----------
    masks : binary arrays
        All 2D or all 3D, of any shapes. A generator is read once, and no mask is kept at full size.
    n_clusters : int, optional
        By default it is chosen, and may be 1.
    spacing : float, sequence of floats, or one such sequence for each mask, optional
        In array-axis order.
    align : "none", "translation", "rigid" or "similarity"
        What to remove: nothing, position, rotation too, or size too.
    mirror : bool
        Whether mirror images count as the same shape. Without rotation, a mask may be flipped along any one axis.
    seed : int
        The seed of all random choices.

    Examples
    --------
    >>> masks = [np.ones((8, length)) for length in (8, 9, 10, 28, 29, 30)]
    >>> clusters = cluster(masks, n_clusters=2)
    >>> clusters.labels.tolist(), clusters.assign([np.ones((8, 27))]).tolist()
    ([0, 0, 0, 1, 1, 1], [1])
    """
    chosen = FitOptions(n_clusters=n_clusters, align=align, mirror=mirror, seed=seed, **options)
    shapes = from_arrays(masks, spacing, part(progress, 0, 0.1))
    clusters = fit(shapes, chosen, tuple(range(shapes[0].ndim)), [], part(progress, 0.1, 1))
    return replace(clusters, given_spacing=spacing)


@takes(Options)
def analyse(
    segmentations: Iterable[Segmentation],
    table: SubjectTable | None = None,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Cluster one shape from each subject, find how they vary, and compare any groups.

    The segmentations may lie on any grids, and come from a generator if their names differ. `table` holds the columns
    of the file `subjects`.
    """
    chosen = Options(**options)
    if chosen.group:
        check_columns(table or {}, chosen)
    subjects = from_segmentations(segmentations, chosen, part(progress, 0, 0.15))
    shapes, structures, unit = subjects.shapes, subjects.structures, subjects.unit
    design = join(table, shapes, chosen) if table and chosen.group else None
    fitting, drawing, testing = parts(part(progress, 0.15, 1), [0.8, 0.05, 0.15 * bool(design)])
    clusters = fit(shapes, chosen, storage.left_right(shapes[0].ndim), structures, fitting)
    mixture = clusters.model.mixture
    output = OutputGrid.of(mixture.frame, subjects, centred=chosen.align != "none")
    n_atlases = chosen.n_atlases or min(len(shapes), max(DEFAULT_ATLASES, clusters.n_clusters))
    result = Result(
        "cluster",
        report.conclusion(shapes, clusters, chosen),
        tables=report.tables(shapes, clusters, n_atlases, design),
        charts=report.charts(clusters, design),
        notes=subjects.notes + report.speck_notes(shapes) + report.notes(shapes, clusters, chosen),
        inputs=subjects.sources,
        settings=chosen.settings() | {"segments_as_shapes": subjects.split},
        facts={
            "n_clusters": clusters.n_clusters,
            "smoothness": clusters.smoothness,
            "structures": structures,
            "unit": unit,
        },
        arrays=storage.cluster_arrays(clusters),
    )
    result.facts |= {"as_scanned": mixture.alignment.as_scanned} | output.facts()
    _add_maps(result, clusters, output, drawing)
    for number, modes in enumerate(storage.all_modes(clusters)):
        drawing(1, "Drawing the modes of variation")
        steps = itertools.product(range(min(DRAWN_MODES, len(modes.variance_shares))), DEVIATIONS)
        for mode, deviations in [(0, 0), *steps]:
            result.surfaces += _mode_surfaces(modes, structures, number, mode, deviations, output.to_world)
    if design:
        _add_groups(result, shapes, clusters, design, chosen, output, testing)
    return in_unit(result, unit)


def _add_maps(result: Result, clusters: Clusters, output: OutputGrid, progress: Progress) -> None:
    structures, wholes, apart = clusters.model.structures, [], []
    for label, log_odds in enumerate(clusters.model.mixture.log_odds):
        progress(label / clusters.n_clusters, "Drawing the maps")
        whole = _whole_map(clusters, clusters.labels == label) if structures else log_odds[0]
        for index, (structure, each) in enumerate([("", whole), *zip(structures, log_odds, strict=False)]):
            field = output.field(each)
            result.images.append(_image(map_name(label + 1, structure), field, output))
            outline = output.outline(field, solver.sigmoid(each).sum())
            if structure:
                apart.append(Segment(f"cluster-{label + 1} {structure}", outline, overlay_color(index)))
            else:
                wholes.append(Segment(f"cluster-{label + 1}", outline, chart_color(label)))
    result.segmentations.append(Segmentation("representatives", output.grid, wholes))
    if apart:
        result.segmentations.append(Segmentation(STRUCTURES, output.grid, apart))


def _add_groups(
    result: Result,
    shapes: Sequence[Shape],
    clusters: Clusters,
    design: Design,
    options: Options,
    output: OutputGrid,
    progress: Progress,
) -> None:
    structures, frame = clusters.model.structures, output.frame
    for index, name in enumerate(design.names):
        progress(0.3 * index / len(design.names), "Drawing the groups' maps")
        members = design.groups == name
        result.images.append(_image(group_map_name(name), output.field(_whole_map(clusters, members)), output))
        if structures:
            total = frame.total([clusters.patches[row] for row in np.flatnonzero(members)])
            for structure, log_odds in zip(structures, _maps(clusters, total, members.sum()), strict=True):
                result.images.append(_image(group_map_name(name, structure), output.field(log_odds), output))
    found = clusters.compare(design, options.permutations, options.seed, output.to_world, part(progress, 0.3, 1))
    drawn = result.facts["differences"] = {}
    for each in found:
        for surface, structure in zip(each.surfaces, structures or [""], strict=False):
            result.surfaces.append(
                replace(surface, name=_joined("difference", each.group, "vs", each.reference, structure))
            )
            drawn.setdefault(each.title, []).append(result.surfaces[-1].name)
    result.facts["groups"], linked = design.names, None
    if clusters.n_clusters > 1:
        labels, groups = clusters.labels[clusters.order], design.groups[clusters.order]
        linked = result.facts["clusters_by_group_p_value"] = association(
            labels, groups, options.permutations, options.seed
        )
    result.tables += report.group_tables(shapes, clusters, design, found)
    result.conclusion = report.compared(found, design, linked, result.facts["unit"]) + "\n" + result.conclusion
    result.notes += design.notes + report.group_notes(shapes, clusters, design)


def _whole_map(clusters: Clusters, members: NDArray) -> NDArray:
    """Return the log-odds that a member fills each voxel, with any of its structures."""
    patches = [clusters.patches[row] for row in np.flatnonzero(members)]
    merged = [
        replace(each, values=each.values.sum(axis=0, keepdims=True).clip(0, 255).astype(np.uint8)) for each in patches
    ]
    return _maps(clusters, clusters.model.mixture.frame.total(merged), len(patches))[0]


def _maps(clusters: Clusters, total: NDArray, count: int) -> NDArray:
    frame, stiffness = clusters.model.mixture.frame, np.array([clusters.smoothness / count])
    return solve_maps(total[None] / float(count), frame, stiffness, None, TOLERANCE, None)[0]


def _image(name: str, log_odds: NDArray, output: OutputGrid) -> Image:
    return Image(name, "probability", solver.sigmoid(log_odds), output.grid, output.grid.box)


@takes(ShapeOptions)
def assign(
    result: Result, segmentations: Iterable[Segmentation], *, progress: Progress | None = None, **options: Any
) -> Result:
    """Assign new shapes to the clusters of `result`, with its alignment and by default its choice of segments."""
    chosen, model = ShapeOptions(**options), storage.load_model(result)
    was_split = result.settings["segments_as_shapes"]
    split = was_split if chosen.segments_as_shapes is None else chosen.segments_as_shapes
    structures = (
        chosen.structures or model.structures or (None if was_split or split else result.settings["structures"])
    )
    if model.structures and (split or chosen.merge_structures or len(structures or []) != len(model.structures)):
        raise ShapeOddsError(
            f"The clusters keep {quoted(model.structures)} apart. Name as many structures, in that order."
        )
    chosen = ShapeOptions(structures=structures, segments_as_shapes=split, merge_structures=not model.structures)
    subjects = from_segmentations(segmentations, chosen, part(progress, 0, 0.3), complete=False)
    _check_unit(result.facts.get("unit"), subjects)
    found = model.assign(subjects.shapes, part(progress, 0.3, 1))
    assigned = Result(
        "assign",
        report.assigned(subjects.shapes, found),
        tables=[report.shape_table(report.ASSIGNED, subjects.shapes, found)],
        notes=subjects.notes + report.speck_notes(subjects.shapes),
        inputs=subjects.sources,
        settings=chosen.settings(),
        facts={"structures": model.structures} | storage.load_grid(result).facts(),
        arrays=storage.patch_arrays(found.patches),
    )
    return in_unit(assigned, subjects.unit)


def _check_unit(unit: str | None, subjects: Subjects) -> None:
    """Refuse new shapes whose lengths mean something else than the clusters' do. Format 1 does not say what that is."""
    if unit == "mm" and subjects.unit == "px":
        raise ShapeOddsError("The clusters are in mm, but the new pictures do not state a pixel size. Give pixel_size.")
    if unit == "px" and any(grid.units and grid.unit == "mm" for grid in subjects.grids.values()):
        raise ShapeOddsError("The clusters are in pixels, but the new shapes are in mm. Cluster again with pixel_size.")


def posed(result: Result, row: int) -> list[Mask]:
    """Return each structure of the shape in a row of the table of shapes, on the grid of its cluster's map."""
    output = storage.load_grid(result)
    return [output.mask(shares) for shares in output.frame.total([storage.load_patch(result, row)])]


def mode_surfaces(result: Result, mode: int = 1, deviations: float = 0.0, cluster: int | None = None) -> list[Surface]:
    """Return a mesh of each structure of the shape that lies some standard deviations along a mode of variation.

    Parameters
    ----------
    result
        A clustering, as `files.cluster` and `files.load_result` return it.
    mode : int
        From 1.
    deviations : float
        0 gives the mean shape.
    cluster : int, optional
        From 1. By default the modes are those of all shapes.
    """
    modes = storage.load_modes(result, cluster)
    if mode not in range(1, len(modes.variance_shares) + 1) and (mode, deviations) != (1, 0):
        raise ShapeOddsError(f"There is no mode {mode!r}. These shapes have {len(modes.variance_shares)}.")
    if Number(-MAX_DEVIATIONS, MAX_DEVIATIONS).parse(deviations) is None:
        raise ShapeOddsError(f"deviations must be between -{MAX_DEVIATIONS} and {MAX_DEVIATIONS}, not {deviations!r}.")
    number = cluster if cluster and result.facts["n_clusters"] > 1 else 0
    to_world = storage.load_grid(result).to_world
    surfaces = _mode_surfaces(modes, storage.structures_of(result), number, mode - 1, deviations, to_world)
    return in_unit(Result("", "", surfaces=surfaces), result.facts["unit"]).surfaces


def _mode_surfaces(
    modes: Modes, structures: list[str], cluster: int, mode: int, deviations: float, to_world: NDArray
) -> list[Surface]:
    step = (
        f"mode-{mode + 1}-{'plus' if deviations > 0 else 'minus'}-{abs(deviations):g}sd" if deviations else "mean-shape"
    )
    prefix, surfaces = f"cluster-{cluster}" * bool(cluster), modes.surfaces(mode, deviations, to_world)
    return [replace(e, name=_joined(prefix, step, name)) for e, name in zip(surfaces, structures or [""], strict=True)]


def map_name(cluster: int, structure: str = "") -> str:
    return _joined(f"probability-cluster-{cluster}", structure)


def group_map_name(group: str, structure: str = "") -> str:
    return _joined("probability-group", group, structure)


def _joined(*words: str) -> str:
    return "-".join(filter(None, words))
