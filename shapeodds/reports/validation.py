"""The page on a validation: each model's verdict, the evidence for it, and the cases to review."""

from ..colors import CHART, Color, chart_color
from ..inputs import quoted
from ..result import Result
from ..study.report import counted
from ..study.validation import methods_paragraph
from ..study.validation.case import DRAWN
from ..study.validation.report import needs_more_cases
from ..study.validation.summary import judged
from ..study.validation.tables import PAIRWISE
from ..tables import Row, grouped
from .parts import MAX_APART, Cell, Figure, Outlines, Page, Sheet, estimate, labelled, number, scale, spread
from .plots import GREY, Estimate

VERDICTS: dict[str, Color] = {"non-inferior": CHART[2], "inferior": CHART[1], "inconclusive": GREY}
PLAIN = {
    "non-inferior": "is as good as the raters{} (within the margin)",
    "few cases": "is as good as the raters{} (within the margin), though it takes more cases to rule out rare misses",
    "inferior": "is worse than the raters{}",
    "inconclusive": "may or may not be as good as the raters{}",
}
PLOTTED = "dice surface_dice hd95 volume_bias"
RATERS = "Raters"
WORST = 6
"""How many cases of each model are drawn."""


def pages(result: Result, illustrated: bool) -> list[Page]:
    page = Page(result, "report.html", "validation.html")
    verdicts = page.rows("validation")
    many = len(grouped(verdicts, "structure")) > MAX_APART
    if many:
        verdicts.sort(
            key=lambda row: (result.facts["models"].index(row["model"]), not row["difference"] <= 1, row["difference"])
        )
    charts = {
        kind: [each for each in result.charts if each.name.startswith(kind)] for kind in ("dice-", "reliability-")
    }
    worst = [row["structure"] for row in verdicts[:MAX_APART]]
    scatter = "A dot is a case. Below the dashed line, the model falls short of the raters by more than the margin."
    calibration = "On the dashed line, a voxel with probability p is drawn by that share of the raters."
    page.values = {
        "answer": [_answer(model, rows) for model, rows in grouped(verdicts, "model").items()],
        "verdicts": verdicts,
        "verdict_sheet": _verdict_sheet(page, verdicts),
        "verdict_figures": _verdict_figures(page, verdicts, many),
        "metrics": _metric_sheets(page, verdicts),
        "metric_figures": [] if many else _metric_figures(page),
        "scatter_figures": [] if many else [page.chart(each, scatter) for each in charts["dice-"]],
        "reliability_figures": [
            page.chart(each, calibration)
            for each in charts["reliability-"]
            if not many or each.name.removeprefix("reliability-") in worst
        ],
        "comparison": _comparison_sheet(page),
        "pictures": {
            model: _pictures(page, model) if illustrated else [] for model in grouped(page.rows("worst-cases"), "model")
        },
        "terms": page.terms(f"worst_case {PAIRWISE} volume_bias f1 brier calibration_error"),
        "paragraph": methods_paragraph(result),
    }
    return [page]


def _answer(model: str, verdicts: list[Row]) -> str:
    """Return a model's verdicts without a statistical term."""
    found = grouped([row | {"verdict": "few cases"} if needs_more_cases(row) else row for row in verdicts], "verdict")

    def where(rows: list[Row]) -> str:
        if len(verdicts) > 2:
            return f" on {'all ' * (len(rows) == len(verdicts))}{counted(len(rows), 'structure')}"
        return "" if len(verdicts) == 1 else " on " + " and ".join(row["structure"] for row in rows)

    *others, last = (words.format(where(found[verdict])) for verdict, words in PLAIN.items() if verdict in found)
    return f"The model {quoted([model])} {''.join(f'{each}, ' for each in others)}{'and ' * bool(others)}{last}."


def _raters(row: Row) -> Row:
    """Return the raters' side of a row of validation-means."""
    return row | {key: row[f"raters_{key}"] for key in ("mean", "sd", "ci_low", "ci_high")}


def _difference(row: Row | None) -> Cell:
    """Return the paired difference of a row of validation-means."""
    if row is None:
        return spread(None)
    ends = {"sd": row["difference_sd"], "ci_low": row["difference_low"], "ci_high": row["difference_high"]}
    return spread(row | ends | {"mean": row["difference"]}, like=scale(row), sign="+")


def _verdict_sheet(page: Page, verdicts: list[Row]) -> Sheet:
    dice = {(row["model"], row["structure"]): row for row in page.rows("validation-means", metric="dice")}
    rows = []
    for row in verdicts:
        own = dice.get((row["model"], row["structure"]))
        names = [
            Cell(row["structure"], row["model"]),
            Cell(row["verdict"], kind=row["verdict"]),
            Cell(str(row["cases"])),
        ]
        worst, blank = Cell(number(row["worst_case"], 0.5, sign="+")), Cell(str(row["misses"]))
        rows.append([*names, _difference(own), worst, spread(own), spread(own and _raters(own)), blank])
    headings = "Structure and model,Verdict,Cases,Difference,Worst case,Model's Dice,Raters' Dice,Blank cases"
    return Sheet(list(map(Cell, headings.split(","))), rows)


