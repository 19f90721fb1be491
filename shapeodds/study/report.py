"""What every run says about its structures: who counted, the sizes, the smoothness, and the conclusion."""

import math

import numpy as np

from ..consensus import Curve, Presence
from ..inputs import Case, shared
from ..result import Chart, Series
from ..tables import Row, grouped, mean
from .fusion import Fused
from .metrics import VoxelUnits
from .raters import structure_size

VERDICTS = {
    "as plausible": "as plausible as the raters",
    "less plausible": "less plausible than the raters",
    "cannot tell": "cannot tell, since no two raters drew the same thing",
}
PER_CM = {"mm3": 1000, "mm2": 100}
MAX_NAMED = 12
"""How many structures a conclusion describes one by one."""


def structure_rows(case: Case, fused: list[Fused], units: VoxelUnits) -> list[Row]:
    by_name = {each.structure.name: each for each in fused}
    rows = []
    for structure in case.structures:
        found = by_name.get(structure.name)
        counted = found.structure.masks if found else {}
        row = {
            "structure": structure.name,
            "fused": found is not None,
            "raters": len(counted),
            "counted": ", ".join(counted),
            "left_out": ", ".join(rater for rater in case.raters if rater not in structure.masks),
            "empty": ", ".join(rater for rater, mask in structure.masks.items() if not mask.count),
            "mean_volume": units.size(structure_size(found.structure if found else structure)),
        }
        if found:
            row |= consensus_row(found, units)
        rows.append(row)
    return rows


def consensus_row(fused: Fused, units: VoxelUnits) -> Row:
    threshold = fused.fit.threshold or math.nan
    return {
        "smoothness": fused.fit.smoothness,
        "threshold": threshold,
        "consensus_volume": units.size(fused.mask.count),
    }


def object_rows(fused: Fused, units: VoxelUnits) -> list[Row]:
    """Return a row for each lesion, cell or part, largest first."""
    rows, presence = [], Presence(fused.objects)
    for number, each in enumerate(fused.objects, 1):
        drawn, counts = each.drawn, [mask.count for mask in each.masks.values()]
        profiles = (drawn.voxels.sum(axis=tuple(np.delete(range(3), axis))) for axis in range(3))
        centre = np.add(drawn.box.start, [np.average(range(len(own)), weights=own) for own in profiles])
        inside = shared(drawn, fused.mask)
        rows.append(
            {
                "structure": fused.structure.name,
                "object": number,
                "attached": each.attached,
                "kept": 2 * inside >= each.volume,
                "raters": len(each.masks),
                "chance": presence.chance(each),
                "drawn_by": ", ".join(fused.raters[at] for at in sorted(each.masks)),
                "not_drawn_by": ", ".join(fused.raters[at] for at in sorted(each.voters - set(each.masks))),
                "mean_volume": units.size(each.volume),
                "min_volume": units.size(min(counts)),
                "max_volume": units.size(max(counts)),
                "consensus_volume": units.size(inside),
            }
            | dict(zip("RAS", units.grid.world(centre).tolist(), strict=True))
        )
    return rows


def smoothness_rows(fused: list[Fused]) -> list[Row]:
    rows = []
    for name, curve in ((each.structure.name, each.fit.curve) for each in fused if each.fit.curve):
        points = _points(curve)
        rows += [
            {"structure": name, "smoothness": tried, "chosen": tried == curve.best}
            | {"nll": score if curve.exact else math.nan, "over_lowest": score / points[curve.best]}
            for tried, score in points.items()
        ]
    return rows


def smoothness_chart(fused: list[Fused]) -> Chart:
    """Return the cross-validation curves, each over its lowest value so that all structures fit one axis."""
    curves = [(each.structure.name, each.structure.color, each.fit.curve) for each in fused if each.fit.curve]
    # Structures that were fitted jointly share one curve.
    if len(curves) > 1 and curves[0][2] is curves[1][2]:
        curves = [("All structures", None, curves[0][2])]
    series = []
    for name, color, curve in curves:
        points = _points(curve)
        series.append(Series(name, list(points), np.divide(list(points.values()), points[curve.best]), color=color))
    series.append(
        Series("Chosen", [curve.best for *_, curve in curves], [1.0] * len(curves), "points", (0.2, 0.2, 0.2))
    )
    title = "Choice of smoothness"
    return Chart("smoothness", title, "Smoothness (mm4)", "Held-out NLL / lowest", series, True)


