"""Atlases in two folders, and segmenting scans with them: one, or a folder of them in processes or on a cluster."""

import shutil
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from .. import atlas
from ..atlas import scans as reports
from ..atlas.database import dimensions
from ..errors import ShapeOddsError
from ..inputs import Grid, Volume, common_unit, in_common_units
from ..progress import Progress, part
from ..result import Result
from ..tables import in_unit
from .folder import writing
from .names import PathLike, distinct_stems, list_images, list_scans, safe_name, safe_names, stem
from .opening import format_of
from .options import Reading
from .read import read_grid, read_segmentations, read_volume
from .results import write_result

CASES, LABELS, MISSES = "scans", "labels", "probable-misses"

_prepared: "dict[str, atlas.Segmenter]" = {}
"""The atlases that this process last segmented a folder's scan with. A forked worker inherits them."""
_preparing = threading.Lock()


class Volumes(Sequence[Volume]):
    """Reads an image whenever it is asked for, so that a database need not fit in memory."""

    def __init__(self, paths: list[Path], grids: list[Grid | None], reading: Reading) -> None:
        self._paths, self._grids, self._reading = paths, grids, reading

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: Any) -> Any:
        volume = read_volume(self._paths[index], pixel_size=self._reading.pixel_size)
        return replace(volume, grid=self._grids[index] or volume.grid)


def pair_files(
    images: PathLike, labels: PathLike, keep: Sequence[str] | None = None
) -> tuple[list[tuple[Path, Path]], list[str]]:
    """Return each image with its segmentation, and notes on how they were paired. No file is opened."""
    scans, drawn = list_scans(images), list_images(labels)
    for folder, paths in ((images, scans), (labels, drawn)):
        if not paths:
            raise ShapeOddsError(f"There is no image file directly in {folder}.")
    if Path(images).samefile(labels):
        raise ShapeOddsError(f"The images and the segmentations must be in two folders, not both in {images}.")
    indices, notes = atlas.pair([stem(path) for path in scans], [stem(path) for path in drawn], keep=keep)
    return [(scans[image], drawn[label]) for image, label in indices], notes


def read_atlases(
    images: PathLike,
    labels: PathLike,
    keep: Sequence[str] | None = None,
    progress: Progress | None = None,
    reading: Reading | None = None,
) -> atlas.Pilot:
    """Read the segmentations now, and the images on demand."""
    pairs, notes = pair_files(images, labels, keep)
    reading = reading or Reading()
    together = [label for _, label in pairs if format_of(label) != "dicom"]
    read = iter(read_segmentations(together, progress=progress, **reading.settings()) if together else [])
    segmentations, grids = [], []
    for image, label in pairs:
        scan = read_grid(image, pixel_size=reading.pixel_size)
        # Contours are filled on the slices of their own scan.
        own = next(read) if label in together else read_segmentations(label, reference=scan, **reading.settings())[0]
        found, grid = in_common_units({"": own}, scan)  # Often only one of a pair is calibrated.
        segmentations.append(found[""])
        grids.append(grid)
    return atlas.Pilot(Volumes([image for image, _ in pairs], grids, reading), segmentations, notes)


@dataclass(frozen=True)
class Source:
    """All that makes a segmenter. Paths are absolute, since a worker may be on another machine."""

    images: Path
    labels: Path
    keep: list[str] | None
    options: Mapping[str, Any]
    reading: Reading
    cache: Path | None
    out: Path | None

    def prepare(self, progress: Progress) -> "atlas.Segmenter":
        pilot = read_atlases(self.images, self.labels, self.keep, part(progress, 0, 0.1), self.reading)
        store = atlas.Store(self.cache, self.out)
        return atlas.Segmenter.of(*pilot, store=store, progress=part(progress, 0.1, 1), **self.options)

    def segment(self, segmenter: "atlas.Segmenter", volume: Volume, progress: Progress) -> Result:
        unit = common_unit({each.name: each.grid for each in segmenter.database.atlases} | {volume.source: volume.grid})
        result = in_unit(segmenter.segment(volume, progress), unit)
        result.settings |= self.reading.settings() | {"atlases": self.keep}
        return result


def write(result: Result, scan: Path, folder: Path, progress: Progress) -> None:
    """Write one scan's result, with a label map in the scan's own format."""
    from .export import write_like

    def add_label_map(staging: Path) -> None:
        [segmentation] = result.segmentations
        name = f"{safe_name(stem(scan))}-{segmentation.name}"
        result.facts["label_maps"] = [path.name for path in write_like(segmentation, scan, staging, name)]

    result.facts["label_maps"] = []
    write_result(result, folder, extras=add_label_map, progress=progress)


