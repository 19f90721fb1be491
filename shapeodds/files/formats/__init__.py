"""One module for each file format, and what they share: reading the voxels a few slices at a time.

ITK would hold the whole scan at once, and a segmentation with layers twice. It also returns wrong voxels, with no
error, from a truncated NIfTI file, from damaged compressed NRRD and MetaImage files, and from x.nii.gz where there is
an x.nii beside it. It turns a NIfTI file's NaN into 0, and does not read NIfTI-2.
"""

import bz2
import io
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import ShapeOddsError
from ...inputs import KJI, Box, Grid, bounding_box, check_size, checked_grid
from ...progress import Progress, part
from .compression import GZIP, SLAB_BYTES, Inflater

MAX_PADDING = 2**24
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
MILLIMETRES = {"m": 1e3, "meter": 1e3, "cm": 10.0, "mm": 1.0, "um": 1e-3, "micron": 1e-3, "nm": 1e-6, "pm": 1e-9}
MILLIMETRES |= {"å": 1e-7, "angstrom": 1e-7, "in": 25.4, "inch": 25.4, "inche": 25.4}
PREFIXES = {"centi": "c", "milli": "m", "micro": "u", "nano": "n", "pico": "p"}


@dataclass(frozen=True, eq=False)
class Raster:
    """What a header says."""

    path: Path
    grid: Grid
    dtype: np.dtype
    data: Path
    offset: int
    """Where the encoded voxels start in the file `data`."""
    encoding: str = "raw"
    skip: int = 0
    """How many decoded bytes come before the first voxel."""
    layers: int = 1
    interleaved: bool = True
    """Whether the layers vary fastest, as opposed to slowest."""
    planar: bool = False
    scale: tuple[float, float] = (1.0, 0.0)
    fields: dict[str, str] = field(default_factory=dict)
    padded: bool = False
    """Whether the format allows more bytes after the voxels."""

    def decoded(self) -> NDArray:
        """Return all voxels at once, for an encoding that cannot be read in slabs."""
        if self.encoding != "text":
            raise unsupported(self.path, f"the encoding {self.encoding}")
        return np.array(self.data.read_bytes()[self.offset :].split(), float).astype(self.dtype)

    def read(self, box: Box | None = None) -> NDArray:
        """Return the first layer's values in `box` (by default, all of them)."""
        box = box or self.grid.box
        pieces = [
            values[(place & box).within(place)].copy()
            for layer, place, values in self._slabs()
            if layer == 0 and (place & box).size
        ]
        return np.concatenate(pieces) if pieces else np.zeros(box.shape, self.dtype)

    def read_cropped(self, progress: Progress | None = None) -> Iterator[tuple[NDArray, Box]]:
        """Yield each layer as its values in the box around the non-zero ones, and that box."""
        pieces: list[list[tuple[NDArray, Box]]] = [[] for _ in range(self.layers)]
        for layer, place, values in self._slabs(skip_blank=True, progress=progress):
            values = self._snapped(values)
            if (tight := bounding_box(values)).size:
                pieces[layer].append((values[tight.within(Box.of(values.shape))].copy(), tight.shifted(place.start)))
        for found in pieces:
            box = Box.around([Box.of((0, 0, 0)), *(place for _, place in found)])
            crop = np.zeros(box.shape, found[0][0].dtype if found else np.uint8)
            while found:
                values, place = found.pop()
                crop[place.within(box)] = values
            yield crop, box

    def _slabs(self, skip_blank: bool = False, progress: Progress | None = None) -> Iterator[tuple[int, Box, NDArray]]:
        depth, *plane = self.grid.shape
        together = self.layers if self.interleaved else 1
        slice_bytes = math.prod(plane) * together * self.dtype.itemsize
        step = max(1, SLAB_BYTES // slice_bytes)
        check_size((math.ceil(self.layers / 8), *self.grid.shape), str(self.path))
        if self.encoding in ("raw", "gzip", "zlib"):
            # Deflate shrinks data at most 1032 times, so a header that claims more is refused unread.
            most = self.data.stat().st_size * (1 if self.encoding == "raw" else 1032)
            if slice_bytes * depth * self.layers // together > most:
                raise EOFError("it is too short for the size in its header")
        with self._stream() as stream:
            stream.read(min(self.skip, 2**31))
            for first in range(0, self.layers, together):
                for start in range(0, depth, step):
                    part(progress)(start / depth, f"Reading {self.path.name}")
                    place = Box.between((start, 0, 0), (min(start + step, depth), *plane))
                    data = stream.read(place.shape[0] * slice_bytes)
                    if len(data) < place.shape[0] * slice_bytes:
                        raise EOFError("it ends before its last voxel")
                    if skip_blank and not self.scale[1] and not np.frombuffer(data, np.uint8).max():
                        continue
                    values = self._values(data).reshape(*place.shape, together)
                    for layer in range(together):
                        yield first + layer, place, values[..., layer]
            # Reading to the end is also what verifies the checksum.
            spare = MAX_PADDING if self.padded else max(64, slice_bytes // plane[0])
            if len(stream.read(spare)) == spare:
                raise ValueError("it holds more voxels than its header says")

    def _values(self, data: bytes) -> NDArray:
        values = np.frombuffer(data, self.dtype).astype(self.dtype.newbyteorder("="), copy=False)
        slope, intercept = self.scale
        return values if self.scale == (1, 0) else values * np.float32(slope) + np.float32(intercept)

    def _snapped(self, values: NDArray) -> NDArray:
        """Undo the rounding of labels that were scaled to fill an integer type, as nibabel does with floats."""
        if self.dtype.kind == "f" or (step := abs(self.scale[0])) > 0.25:
            return values
        whole = np.rint(values)
        return np.where(np.abs(values - whole) <= 0.51 * step, whole, values)

    @contextmanager
    def _stream(self) -> Iterator[Any]:
        with self.data.open("rb") as file:
            file.seek(self.offset)
            match self.encoding:
                case "raw":
                    yield file
                case "bzip2":
                    yield bz2.BZ2File(file)
                case "gzip" | "zlib":
                    yield Inflater(file)
                case _:
                    yield io.BytesIO(self.decoded().tobytes())


def first_bytes(path: Path, count: int) -> tuple[bytes, bool]:
    """Return the start of a file, decompressed if need be, and whether it is compressed."""
    with path.open("rb") as file:
        zipped = file.read(2) == GZIP
        file.seek(0)
        return (Inflater(file) if zipped else file).read(count), zipped


def millimetres(unit: str) -> float | None:
    """Return the length of a unit in any common spelling, such as "µm" or "Micrometres". None if it is no length."""
    unit = re.sub(r"\\u00b5|[\u00b5\u03bc]", "u", unit.strip().casefold()).removesuffix("s").replace("metre", "meter")
    if unit.endswith("meter") and unit[:-5] in PREFIXES:
        unit = PREFIXES[unit[:-5]] + "m"
    return MILLIMETRES.get(unit)


def data_file(header: Path, name: str) -> Path:
    """Return the one file that holds the voxels of a detached header. Its name may look like a list or a pattern."""
    if not (header.parent / name).is_file() and re.match(r"LIST\b|.*%\d*d", name):
        raise unsupported(header, "several data files")
    return header.parent / name


def grid_of(sizes: list[int], axes: NDArray, origin: NDArray, to_ras: NDArray, path: Path) -> Grid:
    """Return the grid of a 2D or 3D image, given each index's step as a row of `axes`, fastest index first."""
    if len(sizes) not in (2, 3) or min(sizes) < 1:
        raise ValueError(f"its header gives the size {sizes}, which is not that of a 2D or 3D image")
    matrix = np.zeros((4, 4))
    matrix[: axes.shape[1], : len(sizes)] = axes.T
    matrix[: len(origin), 3], matrix[3, 3] = origin, 1
    if len(sizes) == 2:
        normal = np.cross(matrix[:3, 0], matrix[:3, 1])
        matrix[:3, 2] = normal / (np.linalg.norm(normal) or 1) * (-1 if normal[2] < 0 else 1)
    return checked_grid([*sizes, 1][2::-1], (to_ras @ matrix)[:, KJI], str(path))


def series_error(path: Path, count: int) -> ShapeOddsError:
    return ShapeOddsError(
        f"{path} holds {count} volumes or channels: it is a time series or a 4D image, not one volume. "
        "Save the frame that you want as a file of its own."
    )


def unsupported(path: Path, what: str) -> ShapeOddsError:
    return ShapeOddsError(f"{path} uses {what}, which ShapeOdds does not read. Load it in Slicer and save it as NRRD.")
