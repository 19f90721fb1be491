"""An inter-rater study on nodes: one case, new segmentations beside its raters, or a whole cohort."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ... import inputs, study, threads
from ...errors import ShapeOddsError
from ...files.options import Reading
from ...options import Flag, Integer, OptionSet, Several, Text, option, takes
from ...progress import Progress, part
from ...result import Result
from ...study.cohort import Options as CohortOptions
from ...study.cohort import analyse_case, cases_with_classes, failure_message, labels_of, summarise, tables_only
from ..cases import hierarchy_cases, rater_names
from ..geometry import same_place, volume_grid
from ..job import Job, add_result, replacing, scene_of
from ..mrml import Node, Scene, as_list, batch, is_segmentation
from ..output import Output, load_output
from ..read import read_grid, read_prediction, read_segmentations, segment_ids
from ..record import CASE, SCAN

Cases = Scene | Mapping[str, Sequence[Node]]


@dataclass(frozen=True, kw_only=True)
class ReadOptions(OptionSet):
    """How one case's nodes are read."""

    segments: Sequence[str] | None = option(
        None,
        Several(Text(), may_be_empty=True),
        "The IDs or names of a single node's segments that are raters. By default all are.",
    )
    segments_as_raters: bool | None = option(
        None, Flag(), "Whether each segment is a rater. By default it is in a single segmentation node with several."
    )


@dataclass(frozen=True, kw_only=True)
class CaseOptions(OptionSet):
    """How a cohort's cases are read and kept."""

    segments_as_raters: bool = option(False, Flag(), "Take each segment as a rater, and not as a structure.")
    ignore_value: int | None = option(None, Integer(0), Reading.declared()["ignore_value"].help)
    keep_cases: bool = option(
        True, Flag(), "Add each case's maps and consensus to the scene. Without them, memory holds only the tables."
    )


@takes(ReadOptions, study.Options)
def consensus(
    nodes: Node | Iterable[Node],
    *,
    reference: Node | None = None,
    progress: Progress | None = None,
    replace: Output | None = None,
    **options: Any,
) -> Output:
    """Add the probability maps and the consensus of several raters to their scene.

    Parameters
    ----------
    nodes : segmentation or label-map nodes
        One for each rater, or a single node whose segments are the raters.
    reference : volume node, optional
        The scan, whose grid is then used.
    progress : callable, optional
        Called with the fraction done and a message. It can raise `Cancelled`.
    replace : Output, optional
        An earlier result to remove, unless the user has edited it.

    Examples
    --------
    >>> from shapeodds import scene
    >>> from shapeodds.samples import lidc
    >>> mrml_scene = scene.new_scene()
    >>> paths = lidc.nodules()["LIDC-IDRI-0015"]
    >>> output = scene.consensus([scene.load_segmentation(mrml_scene, path) for path in paths])
    >>> list(output.segmentations)
    ['consensus']
    """
    job = consensus_job(nodes, reference=reference, progress=part(progress, 0, 0.05), **options)
    return job.run(part(progress, 0.05, 1), replace)


@takes(ReadOptions, study.Options)
def consensus_job(
    nodes: Node | Iterable[Node], *, reference: Node | None = None, progress: Progress | None = None, **options: Any
) -> Job:
    """Read the raters, and return the work that is left of `consensus`."""
    reading, nodes = ReadOptions.take(options), as_list(nodes)
    study.Options(**options)
    mrml_scene = scene_of([*nodes, reference] if nodes and reference else nodes)
    raters = read_segmentations(nodes, reference=reference, progress=progress)
    split = reading.segments_as_raters
    if split is None:
        # The values of a label map cannot overlap, so they are never raters of one structure.
        split = len(nodes) == 1 and is_segmentation(nodes[0]) and len(raters[0].segments) > 1
    if reading.segments is not None:
        if len(nodes) > 1:
            raise ShapeOddsError("Segments can only be chosen as raters from a single node.")
        raters = _chosen(nodes[0], raters[0], reading.segments)
    elif split:
        raters = [rater for each in raters for rater in inputs.segments_as_raters(each)]
    grid = reference and read_grid(reference)
    settings = reading.settings() | {"reference": reference and reference.GetID(), "segments_as_raters": bool(split)}

    def compute(progress: Progress | None = None) -> Result:
        result = study.consensus(raters, reference=grid, progress=progress, **options)
        result.settings |= settings
        return result

    return Job(compute, nodes, mrml_scene, reference)


