"""Cases and studies that are in files. A study runs as on the command line, and a case is loaded when it is wanted."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import files
from ..errors import ShapeOddsError
from ..files import dicom
from ..files.cohorts import DICOM, FolderOptions
from ..files.cohorts.discovery import Search, find_cases
from ..files.cohorts.manifest import Entry, Listing, read_raters
from ..files.cohorts.predictions import find_predictions, read_entries
from ..files.dicom import observers
from ..files.names import PathLike
from ..inputs import Mask, Segment, Segmentation, Volume, quoted, same_lattice, union
from ..progress import Progress, part
from ..result import Result
from ..study import storage
from ..study.report import counted
from .commands import validation as commands
from .embedded import add_folder, add_segmentation, add_volume
from .job import Job
from .mrml import (
    Node,
    Scene,
    all_or_nothing,
    link_to_scan,
    parent_of,
    remove_folder,
    remove_node,
)
from .output import Output
from .record import CASE, SCAN

MIN_INTENSITIES = 50
SAMPLED_CASES = 8
"""How many of a study's cases are read to show its structures before it runs."""


class CaseFiles(NamedTuple):
    name: str
    raters: list[Segmentation]
    scan: Volume | None


def read_case(paths: Sequence[Path], *, progress: Progress | None = None, **reading: Any) -> CaseFiles | None:
    """Read the raters in some files, one folder or a manifest, and any scan. Return None if there are several cases."""
    first, search, stems = paths[0], part(progress, 0, 0.2), {files.stem(path) for path in paths}
    name, entries, reference = first.parent.name, [Entry(path) for path in paths], None
    if first.is_dir():
        name, entries = first.name, [Entry(path) for path in Search((), None).masks(first)]
        if not (entries or Search((), None).subfolders(first)):
            raise ShapeOddsError(f"{first} holds no segmentation in a format that ShapeOdds reads.")
    elif len(stems) == 1 < len(paths) == len({path.parent.name for path in paths}):
        name, entries = stems.pop(), [Entry(path, path.parent.name) for path in paths]
    if not entries or first.suffix.lower() == ".csv":
        listing = find_cases(first, None, **FolderOptions().settings(), progress=search, **reading)
        if listing.layout.count("/") == 1 and _of_one_scan(listing):
            entries = [
                Entry(each.path, each.rater or files.stem(each.path), case)
                for case, own in listing.cases.items()
                for each in own
            ]
        elif len(listing.cases) + len(listing.failures) > 1:
            return None
        elif listing.failures:
            raise ShapeOddsError(*listing.failures.values())
        else:
            [(name, entries)] = listing.cases.items()
            reference = listing.references.get(name)
    drawings = [each.path for each in entries if dicom.is_segmentation(each.path)]
    if drawings and not reference and (series := dicom.series_for(drawings)):
        reference = series.headers[0].path

    def read(entries: list[Entry], reference: Path | None) -> CaseFiles:
        scan = files.read_volume(reference, pixel_size=reading.get("pixel_size")) if reference else None
        scan = replace(scan, name="Scan") if scan and drawings else scan  # Not that of its first slice.
        raters = read_raters(entries, scan.grid if scan else None, part(progress, 0.2, 1), **reading)
        if drawings and len(raters) == 1 and (names := observers.find_observers(raters[0])):
            raters = observers.split(raters[0], names)
        return CaseFiles(name, raters, scan)

    try:
        return read(entries, reference)
    except ShapeOddsError:
        scans = [each for each in entries if not drawings and _is_scan(each.path)]
        if len(scans) != 1 or len(entries) == 1:
            raise
        return read([each for each in entries if each not in scans], scans[0].path)


def _of_one_scan(listing: Listing) -> bool:
    """Say whether what seem to be cases are volumes whose voxels line up, and so are the structures of one."""
    grids = (files.read_grid(each.path) for own in listing.cases.values() for each in own)
    first = next(grids, None)
    return first is not None and min(first.shape) > 1 and all(same_lattice(first, grid) for grid in grids)


