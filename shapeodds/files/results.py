"""A result becomes a folder, and a folder a result again."""

import csv
import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import threads
from ..errors import ShapeOddsError
from ..inputs import KJI, Box, Grid, Segmentation
from ..progress import Progress, part
from ..result import Chart, Column, Image, Result, Series, Table
from ..version import FORMAT_VERSION, __version__
from .folder import SUMMARY, checksums, read_summary, reading, replacing
from .formats import mesh, nrrd, segnrrd
from .formats.nrrd import write_nrrd
from .names import PathLike, safe_names

DATA = "data.npz"
"""The result's arrays, and its tables and charts as JSON, which keeps the types that CSV loses."""
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_result(
    result: Result,
    folder: PathLike,
    *,
    extras: Callable[[Path], object] | None = None,
    progress: Progress | None = None,
) -> Path:
    """Write a result into a folder, all or nothing, in place of an earlier result of the same analysis.

    Parameters
    ----------
    result : Result
        What any command returned.
    folder : path
        It is made if need be. No other file in it is touched.
    extras : callable
        Called with the folder in which the files are being gathered. What it writes there becomes part of the result,
        and so does what it appends to the result's notes or adds to its facts.

    Examples
    --------
    >>> from shapeodds import files
    >>> from shapeodds.samples import lidc
    >>> result = files.consensus(lidc.nodules()["LIDC-IDRI-0015"], smoothness=1)
    >>> folder = files.write_result(result, "result")
    >>> files.load_result(folder).conclusion == result.conclusion
    True
    """
    folder = Path(folder)
    with replacing(folder, result.analysis, _sources(result), progress) as staging:
        summary = {
            "product": "ShapeOdds",
            "product_version": __version__,
            "format_version": FORMAT_VERSION,
            "analysis": result.analysis,
            "conclusion": result.conclusion,
            "notes": result.notes,
            "inputs": result.inputs,
            "settings": result.settings,
            "grid": next((_describe_grid(each.grid) for each in (*result.images, *result.segmentations)), None),  # type: ignore[attr-defined]
            "facts": result.facts,
            **_write_volumes(result, staging, progress),
            "surfaces": mesh.write_all(result, staging),
            "tables": _write_tables(result, staging),
        }
        _write_data(result, staging)
        if extras:
            extras(staging)
        _write_summary(summary | {"files": checksums(staging)}, staging)
    return folder


def _sources(result: Result) -> list[str]:
    """Return the paths that a result came from. A segment that was a rater has its name after a #."""
    paths = [*result.inputs.values(), str(result.settings.get("reference") or "")]
    return [path for source in paths for path in {source, source.rpartition("#")[0]} if path]


def _write_volumes(result: Result, folder: Path, progress: Progress | None) -> dict[str, Any]:
    images, segmentations = [], []
    # An image named "x.seg" must not take the file of a segmentation named "x".
    stems = safe_names([*(f"{each.name}.seg" for each in result.segmentations), *(each.name for each in result.images)])
    for segmentation, stem in zip(result.segmentations, stems, strict=False):
        file = f"{stem.removesuffix('.seg')}.seg.nrrd"
        segnrrd.write(segmentation, folder / file)
        segmentations.append(
            {
                "name": segmentation.name,
                "file": file,
                "scan": segmentation.scan and asdict(segmentation.scan),
                "segments": [
                    {"name": each.name, "color": each.color, "label": each.label} for each in segmentation.segments
                ],
            }
        )
    for index, (image, stem) in enumerate(zip(result.images, stems[len(segmentations) :], strict=True)):
        part(progress)(index / len(result.images), f"Writing {image.name}")
        # Slicer's volumes take neither booleans nor 64-bit integers.
        kept = image.values.dtype.kind in "iu" and image.values.itemsize < 8
        values = image.values if kept else image.values.astype(np.float32, copy=False)
        write_nrrd(folder / f"{stem}.nrrd", values, image.box, image.grid, outside=image.outside)
        images.append(
            {
                "name": image.name,
                "file": f"{stem}.nrrd",
                "kind": image.kind,
                "unit": image.unit,
                "box": asdict(image.box & image.grid.box),
                "outside": image.outside,
            }
        )
    return {"images": images, "segmentations": segmentations}


def _write_tables(result: Result, folder: Path) -> list[dict[str, Any]]:
    entries = []
    for table, stem in zip(result.tables, safe_names(table.name for table in result.tables), strict=True):
        write_csv(table, folder / f"{stem}.csv")
        columns = [
            {key: getattr(each, key) for key in ("name", "title", "unit", "description")} for each in table.columns
        ]
        entries.append({"name": table.name, "title": table.title, "file": f"{stem}.csv", "columns": columns})
    return entries


def _write_data(result: Result, folder: Path) -> None:
    index = {
        "arrays": list(result.arrays),
        "tables": [[list(column.values) for column in table.columns] for table in result.tables],
        "charts": [asdict(chart) for chart in result.charts],
    }
    np.savez(folder / DATA, *result.arrays.values(), index=np.frombuffer(_to_json(index).encode(), np.uint8))


