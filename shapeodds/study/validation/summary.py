"""A validation over all cases: the verdicts, the means with their intervals, and the cases to review."""

import math
from collections.abc import Mapping
from itertools import combinations

from ...errors import ShapeOddsError
from ...inputs import quoted
from ...result import Chart, Result, Series
from ...tables import Row, grouped, in_unit, means, rows_of
from .. import predictions
from ..cohort.report import nothing_finished
from ..cohort.statistics import GREY, describe, detections
from ..cohort.tables import SHARES, metric_row
from . import Options, report
from .case import ABSENT, DRAWN
from .tables import PAIRWISE, SCHEMA
from .verdict import judge

WORST = 10
"""How many cases of each model are listed for review."""


def summarise(outcomes: Mapping[str, Result | str], cohort: Result, options: Options) -> Result:
    """Return a validation's result, given each case's from `validate_case`, or why it has none."""
    results = {case: outcome for case, outcome in outcomes.items() if isinstance(outcome, Result)}
    failures = {case: outcome for case, outcome in outcomes.items() if isinstance(outcome, str)}
    if not results:
        raise ShapeOddsError(nothing_finished(failures))
    measure = cohort.facts["measure"]

    def stacked(name: str) -> list[Row]:
        return [{"case": case} | row for case, each in results.items() for row in rows_of(each.table(name), measure)]

    maps = {model for result in results.values() for model in result.facts["maps"]}
    no_map = {"brier": math.nan, "calibration_error": math.nan}
    rows = [row if row["model"] in maps else row | no_map for row in stacked("comparisons")]
    by_model, bins = grouped(rows, "model"), grouped(stacked("reliability"), "model")
    for model, own in by_model.items():
        _check_usable(model, own, results)

    found: dict[str, list[Row]] = {name: [] for name in ("validation", "validation-means", "reliability")}
    for model, own in by_model.items():
        own_bins = grouped(bins.get(model, []) if model in maps else [], "structure")
        for structure, cases in grouped(own, "structure").items():
            pooled, key = predictions.pooled(own_bins.get(structure, [])), {"model": model, "structure": structure}
            counted = judged(cases)
            counts: Row = {"absent_cases": sum(row["status"] == ABSENT for row in cases)}
            counts["calibration_error"] = predictions.calibration_error(pooled)
            found["validation"].append(key | _verdict_row(counted, options.margin) | counts)
            found["validation-means"] += [key | row for row in _mean_rows(counted, measure, cohort.facts.get("unit"))]
            found["reliability"] += pooled
    found |= {
        "model-comparison": _between_models(by_model),
        "worst-cases": [row for own in by_model.values() for row in _worst(own)],
        "validation-cases": rows,
        "cases": [
            {"case": case, "status": "failed" if case in failures else "done", "message": failures.get(case, "")}
            for case in [*failures, *results]
        ],
        "notes": [
            {"case": case, "note": note} for case, result in results.items() for note in report.case_notes(result)
        ],
    }
    settings = {name: value for name, value in options.settings().items() if name != "jobs"}
    if options.surface_tolerance is None:
        settings["surface_tolerance"] = cohort.settings["surface_tolerance"]
    facts = {
        "cases": len(results),
        "failed": failures,
        "unusable": {case: each.facts["unusable"] for case, each in results.items() if each.facts["unusable"]},
        "measure": measure,
        "models": list(by_model),
        "margin": options.margin,
    }
    result = Result(
        "validate",
        report.conclusion(found, facts),
        tables=[SCHEMA.table(name, own, measure) for name, own in found.items() if own],
        charts=[
            *_scatter_plots(rows, options.margin),
            *predictions.reliability_diagrams(found["reliability"], "model"),
        ],
        notes=report.notes(found, results, facts, cohort),
        inputs={f"{case}/{model}": path for case, each in results.items() for model, path in each.inputs.items()},
        settings=settings,
        facts=facts,
    )
    return in_unit(result, cohort.facts.get("unit", "mm"))