def _is_scan(path: Path) -> bool:
    """Say whether a file holds intensities: too many values for labels, and too large for probabilities."""
    try:
        files.read_segmentation(path)
    except ShapeOddsError:
        with suppress(ShapeOddsError):
            values = np.unique(files.read_volume(path).values.ravel()[::7])
            return len(values) > MIN_INTENSITIES and np.nanmax(np.abs(values)) > 1
    return False


def add_case(mrml_scene: Scene, case: CaseFiles) -> list[Node]:
    """Add a case's raters and scan in a folder of their own, and return the raters' nodes."""
    with all_or_nothing(mrml_scene):
        folder = add_folder(mrml_scene, mrml_scene.GetSubjectHierarchyNode().GenerateUniqueItemName(case.name))
        scan = case.scan and add_volume(mrml_scene, case.scan, folder=folder)
        nodes = [add_segmentation(mrml_scene, rater, folder=folder) for rater in case.raters]
        for node in nodes:
            link_to_scan(node, [], scan)
    return nodes


@dataclass
class Survey:
    """What a study's files hold."""

    rows: list[tuple[str, str, str]] = field(default_factory=list)
    """Each case, its raters or why it has none, and its scan."""
    samples: list[list[Segmentation]] = field(default_factory=list)
    """The raters of the first few cases."""
    errors: list[ShapeOddsError] = field(default_factory=list)
    """Why some of those could not be read."""
    summary: str = ""
    notes: list[str] = field(default_factory=list)


def survey(source: PathLike, out: PathLike | None, *, progress: Progress | None = None, **options: Any) -> Survey:
    """Find a study's cases as `files.cohort` will, with its options of finding and reading, and read a few."""
    finding = FolderOptions.take(options).settings()
    listing = find_cases(
        Path(source), Path(out) if out else None, **finding, progress=part(progress, 0, 0.3), **options
    )
    found, failures = Survey(notes=listing.notes), dict(listing.failures)
    raters = {
        case: [name for each in entries for name in each.observers or [each.rater or files.stem(each.path)]]
        for case, entries in listing.cases.items()
    }
    for index, (case, entries) in enumerate(list(listing.cases.items())[:SAMPLED_CASES]):
        step = part(progress, 0.3 + 0.7 * index / SAMPLED_CASES, 0.3 + 0.7 * (index + 1) / SAMPLED_CASES)
        try:
            grid = files.read_grid(listing.references[case]) if case in listing.references else None
            found.samples.append(read_raters(entries, grid, step, **options))
        except ShapeOddsError as error:
            found.errors.append(error)
            failures[case] = str(error)
    found.rows = [(case, why, "") for case, why in failures.items()] + [
        (case, ", ".join(dict.fromkeys(names)), "yes" if case in listing.references else "")
        for case, names in raters.items()
        if case not in failures
    ]
    layout = {DICOM: "a DICOM export", "manifest": "a manifest"}.get(listing.layout, f"laid out as {listing.layout}")
    found.summary = f"{counted(len(found.rows), 'case')}, {layout}."
    found.summary += f" Cannot be read: {quoted(failures, 3)}." if failures else ""
    found.summary += f" The structures are those of the first {SAMPLED_CASES}." * (len(raters) > SAMPLED_CASES)
    return found


def cohort_job(source: PathLike, out: PathLike, *, mrml_scene: Scene, **options: Any) -> Job:
    """Return the work of `files.cohort`, which resumes in `out`, for a result that goes in a scene too."""

    def compute(progress: Progress | None = None) -> Result:
        return files.cohort(source, out, progress=progress, **options)

    return _FolderJob(compute, [], mrml_scene, name=Path(source).name)


class _FolderJob(Job):
    def write(self, result: Result, *, replace: Output | None = None) -> Output:
        opened = list(replace.cases.values()) if replace else []
        output = super().write(result, replace=replace)
        if replace and replace.mrml_scene is None:
            for case in (case for case in opened if not (case.edited or case.outdated)):
                _close_case(case)
        return output


