"""A Result kept in the scene exactly, so that saving and reopening lose nothing.

Table nodes are saved with six digits and without awkward text, and the user may change any node. So the whole Result
is also kept as bytes in the field data of one model node, which is never displayed. Hidden nodes would not do: the
Save dialog skips them.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from vtkmodules.util import numpy_support
from vtkmodules.vtkCommonCore import vtkPoints
from vtkmodules.vtkCommonDataModel import vtkPolyData

from ..errors import ShapeOddsError
from ..inputs import Box, Grid, Mask, Segment, Segmentation, Units
from ..result import Chart, Column, Image, Result, Series, Surface, Table
from ..version import FORMAT_VERSION
from . import models, tables, volumes
from .mrml import SEGMENTATION_NODE, VOLUME_NODE, Node

FORMAT = "ShapeOdds.Format"
ANALYSIS = "ShapeOdds.Analysis"

_CLASSES = {
    each.__name__: each
    for each in (Box, Chart, Column, Grid, Image, Mask, Result, Segment, Segmentation, Series, Surface, Table, Units)
}
_shared: list[Any] = []
"""VTK arrays over NumPy's memory. That lives as long as their Python objects, so these are held while VTK uses them."""
_results: dict[int, tuple[vtkPolyData, Result]] = {}
"""By its `id`, each record's mesh that has been decoded, and its Result."""


