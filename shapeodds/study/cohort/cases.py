"""What one case owes to its cohort: which options apply, what its label values mean, and how its names are spelt."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ... import study
from ...errors import ShapeOddsError
from ...inputs import (
    TRUE,
    Grid,
    Mask,
    Segment,
    Segmentation,
    commonest,
    is_default,
    is_label,
    match,
    name_key,
    unique_names,
)
from ...progress import Progress
from ...result import Column, Result, Table
from ...tables import rows_of
from .tables import SCHEMA

Labels = dict[str, list[str]]
"""By rater who gave a label map without names, the values in it, such as "label_2"."""
NAMES = {"structure": "structure", "rater": "rater", "other": "rater", "reference": "rater"}
"""The columns that hold names, and what they name."""


def analyse_case(
    segmentations: Sequence[Segmentation], options: Mapping[str, Any], reference: Grid | None, progress: Progress
) -> Result:
    """Return the consensus of one case, given its options from `Options.by_case`."""
    labels = labels_of(segmentations)
    segmentations = _with_chosen(segmentations, options)
    result = study.consensus(
        segmentations, reference=reference, progress=progress, **_applicable(segmentations, options)
    )
    result.facts |= {
        "label_values": labels,
        "holds_255": any(each.name == "label_255" for own in segmentations for each in own.segments),
    }
    return result


def tables_only(result: Result) -> Result:
    """Return what a cohort needs of a case's result. It holds no voxels, so that memory stays flat over the cases."""
    facts = {
        key: value for key, value in result.facts.items() if key in ("measure", "unit", "label_values", "holds_255")
    }
    return replace(result, images=[], segmentations=[], surfaces=[], charts=[], arrays={}, facts=facts)


def labels_of(segmentations: Sequence[Segmentation]) -> Labels:
    """Return a case's label values. The several ways to store "true" count as one."""
    return {
        name: sorted(
            {
                "label_1" if each.label in TRUE and each.name.startswith("label") else each.name
                for each in rater.segments
                if each.label
            }
        )
        for name, rater in zip(unique_names(segmentations), segmentations, strict=True)
        if _is_plain(rater)
    }


def _is_plain(segmentation: Segmentation) -> bool:
    segments = segmentation.segments
    return bool(segments) and all(each.label == 0 or is_label(each.name) for each in segments)


def is_ambiguous(labels: Labels) -> bool:
    """Tell whether it takes the other cases to know what a case's values mean. A lone colour may be a class or not."""
    used = {tuple(values) for values in labels.values() if values}
    return len(used) > 1 or any(value.startswith("color_") for values in used for value in values)


def has_classes(cohort: Iterable[Labels]) -> bool:
    """Tell whether label values are classes: a rater uses several, or raters agree on one here and another there.

    Otherwise each value is one rater's way to mark the same thing.
    """
    cohort = list(cohort)
    drawn = [[values for values in labels.values() if values] for labels in cohort]
    agreed = {value for own in drawn if len(own) > 1 for value in set.intersection(*map(set, own))}
    return len(agreed) > 1 or any(len(values) > 1 for values in _vocabularies(cohort))


def cases_with_classes(cohort: Mapping[str, Labels]) -> list[str]:
    """Return the ambiguous cases in which a difference of values is a disagreement about the class.

    Where raters draw several things, and no rater ever uses all the disputed values, they may have numbered them
    differently. That is left to the case's own check.
    """
    vocabularies = _vocabularies(cohort.values())

    def disagree(labels: Labels) -> bool:
        used = [set(values) for values in labels.values() if values]
        disputed = set.union(*used) - set.intersection(*used)
        return max(map(len, used)) == 1 or any(disputed <= known for known in vocabularies)

    if not has_classes(cohort.values()):
        return []
    return [case for case, labels in cohort.items() if is_ambiguous(labels) and disagree(labels)]


def _vocabularies(cohort: Iterable[Labels]) -> list[set[str]]:
    used = defaultdict(set)
    for labels in cohort:
        for rater, values in labels.items():
            used[name_key(rater)].update(values)
    return list(used.values())


def _holds(segmentations: Sequence[Segmentation], **choice: Any) -> bool:
    try:
        match(segmentations, **choice)
    except ShapeOddsError:
        return False
    return True


