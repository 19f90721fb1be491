"""TIFF files of any type, with the stacks and the calibration of ImageJ and OME."""

import logging
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from ...errors import ShapeOddsError
from . import millimetres, series_error, unsupported
from .picture import INCH, Picture, calibration, check_pixels, with_color_channels

SUFFIXES = (".tif", ".tiff")
PALETTE, CMYK = 3, 5
"""Values of the tag PhotometricInterpretation."""
JPEG = (6, 7)
"""Values of the tag Compression."""
RESOLUTION_UNITS = {2: INCH, 3: 10.0}
"""In mm, by the value of the tag ResolutionUnit."""
_LOCK = threading.Lock()


def _tifffile(path: Path) -> Any:
    try:
        import imagecodecs  # noqa: F401 (tifffile needs it for LZW and most other compressions)
        import tifffile
    except ImportError as error:
        raise ShapeOddsError(
            f"{path.name} is a TIFF file, which needs two more packages: pip install tifffile imagecodecs. In Slicer's "
            'Python console: slicer.util.pip_install("tifffile imagecodecs").'
        ) from error
    return tifffile


def read(path: Path) -> Picture:
    tifffile = _tifffile(path)
    with _strictly(tifffile.TiffFileError), tifffile.TiffFile(path) as file:
        first = file.series[0]
        page, parts = first.keyframe, [first]
        # Pages that were appended one by one, or encoded differently, form several series. Smaller ones are previews.
        if (alike := sum(each.keyframe.shape == page.shape for each in file.series)) > 1:
            if file.is_ome or (file.is_shaped and len(first.pages) > 1):
                raise series_error(path, alike)
            first, parts = page, [each for each in file.pages if each.shape == page.shape]
        # Axes of length one say nothing, and may share their letter with another.
        axes = {axis: length for axis, length in zip(first.axes, first.shape, strict=True) if length > 1}
        sizes = dict.fromkeys("YXS", 1) | axes
        others = {axis: length for axis, length in axes.items() if axis not in "YXS"}
        pages = math.prod(others.values()) * len(parts)
        if sum(length > 1 for length in first.shape) > 3 + (sizes["S"] > 1) or sizes["S"] > 4:
            raise series_error(path, pages * sizes["S"])
        if others.keys() - set("ZIQ"):
            raise ShapeOddsError(
                f"{path} calls its {pages} pages channels or a time series, not slices. If they are slices, say so "
                "(in ImageJ: Image, Properties). Otherwise save the page that you want as a file of its own."
            )
        # tifffile stores any array of three or four planes as colours, and notes only its shape.
        if first.axes.endswith("SYX") and file.is_shaped and "axes" not in file.shaped_metadata[0]:
            raise ShapeOddsError(
                f"{path} was saved from an array of {sizes['S']} planes, which may be slices or colours. Save slices "
                'with photometric="minisblack", or colours on the last axis.'
            )
        if page.photometric == CMYK or first.dtype.kind not in "biuf":
            raise unsupported(path, "CMYK or complex pixels")
        check_pixels(pages, sizes["Y"], sizes["X"], path)
        for each in file.pages:
            ends = np.add(each.dataoffsets, each.databytecounts)
            if len(ends) != math.prod((each.keyframe or page).chunked) or max(ends) > file.filehandle.size:
                raise EOFError("it ends before its last pixel")

        pixels = (
            np.stack([each.asarray(maxworkers=1) for each in parts]) if len(parts) > 1 else first.asarray(maxworkers=1)
        )
        if "S" in first.axes:
            pixels = np.moveaxis(pixels, first.axes.index("S") - len(first.axes), -1)
        pixels = with_color_channels(pixels.reshape(pages, sizes["Y"], sizes["X"], sizes["S"]))
        palette = None
        if page.photometric == PALETTE and page.colormap is not None and not file.is_imagej:
            # ImageJ's palette is only a way to show the values. Some programs store 8 bits where 16 are due.
            colors = page.colormap.T >> (8 if page.colormap.max() > 255 else 0)
            palette, pixels = np.insert(colors, 3, 255, axis=1).astype(np.uint8), pixels.astype(np.uint16)
        elif pixels.dtype == bool:
            pixels = np.where(pixels == bool(page.photometric), np.uint8(255), np.uint8(0))

        resolution, unit = page.get_resolution(), RESOLUTION_UNITS.get(page.resolutionunit)
        stated = "XResolution" in page.tags and all(resolution)
        spacing = tuple(unit / dots for dots in resolution) if unit and stated else (1.0, 1.0)
        size = _ome_size(file.ome_metadata) if file.is_ome else _imagej_size(file.imagej_metadata or {}, resolution)
        size = size or calibration([INCH / step for step in spacing])
        return Picture(path, pixels, palette, size, spacing, lossy=page.compression in JPEG)


