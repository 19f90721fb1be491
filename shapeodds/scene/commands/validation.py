"""A validation in a scene: models' nodes or files against the raters of a cohort's result."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ... import files, threads
from ...errors import ShapeOddsError
from ...files.cohorts.predictions import Predictions, find_predictions, read_entries
from ...files.commands.validation import cases_folder
from ...inputs import name_key, quoted
from ...options import takes
from ...progress import Progress, part
from ...result import Result, Table
from ...study import validation
from ...study.cohort import failure_message
from ...study.storage import load_grid
from ...study.validation.case import DRAWN
from ...study.validation.summary import WORST
from ...tables import Row, grouped, rows_of
from ..job import Job, scene_of
from ..mrml import Node, as_list, lineage, parent_of
from ..output import Output, load_output
from ..read import read_prediction

MODEL = "model"
"""The name of a model whose nodes are named after their cases and nothing else."""


@takes(validation.Options)
def validate(
    cohort: Output | Node,
    predictions: Any,
    *,
    progress: Progress | None = None,
    replace: Output | None = None,
    **options: Any,
) -> Output:
    """Add the tables and charts that tell whether models are as good as a cohort's raters.

    Parameters
    ----------
    cohort : Output or node
        What `cohort` returned, or any of its nodes.
    predictions : nodes, paths or dict
        Segmentations, label maps and scalar volumes of probabilities. Each goes to the case whose folder, study or
        patient holds it, or else to the one that it is named after. The rest of its name is the model's. Or folders
        and manifests, as for `shapeodds.files.validate`. Or, by the model's name, a path or a dict from cases to nodes.
    progress, replace : optional
        As for `consensus`.
    """
    job = validate_job(cohort, predictions, progress=part(progress, 0, 0.1), **options)
    return job.run(part(progress, 0.1, 1), replace)


@takes(validation.Options)
def validate_job(cohort: Output | Node, predictions: Any, *, progress: Progress | None = None, **options: Any) -> Job:
    """Read the cohort and the models' nodes, and return the work that is left of `validate`."""
    chosen, output = validation.Options(**options), load_output(cohort)
    study, mrml_scene = output.result, output.require_scene()
    designs = validation.Design.by_case(study, chosen)
    kept = {case: each.result for case, each in output.cases.items()}
    if not kept and "out" not in study.facts:
        raise ShapeOddsError("This cohort's cases are not in the scene. Run it again, and keep its cases.")

    given = list(predictions.values()) if isinstance(predictions, Mapping) else _listed(predictions)
    if not given:
        raise ShapeOddsError("There are no predictions. Give each case's node, or a folder with a file for each case.")
    on_disk, nodes = Predictions(), {}
    if all(isinstance(each, str | os.PathLike) for each in given):
        structures = list(study.table("cohort-structures")["structure"])
        sources = predictions if isinstance(predictions, Mapping) else given
        on_disk = find_predictions(sources, list(designs), structures)
    elif isinstance(predictions, Mapping):
        nodes = {str(model): _checked(own, designs) for model, own in predictions.items()}
    else:
        nodes = _by_model(given, output, list(designs))
    used = [node for cases in nodes.values() for own in cases.values() for node in own]
    scene_of([output.record, *used])

    read: dict[str, dict[str, Any]] = {case: {} for case in designs}
    for index, case in enumerate(designs):
        part(progress)(index / len(designs), f"Reading {case}")
        lattice = load_grid(kept[case]).grid if case in kept else None
        for model, cases in nodes.items():
            try:
                read[case][model] = [read_prediction(node, lattice) for node in cases.get(case, [])]
            except ShapeOddsError as error:
                read[case][model] = str(error)

    def work(case: str, progress: Progress) -> Result | str:
        try:
            if kept and case not in kept:
                raise ShapeOddsError("Its result has been deleted from the scene. Run the cohort again.")
            consensus = kept.get(case) or files.load_result(
                cases_folder(study) / study.facts["folders"][case], images=False
            )
            models = {name: read_entries(own.get(case, []), consensus) for name, own in on_disk.files.items()}
            result = validation.validate_case(consensus, read[case] | models, designs[case], progress)
        except Exception as error:
            return failure_message(error)
        return _only(result, _worst(result.table("comparisons")))

    def compute(progress: Progress | None = None) -> Result:
        ended = threads.each(work, list(designs), progress, "Comparing the cases", threads=chosen.jobs)
        outcomes: dict[str, Any] = dict(zip(designs, ended, strict=True))
        result = validation.summarise(outcomes, study, chosen)
        result.notes += on_disk.notes
        result.facts["source"] = "" if nodes else "\n".join(map(str, given))
        return with_worst_cases(result, outcomes.__getitem__)

    return Job(compute, used, mrml_scene, basis=output, name=", ".join([*nodes, *on_disk.files]), hidden=True)


