"""What a user reads of a pilot's forecasts: the conclusion, the tables and the charts."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..colors import CHART
from ..inputs import numbered, quoted
from ..result import Chart, Column, Result, Series, Table
from ..tables import Heading, Row, Schema, from_columns
from . import scans
from .accuracy import DiceForecast
from .curve import ErrorCurve
from .forecast import MAX_ATLASES, Forecast, Needed, Parameter
from .options import FEW_STRUCTURES, CurveOptions
from .store import Arrays

ALL = "all structures"
UNCHANGED: Any = ...
STORED_ARRAYS = ("sizes", "errors", "volumes")
BLUE, ORANGE, PALE_BLUE, GREY, BLACK = CHART[0], CHART[1], CHART[5], (0.5,) * 3, (0.1,) * 3
MEANINGS = {
    "delta": "randomness: the lowest error for this k",
    "beta": "complexity: the error that atlases can remove",
    "D": "dimension: the higher, the slower the fall",
    "alpha": "the lowest error for any k",
    "gamma": "the cost of few neighbours: delta = alpha + gamma / k",
}
COLUMNS = {
    "structure": Heading("Structure", "The structure"),
    "parameter": Heading("Parameter", "Of MSE(M) = delta + beta (k / M)^(4 / D)"),
    "value": Heading("Value", "Undefined where the pilot does not determine it"),
    "fitted": Heading("Fitted value", "The value in the fitted curve, whether or not it is determined"),
    "low": Heading("90% low", "The low end of the 90% interval"),
    "high": Heading("90% high", "The high end of the 90% interval"),
    "determined": Heading("Determined", "Whether the interval is narrow enough for the value to be reported"),
    "atlases": Heading("Atlases", "The size of the database"),
    "measured": Heading(
        "Measured error", "The summed squared error over the mean volume, with each case in turn as the target"
    ),
    "predicted": Heading("Fitted error", "The fitted error"),
    "best_k": Heading("Best k", "The k with the lowest error"),
    "largest_tried": Heading(
        "Largest k tried", "The largest k that was tried. If that is the best, a larger one may be better"
    ),
    "error": Heading("Error", "The summed squared error over the structure's mean volume"),
    "basis": Heading("Basis", "Whether the best k was measured, or predicted from the largest size that was"),
    "target_error": Heading("Target error", "The error that was asked for"),
    "answer": Heading("Answer", "reachable, unreachable or cannot tell"),
    "target_dice": Heading("Target Dice", "The mean Dice that was asked for"),
    "dice": Heading("Dice", "The mean Dice of the segmenter, with each case in turn as the target"),
    "predicted_dice": Heading("Fitted Dice", "The mean Dice that the fitted curve gives"),
    "dice_twice": Heading("Dice with twice the atlases", "The fitted Dice for twice the pilot's size"),
    "needed": Heading("Atlases needed", "How many give the target Dice"),
}
TABLES = {
    "summary": ("Atlases for the target Dice", "structure needed low high answer target_dice atlases dice dice_twice"),
    "dice": ("Dice by number of atlases", "structure atlases dice predicted_dice low high"),
    "answer": ("k-nearest: atlases for the target error", "structure target_error answer atlases low high"),
    "parameters": ("k-nearest: parameters as numbers", "structure parameter value low high determined fitted"),
    "curve": ("k-nearest: error by number of atlases", "structure atlases measured predicted low high"),
    "best-k": ("k-nearest: best k", "structure atlases best_k error largest_tried basis"),
    "cases": ("Atlases", "structure case used dice error similarity reason"),
}
SCHEMA = scans.SCHEMA | Schema(TABLES, COLUMNS)


def with_answer(result: Result, curves: Mapping[str, ErrorCurve], scores: Arrays) -> Result:
    """Return the result with its answer, and with what `retarget` needs to give another."""
    result.facts["structures"] = {
        name: {"error": float(curve.mse[-1])}
        | {key: each.value if each.determined else None for key, each in curve.parameters.items()}
        for name, curve in curves.items()
    }
    result.arrays = {
        f"{key}{at}": getattr(curve, key) for at, curve in enumerate(curves.values()) for key in STORED_ARRAYS
    }
    result.arrays |= {"dice-sizes": scores["sizes"], "dice": scores["dice"]}
    rows = []
    for name, curve in dice_forecasts(result).items():
        sizes, measured = _table_sizes(curve.sizes, curve.dice)
        low, high = curve.interval(sizes)
        own = from_columns(atlases=sizes, dice=measured, predicted_dice=curve.predict(sizes), low=low, high=high)
        rows += [{"structure": name} | row for row in own]
    result.tables.insert(0, SCHEMA.table("dice", rows))
    for facts, dice in zip(result.facts["structures"].values(), scores["dice"], strict=True):
        facts["dice"] = float(dice[:, -1].mean())
    return retarget(result)


def forecasts(result: Result) -> dict[str, Forecast]:
    """Return each structure's k-nearest curve from an atlas-size result, be it fresh or stored."""
    k, seed = result.settings["k"], result.settings["seed"]
    return {
        name: Forecast(k, **{key: result.arrays[f"{key}{at}"] for key in STORED_ARRAYS}, seed=seed)
        for at, name in enumerate(result.facts["structures"])
    }


