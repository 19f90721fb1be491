"""Writing the formats that raters' files come in. Given such a file, each writer keeps what its header says."""

import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ...errors import ShapeOddsError
from ...inputs import KJI, Box, Grid, reframe
from ...result import Surface
from . import LPS_TO_RAS, first_bytes, mgh, nifti
from .closed_mesh import is_ras
from .compression import Part, write_volumes
from .picture import INCH, Picture

MILLIMETRE = 2
"""NIfTI's code for that unit."""
MAX_NIFTI_LENGTH = 2**15 - 1


def write_nifti(
    path: Path, parts: Sequence[Part], grid: Grid, like: Path | None = None, extensions: bool = False
) -> None:
    """Write one volume, or several along a fourth axis. Both transforms of `like` are kept, and on request its
    extensions, so that every program places the file as it does that one."""
    dtype = parts[0].values.dtype
    if like:
        start = first_bytes(like, 540)[0]
        order: Literal["<", ">"] = "<" if int.from_bytes(start[:4], "little") in nifti.LAYOUTS else ">"
        (size,) = struct.unpack_from(f"{order}i", start)
        data = bytearray(start[:size])
    else:
        order, size, data = "<", 348, bytearray(struct.pack("<i344x", 348))
    more = (
        {"bitpix": ("i2", 72), "display": ("2f4", 124)}
        if size == 348
        else {"bitpix": ("i2", 14), "display": ("2f8", 192)}
    )
    header = np.frombuffer(data, np.dtype(nifti.LAYOUTS[size] | more).newbyteorder(order), 1)[0]
    if not like:
        _place(header, grid, path)
    if len(parts) > 1:
        header["dim"][:5], header["pixdim"][4] = [4, *grid.shape[::-1], len(parts)], 1
    extra = first_bytes(like, int(header["vox_offset"]))[0][size:] if like and extensions else bytes(4)
    header["datatype"] = next(code for code, name in nifti.TYPES.items() if np.dtype(name) == dtype)
    header["bitpix"], header["scale"], header["display"] = 8 * dtype.itemsize, (1, 0), 0
    header["vox_offset"] = size + len(extra)
    data[slice(344, 348) if size == 348 else slice(4, 8)] = b"n+1\0" if size == 348 else b"n+2\0"
    _write_volumes(path, bytes(data) + extra, parts, grid, dtype.newbyteorder(order))


def _place(header: Any, grid: Grid, path: Path) -> None:
    if max(grid.shape) > MAX_NIFTI_LENGTH:
        raise ShapeOddsError(f"{path.name} would have over {MAX_NIFTI_LENGTH} voxels along one axis. Choose NRRD.")
    affine, spacing = grid.to_world[:3, KJI], np.array(grid.spacing[::-1])
    handedness = np.sign(np.linalg.det(affine[:, :3]))
    rotation = affine[:, :3] / spacing * [1, 1, handedness]
    # The quaternion is the leading eigenvector of this matrix (Bar-Itzhack), also for a half turn.
    twist = (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]]
    symmetric = rotation + rotation.T - np.trace(rotation) * np.eye(3)
    quaternion = np.linalg.eigh(np.block([[np.trace(rotation), twist], [twist[:, None], symmetric]]))[1][:, -1]
    header["dim"], header["pixdim"] = [3, *grid.shape[::-1], 1, 1, 1, 1], [handedness, *spacing, 1, 1, 1, 1]
    header["quaternion"] = [*np.copysign(1, quaternion[0]) * quaternion[1:], *affine[:, 3]]
    header["sform"], header["codes"], header["units"] = affine, nifti.SCANNER, MILLIMETRE


def write_mgh(path: Path, values: NDArray, box: Box, grid: Grid, like: Path) -> None:
    data = bytearray(first_bytes(like, mgh.HEADER_BYTES)[0])
    code = 0 if values.dtype == np.uint8 else 1
    np.frombuffer(data, mgh.HEADER, 1)["type"] = code
    _write_volumes(path, bytes(data), [Part(values, box)], grid, np.dtype(mgh.TYPES[code]))


