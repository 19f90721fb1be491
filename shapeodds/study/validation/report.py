"""A validation in words: its conclusion, its notes, and the methods paragraph of a paper."""

import math
from collections.abc import Mapping
from typing import Any

from ...inputs import quoted
from ...result import Result
from ...tables import Row, grouped, rows_of
from ...version import __version__
from ..cohort.report import MAX_NAMED, Tables, listed, shared_notes
from ..predictions import BINS, MIN_PROBABILITY, THRESHOLD
from ..report import counted
from .case import ABSENT, DRAWN, MISSING

MEANINGS = {
    "non-inferior": "it agrees with the raters as well as they do with each other, within the margin",
    "inferior": "it agrees with the raters less than they do with each other, by more than the margin",
    "inconclusive": "these cases do not show whether the model is within the margin",
}
SOURCES = (
    'Obuchowski et al., "Testing for interchangeability of imaging tests", Academic Radiology 21:1483, 2014; '
    "Hu et al., Journal of Medical Imaging 12:055003, 2025"
)


def conclusion(found: Tables, facts: Mapping[str, Any]) -> str:
    """Return a line on the cases, the verdict on each model and structure, and a line on each pair of models."""
    failed = f"; {len(facts['failed'])} more failed" if facts["failed"] else ""
    lines = [f"Validated on {counted(facts['cases'], 'case')}, at a margin of {facts['margin']:g} Dice{failed}."]
    for model, rows in grouped(found["validation"], "model").items():
        if len(rows) <= MAX_NAMED // 2:
            lines += map(_verdict_line, rows)
            continue
        by_verdict = grouped(rows, "verdict")
        listed = [
            f"{name} on {len(own)} ({quoted((row['structure'] for row in own), MAX_NAMED)})"
            for name in MEANINGS
            if (own := by_verdict.get(name))
        ]
        lines.append(f"The model {quoted([model])}, of {len(rows)} structures: {'; '.join(listed)}.")
        if few := sum(map(needs_more_cases, rows)):
            lines[-1] += f" On {few} of those that pass, the cases are too few to rule out rare misses."
    if len(found["model-comparison"]) <= MAX_NAMED:
        lines += [_comparison_line(row) for row in found["model-comparison"] if not math.isnan(row["ci_low"])]
    return "\n".join(lines)


def _verdict_line(row: Row) -> str:
    start = f"The model {quoted([row['model']])} is {row['verdict']} on {row['structure']}"
    if row["verdict"] == "inconclusive":
        start = f"The test of the model {quoted([row['model']])} on {row['structure']} is inconclusive"
    if math.isnan(row["ci_low"]):
        return f"{start}: a verdict takes two cases in which somebody drew it, each with two raters."
    blank = f" It drew nothing in {counted(row['misses'], 'case')}." if row["misses"] else ""
    if needs_more_cases(row):
        blank += f" So few cases cannot rule out rare misses, with which it could be {row['worst_case']:+.3f}."
        blank += f" That would take about {row['cases_needed']} cases like these." if "cases_needed" in row else ""
    return (
        f"{start}: {MEANINGS[row['verdict']]}. Its Dice with the raters is {row['dice']:.3f} and theirs with each "
        f"other {row['raters_dice']:.3f}, a difference of {_interval(row)} over {counted(row['cases'], 'case')}.{blank}"
    )


def needs_more_cases(row: Row) -> bool:
    return row["ci_low"] > -row["margin"] >= row["worst_case"]


def _comparison_line(row: Row) -> str:
    how = "better than" if row["ci_low"] > 0 else "worse than" if row["ci_high"] < 0 else "not shown to differ from"
    return f"On {row['structure']}, {row['model']} is {how} {row['other']}: {_interval(row)} in Dice."


def _interval(row: Row) -> str:
    return f"{row['difference']:+.3f} (95% CI {row['ci_low']:+.3f} to {row['ci_high']:+.3f})"


def case_notes(result: Result) -> list[str]:
    unusable = [f"{model} counts as empty: {cause}" for model, cause in result.facts["unusable"].items()]
    return unusable + result.notes


