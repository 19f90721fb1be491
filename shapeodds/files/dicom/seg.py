"""Segmentations (SEG): binary, fractional and label-map frames, of which the empty ones may be left out."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from ...colors import overlay_color
from ...errors import ShapeOddsError
from ...inputs import Box, Grid, Mask, Segment, Segmentation, check_size, resample_mask, union
from ...progress import Progress, part
from ..formats import LPS_TO_RAS
from .codes import code, code_sequences, from_lab, terminology, to_lab
from .dataset import (
    PIXEL_DATA,
    SEG_CLASS,
    Damaged,
    Plane,
    frames_of,
    functional_group,
    parsing,
    pixels,
    planes_of,
    read,
    slice_steps,
)
from .series import (
    SLICE_TOLERANCE,
    Image,
    Series,
    axes_of,
    depths_of,
    even_grid,
    find_series,
    indices_of,
    positions_of,
    stacked,
)
from .writing import MANUFACTURER, decimals, item, new_file, new_uid, reference_to, save, text

BACKGROUND = "125040"
"""The code of the segment that a label map has for what is none."""
TISSUE = "SCT", "85756007", "Tissue"
"""The code of a segment that has no other, as in Slicer."""
ROOM_SHARE, ROOM_PIXELS = 0.15, 10
"""How far the scan is taken to go on past the outermost frames: more than the margin of a map's working box."""


def referenced(dataset: Dataset) -> tuple[str, list[str]]:
    """Return a SEG's frame of reference, and the series that it refers to."""
    series = (each.get("SeriesInstanceUID") for each in dataset.get("ReferencedSeriesSequence", []))
    return str(dataset.get("FrameOfReferenceUID") or ""), [str(each) for each in series if each]


def read_seg(path: Path, name: str, reference: Grid | None, progress: Progress | None = None) -> Segmentation:
    """Return a SEG's segments, on the slices from its first frame to its last."""
    with parsing(path):
        dataset = read(path)
        kind, frames = dataset.SegmentationType, frames_of(dataset)
        grid, slices = _geometry(dataset, path, reference)
        if kind not in ("BINARY", "FRACTIONAL", "LABELMAP"):
            raise ShapeOddsError(f"{path} is neither a binary, a fractional nor a label-map SEG. Export it as binary.")
        described = {int(each.SegmentNumber): each for each in dataset.SegmentSequence}
        kept = {number: each for number, each in described.items() if not _is_background(each, dataset)}
        parts: dict[int, list[Mask]] = {number: [] for number in kept}
        allowed = {*described, *([0, dataset.get("PixelPaddingValue", 0)] if kind == "LABELMAP" else [])}
        half, notes = 1, []
        # Some writers store a binary mask as 0 and 1 of 255.
        if kind == "FRACTIONAL" and dataset.MaximumFractionalValue > 2 and pixels(dataset, path).max() > 1:
            half = math.ceil(dataset.MaximumFractionalValue / 2)
            notes.append(f"{name} is a fractional SEG. Its voxels of one half or more were taken.")

        for number, (frame, k, values) in enumerate(zip(frames, slices, _frames(dataset, path), strict=True)):
            part(progress)(number / len(frames), f"Reading {path.name}")
            if kind == "LABELMAP":
                masks = {each: values == each for each in np.flatnonzero(np.bincount(values.ravel())).tolist()}
            else:
                identity = functional_group(dataset, frame, "SegmentIdentificationSequence")
                masks = {int(identity.ReferencedSegmentNumber): values >= half}
            if masks.keys() - allowed:
                raise Damaged("it has voxels of a segment that it does not describe")
            for each in masks.keys() & kept.keys():
                parts[each].append(Mask.of(masks[each][None], Box((k, 0, 0), (k + 1, *values.shape))))
        check_size([sum(Box.around(each.box for each in own).size for own in parts.values() if own)], str(path))
        segments = [_segment(each, union(parts[number])) for number, each in kept.items()]
    return Segmentation(name, grid, segments, _scan(grid, segments), notes=notes)


