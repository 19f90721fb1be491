"""What a result keeps of a case: its volumes on one grid, and for exact later work the log-odds and the masks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..consensus import Fit
from ..errors import ShapeOddsError
from ..inputs import Box, Grid, Mask, Segment, Segmentation, Structure, Units
from ..result import Image, Result
from .fusion import Fused, HeldOutMaps, is_drawn, model_of
from .metrics import VoxelUnits


@dataclass(frozen=True, eq=False)
class OutputGrid:
    """The one grid of all outputs: `extent` of the case's `grid`."""

    grid: Grid
    extent: Box
    scan: Box | None

    @property
    def bounds(self) -> Box:
        """The scan, as far as it is known."""
        return Box.around([self.extent, self.scan or self.extent])

    @property
    def units(self) -> VoxelUnits:
        return VoxelUnits.of(self.grid, self.bounds)

    def image(
        self,
        name: str,
        kind: Literal["probability", "log-odds", "scalar"],
        values: NDArray,
        box: Box,
        outside: float = 0.0,
        unit: str = "",
    ) -> Image:
        shown = box & self.extent
        values = np.asarray(values[shown.within(box)], np.float32, order="C")
        return Image(name, kind, values, self.grid.part(self.extent), self._moved(shown), outside, unit)

    def segmentation(self, name: str, parts: Sequence[tuple[Structure, Mask]]) -> Segmentation:
        segments = []
        for structure, mask in parts:
            shown = mask.box & self.extent
            moved = Mask.of(mask.on(shown), self._moved(shown))
            segments.append(Segment(structure.name, moved, structure.color, structure.terminology, structure.label))
        scan = None if self.scan is None else self._moved(self.scan)
        return Segmentation(name, self.grid.part(self.extent), segments, scan)

    def _moved(self, box: Box) -> Box:
        return box.shifted(np.negative(self.extent.start))


def store(result: Result, output: OutputGrid, fused: list[Fused]) -> Result:
    """Return a result that keeps the maps in its facts and arrays."""
    facts = {
        "measure": output.units.measure,
        "structures": {},
        "case_grid": {
            "shape": [int(length) for length in output.grid.shape],
            "to_world": output.grid.to_world.tolist(),
            "units": output.grid.units and [list(output.grid.units.scale), output.grid.unit],
            "extent": _corners(output.extent),
            "scan": output.scan and _corners(output.scan),
        },
    }
    result = replace(result, facts=facts)
    for number, each in enumerate(fused):
        result = store_structure(result, number, each)
    return result


def store_structure(result: Result, number: int, fused: Fused) -> Result:
    """Return a result that keeps, or keeps anew, the map of one structure."""
    structure, fit = fused.structure, fused.fit
    masks = [fused.mask, *structure.masks.values(), *structure.abstained.values(), *filter(None, [fit.outline])]
    facts = {
        "number": number,
        "raters": list(structure.masks),
        "abstained": list(structure.abstained),
        "label": structure.label,
        "smoothness": None if math.isnan(fit.smoothness) else float(fit.smoothness),
        "threshold": None if fit.threshold is None else float(fit.threshold),
        "color": structure.color and [float(channel) for channel in structure.color],
        "terminology": structure.terminology,
        "box": _corners(fit.box),
    }
    arrays = {
        f"log_odds_{number}": fit.field,
        f"masks_{number}": np.concatenate([np.packbits(mask.voxels) for mask in masks]),
        f"boxes_{number}": np.array([_corners(mask.box) for mask in masks], np.float64),
    }
    structures = result.facts["structures"] | {structure.name: facts}
    return replace(result, facts=result.facts | {"structures": structures}, arrays=result.arrays | arrays)


def store_held_out(result: Result, number: int, maps: HeldOutMaps) -> None:
    """Keep what makes `score` quick. Half precision changes a score by less than the solver's tolerance does."""
    result.arrays[f"held_out_log_odds_{number}"] = maps.log_odds.astype(np.float16)
    result.arrays[f"held_out_nll_{number}"] = np.array([maps.nll])


def load_held_out(result: Result, structure: Structure) -> HeldOutMaps | None:
    """Return what `store_held_out` kept, if the raters were compared, and at the structure's present threshold."""
    facts = result.facts["structures"][structure.name]
    nll, log_odds = (result.arrays.get(f"held_out_{part}_{facts['number']}") for part in ("nll", "log_odds"))
    if nll is None or log_odds is None or facts["threshold"] != result.settings["threshold"]:
        return None
    return HeldOutMaps.of(structure, Box.between(*facts["box"]), float(nll[0]), log_odds)


def load_grid(result: Result) -> OutputGrid:
    if result.analysis != "consensus" or "case_grid" not in result.facts:
        raise ShapeOddsError(f'This is a result of "{result.analysis}". Give the consensus result of one case.')
    kept = result.facts["case_grid"]
    units = Units(tuple(kept["units"][0]), kept["units"][1]) if kept.get("units") else None
    grid = Grid(tuple(kept["shape"]), np.array(kept["to_world"]), units=units)
    return OutputGrid(grid, Box.between(*kept["extent"]), kept["scan"] and Box.between(*kept["scan"]))


def load_structure(result: Result, name: str) -> Fused:
    output, structures = load_grid(result), result.facts["structures"]
    if name not in structures:
        raise ShapeOddsError(f'The result has no consensus of "{name}". It has {", ".join(structures)}.')
    facts = structures[name]
    field, bits, boxes = (result.arrays[f"{part}_{facts['number']}"] for part in ("log_odds", "masks", "boxes"))
    masks = iter(_unpacked(bits, [Box.between(*corners) for corners in boxes]))
    # Format 1 has no abstentions, label values or outline, and only the plain model.
    agreed, by_rater = next(masks), dict(zip(facts["raters"], masks, strict=False))
    abstained, outline = dict(zip(facts.get("abstained", []), masks, strict=False)), next(masks, None)
    color = facts["color"] and tuple(facts["color"])
    structure = Structure(name, by_rater, color, facts["terminology"], facts.get("label"), abstained)
    raters = list(dict.fromkeys(rater for each in structures.values() for rater in each["raters"]))

    def load() -> Fit:
        box, grid = Box.between(*facts["box"]), output.grid
        by_object = result.settings.get("by_object", False) or not is_drawn(structure)
        model = model_of([structure], raters, box, grid.spacing, by_object=by_object)
        own = {"objects": model.structures[0], "outline": outline, "threshold": facts["threshold"]}
        return Fit(field, box, grid.box, output.extent, model, facts["smoothness"] or math.nan, **own)

    return Fused(structure, raters, agreed, load)


def load_log_odds(result: Result, name: str) -> tuple[NDArray, Box]:
    """Return a structure's map and its box, without the work of finding its objects again."""
    facts = result.facts["structures"][name]
    return result.arrays[f"log_odds_{facts['number']}"], Box.between(*facts["box"])


def _unpacked(bits: NDArray, boxes: Sequence[Box]) -> list[Mask]:
    parts = np.split(bits, np.cumsum([(box.size + 7) // 8 for box in boxes[:-1]]))
    return [
        Mask(np.unpackbits(part, count=box.size).view(bool).reshape(box.shape), box)
        for part, box in zip(parts, boxes, strict=True)
    ]


def _corners(box: Box) -> list[Any]:
    return [list(box.start), list(box.stop)]
