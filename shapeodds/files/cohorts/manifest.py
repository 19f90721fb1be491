"""The list of a cohort's files: what it holds, reading it from a CSV manifest, and reading a case's raters by it."""

import csv
import io
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ... import inputs
from ...errors import ShapeOddsError
from ...inputs import Grid, Mask, Segment, Segmentation, check_one_scan, is_default, is_label, name_key, quoted
from ...progress import Progress
from ...result import Table
from ..dicom import observers
from ..names import suffix
from ..read import read_segmentations

Headings = dict[str, tuple[str, ...]]
HEADINGS: Headings = {
    "case": ("case", "patient", "subject", "participant", "sample", "scan", "exam"),
    "rater": (
        "rater",
        "reader",
        "observer",
        "annotator",
        "radiologist",
        "pathologist",
        "oncologist",
        "physician",
        "clinician",
        "doctor",
        "expert",
        "grader",
        "labeler",
        "labeller",
        "contourer",
        "segmenter",
    ),
    "structure": ("structure", "organ", "roi", "segment", "label", "class", "anatomy", "tissue"),
    "path": ("path", "file", "filename", "filepath", "file path", "mask", "segmentation", "label"),
    "reference": ("reference",),
}
"""Each column, and the headings that it may have. The first that is present counts."""


@dataclass(frozen=True)
class Entry:
    """One mask file."""

    path: Path
    rater: str = ""
    """If blank, the file is a rater of its own and gives its name."""
    structure: str = ""
    """If blank, the file's segments keep their own names."""
    observers: tuple[str, ...] = ()
    """If the file holds several raters, the words that they add to the names of its segments."""


@dataclass
class Listing:
    cases: dict[str, list[Entry]] = field(default_factory=dict)
    references: dict[str, Path] = field(default_factory=dict)
    """The scan of each case that has one."""
    failures: dict[str, str] = field(default_factory=dict)
    """The cases whose files cannot be listed, and why."""
    layout: str = "manifest"
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)


def read_manifest(path: Path, headings: Headings = HEADINGS) -> Listing:
    """Return the cases of a manifest. Relative paths start at the manifest's folder."""
    listing, spellings = Listing(), dict[str, str]()
    header, columns, rows = _table(path, headings)
    records = list(_records(header, columns, rows, path))
    listing.notes += _check_other_columns(header, columns, [row for _, row in rows if any(row) and row != header], path)
    # Merged cells are saved as blanks, which must not pass for cases or raters of their own.
    needed = ["case", "rater"] if any(cells.get("rater") for _, cells in records) else ["case"]
    for line, cells in records:
        for column in needed if cells["path"] else ["case"]:
            if not cells[column]:
                raise ShapeOddsError(f"{path}, line {line}: the {column} is blank. Name the {column} on every row.")
        case = spellings.setdefault(name_key(cells["case"]), cells["case"])
        entries = listing.cases.setdefault(case, [])
        if not cells["path"]:
            listing.notes.append(f"Line {line} of the manifest ({case}) names no file, and was left out.")
            continue
        entries.append(Entry(_located(cells["path"], path), cells.get("rater", ""), cells.get("structure", "")))
        if cells.get("reference"):
            reference = _located(cells["reference"], path)
            if listing.references.setdefault(case, reference) != reference:
                raise ShapeOddsError(f"{path}, line {line}: {case} already has another reference. Give it only one.")
    if not listing.cases:
        raise ShapeOddsError(f"{path} has no rows under its header. Add one for each mask file.")
    return listing


def _check_other_columns(header: list[str], columns: dict[str, int], rows: list[list[str]], path: Path) -> list[str]:
    """Refuse a manifest in which an unknown column may be the raters or the structures, and name the others."""
    table = [[*row, *[""] * len(header)] for row in rows]
    table = [row for row in table if row[columns["path"]]]

    def cells(*indices: int) -> list[tuple[str, ...]]:
        return [tuple(name_key(row[index]) for index in indices) for row in table]

    def tells_apart(index: int) -> bool:
        rest = [columns[name] for name in ("case", "rater", "structure") if columns.get(name, index) != index]
        return len(set(cells(*rest, index))) > len(set(cells(*rest)))

    if (at := columns.get("structure")) is not None and name_key(header[at]).startswith(("label", "class", "tissue")):
        # A diagnosis is a number, or varies although each rater has one file.
        names = {cell for (cell,) in cells(at)}
        if any(name.isdecimal() or suffix(name) for name in names) or (len(names) > 1 and not tells_apart(at)):
            raise ShapeOddsError(
                f'{path}: does the column "{header[at]}" name the structure in each file? If so, call it "structure". '
                'If not, call it something else, such as "diagnosis".'
            )
    missing = [name for name in ("rater", "structure") if name not in columns]
    others = [index for index, title in enumerate(header) if title and index not in columns.values()]
    for index in others if missing else ():
        # It tells apart rows that are otherwise alike, and its values recur, as names do and comments or dates do not.
        values = Counter(cells(index))
        recurs = len(values) < len(table) or len(set(cells(columns["case"]))) == 1
        if tells_apart(index) and recurs and ("",) not in values:
            raise ShapeOddsError(
                f'{path} has no column {" or ".join(missing)}, but "{header[index]}" tells a case\'s files apart. '
                f"If it is that, call it {quoted(missing).replace(', ', ' or ')}. If not, remove it."
            )
    unused = quoted(header[index] for index in others)
    return [f"The manifest has no column {' or '.join(missing)}. Not used: {unused}."] if missing and others else []


