"""A cohort's result: its cases' tables stacked, and the statistics over them."""

import math
import re
from collections import Counter
from collections.abc import Mapping

from ...errors import ShapeOddsError
from ...inputs import ignore_note, is_label, name_key
from ...result import Result
from ...tables import Row, grouped, in_unit, means, rows_of
from . import Options, report, statistics, variability
from .cases import has_classes, stack, unused_names
from .tables import AGREEMENT, ALL, OUTLINES, SCHEMA, case_means, metric_row

OF_STRUCTURE = f"mean_volume {AGREEMENT} {OUTLINES}"
OF_RATER = f"pairwise_dice {OUTLINES} volume_bias"
"""The figures that are averaged within each case, and then over the cases."""


def summarise(outcomes: Mapping[str, Result | str], options: Options) -> Result:
    """Return the cases' tables stacked, and the statistics that only a cohort can give.

    `outcomes` holds each case's result, or why it has none. Raters' names stand for people unless none recurs. Names
    that differ only by a number could be either, so they get the ICC that holds both ways.
    """
    results, failures, unit = _finished(outcomes)
    classes = options.classes or has_classes(each.facts.get("label_values", {}) for each in results.values())
    stacked = stack(results, classes)
    measures = Counter(result.facts["measure"] for result in results.values())
    measure = measures.most_common(1)[0][0]
    structures, agreement, comparisons, pairs, methods = (
        rows_of(stacked.get(name), measure) for name in ("structures", "agreement", "raters", "pairs", "methods")
    )
    fused = [row for row in structures if row["fused"]]
    absent = _absent(results, fused)
    anonymous = _anonymity(comparisons) if options.anonymous is None else options.anonymous
    drawn = [row for row in comparisons if row["case"] not in absent.get(row["structure"], ())]
    by_case = _by_case([row for row in fused if row.get("mean_volume") != 0], agreement, drawn)

    found: dict[str, list[Row]] = {
        "cases": _cases(results, failures, fused),
        "cohort-structures": _by_structure(by_case, drawn, absent),
        "cohort-icc": [],
        "cohort-bland-altman": [],
        "cohort-raters": [] if anonymous else _by_rater(drawn, pairs),
        "cohort-pairs": [] if anonymous else _by_pair(pairs),
        "cohort-methods": _by_method(methods),
        "cohort-means": _mean_rows(by_case, [] if anonymous else drawn, measure, unit),
        "cohort-cases": by_case,
        **variability.summaries(stacked, measure, unit, anonymous=bool(anonymous)),
        "notes": [{"case": case, "note": note} for case, result in results.items() for note in result.notes],
    }
    charts, spelt = [], {name_key(row["rater"]): row["rater"] for row in comparisons}
    for name, sizes in grouped(
        [row for row in drawn if not math.isnan(row.get("volume", math.nan))], "structure"
    ).items():
        zeros = [
            {"case": case, "structure": name, "rater": spelt.get(name_key(rater), rater), "volume": 0.0}
            for case, raters in absent[name].items()
            if results[case].facts["measure"] == measure
            for rater in raters
        ]
        found["cohort-icc"] += statistics.icc_rows(sizes + zeros, anonymous=anonymous)
        points = statistics.differences(sizes)
        if len(grouped(points, "case")) > 1:
            groups = [(ALL, points), *([] if anonymous else sorted(grouped(points, "rater").items()))]
            found["cohort-bland-altman"] += [statistics.limits_of_agreement(own, rater) for rater, own in groups]
            charts.append(statistics.bland_altman_plot(points, measure, anonymous=anonymous))

    facts = {
        "cases": len(results),
        "failed": failures,
        "measure": measure,
        "raters": {True: "anonymous", False: "named", None: "numbered"}[anonymous],
        "outlying": [row["rater"] for row in found["cohort-raters"] if row["outlying"]],
        "classes": classes,
        "absent": {case: names for case in results if (names := [name for name in absent if case in absent[name]])},
    }
    settings = {name: value for name, value in options.settings().items() if name != "jobs"}
    unused = unused_names(settings, [result.settings for result in results.values()])
    summary = Result(
        "cohort",
        report.conclusion(found, facts),
        tables=[SCHEMA.table(name, own, measure) for name, own in found.items() if own] + list(stacked.values()),
        charts=charts,
        notes=report.notes(found, facts, measures, unused),
        inputs={f"{case}/{name}": path for case, result in results.items() for name, path in result.inputs.items()},
        settings=settings,
        facts=facts,
    )
    return in_unit(summary, unit)


