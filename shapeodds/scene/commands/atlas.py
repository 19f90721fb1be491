"""The error curve, and segmenting a volume, with atlases that are nodes or two folders."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ... import atlas
from ...errors import ShapeOddsError
from ...options import takes
from ...progress import Progress, part
from ...result import Result
from ..job import Job, scene_of
from ..mrml import Node, Scene, as_list, reference_volume
from ..output import Output, is_result, load_output
from ..read import read_segmentation, read_volume

Source = Iterable[Node] | str | os.PathLike[str]


@takes(atlas.CurveOptions, atlas.Cached)
def atlas_size(
    volumes: Source,
    segmentations: Source,
    *,
    progress: Progress | None = None,
    replace: Output | None = None,
    **options: Any,
) -> Output:
    """Add each structure's forecast of Dice, its error curve and its maps to the scene.

    Parameters
    ----------
    volumes, segmentations : nodes, or two folders
        Scalar volumes, and segmentation or label-map nodes. They pair by name; failing that, by the volume that each
        segmentation refers to; and failing both, in order.
    replace : Output, optional
        An earlier result to remove, unless the user has edited it.
    **options
        Those of `atlas_size_job`.
    """
    job = atlas_size_job(volumes, segmentations, progress=part(progress, 0, 0.02), **options)
    return job.run(part(progress, 0.02, 1), replace)


@takes(atlas.CurveOptions, atlas.Cached)
def atlas_size_job(
    volumes: Source,
    segmentations: Source,
    *,
    mrml_scene: Scene | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Job:
    """Read the nodes, and return the work that is left.

    Parameters
    ----------
    mrml_scene : optional
        Where the result goes if the atlases are in folders.
    progress : callable, optional
        Called between nodes while they are read.
    """
    store = atlas.Store(atlas.Cached.take(options).cache)
    atlas.CurveOptions(**options)
    read, own_scene = _atlases_from(volumes, segmentations, None, progress)
    if (mrml_scene := own_scene or mrml_scene) is None:
        raise ShapeOddsError("Folders belong to no scene. Say where the result goes: mrml_scene=slicer.mrmlScene.")

    def compute(progress: Progress | None = None) -> Result:
        pilot = read(part(progress, 0, 0.02))
        return atlas.analyse(*pilot, store=store, progress=part(progress, 0.02, 1), **options)

    # The result lies in the template's space, so it is linked to no subject's scan or study.
    return Job(compute, [], mrml_scene)


@takes(atlas.Options, atlas.Cached)
def segment(
    volume: Node,
    volumes: Source,
    segmentations: Source,
    *,
    progress: Progress | None = None,
    replace: Output | None = None,
    **options: Any,
) -> Output:
    """Add a probability map and a segmentation of `volume`, on its own grid, to its scene.

    The other arguments are as for `atlas_size`, whose registration is used again. The options are those of
    `segment_job`.
    """
    job = segment_job(volume, volumes, segmentations, progress=part(progress, 0, 0.02), **options)
    return job.run(part(progress, 0.02, 1), replace)


@takes(atlas.Options, atlas.Cached)
def segment_job(
    volume: Node,
    volumes: Source,
    segmentations: Source,
    *,
    atlases: Sequence[str] | Output | Node | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Job:
    """Read the nodes, and return the work that is left.

    Parameters
    ----------
    atlases : names, the Output of a clustering that picked atlases, or a table node with a column "shape", optional
        Use only these.
    """
    store = atlas.Store(atlas.Cached.take(options).cache)
    atlas.Options(**options)
    mrml_scene, keep = scene_of([volume]), None if atlases is None else picked_names(atlases)
    image, (read, _) = read_volume(volume), _atlases_from(volumes, segmentations, keep, progress)

    def compute(progress: Progress | None = None) -> Result:
        pilot = read(part(progress, 0, 0.02))
        result = atlas.segment(image, *pilot, store=store, progress=part(progress, 0.02, 1), **options)
        result.settings["atlases"] = keep
        return result

    return Job(compute, [volume], mrml_scene, volume)


def picked_names(atlases: Any) -> list[str]:
    """Return the names that `segment_job` takes as `atlases`."""
    if hasattr(atlases, "GetTable") and not is_result(atlases):
        column = atlases.GetTable().GetColumnByName("shape")
        names = [column.GetValue(row) for row in range(column.GetNumberOfValues())] if column else []
    elif isinstance(atlases, Output) or hasattr(atlases, "GetTable"):
        tables = load_output(atlases).result.tables  # Unlike a table node's cells, these keep quotes and tabs.
        names = [name for table in tables if table.name == "atlases" for name in table["shape"]]
    else:
        names = [atlases] if isinstance(atlases, str) else list(atlases)
    if not names:
        raise ShapeOddsError("No atlases are picked. Give their names, or a clustering that picked some.")
    return [str(name) for name in names]


def pair_nodes(
    volumes: Sequence[Node], segmentations: Sequence[Node], keep: Sequence[str] | None = None
) -> tuple[list[tuple[Node, Node]], list[str]]:
    """Return each volume with its segmentation, and notes on how they were paired. No voxel is read."""
    scans = [reference_volume([node]) for node in segmentations]
    links = {index: volumes.index(scan) for index, scan in enumerate(scans) if scan in volumes}
    names = ([node.GetName() for node in nodes] for nodes in (volumes, segmentations))
    indices, notes = atlas.pair(*names, links=links, keep=keep)
    return [(volumes[image], segmentations[label]) for image, label in indices], notes


def _atlases_from(
    volumes: Source, segmentations: Source, keep: Sequence[str] | None, progress: Progress | None
) -> tuple[Callable[[Progress | None], atlas.Pilot], Scene | None]:
    """Return a function that gives the atlases without touching MRML, and their scene if they are nodes."""
    if isinstance(volumes, str | os.PathLike) and isinstance(segmentations, str | os.PathLike):
        from ...files.atlases import read_atlases

        return lambda progress: read_atlases(volumes, segmentations, keep, progress), None
    if isinstance(volumes, str | os.PathLike) or isinstance(segmentations, str | os.PathLike):
        raise ShapeOddsError("Give the images and the segmentations both as nodes, or both as folders.")
    scans, drawn = as_list(volumes), as_list(segmentations)
    mrml_scene = scene_of([*scans, *drawn])
    pairs, notes = pair_nodes(scans, drawn, keep)
    images, labels = [], []
    for done, (scan, own) in enumerate(pairs):
        part(progress)(done / len(pairs), "Reading the atlases")
        scene_of([scan, own])  # The callback may have let the user delete one.
        images.append(read_volume(scan))
        labels.append(read_segmentation(own))
    return lambda progress: atlas.Pilot(images, labels, notes), mrml_scene
