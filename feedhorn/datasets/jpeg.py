"""`load_image` as an array, by a faster route for plain JPEGs."""

import os
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from simplejpeg import decode_jpeg, decode_jpeg_header

from feedhorn.datasets.decode import decode_image, too_large
from feedhorn.datasets.storage import StrPath

_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_FIRST_READ = 1 << 18
# The sampling factors of each component: grey, 4:4:4, 4:2:2, 4:2:0 and 4:4:0.
_PLAIN_SAMPLING = {b"\x11", b"\x22", b"\x11\x11\x11", b"\x21\x11\x11", b"\x22\x11\x11", b"\x12\x11\x11"}
_XMP_TURN = re.compile(rb'tiff:Orientation(="|>)[2-8]')
FAULTS = OSError, ValueError, LookupError, struct.error
# Photos with no more pixels than this are always decoded in full.
_LARGE = 1 << 20

Room = Callable[[int], memoryview | None]
# Given a JPEG's height and width, the factor by which to shrink it: 1, or one of 2, 4 and 8 that divides both.
Shrink = Callable[[int, int], int]


class Reduction(NamedTuple):
    """The least that must be left of a photo that is decoded at a reduced scale."""

    side: int
    area: int

    @staticmethod
    def concerns(height: Any, width: Any) -> Any:
        """Whether a photo, or each of an array of them, may be reduced."""
        return height * width > _LARGE

    def factor(self, height: int, width: int) -> int:
        if height * width <= _LARGE:
            return 1
        # A factor that leaves a remainder would stretch the picture, by up to a pixel of the reduced one.
        for factor in (8, 4, 2):
            exact = height % factor == width % factor == 0
            if exact and min(height, width) >= self.side * factor and height * width >= self.area * factor**2:
                return factor
        return 1


def load_array(
    path: StrPath,
    channels: int = 3,
    max_side: int | None = None,
    room: Room | None = None,
    content: bytes | None = None,
    shrink: Shrink | None = None,
    **options: Any,
) -> np.ndarray:
    """Return the pixels of `load_image` as a writable, C-contiguous uint8 array (H, W, C). Safe in threads.

    Args:
        room: May be asked for a number of bytes to decode into, and may decline.
        content: The file's bytes. With them, `path` only names it in errors.
        shrink: Has a JPEG decoded at a reduced scale. Give it only without `max_side`.
    """
    try:
        data = _read(path) if content is None else content
        if (pixels := _decode_plain(data, channels, max_side, room, shrink)) is not None:
            return pixels
    except FAULTS:
        pass  # load_image forgives more, and words the errors
    if shrink and (size := jpeg_size(path, content)) and (factor := shrink(*size)) > 1:
        max_side = max(size) // factor
    return np.atleast_3d(np.array(decode_image(path, content, channels, max_side, **options)))


def load_unturned(path: StrPath, room: Room | None, shrink: Shrink | None) -> np.ndarray | None:
    """The RGB pixels of a plain JPEG as they are stored, whatever its EXIF says, or None for any other file."""
    with suppress(*FAULTS):
        return _decode_plain(_read(path), 3, None, room, shrink, upright=False)
    return None


def jpeg_size(path: StrPath, content: bytes | None = None) -> tuple[int, int] | None:
    """The height and width, as stored, of a JPEG in colour or grey. None for any other file."""
    with suppress(*FAULTS):
        data = _read(path) if content is None else content
        if data.startswith(b"\xff\xd8"):
            height, width, colours, _ = decode_jpeg_header(data, strict=False)
            return (height, width) if colours in ("YCbCr", "Gray") else None
    return None


def _decode_plain(
    data: bytes, channels: int, max_side: int | None, room: Room | None, shrink: Shrink | None, upright: bool = True
) -> np.ndarray | None:
    if not (size := plain_size(data, channels, max_side, upright)):
        return None
    factor = shrink(*size) if shrink else 1
    height, width = size[0] // factor, size[1] // factor
    return plain_decoder(data, height, width, channels, factor, room(height * width * channels) if room else None)()


def plain_decoder(
    data: bytes | memoryview, height: int, width: int, channels: int, factor: int, buffer: memoryview | None
) -> Callable[[], np.ndarray]:
    """A call that decodes a plain JPEG, which `factor` has shrunk to this size. It raises ValueError for any flaw."""
    least = (0, 0) if factor == 1 else (height, width)
    return partial(decode_jpeg, data, "RGB" if channels == 3 else "GRAY", False, False, *least, 1, buffer)


def _read(path: StrPath) -> bytes:
    """Read most files in three system calls. A short read is harmless, since the strict decoder refuses it."""
    descriptor = os.open(path, _FLAGS)
    try:
        data = os.read(descriptor, _FIRST_READ)
        if len(data) == _FIRST_READ and data.startswith(b"\xff\xd8"):
            # Reading the start again leaves the GIL free, and joining two parts would not.
            os.lseek(descriptor, 0, os.SEEK_SET)
            data = os.read(descriptor, os.fstat(descriptor).st_size)
        return data
    finally:
        os.close(descriptor)


def plain_size(
    data: bytes | memoryview, channels: int, max_side: int | None, upright: bool = True
) -> tuple[int, int] | None:
    """The height and width of a JPEG for which decoding is all that `load_image` would do."""
    if data[:2] != b"\xff\xd8":
        return None
    at, size = 2, None
    while data[at] == 0xFF:
        marker = data[at + 1]
        if marker == 0xDA:  # the pixels start
            return size
        end = at + 2 + (data[at + 2] << 8) + data[at + 3]
        if marker <= 0xC2:
            bits, height, width, components = struct.unpack_from(">BHHB", data, at + 4)
            plain = (
                marker >= 0xC0
                and bits == 8
                and height * width > 0
                and bytes(data[at + 11 : end : 3]) in _PLAIN_SAMPLING
                and (channels == 3 or channels == components == 1)
                and (max_side is None or max(height, width) <= max_side)
                and not too_large(width, height)
            )
            if not plain:
                break
            size = height, width
        elif marker == 0xFF or (marker == 0xE1 and upright and _may_turn(bytes(data[at + 4 : end]))):
            break
        at = end
    return None


def _may_turn(segment: bytes) -> bool:
    """Whether an EXIF or XMP segment may hold an orientation other than upright."""
    if not segment.startswith(b"Exif\0\0"):
        return bool(_XMP_TURN.search(segment))
    order = {b"II": "<", b"MM": ">"}[segment[6:8]]
    start = 6 + struct.unpack_from(order + "I", segment, 10)[0]
    (count,) = struct.unpack_from(order + "H", segment, start)
    entries = struct.iter_unpack(order + "HHIHxx", struct.unpack_from(f"{12 * count}s", segment, start + 2)[0])
    return any(entry[1:] not in ((3, 1, 0), (3, 1, 1)) for entry in entries if entry[0] == 0x0112)