def _finished(outcomes: Mapping[str, Result | str]) -> tuple[dict[str, Result], dict[str, str], str]:
    """Return the results that can be pooled, why each other case is left out, and the unit of their lengths."""
    results = {case: outcome for case, outcome in outcomes.items() if isinstance(outcome, Result)}
    failures = {case: outcome for case, outcome in outcomes.items() if isinstance(outcome, str)}
    if not results:
        raise ShapeOddsError(report.nothing_finished(failures))
    for case, result in results.items():
        if "objects" not in [table.name for table in result.tables]:
            raise ShapeOddsError(f"ShapeOdds 0.1.0 analysed {case}, and kept too little for a report. Run it again.")
    [(unit, _)] = Counter(result.facts["unit"] for result in results.values()).most_common(1)
    for case in [case for case, result in results.items() if result.facts["unit"] != unit]:
        failures[case] = (
            f"Its lengths are not in {unit}, as most cases' are. Give pixel_size, or calibrate all pictures."
        )
        del results[case]
    # By itself, a case of nothing but background and voxels to ignore looks like 0/255 masks.
    void = [case for case, result in results.items() if ignore_note() in result.notes]
    for case, result in list(results.items()) if void else ():
        if result.facts.get("holds_255") and result.settings.get("ignore_value") is None:
            failures[case] = (
                f"The value 255 looks like a structure here, but marks voxels to ignore in {void[0]}. Give "
                "ignore_value: 255 to ignore it in every case, or 0 in none."
            )
            del results[case]
    return results, failures, unit


def _absent(results: Mapping[str, Result], fused: list[Row]) -> dict[str, dict[str, list[str]]]:
    """Return each of the cohort's structures, the cases whose raters all agree that it is absent, and those raters.

    They may have left it empty. Or they gave label maps, which say of every voxel what it is, without its value.
    """
    labels = {case: each.facts.get("label_values", {}) for case, each in results.items()}
    complete = [case for case in results if len(labels[case]) == len(results[case].inputs)]
    blank = {case for case in complete if not any(labels[case].values())}
    # Blank label maps name no structure, though their case has to call it something.
    named = [row for row in fused if not (row["case"] in blank and is_label(row["structure"]))] or fused
    held, absent = grouped(fused, "structure"), {}
    names = list(grouped(named, "structure"))
    for name in sorted(names, key=lambda name: (len(name), name)) if all(map(is_label, names)) else names:
        own = {row["case"]: row for row in held[name]}
        empty = {case: row for case, row in own.items() if row.get("mean_volume") == 0}
        absent[name] = {
            case: [rater for rater in results[case].inputs if f", {rater}, " in f", {row['empty']}, "]
            for case, row in empty.items()
        }
        lacking = blank if own.keys().isdisjoint(complete) else set(complete)
        # A structure that failed in a case is there, but not among the fused.
        absent[name] |= {
            case: list(results[case].inputs)
            for case in results
            if case in lacking and case not in own and name not in results[case].table("structures")["structure"]
        }
    return absent


def _anonymity(comparisons: list[Row]) -> bool | None:
    """Return whether the names show the raters to be anonymous, or None if they are only numbered."""
    by_rater = grouped(comparisons, "rater")
    recurring = [name for name, own in by_rater.items() if len(grouped(own, "case")) > 1]
    if not recurring and len(grouped(comparisons, "case")) > 1:
        return True
    return None if len({re.sub(r"[\d\W_]", "", name.casefold()) for name in recurring or by_rater}) == 1 else False


