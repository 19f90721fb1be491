"""Checks that segmentations which are each valid also belong together: one scan, one polarity, one set of labels.

The shares and Dice thresholds were set by hand, on generated faults, so that no valid LIDC, KiTS or BU-BIL case is
refused. `Testing.benchmarks.inputs accuracy` measures that.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np

from ..errors import ShapeOddsError
from .geometry import POSITION_TOLERANCE, Box, GeometryConflict, Grid, covering_box, index_map, same_lattice, shape_text
from .masks import Mask, Segmentation, dice, resample_mask, union
from .matching import TRUE
from .names import is_label

MAX_CROP_GAP = 100.0
"""In millimetres: how far apart two crops may lie and still be taken for parts of one unstated scan."""
MIN_INSTANCES = 6
"""From so many labels that lie on other values, the values seem to number objects rather than name classes."""
MIN_VOXELS = 100
"""A smaller image is nearly all border, and may look inverted by chance."""


class InvertedMask(ShapeOddsError):
    """A mask that looks black on white. `name` is that of its file, node or rater."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(name, message)
        self.name = name

    def __str__(self) -> str:
        return self.args[1]


def check_one_scan(raters: Mapping[str, Segmentation], reference: Grid | None, *, advice: bool = True) -> list[str]:
    """Refuse raters who cannot have drawn on the same scan, and return notes on those who only may have.

    `advice` is whether the message may suggest a reference volume.
    """
    check_pictures(raters, reference)
    scans = {name: rater.scan_grid for name, rater in raters.items()}
    _check_frames(scans | ({"the reference volume": reference} if reference else {}))
    check_geometry_conflicts(scans | ({"the reference volume": reference} if reference else {}))
    if reference:
        for name, rater in raters.items():
            if rater.drawn.size and not _overlap(rater.grid.part(rater.drawn), reference):
                raise ShapeOddsError(
                    f"What {name} drew does not overlap the reference volume. Is it of another patient, or has it "
                    "lost its origin or a transform?"
                )
        return []
    if evidence := _evidence_of_two_scans(raters):
        raise ShapeOddsError(
            f"{evidence} Is one of another patient, or has it lost its origin or a transform?"
            + " If they do belong together, give their scan as the reference volume." * advice
        )
    if apart := _disconnected(raters, lambda a, b: _overlap(a.scan_grid, b.scan_grid)):
        return [f"The images of {apart} do not overlap. Their voxels line up, so they count as crops of one scan."]
    return []


def _check_frames(grids: Mapping[str, Grid]) -> None:
    frames = {grid.frame: name for name, grid in sorted(grids.items(), reverse=True) if grid.frame}
    if len(frames) > 1:
        raise ShapeOddsError(
            f"{' and '.join(sorted(frames.values()))} are in different DICOM frames of reference, so they belong to "
            "different scans. Leave out what is not of this scan, or transfer it in the planning system."
        )


def check_pictures(raters: Mapping[str, Segmentation], reference: Grid | None = None) -> None:
    """Refuse pictures, which have no geometry, beside anything that they do not match pixel for pixel."""
    grids = {name: rater.scan_grid for name, rater in raters.items()} | (
        {"the reference": reference} if reference else {}
    )
    picture = min((name for name, rater in raters.items() if not rater.has_geometry), default=None)
    if picture is None:
        return
    for name, grid in grids.items():
        if grid.shape != grids[picture].shape:
            raise ShapeOddsError(
                f"{picture} has {shape_text(grids[picture].shape[:0:-1])} pixels, but {name} has another size "
                f"({shape_text(grid.shape[::-1])}). A picture has no origin, so all must be of one size."
            )
        if _coincide(grid, grids[picture]):
            continue
        if grid.units and grid.unit == grids[picture].unit == "mm":
            sizes = [shape_text([f"{step:.6g}" for step in each.spacing[:0:-1]]) for each in (grids[picture], grid)]
            raise ShapeOddsError(
                f"The pixels of {picture} measure {sizes[0]} mm, but those of {name} {sizes[1]} mm, or its slices lie "
                "apart differently. Give the true size as pixel_size."
            )
        raise ShapeOddsError(
            f"{picture} is a picture with no spacing or origin, so it cannot be aligned with {name}, which has them. "
            "Save them all in one format."
        )


def check_geometry_conflicts(grids: Mapping[str, Grid]) -> None:
    """Refuse images whose alignment with each other depends on which program reads their headers."""
    for name, grid in grids.items():
        for other, theirs in grids.items():
            if not grid.conflict:
                break
            # One that states a single geometry, and just this one, was saved by a program that read it as Slicer does.
            settled = not theirs.conflict and _coincide(grid, theirs)
            if not settled and not _coincide(_moved(theirs, grid.conflict), _moved(theirs, theirs.conflict)):
                raise ShapeOddsError(
                    f"{name} {grid.conflict.cause}, so programs differ on how it lines up with {other}. "
                    "Load them in Slicer, check that they lie on their scan, and save them again."
                )


