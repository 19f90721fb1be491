"""Telling a file's format, and opening it with that format's reader."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import ShapeOddsError
from . import dicom
from .formats import Raster, closed_mesh, first_bytes, itk, metaimage, mgh, nifti, nrrd, picture, tiff
from .formats.closed_mesh import Mesh
from .formats.picture import Picture
from .names import FORMATS, SUFFIXES, THROUGH_SLICER, suffix

SIGNATURES = {
    "dicom": dicom.SIGNATURE,
    "nrrd": rb"NRRD000",
    "nifti": rb".{344}n[+i]1\0|.{4}n[+i]2\0",
    "metaimage": rb"\s*(ObjectType|NDims)\s*[=:]",
    "png": rb"\x89PNG",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "gif": rb"GIF8",
    "bmp": rb"BM.{4}\0{4}.{4}[\x0c-\x7c]\0\0\0",
    "jpeg": rb"\xff\xd8\xff",
    "ply": rb"ply\r?\n",
    "vtk image": rb"# vtk DataFile.*STRUCTURED_POINTS",
    "vtk": rb"# vtk DataFile",
    "gipl": rb".{252}(\xef\xff\xe9\xb0|\x2a\xe3\x89\xb8)",
    "mrc": rb".{208}MAP ",
    "analyze": rb"(\x5c\x01\0\0|\0\0\x01\x5c).{340}\0{4}",
}
"""How each format's files start, once they are decompressed."""
UNLISTED = {".dcm": "dicom", ".h5": "hdf5", ".hdf5": "hdf5", ".he5": "hdf5", ".pic": "biorad", ".rec": "mrc"}
"""Extensions that are too common for other things to count in a folder."""
HEADERS = {
    "nrrd": nrrd.read_header,
    "nifti": nifti.read_header,
    "metaimage": metaimage.read_header,
    "mgh": mgh.read_header,
}
ITK_READERS = {
    "analyze": "NiftiImageIO",
    "gipl": "GiplImageIO",
    "minc": "MINCImageIO",
    "mrc": "MRCImageIO",
    "vtk image": "VTKImageIO",
    "hdf5": "HDF5ImageIO",
    "biorad": "BioRadImageIO",
}
PICTURES, MESHES = ("png", "tiff", "gif", "bmp", "jpeg"), ("stl", "ply", "obj", "vtk")


def format_of(path: Path) -> str:
    """Return the format of a file, by its first bytes or else by its extension. Refuse one that cannot be read."""
    if path.is_dir():
        raise ShapeOddsError(f"{path} is a folder, not a file. Give the files in it. A scan is given as the reference.")
    if not path.is_file():
        raise ShapeOddsError(f"{path} does not exist.")
    path, start = _header_file(path), b""
    with _naming(path), suppress(EOFError, zlib.error):
        start = first_bytes(path, 540)[0]
    kinds = [kind for kind, signature in SIGNATURES.items() if re.match(signature, start, re.DOTALL)]
    kinds += [kind for kind, endings in FORMATS.items() if suffix(path) in endings]
    kind = kinds[0] if kinds else UNLISTED.get(path.suffix.lower(), "")
    if kind:
        return kind
    how = THROUGH_SLICER.get(
        path.suffix.lower(),
        f"is not in a format that ShapeOdds reads ({', '.join(SUFFIXES)}). Load it in Slicer",
    )
    raise ShapeOddsError(f"{path} {how}. Then use ShapeOdds there, or save it as .seg.nrrd.")


def _header_file(path: Path) -> Path:
    return nifti.partner(path) if path.name.lower().endswith((".img", ".img.gz")) else path


@contextmanager
def opened(path: Path) -> Iterator[Raster | Picture | Mesh]:
    """Yield a volume's header, a picture or a mesh."""
    kind = format_of(path)
    with _naming(path):
        if kind in MESHES:
            yield closed_mesh.read(path, kind)
        elif kind in PICTURES:
            yield tiff.read(path) if kind == "tiff" else picture.read(path, kind)
        else:
            header = _header_file(path)
            yield HEADERS[kind](header) if kind in HEADERS else itk.read_header(header, ITK_READERS[kind])


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong while it is read."""
    try:
        yield
    except ShapeOddsError:
        raise
    except MemoryError as error:
        raise ShapeOddsError(f"{path} is too large for the memory that is free. Crop it to the structure.") from error
    except (PermissionError, FileNotFoundError) as error:
        raise ShapeOddsError(f"{path} cannot be read: {error.strerror} ({error.filename}).") from error
    except (EOFError, OSError, ValueError, LookupError, OverflowError, struct.error, zlib.error) as error:
        cause = f"its header lacks or misstates {error}" if isinstance(error, KeyError) else error
        raise ShapeOddsError(f"{path} is truncated or corrupt: {cause}. Copy or save it again.") from error
