"""Segmentations given back as the raters' files came: in their format, on their grid and with their label values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..atomic import draft_of
from ..errors import ShapeOddsError
from ..inputs import Box, Grid, Segmentation, covering_box, masks_of, most_common, reframe, resample
from ..options import Choice, Option
from ..result import Result
from ..surfaces import isosurface
from . import dicom
from .formats import closed_mesh, nifti, nrrd, segnrrd
from .formats.compression import Part
from .label_maps import label_values, overlap, template, write_picture, write_volume
from .names import FORMATS, PathLike, as_paths, safe_name, safe_names, suffix
from .opening import MESHES, PICTURES, format_of
from .options import EXPORT_FORMATS, Exporting

if TYPE_CHECKING:
    from .dicom.series import Series

ENDINGS = FORMATS | {
    "nifti": (".nii.gz", ".nii"),
    "nrrd": (".nrrd",),
    "seg.nrrd": (".seg.nrrd",),
    "metaimage": (".mha",),
    "tiff": (".tif", ".tiff", ".ome.tif", ".ome.tiff"),
    "seg": (".dcm",),
    "rtstruct": (".dcm",),
    "minc": (".mnc",),
    "vtk image": (".vtk",),
    "hdf5": (".h5",),
}
"""The extensions that are written, the default first. None is of a header and its data in two files, since those
cannot appear at once."""
SUBSTITUTES = {"jpeg": "png", "analyze": "nifti", "biorad": "tiff", "image": "seg"}
"""What is written for a format that would blur the labels or lose the geometry, and for a DICOM series."""
DICOM_FORMATS = ("rtstruct", "seg")
NAMED_FORMATS = (*DICOM_FORMATS, "seg.nrrd")
"""Those that hold named segments, which may overlap."""


def write_segmentation(
    segmentation: Segmentation,
    path: PathLike,
    *,
    format: str | None = None,
    like: Iterable[PathLike] | PathLike = (),
) -> list[Path]:
    """Write a segmentation as a label map, a picture or DICOM, and return the paths of the files.

    A label map cannot hold segments that overlap. Each then gets a file of its own, named after `path` and itself.

    Parameters
    ----------
    segmentation : Segmentation
        Such as `result.segmentations[0]`, the consensus.
    path : path
        An earlier file there is replaced, once the new one is whole.
    format : "nifti", "nrrd", "seg.nrrd", "metaimage", "png", "tiff", "rtstruct" or "seg", optional
        By default the path's extension decides, and for .dcm the kind of the files in `like`.
    like : paths, optional
        The raters' files, the scan, or both. One of the same format gives the grid and the header. DICOM needs one
        that is DICOM, for the patient and the study.

    Examples
    --------
    >>> from shapeodds import files
    >>> from shapeodds.samples import lidc
    >>> result = files.consensus(lidc.nodules()["LIDC-IDRI-0015"], smoothness=1)
    >>> [path.name for path in files.write_segmentation(result.segmentations[0], "nodule.nii.gz")]
    ['nodule.nii.gz']
    """
    path, kinds = Path(path), kinds_of(as_paths(like))
    chosen = Option("format", None, Choice(EXPORT_FORMATS), "").check(format)
    if path.suffix.lower() == ".dcm":
        chosen = chosen or most_common(sorted(each for each in kinds.values() if each in DICOM_FORMATS)) or "seg"
    formats = [chosen] if chosen else EXPORT_FORMATS
    suited = {ending: each for each in formats for ending in ENDINGS[each] if path.name.lower().endswith(ending)}
    if not suited:
        raise ShapeOddsError(
            f"{path} is not a name for {chosen or 'a format that ShapeOdds writes'}. End it in .nii.gz, .nii, .nrrd, "
            ".seg.nrrd, .mha, .png, .tif or .dcm, to suit the format."
        )
    ending = max(suited, key=len)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        stem = path.name[: -len(ending)]
        return list(_write(segmentation, path.parent, stem, path.name[len(stem) :], suited[ending], kinds))
    except OSError as error:
        raise ShapeOddsError(f"Cannot write {path}: {error.strerror}.") from error


def write_like(segmentation: Segmentation, like: Iterable[PathLike] | PathLike, folder: Path, name: str) -> list[Path]:
    """Write a segmentation into a folder, in the format that most of `like` have. A .seg.nrrd gives nothing."""
    kinds = kinds_of(as_paths(like))
    chosen = _own_format(kinds.values())
    if chosen == "seg.nrrd":
        return []
    return list(_write(segmentation, folder, name, _ending(chosen, kinds), chosen, kinds))


def check_formats(options: Exporting, raters: Sequence[Path], reference: Path | None) -> None:
    """Refuse a DICOM format that cannot be written, before the work is done."""
    for chosen in set(options.formats) & set(DICOM_FORMATS):
        _series(chosen, kinds_of([*raters, *filter(None, [reference])]))


def export_consensus(
    result: Result,
    folder: Path,
    raters: Sequence[Segmentation],
    files: Sequence[Path],
    reference: Path | None,
    options: Exporting,
) -> None:
    """Write the outlines in the format of the raters' `files` and in those asked for, and record that in `result`."""
    kinds = kinds_of(files)
    own, kinds = _own_format(kinds.values()), kinds | kinds_of(filter(None, [reference]))
    outlines = [each for each in result.segmentations if each.name.startswith("consensus")]
    one_each = len(files) <= len(raters)
    if one_each and own not in NAMED_FORMATS and not any(overlap(each.segments) for each in raters):
        outlines = [_without_overlaps(each, result) for each in outlines]
    exports: dict[str, dict[str, int]] = {}
    for chosen in dict.fromkeys([own, *options.formats]):
        asked = chosen in options.formats
        for each in outlines if chosen != "seg.nrrd" else ():
            name, ending = safe_name(each.name), _ending(chosen, kinds)
            name += f"-{chosen}" if f"{name}{ending}" in exports else ""
            try:
                written = _write(each, folder, name, ending, chosen, kinds, apart=not (one_each or asked))
            except ShapeOddsError as error:
                if asked:
                    raise
                result.notes.append(f"{name}{ending} was not written. {error}")
                break
            exports |= {path.name: values for path, values in written.items()}
            if _is_resampled(each, chosen, kinds):
                result.notes.append(f"{name}{ending} was resampled onto a rater's grid, which can change its volumes.")
    if options.soft_labels:
        exports |= _write_soft_labels(result, outlines[0], folder, kinds)
    if exports:
        result.facts["exports"] = exports


