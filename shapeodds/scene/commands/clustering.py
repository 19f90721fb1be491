"""The kinds of shape among nodes, or among a folder's files."""

import dataclasses
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ... import clustering
from ...errors import ShapeOddsError
from ...inputs import Segment, Segmentation, quoted
from ...options import takes
from ...progress import Progress, part
from ...result import Result, Surface
from ..display import show
from ..job import Job, scene_of
from ..mrml import LABELMAP, Node, Scene, as_list
from ..output import Output, load_output
from ..read import read_segmentations

Shapes = Node | Iterable[Node] | str | os.PathLike[str]
Reader = Callable[[], Iterable[Segmentation]]
MODE_SHAPE = "mode-shape"
SELECTED, CYAN = "selected-shape", (0.2, 1.0, 1.0)


@takes(clustering.Options)
def cluster(
    nodes: Shapes,
    *,
    mrml_scene: Scene | None = None,
    progress: Progress | None = None,
    replace: Output | None = None,
    **options: Any,
) -> Output:
    """Add each cluster's probability map and representative to the scene, with tables, charts and surfaces.

    `show_shape`, `show_mode` and `show_difference` then show its parts.

    Parameters
    ----------
    nodes : segmentation or label-map nodes, or a folder
        One for each subject, or a single node whose segments are the shapes.
    mrml_scene : scene, optional
        Where the result goes, if the shapes are a folder.
    replace : Output, optional
        An earlier result to remove, unless the user has edited it.
    """
    job = cluster_job(nodes, mrml_scene=mrml_scene, progress=part(progress, 0, 0.05), **options)
    return job.run(part(progress, 0.05, 1), replace)


@takes(clustering.Options)
def cluster_job(
    nodes: Shapes, *, mrml_scene: Scene | None = None, progress: Progress | None = None, **options: Any
) -> Job:
    """Read the nodes, which is all that `progress` follows, and return the work that is left."""
    from ...files.commands.clustering import read_subject_table

    subjects = clustering.Options(**options).subjects
    table = read_subject_table(subjects) if subjects else None
    read, sources, mrml_scene = _subjects(nodes, mrml_scene, progress)

    def compute(progress: Progress | None = None) -> Result:
        result = clustering.analyse(read(), table, progress=progress, **options)
        # One model for each structure follows the slider, in place of a mesh for every step of every mode.
        differences = [result.surface(name) for names in result.facts.get("differences", {}).values() for name in names]
        result.surfaces = [*_mode_shape(result, 1, 0.0, None), *differences]
        typical = result.table("clusters")["most_typical"][0]
        return _selecting(result, result, list(result.table("shapes")["shape"]).index(typical))

    return Job(compute, sources, mrml_scene, name=_folder_name(nodes))


def show_shape(output: Output, shape: str, *, assigned: Output | None = None) -> None:
    """Show a shape in its fitted pose over its cluster's map. It is one of `output`, or of an assignment to it."""
    source = (assigned or output).result
    table = source.table("shapes")
    if shape not in list(table["shape"]):
        raise ShapeOddsError(f'There is no shape called "{shape}" in this result.')
    row = list(table["shape"]).index(shape)
    output.update(_selecting(output.result, source, row))
    name = clustering.map_name(table["cluster"][row])
    show(output, image=name if name in output.images else None)
    if representatives := output.segmentations.get("representatives"):
        representatives.GetDisplayNode().SetOpacity3D(0.4)
    for node in filter(None, map(output.segmentations.get, ("representatives", clustering.STRUCTURES))):
        node.GetDisplayNode().SetSliceIntersectionThickness(2)
        keys = node.GetSegmentation().GetSegmentIDs()
        for index, key in enumerate(keys):
            number = 1 + index * output.result.facts["n_clusters"] // len(keys)
            node.GetDisplayNode().SetSegmentVisibility(key, bool(number == table["cluster"][row]))
    if selected := output.segmentations.get(SELECTED):
        selected.CreateClosedSurfaceRepresentation()
        display = selected.GetDisplayNode()
        display.SetPreferredDisplayRepresentationName2D(LABELMAP)
        display.SetVisibility2DFill(False)
        display.SetSliceIntersectionThickness(3)
        display.SetVisibility(True)


def _selecting(result: Result, source: Result, row: int) -> Result:
    others = [each for each in result.segmentations if each.name != SELECTED]
    names, masks = clustering.structures_of(source) or ["selected shape"], clustering.posed(source, row)
    segments = [Segment(name, mask, CYAN) for name, mask in zip(names, masks, strict=True)]
    selected = dataclasses.replace(others[0], name=SELECTED, segments=segments)
    facts = result.facts | {"selected": source.table("shapes")["shape"][row]}
    return dataclasses.replace(result, segmentations=[*others, selected], facts=facts)


