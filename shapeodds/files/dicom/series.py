"""Image series: finding them among files, and stacking their slices into a grid."""

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from ...errors import ShapeOddsError
from ...inputs import Grid, checked_grid
from ...threads import simple_itk
from ..formats import LPS_TO_RAS
from . import IMAGE, is_dicom
from .dataset import Header, Plane, frames_of, functional_group, parsing, pixels, read, read_header

SLICE_TOLERANCE = 0.1
"""In slices. Positions that were rounded to 0.1 mm are this far off at a spacing of 0.5 mm."""
PIXEL_TOLERANCE = 0.25
"""In pixels: how far slices may be shifted against each other in their plane."""
MAX_LEVELS, MAX_FOLDERS = 2, 1000
"""The search for a structure set's series goes this many folders up from its own, and through this many in all."""

_searching = threading.Lock()


class Image(NamedTuple):
    """How other files refer to a slice."""

    sop_class: str
    instance: str
    frame: int | None
    """Its number from 1, in a file of several."""


@dataclass(frozen=True, eq=False)
class Series:
    """Image files of one series. Making its grid refuses those that are no evenly spaced stack."""

    headers: Sequence[Header]

    @cached_property
    def folder(self) -> Path:
        return Path(os.path.commonpath([each.path.parent for each in self.headers]))

    @cached_property
    def slices(self) -> list[tuple[Header, int]]:
        """Each slice's file and its frame in that, in the order of the grid."""
        normal = axes_of(self.headers[0].planes[0])[:, 0]
        frames = [(header, frame) for header in self.headers for frame in range(len(header.planes))]
        return sorted(frames, key=lambda each: normal @ each[0].planes[each[1]].position)

    @cached_property
    def planes(self) -> list[Plane]:
        return [header.planes[frame] for header, frame in self.slices]

    @cached_property
    def images(self) -> list[Image]:
        return [Image(each.sop_class, each.instance, n + 1 if each.planes[1:] else None) for each, n in self.slices]

    @cached_property
    def grid(self) -> Grid:
        first, name = self.slices[0][0], f"The series in {self.folder}"
        if len({each.shape for each in self.headers}) > 1:
            raise ShapeOddsError(f"{name} has slices of different sizes. Export it as one volume.")
        gaps = np.diff(depths_of(self.planes, name))
        if len(gaps) and gaps.min() < 1e-3:
            raise ShapeOddsError(f"{name} has several images at one position, such as phases or echoes. Keep one.")
        step = gaps.mean() if len(gaps) else first.thickness
        if np.abs(np.cumsum(gaps - step)).max(initial=0) > SLICE_TOLERANCE * step:
            odd = self.slices[np.abs(gaps - np.median(gaps)).argmax()][0].path.name
            raise ShapeOddsError(
                f"{name} has uneven slice spacing, from {gaps.min():.3g} to {gaps.max():.3g} mm (see {odd} and the "
                "slice after it). If slices are missing, export it again. If not, keep only an evenly spaced run of "
                "slices that holds the structures."
            )
        return stacked(self.planes, step, first.shape, first.frame, name)[0]

    def read(self) -> NDArray[np.float32]:
        """Return the voxels in the modality's units, such as Hounsfield's."""
        values = np.empty(self.grid.shape, np.float32)
        rows = {(header.path, frame): k for k, (header, frame) in enumerate(self.slices)}
        for path in (each.path for each in self.headers):
            with parsing(path):
                dataset = read(path)
                if dataset.get("SamplesPerPixel", 1) != 1:
                    raise ShapeOddsError(f"{path} is a colour image. Give a series of grey slices.")
                values[[rows[path, number] for number in range(len(frames_of(dataset)))]] = _rescaled(dataset, path)
        return values


def even_grid(series: Series | None) -> Grid | None:
    """Return the grid of a series, if it has one. A SEG does without."""
    with suppress(ShapeOddsError):
        return series.grid if series else None
    return None


def _rescaled(dataset: Dataset, path: Path) -> NDArray:
    if dataset.file_meta.TransferSyntaxUID.is_compressed:
        with simple_itk() as sitk:  # It has the decoders that pydicom would need installed.
            return sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO"))
    scales = [functional_group(dataset, each, "PixelValueTransformationSequence") for each in frames_of(dataset)]
    slopes = np.array([float(each.get("RescaleSlope") or 1) for each in scales])
    intercepts = np.array([float(each.get("RescaleIntercept") or 0) for each in scales])
    return pixels(dataset, path) * slopes[:, None, None] + intercepts[:, None, None]


def axes_of(plane: Plane) -> NDArray[np.float64]:
    """Return as columns the unit vectors of k, j and i."""
    along_row, along_column = np.reshape(plane.orientation, (2, 3))
    axes = np.column_stack([np.cross(along_row, along_column), along_column, along_row])
    return axes / np.maximum(np.linalg.norm(axes, axis=0), 1e-9)


def depths_of(planes: Sequence[Plane], name: str) -> NDArray[np.float64]:
    """Return how far along their common normal the planes lie."""
    if np.ptp([plane.orientation + plane.pixel_spacing for plane in planes], axis=0).max() > 1e-3:
        raise ShapeOddsError(f"{name} has slices of different orientations or pixel sizes. Export it as one volume.")
    return np.array([plane.position for plane in planes]) @ axes_of(planes[0])[:, 0]