def store(node: Node, result: Result) -> None:
    """Make a model node the record of `result`, whose arrays it shares from now on."""
    _release_unused()
    earlier, mesh = _arrays(node), vtkPolyData()
    mesh.SetPoints(vtkPoints())
    mesh.GetPoints().InsertNextPoint(0, 0, 0)  # A model without a point is not saved.
    data = mesh.GetFieldData()
    # An array that `load` lent out is used again. Wrapping it anew would make a chain that grows with every update.
    stored = {_address(numpy_support.vtk_to_numpy(array)): array for array in earlier.values()}
    unused = (name for number in count() if (name := f"array{number}") not in earlier)

    def add(values: np.ndarray) -> str:
        raw = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
        if _address(raw) not in stored:
            stored[_address(raw)] = _sharing(raw, next(unused))
        data.AddArray(stored[_address(raw)])
        return stored[_address(raw)].GetName()

    def encode(value: Any) -> Any:
        if type(value) in (float, int, str):  # Most are, and a study's tables have 100,000 of them.
            return value
        if isinstance(value, Grid):
            value = replace(value, conflict=None)  # That only concerns reading its file.
        if is_dataclass(value):
            return {type(value).__name__: {each.name: encode(getattr(value, each.name)) for each in fields(value)}}
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return {"array": [add(value), value.dtype.str, value.shape]}
        if isinstance(value, dict):
            return {"dict": [[encode(key), encode(each)] for key, each in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": [encode(each) for each in value]}
        if isinstance(value, list | range | np.ndarray):
            return [encode(each) for each in value]
        return value.item() if isinstance(value, np.generic) else value

    data.AddArray(_sharing(np.frombuffer(bytearray(json.dumps(encode(result)).encode()), np.uint8), "result"))
    node.SetAttribute(FORMAT, str(FORMAT_VERSION))
    node.SetAttribute(ANALYSIS, result.analysis)
    if earlier:  # Parts that an update has not changed remain the same objects, and what is known of them holds.
        _results[id(mesh)] = mesh, result
    node.SetAndObservePolyData(mesh)
    # The user's default for models may be a format without field data, such as STL.
    node.AddDefaultStorageNode()
    node.GetStorageNode().SetDefaultWriteFileExtension("vtk")


def load(node: Node) -> Result:
    """Return the Result of a record. Its arrays are read-only views of the node's memory."""
    if id(mesh := node.GetMesh()) in _results:
        return _results[id(mesh)][1]
    _release_unused()
    if node.GetAttribute(FORMAT) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ShapeOddsError(f"'{node.GetName()}' was saved by a newer ShapeOdds. Update the extension to read it.")
    raw = {name: numpy_support.vtk_to_numpy(array) for name, array in _arrays(node).items()}
    if "result" not in raw:
        raise ShapeOddsError(
            f"'{node.GetName()}' has lost its data, which happens when it is not saved with the scene or is saved in "
            "a format other than .vtk or .vtp. Run the analysis again."
        )

    def decode(value: Any) -> Any:
        if isinstance(value, list):
            return [decode(each) for each in value]
        if not isinstance(value, dict):
            return value
        [(kind, content)] = value.items()
        if kind == "array":
            name, dtype, shape = content
            array = raw[name].view(dtype).reshape(shape)
            array.flags.writeable = False
            return array
        if kind in ("dict", "tuple"):
            return {"dict": dict, "tuple": tuple}[kind](decode(content))
        return _CLASSES[kind](**{name: decode(each) for name, each in content.items()})

    _results[id(mesh)] = mesh, decode(json.loads(raw["result"].tobytes()))
    return _results[id(mesh)][1]


def _sharing(raw: np.ndarray, name: str) -> Any:
    """Return bytes as a VTK array without a copy, which would cost as much as solving for a mostly empty map."""
    array = numpy_support.numpy_to_vtk(raw, deep=not raw.size)
    array.SetName(name)
    _shared.append(array)
    return array


def _release_unused() -> None:
    for key in [key for key, (mesh, _) in _results.items() if mesh.GetReferenceCount() == 1]:
        del _results[key]
    _shared[:] = [array for array in _shared if array.GetReferenceCount() > 1]


def _arrays(node: Node) -> dict[str, Any]:
    if node.GetMesh() is None:
        return {}
    data = node.GetMesh().GetFieldData()
    arrays = (data.GetArray(index) for index in range(data.GetNumberOfArrays()))
    return {array.GetName(): array for array in arrays if array is not None}


def _address(array: np.ndarray) -> tuple[int, int]:
    return array.ctypes.data, array.nbytes


FOLDER = "ShapeOdds.Folder"
NAME = "ShapeOdds.Name"
"""The name that a node, or on the record its folder, was given. Another name is the user's."""
SOURCE = "ShapeOddsSource"
SCAN = "ShapeOddsScan"
CASE = "ShapeOddsCase"
BASIS = "ShapeOddsBasis"
"""The record of the result that this one follows up."""
INPUT = "ShapeOddsInput"
"""With a number: the role of a node that the result was made of, and the attribute that holds its fingerprint then."""
OUTLINES = "ShapeOdds.outlines"
CHECKSUM = "ShapeOdds.Checksum"
"""Of a label map's outline as it was made. The record does not hold those."""


class Writer(NamedTuple):
    """How one kind of a Result's parts becomes a node."""

    node_class: str
    write: Callable[[Node, Any], None]
    holds: Callable[[Node, Any], bool]
    """Whether the node still shows the part, and so has not been edited."""


WRITERS = {
    "images": Writer(VOLUME_NODE, volumes.write_image, volumes.holds_image),
    "segmentations": Writer(SEGMENTATION_NODE, volumes.write_segmentation, volumes.holds_segmentation),
    "surfaces": Writer(models.MODEL_NODE, models.write_surface, models.holds_surface),
    "tables": Writer(tables.TABLE_NODE, tables.write_table, tables.holds_table),
    "charts": Writer(tables.CHART_NODE, tables.write_chart, tables.holds_chart),
}
"""By the field of a Result that each writes."""


def parts(result: Result) -> Iterator[tuple[str, Writer, Any]]:
    """Yield each part of a result after the role in which its record refers to its node, and its writer."""
    for kind, writer in WRITERS.items():
        for index, part in enumerate(getattr(result, kind)):
            if isinstance(part, Surface) and result.file_scale != (1, 1, 1):
                part = replace(part, vertices=part.vertices / result.file_scale)
            yield f"ShapeOdds.{kind}.{index}", writer, part
