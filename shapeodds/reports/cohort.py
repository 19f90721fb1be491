"""The pages on a cohort: how well its raters agree, and feedback for each of them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import median

from ..colors import OVERLAY, Color, chart_color
from ..errors import ShapeOddsError
from ..files.names import safe_names
from ..result import Chart, Result, Series
from ..study.cohort import methods_paragraph
from ..study.cohort.tables import ALL, case_means, metric_row
from ..study.report import PER_CM, counted
from ..study.variability import DIRECTIONS, OVERALL
from ..tables import Row, grouped
from . import outlines, plots
from .feedback import rater_page
from .parts import (
    MAX_APART,
    Cell,
    Figure,
    Outlines,
    Page,
    Sheet,
    estimate,
    interval,
    labelled,
    means_sheet,
    number,
    sheet,
    spread,
)
from .plots import Estimate

TABULATED = {
    "Overlaps and distances": "pairwise_dice dice surface_dice hd95 mean_distance",
    "Size, and the agreement of all raters": "mean_volume volume_cv conformity_index fleiss_kappa",
}
PLOTTED = "pairwise_dice surface_dice hd95"
OF_RATER = "pairwise_dice dice surface_dice hd95 volume_bias coverage excess"
TERMS = f"{' '.join(TABULATED.values())} sd_mean sd_p95 volume_bias coverage excess f1 relative_nll brier"
LEAST_AGREED = 10
"""How many cases' outlines are shown, beside a typical one."""
MAX_IN_MATRIX = 30


def pages(result: Result, illustrated: bool) -> list[Page]:
    if "absent" not in result.facts:
        raise ShapeOddsError("ShapeOdds 0.1.0 ran this cohort, and kept too little for a report. Run the cohort again.")
    page = Page(result, "report.html", "cohort.html")
    # Many structures are easier to take in by rank.
    found = page.rows("cohort-structures")
    if len(found) > MAX_APART:
        found.sort(key=lambda row: (math.isnan(row["pairwise_dice"]), row["pairwise_dice"]))
    structures, raters = [row["structure"] for row in found], [row["rater"] for row in page.rows("cohort-raters")]
    files = {rater: f"raters/{stem}.html" for rater, stem in zip(raters, safe_names(raters), strict=True)}
    page.values = {
        "answer": _answer(page),
        "structures": structures,
        **_agreement(page, structures),
        **_variability(page, structures),
        **_volumes(page, structures),
        **_raters(page, raters),
        "rater_files": files,
        "pictures": _pictures(page) if illustrated else [],
        "comparison": _comparison(page),
        "terms": page.terms(TERMS),
        "paragraph": methods_paragraph(result),
    }
    return [page, *(rater_page(result, rater, file, illustrated) for rater, file in files.items())]


def _answer(page: Page) -> str:
    """Return what the study shows, without a statistical term."""
    rows = [row for row in page.rows("cohort-structures") if not math.isnan(row["pairwise_dice"])]
    if not rows:
        return "No two raters were compared, so this run says nothing of their agreement."
    rows.sort(key=lambda row: row["pairwise_dice"])
    worst, best = rows[0], rows[-1]
    low, high = (_percent(row["pairwise_dice"]) for row in (worst, best))
    if worst is not best:
        return (
            f"The raters agree best on {best['structure']}, where two raters' outlines overlap by {high} on average, "
            f"and least on {worst['structure']}, where they overlap by {low}."
        )
    overlap = f"Two raters' outlines of {best['structure']} overlap by {high} on average."
    measure, size = page.result.facts["measure"], best[page.key("volume_cv")]
    for row in page.rows("cohort-variability", structure=best["structure"], direction=OVERALL, metric="sd_mean"):
        return f"{overlap} They typically vary by {row['mean']:.2g} {row['unit']}, and their {measure}s by {size:.0f}%."
    return f"{overlap} Their {measure}s typically vary by {size:.0f}%."


def _percent(share: float) -> str:
    return f"{share:.1%}" if 0.97 < share < 1 else f"{share:.0%}"


def _ordered(rows: list[Row], structures: Sequence[str]) -> list[Row]:
    own = grouped(rows, "structure")
    return [row for name in structures for row in own.get(name, [])]


def _by_structure(page: Page, key: str, structures: Sequence[str]) -> list[Figure]:
    rows = _ordered(page.rows("cohort-means", rater=ALL, metric=page.key(key)), structures)
    if not rows:
        return []
    cases = grouped(page.rows("cohort-cases"), "structure")
    found = [estimate(row["structure"], row, (case[row["metric"]] for case in cases[row["structure"]])) for row in rows]
    return page.strips(
        rows[0]["metric"], rows[0]["title"] + (" by structure" if rows[1:] else ""), "", found, labelled(rows[0])
    )


def _agreement(page: Page, structures: Sequence[str]) -> dict[str, object]:
    rows = _ordered(page.rows("cohort-means", rater=ALL), structures)
    detected = _ordered(page.rows("cohort-structures"), structures)
    disputed = any(row[key] > 0 for row in detected for key in ("missed", "extra", "absent_cases", "disputed_cases"))
    return {
        "agreement": {
            title: means_sheet(_in_cm(rows), "structure", "Structure", keys=page.key(keys).split())
            for title, keys in TABULATED.items()
        },
        "agreement_figures": [_by_structure(page, key, structures) for key in PLOTTED.split()],
        "detection": detected if disputed else [],
    }


