"""An inter-rater study on files: one case, new segmentations beside its raters, or a whole cohort."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ... import inputs, study
from ...errors import ShapeOddsError
from ...options import takes
from ...progress import Progress, part
from ...result import Result
from ...study.cohort import Options as CohortOptions
from .. import dicom
from ..cohorts import CASES, FolderOptions
from ..dicom import observers
from ..export import check_formats, export_consensus
from ..folder import check_destination, writing
from ..names import PathLike, as_paths, safe_names
from ..options import CohortExporting, Exporting, Reading, ReadOptions
from ..read import read_grid, read_segmentations
from ..results import follow_up, write_result

if TYPE_CHECKING:
    from ..cohorts.manifest import Listing

Extras = Callable[[Result, Path], object]


@takes(ReadOptions, Exporting, study.Options)
def consensus(
    paths: Iterable[PathLike] | PathLike,
    out: PathLike | None = None,
    *,
    extras: Extras | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Fuse several raters' segmentations of one scan.

    Parameters
    ----------
    paths : paths
        One file for each rater.
    out : path, optional
        The folder to write the result in.
    extras : callable, optional
        Called with the result and a folder, to add files of its own to `out`.
    progress : callable, optional
        Called with the fraction done and a message. It can raise `Cancelled`.

    Examples
    --------
    >>> from shapeodds import files
    >>> from shapeodds.samples import lidc
    >>> result = files.consensus(lidc.nodules()["LIDC-IDRI-0015"], "nodule")
    >>> result.table("structures")["raters"]
    [4]
    """
    reading, exporting, files = ReadOptions.take(options), Exporting.take(options), as_paths(paths)
    study.Options(**options)
    if out is not None:
        check_destination(out, "consensus", files)
    reference = reading.reference and str(Path(reading.reference).resolve())
    grid = read_grid(reference, pixel_size=reading.pixel_size) if reference else None
    if reading.segments_as_raters or reading.observers:
        files = list(dict.fromkeys(map(_without_segment, files)))
    found = read_segmentations(files, reference=grid, progress=part(progress, 0, 0.1), **reading.settings(Reading))
    if len(files) == 1 and not reading.observers and dicom.is_dicom(files[0]):
        reading = replace(reading, observers=observers.find_observers(found[0]) or None)
    raters, scan = _raters(found, reading), Path(reference) if reference else None
    if out is not None:
        check_formats(exporting, files, scan)
    result = study.consensus(raters, reference=grid, progress=part(progress, 0.1, 0.95), **options)
    result.settings |= reading.settings() | exporting.settings() | {"reference": reference}
    dicom.record_frame(result, raters)

    def add_files(folder: Path) -> None:
        export_consensus(result, folder, raters, files, scan, exporting)
        if extras:
            extras(result, folder)

    if out is not None:
        write_result(result, out, extras=add_files, progress=part(progress, 0.95, 1))
    return result


def _without_segment(path: Path) -> Path:
    """A summary lists a rater who is part of a file as "file#name"."""
    pieces = str(path).split("#")
    candidates = (Path("#".join(pieces[:count])) for count in range(len(pieces), 0, -1))
    return next((candidate for candidate in candidates if candidate.is_file()), path)


def _raters(files: list[inputs.Segmentation], reading: ReadOptions) -> list[inputs.Segmentation]:
    if not (reading.segments_as_raters or reading.observers):
        return files
    if len(files) != 1:
        raise ShapeOddsError(f"Segments as raters come from one file, but {len(files)} were given.")
    return observers.split(files[0], reading.observers) if reading.observers else inputs.segments_as_raters(files[0])


