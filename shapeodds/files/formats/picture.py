"""The pixels of PNG, GIF, BMP and JPEG files, and where a picture of any format lies."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import ShapeOddsError
from ...inputs import Grid, Units, check_size
from ...threads import simple_itk
from . import LPS_TO_RAS, grid_of, series_error

MAX_PIXELS = 2**28
"""In one page: 16,384 squared. A picture is decoded whole."""
LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
INCH = 25.4


@dataclass(frozen=True, eq=False)
class Picture:
    path: Path
    pixels: NDArray
    """Of shape (pages, rows, columns, channels): grey or a palette's indices, RGB, or RGBA."""
    palette: NDArray | None = None
    """The RGBA colour of each index."""
    pixel_size: tuple[float, ...] = ()
    """In mm along x, y and z, as far as the file is calibrated."""
    spacing: tuple[float, ...] = (1.0, 1.0)
    """What Slicer takes for the pixel size, which is often a printer's resolution."""
    lossy: bool = False
    indexed: bool = True
    """Whether the format keeps a palette in the order that its author gave."""

    def grid(self, pixel_size: Sequence[float] | None = None) -> Grid:
        """Return its grid in true lengths, with the units that lead back to where Slicer shows it."""
        pages, rows, columns = self.pixels.shape[:3]
        given = [*pixel_size] * (3 if len(pixel_size) == 1 else 1) if pixel_size else []
        size = [*given, *self.pixel_size[len(given) :]]
        if len(size) == 2 and pages > 1:
            raise ShapeOddsError(
                f"{self.path} is a stack of {pages} pages with no spacing between them. Give pixel_size for x, y and "
                f'z in mm, such as "{size[0]:g}x{size[1]:g}x{size[0]:g}".'
            )
        spacing = np.array([*self.spacing, 1.0])
        scale = np.array([*size, 1, 1, 1][:3]) / spacing
        if pages == 1:
            scale[2] = scale[0] if size else 1
        stored = grid_of([columns, rows, pages], np.diag(spacing), np.zeros(3), LPS_TO_RAS, self.path)
        return stored.with_units(Units(tuple(scale.tolist()), "mm" if size else "px"))

    def colors(self) -> NDArray:
        """Return the pixels as they look: with their colours in place of a palette's indices."""
        return self.pixels if self.palette is None else self.palette[self.pixels[..., 0]]

    def grey(self) -> NDArray:
        """Return its intensities, of shape (pages, rows, columns)."""
        pixels = self.colors()
        return pixels[..., 0] if is_grey(pixels) else pixels[..., :3] @ LUMINANCE


def is_grey(pixels: NDArray) -> bool:
    return all(np.array_equal(pixels[..., 0], pixels[..., channel]) for channel in range(1, min(3, pixels.shape[-1])))


def check_pixels(pages: int, rows: int, columns: int, path: Path) -> None:
    if rows * columns > MAX_PIXELS:
        raise ShapeOddsError(f"{path} is too large: {columns} x {rows} pixels, where the limit is {MAX_PIXELS:,}.")
    check_size((columns, rows, pages), str(path))


def with_color_channels(pixels: NDArray) -> NDArray:
    """Return grey with transparency as RGBA, and any other pixels as they are."""
    return pixels[..., [0, 0, 0, 1]] if pixels.shape[-1] == 2 else pixels