def _write_volumes(path: Path, header: bytes, parts: Sequence[Part], grid: Grid, dtype: np.dtype) -> None:
    typed = (part._replace(values=part.values.astype(dtype, copy=False)) for part in parts)
    with path.open("wb") as file:
        write_volumes(file, typed, grid.box, header, zipped=path.suffix.lower() in (".gz", ".mgz"))


def write_with_itk(path: Path, values: NDArray, box: Box, grid: Grid, planar: bool) -> None:
    """Write MetaImage or another of ITK's formats, by the path's extension."""
    import SimpleITK as sitk

    ndim, to_lps = 2 if planar else 3, (LPS_TO_RAS @ grid.stored.to_world)[:, KJI]
    image = sitk.GetImageFromArray(reframe(values, box, grid.box).reshape(grid.shape[-ndim:]))
    image.SetSpacing(spacing := grid.stored.spacing[::-1][:ndim])
    image.SetOrigin(to_lps[:ndim, 3].tolist())
    image.SetDirection((to_lps[:ndim, :ndim] / spacing).ravel().tolist())
    try:
        sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
    except RuntimeError as error:
        raise ShapeOddsError(f"ITK could not write {path.name}. Choose another format.") from error


def write_picture(path: Path, pixels: NDArray, grid: Grid, palette: NDArray | None, like: Picture | None) -> None:
    """Write (pages, rows, columns), with any colours on a last axis, calibrated as `like` or `grid`."""
    size = like.pixel_size if like else grid.spacing[::-1] if grid.unit == "mm" else ()
    if path.suffix.lower() in (".tif", ".tiff"):
        _write_tiff(
            path, pixels, palette, size, like.path if like and like.path.suffix.lower().startswith(".tif") else None
        )
        return
    from PIL import Image, PngImagePlugin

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


def _write_tiff(path: Path, pixels: NDArray, palette: NDArray | None, size: Sequence[float], like: Path | None) -> None:
    try:
        import tifffile
    except ImportError as error:
        raise ShapeOddsError(f"Writing {path.name} needs tifffile: pip install tifffile imagecodecs.") from error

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


def write_mesh(path: Path, surface: Surface, like: Path) -> None:
    """Write STL, PLY, OBJ or VTK, in LPS unless `like` says that it is in RAS."""
    space = "RAS" if is_ras(first_bytes(like, 1024)[0]) else "LPS"
    points, faces = surface.vertices * (1 if space == "RAS" else np.diag(LPS_TO_RAS)[:3]), surface.faces
    title = f"ShapeOdds. SPACE={space}"
    if path.suffix.lower() == ".stl":
        corners, records = points[faces], np.zeros(len(faces), [("vectors", "<f4", (4, 3)), ("spare", "<u2")])
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        normals /= np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-30)
        records["vectors"] = np.concatenate([normals[:, None], corners], axis=1)
        path.write_bytes(struct.pack("<80sI", title.encode(), len(faces)) + records.tobytes())
        return
    properties = "".join(f"\nproperty float {axis}" for axis in "xyz")
    head, point, between, face, first = {
        ".obj": (f"# {title}", "v ", "", "f ", 1),
        ".ply": (
            f"ply\nformat ascii 1.0\ncomment {title}\nelement vertex {len(points)}{properties}\n"
            f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header",
            *("", "", "3 ", 0),
        ),
        ".vtk": (
            f"# vtk DataFile Version 3.0\n{title}\nASCII\nDATASET POLYDATA\nPOINTS {len(points)} float",
            *("", f"POLYGONS {len(faces)} {4 * len(faces)}\n", "3 ", 0),
        ),
    }[path.suffix.lower()]
    with path.open("w", newline="") as file:
        file.write(f"{head}\n" + f"{point}%.8g %.8g %.8g\n" * len(points) % tuple(points.ravel().tolist()))
        file.write(between + f"{face}%d %d %d\n" * len(faces) % tuple((faces + first).ravel().tolist()))
