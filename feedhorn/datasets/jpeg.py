"""`load_image` as an array, by a faster route for plain JPEGs."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from simplejpeg import decode_jpeg, decode_jpeg_header

from feedhorn.datasets.decode import decode_image, most_pixels
from feedhorn.datasets.jpeg_markers import frame_of, is_within
from feedhorn.datasets.storage import StrPath

_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_FIRST_READ = 1 << 18
_XMP_TURN = re.compile(rb'tiff:Orientation(="|>)[2-8]')
FAULTS = OSError, ValueError, LookupError
# Photos with no more pixels than this are always decoded in full.
LARGE_PHOTO = 1 << 20

Bytes = bytes | memoryview
Room = Callable[[int], memoryview | None]
# Given a JPEG's height and width, the factor by which to shrink it: 1, or one of 2, 4 and 8 that divides both.
Shrink = Callable[[int, int], int]


class Reduction(NamedTuple):
    """The least that must be left of a photo that is decoded at a reduced scale."""

    side: int
    area: int

    def factor(self, height: int, width: int) -> int:
        if height * width <= LARGE_PHOTO:
            return 1
        # A factor that leaves a remainder would stretch the picture, by up to a pixel of the reduced one.
        for factor in (8, 4, 2):
            exact = height % factor == width % factor == 0
            if exact and min(height, width) >= self.side * factor and height * width >= self.area * factor**2:
                return factor
        return 1


class Plain(NamedTuple):
    """Which JPEGs need nothing but decoding, for one way of loading."""

    channels: int = 3
    max_side: int | None = None
    upright: bool = True

    def limits(self) -> tuple[int, int, int]:
        """The last arguments of `is_within`."""
        longest = sys.maxsize if self.max_side is None else int(min(self.max_side, sys.maxsize))
        return self.channels, longest, most_pixels()

    def decoded(
        self,
        contents: Iterable[Bytes],
        heights: Iterable[int],
        widths: Iterable[int],
        rooms: Iterable[memoryview | None],
    ) -> Iterator[np.ndarray]:
        """Decode files in turn, with no Python in between. A flaw raises ValueError, and the next one can follow.

        A height and a width are 0, or else a half, a quarter or an eighth of the photo's.
        """
        colours, exact = repeat("RGB" if self.channels == 3 else "GRAY"), repeat(False)
        return map(decode_jpeg, contents, colours, exact, exact, heights, widths, repeat(1), rooms)


def xmp_turns(data: Bytes, start: int, end: int) -> bool:
    return _XMP_TURN.search(data, start, end) is not None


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
        if (pixels := _decode_plain(data, Plain(channels, max_side), room, shrink)) is not None:
            return pixels
    except FAULTS:
        pass  # load_image forgives more, and words the errors
    if shrink and (size := jpeg_size(path, content)) and (factor := shrink(*size)) > 1:
        max_side = max(size) // factor
    return np.atleast_3d(np.array(decode_image(path, content, channels, max_side, **options)))


def load_unturned(path: StrPath, room: Room | None, shrink: Shrink | None) -> np.ndarray | None:
    """The RGB pixels of a plain JPEG as they are stored, whatever its EXIF says, or None for any other file."""
    with suppress(*FAULTS):
        return _decode_plain(_read(path), Plain(upright=False), room, shrink)
    return None


def jpeg_size(path: StrPath, content: bytes | None = None) -> tuple[int, int] | None:
    """The height and width, as stored, of a JPEG in colour or grey. None for any other file."""
    with suppress(*FAULTS):
        data = _read(path) if content is None else content
        if data.startswith(b"\xff\xd8"):
            height, width, colours, _ = decode_jpeg_header(data, strict=False)
            return (height, width) if colours in ("YCbCr", "RGB", "Gray") else None
    return None


def _decode_plain(data: bytes, plain: Plain, room: Room | None, shrink: Shrink | None) -> np.ndarray | None:
    height, width, components, *xmp = frame_of(data, plain.upright)
    if not is_within(height, width, components, *plain.limits()) or xmp_turns(data, *xmp):
        return None
    factor = shrink(height, width) if shrink else 1
    height, width = height // factor, width // factor
    buffer = room(height * width * plain.channels) if room else None
    return next(plain.decoded([data], [height * (factor > 1)], [width * (factor > 1)], [buffer]))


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