def show_mode(
    output: Output, mode: int = 1, deviations: float = 0.0, *, cluster: int | None = None, structure: str | None = None
) -> None:
    """Show the shape that lies some standard deviations along a mode of variation, coloured by how it has moved.

    Parameters
    ----------
    output
        A clustering.
    mode, cluster : int
        From 1. By default the modes are those of all shapes.
    deviations : float
        0 gives the mean shape.
    structure : str, optional
        The one to show, if there are several. By default all are shown.
    """
    result = output.result
    shape = _mode_shape(result, mode, deviations, cluster)
    surfaces = {each.name: each for each in [*result.surfaces, *shape]}
    output.update(dataclasses.replace(result, surfaces=list(surfaces.values())))
    _show_models(output, [each.name for each in shape], structure, clustering.map_name(cluster or 1))


def _mode_shape(result: Result, mode: int, deviations: float, cluster: int | None) -> list[Surface]:
    names = [f"{MODE_SHAPE}-{name}" for name in clustering.structures_of(result)] or [MODE_SHAPE]
    surfaces = clustering.mode_surfaces(result, mode, deviations, cluster)
    return [dataclasses.replace(surface, name=name) for surface, name in zip(surfaces, names, strict=True)]


def show_difference(
    output: Output, comparison: str | None = None, *, structure: str | None = None, significant_only: bool = False
) -> None:
    """Show the difference between two groups, in millimetres on the mean surface.

    Parameters
    ----------
    output
        A clustering with groups.
    comparison : str, optional
        As in the table `groups`, such as "patient vs control". By default the first pair.
    structure : str, optional
        The one to show, if there are several. By default all are shown.
    significant_only : bool
        Colour only where the difference is significant.
    """
    drawn = output.result.facts.get("differences", {})
    comparison = comparison or next(iter(drawn), "")
    if comparison not in drawn:
        raise ShapeOddsError(
            f'There is no comparison "{comparison}" of two groups. There are {quoted(drawn) or "none"}.'
        )
    table = output.result.table("groups")
    group = table["group"][list(table["comparison"]).index(comparison)]
    for node in _show_models(output, drawn[comparison], structure, clustering.group_map_name(group)):
        node.GetDisplayNode().SetActiveScalar("significant_difference" if significant_only else "difference", 0)


def _show_models(output: Output, names: list[str], structure: str | None, image: str) -> list[Node]:
    """Show models, one for each structure, in 3D and where they cut a map."""
    if structure:
        structures = clustering.structures_of(output.result)
        if structure not in structures:
            raise ShapeOddsError(
                f'There is no structure "{structure}". There are {quoted(structures) or "none apart"}.'
            )
        names, image = [names[structures.index(structure)]], f"{image}-{structure}"
    show(output, image=image if image in output.images else None, models=names, surface=False, keep_view=True)
    for node in output.segmentations.values():
        node.SetDisplayVisibility(False)
    nodes = [output.surfaces[name] for name in names]
    for node in nodes:
        node.GetDisplayNode().SetVisibility2D(True)
        node.GetDisplayNode().SetSliceIntersectionThickness(3)
    return nodes


@takes(clustering.ShapeOptions)
def assign(
    result: Output | Node | int,
    nodes: Shapes,
    *,
    progress: Progress | None = None,
    replace: Output | None = None,
    **options: Any,
) -> Output:
    """Add a table of the cluster that suits each new shape, and how well.

    Parameters
    ----------
    result : Output, node or item ID
        A clustering: what `cluster` returned, any of its nodes, or its folder.
    nodes : segmentation or label-map nodes, or a folder
        The new shapes.
    """
    return assign_job(result, nodes, progress=part(progress, 0, 0.2), **options).run(part(progress, 0.2, 1), replace)


@takes(clustering.ShapeOptions)
def assign_job(
    result: Output | Node | int,
    nodes: Shapes,
    *,
    mrml_scene: Scene | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Job:
    """Read the clusters and the nodes, and return the work that is left."""
    if not isinstance(result, int):
        mrml_scene = load_output(result).mrml_scene
    read, sources, mrml_scene = _subjects(nodes, mrml_scene, progress)
    basis = load_output(result, mrml_scene)
    fitted = basis.result

    def compute(progress: Progress | None = None) -> Result:
        return clustering.assign(fitted, read(), progress=progress, **options)

    return Job(compute, sources, mrml_scene, basis=basis, name=_folder_name(nodes))


def _folder_name(shapes: Shapes) -> str:
    return Path(shapes).name if isinstance(shapes, str | os.PathLike) else ""


def _subjects(shapes: Shapes, mrml_scene: Scene | None, progress: Progress | None) -> tuple[Reader, list[Node], Scene]:
    """Read nodes now. A folder's files are left for the reader, which is safe on any thread."""
    if not isinstance(shapes, str | os.PathLike):
        nodes = as_list(shapes)
        mrml_scene = scene_of(nodes)
        segmentations = read_segmentations(nodes, progress=progress)
        return lambda: segmentations, nodes, mrml_scene
    if mrml_scene is None:
        raise ShapeOddsError("A folder needs a scene for the result: pass mrml_scene=slicer.mrmlScene.")
    from ...files.commands.clustering import list_subjects, read_subjects

    files = list_subjects(shapes)
    return lambda: read_subjects(files), [], mrml_scene
