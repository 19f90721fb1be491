"""Finding a cohort's files in a folder, and the case, rater and structure of each."""

import glob
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

from ...errors import ShapeOddsError
from ...inputs import Segmentation, name_key, quoted
from ...progress import Progress, part
from .. import dicom
from ..folder import read_summary
from ..names import FORMATS, list_images, list_scans, stem, suffix
from ..opening import MESHES, PICTURES
from ..read import read_segmentation
from . import DICOM, LAYOUTS
from .layout import MaskFile, infer_layout, without_rater_words
from .manifest import Entry, Listing, read_manifest

GENERIC = re.compile(r"(seg|segmentation|mask|label|labelmap|contour|annotation|structure)s?")
"""Names of files and folders that say nothing of which structure they hold."""
SYSTEM = (".*", "__MACOSX")
UNREAD = ["*.npy", "*.npz", "*.mrb", "*.vtp", "*.webp"]
"""Files that may well be a rater's, whose absence should not go unremarked."""


def find_cases(
    source: Path,
    out: Path | None,
    *,
    layout: str | None,
    ignore: Sequence[str],
    reference: str | None,
    observers: Sequence[str] | None = None,
    progress: Progress,
    **reading: Any,
) -> Listing:
    """Return the cases of a folder or a manifest. `files.cohort` describes the options."""
    if source.is_dir() and (layout == DICOM or not (layout or reference)):
        files = _export_files(source, Search(ignore, out), sure=layout == DICOM)
        if layout == DICOM or any(map(dicom.is_segmentation, files)):
            from ..dicom.cohort import read_export

            return read_export(source, files, observers, progress)
    if observers:
        raise ShapeOddsError(f"Observers are found in a DICOM export, which {source} is not. Leave them out.")
    if layout not in (None, *LAYOUTS):
        raise ShapeOddsError(f"There is no layout {layout!r}. Choose from {', '.join(LAYOUTS)}.")
    if source.is_dir():
        return read_folders(
            source, out, layout=layout, ignore=ignore, reference=reference, progress=progress, **reading
        )
    if not source.exists():
        raise ShapeOddsError(f"{source} does not exist.")
    if given := [name for name, value in {"layout": layout, "ignore": ignore, "reference": reference}.items() if value]:
        raise ShapeOddsError(f"{source} lists its files itself, so leave out {' and '.join(given)}.")
    return read_manifest(source)


def _export_files(root: Path, search: "Search", *, sure: bool) -> list[Path]:
    """Return the files that may be DICOM below a folder. Unless `sure` of an export, none if it has other volumes."""
    files, folders, seen = [], [root], {root.resolve()}
    for folder in folders:
        written = _summary(folder).get("files", ())
        with suppress(OSError):
            for path in search._entries(folder):
                if path.is_dir() or path.name in written:
                    continue
                if not (ending := suffix(path)):
                    files.append(path)
                elif not (sure or any(ending in FORMATS[kind] for kind in PICTURES)):
                    return []
            folders += [each for each in search.subfolders(folder) if each.resolve() not in seen]
            seen.update(each.resolve() for each in folders[len(seen) :])
    return files