def _is_resampled(outline: Segmentation, chosen: str, kinds: Mapping[Path, str]) -> bool:
    if chosen in (*NAMED_FORMATS, *MESHES, *PICTURES):
        return False
    raster, masks = template(outline, _of_format(chosen, kinds))
    return bool(raster) and any(
        mask.count != each.mask.count for mask, each in zip(masks, outline.segments, strict=True)
    )


def _without_overlaps(outline: Segmentation, result: Result) -> Segmentation:
    """Return structures that were cut at a threshold, or fused one by one, as one label map like the raters'."""
    if not overlap(outline.segments):
        return outline
    box, method = outline.drawn, outline.name.partition("-")[2] or "probability"
    best, owner = np.full(box.shape, -1, np.float32), np.zeros(box.shape, np.min_scalar_type(len(outline.segments)))
    for number, segment in enumerate(outline.segments, 1):
        if (own := segment.mask.box).size:
            image = result.image(f"{method}-{segment.name}")
            probability, where = reframe(image.values, image.box, own), own.within(box)
            wins = segment.mask.voxels & (probability > best[where])
            best[where][wins], owner[where][wins] = probability[wins], number
    masks = masks_of(owner, list(range(1, len(outline.segments) + 1)), box)
    result.notes.append(f"Where structures of {outline.name}.seg.nrrd overlap, its label map has the likeliest.")
    return replace(
        outline, segments=[replace(each, mask=mask) for each, mask in zip(outline.segments, masks, strict=True)]
    )


def kinds_of(paths: Iterable[Path]) -> dict[Path, str]:
    """Return the format of each file or series, in an order that does not depend on theirs."""
    kinds = {}
    for path in sorted(paths, key=str):
        kinds[path] = "image" if path.is_dir() else format_of(path)
        if kinds[path] == "dicom":
            kinds[path] = str(dicom.kind_of(path)).lower()
        elif kinds[path] == "nrrd" and segnrrd.holds_segments(nrrd.read_header(path)):
            kinds[path] = "seg.nrrd"
    return kinds


def _of_format(chosen: str, kinds: Mapping[Path, str]) -> list[Path]:
    return [path for path, kind in kinds.items() if kind == chosen]


def _own_format(kinds: Iterable[str]) -> str:
    return most_common(sorted(SUBSTITUTES.get(each, each) for each in kinds)) or "seg.nrrd"


def _ending(chosen: str, kinds: Mapping[Path, str]) -> str:
    own = most_common(sorted(suffix(path) for path in _of_format(chosen, kinds)))
    return own if own and own in ENDINGS[chosen] else ENDINGS[chosen][0]