def dice_forecasts(result: Result) -> dict[str, DiceForecast]:
    """Return each structure's forecast of Dice from an atlas-size result, and that of their mean if there are several.

    The mean goes by the name "all structures". A result of release 0.1.0 has none of them.
    """
    if "dice" not in result.arrays:
        return {}
    names, scores = list(result.facts["structures"]), list(result.arrays["dice"])
    if len(names) > 1:
        names, scores = [numbered([*names, ALL])[-1], *names], [np.mean(scores, axis=0), *scores]
    sizes, seed = result.arrays["dice-sizes"], result.settings["seed"]
    return {name: DiceForecast(sizes, own, seed) for name, own in zip(names, scores, strict=True)}


def retarget(
    result: Result, target_error: float | None = UNCHANGED, *, target_dice: float | None = UNCHANGED
) -> Result:
    """Return an atlas-size result as it would be for another target error or Dice. Nothing is measured again."""
    asked: dict[str, Any] = {"target_error": target_error, "target_dice": target_dice}
    asked = {key: result.settings.get(key) if value is UNCHANGED else value for key, value in asked.items()}
    chosen = CurveOptions(**asked, maps=result.settings.get("maps"))
    error, dice, curves, dices = chosen.target_error, chosen.target_dice, forecasts(result), dice_forecasts(result)
    answers = [{"structure": name, "target_error": error or math.nan} | _answer(c, error) for name, c in curves.items()]
    summary = [{"structure": name} | _summary(curve, dice) for name, curve in dices.items()]
    lines = [dice_sentence(name, curve, dice) for name, curve in dices.items()]
    if len(curves) > FEW_STRUCTURES and dices:
        worst = min(summary[1:], key=lambda row: row["dice"])
        lines[1:] = [f'The lowest Dice of the {len(curves)} is {worst["dice"]:.3f}, for "{worst["structure"]}".']
    if not dices or (error and len(curves) <= FEW_STRUCTURES):
        lines += [sentence(name, curve, error) for name, curve in curves.items()]
    if dice and not dices:
        lines.append("This result has no forecast of the Dice. Run it again to answer for a target Dice.")
    if failed := result.facts.get("failed_registrations"):
        lines.append(not_found(failed, result.facts["atlases"]))
    each_own = chosen.with_maps(len(curves)) or not dices
    charts = [
        _dice_chart(name, curve, dice, first=not at)
        for at, (name, curve) in enumerate(dices.items())
        if each_own or not at
    ]
    kept = [table for table in result.tables if table.name not in ("answer", "summary")]
    return replace(
        result,
        conclusion="\n".join(lines),
        tables=[*[SCHEMA.table("summary", summary)] * bool(dices), *kept, SCHEMA.table("answer", answers)],
        charts=charts + [_chart(name, curve, error) for name, curve in curves.items() if each_own],
        settings=result.settings | {"target_error": error, "target_dice": dice},
    )


def not_found(names: Sequence[str], count: int) -> str:
    return (
        f"Registration failed in {len(names)} of {count} cases, where the structures were not found: "
        f"{quoted(names, 3)}. They are not in the forecasts, so expect as many misses among new scans."
    )


def dice_sentence(name: str, curve: DiceForecast, target: float | None) -> str:
    """Return the conclusion for one structure, in Dice."""
    size, subject = int(curve.sizes[-1]), {"merged": "Merged labels", ALL: "All structures"}.get(name, name)
    now = f"{size} atlases give {curve.dice[-1]:.3f}"
    if target is None:
        low, high = curve.interval(2 * size)
        more = f"{2 * size} would give {curve.predict(2 * size):.3f} (90% interval {low:.3f} to {high:.3f})"
        return f"{subject}: {size} atlases give a Dice of {curve.dice[-1]:.3f}, and {more}."
    goal, answer = f"a Dice of {target:g}", curve.atlases_needed(target)
    if isinstance(answer, Needed):
        if answer.high == curve.sizes[0]:
            return f"{subject}: {goal} needs only {answer.high} atlas{'es' * (answer.high > 1)}; {now}."
        interval = f"90% interval {answer.low:,} to {answer.high:,}"
        return f"{subject}: {goal} needs about {answer.count:,} atlases ({interval}); {now}."
    if answer == "unreachable":
        return f"{subject}: {goal} is out of reach; {now}, and any number at most {curve.interval(np.inf)[1]:.3f}."
    count, low, _ = curve.shortfall.crossings(1 - target)
    least = f"at least {low:,}" if low else f"over {MAX_ATLASES:,}"
    guess = f"about {count:,} atlases ({least})" if count else f"{least} atlases"
    return f"{subject}: {goal} needs {guess}, but this pilot cannot tell if any number is enough; {now}."