def folder_of(cohort: Output) -> Path | None:
    """Return the folder of a study that was run on files."""
    out = cohort.result.facts.get("out")
    return Path(out) if out else None


def _check_current(cohort: Output, folder: Path) -> None:
    summary, result = files.read_summary(folder), cohort.result
    if (summary["conclusion"], summary["settings"]) != (result.conclusion, result.settings):
        raise ShapeOddsError(f"{folder} has been written anew since. Run the study again.")


def open_case(cohort: Output, name: str) -> Output:
    """Return the result of one of a cohort's cases. One that is in files is added to the scene, with its raters."""
    if name in (cases := cohort.cases):
        return cases[name]
    mrml_scene, folder, facts = cohort.require_scene(), folder_of(cohort), cohort.result.facts
    if folder is None or name not in facts["folders"]:
        raise ShapeOddsError(f"The result of {name} is not in the scene. Run the study again.")
    _check_current(cohort, folder)
    result = files.load_result(folder / facts["folders"][name])
    reference = result.settings.get("reference")
    scan = files.read_volume(reference, pixel_size=result.settings.get("pixel_size")) if reference else None
    raters = CaseFiles(name, _stored_raters(result), scan and replace(scan, name=f"{name} scan"))
    case = Job(lambda progress: result, add_case(mrml_scene, raters), mrml_scene, name=name).run()
    cohort.record.AddNodeReferenceID(CASE, case.record.GetID())
    return case


def _stored_raters(result: Result) -> list[Segmentation]:
    """Return the masks that a consensus was made of, whatever has become of their files."""
    output = storage.load_grid(result)
    structures = [storage.load_structure(result, name).structure for name in result.facts["structures"]]
    raters = []
    for rater, source in result.inputs.items():
        own = [each for each in structures if rater in each.masks]
        segments = [Segment(each.name, each.masks[rater], each.color, each.terminology, each.label) for each in own]
        void = union([Mask.empty(), *(each.abstained[rater] for each in own if rater in each.abstained)])
        raters.append(Segmentation(rater, output.grid, segments, output.scan, source, abstained=void))
    return raters


def _close_case(case: Output) -> None:
    hierarchy, loaded = case.require_scene().GetSubjectHierarchyNode(), case.sources
    folder, scan = loaded and parent_of(loaded[0]), case.record.GetNodeReference(SCAN)
    case.remove()
    if folder and hierarchy.GetNumberOfItemChildren(folder) == len(loaded) + bool(scan):
        for node in filter(None, [*loaded, scan]):
            remove_node(node)
        remove_folder(hierarchy, folder)


def validate_job(
    cohort: Output, predictions: Sequence[Any], *, progress: Progress | None = None, **options: Any
) -> Job:
    """Return the work of `scene.validate_job`. For a study in files it resumes, in a folder beside the study's."""
    folder, study = folder_of(cohort), cohort.result
    if folder is None:
        return commands.validate_job(cohort, predictions, progress=progress, **options)
    _check_current(cohort, folder)
    out, name = folder.with_name(f"{folder.name}-validation"), ", ".join(Path(path).name for path in predictions)

    def compute(progress: Progress | None = None) -> Result:
        result = files.validate(study, predictions, out, progress=progress, **options)
        result.facts["source"] = "\n".join(map(str, predictions))
        return commands.with_worst_cases(result, lambda case: files.load_result(out / result.facts["folders"][case]))

    return Job(compute, [], cohort.mrml_scene, basis=cohort, name=name, hidden=True)


def read_predictions(cohort: Output, case: Output, paths: Sequence[str]) -> dict[str, list[Segmentation]]:
    """Return by model what some folders and manifests hold for one of a cohort's cases."""
    cases, structures = cohort.result.table("cases")["case"], cohort.result.table("cohort-structures")["structure"]
    found = {}
    for model, own in find_predictions(paths, list(cases), list(structures)).files.items():
        if isinstance(read := read_entries(own.get(case.record.GetAttribute(CASE), []), case.result), str):
            raise ShapeOddsError(read)
        found[model] = read
    return found