def _verdict_figures(page: Page, verdicts: list[Row], many: bool) -> list[Figure]:
    """Add one figure of all verdicts, or for `many` structures those of each model."""
    margin, figures = page.result.facts["margin"], []
    cases = {
        (model, structure): [row["difference"] for row in judged(own)]
        for model, rows in grouped(page.rows("validation-cases") if many else [], "model").items()
        for structure, own in grouped(rows, "structure").items()
    }
    caption = ("Dots are cases. " if many else "") + (
        "The diamond is the mean difference, with its 95% CI. A dotted line goes on to the worst case that rare misses "
        "could hide. A CI wholly right of the margin is non-inferior (green), and left of it inferior (orange)."
    )
    for model, rows in (grouped(verdicts, "model") if many else {"": verdicts}).items():
        keys = [key for key in ("model", "structure") if len(grouped(rows, key)) > 1] or ["model"]
        found = [
            Estimate(
                ", ".join(row[key] for key in keys),
                row["difference"],
                row["ci_low"],
                row["ci_high"],
                cases.get((row["model"], row["structure"]), ()),
                VERDICTS[row["verdict"]],
                row["worst_case"],
            )
            for row in rows
        ]
        name, title = (f"verdict-{model}", f"{model} against the raters") if many else ("verdict", "The verdict")
        figures += page.strips(
            name, title, caption, found, "Model's Dice minus the raters'", {-margin: "Margin", 0.0: ""}
        )
    return figures


def _metric_sheets(page: Page, verdicts: list[Row]) -> dict[str, Sheet]:
    """Return a table for each model and structure if they are few, and otherwise one for each metric."""
    order = {(row["model"], row["structure"]): at for at, row in enumerate(verdicts)}
    rows = sorted(page.rows("validation-means"), key=lambda row: order[row["model"], row["structure"]])
    few, sheets = len(verdicts) <= MAX_APART, dict[str, Sheet]()
    for row in rows:
        pair = f"{row['model']} on {row['structure']}"
        headings = ["Metric" if few else "Structure and model", "Cases", "Model", RATERS, "Difference"]
        own = sheets.setdefault(pair if few else labelled(row), Sheet(list(map(Cell, headings)), []))
        name, theirs = Cell(labelled(row)) if few else Cell(row["structure"], row["model"]), _raters(row)
        difference = _difference(row)
        own.rows.append([name, Cell(str(row["cases"])), spread(row), spread(theirs, like=scale(row)), difference])
    return sheets


def _metric_figures(page: Page) -> list[Figure]:
    figures, models = [], page.result.facts["models"]
    for structure, cases in grouped(page.rows("validation-cases"), "structure").items():
        by_model = {model: judged(own) for model, own in grouped(cases, "model").items()}
        for key in page.key(PLOTTED).split():
            if not (rows := page.rows("validation-means", structure=structure, metric=key)):
                continue
            found = [
                estimate(
                    row["model"],
                    row,
                    (case[key] for case in by_model[row["model"]]),
                    chart_color(models.index(row["model"])),
                )
                for row in rows
            ]
            marks = {} if key in PAIRWISE.split() else {0.0: ""}
            if not marks:
                theirs = (case[f"raters_{key}"] for case in by_model[rows[0]["model"]])
                found.append(estimate(RATERS, _raters(rows[0]), theirs, GREY))
            figures += page.strips(
                f"cases-{key}-{structure}", f"{rows[0]['title']} of {structure}", "", found, labelled(rows[0]), marks
            )
    return figures


def _comparison_sheet(page: Page) -> Sheet:
    rows = [
        [
            Cell(row["structure"]),
            Cell(f"{row['model']} minus {row['other']}"),
            Cell(str(row["cases"])),
            spread(row | {"mean": row["difference"], "unit": ""}, sign="+"),
        ]
        for row in page.rows("model-comparison")
    ]
    return Sheet(list(map(Cell, ["Structure", "Models", "Cases", "Difference in Dice"])), rows)


def _pictures(page: Page, model: str) -> list[Figure]:
    """Add the outlines of a model's worst cases. Where it drew nothing there is nothing to see, so those are listed."""
    figures = []
    behind = [row for row in page.rows("validation-cases", model=model, status=DRAWN) if row["difference"] < 0]
    for row in sorted(behind, key=lambda row: row["difference"])[:WORST]:
        case, structure = row["case"], row["structure"]
        caption = f"Its Dice is {number(row['dice'], 0.5)}, and the raters' {number(row['raters_dice'], 0.5)}."
        draw = Outlines(case, structure, {}, model)
        figures.append(page.add(f"outlines-{model}-{case}-{structure}", f"{case}, {structure}", caption, draw))
    return figures
