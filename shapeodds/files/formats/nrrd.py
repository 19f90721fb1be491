"""NRRD: reading its header, and writing a volume."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...errors import ShapeOddsError
from ...inputs import Box, Grid, Units, spacing_error
from . import LPS_TO_RAS, Raster, data_file, grid_of, millimetres, series_error, unsupported
from .compression import Part, write_volumes

TYPE_NAMES = {
    "i1": ["signed char", "int8", "int8_t"],
    "u1": ["unsigned char", "uchar", "uint8", "uint8_t"],
    "i2": ["short", "short int", "signed short", "signed short int", "int16", "int16_t"],
    "u2": ["unsigned short", "ushort", "unsigned short int", "uint16", "uint16_t"],
    "i4": ["int", "signed int", "int32", "int32_t"],
    "u4": ["unsigned int", "uint", "uint32", "uint32_t"],
    "i8": ["long long int", "longlong", "long long", "signed long long", "signed long long int", "int64", "int64_t"],
    "u8": ["unsigned long long int", "ulonglong", "unsigned long long", "uint64", "uint64_t"],
    "f4": ["float"],
    "f8": ["double"],
}
TYPES = {name: code for code, names in TYPE_NAMES.items() for name in names}
ENCODINGS = {"gz": "gzip", "bz2": "bzip2", "ascii": "text", "txt": "text"}
SPATIAL_KINDS = ("domain", "space", "???", "none")
RAS, LAS = np.eye(4), np.diag([-1.0, 1.0, 1.0, 1.0])
SPACES = {"rightanteriorsuperior": RAS, "ras": RAS, "leftanteriorsuperior": LAS, "las": LAS}


def read_header(path: Path) -> Raster:
    header, fields, offset = _parse(path)
    if "Segmentation_Extent" in fields:
        raise ShapeOddsError(
            f"{path} is a very old .seg.nrrd, whose header does not give its geometry. "
            "Load it in Slicer as a segmentation and save it again."
        )
    sizes = [int(size) for size in header["sizes"].split()]
    steps, origin = _steps(header, path)
    if len(steps) != len(sizes):
        raise ValueError("its header gives another number of directions than of sizes")
    kinds = header.get("kinds", "").lower().split() or ["???"] * len(sizes)
    spatial = [axis for axis, step in enumerate(steps) if step is not None and kinds[axis] in SPATIAL_KINDS][:3]
    others = [axis for axis in range(len(sizes)) if axis not in spatial and sizes[axis] != 1]
    if len(spatial) < 2 or (len(spatial) == 2 and any(kinds[axis] in SPATIAL_KINDS for axis in others)):
        raise spacing_error(str(path))
    layers = int(np.prod([sizes[axis] for axis in others]))
    if others not in ([], [0], [len(sizes) - 1]):
        raise series_error(path, layers)
    detached = header.get("datafile")
    if int(header.get("lineskip", 0)) or int(header.get("byteskip", 0)) < 0:
        raise unsupported(path, "a data file with a header of its own")
    axes = np.array([steps[axis] for axis in spatial])[:, :3]
    to_ras = SPACES.get(re.sub(r"[- ]|t(ime)?$", "", header.get("space", "").lower()), LPS_TO_RAS)
    grid = grid_of([sizes[axis] for axis in spatial], axes, origin[:3], to_ras, path)
    return Raster(
        path,
        grid.with_units(_units(header.get("spaceunits", header.get("units", "")))),
        np.dtype((">" if header.get("endian", "").lower() == "big" else "<") + TYPES[header["type"].lower()]),
        data=data_file(path, detached) if detached else path,
        offset=0 if detached else offset,
        encoding=ENCODINGS.get(header["encoding"].lower(), header["encoding"].lower()),
        skip=int(header.get("byteskip", 0)),
        layers=layers,
        interleaved=others == [0],
        planar=len(spatial) == 2,
        fields=fields,
    )


def _units(text: str) -> Units | None:
    """Return the units of a field such as `"um" "um" "um"`. Those that ShapeOdds writes may have a factor."""
    units = [re.fullmatch(r"([\d.e+-]+ )?(.*)", each) for each in re.findall(r'"([^"]*)"', text) if each]
    found = [(float(unit[1] or 1), unit[2]) for unit in units if unit][:3]
    pixels = bool(found) and all(re.fullmatch(r"px|(pix|vox)els?", name) for _, name in found)
    scale = [factor * (1 if pixels else millimetres(name) or 0) for factor, name in found]
    if not (scale and all(0 < each < np.inf for each in scale)):
        return None
    return Units((*scale, *[scale[0]] * (3 - len(scale))), "px" if pixels else "mm")


def _units_text(units: Units) -> str:
    names = {1e-6: "nm", 1e-3: "um", 1: "mm", 10: "cm", 1e3: "m"} if units.name == "mm" else {1.0: "px"}
    return " ".join('"' + names.get(scale, f"{scale!r} {units.name}") + '"' for scale in units.scale)


def _parse(path: Path) -> tuple[dict[str, str], dict[str, str], int]:
    """Return the format's own fields (named without spaces), the custom ones, and where the header ends."""
    header, fields = {}, {}
    with path.open("rb") as file:
        if not file.readline(16).startswith(b"NRRD"):
            raise ValueError("it does not start with a NRRD header")
        while line := file.readline(2**24).decode(errors="replace").rstrip("\r\n"):
            if line.startswith("#") or line.isspace():
                continue
            if not (entry := re.fullmatch(r"(.*?):([= ])(.*)", line)):
                raise ValueError(f"its header has the line {line[:40]!r}")
            key, custom, value = entry[1], entry[2] == "=", entry[3]
            if custom:
                fields[key] = re.sub(r"\\([n\\])", lambda escape: escape[1].replace("n", "\n"), value)
            else:
                header[key.replace(" ", "").lower()] = value.strip()
        offset = file.tell()
    if offset == path.stat().st_size and "datafile" not in header:
        raise EOFError("it ends before its first voxel")
    return header, fields, offset


