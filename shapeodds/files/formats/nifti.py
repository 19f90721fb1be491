"""NIfTI-1 and NIfTI-2: reading a header, and writing a file that keeps another's."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...errors import ShapeOddsError
from ...inputs import KJI, GeometryConflict, Grid, spacing_error
from . import LPS_TO_RAS, Raster, first_bytes, grid_of, series_error, unsupported
from .compression import Part, save_volumes

# Each field's type and offset, by the size of the header.
LAYOUTS: dict[int, Any] = {
    348: {
        "dim": ("8i2", 40),
        "datatype": ("i2", 70),
        "bitpix": ("i2", 72),
        "pixdim": ("8f4", 76),
        "vox_offset": ("f4", 108),
        "scale": ("2f4", 112),
        "units": ("u1", 123),
        "display": ("2f4", 124),
        "codes": ("2i2", 252),
        "quaternion": ("6f4", 256),
        "sform": ("(3,4)f4", 280),
        "magic": ("S4", 344),
    },
    540: {
        "dim": ("8i8", 16),
        "datatype": ("i2", 12),
        "bitpix": ("i2", 14),
        "pixdim": ("8f8", 104),
        "vox_offset": ("i8", 168),
        "scale": ("2f8", 176),
        "units": ("i4", 500),
        "display": ("2f8", 192),
        "codes": ("2i4", 344),
        "quaternion": ("6f8", 352),
        "sform": ("(3,4)f8", 400),
        "magic": ("S4", 4),
    },
}
TYPES = {2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"}
MILLIMETRES = {1: 1000.0, 3: 0.001}
"""In the units metre and micron."""
MILLIMETRE = 2
"""The code of that unit."""
MAX_LENGTH = 2**15 - 1
MAX_EXTENSIONS = 2**24
SCANNER = 1
"""The code of an sform that all programs prefer to the qform, unless it is sheared."""


def read_header(path: Path) -> Raster:
    """Read a single file, or the .hdr of a pair."""
    start, zipped = first_bytes(path, 540)
    stored, header, order = _parsed(start)
    size = len(stored)
    sizes = header["dim"][1 : header["dim"][0] + 1].tolist()
    if (count := math.prod(max(length, 1) for length in sizes[3:])) != 1:
        raise series_error(path, count)
    if header["datatype"] not in TYPES:
        raise unsupported(path, "colour or complex voxels")
    sizes = sizes[:3]
    affine, other = _affines(header, len(sizes), path)
    cause = "has two geometries that disagree, its qform and its sform"
    if (negative := (header["pixdim"][1:4] < 0) & (np.arange(3) < len(sizes))).any():
        # ITK turns such an axis round, whichever transform it takes. nibabel does not.
        other, cause = (affine, "has a negative spacing (pixdim)") if other is None else (other, cause)
        affine = affine * [*np.where(negative, -1, 1), 1]
    if sizes[2:] == [1] and not affine[:, 2].any():
        sizes = sizes[:2]
    to_mm = np.diag([*[MILLIMETRES.get(header["units"] & 7, 1.0)] * 3, 1])
    grid = grid_of(sizes, affine[:, : len(sizes)].T, affine[:, 3], to_mm, path)
    if other is not None:
        move = to_mm @ np.vstack([other, [0, 0, 0, 1]])[:, KJI] @ np.linalg.inv(grid.to_world)
        grid = replace(grid, conflict=GeometryConflict(cause, move))
    data, skip = path, max(int(header["vox_offset"]), size + 4)
    extensions = first_bytes(path, min(skip, MAX_EXTENSIONS))[0] if skip > size + 4 else b""
    table = re.search(rb"<LabelTable>.*?</LabelTable>", extensions, re.DOTALL)
    if header["magic"] in (b"ni1", b"ni2"):
        data, skip = partner(path), max(int(header["vox_offset"]), 0)
        zipped = data.suffix.lower() == ".gz"
    slope, intercept = np.nan_to_num(header["scale"], posinf=0, neginf=0).tolist()
    return Raster(
        path,
        grid,
        np.dtype(order + TYPES[header["datatype"]]),
        data=data,
        offset=0,
        encoding="gzip" if zipped else "raw",
        skip=skip,
        planar=len(sizes) == 2,
        scale=(slope, intercept) if slope else (1.0, 0.0),
        fields={"LabelTable": table[0].decode(errors="replace")} if table else {},
        padded=True,
    )


def _parsed(start: bytes) -> tuple[bytearray, Any, Literal["<", ">"]]:
    """Return a header's bytes, its fields, which can be set, and its byte order."""
    order: Literal["<", ">"] = "<" if int.from_bytes(start[:4], "little") in LAYOUTS else ">"
    size = int.from_bytes(start[:4], "little" if order == "<" else "big")
    if size not in LAYOUTS or len(start) < size:
        raise ValueError("it does not start with a NIfTI header")
    stored = bytearray(start[:size])
    return stored, np.frombuffer(stored, np.dtype(LAYOUTS[size]).newbyteorder(order), 1)[0], order