def _geometry(dataset: Dataset, path: Path, reference: Grid | None) -> tuple[Grid, list[int]]:
    """Return the grid of a SEG, and the slice of each frame."""
    shape = int(dataset.Rows), int(dataset.Columns)
    if not functional_group(dataset, frames_of(dataset)[0], "PlanePositionSequence").get("ImagePositionPatient"):
        raise ShapeOddsError(f"{path} does not place its frames in the patient. Only SEGs of 3D scans are read.")
    planes = planes_of(dataset)
    if len(planes) != int(dataset.get("NumberOfFrames") or 1):
        raise Damaged("it has another number of frames than it states")
    depths = np.sort(depths_of(planes, str(path)))
    for step in filter(None, _steps(dataset, path, depths, planes[0], reference)):
        # Rounding in a stated step adds up over many slices, so the frames' own span has the last word.
        counts = np.cumsum(np.rint(np.diff(depths, prepend=depths[0]) / step))
        exact = np.ptp(depths) / counts[-1] if counts[-1] else step
        if (
            abs(exact / step - 1) < SLICE_TOLERANCE
            and np.abs((depths - depths[0]) / exact - counts).max() < SLICE_TOLERANCE
        ):
            return stacked(
                planes, step if abs(exact - step) < 1e-5 else exact, shape, referenced(dataset)[0], str(path)
            )
    raise ShapeOddsError(
        f"{path} has uneven or unstated slice spacing. Load it in Slicer, and save it on an evenly spaced volume."
    )


def _steps(dataset: Dataset, path: Path, depths: NDArray, plane: Plane, reference: Grid | None) -> Iterator[float]:
    """Yield what the spacing of a SEG's slices may be, the surest first. Its frames lie at these sorted `depths`."""
    stated, thickness = slice_steps(dataset)
    yield stated
    # A gap that recurs is the step. A single one may span frames that were left out.
    gaps = np.diff(depths)[np.diff(depths) > 1e-3]
    least = float(np.median(gaps[gaps < 1.5 * gaps.min()])) if len(gaps) else 0
    yield least if np.sum(gaps < 1.5 * least) > 1 else 0
    # Slices often overlap, so the scan is a better witness than their thickness.
    frame, wanted = referenced(dataset)
    given = reference if reference and reference.frame == frame else None
    if scan := even_grid(find_series(path, wanted, frame)) or given:
        across = np.abs(axes_of(plane)[:, 0] @ (LPS_TO_RAS @ scan.to_world)[:3, :3])
        yield float(across.max()) if across.sum() < 1.01 * across.max() else 0
    yield from (thickness, least)


