"""A DICOM export as a cohort: its cases are the series that were drawn on, however the files are arranged.

What is said of an export names files and folders only, and never a patient or a UID.
"""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from ...errors import ShapeOddsError
from ...inputs import name_key, quoted
from ...progress import Progress
from ...tables import Heading, Row, Schema, grouped
from ..cohorts import DICOM
from ..cohorts.manifest import Entry, Listing
from ..names import stem
from ..read import read_grid, read_segmentation
from . import RTSTRUCT, SEG, is_dicom, rtstruct, seg
from .dataset import PIXEL_DATA, Header, numbers, parsing, read, read_header
from .observers import GAP, drawn_by, find_observers
from .series import Series, choose, even_grid, group
from .writing import MANUFACTURER

OBSERVER_ATTRIBUTES = (
    "ContentCreatorName ROIInterpreter OperatorsName ReviewerName StructureSetLabel StructureSetName SeriesDescription "
    "ContentLabel ClinicalTrialSeriesID"
)
"""Where planning systems and their users put an observer's name."""
MAX_NEW_NAMES = 2 / 3
"""Of all cases' observers together, the share that may have names of their own. With more, they are no people's."""
SCHEMA = Schema(
    {"found": ("What was found in the export", "case rater kind file structures scan slices")},
    {
        "case": Heading("Case", "The series that was drawn on, named after its folder or else numbered."),
        "rater": Heading("Rater", "The observer. It is blank for a file that was left out."),
        "kind": Heading("Kind", "RTSTRUCT or SEG."),
        "file": Heading("File", "Its path in the export."),
        "structures": Heading("Structures", "The names of its ROIs or segments."),
        "scan": Heading("Scan", "The modality of the series, if that is in the export."),
        "slices": Heading("Slices", "How many slices the series has."),
    },
)


@dataclass(frozen=True, eq=False)
class Drawing:
    """A structure set or a SEG."""

    header: Header
    frame: str
    series: list[str]
    structures: list[str]
    attributes: dict[str, str]
    identifiers: list[str]

    @property
    def path(self) -> Path:
        return self.header.path

    @cached_property
    def checksum(self) -> bytes:
        """Of whom and what it outlines."""
        digest = hashlib.sha256(repr((self.header.patient, self.series, self.structures, self.attributes)).encode())
        with parsing(self.path):
            dataset = read(self.path)
            digest.update(dataset.get("PixelData", b""))
            for roi in dataset.get("ROIContourSequence", []):
                for contour in roi.get("ContourSequence") or []:
                    digest.update(numbers(contour, "ContourData").tobytes())
        return digest.digest()


def read_export(root: Path, files: Sequence[Path], observers: Sequence[str] | None, progress: Progress) -> Listing:
    """Return the cases among the `files` below `root`. `observers` are those that ROIs are named after, if known."""
    listing = Listing(layout=DICOM)
    headers, drawings, damaged = _sorted_files(root, files, listing, progress)
    if not drawings and not listing.failures:
        raise ShapeOddsError(f"{root} holds no DICOM structure set (RTSTRUCT) or segmentation (SEG).")

    in_frame: dict[str, dict[str, Series]] = {}
    for key, series in (all_series := group(headers)).items():
        in_frame.setdefault(series.headers[0].frame, {})[key] = series
    by_scan: dict[object, tuple[Series | None, list[Drawing]]] = {}
    for each in drawings:
        scan = choose(in_frame.get(each.frame, {}), each.series)
        by_scan.setdefault(scan or (each.header.patient, each.frame, *each.series[:1]), (scan, []))[1].append(each)
    names = _case_names(root, [own for _, own in by_scan.values()])
    cases = dict(zip(names, by_scan.values(), strict=True))

    several = {case: own for case, (_, own) in cases.items() if len(own) > 1 and not observers}
    if several and all(map(_is_one_drawing_twice, several.values())):
        first, second = (each.path.relative_to(root) for each in next(iter(several.values())))
        raise ShapeOddsError(
            f"Each series has one RTSTRUCT and one SEG of the same structures, such as {first} and {second}. If one "
            "is a conversion of the other, ignore one kind. If they are two observers, use a manifest."
        )
    source, raters = _observers(root, several) if several else ("", {})
    rows: list[Row] = []
    for case, (scan, own) in cases.items():
        if reference := _reference(scan, own):
            listing.references[case] = reference
        try:
            entries = _entries(own, raters, observers, reference, progress)
        except ShapeOddsError as error:
            listing.failures[case], entries = str(error), []
        if entries:
            listing.cases[case] = entries
        named = {entry.path: ", ".join(entry.observers) or entry.rater for entry in entries}
        rows += [
            {
                "case": case,
                "rater": named.get(each.path, ""),
                "kind": each.header.kind,
                "file": each.path.relative_to(root).as_posix(),
                "structures": ", ".join(each.structures),
                "scan": scan.headers[0].modality if scan else "",
                **({"slices": len(scan.slices)} if scan else {}),
            }
            for each in own
        ]
    if not listing.cases and not listing.failures:
        raise ShapeOddsError(
            f"No series in {root} has more than one observer: each has one file, with structures such as "
            f"{quoted(drawings[0].structures)}. If the ROIs are named after observers, as in GTV_1 "
            "and GTV_2, give those observers."
        )
    listing.tables.append(SCHEMA.table("found", rows))
    patients = len({each.header.patient for each in drawings})
    listing.notes += _notes(rows, listing, patients, len(all_series), source, damaged)
    return listing


