"""Reading DICOM files, whole or by their headers."""

import io
import math
import os
import re
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_dataset, read_partial, read_preamble
from pydicom.tag import BaseTag, Tag

from ...errors import Cancelled, ShapeOddsError
from . import IMAGE, RTSTRUCT, SEG

# Real files break the rules for values all the time, and pydicom's warnings would print patients' data.
warnings.filterwarnings("ignore", module=r"pydicom(\.|$)")

MAX_BYTES = 2**31
"""Of one file, once it is inflated."""
RTSTRUCT_CLASS, SEG_CLASS = "1.2.840.10008.5.1.4.1.1.481.3", "1.2.840.10008.5.1.4.1.1.66.4"
KINDS = {RTSTRUCT_CLASS: RTSTRUCT, SEG_CLASS: SEG, "1.2.840.10008.5.1.4.1.1.66.7": SEG}
UNDEFINED_LENGTH = 0xFFFFFFFF
PIXEL_DATA, END_OF_IMAGE_HEADER = 0x7FE00010, 0x00290000


class Plane(NamedTuple):
    """Where one slice or frame lies, in LPS millimetres."""

    position: tuple[float, ...]
    orientation: tuple[float, ...]
    pixel_spacing: tuple[float, ...]


class Header(NamedTuple):
    """What it takes to sort a file into its series. Only an image has `shape` and `planes`."""

    path: Path
    kind: str
    modality: str
    sop_class: str
    instance: str
    series: str
    frame: str
    patient: str
    shape: tuple[int, ...] = ()
    planes: tuple[Plane, ...] = ()
    thickness: float = 0


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong. pydicom parses on demand, and raises errors of many kinds."""
    try:
        yield
    except (ShapeOddsError, Cancelled):
        raise
    except MemoryError as error:
        raise ShapeOddsError(f"{path} is too large for the memory that is free.") from error
    except (PermissionError, FileNotFoundError) as error:
        raise ShapeOddsError(f"{path} cannot be read: {error.strerror}.") from error
    except Exception as error:
        # Other messages of pydicom's quote values, which may identify the patient.
        missing = isinstance(error, AttributeError) and re.search(r"attribute '([A-Z]\w+)'", str(error))
        cause = f": it lacks {missing[1]}" if missing else f": {error}" if isinstance(error, Damaged) else ""
        raise ShapeOddsError(f"{path} is truncated or corrupt DICOM{cause}. Export it again.") from error


class Damaged(ValueError):
    """What is wrong with a file, in words that name no patient."""


def read(path: Path, until: int | None = None) -> Dataset:
    """Return a file's attributes, or those before the tag `until`. pydicom itself takes a truncated file for whole."""
    with _Bounded(path) as file:
        if (size := file.size) > MAX_BYTES or _inflates_too_far(file):
            raise ShapeOddsError(f"{path} is too large: the limit for a DICOM file is {MAX_BYTES:,} bytes.")
        file.seek(0)
        stops = []

        def stop(tag: int, vr: str | None, length: int) -> bool:
            stops.append((length, file.tell()))
            return until is not None and int(tag) >= until

        dataset = read_partial(file, stop, force=True)
    syntax = dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian).value
    if syntax != uid.DeflatedExplicitVRLittleEndian:
        length, start = stops[-1]
        cut_in_tag = until is None and length != UNDEFINED_LENGTH and 0 < size - start - length < 8
        if cut_in_tag or (length != UNDEFINED_LENGTH and start + length > size):
            raise Damaged("it ends too early")
    return dataset


class _Bounded(io.BufferedReader):
    """A file that sets aside no more memory than it has bytes, whatever length a damaged attribute states."""

    def __init__(self, path: Path) -> None:
        super().__init__(io.FileIO(os.fspath(path)))
        self.size = path.stat().st_size

    def read(self, size: int | None = -1) -> bytes:
        return super().read(size and min(size, self.size))


def _inflates_too_far(file: io.BufferedReader) -> bool:
    if uid.DeflatedExplicitVRLittleEndian.encode() not in file.peek(1024):
        return False
    read_preamble(file, force=True)
    meta = read_dataset(file, False, True, stop_when=lambda tag, vr, length: tag >> 16 != 2)
    if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return False
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    while size <= MAX_BYTES and (chunk := file.read(2**14)):
        size += len(inflater.decompress(chunk))
    return size > MAX_BYTES


def read_header(path: Path) -> Header:
    with parsing(path):
        status = path.stat()
        return _read_header(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=2**17)