def _frames(dataset: Dataset, path: Path) -> Iterator[NDArray]:
    count, size = int(dataset.get("NumberOfFrames") or 1), dataset.Rows * dataset.Columns
    if dataset.BitsAllocated != 1 or dataset.file_meta.TransferSyntaxUID.is_compressed:
        check_size([count, dataset.Rows, dataset.Columns], str(path))
        yield from pixels(dataset, path)
        return
    # Unpacking every frame at once would take eight times the file's size.
    packed = np.frombuffer(dataset.PixelData, np.uint8)
    # The standard packs frames without a gap, but older writers start each on a byte.
    padded = -(-size // 8)
    exact = -(-count * size // 8)
    stride = size if len(packed) - exact in (0, 1) else 8 * padded
    if len(packed) - -(-count * stride // 8) not in (0, 1):
        raise Damaged("it has another number of pixels than it states")
    for start in range(0, count * stride, stride):
        bits = np.unpackbits(packed[start // 8 : start // 8 + padded + 1], bitorder="little")
        yield bits[start % 8 : start % 8 + size].reshape(dataset.Rows, dataset.Columns)


def _is_background(segment: Dataset, dataset: Dataset) -> bool:
    codes = [each.get("CodeValue") for each in segment.get("SegmentedPropertyTypeCodeSequence", [])]
    padding = dataset.get("PixelPaddingValue", 0)
    return dataset.SegmentationType == "LABELMAP" and (BACKGROUND in codes or segment.SegmentNumber == padding)


def _segment(described: Dataset, mask: Mask) -> Segment:
    codes = "SegmentedPropertyCategoryCodeSequence SegmentedPropertyTypeCodeSequence AnatomicRegionSequence"
    return Segment(
        str(described.get("SegmentLabel") or f"Segment_{described.SegmentNumber}"),
        mask,
        from_lab(described.get("RecommendedDisplayCIELabValue")),
        terminology(*map(described.get, codes.split())),
    )


def _scan(grid: Grid, segments: list[Segment]) -> Box:
    """Empty frames are left out, so where the outermost frame is not empty, the scan is taken to go on."""
    drawn = Box.around([Mask.empty().box, *(each.mask.box for each in segments)])
    reach = max(ROOM_SHARE * max(np.multiply(drawn.shape, grid.spacing)), ROOM_PIXELS * min(grid.spacing))
    room = math.ceil(reach / grid.spacing[0]) + 1
    below, above = room * (drawn.start[0] == 0), room * (drawn.stop[0] == grid.shape[0])
    return Box((-below, 0, 0), (grid.shape[0] + above, *grid.shape[1:])) if drawn.size else grid.box


def write_seg(segmentation: Segmentation, path: Path, series: Series | None, raters: Sequence[Path] = ()) -> None:
    """Write a binary SEG on the slices of the first of `raters`, which are SEGs, or else of `series`."""
    grid, series_uid, images = _sources(series, raters)
    like = series.headers[0].path if series and not raters else raters[0]
    dataset = new_file(like, SEG_CLASS, grid.frame, segmentation.name)
    masks = [resample_mask(each.mask, segmentation.grid, grid) for each in segmentation.segments]
    filled = [
        (number, k)
        for number, mask in enumerate(masks, 1)
        for k, plane in enumerate(mask.voxels, mask.box.start[0])
        if plane.any()
    ] or [(1, 0)]  # A SEG needs a frame.
    drawn = Box.around([grid.box, *(mask.box for mask in masks)])
    ranks = {k: rank for rank, k in enumerate(sorted({k for _, k in filled}), 1)}
    # Frames share these items, which take long to make.
    segments = [[item(ReferencedSegmentNumber=number)] for number in range(1, len(masks) + 1)]
    places = {
        k: [item(ImagePositionPatient=decimals(positions_of(np.array([k, *drawn.start[1:]]), grid)))] for k in ranks
    }
    derivations = {k: [_derivation(images[k])] for k in ranks if k in images}
    frames, packed, left_over = [], bytearray(), np.zeros(0, bool)
    for number, k in filled:
        frames.append(
            item(
                FrameContentSequence=[item(DimensionIndexValues=[number, ranks[k]])],
                PlanePositionSequence=places[k],
                SegmentIdentificationSequence=segments[number - 1],
                **({"DerivationImageSequence": derivations.get(k, [])} if images else {}),
            )
        )
        bits = np.append(left_over, masks[number - 1].on(Box((k, *drawn.start[1:]), (k + 1, *drawn.stop[1:]))))
        whole = len(bits) - len(bits) % 8
        packed += np.packbits(bits[:whole], bitorder="little").tobytes()
        left_over = bits[whole:]
    packed += np.packbits(left_over, bitorder="little").tobytes()

    organization, spacing = new_uid(), decimals(grid.spacing)
    _, column, row = (LPS_TO_RAS @ grid.to_world)[:3, :3].T / np.c_[[*grid.spacing]]
    measures = item(PixelSpacing=spacing[1:], SliceThickness=spacing[0], SpacingBetweenSlices=spacing[0])
    orientation = item(ImageOrientationPatient=decimals(np.round([row, column], 9)))
    dataset.update(
        item(
            ImageType=["DERIVED", "PRIMARY"],
            ContentLabel=MANUFACTURER.upper(),
            ContentDescription=text(segmentation.name),
            ContentCreatorName=f"{MANUFACTURER}^",
            SegmentationType="BINARY",
            SegmentsOverlap="NO" if union(masks).count == sum(mask.count for mask in masks) else "YES",
            SegmentSequence=[_described(each, number) for number, each in enumerate(segmentation.segments, 1)],
            DimensionOrganizationSequence=[item(DimensionOrganizationUID=organization)],
            DimensionIndexSequence=[
                item(DimensionOrganizationUID=organization, DimensionIndexPointer=index, FunctionalGroupPointer=group)
                for index, group in [(0x0062000B, 0x0062000A), (0x00200032, 0x00209113)]  # Segment, then position.
            ],
            SharedFunctionalGroupsSequence=[
                item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])
            ],
            PerFrameFunctionalGroupsSequence=frames,
            NumberOfFrames=len(frames),
            Rows=drawn.shape[1],
            Columns=drawn.shape[2],
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            PixelRepresentation=0,
            BitsAllocated=1,
            BitsStored=1,
            HighBit=0,
            LossyImageCompression="00",
        )
    )
    if used := dict.fromkeys(images[k]._replace(frame=None) for k in derivations):
        instances = [*map(reference_to, used)]
        dataset.ReferencedSeriesSequence = [item(SeriesInstanceUID=series_uid, ReferencedInstanceSequence=instances)]
        dataset.SourceImageSequence = instances
    dataset.add_new(PIXEL_DATA, "OB", bytes(packed) + bytes(len(packed) % 2))
    save(dataset, path, uid.ExplicitVRLittleEndian)


def _sources(series: Series | None, raters: Sequence[Path]) -> tuple[Grid, str, dict[int, Image]]:
    """Return the grid to write on, the series that it derives from, and that series' image at each slice."""
    grids, key, found = [], "", dict[tuple[float, ...], Image]()
    for path in raters[:1] if series else raters:
        with parsing(path):
            dataset = read(path, PIXEL_DATA)
            grids.append(_geometry(dataset, path, even_grid(series))[0])
            key = key or next(iter(referenced(dataset)[1]), "")
            if not series and key in referenced(dataset)[1]:
                found |= _source_images(dataset)
    if series:
        key = series.headers[0].series
        found = {plane.position: image for plane, image in zip(series.planes, series.images, strict=True)}
    grid = series.grid if series and not grids else grids[0]
    depths = zip(indices_of(np.reshape([*found], (-1, 3)), grid)[:, 0].tolist(), found.values(), strict=True)
    return grid, key, {round(k): image for k, image in depths if abs(k - round(k)) < SLICE_TOLERANCE}


def _source_images(dataset: Dataset) -> dict[tuple[float, ...], Image]:
    """Return by position the images that a SEG's frames were drawn on."""
    found = {}
    for frame, plane in zip(frames_of(dataset), planes_of(dataset), strict=True):
        if plane.position not in found:
            sources = functional_group(dataset, frame, "DerivationImageSequence").get("SourceImageSequence") or []
            for each in sources if len(sources) == 1 else ():
                number = each.get("ReferencedFrameNumber")
                found[plane.position] = Image(each.ReferencedSOPClassUID, each.ReferencedSOPInstanceUID, number)
    return found


def _derivation(image: Image) -> Dataset:
    purpose = code("DCM", "121322", "Source image for image processing operation")
    source = reference_to(image, PurposeOfReferenceCodeSequence=purpose)
    return item(SourceImageSequence=[source], DerivationCodeSequence=code("DCM", "113076", "Segmentation"))


def _described(segment: Segment, number: int) -> Dataset:
    category, kind, region = code_sequences(segment.terminology)
    return item(
        SegmentNumber=number,
        SegmentLabel=text(segment.name) or f"Segment_{number}",
        SegmentAlgorithmType="AUTOMATIC",
        SegmentAlgorithmName=MANUFACTURER,
        RecommendedDisplayCIELabValue=to_lab(segment.color or overlay_color(number - 1)),
        SegmentedPropertyCategoryCodeSequence=category or code(*TISSUE),
        SegmentedPropertyTypeCodeSequence=kind or code(*TISSUE),
        **({"AnatomicRegionSequence": region} if region else {}),
    )
