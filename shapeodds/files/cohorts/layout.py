"""What the folders and files of a cohort stand for. A wrong guess fuses different scans or organs, so doubt is asked.

The evidence is that masks of one thing overlap: the level along which they are alike is that of the raters.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, islice, pairwise
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from ...errors import ShapeOddsError
from ...inputs import Segmentation, covering_box, in_common_units, name_key, resample_mask, shared, union
from . import BY_RATER, BY_STRUCTURE, FLAT

RATER_NAME = re.compile(r"(rater|reader|observer|annotator|annotation|expert|radiologist)[ -]?(\d+|[a-z])|dr[. ].+")
CASE_NAME = re.compile(r"(case|patient|pat|pt|subject|subj|sub|image|img|scan)[ -]?\d+")
SAMPLE_SIZE = 3
"""How many folders are read for evidence, and how many subfolders and file names in each."""
MIN_SAME_DICE, MAX_DIFFERENT_DICE = 0.4, 0.2
"""The Dice that masks of one structure reach, and that under which masks are of different things. Set by hand."""
CLEARLY, SLIGHTLY = 0.25, 0.03
"""Leads in Dice of namesakes in different folders over the files of one folder. On the public neuron and tissue masks,
whose folders are raters, the lead is above the first. On nodules, kidneys and cells it is far below 0."""


class MaskFile(NamedTuple):
    path: Path
    names: tuple[str, ...]
    """Of its folder, its subfolder if it is in one, and itself, each less the names of those before it."""


Overlaps = dict[tuple[MaskFile, MaskFile], float]
Read = Callable[[Path], Segmentation | None]


def infer_layout(files: Sequence[MaskFile], read: Read) -> str:
    """Return the layout of files that all lie equally deep, or ask for it."""
    levels = list(zip(*(each.names for each in files), strict=True))
    raters, cases = ([n for n, names in enumerate(levels) if _all(kind, names)] for kind in (RATER_NAME, CASE_NAME))
    folders = sorted(_grouped(files, lambda each: each.names[0]), key=len, reverse=True)[: 3 * SAMPLE_SIZE]
    choose = _comparable_files if len(levels) == 3 else lambda own: own[: 4 * SAMPLE_SIZE]
    samples: Iterator[Overlaps] = islice(
        filter(None, (_overlaps(combinations(choose(own), 2), read) for own in folders)), SAMPLE_SIZE
    )

    by_name = 0 in raters or (len(levels) == 2 and cases == [1])
    if by_name or not (0 in cases or raters):
        found = list(samples)
        if _folders_are_raters(files, found, by_name, read):
            return "rater/case" if len(levels) == 2 else _below_raters(files, cases)
        samples = iter(found)
    if len(levels) == 2:
        _check_flat(files[0], samples)
        return FLAT
    layout = _below_cases(files[0], [_best_matches(each) for each in samples], raters)
    if cases and 0 not in cases:
        other = "structure/rater/case" if layout == BY_RATER else "structure/case/rater"
        raise ShapeOddsError(
            f'In {files[0].path}, is "{files[0].names[0]}" the case? Give the layout: {layout} if so, or else {other}.'
        )
    return layout


def _folders_are_raters(files: Sequence[MaskFile], samples: list[Overlaps], by_name: bool, read: Read) -> bool:
    namesakes = sorted(_grouped(without_rater_words(files), lambda each: each.names[1:]), key=len, reverse=True)
    pairs = (pair for own in namesakes[: 2 * SAMPLE_SIZE] for pair in islice(pairwise(own), 2))
    # A copy of a file is no second opinion.
    between = [overlap for overlap in _overlaps(pairs, read).values() if overlap < 1]
    if len(files[0].names) == 2:
        within = fmean([fmean(each.values()) for each in samples] or [0])
    else:
        within = fmean([max(_best_matches(each)) for each in samples] or [0])
    across = fmean(between or [0])
    numbered = any(
        all(re.search(r"\d", each.names[level]) for each in files) for level in range(1, len(files[0].names))
    )
    if by_name and (across - within > -SLIGHTLY or not between) and len(namesakes[0]) > 1:
        return True
    if not by_name and across >= MIN_SAME_DICE and across - within >= CLEARLY and numbered:
        return True
    if not by_name and (across - within <= SLIGHTLY or across < MAX_DIFFERENT_DICE):
        return False
    layouts = (
        (FLAT, "rater/case")
        if len(files[0].names) == 2
        else (f"{BY_RATER} or {BY_STRUCTURE}", "rater/case/structure or rater/structure/case")
    )
    raise ShapeOddsError(
        f'In {files[0].path}, is "{files[0].names[0]}" the case or the rater? Masks have a Dice of {within:.2f} '
        f"within a folder and {across:.2f} between namesakes in different folders, and the names do not settle it. "
        f"Give the layout: {layouts[0]} for the first, {layouts[1]} for the second."
    )


def _below_raters(files: Sequence[MaskFile], cases: list[int]) -> str:
    """Cases have numbers, and structures mostly do not."""
    numbered = [level for level in (1, 2) if all(re.search(r"\d", each.names[level]) for each in files)]
    layouts = {1: "rater/case/structure", 2: "rater/structure/case"}
    if len(cases or numbered) == 1 and 0 not in cases:
        return layouts[(cases or numbered)[0]]
    path, (_, folder, file) = files[0]
    raise ShapeOddsError(
        f'In {path}, is the case "{folder}" or "{file}"? Give the layout: {layouts[1]} for the first, {layouts[2]} for '
        "the second."
    )


def _below_cases(example: MaskFile, matches: list[tuple[float, float]], raters: list[int]) -> str:
    verdicts = {BY_RATER if raters == [1] else BY_STRUCTURE} if len(raters) == 1 else set()
    for within, across in matches:
        if within >= max(MIN_SAME_DICE, 2 * across):
            verdicts.add(BY_STRUCTURE)
        if across >= max(MIN_SAME_DICE, 2 * within):
            verdicts.add(BY_RATER)
    if len(verdicts) == 1:
        return verdicts.pop()
    evidence = "No two masks of a case could be read and compared"
    if matches:
        within, across = map(fmean, zip(*matches, strict=True))
        evidence = f"Masks have a Dice of {within:.2f} within a subfolder and {across:.2f} between subfolders"
    raise ShapeOddsError(
        f'In {example.path}, is the rater "{example.names[1]}" or "{example.names[2]}"? {evidence}, and the names do '
        f"not settle it. Give the layout: {BY_RATER} for the first, {BY_STRUCTURE} for the second."
    )


def _check_flat(example: MaskFile, samples: Iterator[Overlaps]) -> None:
    """Refuse to take each file for a rater where the files of every sampled case look like structures."""
    if (first := next(samples, None)) and _form_groups(first) and all(map(_form_groups, samples)):
        raise ShapeOddsError(
            f"Files such as {example.path} would each be one rater of a case, but the masks of each case fall into "
            "groups that barely overlap, as different structures or scans do. List the files in a CSV manifest or, if "
            f"they are raters, give the layout {FLAT}."
        )


def _form_groups(overlaps: Overlaps) -> bool:
    """Tell whether no two masks are alike, or two pairs are that have nothing to do with each other."""
    near = {frozenset(pair) for pair, overlap in overlaps.items() if overlap >= MAX_DIFFERENT_DICE}
    alike = [pair for pair, overlap in overlaps.items() if overlap >= MIN_SAME_DICE]
    return not near or any(
        not any(a == b or frozenset([a, b]) in near for a in first for b in second)
        for first, second in combinations(alike, 2)
    )


def without_rater_words(files: Sequence[MaskFile]) -> list[MaskFile]:
    """Return the files of raters' folders, less the words that mark the rater: 01_manual1 and 01_manual2 are both 01.

    Those are the words that all of one folder's files have, and that not all folders' have.
    """
    words = {each: re.split(r"([\s_.-]+)", each.names[-1]) for each in files}
    common = {
        own[0].names[0]: set.intersection(*(set(words[each][::2]) for each in own))
        for own in _grouped(files, lambda each: each.names[0])
        if len({each.names[-1] for each in own}) > 1
    }
    names = Counter(name for _, name in {(each.names[0], name_key(each.names[-1])) for each in files})
    if len(common) < 2 or max(names.values()) > 1:
        return list(files)
    anywhere, everywhere = set.union(*common.values()), set.intersection(*common.values())

    def shortened(each: MaskFile) -> MaskFile:
        marks = common.get(each.names[0], anywhere) - everywhere
        pieces = zip(words[each][::2], [*words[each][1::2], ""], strict=True)
        name = "".join(word + gap for word, gap in pieces if word not in marks)
        return MaskFile(each.path, (*each.names[:-1], name.rstrip("_-. ") or each.names[-1]))

    return [shortened(each) for each in files]


def _all(pattern: re.Pattern, names: Iterable[str]) -> bool:
    return all(pattern.fullmatch(name_key(name)) for name in set(names))


def _grouped(files: Iterable[MaskFile], key: Callable[[MaskFile], object]) -> list[list[MaskFile]]:
    groups = defaultdict(list)
    for each in files:
        groups[name_key(str(key(each)))].append(each)
    return list(groups.values())


def _comparable_files(files: list[MaskFile]) -> list[MaskFile]:
    """Return a few files of a few subfolders, preferring names that those subfolders share."""
    folders = sorted(_grouped(files, lambda each: each.names[1]), key=len, reverse=True)[:SAMPLE_SIZE]
    uses = Counter(name_key(each.names[2]) for own in folders for each in own)

    def preference(each: MaskFile) -> tuple[int, str]:
        return -uses[name_key(each.names[2])], name_key(each.names[2])

    return [each for own in folders for each in sorted(own, key=preference)[:SAMPLE_SIZE]]


def _best_matches(overlaps: Overlaps) -> tuple[float, float]:
    """Return how well a mask overlaps its best match in its own subfolder, and in another, on average."""
    within, across = dict[MaskFile, float](), dict[MaskFile, float]()
    for pair, overlap in overlaps.items():
        best = within if pair[0].names[1] == pair[1].names[1] else across
        best.update({each: max(overlap, best.get(each, 0)) for each in pair})
    return fmean(within.values() or [0]), fmean(across.values() or [0])


def _overlaps(pairs: Iterable[tuple[MaskFile, MaskFile]], read: Read) -> Overlaps:
    found = {pair: (read(pair[0].path), read(pair[1].path)) for pair in pairs}
    return {pair: _dice(a, b) for pair, (a, b) in found.items() if a and b and a.drawn.size and b.drawn.size}


def _dice(first: Segmentation, second: Segmentation) -> float:
    """Return the Dice of all that two files hold. If each has a class for every voxel, the classes must agree too."""
    raters = in_common_units({"first": first, "second": second}, None)[0]
    fine, coarse = sorted(raters.values(), key=lambda each: each.grid.voxel_volume)
    other_size = not (fine.has_geometry or coarse.has_geometry) and fine.grid.shape != coarse.grid.shape
    if other_size or not (covering_box(fine.grid, coarse.grid, fine.drawn) & coarse.drawn).size:
        return 0.0
    by_class = any(len(each.segments) > 1 and each.is_tight and each.scan == each.grid.box for each in (fine, coarse))
    own, theirs = (
        {s.name: s.mask for s in each.segments} if by_class else {"": union([s.mask for s in each.segments])}
        for each in (fine, coarse)
    )
    own = {name: resample_mask(mask, fine.grid, coarse.grid) for name, mask in own.items()}
    common = sum(shared(mask, theirs[name]) for name, mask in own.items() if name in theirs)
    return 2 * common / sum(mask.count for mask in (*own.values(), *theirs.values()))