def warnings(curves: Mapping[str, ErrorCurve]) -> list[str]:
    first = next(iter(curves.values()))
    flat = [name for name, curve in curves.items() if curve.mse[-1] >= curve.mse[0] > 0]
    reason = "so similar images do not have similar labels here"
    notes = [f"The k-nearest error of {quoted(flat, 3)} does not fall as atlases are added, {reason}."] * bool(flat)
    if first.sizes[-1] < 3 * first.k:
        notes.append(
            f"The pilot is small for k = {first.k}, so the k-nearest error is loosely forecast, and too high. "
            f"{len(first.volumes)} cases suit a k of at most {max(first.sizes[-1] // 4, 1)}."
        )
    return notes


def sentence(name: str, curve: Forecast, target: float | None) -> str:
    """Return the conclusion for one structure."""
    size, floor = int(curve.sizes[-1]), curve.parameters["delta"]
    now = f"{size} atlases give {curve.mse[-1]:.3g}"
    subject = ("the merged labels" if name == "merged" else f'"{name}"') + " by the k-nearest estimator"
    if target is None:
        low, high = curve.interval(2 * size)
        limit = f"with ever more it levels off near {floor.value:.3g}"
        return (
            f"For {subject}, {size} atlases give an error of {curve.mse[-1]:.3g} and {2 * size} would give "
            f"{curve.predict(2 * size):.3g} (90% interval {low:.3g} to {high:.3g}); "
            f"{limit if floor.determined else 'this pilot cannot tell how low it could go'}."
        )
    goal, answer = f"an error of {target:g}", curve.atlases_needed(target)
    if isinstance(answer, Needed):
        if answer.high == curve.k:
            return f"For {subject}, {goal} needs only {curve.k} atlases, the fewest for this k; {now}."
        interval = f"90% interval {answer.low:,} to {answer.high:,}"
        return f"For {subject}, {goal} needs about {answer.count:,} atlases ({interval}); {now}."
    if answer == "unreachable":
        return (
            f"For {subject}, {goal} is unreachable with k = {curve.k}: {now}, and however many are added the error "
            f"levels off between {floor.low:.3g} and {floor.high:.3g}."
        )
    count, low, _ = curve.crossings(target)
    guess = f" and perhaps about {count:,}" if count else ""
    least = f"at least {low:,}" if low else f"over {MAX_ATLASES:,}"
    risk = (
        f"{now} here, which may not hold for other cases"
        if curve.mse[-1] <= target
        else f"it may be out of reach; {now}"
    )
    return f"For {subject}, this pilot cannot tell how many atlases reach {goal}: it takes {least}{guess}, and {risk}."


def _answer(curve: Forecast, target: float | None) -> Row:
    if target is None:
        return {"answer": "no target"}
    answer = curve.atlases_needed(target)
    if isinstance(answer, Needed):
        return {"answer": "reachable", "atlases": answer.count} | answer._asdict()
    return {"answer": answer, "low": curve.crossings(target)[1] or math.nan}


def _summary(curve: DiceForecast, target: float | None) -> Row:
    answer, size = _answer(curve.shortfall, target and 1 - target), int(curve.sizes[-1])
    # Unlike the interval's upper end, the best guess of the count is worth giving even if the pilot cannot be sure.
    needed = target and answer["answer"] != "unreachable" and curve.shortfall.crossings(1 - target)[0]
    now = {"atlases": size, "dice": curve.dice[-1], "dice_twice": curve.predict(2 * size)}
    return answer | now | {"target_dice": target or math.nan, "needed": needed or math.nan}


def _series(curve: Forecast, target: float | None, limit: str) -> list[Series]:
    answer = target and curve.atlases_needed(target)
    last = max(10 * curve.sizes[-1], 1.5 * answer.count if isinstance(answer, Needed) else 0)
    sizes, ends = np.geomspace(curve.k, last, 60), [float(curve.k), float(last)]
    sizes[0] = curve.k
    low, high = curve.interval(sizes)
    shown = np.unique(np.searchsorted(curve.sizes, np.geomspace(curve.k, curve.sizes[-1], 16).round()))
    limit += "" if curve.parameters["delta"].determined else " (not determined)"
    return [
        Series("Measured", curve.sizes[shown], curve.mse[shown], "points", BLACK),
        Series("Fitted", sizes, curve.predict(sizes), "line", BLUE),
        Series("90% high", sizes, high, "line", PALE_BLUE),
        Series("90% low", sizes, low, "line", PALE_BLUE),
        Series(limit, ends, [curve.delta] * 2, "dashed", GREY),
        *([Series("Target", ends, [target] * 2, "dashed", ORANGE)] if target else []),
    ]


