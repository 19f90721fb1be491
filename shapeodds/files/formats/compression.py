"""Gzip streams: reading one a piece at a time, and writing a small box of values as a large volume.

A volume is written in pieces that are compressed apart. A stretch of background is then compressed only once, and
the cost follows the structure and not the scan.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ... import threads
from ...inputs import Box, reframe

GZIP = b"\x1f\x8b"
GZIP_HEADER, LAST_BLOCK = GZIP + b"\x08\0\0\0\0\0\0\xff", b"\x03\0"
SLAB_BYTES = 2**20
"""How much is read or written at once. More would not stay in the processor's cache, and takes twice as long."""
CRC_POLYNOMIAL, CRC_ONE = 0xEDB88320, 1 << 31
"""As zlib holds polynomials: the highest bit is the constant term."""


class Inflater:
    """A zlib stream, or gzip members in a row. Unlike the gzip module, and like ITK, it ignores what follows them."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._zlib = file, zlib.decompressobj(32 + zlib.MAX_WBITS)
        self._pending = b""

    def read(self, size: int) -> bytes:
        pieces = []
        while size > 0:
            if len(self._pending) < 2:
                self._pending += self._file.read(2**17)
            if self._zlib.eof:
                if not self._pending.startswith(GZIP):
                    break
                self._zlib = zlib.decompressobj(32 + zlib.MAX_WBITS)
            pieces.append(self._zlib.decompress(self._pending, size))
            if not (self._pending or pieces[-1] or self._zlib.eof):
                raise EOFError("it ends before its last voxel")
            self._pending = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
            size -= len(pieces[-1])
        return b"".join(pieces)


class Part(NamedTuple):
    """The part of a volume that is held in memory."""

    values: NDArray
    """Of shape `box.shape`, or with layers on a further axis."""
    box: Box
    outside: float = 0


class _Piece(NamedTuple):
    """Encoded bytes, with the checksum and the length of the plain ones."""

    data: bytes
    crc: int
    size: int


def save_volumes(path: Path, header: bytes, parts: Iterable[Part], whole: Box, dtype: np.dtype) -> None:
    """Write a file that is compressed whole, header and all, if its extension says so."""
    typed = (part._replace(values=part.values.astype(dtype, copy=False)) for part in parts)
    with path.open("wb") as file:
        write_volumes(file, typed, whole, header, zipped=path.suffix.lower() in (".gz", ".mgz"))


def write_volumes(file: BinaryIO, parts: Iterable[Part], whole: Box, header: bytes = b"", zipped: bool = True) -> None:
    """Write a header and then volumes that cover `whole`, as one gzip stream or as they are."""
    file.write(GZIP_HEADER * zipped)
    data, crc, size = _encoded(header, zipped)
    file.write(data)
    with ThreadPoolExecutor(min(threads.cores(), threads.MAX_THREADS)) as pool:
        for piece in (piece for part in parts for piece in _pieces(part, whole, zipped, pool)):
            file.write(piece.data)
            crc, size = _product(crc, _shift(piece.size)) ^ piece.crc, size + piece.size
    file.write((LAST_BLOCK + struct.pack("<II", crc, size % 2**32)) * zipped)


def _pieces(part: Part, whole: Box, zipped: bool, pool: ThreadPoolExecutor) -> Iterator[_Piece]:
    """Yield the rows of each slice that the box reaches, and the background before, between and after them."""
    (_, height, width), inside = whole.shape, part.box & whole
    values = part.values if part.values.ndim == 4 else part.values[..., None]
    voxel = np.full(values.shape[3], part.outside, values.dtype).tobytes()
    rows = Box((inside.start[1], 0), (inside.stop[1], width))
    # Looking for repeats among dense floats takes three times as long, and finds none.
    dense = values.dtype.kind == "f" and 2 * inside.shape[2] > width

    def background(count: int) -> list[_Piece]:
        most = max(1, SLAB_BYTES // len(voxel))
        return [_background(voxel, min(most, count * width - done), zipped) for done in range(0, count * width, most)]

    def encode(slices: range) -> list[_Piece]:
        found = []
        for k in slices:
            layers = np.moveaxis(values[k - part.box.start[0]], -1, 0)
            framed = reframe(layers, Box(part.box.start[1:], part.box.stop[1:]), rows, part.outside)
            found += background(height - rows.shape[0] if k > inside.start[0] else 0)
            found.append(_encoded(np.moveaxis(framed, 0, -1).tobytes(), zipped, dense))
        return found

    if not inside.size:
        yield from background(whole.shape[0] * height)
        return
    slices, step = range(inside.start[0], inside.stop[0]), max(1, SLAB_BYTES // (rows.size * len(voxel)))
    slabs = [slices[start : start + step] for start in range(0, len(slices), step)]
    yield from background(inside.start[0] * height + inside.start[1])
    for found in (pool.map if zipped and len(slabs) > 1 else map)(encode, slabs):
        yield from found
    yield from background((whole.shape[0] - inside.stop[0] + 1) * height - inside.stop[1])


@lru_cache(maxsize=16)
def _background(voxel: bytes, count: int, zipped: bool) -> _Piece:
    return _encoded(voxel * count, zipped)


def _encoded(plain: bytes, zipped: bool, dense: bool = False) -> _Piece:
    if not zipped:
        return _Piece(plain, 0, len(plain))
    deflater = zlib.compressobj(1, wbits=-zlib.MAX_WBITS, strategy=zlib.Z_RLE if dense else zlib.Z_DEFAULT_STRATEGY)
    return _Piece(deflater.compress(plain) + deflater.flush(zlib.Z_SYNC_FLUSH), zlib.crc32(plain), len(plain))


@lru_cache(maxsize=1024)
def _shift(size: int) -> int:
    """Return x to the power 8 `size`, by which that many more bytes multiply a CRC. This is zlib's crc32_combine."""
    return _product(_shift(size // 2), _shift(size - size // 2)) if size > 1 else CRC_ONE >> 8 * size


def _product(first: int, second: int) -> int:
    """Multiply two polynomials modulo that of CRC-32."""
    product = 0
    while first:
        product ^= second if first & CRC_ONE else 0
        first, second = first << 1 & 0xFFFFFFFF, second >> 1 ^ (CRC_POLYNOMIAL if second & 1 else 0)
    return product