def _read_header(path: Path, size: int, changed: int) -> Header:
    """Every rater of a case, and the writer after them, asks for the same series."""
    dataset = read(path, END_OF_IMAGE_HEADER)
    sop_class = _string(dataset, "SOPClassUID") or str(dataset.file_meta.MediaStorageSOPClassUID)
    words = "Modality SOPInstanceUID SeriesInstanceUID FrameOfReferenceUID PatientID"
    modality, instance, series, frame, patient = (_string(dataset, word) for word in words.split())
    header = Header(path, KINDS.get(sop_class, ""), modality, sop_class, instance, series, frame, patient)
    if header.kind or "Image Storage" not in uid.UID(sop_class).name or "LOCALIZER" in _string(dataset, "ImageType"):
        return header
    frames, shape = int(dataset.get("NumberOfFrames") or 1), (int(dataset.Rows), int(dataset.Columns))
    syntax = dataset.file_meta.TransferSyntaxUID
    if (
        not (syntax.is_compressed or syntax.is_deflated)
        and frames * math.prod(shape) * dataset.BitsAllocated > 8 * size
    ):
        raise Damaged("it ends too early")
    if _tag("ImagePositionPatient") not in dataset:
        dataset = read(path, PIXEL_DATA)
        if "PerFrameFunctionalGroupsSequence" not in dataset:
            return header  # A radiograph, a screenshot or the like has no place in the patient.
    thickness = next(filter(None, slice_steps(dataset)), 1)
    return header._replace(kind=IMAGE, shape=shape, planes=planes_of(dataset), thickness=thickness)


@cache
def _tag(keyword: str) -> BaseTag:
    """pydicom's own look-up by keyword takes most of the time in a file of many frames."""
    return Tag(keyword)


def _items(dataset: Dataset, keyword: str) -> Sequence[Dataset]:
    return dataset[_tag(keyword)].value or () if _tag(keyword) in dataset else ()


def _string(dataset: Dataset, keyword: str) -> str:
    """Return a UID or a code as it is stored, which spares pydicom's conversion and checks."""
    value = getattr(dataset.get_item(_tag(keyword)), "value", None) or ""
    return value.decode("latin-1").strip(" \0") if isinstance(value, bytes) else str(value)


def frames_of(dataset: Dataset) -> list[Dataset]:
    """Return the attributes of each frame of an enhanced image or a SEG, or else of the one slice."""
    return list(_items(dataset, "PerFrameFunctionalGroupsSequence") or [dataset])


def functional_group(dataset: Dataset, frame: Dataset, keyword: str) -> Dataset:
    """Return a group of a frame's attributes: its own, those that all frames share, or else the file's."""
    if own := _items(frame, keyword):
        return own[0]
    shared = _items(dataset, "SharedFunctionalGroupsSequence")
    return next((items[0] for holder in shared if (items := _items(holder, keyword))), dataset)


def slice_steps(dataset: Dataset) -> list[float]:
    """Return the spacing and the thickness that a file states for its slices, or 0 for one that it does not."""
    measures = functional_group(dataset, frames_of(dataset)[0], "PixelMeasuresSequence")
    return [abs(float(_string(measures, each) or 0)) for each in ("SpacingBetweenSlices", "SliceThickness")]


def planes_of(dataset: Dataset) -> tuple[Plane, ...]:
    def vector(frame: Dataset, group: str, keyword: str, length: int) -> tuple[float, ...]:
        values = numbers(functional_group(dataset, frame, group), keyword)
        if len(values) != length:
            raise Damaged(f"it lacks {keyword}")
        return tuple(values.tolist())

    return tuple(
        Plane(
            vector(frame, "PlanePositionSequence", "ImagePositionPatient", 3),
            vector(frame, "PlaneOrientationSequence", "ImageOrientationPatient", 6),
            vector(frame, "PixelMeasuresSequence", "PixelSpacing", 2),
        )
        for frame in frames_of(dataset)
    )


def numbers(dataset: Dataset, keyword: str) -> NDArray[np.float64]:
    """Return an attribute's decimal strings. pydicom makes an object of each, which takes thirty times as long."""
    element = dataset.get_item(_tag(keyword))
    value = None if element is None else element.value
    if isinstance(element, RawDataElement) and value:
        value = value.rstrip(b" \0\\").split(b"\\")
    values = np.array([] if value is None or value in (b"", "") else value, float, ndmin=1)
    if not np.isfinite(values).all():
        raise Damaged(f"its {keyword} is not finite")
    return values


def pixels(dataset: Dataset, path: Path) -> NDArray:
    """Return the stored values, of shape (frames, rows, columns)."""
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        return dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
    except (RuntimeError, NotImplementedError) as error:
        if not syntax.is_compressed:
            raise
        raise ShapeOddsError(
            f"{path} is compressed as {syntax.name}, which could not be decoded. Export it uncompressed, or run: "
            "pip install pyjpegls pylibjpeg[all] (in Slicer, through slicer.util.pip_install)."
        ) from error
