"""`shapeodds cohort` and `validate`."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ... import files, reports
from ...errors import ShapeOddsError
from ...files.cohorts import FolderOptions
from ...files.options import CohortExporting, Reading
from ...progress import Progress, part
from ...study import validation
from ...study.cohort import Options as CohortOptions
from .. import dask, options, terminal

if TYPE_CHECKING:
    from ...result import Result

COMPARED_CASES = 10
"""Comparing methods costs several times all the rest, and so many cases show how they rank."""
SHOWN = ["model", "structure", "verdict", "cases", "dice", "raters_dice", "surface_dice", "hd95", "misses"]
SHOWN_WORST = ["model", "case", "structure", "status", "dice", "raters_dice"]


@click.command()
@click.argument("source", metavar="FOLDER_OR_CSV", type=options.PATH)
@options.out
@options.declared(
    FolderOptions,
    Reading,
    CohortExporting,
    CohortOptions,
    without=["compare_raters", "compare_methods", "compared_cases"],
)
@click.option(
    "--compare-methods/--no-compare-methods",
    default=None,
    help=f"Compare ShapeOdds with STAPLE and others on every case, or on none.  [default: on {COMPARED_CASES} cases]",
)
@dask.scheduler
def cohort(source: Path, out: Path, scheduler: str | None, **chosen: Any) -> None:
    """Analyse a whole inter-rater study, with tables and a report.

    A folder holds one subfolder for each case, or is a DICOM export. A CSV file has the columns case, rater, path and
    optionally structure. Run it again to resume: only the cases that are missing or have changed are done. The exit
    status is 1 if any case failed.
    """
    if chosen["compare_methods"] is None:
        chosen |= {"compare_methods": True, "compared_cases": COMPARED_CASES}
    with dask.cluster(scheduler, chosen["jobs"]) as executor, terminal.progress_bar() as bar:
        extras = _report_writer(bar, 1 if scheduler else chosen["jobs"])
        progress = partial(_load_report_meanwhile, part(bar, 0, 0.9))
        result = files.cohort(source, out, executor=executor, extras=extras, progress=progress, **options.given(chosen))
    terminal.show(result)
    if result.facts["raters"] == "numbered":
        terminal.say("Add --named if each rater's number is always one person, or --anonymous if not.")
    _show_ending(result, out)
    if failed := result.facts["failed"]:
        total = len(failed) + result.facts["cases"]
        raise ShapeOddsError(
            f"{len(failed)} of {total} cases failed: see {out / 'cases.csv'}. Mend them and run again."
        )


@click.command()
@click.argument("cohort_result", type=options.FOLDER)
@click.argument("predictions", type=options.PATH, nargs=-1, required=True)
@options.out
@options.declared(validation.Options, Reading)
@dask.scheduler
def validate(
    cohort_result: Path, predictions: tuple[Path, ...], out: Path, scheduler: str | None, **chosen: Any
) -> None:
    """Tell whether a model is as good as a cohort's raters.

    COHORT_RESULT is a folder that `shapeodds cohort` wrote, and is left as it is. For each model, PREDICTIONS is a
    folder with a segmentation or a probability map for each case, named after it. Or it is a CSV file with the columns
    case, path and optionally model and structure. A missing or empty prediction is a miss. Run it again to resume. The
    exit status is 1 if a case failed or a file could not be used, whatever the verdict.
    """
    with dask.cluster(scheduler, chosen["jobs"]) as executor, terminal.progress_bar() as bar:
        extras, progress = _report_writer(bar, 1 if scheduler else chosen["jobs"]), part(bar, 0, 0.9)
        result = files.validate(
            cohort_result,
            predictions,
            out,
            executor=executor,
            extras=extras,
            progress=progress,
            **options.given(chosen),
        )
    terminal.show_table(result.table("validation"), SHOWN)
    if worst := next((table for table in result.tables if table.name == "worst-cases"), None):
        terminal.echo("\nReview these first:")
        terminal.show_table(worst.rows([index for index, rank in enumerate(worst["rank"]) if rank <= 3]), SHOWN_WORST)
    terminal.echo()
    terminal.show(result)
    _show_ending(result, out)
    if faulty := [*result.facts["failed"], *result.facts["unusable"]]:
        raise ShapeOddsError(
            f"{len(faulty)} of the cases failed or have a file that cannot be used. Mend them and run again."
        )


def _show_ending(result: "Result", out: Path) -> None:
    if reused := result.facts["reused"]:
        terminal.say(f"{reused} of the cases had not changed since an earlier run, and were kept.")
    terminal.echo(f"Written to {out}. Open {out / 'report.html'} in a browser.")


def _report_writer(bar: Progress | None, jobs: int | None) -> Callable[["Result", Path], Path]:
    """Return the `extras` that write a report, on the last tenth of a progress bar."""
    return lambda result, folder: reports.write_report(result, folder, jobs=jobs, progress=part(bar, 0.9, 1))


def _load_report_meanwhile(bar: Progress, fraction: float, message: str) -> None:
    """The report's libraries take a second to load. Once the workers are under way, that holds none of them up."""
    if fraction > 0:
        import_module("shapeodds.reports.writing")
    bar(fraction, message)
