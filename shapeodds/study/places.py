"""Where masks stray furthest from a consensus."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..consensus import count_votes
from ..distances import nearest_voxels
from ..inputs import Box, Mask, Structure
from ..morphology import indices_of, label, rim
from ..progress import Progress
from ..tables import Row
from .metrics import VoxelUnits

MAX_PLACES = 10
"""How many places a list holds, and how many more if they are separate parts."""
USUAL_PERCENTILE = 75
"""A place reaches further from the outline than the differences do along this percentage of it."""


@dataclass(frozen=True)
class Place:
    side: str
    """Whether it is "outside" or "inside" the consensus, or "separate" from it."""
    index: tuple[int, ...]
    """Its voxel furthest from the outline, or the middle one of a separate part."""
    voxels: int
    reach: float
    weight: float

    def row(self, units: VoxelUnits) -> Row:
        position = dict(zip("RAS", units.grid.world(self.index).tolist(), strict=True))
        return position | {"volume": units.size(self.voxels), "reach": self.reach}


def disagreements(structure: Structure, consensus: Mask, units: VoxelUnits, progress: Progress) -> list[Row]:
    """Return the rows of the places where the raters differ most from their consensus."""
    kinds = {"separate": "separate part left out", "outside": "left out", "inside": "kept, but disputed"}
    masks = structure.masks
    box = Box.around(mask.box for mask in (consensus, *masks.values()))
    drawn = count_votes(list(masks.values()), box)
    dissent = np.where(
        consensus.on(box), len(masks) - count_votes(list(structure.abstained.values()), box) - drawn, drawn
    )
    rows = []
    for rank, place in enumerate(find_places(dissent, box, consensus, units, progress, by_reach=True), 1):
        voxel = Box.between(place.index, np.add(place.index, 1))
        found = {
            "rank": rank,
            "kind": kinds[place.side],
            "disagreement": units.size(place.weight / len(masks)),
            "drawn_by": ", ".join(rater for rater, mask in masks.items() if mask.on(voxel).any()),
        }
        rows.append(found | place.row(units))
    return rows


def find_places(
    weights: NDArray, box: Box, consensus: Mask, units: VoxelUnits, progress: Progress, *, by_reach: bool = False
) -> list[Place]:
    """Return the heaviest places, heaviest first.

    `weights` covers `box`, which holds the consensus, and is zero wherever nothing differs from the consensus.
    Small differences run all along an outline and would join every place into one, so they are set aside first.
    `by_reach` multiplies each voxel's weight by its distance from the outline, so a bulge outweighs a thin sheet.
    """
    border = [(0, 0) if axis == units.flat_axis else (1, 1) for axis in range(3)]
    box = box.grown([before for before, _ in border])
    weights, inside = np.pad(weights, border), consensus.on(box)
    differs = weights > 0
    progress(0.0, "Finding the places of disagreement")
    pieces, count = label(differs | inside)
    inner_rim, outer_rim, beyond = (indices_of(each) for each in (rim(inside), rim(~inside), differs & ~inside))
    attached = (np.bincount(pieces[*inner_rim.T], minlength=count + 1) > 0)[pieces[*beyond.T]]

    places = []
    for side, indices, outline in (
        ("separate", beyond[~attached], inner_rim),
        ("outside", beyond[attached], inner_rim),
        ("inside", indices_of(differs & inside), outer_rim),
    ):
        if not len(indices):
            continue
        reach, usual = _reach(indices, outline, units, progress)
        if side != "separate":
            unusual = reach > usual if reach.max() > usual else reach == usual
            indices, reach = indices[unusual], reach[unusual]
        own = weights[*indices.T] * (np.nan_to_num(reach, nan=1) if by_reach else 1)
        for members, weight in _heaviest_parts(indices, own):
            offsets = (indices[members] - indices[members].mean(axis=0)) * units.grid.spacing
            off_centre = np.linalg.norm(offsets, axis=1)
            best = np.argmin(off_centre) if side == "separate" else np.lexsort((off_centre, -reach[members]))[0]
            index = tuple((indices[members[best]] + box.start).tolist())
            places.append(Place(side, index, len(members), float(reach[members].max()), weight))
    places.sort(key=lambda place: -place.weight)
    return places[:MAX_PLACES] + [place for place in places[MAX_PLACES:] if place.side == "separate"]


def _reach(points: NDArray, rim: NDArray, units: VoxelUnits, progress: Progress) -> tuple[NDArray, float]:
    """Return each point's distance from the rim, and how far points usually reach from it."""
    if not len(rim):
        return np.full(len(points), np.nan), 0.0
    thick = np.arange(3) != units.flat_axis
    distances, feet = nearest_voxels(points[:, thick], rim[:, thick], units.spacing, progress)
    # Rounded, so that equal distances compare equal.
    reach, furthest = distances.astype(np.float32), np.zeros(len(rim), np.float32)
    np.maximum.at(furthest, feet, reach)
    return reach, float(np.percentile(furthest, USUAL_PERCENTILE, method="lower"))


def _heaviest_parts(indices: NDArray, weights: NDArray) -> Iterator[tuple[NDArray, float]]:
    """Yield the heaviest connected parts of a set of voxels: their positions in `indices`, and their weight."""
    at = tuple(axis - axis.min() for axis in indices.T)
    region = np.zeros([axis.max() + 1 for axis in at], bool)
    region[at] = True
    parts = label(region)[0][at] - 1
    totals = np.bincount(parts, weights)
    for part in np.argsort(-totals, kind="stable")[:MAX_PLACES]:
        yield np.flatnonzero(parts == part), float(totals[part])