def _chosen(node: Node, segmentation: inputs.Segmentation, segments: Sequence[str]) -> list[inputs.Segmentation]:
    names = dict(zip(segment_ids(node), (each.name for each in inputs.segments_as_raters(segmentation)), strict=False))
    return inputs.segments_as_raters(segmentation, [names.get(segment, segment) for segment in segments])


def set_threshold(result: Output | Node, structure: str, threshold: float | None) -> float:
    """Cut one structure's consensus at a probability, or for None at the raters' mean volume.

    The segment and its table change in place. That is not an edit, and an edited consensus is refused.

    Returns
    -------
    float
        The new volume in mm^3, or in 2D the area in mm^2.
    """
    output = load_output(result)
    output.update(study.rethreshold(output.result, structure, threshold))
    sizes = output.result.table("structures")
    return float(sizes[f"consensus_{output.result.facts['measure']}"][list(sizes["structure"]).index(structure)])


@takes(study.ScoreOptions)
def score(
    result: Output | Node | int,
    nodes: Node | Iterable[Node],
    *,
    progress: Progress | None = None,
    replace: Output | None = None,
    **options: Any,
) -> Output:
    """Add how plausible new segmentations are beside the raters' own, and where they depart.

    Parameters
    ----------
    result : Output, node or item ID
        A consensus: what `consensus` returned, any of its nodes, or its folder.
    nodes : segmentation or label-map nodes
        The new segmentations. A scalar volume of fractions is a probability map.
    progress, replace : optional
        As for `consensus`.
    """
    return score_job(result, nodes, **options).run(progress, replace)


@takes(study.ScoreOptions)
def score_job(result: Output | Node | int, nodes: Node | Iterable[Node], **options: Any) -> Job:
    """Read the consensus and the new segmentations, and return the work that is left of `score`."""
    study.ScoreOptions(**options)
    nodes = as_list(nodes)
    mrml_scene = scene_of(nodes)
    output = load_output(result, mrml_scene)
    fitted, scan = output.result, output.record.GetNodeReference(SCAN)
    if _moved(output):
        raise ShapeOddsError(
            "The consensus has been transformed since it was made, and scores refer to where it was. "
            "Undo the transform, or run the consensus again."
        )
    lattice = next((each.grid for each in fitted.images), None)
    segmentations = [read_prediction(node, lattice) for node in nodes]

    def compute(progress: Progress | None = None) -> Result:
        return study.score(fitted, segmentations, progress=progress, **options)

    return Job(compute, nodes, mrml_scene, scan, output)


def _moved(output: Output) -> bool:
    places = {image.name: image.grid.part(image.box) for image in output.result.images}
    return any(
        node.GetParentTransformNode() for node in [*output.images.values(), *output.segmentations.values()]
    ) or any(not same_place(volume_grid(node), places[name]) for name, node in output.images.items())


@takes(CaseOptions, CohortOptions)
def cohort(
    cases: Cases,
    items: int | Iterable[int] | None = None,
    *,
    progress: Progress | None = None,
    replace: Output | None = None,
    **options: Any,
) -> Output:
    """Add each case's consensus beside its raters, and the tables and charts of the whole cohort.

    A case that fails is listed in the table "cases", and the others finish. Up to four run at once, in threads.

    Parameters
    ----------
    cases : scene, or dict
        A scene whose subject hierarchy holds the cases, or the raters' nodes by the name of their case.
    items : subject-hierarchy item IDs, optional
        Which part of the scene: see `hierarchy_cases`.
    progress, replace : optional
        As for `consensus`.

    Returns
    -------
    Output
        The cohort's own. Its `cases` are those of the cases.
    """
    return cohort_job(cases, items, progress=part(progress, 0, 0.1), **options).run(part(progress, 0.1, 1), replace)