def read_folders(
    root: Path,
    out: Path | None,
    *,
    layout: str | None,
    ignore: Sequence[str],
    reference: str | None,
    progress: Progress,
    **reading: Any,
) -> Listing:
    """Return the cases of a folder. `files.cohort` describes the options."""
    elsewhere = bool(reference and "{case}" in reference)
    scans = Path(reference.replace("{case}", "*")).parts if reference else ()
    scans = tuple(each for each in scans if each not in ("*", ".."))[:1] if elsewhere else scans
    # A folder of scans is left out whole, and a scan beside the masks by its name.
    listing, search = Listing(), Search([*ignore, *scans], out)
    paths: list[Path] = []
    for folder in (folders := search.subfolders(root)):
        try:
            inner = [] if layout and layout.count("/") == 1 else search.subfolders(folder)
            paths += [path for each in (folder, *inner) for path in search.masks(each)]
        except OSError as error:
            listing.failures[_name(folder)] = str(error)
    if not paths:
        hint = " For the raters of one scan, use consensus." if search.masks(root) else ""
        raise ShapeOddsError(
            f"{root} has no subfolder with masks in it. A cohort has one for each case or rater.{hint}"
        )
    if search.unread:
        listing.notes.append(
            f"Left out, as they are no masks that could join the others: {quoted(map(str, search.unread), 3)}."
        )

    @cache
    def read(path: Path) -> Segmentation | None:
        try:
            return read_segmentation(path, progress=part(progress, 0, 0), **reading)
        except ShapeOddsError:  # Its case is reported when its turn comes.
            return None

    progress(0, "Finding the layout")
    files = _named(paths, root)
    listing.layout = layout or infer_layout([each for each in files if len(each.names) == 3] or files, read)
    if listing.layout.startswith("case"):
        listing.cases = {_name(folder): [] for folder in folders if _name(folder) not in listing.failures}
    elif listing.failures:
        raise ShapeOddsError(f"{root} cannot be read: {next(iter(listing.failures.values()))}")
    elif not layout:
        listing.notes.append(f"The folders were taken to be raters, in the layout {listing.layout}.")
    listing.cases |= _entries(files, listing.layout)

    if reference and not (elsewhere or listing.layout.startswith("case")):
        raise ShapeOddsError(
            f'In the layout {listing.layout}, give the reference as a path such as "images/{{case}}.png".'
        )
    case_folders = {_name(folder): folder for folder in folders}
    shared = _shared_ending(list(listing.cases))
    for case in list(listing.cases) if reference else ():
        names = dict.fromkeys([case, case.removesuffix(shared)])
        try:
            listing.references[case] = _scan(root if elsewhere else case_folders[case], str(reference), names)
        except (ShapeOddsError, OSError) as error:
            listing.failures[case] = str(error)
            del listing.cases[case]
    return listing


def _scan(start: Path, pattern: str, names: Iterable[str]) -> Path:
    """Return the scan that matches a pattern, under the first of a case's names that has any."""
    for name in names:
        folder = start / str(Path(pattern).parent).replace("{case}", name)
        wanted = Path(pattern).name.replace("{case}", glob.escape(name))
        if found := [path for path in (list_scans(folder) if folder.is_dir() else ()) if _matches(path, [wanted])]:
            break
    if len(found) != 1:
        raise ShapeOddsError(f'"{wanted}" must match one image in {folder}, but matches {len(found)}.')
    return found[0]


def _shared_ending(cases: Sequence[str]) -> str:
    """Return the words with which all cases' names end. Masks are often named after their scans, as 01_mask is."""
    endings = (cases[0][gap.start() :] for gap in re.finditer(r"[\s_.-]", cases[0])) if len(cases) > 1 else ()
    return next((ending for ending in endings if all(case.endswith(ending) for case in cases)), "")


def _name(folder: Path) -> str:
    return unicodedata.normalize("NFC", folder.name)


def _named(paths: list[Path], root: Path) -> list[MaskFile]:
    """Return files with their names, less those of their folders, so that case7_anna and case8_anna are both anna.

    A name keeps what only happens to be its folder's: rater_1 of the case 1 is the rater_1 of the other cases.
    """
    rows = [[*map(_name, reversed(path.relative_to(root).parents[:-1])), stem(path)] for path in paths]
    for outer, inner in (0, 1), (0, 2), (1, 2):
        deep = [row for row in rows if len(row) > inner]
        folders, siblings = defaultdict(set), defaultdict(set)
        for row in deep:
            folders[name_key(row[inner])].add(row[outer])
            siblings[tuple(row[: outer + 1])].add(row[inner])
        for row in deep:
            affix = re.compile(rf"(?i)^{re.escape(row[outer])}[\s_.-]+|[\s_.-]+{re.escape(row[outer])}$")
            distinctive = len(row[outer]) > 2 or all(map(affix.search, siblings[tuple(row[: outer + 1])]))
            if distinctive and len(folders[name_key(row[inner])]) == 1:
                row[inner] = affix.sub("", row[inner], count=1) or row[inner]
    return [MaskFile(path, tuple(row)) for path, row in zip(paths, rows, strict=True)]


