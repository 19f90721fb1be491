"""Structure sets (RTSTRUCT): contours on the slices of a series."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from ...colors import overlay_color
from ...errors import ShapeOddsError
from ...inputs import Box, Grid, Mask, Segment, Segmentation, check_size, most_common, name_key, quoted, resample_mask
from ...progress import Progress, part
from . import contours
from .codes import code_sequences, terminology
from .dataset import RTSTRUCT_CLASS, Damaged, numbers, parsing, read
from .series import Series, find_series, indices_of, positions_of
from .writing import item, new_file, reference_to, save, text

CLOSED, XOR = "CLOSED_PLANAR", "CLOSEDPLANAR_XOR"
AREAS, MARKERS = {CLOSED, XOR, "INTERPOLATED_PLANAR"}, {"POINT", "OPEN_PLANAR", "OPEN_NONPLANAR"}
"""The types of contour. The standard has no interpolated ones, but some files do."""
PLANE_TOLERANCE = 0.25
"""In slices: how far a contour may lie from the slice that it is taken to be on."""
MAX_LENGTH = 2**25
"""Of the contours of one structure together, in voxels. A body's on a thousand slices measure a twentieth of that."""
CONTOUR_DATA = 0x30060050
STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
"""The retired class by which planning systems still refer to a study."""


@dataclass(frozen=True, eq=False)
class Roi:
    segment: Segment
    """Its name, colour and codes."""
    frame: str
    closed: list[NDArray]
    """Its closed contours, in LPS."""
    kinds: set[str]
    """The geometric types of all its contours."""


def referenced(dataset: Dataset) -> tuple[str, list[str]]:
    """Return the frame of reference that most ROIs are in, and the series in it that the structure set refers to."""
    frames = {str(each.FrameOfReferenceUID): each for each in dataset.get("ReferencedFrameOfReferenceSequence", [])}
    used = Counter(str(roi.get("ReferencedFrameOfReferenceUID") or "") for roi in dataset.StructureSetROISequence)
    frame = next(filter(None, [*sorted(used, key=lambda key: -used[key]), *frames]), "")
    studies = frames.get(frame, Dataset()).get("RTReferencedStudySequence", [])
    series = (
        each.get("SeriesInstanceUID") for study in studies for each in study.get("RTReferencedSeriesSequence", [])
    )
    return frame, [str(each) for each in series if each]


def read_rtstruct(path: Path, name: str, reference: Grid | None, progress: Progress | None = None) -> Segmentation:
    """Return the ROIs on the slices of `reference` or else of their own series, which is looked for nearby."""
    with parsing(path):
        dataset = read(path)
        (frame, series), rois = referenced(dataset), _rois(dataset)
    if reference and reference.frame and reference.frame in (roi.frame or frame for roi in rois):
        frame = reference.frame
    elif reference and reference.frame:
        raise ShapeOddsError(
            f"{path} is in another frame of reference than the scan, so it was drawn on another scan. Give the series "
            "that it was drawn on, or transfer the structures to this one in the planning system."
        )
    foreign = [roi for roi in rois if roi.frame not in (frame, "")]
    marked = [roi for roi in rois if roi.kinds & MARKERS]
    notes = [
        f"{name}: left out {what.format(quoted(roi.segment.name for roi in skipped))}."
        for skipped, what in [
            (foreign, "{}, drawn in another frame of reference"),
            (marked, "the points or open lines of {}"),
        ]
        if skipped
    ]
    rois = [roi for roi in rois if roi not in foreign and (roi.closed or roi not in marked)]
    scan = _scan(path, rois, reference, series, frame)

    segments = []
    for number, roi in enumerate(rois):
        part(progress)(number / len(rois), f"Reading {path.name}")
        segments.append(replace(roi.segment, mask=_filled(roi, scan, path)))
    # A couch or a margin may reach outside the images.
    box = Box.around([scan.box, *(each.mask.box for each in segments)])
    check_size(box.shape, str(path))
    if box.shape[0] > scan.shape[0]:
        notes.append(
            f"{name} has contours beyond the first or last slice of the scan, which were kept. Is the scan whole?"
        )
    shift = np.negative(box.start)
    segments = [replace(each, mask=Mask(each.mask.voxels, each.mask.box.shifted(shift))) for each in segments]
    return Segmentation(name, replace(scan.part(box), frame=frame), segments, scan.box.shifted(shift), notes=notes)


