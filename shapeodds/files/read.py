"""Paths become segmentations, volumes and cases."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .. import inputs, threads
from ..errors import ShapeOddsError
from ..inputs import Case, Grid, Mask, Segment, Segmentation, Volume
from ..options import takes
from ..progress import Progress
from . import dicom
from .formats import Raster, label_names, segnrrd, series_error, tones, voxelising
from .formats.closed_mesh import Mesh
from .formats.label_names import Label
from .formats.picture import Picture
from .names import PathLike, as_paths, distinct_stems, stem
from .opening import format_of, opened
from .options import Reading

if TYPE_CHECKING:
    from .dicom.series import Series


@takes(Reading)
def read_segmentation(
    path: PathLike, *, reference: Grid | None = None, progress: Progress | None = None, **options: Any
) -> Segmentation:
    """Read a .seg.nrrd, a label map, a picture, a mesh, an RTSTRUCT or a SEG. Only each segment's box is kept."""
    return read_segmentations([path], reference=reference, progress=progress, **options)[0]


@takes(Reading)
def read_segmentations(
    paths: Iterable[PathLike] | PathLike,
    *,
    reference: Grid | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> list[Segmentation]:
    """Read different files that follow one convention, and give namesakes their folders' names too.

    Meshes become voxels of the grid `reference`, or else of the finest of the other files. The contours of a DICOM
    structure set are filled on its slices, or else on those of their own series, from the folders nearby.
    """
    reading, files = Reading(**options), as_paths(paths)
    labels = label_names.read_description(Path(reading.label_file)) if reading.label_file else []
    if reading.ignore_value is None:
        reading = replace(reading, ignore_value=label_names.ignore_value(labels))
    seen: dict[object, Path] = {}
    for path in files:
        format_of(path)
        status = path.stat()
        if (identity := (status.st_dev, status.st_ino) if status.st_ino else path.resolve()) in seen:
            raise ShapeOddsError(f"The same file is given twice: {seen[identity]} and {path}. Give each one once.")
        seen[identity] = path
    found = threads.each(
        lambda path, report: _read(path, reading, reference, report), files, progress, "Reading the files"
    )
    return _together(found, files, reference, reading, labels)


def read_volume(path: PathLike, *, pixel_size: Sequence[float] | None = None) -> Volume:
    """Read an intensity image as it is, NaN included. A colour picture becomes grey.

    A DICOM series is given by its folder, or by any of its slices.
    """
    if series := _series(path := Path(path)):
        return Volume(stem(path), series.grid, series.read(), str(path.resolve()))
    with opened(path) as image:
        grid = _grid(image, pixel_size)
        values = _one_layer(image).read() if isinstance(image, Raster) else cast(Picture, image).grey()
    return Volume(stem(path), grid, values, str(path.resolve()))


def read_channels(path: Path, pixel_size: Sequence[float] | None) -> tuple[Segmentation, list[np.ndarray]]:
    """Read each channel of an image as it is, with a segmentation on its grid that has no segments yet."""
    with opened(path) as image:
        grid = _grid(image, pixel_size)
        found = Segmentation(stem(path), grid, [], grid.box, str(path.resolve()))
        if isinstance(image, Raster):
            channels = [inputs.reframe(values, box, grid.box) for values, box in image.read_cropped()]
            return replace(found, planar=image.planar), channels
        return replace(found, has_geometry=False, planar=grid.shape[0] == 1), [cast(Picture, image).grey()]


def read_grid(path: PathLike, *, pixel_size: Sequence[float] | None = None) -> Grid:
    """Read where an image lies, from its header, or a DICOM series from those of its slices."""
    if series := _series(Path(path)):
        return series.grid
    with opened(Path(path)) as image:
        return _grid(image, pixel_size)


def _series(path: Path) -> "Series | None":
    if not (path.is_dir() or format_of(path) == "dicom"):
        return None
    from .dicom.series import read_series

    return read_series(path)


@takes(Reading)
def read_case(paths: Iterable[PathLike] | PathLike, **options: Any) -> Case:
    """Read the raters of one scan, match their structures, and put them on one grid."""
    return inputs.assemble(read_segmentations(paths, **options))


def _read(path: Path, reading: Reading, reference: Grid | None, progress: Progress) -> Segmentation | Mesh:
    """Read what a file says by itself."""
    progress(0, f"Reading {path.name}")
    if format_of(path) == "dicom":
        return dicom.read_segmentation(path, stem(path), reference, progress)
    with opened(path) as image:
        if isinstance(image, Mesh):
            return image
        if isinstance(image, Picture):
            grid, (segments, notes) = image.grid(reading.pixel_size), tones.segments(image, stem(path))
            return Segmentation(
                "", grid, segments, grid.box, notes=notes, has_geometry=False, planar=grid.shape[0] == 1
            )
        if reading.pixel_size:
            raise ShapeOddsError(
                f"{path} states its own spacing. Leave out pixel_size, which is for pictures and meshes."
            )
        found = (
            segnrrd.read(image, stem(path), progress)
            if segnrrd.holds_segments(image)
            else _label_map(image, reading, progress)
        )
    notes = [f"{path.name} {image.grid.conflict.cause}. It was read as Slicer reads it."] if image.grid.conflict else []
    return replace(found, notes=found.notes + notes)


def _label_map(raster: Raster, reading: Reading, progress: Progress) -> Segmentation:
    names, whole = label_names.in_header(raster), raster.grid.box
    if len(names) != raster.layers:
        _one_layer(raster)
    layers, ignored = [], []
    for (values, box), labels in zip(raster.read_cropped(progress), names or [[]], strict=True):
        if (reading.ignore_value or 0) < 0:  # No label can be negative, so it goes before the labels are checked.
            void = Mask.of(values == reading.ignore_value, box)
            ignored = [Segment("ignored", void, label=reading.ignore_value)] if void.count else []
            values = np.where(values == reading.ignore_value, 0, values)
        unasked = _inverted(raster.path, reading) is None and not reading.ignore_value and not labels
        segments = inputs.label_segments(values, str(raster.path), box=box, whole=whole, check_polarity=unasked)
        layers.append(label_names.named(Segmentation("", raster.grid, segments + ignored), labels))
    segments = [segment for layer in layers for segment in layer.segments if segment.label] or layers[0].segments
    table = {value: name for layer in layers for value, name in layer.label_names.items()}
    # A map that has a class for every voxel is no crop around a structure.
    scan = whole if len(segments) > 1 and sum(each.mask.count for each in segments) == whole.size else None
    return Segmentation("", raster.grid, segments, scan, planar=raster.planar, label_names=table)


def _together(
    found: Sequence[Segmentation | Mesh],
    files: list[Path],
    reference: Grid | None,
    reading: Reading,
    labels: list[Label],
) -> list[Segmentation]:
    """Settle what one file alone leaves open: a mesh's voxels, the labels' names, the ignore value, the background."""
    meshes = [each for each in found if isinstance(each, Mesh)]
    placed = {str(n): each for n, each in enumerate(found) if isinstance(each, Segmentation) and each.drawn.size}
    if meshes and reference is None and placed:
        reference = inputs.common_grid(placed, None)[0]
    elif meshes and reference is None:
        reference = voxelising.own_lattice(meshes, reading.pixel_size)
    segmentations = [
        replace(
            voxelising.segmentation(each, cast(Grid, reference)) if isinstance(each, Mesh) else each,
            name=name,
            source=str(path.resolve()),
        )
        for each, name, path in zip(found, distinct_stems(files), files, strict=True)
    ]
    segmentations = inputs.with_ignore_value(segmentations, reading.ignore_value)
    segmentations = tones.with_backgrounds(segmentations, [_inverted(path, reading) for path in files])
    # The names in a header are those of that very file.
    segmentations = [
        label_names.named(each, labels) if labels and not each.label_names else each for each in segmentations
    ]
    return tones.with_common_classes(segmentations)


def _inverted(path: Path, reading: Reading) -> bool | None:
    """Return whether the user says that a file is black on white, or None if its border is to decide.

    A pattern matches the end of its path, with or without the extension.
    """
    patterns = [Path(pattern).as_posix().casefold().lstrip("/") for pattern in reading.invert or () if pattern]
    if not patterns:
        return None if reading.invert is None else False
    names = [f"/{each.absolute().as_posix().casefold()}" for each in (path, path.with_name(stem(path)))]
    return (
        any(fnmatchcase(name, f"*/{each}") or name.endswith(f"/{each}") for name in names for each in patterns) or None
    )


def _grid(image: Raster | Picture | Mesh, pixel_size: Sequence[float] | None) -> Grid:
    if isinstance(image, Mesh):
        raise ShapeOddsError(f"{image.path} is a mesh, which has no voxels. Give the scan.")
    return image.grid if isinstance(image, Raster) else image.grid(pixel_size)


def _one_layer(raster: Raster) -> Raster:
    if raster.layers > 1:
        raise series_error(raster.path, raster.layers)
    return raster