def _moved(grid: Grid, conflict: GeometryConflict | None) -> Grid:
    return Grid(grid.shape, conflict.move @ grid.to_world) if conflict else grid


def _coincide(first: Grid, second: Grid) -> bool:
    return first.shape == second.shape and np.allclose(index_map(first, second), np.eye(4), atol=POSITION_TOLERANCE)


def _evidence_of_two_scans(raters: Mapping[str, Segmentation]) -> str:
    if apart := _disconnected(raters, lambda a, b: _overlap(a.scan_grid, b.scan_grid) or _neighbouring_crops(a, b)):
        return f"The scans of {apart} do not overlap at all."
    if apart := _disconnected(raters, lambda a, b: _segments_overlap(a, b) or _could_share_scan(a, b)):
        return f"The segments of {apart} do not overlap, and were drawn on different scans."
    for name, other in itertools.permutations(sorted(raters), 2):
        if _lost_origin(raters[name], raters[other]):
            return f"{name} has the origin 0, and its segments match those of {other} voxel for voxel but not in space."
    return ""


def _disconnected(raters: Mapping[str, Segmentation], linked: Callable[[Segmentation, Segmentation], bool]) -> str:
    """Return the two sides in words if no chain of links joins all the raters, and otherwise nothing."""
    first, *rest = sorted(raters)
    joined = [first]
    for name in joined:
        reached = [other for other in rest if linked(raters[name], raters[other])]
        joined += reached
        rest = [other for other in rest if other not in reached]
    return f"{', '.join(joined)} and of {', '.join(rest)}" if rest else ""


def _overlap(first: Grid, second: Grid) -> bool:
    return bool((covering_box(first, second) & second.box).size and (covering_box(second, first) & first.box).size)


def _segments_overlap(a: Segmentation, b: Segmentation) -> bool:
    return not (a.drawn.size and b.drawn.size) or _overlap(a.grid.part(a.drawn), b.grid.part(b.drawn))


def _could_share_scan(a: Segmentation, b: Segmentation) -> bool:
    first, second = a.scan_grid, b.scan_grid
    # One scan at two resolutions has one extent, to within a voxel or two.
    cover = covering_box(first, second)
    gaps = np.abs(np.subtract([cover.start, cover.stop], [second.box.start, second.box.stop])) * second.spacing
    if gaps.max() <= 2 * max(*first.spacing, *second.spacing):
        return True
    lost_origin = first.shape == second.shape and _at_origin(first) != _at_origin(second) and not a.is_tight
    return same_lattice(first, second) and not lost_origin


def _lost_origin(a: Segmentation, b: Segmentation) -> bool:
    """Tell it also where the true origin is near 0, or the structure is large, so that the drawings still meet."""
    if a.grid.shape != b.grid.shape or not _at_origin(a.grid) or _at_origin(b.grid) or a.is_tight:
        return False
    first, second = (union([segment.mask for segment in rater.segments]) for rater in (a, b))
    return dice(first, second) > 0.5 + dice(resample_mask(first, a.grid, b.grid), second)


def _neighbouring_crops(a: Segmentation, b: Segmentation) -> bool:
    if (a.scan and b.scan) or _at_origin(a.grid) or _at_origin(b.grid) or not same_lattice(a.grid, b.grid):
        return False
    box = covering_box(a.grid, b.grid)
    gap = np.maximum(0, np.maximum(np.subtract(box.start, b.grid.shape), np.negative(box.stop))) * b.grid.spacing
    cropped = box.shape != b.grid.shape or (a.is_tight and b.is_tight)
    return bool(cropped and np.linalg.norm(gap) <= MAX_CROP_GAP)


def _at_origin(grid: Grid) -> bool:
    return not grid.to_world[:3, 3].any()