def stacked(
    planes: Sequence[Plane], step: float, shape: tuple[int, ...], frame: str, name: str
) -> tuple[Grid, list[int]]:
    """Return the grid of planes that lie whole multiples of `step` apart, and the slice of each."""
    depths, to_lps = depths_of(planes, name), np.eye(4)
    to_lps[:3, :3] = axes_of(planes[0]) * [step, *planes[0].pixel_spacing]
    to_lps[:3, 3] = planes[int(depths.argmin())].position
    grid = checked_grid((round(np.ptp(depths) / step) + 1, *shape), LPS_TO_RAS @ to_lps, name)
    indices = indices_of(np.array([plane.position for plane in planes]), grid)
    if np.abs(indices[:, 1:]).max() > PIXEL_TOLERANCE:
        shift = np.hypot(*(indices[depths.argmax(), 1:] * grid.spacing[1:]))
        raise ShapeOddsError(
            f"{name} has a gantry tilt of {np.degrees(np.arctan2(shift, np.ptp(depths))):.1f} degrees: its slices are "
            "shifted against each other. Load it in Slicer, which corrects that, and save the segmentations there."
        )
    return replace(grid, frame=frame), np.rint(indices[:, 0]).astype(int).tolist()


def indices_of(points: NDArray, grid: Grid) -> NDArray[np.float64]:
    """Return the indices in `grid` of LPS points."""
    matrix = np.linalg.inv(LPS_TO_RAS @ grid.to_world)
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def positions_of(indices: NDArray, grid: Grid) -> NDArray[np.float64]:
    """Return the LPS positions of indices in `grid`."""
    return grid.world(indices) @ LPS_TO_RAS[:3, :3]


def group(headers: Iterable[Header]) -> dict[str, Series]:
    """Return the series among files, by their UIDs. A file that was exported twice counts once."""
    found: dict[str, dict[object, Header]] = {}
    for header in headers:
        if header.kind == IMAGE:
            found.setdefault(header.series, {}).setdefault((header.instance, header.planes), header)
    return {key: Series(list(each.values())) for key, each in found.items()}


def read_series(path: Path) -> Series:
    """Return the one series in or below a folder, or the series of one slice among the files beside it."""
    if path.is_file():
        if (header := read_header(path)).kind != IMAGE:
            what = header.kind or f"DICOM ({header.modality or 'of no modality'})"
            raise ShapeOddsError(f"{path} is {what}, not a slice of a scan. Give the folder of the image series.")
        return group([header, *_headers(_listed(path.parent)[0], strict=False)])[header.series]
    found = list(group(_headers(file for files in _walk([path]) for file in files)).values())
    if len(found) == 1:
        return found[0]
    if not found:
        raise ShapeOddsError(
            f"{path} is a folder without a DICOM image series in it. Give a file, or a series' folder."
        )
    listed = [f"{each.headers[0].modality}, {len(each.slices)} slices: {each.headers[0].path}" for each in found[:6]]
    raise ShapeOddsError(f"{path} holds {len(found)} series ({'; '.join(listed)}). Give one slice of the one you mean.")


def find_series(near: Path, series: Sequence[str], frame: str) -> Series | None:
    """Return the series that a file refers to, from the folders around it. One that names none takes its frame's."""
    with _searching:
        for files in islice(_walk(list(near.absolute().parents)[: MAX_LEVELS + 1], MAX_LEVELS + 1), MAX_FOLDERS):
            # Elsewhere than beside the file, a few files tell whether a folder is worth reading.
            sample = _headers(files[:: max(1, len(files) // 3)], strict=False)
            if near.absolute() in files or any(each.frame == frame for each in sample):
                found = group(each for each in _headers(files, strict=False) if each.frame == frame)
                if chosen := choose(found, series):
                    return chosen
    return None


def choose(in_frame: dict[str, Series], wanted: Sequence[str]) -> Series | None:
    if not wanted and len(in_frame) == 1:
        return next(iter(in_frame.values()))
    return next((in_frame[key] for key in wanted if key in in_frame), None)


def _walk(roots: Sequence[Path], depth: int = 32) -> Iterator[list[Path]]:
    """Yield the files of each folder in or below `roots` once, the nearest first. Hidden ones are left out."""
    seen = set()
    for root in roots:
        queue = deque([(root, 0)])
        while queue:
            folder, level = queue.popleft()
            files, subfolders = _listed(folder)
            if (real := os.path.realpath(folder)) not in seen:
                seen.add(real)
                yield files
            elif folder.is_symlink():
                continue
            queue += [(each, level + 1) for each in subfolders if level < depth]


def _listed(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return a folder's files and its subfolders, or nothing if it cannot be listed."""
    with suppress(OSError), os.scandir(folder) as listing:
        entries = sorted((each for each in listing if not each.name.startswith(".")), key=lambda each: each.name)
        files = [folder / each.name for each in entries if each.is_file()]
        return files, [folder / each.name for each in entries if each.is_dir()]
    return [], []


def _headers(files: Iterable[Path], strict: bool = True) -> Iterator[Header]:
    for path in filter(is_dicom, files):
        with suppress(*() if strict else [ShapeOddsError]):
            yield read_header(path)