def _rois(dataset: Dataset) -> list[Roi]:
    drawn: dict[int, list[Dataset]] = {int(roi.ROINumber): [] for roi in dataset.StructureSetROISequence}
    for each in dataset.ROIContourSequence:
        if int(each.ReferencedROINumber) not in drawn:
            raise Damaged("it has contours of an ROI that it does not list")
        drawn[int(each.ReferencedROINumber)].append(each)
    if len(drawn) < len(dataset.StructureSetROISequence):
        raise Damaged("two of its ROIs have one number")
    observations, rois = _observations(dataset), []
    for roi in dataset.StructureSetROISequence:
        number = int(roi.ROINumber)
        items = [contour for each in drawn[number] for contour in each.get("ContourSequence") or []]
        kinds = [str(each.ContourGeometricType).upper() for each in items]
        if unknown := set(kinds) - AREAS - MARKERS:
            raise Damaged(f"it has {len(unknown)} unknown types of contour")
        closed = [_points(each) for each, kind in zip(items, kinds, strict=True) if kind in AREAS]
        rgb = numbers(drawn[number][0], "ROIDisplayColor") if drawn[number] else np.zeros(0)
        seen = observations.get(number, Dataset())
        codes = "SegmentedPropertyCategoryCodeSequence RTROIIdentificationCodeSequence AnatomicRegionSequence"
        segment = Segment(
            str(roi.get("ROIName") or seen.get("ROIObservationLabel") or f"Segment_{number}"),
            Mask.empty(),
            tuple((rgb / 255).clip(0, 1).tolist()) if len(rgb) == 3 else None,
            terminology(*map(seen.get, codes.split())),
        )
        frame = str(roi.get("ReferencedFrameOfReferenceUID") or "")
        rois.append(Roi(segment, frame, [each for each in closed if len(each)], set(kinds)))
    return rois


def _observations(dataset: Dataset) -> dict[int, Dataset]:
    return {int(each.ReferencedROINumber): each for each in dataset.get("RTROIObservationsSequence", [])}


