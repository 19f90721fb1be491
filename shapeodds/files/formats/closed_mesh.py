"""Closed surface meshes in STL, PLY, OBJ and VTK files.

VTK's readers are not used: the command line does not need VTK, and they return a part of a truncated file.
"""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import ShapeOddsError
from ...result import Surface
from . import LPS_TO_RAS, first_bytes, unsupported

MAX_BYTES = 2**29
"""Ten million triangles in binary STL."""
STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
TYPES = {
    **dict.fromkeys(["char", "int8"], "i1"),
    **dict.fromkeys(["uchar", "uint8"], "u1"),
    **dict.fromkeys(["short", "int16"], "i2"),
    **dict.fromkeys(["ushort", "uint16"], "u2"),
    **dict.fromkeys(["int", "int32", "vtktypeint32"], "i4"),
    **dict.fromkeys(["uint", "uint32"], "u4"),
    **dict.fromkeys(["float", "float32"], "f4"),
    **dict.fromkeys(["double", "float64"], "f8"),
    "vtktypeint64": "i8",
}
"""As PLY and VTK call them."""


@dataclass(frozen=True, eq=False)
class Mesh:
    path: Path
    points: NDArray
    """In RAS millimetres."""
    triangles: NDArray
    oriented: bool
    """Whether neighbouring triangles all face the same side."""


def read(path: Path, kind: str) -> Mesh:
    """Read the format "stl", "ply", "obj" or "vtk". As in Slicer, a mesh is in LPS unless its header says RAS."""
    if path.stat().st_size > MAX_BYTES:
        raise ShapeOddsError(f"{path} is too large: the limit for a mesh is {MAX_BYTES:,} bytes. Decimate it.")
    data = path.read_bytes()
    if kind == "vtk" and not re.search(rb"(?i)DATASET\s+POLYDATA", data[:1024]) and b"_GRID" in data[:1024]:
        raise unsupported(path, "a volume mesh")
    points, triangles = {"stl": _stl, "ply": _ply, "obj": _obj, "vtk": _vtk}[kind](data)
    if not len(triangles):
        raise ValueError("it has no faces")
    if not np.isfinite(points).all() or triangles.min() < 0 or triangles.max() >= len(points):
        raise ValueError("its faces have corners that it lacks")

    points, triangles = _merged(points, triangles)
    triangles = triangles[(triangles != np.roll(triangles, 1, axis=1)).all(axis=1)]
    start, end = triangles.ravel(), np.roll(triangles, 1, axis=1).ravel()
    _, edges, uses = np.unique(
        np.minimum(start, end) * len(points) + np.maximum(start, end), return_inverse=True, return_counts=True
    )
    if not len(triangles) or (uses % 2).any():
        raise ShapeOddsError(
            f"{path} is not a closed surface, so it has no inside: {np.count_nonzero(uses % 2)} edges border on a "
            "hole. Is it truncated? If not, fill its holes (in Slicer: Surface Toolbox)."
        )
    used = np.bincount(triangles.ravel(), minlength=len(points)) > 0
    points = points[used] * (1.0 if _is_ras(data) else np.diag(LPS_TO_RAS)[:3])
    oriented = not np.bincount(edges, np.sign(end - start)).any()
    return Mesh(path, points.astype(float), (np.cumsum(used) - 1)[triangles], oriented)


def _is_ras(data: bytes) -> bool:
    return bool(re.search(rb"(?s)SPACE(=| 1 1 string\r?\n.?)RAS", data[:1024]))


def _merged(points: NDArray, triangles: NDArray) -> tuple[NDArray, NDArray]:
    """Return a mesh that has each point once. Files repeat a point for each face or normal that it has."""
    order = np.lexsort(points.T)
    points, numbers = points[order], np.empty_like(order)
    first = np.append(True, (points[1:] != points[:-1]).any(axis=1))
    numbers[order] = np.cumsum(first) - 1
    return points[first], numbers[triangles]


def _stl(data: bytes) -> tuple[NDArray, NDArray]:
    count = int.from_bytes(data[80:84], "little")
    if len(data) >= 84 + count * STL_TRIANGLE.itemsize:
        points = np.frombuffer(data, STL_TRIANGLE, count, 84)["corners"].reshape(-1, 3)
    elif data.lstrip()[:5].lower() == b"solid" and b"endsolid" in data[-1024:].lower():
        points = np.array(re.findall(rb"(?i)vertex\s+(\S+)\s+(\S+)\s+(\S+)", data), float).reshape(-1, 3)
    else:
        raise EOFError("it ends before its last triangle")
    return points, np.arange(len(points)).reshape(-1, 3)