def _points(curve: Curve) -> dict[float, float]:
    """Return the scores by smoothness. The search ends between its trials, on the parabola through the best three."""
    points = dict(zip(curve.smoothness.tolist(), curve.score.tolist(), strict=True))
    if curve.best not in points:
        lowest = int(np.argmin(curve.score))
        near = slice(max(lowest - 1, 0), lowest + 2)
        offsets = np.log(curve.smoothness[near] / curve.best)
        points[curve.best] = float(np.polyfit(offsets, curve.score[near], len(offsets) - 1)[-1])
    return dict(sorted(points.items()))


def conclusion(rows: dict[str, list[Row]], units: VoxelUnits) -> str:
    """Return a line on each structure, which says what to do next."""
    fused = [row for row in rows["structures"] if row["fused"]]
    objects, judged, pairs = (grouped(rows.get(name, []), "structure") for name in ("objects", "raters", "pairs"))
    lines = []
    if len(fused) > MAX_NAMED:
        overlap = f" The mean Dice between raters is {mean(row['dice'] for row in rows['pairs']):.2f}." if pairs else ""
        disputed = sum(any(row["not_drawn_by"] for row in own) for own in objects.values())
        advice = f' In {disputed}, not every rater drew every object: see the table "objects".' if disputed else ""
        lines.append(f"{len(fused)} structures have a consensus.{overlap}{advice}")
    else:
        for row in fused:
            name = row["structure"]
            lines.append(
                f"{name}: {_finding(row, objects.get(name, []), judged.get(name, []), pairs.get(name, []), units)}"
            )
    if unfused := [row["structure"] for row in rows["structures"] if not row["fused"]]:
        lines.append(f"There is no consensus for {', '.join(unfused)}: see the notes.")
    if rows.get("methods"):
        scores = grouped(rows["methods"], "method")
        best = min(scores, key=lambda method: mean(row["relative_nll"] for row in scores[method]))
        lines.append(f"Of the {len(scores)} methods, {best} predicted held-out raters best.")
    return "\n".join(lines)


def _finding(structure: Row, objects: list[Row], judged: list[Row], pairs: list[Row], units: VoxelUnits) -> str:
    raters = counted(structure["raters"], "rater")
    if not structure["mean_volume"]:
        return f"all {raters} agree that it is absent."
    found = f"{size(structure['consensus_volume'], units.unit)} from {raters}"
    found += f", whose mean Dice is {mean(row['dice'] for row in pairs):.2f}." if pairs else "."
    separate = [row for row in objects if not row["attached"]]
    if len(separate) > 1:
        found += f" It has {sum(row['kept'] for row in separate)} of the {len(separate)} objects that were drawn."
    if disputed := [row for row in objects if row["not_drawn_by"]]:
        what = counted(len(disputed), "part" if all(row["attached"] for row in disputed) else "object")
        return f'{found} Check the {what} that not every rater drew, in the table "objects".'
    last = [row["rater"] for row in judged if row["rank"] == len(judged)]
    # Of two raters, neither can be told from the other.
    if last and len(judged) > 2:
        return f"{found} Check the outline of {last[0]}, who agrees least with the others."
    return f"{found} Check it on the scan."


def verdicts(rows: list[Row]) -> str:
    """Return a line on each new segmentation in the table "scores"."""
    lines = []
    for structure, scores in grouped(rows, "structure").items():
        theirs = [
            row["pairwise_dice"] for row in scores if row["role"] == "rater" and not math.isnan(row["pairwise_dice"])
        ]
        for row in (row for row in scores if row["role"] == "new"):
            line = f"{row['segmentation']}, {structure}: {VERDICTS[row['verdict']]}."
            if theirs and not math.isnan(row["pairwise_dice"]):
                span = " to ".join(dict.fromkeys(f"{each:.2f}" for each in (min(theirs), max(theirs))))
                line += f" Its mean Dice with them is {row['pairwise_dice']:.2f}; theirs with each other is {span}."
            if not math.isnan(row["coverage"]):
                line += f" It covers {row['coverage']:.0%} of the consensus, and has {row['excess']:.0%} outside it."
            if row["missed"] or row["extra"]:
                line += f" It misses {counted(row['missed'], 'object')} and has {row['extra']} extra."
            if "brier" in row:
                line += (
                    f" Its Brier score is {row['brier']:.3f}, and its calibration error {row['calibration_error']:.3f}."
                )
            lines.append(line)
    return "\n".join(lines)


def size(value: float, unit: str) -> str:
    """Return a volume or an area as clinicians read it, in cm where there is at least one."""
    per_cm = PER_CM.get(unit, math.inf)
    return f"{amount(value / per_cm)} c{unit[1:]}" if value >= per_cm else f"{amount(value)} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def amount(value: float) -> str:
    """Return a size or a score as text, with at least three digits and no exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
