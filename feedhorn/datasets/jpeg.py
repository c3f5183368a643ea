"""`load_image` as an array, by a faster route for plain JPEGs."""

import os
import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np
from simplejpeg import decode_jpeg

from feedhorn.datasets.decode import decode_image, too_large
from feedhorn.datasets.storage import StrPath

_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_FIRST_READ = 1 << 18
# The sampling factors of each component: grey, 4:4:4, 4:2:2 and 4:2:0.
_PLAIN_SAMPLING = {b"\x11", b"\x22", b"\x11\x11\x11", b"\x21\x11\x11", b"\x22\x11\x11"}
_XMP_TURN = re.compile(rb'tiff:Orientation(="|>)[2-8]')


Room = Callable[[int], memoryview | None]


def load_array(
    path: StrPath,
    channels: int = 3,
    max_side: int | None = None,
    room: Room | None = None,
    content: bytes | None = None,
    **options: Any,
) -> np.ndarray:
    """Return the pixels of `load_image` as a writable, C-contiguous uint8 array (H, W, C). Safe in threads.

    `room(size)` may be asked for memory to decode into, and may decline. Given the file's `content`, `path` only
    names it in errors.
    """
    try:
        data = _read(path) if content is None else content
        if pixels := _plain_pixels(data, channels, max_side):
            return decode_jpeg(data, "RGB" if channels == 3 else "GRAY", buffer=room and room(pixels * channels))
    except (OSError, ValueError, LookupError, struct.error):
        pass  # load_image forgives more, and words the errors
    return np.atleast_3d(np.array(decode_image(path, content, channels, max_side, **options)))


def _read(path: StrPath) -> bytes:
    """Read most files in three system calls. A short read is harmless, since the strict decoder refuses it."""
    descriptor = os.open(path, _FLAGS)
    try:
        data = os.read(descriptor, _FIRST_READ)
        if len(data) == _FIRST_READ and data.startswith(b"\xff\xd8"):
            data += os.read(descriptor, os.fstat(descriptor).st_size - _FIRST_READ)
        return data
    finally:
        os.close(descriptor)


def _plain_pixels(data: bytes, channels: int, max_side: int | None) -> int:
    """The number of pixels of a JPEG for which decoding is all that `load_image` would do, and 0 for any other file."""
    if not data.startswith(b"\xff\xd8"):
        return 0
    at, pixels = 2, 0
    while data[at] == 0xFF:
        marker = data[at + 1]
        if marker == 0xDA:  # the pixels start
            return pixels
        end = at + 2 + (data[at + 2] << 8) + data[at + 3]
        if marker <= 0xC2:
            bits, height, width, components = struct.unpack_from(">BHHB", data, at + 4)
            plain = (
                marker >= 0xC0
                and bits == 8
                and data[at + 11 : end : 3] in _PLAIN_SAMPLING
                and (channels == 3 or channels == components == 1)
                and (max_side is None or max(height, width) <= max_side)
                and not too_large(width, height)
            )
            if not plain:
                break
            pixels = height * width
        elif marker == 0xFF or (marker == 0xE1 and _may_turn(data[at + 4 : end])):
            break
        at = end
    return 0


def _may_turn(segment: bytes) -> bool:
    """Whether an EXIF or XMP segment may hold an orientation other than upright."""
    if not segment.startswith(b"Exif\0\0"):
        return bool(_XMP_TURN.search(segment))
    order = {b"II": "<", b"MM": ">"}[segment[6:8]]
    start = 6 + struct.unpack_from(order + "I", segment, 10)[0]
    (count,) = struct.unpack_from(order + "H", segment, start)
    entries = (struct.unpack_from(order + "HHIH", segment, start + 2 + 12 * index) for index in range(count))
    return any(entry[0] == 0x0112 and entry[1:] not in ((3, 1, 0), (3, 1, 1)) for entry in entries)
