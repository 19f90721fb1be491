"""The other volume formats that ITK writes: Analyze, GIPL, MINC, MRC, VTK images, BioRad and HDF5."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ...errors import ShapeOddsError
from ...inputs import KJI, Box, Grid, reframe
from ...threads import simple_itk
from . import LPS_TO_RAS, MAX_PADDING, Raster, first_bytes, grid_of, series_error

HEADER_BYTES = {"GiplImageIO": 256, "MRCImageIO": 1024, "BioRadImageIO": 76}
"""Of the formats whose voxels follow uncompressed. ITK would make up those that a truncated file lacks."""


@dataclass(frozen=True, eq=False)
class _Decoded(Raster):
    """Its `encoding` is the name of ITK's reader."""

    def decoded(self) -> NDArray:
        try:
            with simple_itk() as sitk:
                values = sitk.GetArrayFromImage(sitk.ReadImage(str(self.path), imageIO=self.encoding))
        except RuntimeError as error:
            raise ValueError("its voxels cannot be decoded") from error
        return values


def read_header(path: Path, reader_name: str) -> Raster:
    try:
        with simple_itk() as sitk:
            reader = sitk.ImageFileReader()
            reader.SetImageIO(reader_name)
            reader.SetFileName(str(path))
            reader.ReadImageInformation()
            sizes, ndim = list(reader.GetSize()), reader.GetDimension()
            if (count := math.prod(sizes[3:]) * reader.GetNumberOfComponents()) != 1:
                raise series_error(path, count)
            dtype = sitk.GetArrayViewFromImage(sitk.Image([1, 1], reader.GetPixelID())).dtype
    except RuntimeError as error:
        raise ValueError("its header cannot be decoded") from error
    axes = np.reshape(reader.GetDirection(), (ndim, ndim)).T * np.c_[[*reader.GetSpacing()]]
    grid = grid_of(sizes[:3], axes[:3, :3], np.array(reader.GetOrigin()[:3]), LPS_TO_RAS, path)
    _check_length(path, reader_name, grid.box.size, dtype.itemsize)
    return _Decoded(path, grid, dtype, path, 0, reader_name, planar=ndim == 2)


def _check_length(path: Path, reader_name: str, voxels: int, itemsize: int) -> None:
    if reader_name == "VTKImageIO":
        header, _, rest = path.read_bytes().partition(b"LOOKUP_TABLE")
        data = rest.partition(b"\n")[2]
        whole = len(data) >= voxels * itemsize if b"\nBINARY" in header.upper() else len(data.split()) >= voxels
    elif reader_name in HEADER_BYTES:
        needed = HEADER_BYTES[reader_name] + voxels * itemsize
        # Asking for more reads a compressed file to its checksum.
        whole = len(first_bytes(path, needed + MAX_PADDING)[0]) >= needed
    else:
        return
    if not whole:
        raise EOFError("it ends before its last voxel")


def write(path: Path, values: NDArray, box: Box, grid: Grid, planar: bool) -> None:
    """Write MetaImage or another of ITK's formats, by the path's extension."""
    ndim, to_lps = 2 if planar else 3, (LPS_TO_RAS @ grid.stored.to_world)[:, KJI]
    try:
        with simple_itk() as sitk:
            image = sitk.GetImageFromArray(reframe(values, box, grid.box).reshape(grid.shape[-ndim:]))
            image.SetSpacing(spacing := grid.stored.spacing[::-1][:ndim])
            image.SetOrigin(to_lps[:ndim, 3].tolist())
            image.SetDirection((to_lps[:ndim, :ndim] / spacing).ravel().tolist())
            sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
    except RuntimeError as error:
        raise ShapeOddsError(f"ITK could not write {path.name}. Choose another format.") from error