def _chart(name: str, curve: Forecast, target: float | None) -> Chart:
    title, series = f"k-nearest error: {name}, k = {curve.k}", _series(curve, target, "Floor")
    return Chart(f"curve-{name}", title, "Atlases", "Error (MSE / volume)", series, True)


def _dice_chart(name: str, curve: DiceForecast, target: float | None, *, first: bool) -> Chart:
    swapped = {"90% high": "90% low", "90% low": "90% high"}
    series = _series(curve.shortfall, target and 1 - target, "Ceiling")
    series = [replace(each, label=swapped.get(each.label, each.label), y=1 - np.asarray(each.y)) for each in series]
    return Chart("dice" if first else f"dice-{name}", f"Dice: {name}", "Atlases", "Dice", series, True)


def _table_sizes(sizes: NDArray, measured: NDArray) -> tuple[list[int], list[float]]:
    """Return the measured sizes and round ones up to twenty times the pilot's, and what was measured at each."""
    rounds = (lead * 10**power for power in range(6) for lead in (1, 2, 5))
    larger = [size for size in rounds if sizes[-1] < size <= 20 * sizes[-1]]
    return [*sizes.tolist(), *larger], [*measured, *[math.nan] * len(larger)]


def curve_tables(curves: Mapping[str, ErrorCurve], options: CurveOptions) -> list[Table]:
    makers = {"parameters": _parameter_rows, "curve": _curve_rows, "best-k": _best_k_rows}
    return [_overview(curves)] * options.with_maps(len(curves)) + [
        SCHEMA.table(table, [{"structure": name} | row for name, curve in curves.items() for row in make(curve)])
        for table, make in makers.items()
    ]


def _parameter_rows(curve: ErrorCurve) -> Iterator[Row]:
    for key, each in curve.parameters.items():
        value = each.value if each.determined else math.nan
        yield each._asdict() | {"parameter": key, "value": value, "fitted": each.value}


def _curve_rows(curve: ErrorCurve) -> Iterator[Row]:
    sizes, measured = _table_sizes(curve.sizes, curve.mse)
    low, high = curve.interval(sizes)
    yield from from_columns(atlases=sizes, measured=measured, predicted=curve.predict(sizes), low=low, high=high)


def _best_k_rows(curve: ErrorCurve) -> Iterator[Row]:
    for size in _table_sizes(curve.by_k.sizes, curve.mse)[0]:
        row = {"atlases": size, "best_k": curve.best_k(size), "basis": "predicted"}
        if size <= curve.sizes[-1]:
            errors = curve.errors_by_k(size)
            row |= {"error": min(errors.values()), "largest_tried": max(errors), "basis": "measured"}
        yield row


def cases_table(cases: list[Row], failed: Sequence[str], curves: Mapping[str, ErrorCurve], scores: Arrays) -> Table:
    """Return a row for each structure and case, with the case's Dice and error as the target."""
    missed = {"used": False, "reason": "its registration failed, as the structures were not found in it"}
    cases, rows = [row | missed if row["case"] in failed else row for row in cases], []
    for (name, curve), dice in zip(curves.items(), scores["dice"], strict=True):
        errors = iter(curve.errors[:, -1] / curve.volumes.mean())
        targets = dict(zip(scores["targets"], dice[:, -1], strict=True))
        for case, row in enumerate(cases):
            error = next(errors) if row["used"] else math.nan
            rows.append(row | {"structure": name, "dice": targets.get(case, math.nan), "error": error})
    return SCHEMA.table("cases", rows)


def _overview(curves: Mapping[str, ErrorCurve]) -> Table:
    """Return a table with a row for each parameter and a column for each structure."""
    names = numbered(["parameter", *curves, "meaning"])
    cells = [[*MEANINGS], *([_in_words(c.parameters[key]) for key in MEANINGS] for c in curves.values())]
    # The keys are the user's names, which no schema can list.
    headings = [
        COLUMNS["parameter"],
        *(Heading(name, "The value and its 90% interval") for name in curves),
        Heading("Meaning", ""),
    ]
    columns = zip(names, [*cells, [*MEANINGS.values()]], headings, strict=True)
    return Table(
        "overview",
        "k-nearest: parameters",
        [Column(key, values, **heading._asdict()) for key, values, heading in columns],
    )


def _in_words(parameter: Parameter) -> str:
    value = f"{parameter.value:.3g}" if parameter.determined else "not determined"
    return value if math.isnan(parameter.low) else f"{value} ({parameter.low:.3g} to {parameter.high:.3g})"
