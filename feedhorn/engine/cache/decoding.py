"""Decoding the files of one tile.

Each decoding empties the processor's caches, so Python that runs between two of them is several times slower than
usual, and holds the GIL meanwhile. Plain JPEGs are therefore all read first, then all inspected, and then all decoded.
"""

import sys
import time
from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets import UnreadableImageError
from feedhorn.datasets.jpeg import FAULTS, Reduction, plain_decoder
from feedhorn.engine.cache.pixel_file import PAGE
from feedhorn.engine.cache.store import PLANAR, SCALE, scale_of
from feedhorn.engine.cpu.buffers import LARGE, Buffers, address
from feedhorn.engine.cpu.kernels.system_calls import names_of, read_files
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.loader.bad_samples import Cancelled, Guard
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.sources.files import Files

# Files are read until they have this many bytes, in a block that leaves room for a large last one.
_READ_BYTES, _READ_ROOM = 8 << 20, 32 << 20

# A file's path and, if it has been read, its bytes.
File = tuple[str, memoryview | None]


def files_at(source: Files, rows: Ints, buffers: Buffers) -> Iterator[File]:
    """Those that may be plain JPEGs are read many at a time, with the GIL released once."""
    paths = source.paths_at(rows)
    can_read = source.plain_size is not None and sys.platform == "linux"
    jpegs = [can_read and path[-4:].lower() in (".jpg", "jpeg") and "\0" not in path for path in paths]
    contents = _contents([path for path, jpeg in zip(paths, jpegs, strict=True) if jpeg], buffers)
    return ((path, next(contents) if jpeg else None) for path, jpeg in zip(paths, jpegs, strict=True))


def _contents(paths: list[str], buffers: Buffers) -> Iterator[memoryview]:
    while paths:
        memory, _ = buffers.take(_READ_ROOM)
        ends, data = read_files(names_of(paths), len(paths), memory, _READ_BYTES).tolist(), memory.data
        yield from [data[start:end] for start, end in pairwise([0, *ends])]
        paths = paths[len(ends) :]


class Decoder:
    """It keeps alive the pixels that it has decoded, in memory that is used again afterwards."""

    def __init__(
        self, source: Files, rows: Ints | None, reduction: Reduction | None, guard: Guard, buffers: Buffers
    ) -> None:
        self._source, self._rows, self._reduction, self._guard, self._buffers = source, rows, reduction, guard, buffers
        # For each image's place: its address, height and width, and the factor by which it has been shrunk.
        self._found: dict[int, tuple[int, int, int, int]] = {}
        self._waiting: list[tuple[Callable[[], object], int, int, str]] = []
        self._holds: list[object] = []
        self._free, self._factor = memoryview(b""), 1
        self._last = self._next = 0  # The addresses of the latest room that was given out, and of `_free`.
        self._began, self.seconds = time.perf_counter(), 0.0

    def add(self, job: Job, slot: int, place: int, file: File) -> int:
        """Decode a slot's file, now or in `finish`. Return its bytes, or 0 if it is left out."""
        path, content = file
        try:
            size = self._source.plain_size(content) if content and self._source.plain_size else None
        except FAULTS:
            size = None
        if content is None or size is None:
            return self._add_now(job, slot, place, path)
        factor = self._shrink(*size) if self._reduction else 1
        height, width, channels = size[0] // factor, size[1] // factor, self._source.channels
        room = self._room(height * width * channels)
        self._found[place] = self._last, height, width, factor
        self._waiting.append((plain_decoder(content, height, width, channels, factor, room), slot, place, path))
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
            return 0
        channels = self._source.channels
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (channels,) or not pixels.flags.c_contiguous:
            raise ValueError(f"A decoder must give contiguous bytes with {channels} channel(s).")
        self._holds.append(pixels)
        self._found[place] = address(pixels), len(pixels), pixels.shape[1], self._factor
        return pixels.size

    def finish(self, job: Job, entries: Ints) -> None:
        """Enter each image at its place."""
        waiting, self._waiting = self._waiting, []
        if self._guard.stop.is_set():
            raise Cancelled
        for decode, slot, place, path in waiting:
            try:
                decode()
            except FAULTS:  # The slower way forgives more, and words the errors.
                del self._found[place]
                self._add_now(job, slot, place, path)
        self.seconds = time.perf_counter() - self._began
        places, found = list(self._found), np.array(list(self._found.values()), np.int64).reshape(-1, 4)
        entries[places, :PLANAR] = found[:, :PLANAR]
        if self._source.decode_reduced is not None:
            _, heights, widths, factors = found.T
            large = Reduction.concerns(heights * factors, widths * factors)
            entries[places, SCALE] = large * scale_of(self._reduction)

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
