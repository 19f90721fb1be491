"""The design of a group comparison: each shape's group and covariates, from a table of subjects joined by name."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import ShapeOddsError
from ..inputs import commonest, name_key, quoted
from . import GroupOptions
from .shapes import Shape

SubjectTable = Mapping[str, Sequence[str]]
"""Columns by their headings."""
MIN_GROUP, MAX_GROUPS = 3, 12
MISSING = {"", "na", "n/a", "#n/a", "nan", "<na>", "null", "?", "."}
"""How spreadsheets and statistics programs write a missing value."""


@dataclass(frozen=True, eq=False)
class Design:
    groups: NDArray
    """Each shape's group, which is empty if the shape is left out."""
    covariates: NDArray
    """(shapes, n). A covariate of words has a column for each of them."""
    adjusted_for: list[str]
    reference: str | None
    notes: list[str]

    @property
    def names(self) -> list[str]:
        return sorted(set(self.groups) - {""})

    @staticmethod
    def of(
        subjects: Sequence[str], groups: Sequence[Any], covariates: Mapping[str, Sequence[Any]], reference: str | None
    ) -> Design:
        """Check one value of each for every subject. Those with a missing one are left out, and named in the notes."""
        for name, values in {"groups": groups, **covariates}.items():
            if len(values) != len(subjects):
                raise ShapeOddsError(f"There are {len(subjects)} shapes, but {len(values)} values of {name}.")
        labels, names, notes = _categories(groups), np.array(subjects, object), []
        if (labels == "").any():
            notes.append(f"Left out of the comparison, for want of a group: {quoted(names[labels == ''])}.")
        columns, adjusted_for = [np.zeros((len(labels), 0))], []
        for name, values in covariates.items():
            columns.append(_covariate(name, np.where(labels == "", "", _categories(values)), names))
            # Numbers with a unit, such as "54 y", are categories too, which this shows.
            adjusted_for.append(name + f" ({columns[-1].shape[1]} categories)" * (columns[-1].shape[1] > 2))
            if (missing := np.isnan(columns[-1]).any(axis=1) & (labels != "")).any():
                notes.append(f'Left out of the comparison, for want of "{name}": {quoted(names[missing])}.')
                labels[missing] = ""
        sizes = Counter(labels[labels != ""])
        if len(sizes) > MAX_GROUPS:
            raise ShapeOddsError(
                f"There are {len(sizes)} groups ({quoted(sizes, 4)}), and at most {MAX_GROUPS} can be compared. "
                "A measurement such as age is a covariate."
            )
        if small := [name for name, size in sizes.items() if size < MIN_GROUP]:
            notes.append(f"Groups of under {MIN_GROUP} subjects are left out of the comparison: {quoted(small)}.")
            labels[np.isin(labels, small)] = ""
        if len(sizes) - len(small) < 2:
            found = ", ".join(f'"{name}" has {size}' for name, size in sizes.items()) or "no shape has a group"
            raise ShapeOddsError(f"A comparison needs two groups of {MIN_GROUP} or more shapes, but {found}.")
        design = Design(labels, np.hstack(columns), adjusted_for, None, notes)
        return replace(design, reference=reference and _find(reference, design.names, "group"))


def group_sizes(cells: Sequence[str]) -> dict[str, int]:
    """Return the groups that a column gives, and how many rows each has."""
    return dict(sorted(Counter(filter(None, _categories(cells))).items()))


def check_columns(table: SubjectTable, options: GroupOptions) -> None:
    for name in (options.group, *options.covariates):
        _find(str(name), [*table, *["volume"] * (name != options.group)], "column")