def _points(contour: Dataset) -> NDArray:
    values = numbers(contour, "ContourData")
    # Some writers do not count a last point that repeats the first.
    if len(values) % 3 or abs(len(values) // 3 - int(contour.get("NumberOfContourPoints") or len(values) // 3)) > 1:
        raise Damaged("a contour has another number of points than it states")
    return values.reshape(-1, 3)


def _scan(path: Path, rois: list[Roi], reference: Grid | None, series: list[str], frame: str) -> Grid:
    """Return the grid to fill the contours on, with the slices along its first axis."""
    closed = [each for roi in rois for each in roi.closed]
    given = reference and _along_slices(reference, closed)
    # Contours on every other slice may belong to a series of thicker slices.
    if given and (len(slices := np.unique(given[1])) < 2 or np.diff(slices).min() == 1):
        return given[0]
    own = find_series(path, series, frame)
    if found := (own and _along_slices(own.grid, closed)) or given:
        return found[0]
    if own or reference:
        raise ShapeOddsError(
            f"{path} has contours that do not lie on the slices of {'its series' if own else 'the reference'}. "
            "Give the series that they were drawn on as the reference, or export them on that series' slices."
        )
    raise ShapeOddsError(
        f"{path} is a structure set, whose contours need the series that they were drawn on, and that is not in the "
        "folders around it. Put it there, or give its folder as the reference."
    )


def _along_slices(grid: Grid, closed: list[NDArray]) -> tuple[Grid, NDArray] | None:
    """Return the grid with the axis across the contours first, and each one's slice, if they all lie on slices."""
    if not closed:
        return grid, np.zeros(0)
    indices, starts = indices_of(np.concatenate(closed), grid), np.cumsum([0, *map(len, closed[:-1])])
    low, high = np.minimum.reduceat(indices, starts), np.maximum.reduceat(indices, starts)
    nearest = np.rint(low)
    for axis in np.flatnonzero((np.maximum(high - nearest, nearest - low) <= PLANE_TOLERANCE).all(axis=0)).tolist():
        order = [axis, *(other for other in range(3) if other != axis)]
        turned = Grid(tuple(grid.shape[each] for each in order), grid.to_world[:, [*order, 3]])
        return turned if axis else grid, nearest[:, axis]
    return None


def _filled(roi: Roi, scan: Grid, path: Path) -> Mask:
    if not roi.closed:
        return Mask.empty()
    indices, name = indices_of(np.concatenate(roi.closed), scan), f"{quoted([roi.segment.name])} in {path}"
    reach = max(np.multiply(scan.shape, scan.spacing)) / np.array(scan.spacing)
    if ((indices < -reach) | (indices > scan.shape + reach)).any():
        raise ShapeOddsError(f"{name} lies far outside the scan. Give the series that it was drawn on.")
    check_size(np.ptp(indices, axis=0) + 1, name)
    each_contour = np.split(indices, np.cumsum([len(each) for each in roi.closed[:-1]]))
    if np.abs(np.diff(indices[:, 1])).sum() > MAX_LENGTH:
        raise ShapeOddsError(f"{name} is too large: its contours are over {MAX_LENGTH:,} voxels long.")
    slices: dict[int, list[NDArray]] = {}
    for contour in each_contour:
        slices.setdefault(round(contour[0, 0]), []).append(contour[:, 1:])
    return contours.fill(slices, XOR in roi.kinds)


def write_rtstruct(segmentation: Segmentation, path: Path, series: Series, raters: Sequence[Path] = ()) -> None:
    """Write segments as contours on the slices of `series`. ROIs of the same name in `raters` give their types."""
    first, grid = series.headers[0], series.grid
    dataset = new_file(raters[0] if raters else first.path, RTSTRUCT_CLASS, first.frame, segmentation.name)
    images = [*map(reference_to, series.images)]
    own = item(SeriesInstanceUID=first.series, ContourImageSequence=images)
    study = item(
        ReferencedSOPClassUID=STUDY_CLASS,
        ReferencedSOPInstanceUID=dataset.StudyInstanceUID,
        RTReferencedSeriesSequence=[own],
    )
    rois, outlines, observations, types = [], [], [], _interpreted_types(raters)
    for number, segment in enumerate(segmentation.segments, 1):
        mask, drawn = resample_mask(segment.mask, segmentation.grid, grid), []
        for k, plane in enumerate(mask.voxels, mask.box.start[0]):
            for points in contours.trace(plane):
                drawn.append(_contour(positions_of(np.insert(points + mask.box.start[1:], 0, k, axis=1), grid)))
                if 0 <= k < grid.shape[0]:
                    drawn[-1].ContourImageSequence = [images[k]]
        rois.append(
            item(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=first.frame,
                ROIName=text(segment.name),
                ROIGenerationAlgorithm="AUTOMATIC",
            )
        )
        rgb = [round(255 * each) for each in segment.color or overlay_color(number - 1)]
        outlines.append(item(ReferencedROINumber=number, ROIDisplayColor=rgb, **_if_any(ContourSequence=drawn)))
        category, kind, _ = code_sequences(segment.terminology)
        observations.append(
            item(
                ObservationNumber=number,
                ReferencedROINumber=number,
                RTROIInterpretedType=_type_of(segment.name, types),
                ROIInterpreter=None,
                **_if_any(SegmentedPropertyCategoryCodeSequence=category, RTROIIdentificationCodeSequence=kind),
            )
        )
    dataset.update(
        item(
            OperatorsName=None,
            StructureSetLabel=text(segmentation.name, 16),
            ReferencedFrameOfReferenceSequence=[
                item(FrameOfReferenceUID=first.frame, RTReferencedStudySequence=[study])
            ],
            StructureSetROISequence=rois,
            ROIContourSequence=outlines,
            RTROIObservationsSequence=observations,
            ApprovalStatus="UNAPPROVED",
        )
    )
    # Only with implicit VR can a contour pass 64 kB.
    save(dataset, path, uid.ImplicitVRLittleEndian)


def _contour(points: NDArray) -> Dataset:
    contour = item(ContourGeometricType=CLOSED, NumberOfContourPoints=len(points))
    data = "\\".join(map(repr, points.round(5).ravel().tolist())).encode()
    # As bytes it is written many times faster, and the file does not name the VR.
    contour.add_new(CONTOUR_DATA, "OB", data + b" " * (len(data) % 2))
    return contour


def _if_any(**sequences: list[Dataset]) -> dict[str, list[Dataset]]:
    return {keyword: items for keyword, items in sequences.items() if items}


def _interpreted_types(raters: Sequence[Path]) -> list[tuple[str, str]]:
    """Return each ROI's name and its type, such as GTV or ORGAN, by which planning systems treat it."""
    found = []
    for path in raters:
        with parsing(path):
            observations = _observations(dataset := read(path))
            for roi in dataset.StructureSetROISequence:
                kind = observations.get(int(roi.ROINumber), Dataset()).get("RTROIInterpretedType")
                found += [(name_key(str(roi.get("ROIName") or "")), str(kind))] if kind else []
    return found


def _type_of(name: str, types: list[tuple[str, str]]) -> str | None:
    """Return the commonest type of the ROIs of this name, or else of those that add a word to it, as GTV_ann does."""
    key = name_key(name)
    same = [kind for each, kind in types if each == key]
    longer = [kind for each, kind in types if key in (each.rpartition(" ")[0], each.partition(" ")[2])]
    return most_common(sorted(same or longer))