def _write(
    segmentation: Segmentation,
    folder: Path,
    name: str,
    ending: str,
    chosen: str,
    kinds: Mapping[Path, str],
    apart: bool = False,
) -> dict[Path, dict[str, int]]:
    """Return the files that were written, and the value that each segment has in each."""
    segments, files = segmentation.segments, {name: segmentation}
    if not segments:
        raise ShapeOddsError(f"{segmentation.name} has no segments to write.")
    if chosen not in NAMED_FORMATS and len(segments) > 1 and (apart or chosen in MESHES or overlap(segments)):
        stems = safe_names(each.name for each in segments)
        files = {
            f"{name}-{stem}": replace(segmentation, segments=[each]) for stem, each in zip(stems, segments, strict=True)
        }
    written = {}
    for stem, each in files.items():
        if each.drawn.size or chosen not in MESHES:
            with draft_of(path := folder / f"{stem}{ending}") as draft:
                values = _write_one(each, draft, chosen, kinds)
            written[path] = dict(zip((segment.name for segment in each.segments), values, strict=True))
    return written


def _write_one(segmentation: Segmentation, path: Path, chosen: str, kinds: Mapping[Path, str]) -> list[int]:
    """Write one file, and return each segment's value or number in it."""
    same = _of_format(chosen, kinds)
    if chosen in PICTURES:
        pictures = same + [each for each, kind in kinds.items() if kind in PICTURES and kind != chosen]
        return write_picture(segmentation, path, pictures)
    if chosen == "seg.nrrd":
        segnrrd.write(segmentation, path)
    elif chosen in DICOM_FORMATS:
        from .dicom import rtstruct, seg

        series = _series(chosen, kinds)
        if series and chosen == "rtstruct":
            rtstruct.write_rtstruct(segmentation, path, series, same)
        else:
            seg.write_seg(segmentation, path, series, same)
    elif chosen in MESHES:
        mask = segmentation.segments[0].mask
        box = mask.box.grown(1)
        closed_mesh.write(path, isosurface("", mask.on(box), segmentation.grid.stored.part(box), 0.5), same[0])
    else:
        return write_volume(segmentation, path, chosen, same)
    return list(range(1, len(segmentation.segments) + 1))


def _series(chosen: str, kinds: Mapping[Path, str]) -> "Series | None":
    """Return the series that a DICOM file is to refer to: the scan, or the one around the raters' files."""
    from .dicom import series_for

    found = series_for([path for path, kind in kinds.items() if kind in ("image", *DICOM_FORMATS)])
    if found is None and not (chosen == "seg" and "seg" in kinds.values()):
        raise ShapeOddsError(
            f"{chosen.upper()} refers to the slices of a DICOM series, and none was found. Give its folder as the "
            "reference."
        )
    return found


def _write_soft_labels(
    result: Result, consensus: Segmentation, folder: Path, kinds: Mapping[Path, str]
) -> dict[str, dict[str, int]]:
    """Stack the probabilities of the background and of each structure, and return each structure's channel."""
    order = np.argsort(label_values(consensus.segments))
    names = [consensus.segments[index].name for index in order]
    images = [result.image(f"probability-{name}") for name in names]
    box, exclusive = Box.around(each.box for each in images), not overlap(consensus.segments)
    total = np.zeros(box.shape, np.float32)
    for each in images:
        part = total[each.box.within(box)]
        (np.add if exclusive else np.maximum)(part, each.values, out=part)
    scale = 1 / np.maximum(total, 1)
    channels = [Part(1 - np.minimum(total, 1), box, 1)]
    channels += [Part((each.values * scale[each.box.within(box)]).astype(np.float32), each.box) for each in images]

    grid = images[0].grid
    if _own_format(kinds.values()) in PICTURES:
        stack = np.stack([reframe(values, own, grid.box, outside) for values, own, outside in channels])
        np.save(path := folder / "soft-labels.npy", stack[:, 0] if grid.shape[0] == 1 else stack)
    else:
        raster = template(consensus, _of_format("nifti", kinds))[0]
        if raster:
            channels = [_moved(each, grid, raster.grid) for each in channels]
        path = folder / "soft-labels.nii.gz"
        nifti.write(path, channels, raster.grid if raster else grid, raster.path if raster else None)
    return {path.name: {name: channel for channel, name in enumerate(names, 1)}}


def _moved(part: Part, source: Grid, target: Grid) -> Part:
    values, box, outside = part
    covered = covering_box(source, target, box)
    return Part(resample(values, source.part(box), target.part(covered), order=0, outside=outside), covered, outside)