@takes(CaseOptions, CohortOptions)
def cohort_job(
    cases: Cases, items: int | Iterable[int] | None = None, *, progress: Progress | None = None, **options: Any
) -> Job:
    """Read every case, and return the work that is left of `cohort`."""
    handling, chosen = CaseOptions.take(options), CohortOptions(**options)
    found = {name: as_list(nodes) for name, nodes in _cases(cases, items).items()}
    if not any(found.values()):
        raise ShapeOddsError("There are no cases. Put each case's segmentations in a study or a folder of their own.")
    nodes = [node for raters in found.values() for node in raters]
    mrml_scene, names = scene_of(nodes), rater_names(found)
    read, unreadable = {}, {}
    for index, (name, own) in enumerate(found.items()):
        part(progress)(index / len(found), f"Reading {name}")
        try:
            raters = inputs.with_ignore_value(read_segmentations(own), handling.ignore_value)
        except ShapeOddsError as error:
            unreadable[name] = str(error)
            continue
        read[name] = [dataclasses.replace(rater, name=names[node]) for rater, node in zip(raters, own, strict=True)]
        if handling.segments_as_raters:
            read[name] = [rater for each in read[name] for rater in inputs.segments_as_raters(each)]
    finished: dict[str, tuple[list[Node], Result]] = {}
    by_case = chosen.by_case(read)
    for name in cases_with_classes({name: labels_of(raters) for name, raters in read.items()}):
        by_case[name] = by_case[name] | {"classes": True}

    def analyse(name: str, progress: Progress) -> Result | str:
        try:
            result = analyse_case(read[name], by_case[name], None, progress)
        except Exception as error:
            return failure_message(error)
        result.settings["ignore_value"] = handling.ignore_value
        return result if handling.keep_cases else tables_only(result)

    def compute(progress: Progress | None = None) -> Result:
        ended = threads.each(analyse, list(read), progress, "Analysing the cases", threads=chosen.jobs)
        outcomes = dict(zip(read, ended, strict=True))
        if handling.keep_cases:
            finished.update({name: (found[name], each) for name, each in outcomes.items() if isinstance(each, Result)})
        return summarise(unreadable | outcomes, chosen)

    return _CohortJob(compute, nodes, mrml_scene, finished=finished)


@dataclass(frozen=True)
class _CohortJob(Job):
    finished: dict[str, tuple[list[Node], Result]] = field(default_factory=dict)
    """The raters and the result of each case, once computed."""

    def write(self, result: Result, *, replace: Output | None = None) -> Output:
        earlier = [replace, *replace.cases.values()] if replace else []
        with batch(self.mrml_scene), replacing(earlier, self.mrml_scene, self.sources) as leaving:
            output = add_result(result, self.mrml_scene, self.sources, None, leaving)
            for name, (raters, case) in self.finished.items():
                written = add_result(case, self.mrml_scene, raters, None, leaving)
                written.depend_on({node: self.inputs[node] for node in raters})
                written.record.SetAttribute(CASE, name)
                output.record.AddNodeReferenceID(CASE, written.record.GetID())
                for node in written.segmentations.values():
                    node.SetDisplayVisibility(False)  # All patients at once would be a tangle.
            output.depend_on(self.inputs)
        return output


def _cases(cases: Cases, items: int | Iterable[int] | None) -> Mapping[str, Sequence[Node]]:
    if isinstance(cases, Mapping):
        return cases
    if not hasattr(cases, "GetSubjectHierarchyNode"):
        raise ShapeOddsError("Give the scene (slicer.mrmlScene), or a dict from each case's name to its raters' nodes.")
    return hierarchy_cases(cases, items)
