"""Observers who are ROIs of one structure set, such as GTV_ann and GTV_bo."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

from ...errors import ShapeOddsError
from ...inputs import Segment, Segmentation, dice, name_key, quoted

GAP = r"[\s_.-]+"
QUALIFIERS = re.compile(
    r"\d.*|z.?|l|r|lt|rt|left|right|both|total|all|sum|p|n|m|primary|nodes?|high|mid|int|low|boost|opt\w*|eval|prv\d*|"
    r"wall|ring|crop\w*|full|empty|inner|outer|sup|inf|ant|post|upper|lower|old|new|copy|ct|mri?|pet|i?[gcip]tv\w*|"
    r"cord|canal|bag|spc|space|small|large|loops?|head|neck|prox|dist|consensus|staple|majority|union|intersection"
)
"""Words by which names tell a side, a dose, a margin, a part or a fusion from another. Numbers mostly are doses or
lesions."""
MIN_DICE = 0.2
"""That two observers of one structure reach, and different structures with a word in common do not."""


def find_observers(segmentation: Segmentation) -> list[str]:
    """Return the last words, or else the first, in which the names of overlapping segments differ."""
    for pattern in (rf"(?P<structure>.+?){GAP}(?P<word>[^\s_.-]+)", rf"(?P<word>[^\s_.-]+){GAP}(?P<structure>.+)"):
        named = [(found, each) for each in segmentation.segments if (found := re.fullmatch(pattern, each.name.strip()))]
        named = [(found, each) for found, each in named if not QUALIFIERS.fullmatch(found["word"].casefold())]
        alike = [(one, other) for one, other in combinations(named, 2) if _structure(one[0]) == _structure(other[0])]
        shared = {_structure(one[0]) for one, other in alike if dice(one[1].mask, other[1].mask) >= MIN_DICE}
        # One who drew nothing, or something else, is still an observer of it.
        words = {found["word"].casefold(): found["word"] for found, _ in named if _structure(found) in shared}
        if len(words) > 1:
            return [words[key] for key in sorted(words)]
    return []


def _structure(found: re.Match[str]) -> str:
    return name_key(found["structure"])


def drawn_by(name: str, observers: Sequence[str]) -> tuple[str, str] | None:
    """Return the observer with whose name a segment's ends or starts, and the rest of it, which names the structure."""
    # The longest first, so that "van_dam" is not taken for "dam".
    for observer in sorted(observers, key=len, reverse=True):
        word = re.escape(observer)
        if found := re.fullmatch(rf"(?i)(.+?){GAP}{word}|{word}{GAP}(.+)", name.strip()):
            return observer, found[1] or found[2]
    return None


def split(segmentation: Segmentation, observers: Sequence[str]) -> list[Segmentation]:
    """Return a segmentation for each observer: the segments whose names end or start with that observer's."""
    own: dict[str, list[Segment]] = {observer: [] for observer in observers}
    others = []
    for segment in segmentation.segments:
        if found := drawn_by(segment.name, observers):
            own[found[0]].append(replace(segment, name=found[1], label=None))
        else:
            others.append(segment.name)
    if len(raters := [observer for observer in observers if own[observer]]) < 2:
        names = quoted(each.name for each in segmentation.segments)
        raise ShapeOddsError(f"{segmentation.source} has fewer than two of the observers {quoted(observers)}: {names}.")
    note = f"The observers {quoted(raters, len(raters))} were taken from the names in {segmentation.name}."
    notes = [*segmentation.notes, note + (f" Drawn by none of them, and left out: {quoted(others)}." if others else "")]
    return [
        replace(segmentation, name=name, segments=own[name], source=f"{segmentation.source}#{name}", notes=notes)
        for name in raters
    ]