def _entries(files: list[MaskFile], layout: str) -> dict[str, list[Entry]]:
    """Return each case's files. One that lies a level too high holds all of a rater's structures."""
    levels = layout.split("/")
    rows = []
    for path, names in without_rater_words(files) if levels[0] == "rater" else files:
        if len(names) < len(levels) and levels[0] == "structure":
            raise ShapeOddsError(f"{path} lies in no subfolder, so in the layout {layout} it has no case or no rater.")
        keys = levels if len(names) == len(levels) else [level for level in levels if level != "structure"]
        rows.append((path, {"structure": ""} | dict(zip(keys, names, strict=True))))
    informative = levels[-1] != "structure" or _files_name_structures([row for _, row in rows if row["structure"]])
    cases, spellings = defaultdict(list), dict[str, str]()
    for path, row in rows:
        case = row["case"] if levels[0] == "case" else spellings.setdefault(name_key(row["case"]), row["case"])
        named = informative and not GENERIC.fullmatch(name_key(row["structure"]))
        cases[case].append(Entry(path, row["rater"], row["structure"] if named else ""))
    return dict(sorted(cases.items()))


def _files_name_structures(rows: list[dict[str, str]]) -> bool:
    """Where no rater has two files, their names count only if raters share them and they recur from case to case."""
    if len({(row["case"], row["rater"]) for row in rows}) < len(rows):
        return True
    names = {(row["case"], name_key(row["structure"])) for row in rows}
    cases, uses = {case for case, _ in names}, Counter(name for _, name in names)
    return len(names) == len(cases) and (len(cases) < 2 or max(uses.values()) > 1)


@dataclass
class Search:
    """Which files and subfolders are inputs, as opposed to results, system files and what the user excludes."""

    ignore: Sequence[str]
    out: Path | None
    unread: list[Path] = field(default_factory=list)

    def subfolders(self, folder: Path) -> list[Path]:
        found = [path for path in self._entries(folder) if path.is_dir()]
        return [
            path for path in found if not (self.out and path.resolve() == self.out.resolve()) and not _is_result(path)
        ]

    def masks(self, folder: Path) -> list[Path]:
        entries = self._entries(folder)
        found = sorted(set(_own_images(folder)).intersection(entries), key=str)
        kinds = {path: next((kind for kind in FORMATS if suffix(path) in FORMATS[kind]), "") for path in found}
        volumes = {stem(path) for path in found if kinds[path] not in (*PICTURES, *MESHES)}
        # Beside volumes, a JPEG file is a screenshot, and a mesh of the same name is an export.
        extras = [
            path
            for path, kind in kinds.items()
            if (volumes and kind in ("jpeg", "gif", "bmp")) or (kind in MESHES and stem(path) in volumes)
        ]
        self.unread += [path for path in entries if path in extras or _matches(path, UNREAD)]
        return [path for path in found if path not in extras]

    def _entries(self, folder: Path) -> list[Path]:
        return [path for path in sorted(folder.iterdir(), key=str) if not _matches(path, [*SYSTEM, *self.ignore])]


def _is_result(folder: Path) -> bool:
    """A case whose consensus was once written beside its masks is still a case."""
    summary = _summary(folder)
    if summary.get("analysis") != "consensus":
        return bool(summary)
    return not _own_images(folder) and not any(path.is_dir() for path in folder.iterdir())


def _own_images(folder: Path) -> list[Path]:
    written = _summary(folder).get("files", ())
    return [path for path in list_images(folder) if path.name not in written]


def _summary(folder: Path) -> dict[str, Any]:
    try:
        return read_summary(folder)
    except ShapeOddsError:
        return {}


def _matches(path: Path, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(path.name.casefold(), pattern.casefold()) for pattern in patterns)
