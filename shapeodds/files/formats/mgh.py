"""FreeSurfer's MGH and MGZ."""

from pathlib import Path

import numpy as np

from ...inputs import Grid, spacing_error
from . import Raster, first_bytes, grid_of, series_error, unsupported
from .compression import Part, save_volumes

HEADER = np.dtype(
    [
        ("version", ">i4"),
        ("sizes", ">i4", 3),
        ("frames", ">i4"),
        ("type", ">i4"),
        ("degrees_of_freedom", ">i4"),
        ("placed", ">i2"),
        ("spacing", ">f4", 3),
        ("directions", ">f4", (3, 3)),
        ("centre", ">f4", 3),
    ]
)
HEADER_BYTES = 284
TYPES = {0: "u1", 1: ">i4", 3: ">f4", 4: ">i2", 10: ">u2"}
CORONAL = np.array([[-1.0, 0, 0], [0, 0, -1], [0, 1, 0]])
"""The axes of a file that states none, with voxels of 1 mm around the origin."""


def read_header(path: Path) -> Raster:
    start, zipped = first_bytes(path, HEADER_BYTES)
    if len(start) < HEADER_BYTES or (header := np.frombuffer(start, HEADER, 1)[0])["version"] != 1:
        raise ValueError("it does not start with an MGH header")
    if header["frames"] != 1:
        raise series_error(path, header["frames"])
    if header["type"] not in TYPES:
        raise unsupported(path, "an unusual type of voxel")
    if not all(np.isfinite(header[key]).all() for key in ("spacing", "directions", "centre")):
        raise spacing_error(str(path))
    placed, sizes = header["placed"] > 0, header["sizes"].tolist()
    axes = header["directions"].astype(float) * header["spacing"][:, None] if placed else CORONAL
    origin = header["centre"] * placed - np.divide(sizes, 2) @ axes
    grid, dtype = grid_of(sizes, axes, origin, np.eye(4), path), np.dtype(TYPES[header["type"]])
    return Raster(path, grid, dtype, path, 0, "gzip" if zipped else "raw", HEADER_BYTES, padded=True)


def write(path: Path, labels: Part, grid: Grid, like: Path) -> None:
    """Write a label map with the header of `like`."""
    header, code = bytearray(first_bytes(like, HEADER_BYTES)[0]), 0 if labels.values.dtype == np.uint8 else 1
    np.frombuffer(header, HEADER, 1)["type"] = code
    save_volumes(path, bytes(header), [labels], grid.box, np.dtype(TYPES[code]))