def _check_usable(model: str, rows: list[Row], results: Mapping[str, Result]) -> None:
    """Refuse a model whose files are at fault, and not its outlines. Calling that inferior would be wrong."""
    causes = [cause for result in results.values() if (cause := result.facts["unusable"].get(model))]
    given = sum(model in each.inputs or model in each.facts["unusable"] for each in results.values())
    if len(causes) > given / 2:
        raise ShapeOddsError(f"{len(causes)} of the {given} predictions of {model} cannot be used. {causes[0]}")
    unmatched = dict.fromkeys(name for result in results.values() for name in result.facts["unmatched"][model])
    if unmatched and not any(row["status"] == DRAWN for row in rows):
        raise ShapeOddsError(
            f"{model} has none of the cohort's structures, which are {quoted(grouped(rows, 'structure'))}. It has "
            f'{quoted(unmatched)}. Give them the same names, or map its segments to them ("*" maps them all to one).'
        )


def judged(cases: list[Row]) -> list[Row]:
    """Return the cases in which somebody drew, and if any of those has a pair of raters, only such ones."""
    drawn = [row for row in cases if row["status"] != ABSENT]
    return [row for row in drawn if row["raters"] > 1] or drawn


def _verdict_row(cases: list[Row], margin: float) -> Row:
    figures = means(cases, f"{PAIRWISE} volume_bias raters_dice difference brier")
    return {
        **figures,
        **detections(cases),
        **judge((row["difference"] for row in cases), figures["raters_dice"], margin),
        "margin": margin,
        "cases": len(cases),
        "misses": sum(row["status"] != DRAWN for row in cases),
        "undefined_distances": sum(math.isnan(row["hd95"]) for row in cases),
    }


def _mean_rows(cases: list[Row], measure: str, unit: str | None) -> list[Row]:
    rows = []
    for key in [*PAIRWISE.split(), "volume_bias", "brier"]:
        row = metric_row(key, [case[key] for case in cases], measure, unit or "mm")
        theirs = [case.get(f"raters_{key}", math.nan) for case in cases]
        row |= {f"raters_{name}": value for name, value in metric_row(key, theirs, measure, "").items()}
        differences = (case[key] - value for case, value in zip(cases, theirs, strict=True))
        paired = describe(differences, 1 if key in SHARES else math.inf)
        row |= {"difference": paired["mean"], "difference_sd": paired["sd"]}
        row |= {"difference_low": paired["ci_low"], "difference_high": paired["ci_high"]}
        rows += [row] if row["cases"] else []
    return rows


def _between_models(by_model: dict[str, list[Row]]) -> list[Row]:
    """Return each pair of models' difference in Dice. One that rightly drew nothing where the other drew scores 1."""

    def dice(row: Row) -> float:
        return 1.0 if row["status"] == ABSENT else row["dice"]

    found = []
    for (model, own), (other, theirs) in combinations(by_model.items(), 2):
        for (structure, first), second in zip(
            grouped(own, "structure").items(), grouped(theirs, "structure").values(), strict=True
        ):
            pairs = [pair for pair in zip(first, second, strict=True) if {row["status"] for row in pair} != {ABSENT}]
            row = describe((dice(one) - dice(two) for one, two in pairs), 1)
            found.append(row | {"model": model, "other": other, "structure": structure, "difference": row["mean"]})
    return found


def _worst(rows: list[Row]) -> list[Row]:
    behind = sorted((row for row in rows if row["difference"] < 0), key=lambda row: row["difference"])
    return [row | {"rank": rank} for rank, row in enumerate(behind[:WORST], 1)]


def _scatter_plots(rows: list[Row], margin: float) -> list[Chart]:
    charts = []
    for structure, own in grouped([row for row in rows if not math.isnan(row["difference"])], "structure").items():
        series = [
            Series(model, [row["raters_dice"] for row in cases], [row["dice"] for row in cases], "points")
            for model, cases in grouped(own, "model").items()
        ]
        span = [max(min(row["raters_dice"] for row in own) - margin, margin), 1.0]
        series += [
            Series("As the raters", span, span, "line", GREY),
            Series("Margin", span, [end - margin for end in span], "dashed", GREY),
        ]
        labels = "Raters' Dice with each other", "Model's Dice with the raters"
        charts.append(Chart(f"dice-{structure}", f"Dice of {structure} in each case", *labels, series))
    return charts