def join(table: SubjectTable, shapes: Sequence[Shape], options: GroupOptions) -> Design:
    """Return the design that a table gives. Its column of names is the one that names the most shapes."""
    subjects = [shape.name for shape in shapes]
    matches = {heading: _rows_by_name(cells, subjects) for heading, cells in table.items()}
    named = {heading: sum(map(bool, rows)) for heading, rows in matches.items()}
    heading = max(named, key=named.__getitem__)
    rows = matches[heading]
    # Row numbers can pass for the names of numbered subjects.
    if any(rows) and (rivals := [each for each in table if named[each] == named[heading] and matches[each] != rows]):
        raise ShapeOddsError(
            f'In {options.subjects}, both "{heading}" and "{rivals[0]}" could hold the shapes\' names, in different '
            "orders. Remove the column that does not."
        )
    if not any(rows):
        raise ShapeOddsError(
            f"No column of {options.subjects} holds the shapes' names, such as {quoted(subjects, 3)}. "
            f"Its first row is {quoted(cell for cells in table.values() for cell in cells[:1])}."
        )
    if len({each[0] for each in rows if each}) < sum(map(bool, rows)):
        sharing = [name for name, each in zip(subjects, rows, strict=True) if each and rows.count(each) > 1]
        raise ShapeOddsError(f"The test needs one shape for each subject, but these share rows: {quoted(sharing)}.")

    def column(name: str) -> list[Any]:
        if name_key(name) == "volume" and "volume" not in map(name_key, table):
            return [shape.volume for shape in shapes]
        cells = _categories(table[_find(name, list(table), "column")])
        if torn := [subject for subject, each in zip(subjects, rows, strict=True) if len(set(cells[each])) > 1]:
            raise ShapeOddsError(f'{options.subjects} gives several values of "{name}" for {quoted(torn)}. Keep one.')
        return [cells[each[0]] if each else "" for each in rows]

    covariates = {name: column(name) for name in options.covariates}
    design = Design.of(subjects, column(str(options.group)), covariates, options.reference_group)
    used = {row for each in rows for row in each}
    if unused := [cell for row, cell in enumerate(table[heading]) if cell and row not in used]:
        design.notes.append(f"In the table of subjects, but not among the shapes: {quoted(unused)}.")
    return design


def _rows_by_name(cells: Sequence[str], subjects: Sequence[str]) -> list[list[int]]:
    """Return the rows that name each subject: as a name or a path, or by its first words ("p01" for "p01_seg")."""
    rows = defaultdict(list)
    for row, cell in enumerate(cells):
        path = re.sub(r"(?i)(\.seg)?\.(nii|nrrd|nhdr|mh[ad]|png|tiff?|gif|bmp|dcm)(\.gz)?$", "", cell)
        folders = re.split(r"[/\\]", name_key(path))
        for first in range(len(folders)):
            rows["/".join(folders[first:])].append(row)
    found = []
    for key in map(name_key, subjects):
        beginnings = [key, *(key[: gap.start()] for gap in reversed(list(re.finditer(r"(?<=.)[ /.-]", key))))]
        # A first word that many rows share is a group's name, and not a subject's.
        found.append(
            next((rows[each] for each in beginnings if len(rows[each]) == 1 or (each == key and rows[each])), [])
        )
    return found


def _find(name: str, known: Sequence[str], what: str) -> str:
    for each in known:
        if name_key(each) == name_key(name):
            return each
    raise ShapeOddsError(f'There is no {what} "{name}" among the subjects. There are {quoted(known, 20)}.')


def _categories(values: Sequence[Any]) -> NDArray:
    """Return values as text, with one spelling for those that differ only in case or spaces. Missing ones are empty."""
    texts, spellings = ["" if value is None else str(value).strip() for value in values], defaultdict(list)
    for text in texts:
        spellings[name_key(text)].append(text)
    usual = {key: "" if key in MISSING else commonest(each) for key, each in spellings.items()}
    return np.array([usual[name_key(text)] for text in texts], object)


def _covariate(name: str, cells: NDArray, subjects: NDArray) -> NDArray:
    """Return a column of numbers, or one of 0 and 1 for each word. Missing values are NaN."""
    numbers, given = np.array([_number(cell) for cell in cells]), cells != ""
    words = given & np.isnan(numbers)
    if words.sum() > given.sum() / 2:
        return np.where(given[:, None], cells[:, None] == np.unique(cells[given]), np.nan)
    if words.any():
        raise ShapeOddsError(
            f'"{name}" is a number for most subjects, but {quoted(cells[words], 3)} for {quoted(subjects[words], 3)}. '
            "Give a number, or leave the cell empty."
        )
    commas = [cell for cell in cells if "," in cell]
    if 0 < len(commas) < given.sum() and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        raise ShapeOddsError(
            f'In "{name}", the comma of {quoted(commas, 3)} could mark thousands or decimals. Write the numbers '
            "without commas."
        )
    return numbers[:, None]


def _number(text: str) -> float:
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
