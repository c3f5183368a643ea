"""Decoding the files of one tile.

Each decoding empties the processor's caches, so Python that runs between two of them is several times slower than
usual, and holds the GIL meanwhile. Plain JPEGs are therefore all read first, then all inspected, and then all decoded.
"""

import sys
import time
from array import array
from collections.abc import Iterator
from itertools import chain, repeat

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets import UnreadableImageError
from feedhorn.datasets.jpeg import FAULTS, LARGE_PHOTO, Plain, Reduction
from feedhorn.engine.cache.pixel_file import PAGE
from feedhorn.engine.cache.store import PLANAR, SCALE, scale_of
from feedhorn.engine.cpu.buffers import LARGE, Buffers, address
from feedhorn.engine.cpu.kernels.jpeg_frames import frames_of
from feedhorn.engine.cpu.kernels.system_calls import names_of, read_files
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.loader.bad_samples import Cancelled, Guard
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.sources.files import Files

# Files are read until they have this many bytes, in a block that leaves room for a large last one.
_READ_BYTES, _READ_ROOM = 16 << 20, 32 << 20
_SUFFIXES = ".jpg", ".JPEG", ".jpeg", ".JPG"

# A file's path and, if it has been read: the memory that it is in, and its row of `frames_of`.
File = tuple[str, tuple[memoryview, list[int]] | None]


def files_at(source: Files, rows: Ints, buffers: Buffers) -> Iterator[File]:
    """Those that may be plain JPEGs are read many at a time, with the GIL released once."""
    paths = source.paths_at(rows)
    if source.plain is None or sys.platform != "linux":
        return zip(paths, repeat(None))
    jpegs = [path for path in paths if path.endswith(_SUFFIXES) and "\0" not in path]
    contents = chain.from_iterable(_contents(jpegs, source.plain.upright, buffers))
    if len(jpegs) == len(paths):
        return zip(paths, contents, strict=True)
    read = set(jpegs)
    return ((path, next(contents) if path in read else None) for path in paths)


def _contents(paths: list[str], upright: bool, buffers: Buffers) -> Iterator[Iterator[tuple[memoryview, list[int]]]]:
    while paths:
        memory, _ = buffers.take(_READ_ROOM)
        ends = read_files(names_of(paths), len(paths), memory, _READ_BYTES)
        yield zip(repeat(memory.data), frames_of(memory, ends, upright).tolist())
        paths = paths[len(ends) :]


class Decoder:
    """It keeps alive the pixels that it has decoded, in memory that is used again afterwards."""

    def __init__(
        self, source: Files, rows: Ints | None, reduction: Reduction | None, guard: Guard, buffers: Buffers
    ) -> None:
        self._source, self._rows, self._reduction, self._guard, self._buffers = source, rows, reduction, guard, buffers
        self._found = array("q")  # For each image: its address, height, width, `SCALE` and place.
        self._scale = scale_of(reduction) if source.decode_reduced else 0
        self._left_out = False
        self._waiting: list[tuple[memoryview, tuple[int, int] | None, memoryview, int, int, str]] = []
        self._holds: list[object] = []
        self._free, self._factor = memoryview(b""), 1
        self._last = self._next = 0  # The addresses of the latest room that was given out, and of `_free`.
        self._began, self.seconds = time.perf_counter(), 0.0

    def add(self, job: Job, slot: int, place: int, file: File) -> int:
        """Decode a slot's file, now or in `finish`. Return its bytes, or 0 if it is left out."""
        (path, read), plain = file, self._source.plain
        if read is None or plain is None:
            return self._add_now(job, slot, place, path)
        memory, (start, end, height, width, components, xmp_start, xmp_end) = read
        if not plain.accepts(content := memory[start:end], height, width, components, xmp_start, xmp_end):
            return self._add_now(job, slot, place, path)
        scale, reduced = 0, None
        if height * width > LARGE_PHOTO:
            factor, scale = self._shrink(height, width), self._scale
            height, width = height // factor, width // factor
            reduced = (height, width) if factor > 1 else None
        room = self._room(height * width * plain.channels)
        self._waiting.append((content, reduced, room, slot, len(self._found), path))
        self._found.extend((self._last, height, width, scale, place))
        return len(room)

    def _add_now(self, job: Job, slot: int, place: int, path: str) -> int:
        """A file of any kind, or what stands in for a bad one."""
        pixels = None
        try:
            if not self._guard.stop.is_set():
                pixels = self._decode(path)
        except UnreadableImageError:
            pass  # The guard will meet it again.
        if pixels is None and (pixels := self._guard.read(job, slot, self._decode_index)) is None:
            self._left_out = True
            return 0
        channels = self._source.channels
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (channels,) or not pixels.flags.c_contiguous:
            raise ValueError(f"A decoder must give contiguous bytes with {channels} channel(s).")
        self._holds.append(pixels)
        height, width, _ = pixels.shape
        large = height * width * self._factor**2 > LARGE_PHOTO
        self._found.extend((address(pixels), height, width, self._scale * large, place))
        return pixels.size

    def finish(self, job: Job, entries: Ints) -> bool:
        """Enter each image at its place, and say whether any was left out."""
        if self._guard.stop.is_set():
            raise Cancelled
        failed, plain = [], self._source.plain or Plain()
        for content, reduced, room, slot, start, path in self._waiting:
            try:
                plain.decode(content, reduced, room)
            except FAULTS:  # The slower way forgives more, and words the errors.
                failed.append(start)
                self._add_now(job, slot, self._found[start + 4], path)
        for start in reversed(failed):
            del self._found[start : start + 5]
        self._waiting, self.seconds = [], time.perf_counter() - self._began
        found = np.frombuffer(self._found, np.int64).reshape(-1, 5)
        entries[found[:, 4], :PLANAR], entries[found[:, 4], SCALE] = found[:, :PLANAR], found[:, 3]
        return self._left_out

    def _decode_index(self, index: int) -> NDArray[np.uint8]:
        return self._decode(self._source.paths[index if self._rows is None else int(self._rows[index])])

    def _decode(self, path: str) -> NDArray[np.uint8]:
        self._factor = 1
        if self._reduction and self._source.decode_reduced:
            return self._source.decode_reduced(path, self._room, self._shrink)
        return self._source.decode(path, self._room)

    def _shrink(self, height: int, width: int) -> int:
        self._factor = self._reduction.factor(height, width) if self._reduction else 1
        return self._factor

    def _room(self, size: int) -> memoryview:
        """Laid out as in the scratch file, which can then be written straight from here."""
        if size > len(self._free):
            lease, start = self._buffers.take(max(size + PAGE, LARGE))
            self._holds.append(lease)
            self._free, self._next = lease.data[-start % PAGE :], start + -start % PAGE
        room, self._free = self._free[:size], self._free[size + -size % PAGE :]
        self._last, self._next = self._next, self._next + size + -size % PAGE
        return room