def with_worst_cases(result: Result, load: Callable[[str], Result]) -> Result:
    """Add each model's worst predictions to a validation, as they were compared. `load` gives a case's own result."""
    worst = grouped(_worst(result.table("validation-cases")), "case")
    cases = {case: _only(load(case), rows) for case, rows in worst.items()}
    drawn = [(case, each) for case, own in cases.items() for each in own.segmentations]
    return replace(
        result,
        segmentations=[replace(each, name=prediction_name(each.name, case)) for case, each in drawn],
        facts=result.facts | {"drawn": {case: own.facts for case, own in cases.items()}},
    )


def worst_cases(result: Result) -> dict[str, Result]:
    """Return what a report needs to draw the cases that `with_worst_cases` added."""
    drawn, models = {each.name: each for each in result.segmentations}, result.facts["models"]
    cases = {case: Result("validate-case", "", facts=facts) for case, facts in result.facts.get("drawn", {}).items()}
    for case, own in cases.items():
        own.segmentations = [replace(each, name=m) for m in models if (each := drawn.get(prediction_name(m, case)))]
    return cases


def prediction_name(model: str, case: str) -> str:
    return f"{model} ({case})"


def _worst(comparisons: Table) -> list[Row]:
    """Return the rows in which each model drew something and fell furthest short of the raters."""
    behind = [row for row in rows_of(comparisons) if row["status"] == DRAWN and row["difference"] < 0]
    behind.sort(key=lambda row: row["difference"])
    return [row for own in grouped(behind, "model").values() for row in own[:WORST]]


def _only(case: Result, rows: list[Row]) -> Result:
    """Return a case's result with only those of its predictions that some rows are about."""
    kept = {(row["model"], row["structure"]) for row in rows}
    drawn = [
        replace(each, segments=[segment for segment in each.segments if (each.name, segment.name) in kept])
        for each in case.segmentations
    ]
    return replace(case, segmentations=[each for each in drawn if each.segments])


def _listed(predictions: Any) -> list[Any]:
    return [predictions] if isinstance(predictions, str | os.PathLike) else as_list(predictions)


def _checked(nodes: Any, cases: Iterable[str]) -> dict[str, list[Node]]:
    if not isinstance(nodes, Mapping):
        raise ShapeOddsError("Give every model a path, or every model a dict from the names of cases to their nodes.")
    if unknown := [case for case in nodes if case not in cases]:
        raise ShapeOddsError(f"The cohort has no case {quoted(unknown)}. It has {quoted(cases)}.")
    return {case: as_list(own) for case, own in nodes.items()}


def _by_model(nodes: Sequence[Node], cohort: Output, cases: Sequence[str]) -> dict[str, dict[str, list[Node]]]:
    """Return the nodes by model and case."""
    hierarchy, cases_under = scene_of(nodes).GetSubjectHierarchyNode(), defaultdict(set)
    for case, each in cohort.cases.items():
        for item in {item for rater in each.sources for item in lineage(hierarchy, parent_of(rater))}:
            cases_under[item].add(case)
    spelt = {case.lower(): case for case in cases}
    words = "|".join(map(re.escape, sorted(spelt, key=len, reverse=True)))
    any_case = re.compile(rf"(?i)(?<![^\W_])(?:{words})(?![^\W_])")
    taken = {node.GetName() for node in nodes}
    found: dict[str, dict[str, list[Node]]] = {}
    for node in nodes:
        # Slicer numbers a name that is already in the scene.
        name = plain if (plain := re.sub(r"_\d+$", "", node.GetName())) in taken else node.GetName()
        beside = next(filter(None, map(cases_under.get, lineage(hierarchy, parent_of(node)))), set())
        named = {word if word in cases else spelt[word.lower()] for word in any_case.findall(name)}
        if len(fitting := beside if len(beside) == 1 else named) != 1:
            raise ShapeOddsError(
                f"It is unclear which case '{node.GetName()}' belongs to. Put it beside that case's raters, or name it "
                f"after just one case: {quoted(cases, 3)}."
            )
        (case,) = fitting
        model = re.sub(rf"(?i)(?<![^\W_]){re.escape(case)}(?![^\W_])", "", name).strip(" _-.") or MODEL
        model = next((known for known in found if name_key(known) == name_key(model)), model)
        found.setdefault(model, {}).setdefault(case, []).append(node)
    return found