def read(path: Path, kind: str) -> Picture:
    """Read a picture whose format is "png", "gif", "bmp" or "jpeg"."""
    from PIL import BmpImagePlugin, GifImagePlugin, Image, JpegImagePlugin, PngImagePlugin

    # Image.open would apply Pillow's own, lower limit on the size.
    decoder: Any = {
        "png": PngImagePlugin.PngImageFile,
        "gif": GifImagePlugin.GifImageFile,
        "bmp": BmpImagePlugin.BmpImageFile,
        "jpeg": JpegImagePlugin.JpegImageFile,
    }[kind]
    with path.open("rb") as file:
        start = file.read(2**16)
        try:
            file.seek(0)
            image = decoder(file)
            check_pixels(1, image.height, image.width, path)
            image.verify()  # Only this reads a PNG file's checksums.
            file.seek(0)
            image = decoder(file)
            if (frames := getattr(image, "n_frames", 1)) > 1:
                raise series_error(path, frames)
            pixels, palette = np.asarray(image.convert("RGB") if image.mode == "CMYK" else image), None
        except Image.DecompressionBombError as error:
            raise ShapeOddsError(f"{path} is too large: {error}") from error
        except SyntaxError as error:
            raise ValueError(str(error)) from error
    if image.mode == "P":
        swatch = image.crop((0, 0, 256, 1))
        swatch.putdata(range(256))
        palette = np.asarray(swatch.convert("RGBA"))[0]
    elif image.mode == "1":
        pixels = np.where(pixels, np.uint8(255), np.uint8(0))
    elif kind == "png" and start[24] == 16 and pixels.ndim == 3:
        pixels = _deep_colors(path)
    pixels = with_color_channels(pixels.reshape(1, image.height, image.width, -1))

    spacing, size = (1.0, 1.0), tuple[float, ...]()
    if kind == "jpeg" and image.info.get("jfif_unit") in (1, 2) and all(image.info["dpi"]):
        spacing = (INCH / image.info["dpi"][0], INCH / image.info["dpi"][1])
    elif kind == "png" and (scale := re.search(rb"sCAL\x01", start.partition(b"IDAT")[0])):
        # ITK writes its spacing here, and reads it as it stands.
        length = int.from_bytes(start[scale.start() - 4 : scale.start()])
        x, y = map(float, start[scale.end() : scale.end() + length - 1].split(b"\0"))
        spacing, size = (x, y), (x, y) if (x, y) != (1, 1) else ()
    elif kind == "png":
        size = calibration(image.info.get("dpi", ()))
    return Picture(path, pixels, palette, size, spacing, lossy=kind == "jpeg", indexed=kind != "gif")


def calibration(dots_per_inch: Sequence[float]) -> tuple[float, ...]:
    """Return the pixel size in mm that a resolution stands for, or nothing if it is a screen's or a printer's.

    Those are whole numbers of dots an inch, to within the rounding of PNG, and are no round number of dots a mm.
    ITK's default spacing of 1 says nothing either.
    """
    if not (len(dots_per_inch) == 2 and all(0 < dots < np.inf for dots in dots_per_inch)):
        return ()
    printed = all(abs(dots - round(dots)) < 0.03 and dots < 1201 and round(dots) % 127 for dots in dots_per_inch)
    size = tuple(INCH / dots for dots in dots_per_inch)
    return () if printed or np.allclose(size, 1) else size


def _deep_colors(path: Path) -> NDArray:
    """Pillow keeps only the high byte of 16-bit colours, which would turn small class indices into 0."""
    try:
        with simple_itk() as sitk:
            return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="PNGImageIO"))
    except RuntimeError as error:
        raise ShapeOddsError(f"{path} is 16-bit grey with transparency, or corrupt. Save it as plain grey.") from error


def write(path: Path, pixels: NDArray, grid: Grid, palette: NDArray | None, like: Picture | None) -> None:
    """Write (pages, rows, columns), with any colours on a last axis, calibrated as `like` or `grid`."""
    from PIL import Image, PngImagePlugin

    from . import tiff

    size = like.pixel_size if like else grid.spacing[::-1] if grid.unit == "mm" else ()
    if path.suffix.lower() in tiff.SUFFIXES:
        tiff.write(
            path, pixels, palette, size, like.path if like and like.path.suffix.lower() in tiff.SUFFIXES else None
        )
        return
    if len(pixels) > 1 or pixels.dtype.itemsize > (2 if path.suffix.lower() == ".png" else 1):
        raise ShapeOddsError(f"{path.name} cannot hold {len(pixels)} slices of such labels. Choose TIFF or NIfTI.")
    image, options = Image.fromarray(pixels[0]), dict[str, Any](optimize=False)
    if palette is not None:
        image.putpalette(palette[:256, :3].tobytes())
        if (palette[:, 3] < 255).any() and path.suffix.lower() == ".png":
            options["transparency"] = palette[:256, 3].tobytes()
    if size and (like is None or like.spacing == tuple(size)):
        # As ITK and Slicer state a spacing.
        options["pnginfo"] = PngImagePlugin.PngInfo()
        options["pnginfo"].add(b"sCAL", f"\1{size[0]!r}\0{size[1]!r}".encode())
    elif size:
        options["dpi"] = INCH / size[0], INCH / size[1]
    image.save(path, **options)
