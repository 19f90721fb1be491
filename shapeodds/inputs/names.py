"""What a name or a terminology code says about which structure is meant, and names in messages."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TypeVar

from ..colors import Color
from .masks import Segmentation

T = TypeVar("T")
TISSUE = ("85756007", "T-D0050")
"""The code that Slicer gives every new segment, in SNOMED CT and in its older form."""


@lru_cache(maxsize=2**14)
def name_key(name: str) -> str:
    """Return a name without its case, and without differences in spaces and underscores."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def is_default(name: str) -> bool:
    """Tell whether a program chose this name, by the order in which segments were added."""
    return re.fullmatch(r"((new )?(segment|roi)[ \d-]*)?", name_key(name)) is not None


def is_label(name: str) -> bool:
    """Tell whether this name only stands for a value in a label map."""
    return re.fullmatch(r"label_\d+|color_[0-9a-f]{6}", name) is not None


def names_void(name: object) -> bool:
    """Tell whether a structure's name, or a key of a mapping, stands for the label 255."""
    return re.fullmatch(r"(.*: ?)?(label )?255", name_key(str(name))) is not None


def code_key(terminology: str | None) -> tuple[str, ...] | None:
    """Return the codes of type, region and their modifiers in a TerminologyEntry, or None if it names no structure."""
    parts = [*(terminology or "").split("~"), *[""] * 7]
    codes = [[*parts[index].split("^"), ""][:2] for index in (2, 3, 5, 6)]
    if not codes[0][1] or (codes[0][1] in TISSUE and not codes[2][1]):
        return None
    return tuple(f"{scheme}^{value}" for scheme, value in codes)


def color_name(color: Color) -> str:
    """Return what a class of a colour picture is called, such as color_ff0000."""
    return f"color_{bytes(round(255 * part) for part in color).hex()}"


def most_common(values: Iterable[T | None]) -> T | None:
    """Return the commonest of the values that are not None, and of several the first."""
    counts = Counter(value for value in values if value is not None)
    return max(counts, key=counts.__getitem__, default=None)


def commonest(names: Iterable[str]) -> str:
    """Return the spelling that most raters used, whatever their order."""
    counts = Counter(name.strip() for name in names)
    return min(counts, key=lambda name: (-counts[name], name.isupper(), name))


def numbered(names: Sequence[str]) -> list[str]:
    """Return names made unique: those that repeat become "name (1)", "name (2)" and so on."""
    counts, taken, unique = Counter(names), set(names), []
    for name in names:
        candidate, number = name, 0
        while counts[name] > 1 and candidate in taken:
            number += 1
            candidate = f"{name} ({number})"
        taken.add(candidate)
        unique.append(candidate)
    return unique


def unique_names(segmentations: Sequence[Segmentation]) -> list[str]:
    """Return a name for each segmentation. Namesakes are numbered by their source, not by their order."""
    order = sorted(range(len(segmentations)), key=lambda index: segmentations[index].source)
    names = dict(zip(order, numbered([segmentations[index].name for index in order]), strict=True))
    return [names[index] for index in range(len(segmentations))]


def quoted(names: Iterable[str], most: int = 12) -> str:
    """Return names as a list for a message."""
    listed = [f'"{name}"' for name in names]
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def listing(segments: Mapping[str, list[str]]) -> str:
    """Return each rater's names, for a message."""
    return "; ".join(f"{quoted(names) or 'nothing'} of {rater}" for rater, names in sorted(segments.items()))