class Done(NamedTuple):
    tables: Result
    reused: bool


@dataclass(frozen=True)
class Task:
    """One scan of a folder, from its file to its result folder."""

    case: str
    scan: Path
    folder: Path | None
    source: Source
    key: str
    """The fingerprint of the atlases and the options."""

    def run(self, progress: Progress) -> Done:
        from .cohorts.batch import earlier_result, fingerprint

        volume = replace(read_volume(self.scan, pixel_size=self.source.reading.pixel_size), name=self.case)
        key = fingerprint(self.key, volume)
        if self.folder and (earlier := earlier_result(self.folder, "segment", key)):
            return Done(earlier, reused=True)
        with _preparing:
            if self.key not in _prepared:
                _prepared.clear()
                new = self.source.prepare(part(progress, 0, 0))
                _prepared[_key(new, self.source)] = new
            if (segmenter := _prepared.get(self.key)) is None:
                raise ShapeOddsError("The atlases are not those that the run began with. Run it again.")
        result = self.source.segment(segmenter, volume, part(progress, 0, 0.95))
        result.facts["fingerprint"] = key
        if self.folder:
            write(result, self.scan, self.folder, part(progress, 0.95, 1))
        return Done(replace(result, images=[], segmentations=[]), reused=False)


def _key(segmenter: "atlas.Segmenter", source: Source) -> str:
    from .cohorts.batch import fingerprint

    database = segmenter.database
    names = [[each.name, each.label, each.color] for each in database.structures], [a.name for a in database.atlases]
    return fingerprint(database.digest, names, segmenter.options, source.reading)


def segment_all(
    scans: list[Path], source: Source, jobs: int | None, executor: Executor | None, progress: Progress
) -> Result:
    """Segment every scan, and gather their volumes in one table and their label maps in one folder."""
    from .cohorts import batch

    out, names = source.out, distinct_stems(scans)
    written = [(out / each).resolve() for each in (".", CASES, LABELS, MISSES)] if out else []
    if any(folder.resolve() in written for folder in (scans[0].parent, source.images, source.labels)):
        raise ShapeOddsError(f"The results in {out} would lie among the inputs. Choose another folder.")
    source = replace(source, options={**source.options, "maps": bool(source.options.get("maps"))})
    segmenter = source.prepare(part(progress, 0, 0.1))
    key, folders = _key(segmenter, source), dict(zip(names, safe_names(names), strict=True))
    tasks = [
        Task(name, scan, out and out / CASES / folders[name], source, key)
        for name, scan in zip(names, scans, strict=True)
    ]
    # Two runs at once would each replace some of the other's scans.
    with writing(out / CASES, progress) if out else nullcontext():
        _prepared[key] = segmenter
        try:
            ended = batch.run(tasks, jobs=jobs, executor=executor, progress=part(progress, 0.1, 0.98))
        finally:
            _prepared.pop(key, None)
        done = {name: outcome for name in names if isinstance(outcome := ended[name], Done)}
        outcomes = {name: done[name].tables if name in done else str(ended[name]) for name in names}
        typical = segmenter.atlases.typical
        result = reports.summarise(outcomes, segmenter.rows, "area" if dimensions(typical) == 2 else "volume")
        result = in_unit(result, typical.unit)
        result.notes = list(
            dict.fromkeys([*segmenter.notes, *(n for each in done.values() for n in each.tables.notes)])
        )
        result.inputs = dict(zip(names, map(str, scans), strict=True)) | segmenter.database.inputs
        result.settings = segmenter.options.settings() | source.reading.settings() | {"atlases": source.keep}
        result.facts |= {"atlases": len(segmenter.cases), "reused": sum(each.reused for each in done.values())}

        def gather(staging: Path) -> None:
            for task in (task for task in tasks if task.case in done and task.folder):
                facts = done[task.case].tables.facts
                (into := staging / (MISSES if facts["status"] == reports.MISS else LABELS)).mkdir(exist_ok=True)
                for file in facts["label_maps"]:
                    rest = file.removeprefix(f"{safe_name(stem(task.scan))}-segmentation")
                    shutil.copyfile(f"{task.folder}/{file}", into / f"{folders[task.case]}{rest}")

        if out is not None:
            write_result(result, out, extras=gather)
    return result