def _obj(data: bytes) -> tuple[NDArray, NDArray]:
    points, corners, sizes, known = list[bytes](), list[bytes](), [], []
    count = 0
    # Drop line continuations, comments, and the textures and normals of corners.
    for words in map(bytes.split, re.sub(rb"\\\r?\n|#[^\r\n]*|/\S*", b" ", data).splitlines()):
        if words and words[0] == b"v":
            points += words[1:4]
            count += 1
        elif words and words[0] == b"f":
            corners += words[1:]
            sizes.append(len(words) - 1)
            known.append(count)
    numbers = np.array(corners, np.int64)
    # A negative number counts back from the last point so far.
    numbers += np.where(numbers > 0, -1, np.repeat(np.array(known, np.int64), sizes))
    return np.array(points, float).reshape(count, 3), _triangles(numbers, sizes)


class _Numbers:
    """The numbers that follow a header, as text or in binary."""

    def __init__(self, data: bytes, order: str | None) -> None:
        self.order, self.at = order, 0
        self.data, self.words = data, [] if order else data.split()

    def take(self, types: Sequence[str], count: int) -> list[NDArray]:
        """Return the columns of `count` records."""
        if count < 0 or self.left(types) < count:
            raise EOFError("it ends before its last face")
        if self.order:
            records = np.frombuffer(self.data, self._dtype(types), count, self.at)
            self.at += records.nbytes
            return [records[str(index)] for index in range(len(types))]
        self.at += count * len(types)
        return list(np.array(self.words[self.at - count * len(types) : self.at], float).reshape(count, len(types)).T)

    def left(self, types: Sequence[str]) -> int:
        """Return how many such records there is room for."""
        size = self._dtype(types).itemsize if self.order else len(types)
        return (len(self.data if self.order else self.words) - self.at) // max(size, 1)

    def _dtype(self, types: Sequence[str]) -> np.dtype:
        return np.dtype([(str(index), f"{self.order}{TYPES[name]}") for index, name in enumerate(types)])


def _ply(data: bytes) -> tuple[NDArray, NDArray]:
    if not (end := re.search(rb"end_header\r?\n", data)):
        raise EOFError("it ends within its header")
    elements: list[tuple[str, int, list[list[str]]]] = []
    order = None
    for key, *words in filter(None, map(str.split, data[: end.start()].decode("latin-1").splitlines())):
        if key == "format":
            order = {"ascii": None, "binary_little_endian": "<", "binary_big_endian": ">"}[words[0]]
        elif key == "element":
            elements.append((words[0], int(words[1]), []))
        elif key == "property":
            elements[-1][2].append(words)
    numbers, found = _Numbers(data[end.end() :], order), {}
    for name, count, properties in elements:
        found[name] = dict(
            zip((each[-1] for each in properties), _ply_columns(numbers, properties, count), strict=True)
        )
        if {"vertex", "face"} <= found.keys():
            break
    faces = found["face"].get("vertex_indices", found["face"].get("vertex_index", []))
    corners = faces.ravel() if isinstance(faces, np.ndarray) else np.concatenate([[], *faces])
    return np.column_stack([found["vertex"][axis] for axis in "xyz"]), _triangles(corners, [*map(len, faces)])


def _ply_columns(numbers: _Numbers, properties: list[list[str]], count: int) -> list:
    """Return the values of each property. Lists are read all at once if they are all as long as the first."""

    def record() -> list[NDArray]:
        return [
            numbers.take(each[2:3], int(numbers.take(each[1:2], 1)[0][0]))[0]
            if each[0] == "list"
            else numbers.take(each[:1], 1)[0]
            for each in properties
        ]

    if not (count and properties):
        return [[] for _ in properties]
    start, first = numbers.at, record()
    layout = [
        [each[1], *[each[2]] * len(own)] if each[0] == "list" else each[:1]
        for each, own in zip(properties, first, strict=True)
    ]
    numbers.at, types = start, [name for names in layout for name in names]
    if len(types) < 1000 and numbers.left(types) >= count:
        columns = iter(numbers.take(types, count))
        groups = [[next(columns) for _ in names] for names in layout]
        lists = [each[0] == "list" for each in properties]
        if all((group[0] == len(group) - 1).all() for group, is_list in zip(groups, lists, strict=True) if is_list):
            return [
                np.transpose(group[1:]) if is_list else group[0] for group, is_list in zip(groups, lists, strict=True)
            ]
    numbers.at = start
    return list(zip(*(record() for _ in range(count)), strict=True))