@takes(study.ScoreOptions, Reading)
def score(
    result: PathLike | Result,
    paths: Iterable[PathLike] | PathLike,
    out: PathLike | None = None,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Score new segmentations under a consensus result, beside its raters.

    Parameters
    ----------
    result : path or Result
        The folder that `consensus` wrote, or the result that it returned. It is left as it is.
    paths : paths
        One or more segmentations or probability maps, on any grid of the same scan.
    out : path, optional
        A folder for the tables, and for the volumes that show where each segmentation departs.
    progress : callable, optional
        As for `consensus`.

    Examples
    --------
    >>> from shapeodds import files
    >>> from shapeodds.samples import lidc
    >>> *raters, new = lidc.nodules()["LIDC-IDRI-0015"]
    >>> files.score(files.consensus(raters), new).table("scores")["role"]
    ['new', 'rater', 'rater', 'rater']
    """
    from ..cohorts.predictions import read_predictions

    reading = Reading.take(options).settings()
    study.ScoreOptions(**options)
    if out is not None:
        check_destination(out, "score")

    def work(known: Result, progress: Progress) -> Result:
        part(progress)(0, "Reading the files")
        segmentations = read_predictions(as_paths(paths), known, **reading)
        return study.score(known, segmentations, progress=part(progress, 0.1, 1), **options)

    return follow_up(result, work, out, progress)


@takes(FolderOptions, CohortExporting, Reading, CohortOptions)
def cohort(
    source: PathLike,
    out: PathLike | None = None,
    *,
    executor: Executor | None = None,
    extras: Extras | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Analyse every case of a cohort, and the agreement of its raters over all of them.

    A case that fails does not stop the others: `result.facts["failed"]` says which did, and why. A case that an
    earlier run left in `out` is not done again, unless its masks or the options have changed. Cases run in processes,
    so on Windows and macOS a script must call this under `if __name__ == "__main__":`.

    Parameters
    ----------
    source : path
        A folder with a subfolder for each case, a DICOM export, or a CSV manifest with the columns case, rater, path.
    out : path, optional
        The folder for the cohort's tables. Each case's own result goes in `out/cases`.
    executor : concurrent.futures.Executor, optional
        Run the cases on this. Its workers must see the same files at the same paths.
    extras, progress : callable, optional
        As for `consensus`.

    Examples
    --------
    >>> from shapeodds import files
    >>> from shapeodds.samples import lidc
    >>> result = files.cohort(lidc.FOLDER, smoothness=1, anonymous=True, jobs=1)
    >>> result.table("cohort-icc")["form"], result.facts["cases"]
    (['ICC(1,1)'], 3)
    """
    # One case needs none of these, so it does not wait for them to load.
    from ...study.cohort import summarise
    from ..cohorts import batch, nnunet
    from ..cohorts.discovery import find_cases

    search, reading, exporting = FolderOptions.take(options), Reading.take(options), CohortExporting.take(options)
    chosen, each_case = CohortOptions(**options), Exporting(**exporting.settings(Exporting))
    source, out = Path(source).absolute(), None if out is None else Path(out).absolute()
    if out is not None:
        check_destination(out, "cohort")
    listing = find_cases(source, out, **search.settings(), **reading.settings(), progress=part(progress, 0, 0))
    if out is not None:
        _check_apart(source, listing, out)

    folders = {case: f"{CASES}/{name}" for case, name in zip(listing.cases, safe_names(listing.cases), strict=True)}
    tasks = [
        batch.Task(
            case,
            listing.cases[case],
            listing.references.get(case),
            out and out / folders[case],
            own,
            reading,
            each_case,
        )
        for case, own in chosen.by_case(listing.cases).items()
    ]
    # Two cohorts at once would each replace some of the other's cases.
    with writing(out / CASES, progress) if out else nullcontext():
        ended = batch.run_cohort(tasks, jobs=chosen.jobs, executor=executor, progress=part(progress, 0, 0.97))
        done = {case: outcome for case in listing.cases if isinstance(outcome := ended[case], batch.Done)}

        part(progress)(0.97, "Summarising the cohort")
        outcomes = {case: done[case].tables if case in done else str(ended[case]) for case in listing.cases}
        result = summarise(listing.failures | outcomes, chosen)
        result.notes += listing.notes
        result.tables += listing.tables
        result.settings |= search.settings() | reading.settings() | exporting.settings()
        result.facts |= {
            "source": str(source),
            "layout": listing.layout,
            "reused": sum(each.reused for each in done.values()),
            "folders": {case: folders[case] for case in done},
        }

        def add_files(folder: Path) -> None:
            if out and exporting.nnunet and done:
                nnunet.write_dataset(result, folder, listing, {case: out / folders[case] for case in done})
            if extras:
                extras(result, folder)

        if out is not None:
            result.facts["out"] = str(out)
            write_result(result, out, extras=add_files)
    return result


def _check_apart(source: Path, listing: "Listing", out: Path) -> None:
    """Results among the masks would be taken for cases or raters by the next run."""
    cases = (out / CASES).resolve()
    among = any(entry.path.parent.resolve().is_relative_to(cases) for own in listing.cases.values() for entry in own)
    if among or source.resolve() in (out.resolve(), (out / "cases.csv").resolve()):
        raise ShapeOddsError(f"The results in {out} would lie among the inputs. Choose another folder.")
