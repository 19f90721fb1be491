"""DICOM: image series, structure sets (RTSTRUCT) and segmentations (SEG), through pydicom 2.4 or later.

pydicom is slow to load, so the modules that use it are imported once a file has shown itself to be DICOM.
"""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ...errors import ShapeOddsError

if TYPE_CHECKING:
    from ...inputs import Grid, Segmentation
    from ...progress import Progress
    from ...result import Result
    from .series import Series

RTSTRUCT, SEG, IMAGE = "RTSTRUCT", "SEG", "image"
SIGNATURE = rb".{128}DICM|[\x02\x08]\0[\0-\x16]\0.{4,400}1\.2\.840\.10008\."
"""Older planning systems write no preamble, and start with one of the first attributes."""


def is_dicom(path: Path) -> bool:
    """Tell by its first bytes whether a file is DICOM, whatever it is called."""
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except OSError:
        return False
    return bool(re.match(SIGNATURE, start, re.DOTALL))


def kind_of(path: Path) -> str | None:
    """Return RTSTRUCT, SEG or IMAGE, "" for another kind of DICOM file such as a dose, and None if it is not DICOM."""
    if not (path.is_file() and is_dicom(path)):
        return None
    from .dataset import read_header

    return read_header(path).kind


def is_segmentation(path: Path) -> bool:
    """Tell a structure set or a SEG. A damaged DICOM file may be one, so it counts, and is named when it is read."""
    try:
        return kind_of(path) in (RTSTRUCT, SEG)
    except ShapeOddsError:
        return True


def holds_series(path: Path) -> bool:
    """Tell whether a path is a folder with DICOM slices in or below it."""
    files = path.rglob("*") if path.is_dir() and not path.name.startswith(".") else ()
    return any(not is_segmentation(each) and kind_of(each) == IMAGE for each in files)


def record_frame(result: "Result", raters: "Sequence[Segmentation]") -> None:
    """Keep a hash of the raters' frame of reference in a result. The UID itself would lead to the patient."""
    if frames := [each.grid.frame for each in raters if each.grid.frame]:
        result.facts["frame_of_reference"] = _hashed(frames[0])


def check_frame(result: "Result", segmentations: "Sequence[Segmentation]") -> None:
    """Refuse segmentations that are in another frame of reference than a result's raters."""
    for each in segmentations:
        if each.grid.frame and result.facts.get("frame_of_reference") not in (None, _hashed(each.grid.frame)):
            raise ShapeOddsError(
                f"{each.source} is in another DICOM frame of reference than the raters, so it belongs to another scan."
            )


def _hashed(frame: str) -> str:
    return hashlib.sha256(frame.encode()).hexdigest()[:16]


def read_segmentation(path: Path, name: str, reference: "Grid | None", progress: "Progress") -> "Segmentation":
    """Read a structure set, on the slices of `reference` or of its own series, or a SEG."""
    from . import dataset, rtstruct, seg

    header = dataset.read_header(path)
    if header.kind == RTSTRUCT:
        return rtstruct.read_rtstruct(path, name, reference, progress)
    if header.kind == SEG:
        return seg.read_seg(path, name, reference, progress)
    what = "a slice of a scan" if header.kind == IMAGE else f"DICOM ({header.modality or 'of no modality'})"
    raise ShapeOddsError(
        f"{path} is {what}, not a structure set (RTSTRUCT) or a segmentation (SEG). A scan is given as the reference."
    )


def series_for(paths: Sequence[Path]) -> "Series | None":
    """Return the series among `paths`, or else the one near them that their structure sets or SEGs refer to."""
    from . import dataset, rtstruct, seg, series

    kinds = {path: kind_of(path) if path.is_file() else IMAGE for path in paths}
    for path in sorted(paths, key=lambda path: kinds[path] != IMAGE):
        if kinds[path] == IMAGE:
            return series.read_series(path)
        with dataset.parsing(path):
            header = dataset.read(path, dataset.PIXEL_DATA)
            frame, wanted = (rtstruct if kinds[path] == RTSTRUCT else seg).referenced(header)
        if found := series.find_series(path, wanted, frame):
            return found
    return None