def _cases(results: Mapping[str, Result], failures: Mapping[str, str], fused: list[Row]) -> list[Row]:
    by_case = grouped(fused, "case")
    done = [
        {
            "case": case,
            "status": "done",
            "raters": max((row["raters"] for row in by_case.get(case, [])), default=0),
            "fused_structures": len(by_case.get(case, [])),
            "message": "",
        }
        for case in results
    ]
    return [{"case": case, "status": "failed", "message": message} for case, message in failures.items()] + done


def _by_case(fused: list[Row], agreement: list[Row], comparisons: list[Row]) -> list[Row]:
    """Return the figures of each structure in each case in which somebody drew it."""
    agreed = {(row["case"], row["structure"]): row for row in agreement}
    compared = grouped([row | {"key": (row["case"], row["structure"])} for row in comparisons], "key")
    found = []
    for row in fused:
        key = row["case"], row["structure"]
        own = compared.get(key, [])
        figures = agreed.get(key, {}) | row | means(own, OUTLINES) | statistics.detections(own)
        found.append(dict.fromkeys(OF_STRUCTURE.split(), math.nan) | figures)
    return found


def _by_structure(by_case: list[Row], comparisons: list[Row], absent: Mapping[str, Mapping[str, object]]) -> list[Row]:
    drawn, compared = grouped(by_case, "structure"), grouped(comparisons, "structure")
    return [
        {
            "structure": name,
            "cases": len(rows := drawn.get(name, [])),
            "absent_cases": len(cases),
            "disputed_cases": sum(bool(row["empty"]) for row in rows),
            **means(rows, OF_STRUCTURE),
            **_counts(compared.get(name, [])),
        }
        for name, cases in absent.items()
    ]


def _by_rater(comparisons: list[Row], pairs: list[Row]) -> list[Row]:
    tested, untested = statistics.outlier_test(pairs), {"ranked_cases": 0, "outlying": False}
    return [
        {
            "rater": name,
            "cases": len(by_case := _case_means(rows)),
            **tested.get(name, untested),
            **means(by_case, OF_RATER),
            **_counts(rows),
        }
        for name, rows in sorted(grouped(comparisons, "rater").items())
    ]


def _case_means(comparisons: list[Row]) -> list[Row]:
    return [means(rows, OF_RATER) for rows in grouped(comparisons, "case").values()]


def _counts(comparisons: list[Row]) -> Row:
    """Two empty masks have no outlines to compare. Against one empty mask, only the distances are undefined."""
    outlines = [row for row in comparisons if not math.isnan(row["dice"])]
    undefined = sum(math.isnan(row["hd95"]) for row in outlines)
    return {"comparisons": len(outlines), "undefined_distances": undefined} | statistics.detections(comparisons)


def _mean_rows(by_case: list[Row], comparisons: list[Row], measure: str, unit: str) -> list[Row]:
    groups = [(name, ALL, rows, OF_STRUCTURE) for name, rows in grouped(by_case, "structure").items()]
    groups += [(ALL, name, _case_means(rows), OF_RATER) for name, rows in sorted(grouped(comparisons, "rater").items())]
    found = [
        {"structure": structure, "rater": rater} | metric_row(key, [row[key] for row in rows], measure, unit)
        for structure, rater, rows, keys in groups
        for key in keys.split()
    ]
    return [row for row in found if row["cases"]]


def _by_pair(pairs: list[Row]) -> list[Row]:
    defined = [
        {**row, "pair": tuple(sorted([row["rater"], row["other"]]))} for row in pairs if not math.isnan(row["dice"])
    ]
    return [
        {"rater": rater, "other": other, "comparisons": len(rows), "dice": spread["mean"]} | spread
        for (rater, other), rows in sorted(grouped(defined, "pair").items())
        for spread in [metric_row("dice", case_means(rows, "dice"), "volume", "mm")]
    ]


def _by_method(scores: list[Row]) -> list[Row]:
    trials = grouped([{**row, "trial": (row["case"], row["structure"])} for row in scores], "trial").values()
    wins = Counter(row["method"] for rows in trials for row in rows if row["nll"] == min(r["nll"] for r in rows))
    return [
        {"method": name, "comparisons": len(rows), **means(rows, "relative_nll brier dice"), "best": wins[name]}
        for name, rows in grouped(scores, "method").items()
    ]
