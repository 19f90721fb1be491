"""A validation on files: models' predictions against the raters of a cohort's result."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...errors import ShapeOddsError
from ...options import takes
from ...progress import Progress, part
from ...result import Result
from ...study import validation
from ..cohorts import CASES, batch
from ..cohorts.manifest import Entry
from ..cohorts.predictions import Sources, find_predictions, read_entries
from ..folder import check_destination, writing
from ..names import PathLike
from ..options import Reading
from ..results import load_result, write_result
from .study import Extras


@takes(validation.Options, Reading)
def validate(
    cohort_result: PathLike | Result,
    predictions: Sources,
    out: PathLike | None = None,
    *,
    executor: Executor | None = None,
    extras: Extras | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Tell whether models agree with a cohort's raters as well as the raters do with each other.

    A prediction that is missing, empty or unusable counts as a miss; `result.facts["unusable"]` has the causes. A case
    that an earlier run left in `out` is not done again, unless its masks or the options have changed. Cases run in
    processes, as for `cohort`.

    Parameters
    ----------
    cohort_result : path or Result
        The folder that `cohort` wrote, or the result that it returned when it wrote one. It is left as it is.
    predictions : path, paths, or dict of paths by the model's name
        For each model, a folder with a file or a subfolder for each case, named after it. Or a CSV manifest with the
        columns case, path and optionally model and structure. A file is a segmentation or a probability map.
    out : path, optional
        The folder for the tables. Each case's comparisons and aligned predictions go in `out/cases`.
    executor, extras, progress : optional
        As for `cohort`.

    Returns
    -------
    Result
        The table "validation" has the `verdict` on each model and structure. docs/validation.md lists the others.

    Examples
    --------
    >>> import pathlib, shutil
    >>> from shapeodds import files
    >>> from shapeodds.samples import lidc
    >>> study = files.cohort(lidc.FOLDER, "three-readers", ignore="reader4*", smoothness=1, jobs=1)
    >>> pathlib.Path("fourth").mkdir()
    >>> for case, paths in lidc.nodules().items():
    ...     _ = shutil.copy(paths[3], f"fourth/{case}.seg.nrrd")
    >>> files.validate(study, "fourth", jobs=1).table("validation")["verdict"]
    ['inconclusive']
    """
    reading, chosen = Reading.take(options), validation.Options(**options)
    out = None if out is None else Path(out).absolute()
    cohort = cohort_result if isinstance(cohort_result, Result) else load_result(cohort_result, images=False)
    designs = validation.Design.by_case(cohort, chosen)
    home = cases_folder(cohort) if cohort is cohort_result else Path(str(cohort_result)).resolve()
    if out is not None:
        check_destination(out, "validate")
    found = find_predictions(predictions, list(designs), list(cohort.table("cohort-structures")["structure"]))
    folders = cohort.facts["folders"]
    tasks = [
        Task(
            case,
            home / folders[case],
            {model: files.get(case, []) for model, files in found.files.items()},
            design,
            reading,
            out and out / folders[case],
        )
        for case, design in designs.items()
    ]
    with writing(out / CASES, progress) if out else nullcontext():
        ended = batch.run(tasks, jobs=chosen.jobs, executor=executor, progress=part(progress, 0, 0.97))
        done = {case: outcome for case, outcome in ended.items() if isinstance(outcome, batch.Done)}
        part(progress)(0.97, "Summarising the cases")
        outcomes = {case: done[case].tables if case in done else str(outcome) for case, outcome in ended.items()}
        result = validation.summarise(outcomes, cohort, chosen)
        result.notes += found.notes
        result.settings |= reading.settings()
        result.facts |= {
            "result": str(home),
            "reused": sum(each.reused for each in done.values()),
            "folders": {case: folders[case] for case in done},
        }
        if out is not None:
            result.facts["out"] = str(out)
            write_result(result, out, extras=extras and partial(extras, result))
    return result


def cases_folder(cohort: Result) -> Path:
    """Return the folder in which a cohort's run kept the raters' masks."""
    if "out" not in cohort.facts:
        raise ShapeOddsError("This cohort's cases were not kept. Run it with a folder for the result, and give that.")
    return Path(cohort.facts["out"])


@dataclass(frozen=True)
class Task:
    """One case, from the cohort's folder for it and the models' files to its own folder."""

    case: str
    consensus: Path
    models: Mapping[str, Sequence[Entry]]
    design: validation.Design
    reading: Reading
    folder: Path | None

    def run(self, progress: Progress) -> batch.Done:
        consensus = load_result(self.consensus, images=False)
        models = {name: read_entries(own, consensus, **self.reading.settings()) for name, own in self.models.items()}
        masks = {name: array for name, array in consensus.arrays.items() if name.startswith(("masks", "boxes"))}
        key = batch.fingerprint(consensus.facts, masks, list(models.items()), self.design)
        if self.folder and (earlier := batch.earlier_result(self.folder, "validate-case", key)):
            return batch.Done(earlier, reused=True)
        result = validation.validate_case(consensus, models, self.design, part(progress, 0.2, 0.95))
        result.facts["fingerprint"] = key
        if self.folder:
            write_result(result, self.folder)
        result.segmentations = []
        return batch.Done(result, reused=False)
