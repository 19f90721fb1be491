"""The page for one rater: their habits, and their worst cases beside the consensus. It names no other rater."""

import math
from pathlib import PurePosixPath

import scipy

from ..colors import chart_color, overlay_color
from ..result import Result
from ..study.cohort.statistics import SIGNIFICANCE
from ..study.cohort.tables import ALL, case_means, metric_row
from ..study.report import counted
from ..study.variability import OVERALL
from ..tables import Row, grouped
from .parts import MAX_APART, Figure, Outlines, Page, estimate, labelled, means_sheet, number
from .plots import GREY

SHOWN = "dice surface_dice hd95 volume_bias coverage excess"
BY_STRUCTURE = "dice hd95 volume_bias"
OTHERS = "Others' mean"
WORST = 4
"""How many cases are shown."""
TOWARDS = {
    "right": "to the patient's right",
    "left": "to the patient's left",
    "anterior": "at the front",
    "posterior": "at the back",
    "superior": "at the top",
    "inferior": "at the bottom",
}


def rater_page(result: Result, rater: str, file: str, illustrated: bool) -> Page:
    page = Page(result, file, "rater.html", f"rater-{PurePosixPath(file).stem}-")
    everyone = page.compared()
    own = [row for row in everyone if row["rater"] == rater]
    # The others count only where this rater drew too, since cases differ more than raters do.
    drawn = {(row["case"], row["structure"]) for row in own}
    others = [row for row in everyone if row["rater"] != rater and (row["case"], row["structure"]) in drawn]
    keys = page.key(SHOWN).split()
    rows = [row for name, side in ((rater, own), (OTHERS, others)) for row in _means(page, side, SHOWN, rater=name)]
    # The others' mean bias only mirrors this rater's.
    rows = [row for row in rows if (row["rater"], row["metric"]) != (OTHERS, page.key("volume_bias"))]
    figures = []
    for key, marks in {"dice": {}, page.key("volume_bias"): {0.0: ""}}.items():
        if pair := [row for row in rows if row["metric"] == key]:
            found = [
                estimate(row["rater"], row, row["values"], chart_color(0) if row["rater"] == rater else GREY)
                for row in pair
            ]
            figures += page.strips(key, f"{pair[0]['title']} in each case", "", found, labelled(pair[0]), marks)
    by_structure = [
        row
        for name, side in grouped(own, "structure").items()
        for row in _means(page, side, BY_STRUCTURE, structure=name)
    ]
    if len(grouped(own, "structure")) > MAX_APART:
        dice = {row["structure"]: row["mean"] for row in by_structure if row["metric"] == "dice"}
        by_structure.sort(key=lambda row: dice.get(row["structure"], 1))
    offsets = page.rows("cohort-offsets", rater=rater) if result.facts["measure"] == "volume" else []
    page.values = {
        "rater": rater,
        "cases": counted(len(grouped(own, "case")), "case"),
        "habits": [
            *_overlap(page, rater, rows),
            *_size(page, rater, rows),
            *_sides(offsets),
            *_objects(page, rater),
        ],
        "overview": means_sheet(rows, "rater", "", keys=keys),
        "figures": figures,
        "offset_figures": _offset_figures(page, rater, offsets),
        "structures": means_sheet(by_structure, "structure", "Structure")
        if len(grouped(own, "structure")) > 1
        else None,
        "pictures": _pictures(page, rater, own) if illustrated else [],
        "terms": page.terms(SHOWN),
    }
    return page


def _means(page: Page, rows: list[Row], keys: str, **labels: str) -> list[Row]:
    """Return the mean over cases of each key, as in the table cohort-means, with the cases' `values`."""
    facts, found = page.result.facts, []
    for key in keys.split():
        values = case_means(rows, page.key(key))
        found.append(metric_row(key, values, facts["measure"], facts["unit"]) | labels | {"values": values})
    return [row for row in found if row["cases"]]


def _overlap(page: Page, rater: str, rows: list[Row]) -> list[str]:
    (judged,) = page.rows("cohort-raters", rater=rater)
    if math.isnan(own := judged["pairwise_dice"]):
        return []
    said = f"Your outlines overlap another rater's by {own:.0%} on average."
    if judged["ranked_cases"]:
        deficit = judged["dice_deficit"]
        gap = f"{100 * abs(deficit):.1f} points {'less' if deficit > 0 else 'more'} than among the others"
        if judged["outlying"]:
            said += f" That is {gap}, which chance does not explain."
        else:
            said += f" That is {gap}." if abs(deficit) >= 0.0005 else " So do the others'."
    return [said]