def _with_chosen(segmentations: Sequence[Segmentation], options: Mapping[str, Any]) -> Sequence[Segmentation]:
    """Give label maps an empty segment for each chosen value that all of them lack, since they say it is absent."""
    chosen = {name_key(name) for name in options["structures"] or ()}
    if not chosen or not all(map(_is_plain, segmentations)):
        return segmentations
    mapped = {key: target for key, target in (options["mapping"] or {}).items() if name_key(target or "") in chosen}
    drawn = _applicable(segmentations, options)["mapping"]
    names = [*options["structures"], *mapped]
    values = {
        int(digits)
        for name in names
        if (digits := name_key(name).removeprefix("label ")).isdecimal() and int(digits)
        if not _holds(segmentations, structures=[mapped.get(name, name)], mapping=drawn)
    }
    blanks = [Segment(f"label_{value}", Mask.empty(), label=value) for value in sorted(values)]
    return [replace(each, segments=[*each.segments, *blanks]) for each in segmentations]


def _applicable(segmentations: Sequence[Segmentation], options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options without those entries of `mapping`, `structures` and `reference_rater` that a case lacks."""

    kept = dict(options)
    if mapping := options.get("mapping"):
        kept["mapping"] = {
            key: target for key, target in mapping.items() if _holds(segmentations, mapping={key: target})
        }
    if names := options.get("structures"):
        # A case with none of them keeps them all, and fails with the message that says what it does have.
        own = {"mapping": kept["mapping"], "classes": options["classes"]}
        kept["structures"] = [name for name in names if _holds(segmentations, structures=name, **own)] or names
    if rater := options.get("reference_rater"):
        kept["reference_rater"] = {name_key(name): name for name in unique_names(segmentations)}.get(name_key(rater))
    return kept


def unused_names(options: Mapping[str, Any], applied: Iterable[Mapping[str, Any]]) -> list[str]:
    """Return the names in `options` that are in no case's `applied` options, and so may be misspelt."""

    def names(settings: Mapping[str, Any]) -> list[str]:
        rater = settings.get("reference_rater")
        return [*(settings.get("mapping") or ()), *(settings.get("structures") or ()), *([rater] if rater else [])]

    used = {name_key(name) for settings in applied for name in names(settings)}
    return [name for name in names(options) if name_key(name) not in used]


def stack(results: Mapping[str, Result], classes: bool) -> dict[str, Table]:
    """Return the cases' tables by name, each with a leading `case` column. A column that a case lacks is undefined."""
    parts: dict[str, dict[str, Table]] = {}
    for case, result in results.items():
        for table in result.tables:
            parts.setdefault(table.name, {})[case] = table
    spellings = {} if classes else _sole_structure(results)
    return {name: _stacked(tables, spellings) for name, tables in parts.items()}


def same_structure(name: str, names: Sequence[str]) -> str:
    """Return which of one case's structures goes by `name`, where one side is the cohort's spelling.

    A cohort gives all its cases' structures one spelling, and the only structure of each case one name.
    """
    return next((each for each in names if name_key(each) == name_key(name)), names[0])


def _sole_structure(results: Mapping[str, Result]) -> dict[tuple[str, str], str]:
    """Where every case has one structure, names such as label_255 and Segment_1 do not make it several."""
    rows = [row for each in results.values() for row in rows_of(each.table("structures"), each.facts["measure"])]
    names = [row["structure"] for row in rows]
    real = [name for name in names if not (is_default(name) or is_label(name))]
    if len(names) > len(results) or len({name_key(name) for name in real}) > 1:
        return {}
    drawn = [row["structure"] for row in rows if row["mean_volume"]]
    return dict.fromkeys((("structure", name_key(name)) for name in names), commonest(real or drawn or names))


def _stacked(tables: dict[str, Table], spellings: dict[tuple[str, str], str]) -> Table:
    headings = {column.name: column for table in tables.values() for column in table.columns}
    cells: dict[str, list[Any]] = {name: [] for name in headings}
    cases = []
    for case, table in tables.items():
        own, length = {column.name: column.values for column in table.columns}, len(table.columns[0].values)
        cases += [case] * length
        for name, values in cells.items():
            values.extend(own.get(name, [math.nan] * length))
    for name in [name for name in cells if name in NAMES]:
        cells[name] = [spellings.setdefault((NAMES[name], name_key(text)), text) for text in cells[name]]
    columns = [replace(headings[name], values=values) for name, values in cells.items()]
    first = Column("case", cases, description=SCHEMA.columns["case"].description)
    return replace(next(iter(tables.values())), columns=[first, *columns])
