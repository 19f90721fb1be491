"""One case, from the raters' segmentations to a result."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .. import solver
from ..consensus import OUTSIDE, finite
from ..errors import ShapeOddsError
from ..inputs import Box, Case, Grid, Segmentation, assemble
from ..options import takes
from ..progress import Progress, monotonic, part, parts
from ..result import Result
from ..tables import Row, grouped, in_unit, rows_of
from . import baselines, comparison, places, raters, report, storage, variability
from .fusion import Fused, HeldOutMaps, fuse, held_out, is_drawn, steps
from .metrics import entropy
from .options import Options
from .storage import OutputGrid
from .tables import SCHEMA


@dataclass(eq=False)
class Study:
    """A case that has been fused. Each step adds to its result and to the rows of its tables."""

    fused: list[Fused]
    options: Options
    output: OutputGrid
    result: Result
    rows: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))

    def drawn(self, progress: Progress) -> list[tuple[Fused, Progress]]:
        """Return `each` without the structures that every rater left empty."""
        return [(each, step) for each, step in self.each(progress) if is_drawn(each.structure)]

    def each(self, progress: Progress) -> list[tuple[Fused, Progress]]:
        return list(zip(self.fused, steps([[each.structure] for each in self.fused], progress), strict=True))


@takes(Options)
def consensus(
    segmentations: Sequence[Segmentation],
    *,
    reference: Grid | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Result:
    """Fuse every structure of the raters' segmentations and, on request, judge the raters and compare methods.

    Parameters
    ----------
    segmentations
        One for each rater.
    reference
        The grid of the scan. By default the raters' finest is used.
    progress
        Called with the fraction done and a message. It can raise `Cancelled`.

    Returns
    -------
    Result
        The images, segmentations and tables that docs/consensus.md lists, and what `score` needs.
    """
    chosen = Options(**options)
    matching = part(progress, 0, 0.02)
    case = assemble(
        segmentations,
        structures=chosen.structures,
        mapping=chosen.mapping,
        reference=reference,
        classes=chosen.classes,
        sparse=chosen.sparse,
        progress=matching,
    )
    return analyse(case, progress=part(progress, 0.02, 1), **options)


def analyse(case: Case, *, progress: Progress | None = None, **options: Any) -> Result:
    """Do what `consensus` does, for masks that are already matched and on one grid."""
    chosen = Options(**options)
    if chosen.reference_rater is not None and chosen.reference_rater not in case.raters:
        raise ShapeOddsError(
            f'There is no rater "{chosen.reference_rater}" to use as the reference. There are {", ".join(case.raters)}.'
        )
    # Each step that was asked for, with its rough cost in solves.
    plan: dict[Callable[[Study, Progress], None], float] = {
        _add_maps: 0.1,
        _add_uncertainty: chosen.uncertainty,
        _add_variability: chosen.variability,
        _add_contours: 0.1 * bool(chosen.variability or chosen.contours),
        _add_raters: chosen.compare_raters * len(case.raters),
        _add_reference: chosen.reference_rater is not None,
        _add_comparison: chosen.compare_methods * 15 * len(case.raters),
        _add_other_methods: 3 * len(chosen.write_methods),
    }
    fusing, *later = parts(monotonic(progress), [1 if chosen.smoothness else 6, *plan.values()])

    fused, notes = fuse(case, chosen, fusing)
    output = OutputGrid(case.grid, Box.around(each.fit.extent for each in fused), case.scan)
    result = Result("consensus", "", notes=case.notes + notes, inputs=dict(case.raters), settings=chosen.settings())
    study = Study(fused, chosen, output, result)
    study.rows["structures"] = report.structure_rows(case, fused, output.units)
    for (step, cost), share in zip(plan.items(), later, strict=True):
        if cost:
            step(study, share)
    result.tables = [
        SCHEMA.table(name, study.rows[name], output.units.measure) for name in SCHEMA.tables if name in study.rows
    ]
    result.conclusion = report.conclusion(study.rows, output.units)
    part(progress)(1.0, "Done")
    return in_unit(storage.store(result, output, fused), case.grid.unit)


def _add_maps(study: Study, progress: Progress) -> None:
    output, result = study.output, study.result
    for each, step in study.each(progress):
        step(0.0, "Making the volumes")
        name, fit = each.structure.name, each.fit
        result.images.append(output.image(f"probability-{name}", "probability", solver.sigmoid(fit.field), fit.box))
        if study.options.log_odds:
            result.images.append(output.image(f"log-odds-{name}", "log-odds", finite(fit.field), fit.box, OUTSIDE))
    result.segmentations.append(output.segmentation("consensus", [(each.structure, each.mask) for each in study.fused]))
    study.rows["objects"] = [row for each in study.fused for row in report.object_rows(each, output.units)]
    if any(each.fit.curve for each in study.fused):
        study.rows["smoothness"] = report.smoothness_rows(study.fused)
        result.charts.append(report.smoothness_chart(study.fused))


def _add_uncertainty(study: Study, progress: Progress) -> None:
    for each, step in study.drawn(progress):
        name, fit = each.structure.name, each.fit
        image = study.output.image(f"entropy-{name}", "scalar", entropy(fit.field), fit.box, unit="bits")
        study.result.images.append(image)
        found = places.disagreements(each.structure, each.mask, study.output.units, step)
        study.rows["places"] += [{"structure": name} | row for row in found]


def _add_variability(study: Study, progress: Progress) -> None:
    for each, step in study.drawn(progress):
        if found := variability.measure(each, study.output, step):
            study.result.surfaces.append(found.surface())
            study.rows["variability"] += found.rows()
            study.rows["offsets"] += found.rater_rows()
        elif each.mask.count:
            study.result.notes.append(f"{each.structure.name} has no local SD: no two raters outline its consensus.")


def _add_contours(study: Study, progress: Progress) -> None:
    structures, units = [each.structure for each in study.fused], study.output.units
    for level in study.options.contours:
        found = [(each, variability.contour(each, level)) for each in structures]
        study.result.segmentations.append(
            study.output.segmentation(f"at-least-{level}" if level.isdigit() else level, found)
        )
        study.result.notes += [
            f"{each.name} has {report.counted(len(each.masks), 'rater')}, so its contour of at least {level} is empty."
            for each in structures
            if level.isdigit() and int(level) > len(each.masks)
        ]
    if rows := [row for each in structures for row in variability.agreement_rows(each, units)]:
        study.rows["volume-agreement"] = rows
        study.result.charts.append(variability.agreement_chart(rows, units.measure))


def _add_raters(study: Study, progress: Progress) -> None:
    units, rows = study.output.units, study.rows
    judged, maps = [], {}
    for rater, each, others in held_out(study.fused, study.options.exclusive, progress):
        judged.append(raters.judged(rater, each, others, units, study.options.surface_tolerance, progress))
        if each not in maps:
            maps[each] = HeldOutMaps.of(each.structure, others.box, 0.0, np.zeros_like(others.field))
        maps[each].add(others, 1 / len(each.structure.masks))
        if rater == max(each.structure.masks, key=each.raters.index):
            storage.store_held_out(study.result, study.fused.index(each), maps.pop(each))
    by_structure = grouped(judged, "structure")
    for structure in (each.structure for each in study.fused):
        if structure.name not in by_structure:
            study.result.notes.append(f"{structure.name} has one rater, so there is no one to compare.")
            continue
        pairs = raters.pairs(structure)
        own = raters.ranked_by_dice(by_structure[structure.name], pairs)
        rows["raters"] += own
        rows["pairs"] += pairs
        rows["agreement"].append(raters.agreement(structure, own, pairs, units))
    if judged:
        rows["ranking"] = raters.ranking(rows["raters"])


def _add_reference(study: Study, progress: Progress) -> None:
    reference, tolerance = str(study.options.reference_rater), study.options.surface_tolerance
    for each, step in study.each(progress):
        if reference in each.structure.masks:
            found = raters.against_reference(each.structure, reference, study.output.units, tolerance, step)
            study.rows["reference"] += found
        else:
            study.result.notes.append(f"The reference rater, {reference}, left out {each.structure.name}.")


def _add_comparison(study: Study, progress: Progress) -> None:
    if study.options.exclusive:
        study.result.notes.append("The methods are compared on each structure alone, ShapeOdds included.")
    for each, step in study.drawn(progress):
        if len(each.structure.masks) < comparison.MIN_RATERS:
            study.result.notes.append(
                f"{each.structure.name}: comparing methods takes three raters, one to hold out and two to tune on."
            )
            continue
        for name, rows in comparison.compare(each, study.options.by_object, step).items():
            study.rows[name] += rows


def _add_other_methods(study: Study, progress: Progress) -> None:
    outlines = defaultdict(list)
    for each, step in study.drawn(progress):
        name, masks = each.structure.name, list(each.structure.masks.values())
        if len(masks) == 1:
            study.result.notes.append(f"{name} has one rater, so the other methods have nothing to fuse.")
            continue
        if each.structure.abstained:
            study.result.notes.append(f"{name}: the other methods take a rater's abstention for background.")
        methods = baselines.Baselines.beside(each)
        for method in (method for method in study.options.write_methods if method != "shapeodds"):
            fitted = methods.fit(method, masks, step)
            image = study.output.image(f"{method}-{name}", "probability", fitted.probability, fitted.box)
            study.result.images.append(image)
            outlines[method].append((each.structure, fitted.mask))
        compared = grouped(study.rows.get("staple", []), "structure")
        if "staple" in study.options.write_methods and name not in compared:
            study.rows["staple"] += comparison.staple_rows(each, methods)
    for method, found in outlines.items():
        study.result.segmentations.append(study.output.segmentation(f"consensus-{method}", found))


def rethreshold(result: Result, structure: str, threshold: float | None) -> Result:
    """Return a consensus result with one structure cut at another probability, or for None at the mean volume.

    The consensus, its volume and the conclusion change. Everything else is shared with `result`, so the tables on
    raters and places stay those of the run's own threshold.
    """
    Options(threshold=threshold, exclusive=result.settings.get("exclusive", False))
    output, old = storage.load_grid(result), storage.load_structure(result, structure)
    if result.settings.get("exclusive"):
        return result
    fused = Fused.of(old.structure, old.raters, replace(old.fit, threshold=threshold))
    result = storage.store_structure(result, result.facts["structures"][structure]["number"], fused)
    (segment,) = output.segmentation("consensus", [(old.structure, fused.mask)]).segments
    agreed, *others = result.segmentations
    agreed = replace(agreed, segments=[segment if each.name == structure else each for each in agreed.segments])
    return with_consensus(replace(result, segmentations=[agreed, *others]), [fused])


def with_consensus(result: Result, changed: Sequence[Fused]) -> Result:
    """Return a result whose tables "structures" and "objects", and whose conclusion, are those of changed masks."""
    units = storage.load_grid(result).units
    rows = {each.name: rows_of(each, units.measure) for each in result.tables}
    for fused in changed:
        name = fused.structure.name
        rows["structures"] = [
            row | report.consensus_row(fused, units) if row["structure"] == name else row for row in rows["structures"]
        ]
        if "objects" in rows:  # Format 1 has none.
            by_structure = grouped(rows["objects"], "structure") | {name: report.object_rows(fused, units)}
            rows["objects"] = [row for own in by_structure.values() for row in own]
    tables = [
        SCHEMA.table(each.name, rows[each.name], units.measure) if each.name in ("structures", "objects") else each
        for each in result.tables
    ]
    return in_unit(replace(result, conclusion=report.conclusion(rows, units), tables=tables), units.grid.unit)
