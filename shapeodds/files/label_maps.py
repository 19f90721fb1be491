"""Segments as one label map or picture, with the grid, the header and the values of a rater's own file."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import ShapeOddsError
from ..inputs import (
    Box,
    Grid,
    Mask,
    Segment,
    Segmentation,
    in_units_of,
    name_key,
    reframe,
    resample_mask,
    same_lattice,
    union,
)
from .formats import Raster, itk, label_names, mgh, nifti, nrrd, picture
from .formats.compression import Part
from .formats.picture import Picture, is_grey
from .formats.tones import PAPERS
from .opening import opened


def overlap(segments: Sequence[Segment]) -> bool:
    """Tell whether any voxel is in two of the segments."""
    return union([each.mask for each in segments]).count < sum(each.mask.count for each in segments)


def label_values(segments: Sequence[Segment]) -> list[int]:
    """Return each segment's own value, or else the lowest that is free."""
    uses = Counter(each.label for each in segments)
    own = [each.label if uses[each.label] == 1 and not _is_color(each) else None for each in segments]
    free = (value for value in itertools.count(1) if value not in own)
    return [value or next(free) for value in own]


def _is_color(segment: Segment) -> bool:
    """Tell a class that a picture showed by its colour alone."""
    return bool(segment.color) and segment.name.startswith("color_")


def painted(masks: Sequence[Mask], values: Sequence[int], whole: Box) -> tuple[NDArray, Box]:
    """Return a label map and its box. Where masks overlap, the smaller one shows, as a tumour does in an organ."""
    box = Box.around([Mask.empty().box, *(mask.box for mask in masks)]) & whole
    labels = np.zeros(box.shape, np.min_scalar_type(max(values)))
    for mask, value in sorted(zip(masks, values, strict=True), key=lambda pair: -pair[0].count):
        if (shown := mask.box & box).size:
            labels[shown.within(box)][mask.on(shown)] = value
    return labels, box


def template(segmentation: Segmentation, paths: Iterable[Path]) -> tuple[Raster | None, list[Mask]]:
    """Return the largest of the files whose grids hold all of a segmentation, best without resampling, and the masks
    on that grid. Raters' files may each be cropped to their own outline."""
    rasters = []
    for path in paths:
        with opened(path) as image:
            rasters += (
                [replace(image, grid=in_units_of(segmentation.grid, image.grid))] if isinstance(image, Raster) else []
            )
    rasters.sort(key=lambda each: (not same_lattice(each.grid, segmentation.grid), -each.grid.box.size))
    for raster in rasters:
        masks = [resample_mask(each.mask, segmentation.grid, raster.grid) for each in segmentation.segments]
        if all((mask.box & raster.grid.box).size == mask.box.size for mask in masks):
            return raster, masks
    return None, [each.mask for each in segmentation.segments]


def write_volume(segmentation: Segmentation, path: Path, chosen: str, like: Sequence[Path]) -> list[int]:
    """Write a label map in the format `chosen`, as the files `like` are. Return each segment's value."""
    (raster, masks), values = template(segmentation, like), label_values(segmentation.segments)
    grid, layers = raster.grid if raster else segmentation.grid, label_names.in_header(raster) if raster else []
    # A header that names the labels is kept, if it names all of these.
    table = {name_key(each.name): each.value for each in layers[0]} if len(layers) == 1 else {}
    if named := all(name_key(each.name) in table for each in segmentation.segments):
        values = [table[name_key(each.name)] for each in segmentation.segments]
    labels, box = painted(masks, values, grid.box)
    if chosen == "nifti":
        nifti.write(path, [Part(labels, box)], grid, raster.path if raster else None, named)
    elif chosen == "mgh":
        if raster is None:
            raise ShapeOddsError("The consensus reaches outside every rater's grid. Ask for another format.")
        mgh.write(path, Part(labels, box), grid, raster.path)
    elif chosen == "nrrd" and not (raster and raster.planar and not grid.units and not named):
        nrrd.write_nrrd(path, labels, box, grid, fields=raster.fields if raster and named else None)
    else:
        itk.write(path, labels, box, grid, bool(raster and raster.planar))
    return values


def pictures_of(grid: Grid, paths: Iterable[Path]) -> list[Picture]:
    """Return those of the files that are pictures of the grid's size."""
    pictures = []
    for path in paths:
        with opened(path) as image:
            pictures += [image] if isinstance(image, Picture) and image.pixels.shape[:3] == grid.shape else []
    return pictures


def write_picture(segmentation: Segmentation, path: Path, like: Sequence[Path]) -> list[int]:
    """Write colours, a palette's indices or grey levels, as the pictures `like` have. Return each segment's value."""
    grid, segments = segmentation.grid, segmentation.segments
    pictures, values = pictures_of(grid, like), label_values(segments)
    first, palette = next(iter(pictures), None), None
    indices = reframe(*painted([each.mask for each in segments], range(1, len(segments) + 1), grid.box), grid.box)
    colored = [each for each in pictures if not is_grey(each.colors())]
    palettes = [each.palette for each in colored if each.palette is not None and each.indexed]
    if (all(each.color and each.label is None for each in segments) and colored) or all(map(_is_color, segments)):
        colors = [[round(255 * part) for part in each.color or ()] + [255] for each in segments]
        tones = np.array([_ground(colored[0], indices == 0, colors) if colored else [0, 0, 0, 255], *colors], np.uint8)
        tones = tones if tones[0, 3] < 255 else tones[:, :3]
        values = [int.from_bytes(bytes(each[:3])) for each in colors]
    else:
        tones = np.array([0, *values], np.min_scalar_type(max(values)))
        if palettes and max(values) < len(palettes[0]):
            palette = palettes[0]
        elif len(values) == 1 and values[0] >= 255 and _black_on_white(pictures, indices > 0):
            tones, values = tones[::-1], [0]
    picture.write(path, tones[indices], grid, palette, first)
    return values


def _ground(drawn: Picture, outside: NDArray, used: list[list[int]]) -> list[int]:
    """Return the RGBA background of a colour picture: white or another paper, nothing, or else black."""
    pixels = drawn.colors()[outside].astype(np.uint8)
    if pixels.shape[-1] == 4 and np.count_nonzero(pixels[:, 3] == 0) > len(pixels) / 2:
        return [0, 0, 0, 0]
    shares = {
        (*rgb, 255): np.count_nonzero((pixels[:, :3] == rgb).all(axis=1))
        for rgb in (list(code.to_bytes(3)) for code in (0, *PAPERS.values()))
        if [*rgb, 255] not in used
    }
    return list(max(shares, key=shares.__getitem__))


def _black_on_white(pictures: Sequence[Picture], inside: NDArray) -> bool:
    """Tell whether most of the pictures are two-tone masks whose light tone is where the consensus is not."""
    votes = 0
    for each in pictures:
        grey = each.grey()
        top = max(float(grey.max()), 255)
        two_tones = np.mean((grey < top / 4) | (grey > top * 3 / 4)) > 0.9
        votes += bool(two_tones and np.mean((grey > top / 2) != inside) > 0.5)
    return votes > len(pictures) / 2
