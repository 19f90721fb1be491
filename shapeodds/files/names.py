"""File names: those that ShapeOdds reads, and those that it makes from users' text."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from ..errors import ShapeOddsError
from .dicom import holds_series, is_segmentation

PathLike = str | os.PathLike[str]
FORMATS = {
    "nrrd": (".nrrd", ".nhdr"),
    "nifti": (".nii", ".nii.gz", ".hdr", ".hdr.gz"),
    "metaimage": (".mha", ".mhd"),
    "mgh": (".mgz", ".mgh"),
    "png": (".png",),
    "tiff": (".ome.tif", ".ome.tiff", ".tif", ".tiff"),
    "gif": (".gif",),
    "bmp": (".bmp",),
    "jpeg": (".jpg", ".jpeg"),
    "stl": (".stl",),
    "ply": (".ply",),
    "obj": (".obj",),
    "vtk": (".vtk",),
    "gipl": (".gipl", ".gipl.gz"),
    "minc": (".mnc", ".mnc2"),
    "mrc": (".mrc",),
}
"""The extensions by which a folder's inputs are found. A file that is given by name may have any."""
SUFFIXES = tuple(ending for endings in FORMATS.values() for ending in endings)
THROUGH_SLICER = {
    ".vtm": "holds surfaces or planar contours. Load it in Slicer (planar contours need the SlicerRT extension), "
    "and make the binary labelmap its source representation in the Segmentations module",
}


def as_paths(paths: Iterable[PathLike] | PathLike) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def suffix(path: PathLike) -> str:
    """Return a readable file's extension in lower case, and "" for any other file."""
    name = Path(path).name.lower()
    return next(filter(name.endswith, SUFFIXES), "")


def stem(path: PathLike) -> str:
    """Return a file's name without extensions such as .nii.gz and .seg.nrrd."""
    name = Path(path).name
    if ending := suffix(path):
        name = name[: -len(ending)]
    elif not Path(path).is_dir():
        name = re.sub(r"(?<=.)\.(?!\d+$)[^.]*$", "", name)  # The last number of a UID is no extension.
    return unicodedata.normalize("NFC", re.sub(r"(?i)(?<=.)\.seg$", "", name))


def is_image(path: PathLike) -> bool:
    """Tell whether a folder's file is an input. Those that must go through Slicer are, to say so.

    Its name tells, but DICOM files have any name, and of them only structure sets and SEGs count.
    """
    name = Path(path).name.lower()
    return not name.startswith(".") and (name.endswith((*SUFFIXES, *THROUGH_SLICER)) or is_segmentation(Path(path)))


def list_images(folder: PathLike) -> list[Path]:
    """Return the images and segmentations that lie directly in a folder, sorted by name."""
    if not Path(folder).is_dir():
        raise ShapeOddsError(f"{folder} is not a folder.")
    return sorted((path for path in Path(folder).iterdir() if is_image(path) and not path.is_dir()), key=str)


def list_scans(folder: PathLike) -> list[Path]:
    """Return the images that lie directly in a folder, and its subfolders that hold a DICOM series, sorted by name."""
    images = [path for path in list_images(folder) if not is_segmentation(path)]
    return sorted([*images, *filter(holds_series, Path(folder).iterdir())], key=str)


def distinct_stems(paths: list[Path]) -> list[str]:
    """Return each file's stem, with as many of its folders, or else its extension, as set it apart."""

    def name(path: Path, depth: int) -> str:
        return "/".join([*path.parts[1:-1][len(path.parts) - 2 - depth :], stem(path)] if depth else [stem(path)])

    groups: dict[str, list[Path]] = {}
    paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (a link keeps its own name)
    for path in paths:
        groups.setdefault(stem(path), []).append(path)
    names = {}
    for group in groups.values():
        depths = range(min(len(path.parts) for path in group) - 1)
        depth = next((depth for depth in depths if len({name(path, depth) for path in group}) == len(group)), None)
        by_name = len({path.name for path in group}) == len(group)
        for path in group:
            names[path] = name(path, depth) if depth is not None else path.name if by_name else path.as_posix()
    return [names[path] for path in paths]


def safe_name(text: str) -> str:
    """Return text as a file name that is harmless on any system, and that no shell or spreadsheet takes for more."""
    kept = [c if unicodedata.category(c)[0] in "LMN" or c in "-. " else "_" for c in unicodedata.normalize("NFC", text)]
    name = re.sub(r"\.{2,}", "_", "".join(kept)).encode()[:150].decode(errors="ignore").strip("-. ") or "_"
    return f"_{name}" if re.fullmatch(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name) else name


def safe_names(texts: Iterable[str]) -> list[str]:
    """Return safe names that all differ, even on a file system that ignores case."""
    names, taken = [], set()
    for text in texts:
        name, number = safe_name(text), 1
        while name.casefold() in taken:
            number += 1
            name = f"{safe_name(text)}-{number}"
        names.append(name)
        taken.add(name.casefold())
    return names