def _in_cm(rows: list[Row]) -> list[Row]:
    """Return a table of means with its volumes or areas in cm, as clinicians read them, if the typical one has one."""
    sizes = [row["mean"] / PER_CM[row["unit"]] for row in rows if row["unit"] in PER_CM]
    if not sizes or median(sizes) < 1:
        return rows
    return [
        row | {key: row[key] / per_cm for key in ("mean", "sd", "ci_low", "ci_high")} | {"unit": f"c{row['unit'][1:]}"}
        if (per_cm := PER_CM.get(row["unit"]))
        else row
        for row in rows
    ]


def _variability(page: Page, structures: Sequence[str]) -> dict[str, object]:
    rows = _ordered(page.rows("cohort-variability"), structures)
    # The sides of a picture are not the patient's.
    solid, figures = page.result.facts["measure"] == "volume", []
    by_direction = [row for row in rows if solid and row["metric"] == "sd_mean"]
    if by_direction and len(structures) <= MAX_APART:
        for name, own in grouped(by_direction, "structure").items():
            cases = grouped(page.rows("variability", structure=name), "direction")
            found = [
                estimate(row["direction"].capitalize(), row, (case["sd_mean"] for case in cases[row["direction"]]))
                for row in own
            ]
            figures += page.strips(
                f"variability-{name}", f"Local SD of {name} by direction", "", found, labelled(own[0])
            )
    else:
        cases = grouped(page.rows("variability", direction=OVERALL), "structure")
        own = [row for row in rows if (row["direction"], row["metric"]) == (OVERALL, "sd_mean")]
        found = [estimate(row["structure"], row, (case["sd_mean"] for case in cases[row["structure"]])) for row in own]
        figures = page.strips("variability", "Local SD by structure", "", found, labelled(own[0])) if own else []
    overall = means_sheet([row for row in rows if row["direction"] == OVERALL], "structure", "Structure")
    sheets = {"Over the whole outline": overall}
    for own in grouped(rows, "metric").values() if solid else ():
        sheets[f"{labelled(own[0])} by direction"] = means_sheet(own, "structure", "Structure", "direction", DIRECTIONS)
    return {"variability": sheets if rows else {}, "variability_figures": figures}


def _volumes(page: Page, structures: Sequence[str]) -> dict[str, object]:
    measure, figures = page.result.facts["measure"], []
    correlations = [row for row in _ordered(page.rows("cohort-icc"), structures) if not math.isnan(row["icc"])]
    limits = _ordered(page.rows("cohort-bland-altman", rater=ALL), structures)
    if len(structures) <= MAX_APART:
        caption = f"A dot is one rater's {measure} in one case minus the other raters' mean. The limits hold about 95%."
        color = _on_white(page)
        for chart in (chart for chart in page.result.charts if chart.name.startswith("bland-altman")):
            series = [replace(each, color=each.color or color.get(each.label)) for each in chart.series]
            figures.append(page.chart(replace(chart, series=series), caption))
    else:
        found = [
            Estimate(row["structure"], row["icc"], row["ci_low"], row["ci_high"])
            for row in correlations
            if row["suited"]
        ]
        figures += page.strips("icc", f"ICC of the {measure}s", "Lines are 95% CIs.", found, "ICC")
        found = [
            Estimate(row["structure"], row["difference"], row["lower_limit"], row["upper_limit"]) for row in limits
        ]
        caption = f"About 95% of the differences between a rater's {measure} and the others' mean lie on the line."
        figures += page.strips("limits", "Bland-Altman limits of agreement", caption, found, "Difference (% of mean)")
    if curves := grouped(_ordered(page.rows("cohort-volume-agreement"), structures), "structure"):
        figures.append(_curves(page, curves))
    figures += _by_structure(page, "volume_cv", structures) if len(structures) <= MAX_APART else []
    return {"volumes": _volume_sheet(correlations, limits), "volume_figures": figures}


def _volume_sheet(correlations: list[Row], limits: list[Row]) -> Sheet:
    forms, spans = list(grouped(correlations, "form")), {row["structure"]: row for row in limits}
    lines = [[Cell("Structure"), Cell("Cases"), *map(Cell, forms), Cell("Limits of agreement (%)")]]
    for name, own in grouped(correlations, "structure").items():
        cells = {
            row["form"]: Cell(number(row["icc"], 0.5), interval(row["ci_low"], row["ci_high"], 0.5)) for row in own
        }
        span = interval(spans[name]["lower_limit"], spans[name]["upper_limit"], 10, sign="+") if name in spans else ""
        lines.append(
            [Cell(name), Cell(str(own[0]["cases"])), *(cells.get(form, Cell("")) for form in forms), Cell(span)]
        )
    return sheet(lines)


