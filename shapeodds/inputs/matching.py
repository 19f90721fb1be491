"""Which segments of different raters are the same structure, judged by names and codes alone."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ..errors import ShapeOddsError
from .masks import Mask, Segment, Segmentation, union
from .names import (
    code_key,
    color_name,
    commonest,
    is_default,
    is_label,
    listing,
    name_key,
    names_void,
    numbered,
    quoted,
    unique_names,
)

NameMap = Mapping[str, str | None]
"""From "segment", "rater:segment", "rater:*" or "*" to the structure that it is, or to None to leave it out."""
TRUE = (1, 255, 65280, 65535)
"""The values that programs store for the foreground of a binary mask."""


@dataclass(frozen=True)
class Matching:
    """Which segments make each structure."""

    raters: list[str]
    """A unique name for each segmentation."""
    structures: dict[str, dict[str, list[int]]]
    """By structure and rater, the indices of its segments. There are none where a label map lacks the value."""
    unmatched: dict[str, list[str]]
    """By rater, the segments that no other rater has."""
    notes: list[str]


@dataclass(frozen=True)
class Entry:
    """What is known of a segment for matching it."""

    rater: str
    index: int | None
    """Among the rater's segments. None for a value that the rater's label map lacks."""
    name: str
    code: Hashable = None
    informative: bool = True
    """Whether the name is evidence of a match."""
    mapped: bool = False
    value: int | None = None
    """In a label map."""
    aliases: tuple[str, ...] = ()
    """What a user may call it, its own name first. A label goes by its value and its colour too."""


def match(
    segmentations: Sequence[Segmentation],
    *,
    structures: Sequence[str] | str | None = None,
    mapping: NameMap | None = None,
    classes: bool = False,
) -> Matching:
    """Match segments across raters, without looking at a voxel.

    Segments match by `mapping`, by name or label value, and by terminology code. Where no rater has more than one,
    default names and label values do not matter, unless the values are known to be `classes`. `structures` keeps only
    the ones that it names.
    """
    raters = unique_names(segmentations)
    entries = _apply_mapping(_entries(raters, segmentations), mapping or {})
    single = _single_structure(entries, classes)
    groups = [single] if single else _groups(entries)
    groups.sort(key=lambda group: (_position(group), _title(group)))
    if structures is not None:
        groups = _chosen(groups, [structures] if isinstance(structures, str) else structures)

    matched, unmatched = [], defaultdict(list)
    for group in groups:
        drawn = [entry for entry in group if entry.index is not None]
        judged = len({entry.rater for entry in group}) >= min(2, len(raters))
        if single or (drawn and (judged or structures is not None)):
            matched.append(group)
        else:
            for entry in drawn:
                unmatched[entry.rater].append(entry.name)
    if structures is not None:
        idle = set(raters) - {entry.rater for group in matched for entry in group}
        for entry in entries:
            if entry.rater in idle and entry.index is not None:
                unmatched[entry.rater].append(entry.name)
    titles = numbered([_title(group) for group in matched])
    found = {title: _indices(group, raters) for title, group in zip(titles, matched, strict=True)}
    notes = [note for title, group in zip(titles, matched, strict=True) for note in _notes(title, group, raters)]
    if unmatched:
        notes.append(f"Not matched, and so not used: {listing(unmatched)}. Map them to use them.")
    return Matching(raters, found, dict(unmatched), notes)


def _single_structure(entries: list[Entry], classes: bool) -> list[Entry] | None:
    """Return all entries as one structure if no rater has two, and no real names, codes or classes disagree."""
    drawn = [entry for entry in entries if entry.index is not None]
    named = [entry for entry in drawn if _is_named(entry) or entry.code]
    values = {"label_1" if e.value in TRUE else e.name for e in drawn if classes and is_label(e.name)}
    if len({entry.rater for entry in drawn}) < len(drawn) or len(_groups(named)) > 1 or len(values) > 1:
        return None
    binary = all(is_label(e.name) and not e.mapped and (e.value in TRUE or e.name.startswith("color_")) for e in drawn)
    if binary and values <= {"label_1"} and not any(entry.mapped for entry in entries):
        return [replace(entry, name="label_1", aliases=(*entry.aliases, "1")) for entry in entries]
    return entries


def _groups(entries: list[Entry]) -> list[list[Entry]]:
    by_name = _grouped(entries, lambda entry: name_key(entry.name) if entry.informative else entry)
    # A code that one rater gave to two segments, such as "mass", does not tell them apart.
    uses = Counter((entry.rater, entry.code) for entry in entries)
    ambiguous = {code for (_, code), count in uses.items() if count > 1} | {None}
    families: list[tuple[set[Hashable], list[list[Entry]]]] = []
    for group in by_name:
        codes, members = {entry.code for entry in group} - ambiguous, [group]
        for family in [family for family in families if family[0] & codes]:
            families.remove(family)
            codes, members = codes | family[0], members + family[1]
        families.append((codes, members))
    groups = []
    for _, members in families:
        raters = [rater for group in members for rater in {entry.rater for entry in group}]
        joined = [[entry for group in members for entry in group]]
        groups += joined if len(set(raters)) == len(raters) else members
    return groups


def _grouped(entries: list[Entry], key: Callable[[Entry], Hashable]) -> list[list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return list(groups.values())


def _chosen(groups: list[list[Entry]], names: Sequence[str]) -> list[list[Entry]]:
    chosen: list[list[Entry]] = []
    for name in names:
        found = [group for group in groups if any(name_key(str(name)) in _aliases(entry) for entry in group)]
        if not found:
            known = dict.fromkeys(_title(group) for group in groups)
            raise ShapeOddsError(f'There is no structure "{name}". There are {quoted(known) or "none"}.{_hint([name])}')
        # Asking for a default name says that it means the same to every rater.
        together = [entry for group in found for entry in group]
        if len({entry.rater for entry in together}) == len(together):
            found = [together]
        chosen += [group for group in found if group not in chosen]
    return chosen


def _hint(names: Iterable[str]) -> str:
    return " To take 255 for a structure, give ignore_value=0." if any(map(names_void, names)) else ""


def _is_named(entry: Entry) -> bool:
    return entry.informative and not is_label(entry.name)


def _position(group: list[Entry]) -> float:
    indices = [entry.index for entry in group if entry.index is not None]
    return sum(indices) / max(len(indices), 1)


def _title(group: list[Entry]) -> str:
    def rank(entry: Entry) -> tuple[bool, ...]:
        return entry.mapped, _is_named(entry), entry.index is not None

    best = max(map(rank, group))
    return commonest(entry.name for entry in group if rank(entry) == best) or "unnamed"


def _indices(group: list[Entry], raters: list[str]) -> dict[str, list[int]]:
    members = {entries[0].rater: entries for entries in _grouped(group, lambda entry: entry.rater)}
    return {
        rater: [entry.index for entry in members[rater] if entry.index is not None]
        for rater in raters
        if rater in members
    }


def _notes(title: str, group: list[Entry], raters: list[str]) -> list[str]:
    notes, indices = [], _indices(group, raters)
    renamed = {e.rater: [e.name] for e in group if e.index is not None and name_key(e.name) != name_key(title)}
    if renamed:
        notes.append(f'Taken to be "{title}": {listing(renamed)}.')
    for rater in sorted(rater for rater in indices if len(indices[rater]) > 1):
        parts = [entry.aliases[0] for entry in group if entry.rater == rater and entry.index is not None]
        notes.append(f'Merged into "{title}": {quoted(parts, 4)} of {rater}.')
    if absent := sorted(set(raters) - set(indices)):
        notes.append(f'"{title}" was left out by {", ".join(absent)}. Counted: {", ".join(sorted(indices))}.')
    if blank := sorted(rater for rater in indices if not indices[rater]):
        notes.append(f'"{title}" has no voxel in the label map of {", ".join(blank)}, which counts as drawn empty.')
    return notes


def _entries(raters: list[str], segmentations: Sequence[Segmentation]) -> list[Entry]:
    # A label map that has lost its names, as in an editor that drops them, takes those on which the others agree.
    spellings = defaultdict(list)
    for segmentation in segmentations:
        for value, name in segmentation.label_names.items():
            spellings[value].append(name)
    agreed = {value: commonest(names) for value, names in spellings.items() if len(set(map(name_key, names))) == 1}

    entries, label_maps = [], {}
    for rater, segmentation in zip(raters, segmentations, strict=True):
        segments, known = segmentation.segments, segmentation.label_names or agreed
        titles = [known.get(each.label or 0, each.name) if is_label(each.name) else each.name for each in segments]
        repeats = Counter(map(name_key, titles))
        for index, (title, name, segment) in enumerate(zip(titles, numbered(titles), segments, strict=True)):
            if segment.label != 0:
                informative = not is_default(title) and repeats[name_key(title)] == 1
                aliases = (name, *_label_aliases(segment))
                code = code_key(segment.terminology)
                entries.append(Entry(rater, index, name, code, informative, value=segment.label, aliases=aliases))
        if segments and all(segment.label is not None for segment in segments):
            label_maps[rater] = known

    # A label map says of every voxel what it is, so a value that it lacks was drawn empty.
    held = {(entry.rater, name_key(entry.name)) for entry in entries}
    wanted = {name_key(entry.name): entry for entry in sorted(entries, key=lambda entry: (entry.name, entry.rater))}
    if not any(entry.value or is_label(entry.name) for entry in entries):
        wanted["label 1"] = Entry("", None, "label_1", value=1)
    for rater, known in label_maps.items():
        values = {name_key(name): value for value, name in known.items()}
        for key, model in wanted.items():
            unnamed = is_label(model.name) and model.value not in known
            if (rater, key) not in held and (key in values or unnamed):
                own = values.get(key)
                aliases = (model.name, f"label_{own}") if own else (model.name, *model.aliases)
                entries.append(Entry(rater, None, model.name, value=own or model.value, aliases=aliases))
    return entries


def _label_aliases(segment: Segment) -> list[str]:
    if not segment.label:
        return []
    color = [color_name(segment.color)] if segment.color else []
    return color if segment.name.startswith("color_") else [f"label_{segment.label}", *color]


def _apply_mapping(entries: list[Entry], mapping: NameMap) -> list[Entry]:
    rules = {name_key(str(key)): target for key, target in mapping.items()}
    result, used, renumbered = [], set(), []
    for entry in entries:
        names = [*_aliases(entry), "*"]
        keys = [name_key(key) for name in names for key in (f"{entry.rater}:{name}", f"{entry.rater}: {name}", name)]
        keys = [key for key in keys if key in rules]
        used.update(keys)
        if not keys:
            result.append(entry)
        elif target := rules[keys[0]]:
            numbered_label = str(target).isdecimal() and (entry.value or is_label(entry.name))
            target = f"label_{target}" if numbered_label else str(target)
            result.append(replace(entry, name=target, code=None, informative=True, mapped=True))
            if is_label(target) and entry.index is not None and keys[0] not in names:
                renumbered.append(result[-1])
    # An ignore value has been left out already.
    if unused := [
        str(key) for key, to in mapping.items() if name_key(str(key)) not in used and (to or not names_void(key))
    ]:
        known = sorted({f"{entry.rater}:{entry.name}" for entry in entries if entry.index is not None})
        raise ShapeOddsError(
            f"The mapping names {quoted(unused)}, which no rater has. There are {quoted(known)}.{_hint(unused)}"
        )
    for entry in renumbered:
        if any(
            e.rater == entry.rater and e.index is not None and not e.mapped and entry.name in e.aliases for e in result
        ):
            raise ShapeOddsError(
                f"The mapping gives {entry.aliases[0]} of {entry.rater} the value of that rater's own {entry.name}. "
                f'Map "{entry.rater}:{entry.name}" too: to another value, or to "{entry.name}" to merge the two.'
            )
    return result


def _aliases(entry: Entry) -> list[str]:
    """Return the keys of all that a user may call a segment."""
    names = [entry.name] if entry.mapped else [entry.name, *entry.aliases]
    return [*map(name_key, names), *(name.removeprefix("label_") for name in names if is_label(name))]


def pick(
    segmentations: Sequence[Segmentation],
    structures: Sequence[str] | str | None = None,
    *,
    mapping: NameMap | None = None,
) -> list[Mask]:
    """Return one mask for each subject, on its own grid: the named structures merged, or by default all its segments.

    A subject that left a named structure out is an error. A label map that lacks the value gives an empty mask.
    """
    if structures is None:
        if not mapping:
            return [union([segment.mask for segment in subject.segments]) for subject in segmentations]
        structures = list(match(segmentations, mapping=mapping).structures)
    matching = match(segmentations, structures=structures, mapping=mapping)
    for structure, members in matching.structures.items():
        if absent := [name for name in matching.raters if name not in members]:
            raise ShapeOddsError(
                f'There is no "{structure}" in {quoted(absent)}. Leave those out, or map their segments to it.'
            )
    return [
        union([subject.segments[index].mask for members in matching.structures.values() for index in members[name]])
        for name, subject in zip(matching.raters, segmentations, strict=True)
    ]


def segments_as_raters(segmentation: Segmentation, names: Sequence[str] | None = None) -> list[Segmentation]:
    """Return each segment (or those in `names`) as a segmentation of its own, all of one structure."""
    segments = dict(zip(numbered([each.name for each in segmentation.segments]), segmentation.segments, strict=True))
    if missing := [name for name in names or [] if name not in segments]:
        raise ShapeOddsError(f"{segmentation.name} has no segment {quoted(missing)}. It has {quoted(segments)}.")
    chosen = {name: segment for name, segment in segments.items() if names is None or name in names}
    spellings = [segment.name for segment in chosen.values()]
    alike = len({name_key(name) for name in spellings}) == 1 and not is_default(spellings[0])
    structure = commonest(spellings) if alike else segmentation.name
    return [
        replace(
            segmentation,
            name=name,
            segments=[replace(segment, name=structure, label=None)],
            source=f"{segmentation.source or segmentation.name}#{name}",
        )
        for name, segment in chosen.items()
    ]