def _imagej_size(metadata: dict[str, Any], resolution: tuple[float, float]) -> tuple[float, ...]:
    x, y, z = (millimetres(str(metadata.get(key, metadata.get("unit", "")))) for key in ("unit", "yunit", "zunit"))
    if not (x and y and z and all(resolution)):
        return ()
    # ImageJ takes a printer's resolution for a calibration in inches. It leaves out a slice spacing of 1.
    size = (x / resolution[0], y / resolution[1], z * abs(float(metadata.get("spacing", 1))))
    return () if x == INCH and not calibration(resolution) else size


def _ome_size(metadata: str | None) -> tuple[float, ...]:
    pixels = ElementTree.fromstring(metadata or "").find(".//{*}Pixels")
    fields, size = {} if pixels is None else pixels.attrib, []
    for axis in "XYZ":
        unit = millimetres(fields.get(f"PhysicalSize{axis}Unit", "um"))
        if not (unit and f"PhysicalSize{axis}" in fields):
            break
        size.append(unit * float(fields[f"PhysicalSize{axis}"]))
    return tuple(size) if len(size) > 1 else ()


@contextmanager
def _strictly(failure: type[Exception]) -> Iterator[None]:
    """Raise what tifffile only logs: it would return the pages that are left of a damaged file, or zeros for them."""
    thread, faults = threading.get_ident(), []

    def keep(record: logging.LogRecord) -> bool:
        if record.thread != thread:
            return True
        if record.levelno >= logging.ERROR or any(
            word in record.getMessage() for word in ("missing", "failed", "expected")
        ):
            faults.append(record.getMessage().rpartition("> ")[2])
        return False

    logger = logging.getLogger("tifffile")
    # Other threads are iterating over the list of filters, so it is replaced and never changed.
    with _LOCK:
        logger.filters = [*logger.filters, keep]
    try:
        yield
    except (failure, RuntimeError, TypeError, AttributeError, ArithmeticError, AssertionError, SyntaxError) as error:
        raise ValueError(f"it cannot be decoded ({error})") from error
    finally:
        with _LOCK:
            logger.filters = [each for each in logger.filters if each is not keep]
    if faults:
        raise ValueError(faults[0])


def write(path: Path, pixels: NDArray, palette: NDArray | None, size: Sequence[float], like: Path | None) -> None:
    """Write pixels of that `size` in mm, calibrated in the way of the TIFF file `like`, or else as OME."""
    tifffile = _tifffile(path)
    axes = "Z" * (len(pixels) > 1) + "YX" + "S" * (pixels.ndim == 4)
    options: dict[str, Any] = {"metadata": {"axes": axes}, "compression": "zlib", "ome": False}
    options["photometric"] = "rgb" if pixels.ndim == 4 else "minisblack" if palette is None else "palette"
    if palette is not None:
        options["colormap"] = np.resize(palette[:, :3], (256**pixels.itemsize, 3)).T.astype(np.uint16) * 257
    if like:
        with tifffile.TiffFile(like) as file:
            page, imagej = file.pages.first, file.imagej_metadata or {}
            options |= {"resolution": page.get_resolution(), "resolutionunit": page.resolutionunit}
            if imagej and pixels.itemsize < 4 and pixels.shape[3:] != (4,):
                options["imagej"] = True
                options["metadata"] |= {
                    key: imagej[key] for key in ("unit", "yunit", "zunit", "spacing") if key in imagej
                }
            elif file.is_ome or imagej:
                options["ome"] = True
    elif size:
        options |= {"resolution": (10 / size[0], 10 / size[1]), "resolutionunit": "CENTIMETER", "ome": True}
    if options["ome"]:
        options["metadata"] |= {f"PhysicalSize{axis}": 1e3 * mm for axis, mm in zip("XYZ", size, strict=False)}
    tifffile.imwrite(path, pixels if len(pixels) > 1 else pixels[0], **options)