def _sorted_files(
    root: Path, files: Sequence[Path], listing: Listing, progress: Progress
) -> tuple[list[Header], list[Drawing], list[str]]:
    """Return all headers, the drawings without their copies, and damaged files. A damaged drawing is a failure."""
    headers, damaged, by_uid = [], [], dict[str, list[Drawing]]()
    for number, path in enumerate(files):
        progress(0, f"Sorting the DICOM files ({number + 1} of {len(files)})")
        header = None
        try:
            if is_dicom(path):
                headers.append(header := read_header(path))
                if header.kind in (RTSTRUCT, SEG) and (drawing := _drawing(header)):
                    # Some editors keep the UID of the file that they changed, so only the outlines tell a copy.
                    namesakes = by_uid.setdefault(header.instance, [])
                    if not any(each.checksum == drawing.checksum for each in namesakes):
                        namesakes.append(drawing)
        except ShapeOddsError as error:
            if header:
                listing.failures[path.relative_to(root).as_posix()] = str(error)
            else:
                damaged.append(path.relative_to(root).as_posix())
    return headers, [each for namesakes in by_uid.values() for each in namesakes], damaged


def _drawing(header: Header) -> Drawing | None:
    """Return what a file says of itself, or None for a consensus that was sent back to the archive."""
    with parsing(header.path):
        dataset = read(header.path, PIXEL_DATA)
        if dataset.get("Manufacturer") == MANUFACTURER:
            return None
        if header.kind == RTSTRUCT:
            place = rtstruct.referenced(dataset)
            names = [each.get("ROIName") for each in dataset.StructureSetROISequence]
        else:
            place = seg.referenced(dataset)
            names = [each.get("SegmentLabel") for each in dataset.SegmentSequence]
        holders = [dataset, *dataset.get("RTROIObservationsSequence", [])]
        attributes = {
            keyword: " ".join(
                str(next(filter(None, (each.get(keyword) for each in holders)), "")).replace("^", " ").split()
            )
            for keyword in OBSERVER_ATTRIBUTES.split()
        }
        keywords = "PatientID PatientName PatientBirthDate AccessionNumber StudyID OtherPatientIDs"
        identifiers = [word for each in keywords.split() for word in re.split(r"[\^=]", str(dataset.get(each) or ""))]
    return Drawing(header, *place, [str(each or "") for each in names], attributes, identifiers)


def _is_one_drawing_twice(own: list[Drawing]) -> bool:
    names = {frozenset(map(name_key, each.structures)) for each in own}
    return sorted(each.header.kind for each in own) == [RTSTRUCT, SEG] and len(names) == 1


def _reference(scan: Series | None, drawings: list[Drawing]) -> Path | None:
    """Return what stands for a series: its folder if it is spread over several, and otherwise its first slice."""
    if scan is None or (all(each.header.kind == SEG for each in drawings) and not even_grid(scan)):
        return None
    return scan.headers[0].path if len({each.path.parent for each in scan.headers}) == 1 else scan.folder


def _entries(
    own: list[Drawing],
    raters: dict[Drawing, str],
    observers: Sequence[str] | None,
    reference: Path | None,
    progress: Progress,
) -> list[Entry]:
    if len(own) > 1 and not observers:
        # One who saved a file for each structure has them told apart by those.
        several = len({name_key(raters[each]) for each in own}) < len(own)
        return [Entry(each.path, raters[each], ", ".join(each.structures) * several) for each in own]
    if observers:
        chosen = [each for each in own if any(drawn_by(name, observers) for name in each.structures)]
        if len(chosen) > 1:
            files = quoted(each.path.name for each in chosen)
            raise ShapeOddsError(f"Several files hold the observers' ROIs: {files}. Ignore all but one.")
        return [Entry(each.path, observers=tuple(observers)) for each in chosen]
    progress(0, f"Finding the observers in {own[0].path.name}")
    found = find_observers(read_segmentation(own[0].path, reference=read_grid(reference) if reference else None))
    # Where other scans have a file for each observer, a lone file is one observer's unless its ROIs name the others.
    known = not raters or {*map(name_key, found)} & {*map(name_key, raters.values())}
    return [Entry(own[0].path, observers=tuple(found))] if found and known else []