def _curves(page: Page, curves: dict[str, list[Row]]) -> Figure:
    measure = page.result.facts["measure"]
    if len(curves) > MAX_APART:
        ranked = sorted(curves, key=lambda name: curves[name][-1]["mean"])
        curves = {name: curves[name] for name in (ranked[0], ranked[len(ranked) // 2], ranked[-1])}
        which = " These are the structures with the smallest, the median and the largest intersection."
    else:
        which = ""
    series = [
        Series(name, [row["agreement"] for row in own], [row["mean"] for row in own]) for name, own in curves.items()
    ]
    bands = [([row["ci_low"] for row in own], [row["ci_high"] for row in own]) for own in curves.values()]
    labels = "Drawn by at least (% of raters)", f"{measure.capitalize()} (% of the raters' mean)"
    chart = Chart(f"{measure}-agreement", f"{measure.capitalize()} against agreement", *labels, series)
    over = ": means over cases with 95% CIs" if page.result.facts["cases"] > 1 else ""
    caption = f"From the union at the left to the intersection at the right{over}.{which}"
    return page.add(chart.name, chart.title, caption, partial(plots.chart, source=chart, bands=bands))


def _on_white(page: Page) -> dict[str, Color]:
    """Return each rater's colour in a plot: that of their outlines, darker, if there are enough to go round."""
    raters = [row["rater"] for row in page.rows("cohort-raters")]
    if len(raters) > len(OVERLAY):
        return {rater: chart_color(at) for at, rater in enumerate(raters)}
    return {
        rater: (0.8 * red, 0.62 * green, 0.8 * blue) for rater, (red, green, blue) in outlines.colors(raters).items()
    }


def _raters(page: Page, raters: Sequence[str]) -> dict[str, object]:
    rows = [row for row in page.rows("cohort-means", structure=ALL) if row["rater"] != ALL]
    compared, color, figures = grouped(page.compared(), "rater"), _on_white(page), []
    for key, marks in {"pairwise_dice": {}, page.key("volume_bias"): {0.0: ""}}.items():
        own = [row for row in rows if row["metric"] == key]
        found = [
            estimate(row["rater"], row, case_means(compared[row["rater"]], key), color[row["rater"]]) for row in own
        ]
        if own:
            figures += page.strips(f"raters-{key}", f"{own[0]['title']} by rater", "", found, labelled(own[0]), marks)
    dice = {frozenset([row["rater"], row["other"]]): row for row in page.rows("cohort-pairs")}
    cells = {pair: (row["dice"], spread(row | {"mean": row["dice"], "unit": ""})) for pair, row in dice.items()}
    matrix = {rater: [cells.get(frozenset([rater, other])) for other in raters] for rater in raters}
    return {
        "raters": means_sheet(rows, "rater", "Rater", keys=page.key(OF_RATER).split()),
        "rater_figures": figures,
        "matrix": matrix if dice and 2 < len(raters) <= MAX_IN_MATRIX else {},
    }


def _comparison(page: Page) -> Sheet:
    facts, keys = page.result.facts, ("relative_nll", "brier", "dice")
    rows = [
        {"method": method} | metric_row(key, case_means(own, key), facts["measure"], facts["unit"])
        for method, own in grouped(page.rows("methods"), "method").items()
        for key in keys
    ]
    return means_sheet(rows, "method", "Method")


def _pictures(page: Page) -> list[Figure]:
    """Add the outlines of the least agreed cases, taking each structure's worst before any's second worst."""
    ranked = sorted(page.rows("cohort-cases"), key=lambda row: (math.isnan(row["pairwise_dice"]), row["pairwise_dice"]))
    turns = {id(row): turn for own in grouped(ranked, "structure").values() for turn, row in enumerate(own)}
    chosen = {id(row) for row in sorted(ranked, key=lambda row: turns[id(row)])[:LEAST_AGREED]}
    shown = [(row, "") for row in ranked if id(row) in chosen]
    if len(ranked) > LEAST_AGREED:
        typical = ranked[len(ranked) // 2]
        shown = [(typical, " A typical case: this is the median."), *(each for each in shown if each[0] is not typical)]
    compared, figures = grouped(page.rows("raters"), "case"), []
    everyone = sorted(grouped(page.rows("raters"), "rater"))
    for row, remark in shown:
        case, structure = row["case"], row["structure"]
        own = sorted(
            (each for each in compared.get(case, []) if each["structure"] == structure), key=lambda each: each["rater"]
        )
        raters = [each["rater"] for each in own]
        # A rater keeps one colour throughout, if there are enough to go round.
        color = outlines.colors(everyone if len(everyone) <= len(OVERLAY) else raters)
        empty = [each["rater"] for each in own if each.get(page.key("volume")) == 0]
        caption = (
            f"Pairwise Dice {number(row['pairwise_dice'], 0.5)} among {counted(len(raters), 'rater')}." if own else ""
        )
        caption += f" Left empty by {', '.join(empty)}." if empty else ""
        draw = Outlines(case, structure, {rater: color[rater] for rater in raters})
        figures.append(page.add(f"outlines-{case}-{structure}", f"{case}, {structure}", caption + remark, draw))
    return figures
