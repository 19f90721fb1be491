"""A cohort's consensus labels as one raw data set of nnU-Net."""

import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...inputs import Segmentation, in_units_of, quoted, reframe, resample_mask
from ...result import Result
from ...study.cohort.cases import same_structure
from ...tables import Row, grouped, rows_of
from ..export import kinds_of
from ..formats import nifti
from ..formats.compression import Part
from ..formats.picture import is_grey
from ..formats.picture import write as write_picture
from ..label_maps import overlap, painted, pictures_of, template
from ..names import safe_names
from ..opening import PICTURES
from ..read import read_volume
from ..results import load_segmentations
from .manifest import Listing

DATASET = "nnunet/Dataset001_Consensus"


def write_dataset(result: Result, folder: Path, listing: Listing, cases: Mapping[str, Path]) -> None:
    """Write the labels of the `cases`, whose results are in those folders, and the scans of those that have one.

    nnU-Net needs the values 1, 2 and so on, the same in every case. They follow the order of the raters' own.
    """
    names = grouped(rows_of(result.table("structures")), "case")
    outlines = {case: _renamed(load_segmentations(path)[0], names[case]) for case, path in cases.items()}
    own: dict[str, float] = {}
    for segment in (segment for each in outlines.values() for segment in each.segments):
        own[segment.name] = min(own.get(segment.name, np.inf), segment.label or np.inf)
    values = {name: value for value, name in enumerate(sorted(own, key=own.__getitem__), 1)}
    raters = {case: kinds_of(entry.path for entry in listing.cases[case]) for case in cases}
    flat = len(values) < 256 and all(
        set(raters[case].values()) <= set(PICTURES) and each.grid.shape[0] == 1 for case, each in outlines.items()
    )
    ending, dataset, channels = ".png" if flat else ".nii.gz", folder / DATASET, set[int]()
    (dataset / "labelsTr").mkdir(parents=True)
    (dataset / "imagesTr").mkdir()

    # An identifier without spaces or dots is safe in any script.
    plain = (re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFC", case)) for case in cases)
    for (case, outline), name in zip(outlines.items(), safe_names(plain), strict=True):
        label, image = dataset / "labelsTr" / f"{name}{ending}", dataset / "imagesTr" / f"{name}_0000{ending}"
        numbers, scan = [values[each.name] for each in outline.segments], listing.references.get(case)
        if flat:
            channels.add(_write_pictures(outline, numbers, label, scan, image))
        else:
            _write_volumes(outline, numbers, label, scan, image, raters[case])

    description = {
        "channel_names": dict(enumerate("RGB")) if channels == {3} else {0: _modality(result)},
        "labels": {"background": 0, **values},
        "numTraining": len(cases),
        "file_ending": ending,
    }
    (dataset / "dataset.json").write_text(json.dumps(description, indent=2) + "\n", encoding="utf-8")
    result.facts["nnunet"] = {"folder": DATASET, "labels": values}
    if overlapping := [case for case, each in outlines.items() if overlap(each.segments)]:
        result.notes.append(f"Where structures overlap, nnU-Net's labels show the smaller: in {quoted(overlapping)}.")
    if lacking := [case for case, each in outlines.items() if len(each.segments) < len(values)]:
        result.notes.append(
            f"A structure that a case lacks is background in nnU-Net's labels. Check {quoted(lacking)}, or choose the "
            "structures that every case has."
        )
    if missing := [case for case in cases if case not in listing.references]:
        result.notes.append(
            f"{DATASET}/imagesTr lacks the scans of {quoted(missing)}: add them, or give the reference."
        )
    if len(channels - {0}) > 1:
        result.notes.append(f"{DATASET}/imagesTr has both grey and colour pictures. nnU-Net needs them all alike.")


def _renamed(outline: Segmentation, structures: list[Row]) -> Segmentation:
    """Return a case's consensus under the cohort's names, so that one structure does not become several labels."""
    names = [row["structure"] for row in structures]
    return replace(
        outline, segments=[replace(each, name=same_structure(each.name, names)) for each in outline.segments]
    )


def _write_volumes(
    outline: Segmentation, values: list[int], label: Path, scan: Path | None, image: Path, raters: Mapping[Path, str]
) -> None:
    if scan:
        volume = read_volume(scan)
        grid, like = in_units_of(outline.grid, volume.grid), scan if kinds_of([scan])[scan] == "nifti" else None
        masks = [resample_mask(each.mask, outline.grid, grid) for each in outline.segments]
        voxels = volume.values
        # A CT's whole numbers take half the room as such.
        short = np.abs(voxels).max() < 2**15 and np.array_equal(voxels, np.rint(voxels))
        nifti.write(image, [Part(voxels.astype(np.int16 if short else np.float32), grid.box)], grid, like)
    else:
        raster, masks = template(outline, [path for path, kind in raters.items() if kind == "nifti"])
        grid, like = (raster.grid, raster.path) if raster else (outline.grid, None)
    nifti.write(label, [Part(*painted(masks, values, grid.box))], grid, like)


def _write_pictures(outline: Segmentation, values: list[int], label: Path, scan: Path | None, image: Path) -> int:
    """Return how many channels the scan has, or 0 without one."""
    grid = outline.grid
    labels = reframe(*painted([each.mask for each in outline.segments], values, grid.box), grid.box)
    write_picture(label, labels, grid, None, None)
    for picture in pictures_of(grid, [scan] if scan else []):
        pixels = picture.colors()
        pixels = pixels[..., 0] if is_grey(pixels) else pixels[..., :3]
        write_picture(image, pixels, grid, None, None)
        return 3 if pixels.ndim == 4 else 1
    return 0


def _modality(result: Result) -> str:
    """nnU-Net normalises CT by the whole data set's intensities, and anything else image by image."""
    found = [set(table["scan"]) - {""} for table in result.tables if table.name == "found"]
    return found[0].pop() if found and len(found[0]) == 1 else "image"