def partner(path: Path) -> Path:
    """Return the .img file of a pair's .hdr, or the .hdr of its .img. Either may be compressed."""
    base, ending = re.sub(r"(?i)\.gz$", "", path.name)[:-4], "hdr" if ".img" in path.name.lower()[-7:] else "img"
    names = [f"{base}.{each}" for each in (ending, f"{ending}.gz", ending.upper())]
    return next(filter(Path.is_file, map(path.with_name, names)), path.with_name(names[0]))


def _affines(header: Any, ndim: int, path: Path) -> tuple[NDArray, NDArray | None]:
    """Return the 3x4 matrix from (i, j, k) to RAS as Slicer and ITK read it, and nibabel's if that differs."""
    has_qform, has_sform = header["codes"] > 0
    spacing = np.abs(header["pixdim"][1:4]).astype(float)
    used = slice(2 if ndim == 2 or header["dim"][3] == 1 else 3)
    if not (spacing[used] > 0).all():
        raise spacing_error(str(path))
    if not has_sform:
        # With neither transform, the axes are L, P and S.
        return _qform(header, spacing) if has_qform else LPS_TO_RAS[:3] * [*spacing, 0], None
    sform = header["sform"].astype(float)
    lengths = np.linalg.norm(sform[:, used], axis=0)
    if has_qform:
        qform = _qform(header, spacing)
        gap, products = np.abs(sform - qform), sform[:, used].T @ sform[:, used]
        differ = (gap[:, used] > 0.01 * spacing[used]).any() or gap[:, 3].max() > 0.1 * spacing[used].min()
        square = (np.abs(products - np.diag(lengths**2)) <= 1e-4 * np.outer(lengths, lengths)).all()
        if differ and not (square and header["codes"][1] == SCANNER):
            return qform, sform
    if not np.allclose(lengths, spacing[used], rtol=0.01, atol=0):
        raise ShapeOddsError(
            f"{path} has two geometries that disagree, its spacing (pixdim) and its sform, so its voxels have no "
            "certain size. Load it in Slicer, check that it lies on its scan, and save it again."
        )
    return sform, None


def _qform(header: Any, spacing: NDArray) -> NDArray:
    vector, origin = header["quaternion"].astype(float).reshape(2, 3)
    rest = 1 - vector @ vector
    # As in the reference library, a remainder this small is the rounding of a half turn.
    a, vector = (np.sqrt(rest), vector) if rest > 1e-7 else (0.0, vector / np.linalg.norm(vector))
    cross = np.cross(np.eye(3), vector)
    rotation = np.eye(3) + 2 * a * cross + 2 * cross @ cross
    return np.column_stack([rotation * spacing * [1, 1, -1 if header["pixdim"][0] < 0 else 1], origin])


def write(path: Path, parts: Sequence[Part], grid: Grid, like: Path | None = None, extensions: bool = False) -> None:
    """Write one volume, or several along a fourth axis.

    Both transforms of `like` are kept, so that every program places the file as it does that one, and on request its
    extensions.
    """
    stored, header, order = _parsed(first_bytes(like, 540)[0] if like else (348).to_bytes(348, "little"))
    dtype, size = parts[0].values.dtype, len(stored)
    if not like:
        _place(header, grid, path)
    if len(parts) > 1:
        header["dim"][:5], header["pixdim"][4] = [4, *grid.shape[::-1], len(parts)], 1
    extra = first_bytes(like, int(header["vox_offset"]))[0][size:] if like and extensions else bytes(4)
    header["datatype"] = next(code for code, name in TYPES.items() if np.dtype(name) == dtype)
    header["bitpix"], header["scale"], header["display"] = 8 * dtype.itemsize, (1, 0), 0
    header["vox_offset"], header["magic"] = size + len(extra), b"n+1" if size == 348 else b"n+2"
    save_volumes(path, bytes(stored) + extra, parts, grid.box, dtype.newbyteorder(order))


def _place(header: Any, grid: Grid, path: Path) -> None:
    if max(grid.shape) > MAX_LENGTH:
        raise ShapeOddsError(f"{path.name} would have over {MAX_LENGTH} voxels along one axis. Choose NRRD.")
    affine, spacing = grid.to_world[:3, KJI], np.array(grid.spacing[::-1])
    handedness = np.sign(np.linalg.det(affine[:, :3]))
    rotation = affine[:, :3] / spacing * [1, 1, handedness]
    # The quaternion is the leading eigenvector of this matrix (Bar-Itzhack), also for a half turn.
    twist = (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]]
    symmetric = rotation + rotation.T - np.trace(rotation) * np.eye(3)
    quaternion = np.linalg.eigh(np.block([[np.trace(rotation), twist], [twist[:, None], symmetric]]))[1][:, -1]
    header["dim"], header["pixdim"] = [3, *grid.shape[::-1], 1, 1, 1, 1], [handedness, *spacing, 1, 1, 1, 1]
    header["quaternion"] = [*np.copysign(1, quaternion[0]) * quaternion[1:], *affine[:, 3]]
    header["sform"], header["codes"], header["units"] = affine, SCANNER, MILLIMETRE
