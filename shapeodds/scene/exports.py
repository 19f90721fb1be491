"""A result in the scene as files: its consensus in another format, and its report.

Each function reads the nodes, and returns the work that is left, which is safe on any thread.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from vtkmodules.vtkCommonMath import vtkMatrix4x4

from .. import files
from ..errors import ShapeOddsError
from ..files.export import DICOM_FORMATS, kinds_of
from ..progress import Progress
from ..study import cohort
from .commands.validation import worst_cases
from .corrections import current
from .display import scan_of
from .embedded import path_of
from .folders import folder_of
from .geometry import from_matrix, moved
from .mrml import Node
from .output import Output
from .read import read_volume


def original_files(output: Output) -> dict[Path, str]:
    """Return the files of a result's raters and scan that still exist and overlay an export, each with its format."""
    nodes, transform = filter(None, [*output.sources, scan_of(output)]), _transform(output)
    paths = (path_of(node) for node in nodes if node.GetParentTransformNode() is transform)
    return kinds_of({path for path in paths if path and path.exists()})


def _transform(output: Output) -> Node | None:
    """Return the transform that moved the scan from where its file has it, or without a scan, all of the raters."""
    scan = scan_of(output)
    transforms = [node.GetParentTransformNode() for node in ([scan] if scan else output.sources)]
    return transforms[0] if transforms and all(transforms) else None


def lacks_dicom(output: Output, format: str) -> bool:
    """Say whether a format needs a DICOM series, for the patient and the study, that the result knows nothing of."""
    return format in DICOM_FORMATS and not {*DICOM_FORMATS, "image"} & set(original_files(output).values())


def exporting(output: Output, path: Path, format: str, series: Path | None = None) -> Callable[[Progress], list[Path]]:
    """Write the consensus as it is now, on the grid and with the header of its raters' files or of `series`."""
    consensus, like = current(output), [*original_files(output), *filter(None, [series])]
    if transform := _transform(output):
        if not transform.IsTransformToWorldLinear():
            raise ShapeOddsError(
                f"The consensus would not overlay its scan's file, which '{transform.GetName()}' has warped. "
                "Take the scan and the raters out of that transform, and run the analysis again."
            )
        transform.GetMatrixTransformFromWorld(back := vtkMatrix4x4())
        grid = moved(consensus.grid.stored, from_matrix(back), consensus.name).with_units(consensus.grid.units)
        consensus = replace(consensus, grid=grid)
    return lambda progress: files.write_segmentation(consensus, path, format=format, like=like)


def report_inputs(output: Output, cautions: Sequence[str] = ()) -> Callable[[], dict[str, Any]]:
    """Give the keywords of `reports.write_report` for a cohort, a validation, or a consensus as a cohort of one."""
    study, result = output.basis or output, output.result
    outputs = {output.name: output} if output.analysis == "consensus" else study.cases
    cases = {} if folder_of(study) else {case: each.result for case, each in outputs.items()}
    scans = {case: read_volume(scan) for case in cases if (scan := scan_of(outputs[case]))}

    def keywords() -> dict[str, Any]:
        whole = result
        if result.analysis == "consensus":
            settings = {key: value for key, value in result.settings.items() if key in cohort.Options.declared()}
            whole = cohort.summarise(cases, cohort.Options(**settings))
        found = {"result": replace(whole, notes=[*cautions, *whole.notes]), "scans": scans}
        if result.analysis == "validate":
            return found | {"cases": worst_cases(result), "cohort_cases": cases or None}
        return found | {"cases": cases or None}

    return keywords