def check_label_values(structures: Mapping[str, Mapping[str, Mask]], classes: bool = False) -> list[str]:
    """Refuse label maps whose values are exchanged or renumbered. `structures` holds each rater's masks.

    A rater who gives one thing another class simply disagrees, and a note says so. If the values are known to be
    `classes`, so does one who gives several things classes that are new to them.
    """
    drawn: dict[str, dict[str, Mask]] = {}
    for name, masks in structures.items():
        for rater, mask in sorted(masks.items()):
            if is_label(name) and mask.count:
                drawn.setdefault(rater, {})[name] = mask
    if len({name for masks in drawn.values() for name in masks}) < 2:
        return []
    notes = []
    # If everyone agrees with the rater who has most labels, they agree with each other.
    fullest = max(sorted(drawn), key=lambda rater: len(drawn[rater]))
    for rater, own in sorted(drawn.items()):
        moved = dict(itertools.islice(_moved_labels(own, drawn[fullest]), MIN_INSTANCES))
        where = ", and ".join(f"{name} of {rater} lies where {fullest} has {moved[name]}" for name in list(moved)[:2])
        if len(moved) == MIN_INSTANCES:
            raise ShapeOddsError(
                f"{rater} and {fullest} use different label values throughout: {where}. If the values only number "
                'the objects, such as cells, take all as one structure: map "*" to its name.'
            )
        exchanged = len(moved) > 1 and (moved.keys() & moved.values() or not classes)
        if exchanged or (moved and list(own) in ([f"label_{value}"] for value in TRUE[1:])):
            rules = " and ".join(f'"{rater}:{name}" to "{other}"' for name, other in moved.items())
            raise ShapeOddsError(
                f"{rater} and {fullest} seem to use different label values: {where}. If so, renumber one rater's, or "
                f'map {rules}. If the values only number the objects, map "*" to one name. If the raters really '
                "disagree about what is what, map each label to the name of its structure."
            )
        if moved:
            notes.append(f"{where}. That counts as a disagreement on the class. If it is none, map one to the other.")
        if len(own) == 1 and not classes and len(drawn[fullest]) > 1 + len(moved):
            [(name, mask)] = own.items()
            whole = union(list(drawn[fullest].values()))
            if mask.count < mask.box.size and dice(mask, drawn[fullest].get(name)) < 0.25 and dice(mask, whole) > 0.5:
                raise ShapeOddsError(
                    f"{fullest} has {len(drawn[fullest])} values where {rater} has the one structure {name}. If it is "
                    "a probability map or a count of votes, threshold it. If they are parts of one structure, or "
                    'number its objects, map "*" to its name.'
                )
    return notes


def _moved_labels(own: Mapping[str, Mask], theirs: Mapping[str, Mask]) -> Iterator[tuple[str, str]]:
    """Yield each label that lies on another of `theirs` while neither lies on its namesake, and that other."""
    misplaced = [name for name, mask in own.items() if dice(mask, theirs.get(name)) < 0.1]
    missed = [name for name, mask in theirs.items() if misplaced and dice(mask, own.get(name)) < 0.1]
    for name in misplaced:
        yield from itertools.islice(((name, other) for other in missed if dice(own[name], theirs[other]) > 0.5), 1)


def coincide(labelled: Sequence[tuple[Hashable, Mask]]) -> bool:
    """Tell whether raters who each used one value, not all the same, drew in the same place."""
    values = {value for value, _ in labelled}
    return len(values) < 2 or all(
        dice(*(union([mask for other, mask in labelled if (other == value) == side]) for side in (True, False)))
        for value in values
    )


def white_ground(masks: Sequence[Mask], whole: Box) -> bool | None:
    """Tell whether the white of two-tone images, which `masks` hold, is their background. None if that is unclear.

    A background surrounds its objects. A tight crop touches every side too, but leaves corners free.
    """
    if whole.size < MIN_VOXELS or sum(length > 1 for length in whole.shape) < 2:
        return False
    corners, borders = [], []
    for mask in masks:
        voxels = mask.on(whole).squeeze()
        corners.append(voxels[np.ix_(*[[0, -1]] * voxels.ndim)].mean())
        sides = [np.moveaxis(voxels, axis, 0)[end].ravel() for axis in range(voxels.ndim) for end in (0, -1)]
        borders.append(np.concatenate(sides).mean())
    if np.mean(corners) < 0.6 or np.mean(borders) < 0.6:
        return False
    return True if np.mean(borders) >= 0.9 else None


def check_border(mask: Mask, whole: Box, label: int, name: str) -> None:
    """Refuse a volume or an array of 0 and 255 that is black on white. Any other value is a class, wherever it lies."""
    if label == 255 and mask.box == whole and mask.count < whole.size and white_ground([mask], whole):
        raise InvertedMask(
            name,
            f"{name} looks inverted (black on white): the value 255 fills its border. Make the background 0, or "
            "name the file in invert. If the structure really fills the border, give it the value 1.",
        )


def check_negatives(masks: Mapping[str, Mask], whole: Box) -> None:
    """Refuse a mask that is the negative of another rater's. Its border hides that if the anatomy is in a corner."""
    for name, mask in masks.items():
        if mask.box != whole or mask.count <= 0.6 * whole.size or whole.size < MIN_VOXELS:
            continue
        negative = Mask.of(~mask.voxels, whole)
        for other, theirs in masks.items():
            if dice(negative, theirs) > 0.7:
                raise InvertedMask(
                    name,
                    f"{name} looks inverted (black on white): it fills most of the image, and leaves out just what "
                    f"{other} drew. Make the background 0, or name the file in invert.",
                )