def _case_names(root: Path, cases: list[list[Drawing]]) -> list[str]:
    """Name each case after the highest folder that holds its files and no other's. If any has none, number all."""
    homes = [Path(os.path.commonpath([each.path.parent for each in own])).relative_to(root) for own in cases]
    uses = Counter(
        folder for own in cases for folder in {up for each in own for up in each.path.relative_to(root).parents}
    )
    own_folders = [[each for each in (home, *home.parents) if uses[each] == 1 and each.parts] for home in homes]
    if all(own_folders):
        names = [each[-1] for each in own_folders]
        short = len({each.name for each in names}) == len(names) and len({each.parent for each in names}) == 1
        return [each.name if short else each.as_posix() for each in names]
    # Files such as p01_ann.dcm and p01_bo.dcm, or ann/p01.dcm and bo/p01.dcm, start with their case.
    starts = [" ".join(_common([re.split(GAP, stem(each.path)) for each in own])) for own in cases]
    if len(set(starts)) == len(cases) > 1 and all(each and not _is_uid(each) for each in starts):
        return starts
    return [f"case {number:0{len(str(len(cases)))}}" for number in range(1, len(cases) + 1)]


def _common(lists: list[list[str]]) -> list[str]:
    """Return the words with which all the lists start."""
    return [words[0] for words in takewhile(lambda words: len(set(words)) == 1, zip(*lists, strict=False))]


def _is_uid(name: str) -> bool:
    return bool(re.search(r"\d+[. ]\d+[. ]\d+[. ]\d+|\d{12}", name))


def _observers(root: Path, cases: dict[str, list[Drawing]]) -> tuple[str, dict[Drawing, str]]:
    """Return what tells the files of each case apart and recurs most from case to case, and each file's observer."""
    sources: dict[str, Callable[[Drawing], str]] = {
        "the names of the files": lambda each: stem(each.path),
        "the names of the folders": lambda each: each.path.relative_to(root).parent.name,
        "the names of the folders above": lambda each: each.path.relative_to(root).parent.parent.name,
    }
    for keyword in OBSERVER_ATTRIBUTES.split():
        sources[keyword] = lambda each, keyword=keyword: each.attributes[keyword]  # type: ignore[misc]
    candidates: list[tuple[tuple[int, ...], str, dict[Drawing, str]]] = []
    for source, name_of in sources.items():
        for trim in (list, _trimmed):
            by_case = [dict(zip(own, trim([*map(name_of, own)]), strict=True)) for own in cases.values()]
            names = {each: name for own in by_case for each, name in own.items()}
            distinct = {name_key(name) for name in names.values()}
            total = sum(len({*map(name_key, own.values())}) for own in by_case)
            recurs = len(cases) == 1 or len(distinct) <= MAX_NEW_NAMES * total
            private = source in OBSERVER_ATTRIBUTES.split() and any(map(_identifies, names, names.values()))
            if recurs and not private and all(map(_tells_apart, by_case)):
                # Exports number their files in any order, so names that differ by more than a number come first.
                numbered = len({re.sub(r"\d+", "", each) for each in distinct}) == 1
                candidates.append(((numbered, len(distinct), total, len(candidates)), source, names))
    if candidates:
        return min(candidates, key=lambda each: each[0])[1:]
    return "", {each: f"observer {number}" for own in cases.values() for number, each in enumerate(own, 1)}


def _trimmed(names: list[str]) -> list[str]:
    """Return names less the words with which all of them start or end."""
    words = [re.split(GAP, name) for name in names]
    words = [each[len(_common(words)) :] for each in words]
    ending = len(_common([each[::-1] for each in words]))
    return [" ".join(each[: len(each) - ending]) for each in words]


def _identifies(drawing: Drawing, name: str) -> bool:
    return any(len(each) > 2 and name_key(each) in name_key(name) for each in drawing.identifiers)


def _tells_apart(names: dict[Drawing, str]) -> bool:
    """An observer may have several files, if they hold different structures. Observers share some structure."""
    own: dict[str, list[str]] = {}
    for drawing, name in names.items():
        own.setdefault(name_key(name), []).extend({*map(name_key, drawing.structures)})
    valid = all(name and not _is_uid(name) and len(set(each)) == len(each) for name, each in own.items())
    return valid and len(own) > 1


def _notes(rows: list[Row], listing: Listing, patients: int, series: int, source: str, damaged: list[str]) -> list[str]:
    kinds = " and ".join(f"{len(own)} {kind}" for kind, own in sorted(grouped(rows, "kind").items()))
    entries = [entry for own in listing.cases.values() for entry in own]
    observers = sorted({name for entry in entries for name in entry.observers or [entry.rater]})
    sources = [source] * bool(source) + ["the names of the ROIs"] * any(entry.observers for entry in entries)
    notes = [
        f"Found in the DICOM export: {patients} patient{'s' * (patients != 1)}, {series} image series, and {kinds} "
        f"files. Observers: {quoted(observers, 12)}{', by ' * bool(sources)}{' and by '.join(sources)}. "
        'The table "found" lists every file.'
    ]
    if not source and any(entry.rater for entry in entries):
        notes.append(
            "Nothing in the files' names or headers tells who drew each, so they are numbered in each case. To follow "
            "observers from case to case, list the files in a manifest."
        )
    if alone := [case for case in grouped(rows, "case") if case not in listing.cases and case not in listing.failures]:
        notes.append(f"Left out, as only one observer drew on their series: {quoted(alone)}.")
    if damaged:
        notes.append(f"Left out, as they are truncated or corrupt: {quoted(damaged)}.")
    return notes
