"""The tables that a cohort adds to those of its cases. docs/cohort.md has the definitions."""

import math
from collections.abc import Iterable

from ...tables import Heading, Row, Schema, grouped, mean
from .. import tables
from ..tables import DETECTION, METRICS
from .statistics import describe

ALL = "(all)"
"""In place of a structure or a rater, in a row that is over all of them."""
SPREAD = "metric title unit cases mean sd median ci_low ci_high"
AGREEMENT = "pairwise_dice conformity_index fleiss_kappa volume_cv"
OUTLINES = f"{METRICS} coverage excess"
SHARES = ("dice", "pairwise_dice", "surface_dice", "conformity_index", "coverage", "f1", "pairwise_f1")
"""The metrics that cannot pass 1."""
SCHEMA = tables.SCHEMA | Schema(
    {
        "cases": ("Cases", "case status raters fused_structures message"),
        "notes": ("Notes on the cases", "case note"),
        "cohort-structures": (
            "Agreement, averaged over cases",
            f"structure cases absent_cases disputed_cases mean_volume {AGREEMENT} comparisons {OUTLINES} "
            f"undefined_distances {DETECTION}",
        ),
        "cohort-means": (
            "Means over cases, with their spread",
            f"structure rater {SPREAD}",
        ),
        "cohort-cases": ("Agreement in each case", f"case structure mean_volume {AGREEMENT} {OUTLINES} f1"),
        "cohort-variability": ("Local SD of the raters' surfaces, over cases", f"structure direction {SPREAD}"),
        "cohort-offsets": ("Each rater's offset from the consensus, over cases", f"rater structure direction {SPREAD}"),
        "cohort-volume-agreement": ("Volume against agreement, over cases", f"structure agreement {SPREAD}"),
        "cohort-icc": (
            "Intraclass correlation of the volumes",
            "structure form suited cases measurements icc ci_low ci_high icc_where_drawn",
        ),
        "cohort-bland-altman": (
            "Limits of agreement of the volumes",
            "structure rater measurements difference lower_limit upper_limit",
        ),
        "cohort-raters": (
            "Each rater over all cases",
            "rater cases ranked_cases mean_rank dice_deficit disagreement_ratio p_value outlying "
            f"comparisons pairwise_dice {OUTLINES} undefined_distances volume_bias {DETECTION}",
        ),
        "cohort-pairs": (
            "Pairwise Dice, averaged over cases and structures",
            "rater other comparisons dice sd ci_low ci_high",
        ),
        "cohort-methods": (
            "Methods on held-out raters, over all cases",
            "method comparisons relative_nll brier dice best",
        ),
    },
    {
        "case": Heading("Case", "The case"),
        "status": Heading("Status", "Whether the case is done or failed"),
        "fused_structures": Heading("Structures", "How many structures have a consensus"),
        "message": Heading("Cause", "Why the case failed"),
        "note": Heading("Note", "What the analysis of this case remarked on"),
        "cases": Heading("Cases", "How many cases counted"),
        "absent_cases": Heading("Absent in", "In how many more cases all raters agree that it is absent"),
        "disputed_cases": Heading("Disputed in", "In how many of the cases some raters drew it and some left it empty"),
        "metric": Heading("Key", "The column of the cases' tables that this row describes"),
        "title": Heading("Metric", "Its name"),
        "unit": Heading("Unit", "Its unit"),
        "mean": Heading("Mean", "The mean over the cases"),
        "sd": Heading("SD", "The sample standard deviation over the cases"),
        "median": Heading("Median", "The median over the cases"),
        "icc_where_drawn": Heading("ICC where drawn", "The ICC without the cases in which all agree that it is absent"),
        "comparisons": Heading("Comparisons", "How many comparisons the means are over"),
        "measurements": Heading("Measurements", "How many volumes counted"),
        "form": Heading("Form", "ICC(1,1) is one-way, for anonymous raters. ICC(2,1) is two-way, for named ones"),
        "suited": Heading("Form to report", "Whether this form suits the raters"),
        "icc": Heading("ICC", "The intraclass correlation of a single rater's volume, for absolute agreement"),
        "ci_low": Heading("95% CI from", "The lower end of its 95% confidence interval"),
        "ci_high": Heading("95% CI to", "The upper end of its 95% confidence interval"),
        "difference": Heading("Bias", "The mean of a rater's volume minus the others' mean, over the mean of all", "%"),
        "lower_limit": Heading("Lower limit", "The mean difference minus 1.96 standard deviations", "%"),
        "upper_limit": Heading("Upper limit", "The mean difference plus 1.96 standard deviations", "%"),
        "ranked_cases": Heading("Cases ranked", "How many of the cases had three raters or more, and so are tested"),
        "mean_rank": Heading("Mean rank", "From 0 (always closest to the others) to 1 (always furthest)"),
        "dice_deficit": Heading("Dice deficit", "The other raters' Dice with each other, minus this rater's with them"),
        "disagreement_ratio": Heading("Disagreement ratio", "One minus this rater's Dice, over one minus the others'"),
        "p_value": Heading("p", "The one-sided p-value of the deficit, after Bonferroni correction"),
        "outlying": Heading("Outlying", "Whether the rater consistently and markedly agrees less with the others"),
        "best": Heading("Times best", "In how many comparisons this method had the lowest negative log-likelihood"),
    },
)


def case_means(rows: Iterable[Row], key: str) -> list[float]:
    """Return the mean of a column within each case. Cases are independent, and a case's own rows are not."""
    return [mean(row.get(key, math.nan) for row in own) for own in grouped(rows, "case").values()]


def metric_row(key: str, values: Iterable[float], measure: str, unit: str) -> Row:
    """Return a metric's name, and its mean over cases with the spread and an interval that keeps to its range."""
    [column] = Schema({"": ("", key)}, SCHEMA.columns).table("", [], measure).columns
    row = describe(values)
    if key not in ("volume_bias", "offset", "fleiss_kappa") and row["ci_low"] < 0:
        row["ci_low"] = 0.0
    if key in (*SHARES, "fleiss_kappa") and row["ci_high"] > 1:
        row["ci_high"] = 1.0
    return row | {"metric": column.name, "title": column.title, "unit": column.unit.replace("mm", unit)}