def notes(found: Tables, results: Mapping[str, Result], facts: Mapping[str, Any], cohort: Result) -> list[str]:
    """Return what the user should know, starting with one note for each failed case."""
    said = [f"Case {case} failed: {message}" for case, message in facts["failed"].items()]
    if left_out := cohort.facts["failed"]:
        said.append(f"Not validated, since they failed in the cohort: {quoted(left_out, MAX_NAMED)}.")
    if outlying := cohort.facts["outlying"]:
        said.append(
            f"The cohort found {quoted(outlying)} outlying. Such a rater lowers the raters' Dice more than a model's, "
            "which makes it easier to pass. Run the cohort without them to check the verdict."
        )
    for model, rows in grouped(found["validation-cases"], "model").items():
        if unusable := {case: causes[model] for case, causes in facts["unusable"].items() if model in causes}:
            said.append(
                f"The predictions of {model} for {quoted(unusable, MAX_NAMED)} cannot be used, and count as misses. "
                f"{next(iter(unusable.values()))}"
            )
        if missing := grouped([row for row in rows if row["status"] == MISSING], "case"):
            said.append(f"{model} has no prediction for {quoted(missing, MAX_NAMED)}. Each counts as a miss.")
        if unmatched := dict.fromkeys(name for each in results.values() for name in each.facts["unmatched"][model]):
            said.append(f"{model} also has {quoted(unmatched, MAX_NAMED)}, which was not compared with anything.")
        statuses = {name: {row["status"] for row in own} for name, own in grouped(rows, "structure").items()}
        if never := [name for name, own in statuses.items() if DRAWN not in own and own != {ABSENT}]:
            said.append(
                f"{model} drew no {quoted(never, MAX_NAMED)} in any case. If it is not meant to, choose the "
                "structures. If it has other names for them, map those."
            )
    single = [row for row in found["validation-cases"] if row["raters"] < 2 and row["status"] != ABSENT]
    if single:
        said.append(
            f"A structure has only one rater to compare with in {quoted(grouped(single, 'case'), MAX_NAMED)}. "
            "There it does not count towards the verdict."
        )
    return said + shared_notes(found["notes"], facts["cases"])


def methods_paragraph(result: Result) -> str:
    """Return the paragraph for a validation's result."""
    settings, facts, tables = result.settings, result.facts, {table.name for table in result.tables}
    rows = rows_of(result.table("validation-cases"))
    fewest, most = (end(row["raters"] for row in rows) for end in (min, max))
    raters = counted(most, "rater") if fewest == most else f"{fewest} to {most} raters"
    sentences = [
        f"Segmentations of {listed(grouped(rows, 'structure'))} by {' and '.join(facts['models'])} were compared "
        f"with those of {raters} in each of {counted(facts['cases'], 'case')}, with ShapeOdds {__version__}.",
        "No reference standard was formed. In each case, a model's mean Dice coefficient with each rater was compared "
        f"with the mean over all pairs of raters, as in tests of interchangeability ({SOURCES}).",
        "A missing or empty prediction counted as a miss. Two empty masks counted as full agreement, and a case in "
        "which the model and all raters drew nothing was counted apart.",
        "The 95% confidence interval of the mean difference over cases was Student's, widened on the side of any "
        f"skewness by its Cornish-Fisher term. A model was non-inferior if the interval lay above "
        f"-{facts['margin']:g}, inferior if it lay below, and otherwise inconclusive. The worst case is a one-sided "
        "95% bound that allows for any rate of complete misses that the sample may not have shown.",
        *(["No correction was made for multiple verdicts."] if len(result.table("validation")["model"]) > 1 else []),
        f"Surface Dice and added path length at a tolerance of {settings['surface_tolerance']:g} {facts['unit']}, the "
        "95th-percentile Hausdorff distance, coverage, excess and the F1 of objects were averaged over the same pairs; "
        "distances are undefined for an empty mask. "
        f"{facts['measure'].capitalize()} bias was taken against the raters' mean, and "
        "objects found, missed and extra against those that at least half of the raters drew.",
    ]
    if "model-comparison" in tables:
        sentences.append("Models were compared by their paired difference in Dice, with the same kind of interval.")
    if "reliability" in tables:
        sentences.append(
            f"Probability maps were cut at {settings['threshold'] or THRESHOLD:g}"
            + ("." if settings["threshold"] else ", unless they came with a label map.")
            + " Taking each rater's vote on each voxel as an observation, they were judged by the Brier score over the "
            f"raters' mean voxel count, and by the expected calibration error in {BINS} equal bins, pooled over cases, "
            f"on the voxels that a rater drew or that had a probability of at least {MIN_PROBABILITY:g}."
        )
    return " ".join(sentences)