def _steps(header: dict[str, str], path: Path) -> tuple[list[NDArray | None], NDArray]:
    """Return each axis's step in space, or None if it has none, and the origin."""
    if "spacedirections" in header:
        vectors = re.findall(r"\([^)]*\)|none", header["spacedirections"])
        steps = [None if vector == "none" else _vector(vector) for vector in vectors]
        steps = [None if step is None or np.isnan(step).all() else step for step in steps]
        return steps, _vector(header.get("spaceorigin", "(0,0,0)"))
    if "spacings" not in header:
        raise spacing_error(str(path))
    spacings = np.array(header["spacings"].split(), float)
    known = ~np.isnan(spacings)
    rows = iter(np.diag(spacings[known]))
    # The lowest position is that of a voxel's face, unless the samples are said to be nodes.
    centers = header.get("centers", header.get("centerings", "")).lower().split() or ["cell"]
    inset = spacings / 2 * np.not_equal(centers, "node")
    origin = np.nan_to_num(np.array(header.get("axismins", "nan").split(), float) + inset)[known]
    return [next(rows) if has_step else None for has_step in known], origin


def _vector(text: str) -> NDArray:
    return np.array(text.strip("()").split(","), float)


def write_nrrd(
    path: Path, values: NDArray, box: Box, grid: Grid, *, outside: float = 0, fields: Mapping[str, str] | None = None
) -> None:
    """Write the whole of `grid`: `values`, of shape (*box.shape) or (*box.shape, layers), and `outside` elsewhere."""
    values = values.reshape(*box.shape, values.shape[3] if values.ndim == 4 else 1)
    layered = values.shape[3] > 1
    vectors = ["({!r},{!r},{!r})".format(*column) for column in (LPS_TO_RAS @ grid.stored.to_world)[:3].T.tolist()]
    lines = [
        "NRRD0004",
        f"type: {TYPE_NAMES[values.dtype.str[1:]][0]}",
        f"dimension: {3 + layered}",
        "space: left-posterior-superior",
        "sizes: " + f"{values.shape[3]} " * layered + " ".join(str(size) for size in grid.shape[::-1]),
        "space directions: " + "none " * layered + " ".join(vectors[2::-1]),
        "kinds: " + "list " * layered + "domain domain domain",
        "endian: little",
        "encoding: gzip",
        f"space origin: {vectors[3]}",
        # Slicer ignores the units, so the numbers stay those of the inputs, on which the file must lie there.
        *([f"space units: {_units_text(grid.units)}"] if grid.units else []),
    ]
    for key, value in (fields or {}).items():
        lines.append(f"{key}:=" + re.sub(r"\r\n?|\n", r"\\n", value.replace("\\", "\\\\")))
    with path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode(errors="replace"))
        write_volumes(file, [Part(values.astype(values.dtype.newbyteorder("<"), copy=False), box, outside)], grid.box)