def _located(cell: str, manifest: Path) -> Path:
    # Windows' "Copy as path" adds the quotes.
    return manifest.parent / Path(cell.strip('"').replace("\\", "/")).expanduser()


def _records(
    header: list[str], columns: dict[str, int], rows: list[tuple[int, list[str]]], path: Path
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each filled row's line number, and its cells by column."""
    for line, row in rows:
        if any(row[len(header) :]):
            raise ShapeOddsError(
                f"{path}, line {line}: there are more cells than headings. Put quotes around the path."
            )
        cells = {name: row[index] if index < len(row) else "" for name, index in columns.items()}
        if any(cells.values()) and row != header:
            yield line, cells


def _table(path: Path, headings: Headings) -> tuple[list[str], dict[str, int], list[tuple[int, list[str]]]]:
    """Return the header, where each column is, and the rows below. The header shows which separator is in use."""
    try:
        text = path.read_text("utf-8-sig")
        for separator in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
            for index, (_, row) in enumerate(rows):
                if {"case", "path"} <= (columns := _columns(row, path, headings)).keys():
                    return row, columns, rows[index + 1 :]
    except (UnicodeDecodeError, csv.Error) as error:
        raise ShapeOddsError(f'{path} is not a UTF-8 text table. Save it as "CSV UTF-8".') from error
    raise ShapeOddsError(
        f'{path} has no header with the columns "case" and "path". A manifest has a row for each mask file, under '
        "the headings case, rater, path and, if a file holds one structure of several, structure."
    )


def _columns(row: list[str], path: Path, headings: Headings) -> dict[str, int]:
    keys = [name_key(cell.replace("-", " ")).removesuffix("id").removesuffix(" name").strip() for cell in row]
    keys = ["path" if key.endswith((" path", " file")) and key.split()[0] in headings["path"] else key for key in keys]
    columns: dict[str, int] = {}
    for name in sorted(headings, key=lambda name: name != "path"):
        # A "label" is the mask's file if no other column is.
        free = [key for index, key in enumerate(keys) if index not in columns.values()]
        if heading := next((heading for heading in headings[name] if heading in free), None):
            columns[name] = keys.index(heading)
    if {"case", "path"} <= columns.keys():
        for index in columns.values():
            if keys.count(keys[index]) > 1:
                raise ShapeOddsError(f'{path} has several columns like "{row[index]}". Keep only one.')
    return columns


def read_raters(
    entries: Sequence[Entry], reference: Grid | None, progress: Progress, **reading: Any
) -> list[Segmentation]:
    """Read a case's files, name their segments after the entries' structures, and join each rater's."""
    if not entries:
        raise ShapeOddsError("It has no mask files.")
    files = read_segmentations([each.path for each in entries], reference=reference, progress=progress, **reading)
    if entries[0].observers:
        return observers.split(files[0], entries[0].observers)
    titles = {name_key(each.structure): each.structure for each in entries}
    by_structure: dict[str, dict[str, Segmentation]] = {key: {} for key in titles}
    by_rater: dict[str, list[Segmentation]] = {}
    for entry, read in zip(entries, files, strict=True):
        rater, drawn = entry.rater or read.name, by_structure[name_key(entry.structure)]
        if earlier := drawn.get(name_key(rater)):
            raise ShapeOddsError(
                f"{rater} has two files for {entry.structure or 'the case'}: {earlier.source} and {read.source}. "
                "Leave one out, or say in a manifest which structure each holds."
            )
        drawn[name_key(rater)] = replace(read, name=rater)
        by_rater[name_key(rater)] = []

    for key, drawn in by_structure.items():
        # Once a rater's files are joined, one that is out of place would no longer show.
        if len(titles) > 1 and (placed := {each.source: each for each in drawn.values() if each.drawn.size}):
            check_one_scan(placed, reference)
        labels = _labels(list(drawn.values()))
        for rater, read in drawn.items():
            by_rater[rater].append(replace(read, segments=named_segments(read, titles[key], labels)) if key else read)
    return [own[0] if len(own) == 1 else inputs.combine(own[0].name, own) for own in by_rater.values()]


def _labels(files: list[Segmentation]) -> list[str]:
    """Return the values in the label maps of one structure, if they divide it into parts."""
    held = [[segment.name for segment in each.segments if is_label(segment.name)] for each in files]
    return sorted({name for names in held for name in names}) if max(map(len, held)) > 1 else []


def named_segments(read: Segmentation, structure: str, labels: Sequence[str] = ()) -> list[Segment]:
    """Return the segments of a file that stands for `structure`."""
    if labels and all(segment.label is not None for segment in read.segments):
        # Label 1 of one structure's file is not label 1 of another's. A value that a map lacks was drawn empty.
        masks = {segment.name: segment.mask for segment in read.segments}
        return [Segment(f"{structure} {label}", masks.get(label, Mask.empty())) for label in labels]
    if len(read.segments) <= 1:
        segment = read.segments[0] if read.segments else Segment("", Mask.empty())
        return [replace(segment, name=structure, label=None)]
    if own := [segment for segment in read.segments if name_key(segment.name) == name_key(structure)]:
        return own
    if any(is_default(segment.name) for segment in read.segments):
        names = quoted(segment.name for segment in read.segments)
        raise ShapeOddsError(f"{read.source} stands for {structure}, but holds {names}. Give them real names.")
    return read.segments