def _size(page: Page, rater: str, rows: list[Row]) -> list[str]:
    """Judge by the sign test. A mean of percentages leans upwards, since none can fall below -100."""
    own = [row for row in rows if (row["rater"], row["metric"]) == (rater, page.key("volume_bias"))]
    if not own or own[0]["cases"] < 2:
        return []
    (row,) = own
    more, less = sum(value > 0 for value in row["values"]), sum(value < 0 for value in row["values"])
    if not more + less or 2 * scipy.special.bdtr(min(more, less), more + less, 0.5) >= SIGNIFICANCE:
        return [f"You drew more than the others in {counted(more, 'case')} and less in {less}, which shows no habit."]
    size = f"{number(row['median'], 100, sign='+')}% in {page.result.facts['measure']}"
    return [
        f"You draw {'more' if more > less else 'less'} than the others: in {max(more, less)} of {row['cases']} cases, "
        f"with a median of {size}."
    ]


def _sides(offsets: list[Row]) -> list[str]:
    """Name the greatest offset outwards and inwards, if its interval would exclude zero even at half as wide again.

    That allows for picking one of six directions: 2.64 standard errors, and a little more for few cases.
    """
    pooled = [row for row in offsets if row["structure"] == ALL and row["direction"] != OVERALL]
    clear = [row for row in pooled if abs(row["mean"]) > 1.5 * (row["ci_high"] - row["ci_low"]) / 2]
    said = []
    for sign, side in ((1, "outside"), (-1, "inside")):
        if row := max((row for row in clear if sign * row["mean"] > 0), key=lambda row: abs(row["mean"]), default=None):
            distance = f"{abs(row['mean']):.2g} {row['unit']}"
            said.append(
                f"You draw furthest {side} the consensus {TOWARDS[row['direction']]}, by {distance} on average."
            )
    return said


def _objects(page: Page, rater: str) -> list[str]:
    (row,) = page.rows("cohort-raters", rater=rater)
    if not (row["missed"] or row["extra"]):
        return []
    agreed = f"{counted(row['found'] + row['missed'], 'object')} (lesions, cells or separate parts)"
    said = f"You missed {row['missed'] or 'none'} of the {agreed} that the others agree on"
    return [said + (f", and drew {row['extra']} that they did not." if row["extra"] else ".")]


def _offset_figures(page: Page, rater: str, offsets: list[Row]) -> list[Figure]:
    """Add one figure for each of a few structures, and otherwise one for all."""
    by_structure, figures = grouped(offsets, "structure"), []
    names = [name for name in by_structure if name != ALL]
    for name in names if len(names) <= MAX_APART // 2 else [ALL]:
        cases = grouped(page.rows("offsets", rater=rater, **{} if name == ALL else {"structure": name}), "direction")
        found = [
            estimate(row["direction"].capitalize(), row, case_means(cases[row["direction"]], "offset"))
            for row in by_structure[name]
        ]
        title = "Offset from the consensus" + ("" if name == ALL else f" of {name}")
        label = f"Inside or outside the consensus ({offsets[0]['unit']})"
        figures += page.strips(f"offset-{name}", title, "", found, label, {0.0: ""})
    return figures


def _pictures(page: Page, rater: str, own: list[Row]) -> list[Figure]:
    figures = []
    for row in sorted((row for row in own if row["dice"] < 1), key=lambda row: row["dice"])[:WORST]:
        case, structure, bias = row["case"], row["structure"], row.get(page.key("volume_bias"), math.nan)
        caption = f"Dice {number(row['dice'], 0.5)} with the others"
        caption += "." if math.isnan(bias) else f", {page.result.facts['measure']} {number(bias, 100, sign='+')}%."
        caption += " You left it empty." if row.get(page.key("volume")) == 0 else ""
        draw = Outlines(case, structure, {rater: overlay_color(0)})
        figures.append(page.add(f"{case}-{structure}", f"{case}, {structure}", caption, draw))
    return figures