def _write_summary(summary: dict[str, Any], folder: Path) -> None:
    """Write strict JSON, in which a number that is undefined or infinite is null."""
    plain = json.loads(_to_json(summary), parse_constant=lambda _: None)
    text = json.dumps(plain, indent=2, ensure_ascii=False)
    (folder / SUMMARY).write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def _to_json(value: Any) -> str:
    return json.dumps(value, default=lambda item: os.fspath(item) if isinstance(item, os.PathLike) else item.tolist())


def _describe_grid(grid: Grid) -> dict[str, Any]:
    """Return a grid in the axis order of files and of Slicer, (i, j, k)."""
    return {"size": grid.shape[::-1], "spacing": grid.spacing[::-1], "ijk_to_ras": grid.to_world[:, KJI]}


def write_csv(table: Table, path: PathLike) -> None:
    """Write a table in UTF-8, with numbers at full precision and an empty cell where one is undefined.

    Text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    with Path(path).open("w", encoding="utf-8", errors="replace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_cell(column.name) for column in table.columns)
        writer.writerows(map(_cell, row) for row in zip(*(column.values for column in table.columns), strict=True))


def _cell(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str) and (value.startswith(FORMULA_STARTS) or value.lstrip().startswith(FORMULA_STARTS)):
        return f"'{value}"
    return "" if isinstance(value, float) and math.isnan(value) else value


def load_result(folder: PathLike, *, images: bool = True, arrays: bool = True) -> Result:
    """Read a result folder. Images come back in float32, and all else exactly.

    Parameters
    ----------
    folder : path
        As a command or `write_result` wrote it, in this release or an earlier one.
    images, arrays : bool
        Whether to read the images, segmentations and surfaces, and the arrays. It is quicker without.
    """
    with _opened(folder := Path(folder)) as summary:
        with (folder / DATA).open("rb") as file, np.load(file) as data:
            index = json.loads(data["index"].tobytes())
            stored = {name: data[f"arr_{n}"] for n, name in enumerate(index["arrays"] if arrays else [])}
        return Result(
            summary["analysis"],
            summary["conclusion"],
            images=threads.each(lambda entry, _: _image(entry, folder), summary["images"] if images else [], None, ""),
            segmentations=[_segmentation(entry, folder) for entry in summary["segmentations"] if images],
            tables=[_table(entry, values) for entry, values in zip(summary["tables"], index["tables"], strict=True)],
            charts=[_chart(entry) for entry in index["charts"]],
            notes=summary["notes"],
            inputs=summary["inputs"],
            settings=summary["settings"],
            facts=summary["facts"],
            arrays=stored,
            surfaces=[mesh.read(entry, folder) for entry in summary.get("surfaces", []) if images],
        )


def load_segmentations(folder: Path) -> list[Segmentation]:
    """Read a result folder's segmentations without its maps, which take far longer."""
    with _opened(folder) as summary:
        return [_segmentation(entry, folder) for entry in summary["segmentations"]]


@contextmanager
def _opened(folder: Path) -> Iterator[dict[str, Any]]:
    """Yield a result's summary, and name the folder in whatever goes wrong while its files are read."""
    with reading(folder):
        summary = read_summary(folder)
        try:
            yield summary
        except (EOFError, OSError, ValueError, LookupError, zipfile.BadZipFile, zlib.error) as error:
            raise ShapeOddsError(f"The result in {folder} is incomplete or damaged ({error}). Run it again.") from error


def _image(entry: dict[str, Any], folder: Path) -> Image:
    raster, box = nrrd.read_header(folder / entry["file"]), _box(entry["box"])
    outside = math.nan if entry["outside"] is None else entry["outside"]
    return Image(entry["name"], entry["kind"], raster.read(box), raster.grid, box, outside, entry["unit"])


def _segmentation(entry: dict[str, Any], folder: Path) -> Segmentation:
    segmentation = segnrrd.read(nrrd.read_header(folder / entry["file"]), entry["name"])
    written = {each["name"]: each for each in entry["segments"]}
    segments = [
        replace(segment, label=each["label"], color=each["color"] and segment.color)
        if (each := written.get(segment.name))
        else segment
        for segment in segmentation.segments
    ]
    return replace(segmentation, segments=segments, scan=_box(entry["scan"]) if entry["scan"] else None)


def _box(entry: dict[str, list[int]]) -> Box:
    return Box.between(entry["start"], entry["stop"])


def _table(entry: dict[str, Any], values: list[list[Any]]) -> Table:
    columns = [Column(values=cells, **column) for column, cells in zip(entry["columns"], values, strict=True)]
    return Table(entry["name"], entry["title"], columns)


def _chart(entry: dict[str, Any]) -> Chart:
    series = [Series(**each | {"color": each["color"] and tuple(each["color"])}) for each in entry["series"]]
    return replace(Chart(**entry), series=series)


def follow_up(
    earlier: PathLike | Result,
    work: Callable[[Result, Progress], Result],
    out: PathLike | None,
    progress: Progress | None,
) -> Result:
    """Do `work` on a result or on its folder, record which folder that was, and write the outcome to any `out`."""
    known = earlier if isinstance(earlier, Result) else load_result(earlier, images=False)
    outcome = work(known, part(progress, 0, 0.95))
    if not isinstance(earlier, Result):
        outcome.facts["result"] = str(Path(earlier).resolve())
    if out is not None:
        write_result(outcome, out, progress=part(progress, 0.95, 1))
    return outcome