def _vtk(data: bytes) -> tuple[NDArray, NDArray]:
    binary, at = bool(re.search(rb"(?im)^BINARY\s*$", data[:1024])), 0

    def find(pattern: bytes) -> tuple[bytes, ...] | None:
        nonlocal at
        found = re.compile(pattern + rb"[ \t]*\r?\n").search(data, at)
        at = found.end() if found else at
        return found.groups() if found else None

    def take(kind: bytes, count: int) -> NDArray:
        nonlocal at
        end = None if binary else re.compile(rb"\n[A-Z]{4}").search(data, at)
        numbers = _Numbers(data[at : end.start() if end else None], ">" if binary else None)
        [values] = numbers.take([kind.decode()], count)
        at += numbers.at if binary else 0
        return values

    def cells(keyword: bytes) -> tuple[NDArray, NDArray]:
        """Return the corners of all cells in a row, and how many each has."""
        if not (sizes := find(keyword + rb" +(\d+) +(\d+)")):
            return np.zeros(0), np.zeros(0)
        if data.startswith(b"OFFSETS", at):  # Since version 5.1 of the format.
            offsets = take((find(rb"OFFSETS (\w+)") or (b"",))[0], int(sizes[0]))
            return take((find(rb"CONNECTIVITY (\w+)") or (b"",))[0], int(sizes[1])), np.diff(offsets)
        values, starts = take(b"int", int(sizes[1])).astype(np.int64), [0]
        steps = (1 + values.clip(0)).tolist()
        for _ in range(min(int(sizes[0]), len(values))):
            starts.append(starts[-1] + steps[starts[-1]])
        return np.delete(values, starts[:-1]), np.diff(starts) - 1

    if not (header := find(rb"POINTS +(\d+) +(\w+)")):
        raise EOFError("it ends before its first point")
    points = take(header[1], 3 * int(header[0])).reshape(-1, 3)
    return points, np.vstack([_triangles(*cells(b"POLYGONS")), _triangles(*cells(b"TRIANGLE_STRIPS"), strips=True)])


def _triangles(corners: NDArray, sizes: ArrayLike, strips: bool = False) -> NDArray:
    """Return the triangles of polygons or of strips, which take `sizes` of the `corners` in turn.

    A polygon becomes a fan. Where that reaches outside a concave one, its triangles cancel.
    """
    sizes = np.asarray(sizes, np.int64)
    if sizes.min(initial=0) < 0 or sizes.sum() > len(corners):
        raise ValueError("its faces have more corners than it lists")
    counts = np.maximum(sizes - 2, 0)
    first = np.repeat(np.cumsum(sizes) - sizes, counts)
    step = np.arange(len(first)) - np.repeat(np.cumsum(counts) - counts, counts)
    odd = step % 2 * strips
    places = np.column_stack([step * strips, step + 1 + odd, step + 2 - odd]) + first[:, None]
    return corners[places].astype(np.int64)


def write(path: Path, surface: Surface, like: Path) -> None:
    """Write STL, PLY, OBJ or VTK, in LPS unless `like` says that it is in RAS."""
    space = "RAS" if _is_ras(first_bytes(like, 1024)[0]) else "LPS"
    points, faces = surface.vertices * (1 if space == "RAS" else np.diag(LPS_TO_RAS)[:3]), surface.faces
    title = f"ShapeOdds. SPACE={space}"
    if path.suffix.lower() == ".stl":
        corners, records = points[faces], np.zeros(len(faces), STL_TRIANGLE)
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
        records["normal"], records["corners"] = normals, corners
        path.write_bytes(struct.pack("<80sI", title.encode(), len(faces)) + records.tobytes())
        return
    properties = "".join(f"\nproperty float {axis}" for axis in "xyz")
    head, point, between, face, first = {
        ".obj": (f"# {title}", "v ", "", "f ", 1),
        ".ply": (
            f"ply\nformat ascii 1.0\ncomment {title}\nelement vertex {len(points)}{properties}\n"
            f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header",
            *("", "", "3 ", 0),
        ),
        ".vtk": (
            f"# vtk DataFile Version 3.0\n{title}\nASCII\nDATASET POLYDATA\nPOINTS {len(points)} float",
            *("", f"POLYGONS {len(faces)} {4 * len(faces)}\n", "3 ", 0),
        ),
    }[path.suffix.lower()]
    with path.open("w", newline="") as file:
        file.write(f"{head}\n" + f"{point}%.8g %.8g %.8g\n" * len(points) % tuple(points.ravel().tolist()))
        file.write(between + f"{face}%d %d %d\n" * len(faces) % tuple((faces + first).ravel().tolist()))
