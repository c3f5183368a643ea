"""Decoding the files of one tile.

Each decoding empties the processor's caches, so Python that runs between two of them is several times slower than
usual, and holds the GIL meanwhile. Plain JPEGs are therefore all read first, then all inspected, and then all decoded.
"""

import sys
import time
from collections.abc import Iterator
from itertools import chain, repeat

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets import UnreadableImageError
from feedhorn.datasets.jpeg import FAULTS, LARGE_PHOTO, Plain, Reduction
from feedhorn.engine.cache.names import names_at
from feedhorn.engine.cache.pixel_file import PAGE
from feedhorn.engine.cache.store import PLANAR, SCALE, scale_of
from feedhorn.engine.cpu.buffers import LARGE, Buffers, address
from feedhorn.engine.cpu.kernels.jpeg_frames import frames_of
from feedhorn.engine.cpu.kernels.system_calls import read_jpegs
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.loader.bad_samples import Cancelled, Guard
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.sources.files import Files

# Files are read until they have this many bytes, in a block that leaves room for a large last one.
_READ_BYTES, _READ_ROOM = 16 << 20, 32 << 20

# A file that has been read: the memory that it is in, and its row of `frames_of`.
Read = tuple[memoryview, list[int]]


def files_at(source: Files, rows: Ints, buffers: Buffers) -> Iterator[Read | None]:
    """Those that may be plain JPEGs are read many at a time, with the GIL released once."""
    if source.plain is None or sys.platform != "linux":
        return repeat(None)
    return chain.from_iterable(_runs(source, rows, source.plain.upright, buffers))


def _runs(source: Files, rows: Ints, upright: bool, buffers: Buffers) -> Iterator[Iterator[Read]]:
    prefix, text, starts = names_at(source.paths, rows)
    while len(starts):
        memory, _ = buffers.take(_READ_ROOM)
        ends = read_jpegs(prefix, text, starts, memory, _READ_BYTES)
        yield zip(repeat(memory.data), frames_of(memory, ends, upright).tolist())
        starts = starts[len(ends) :]


class Decoder:
    """It keeps alive the pixels that it has decoded, in memory that is used again afterwards."""

    def __init__(
        self, source: Files, rows: Ints | None, reduction: Reduction | None, guard: Guard, buffers: Buffers
    ) -> None:
        self._source, self._rows, self._reduction, self._guard, self._buffers = source, rows, reduction, guard, buffers
        self._found: list[int] = []  # For each image: its address, height, width, `SCALE` and place.
        self._scale = scale_of(reduction) if source.decode_reduced else 0
        self._left_out = False
        # For each plain JPEG: its content, any reduced size, its room, its slot, and its start in `_found`.
        self._waiting: list[tuple[memoryview, tuple[int, int] | None, memoryview, int, int]] = []
        self._holds: list[object] = []
        self._factor = 1
        # The latest block: its bytes from its first page on, their address, and where its latest room starts and ends.
        self._block, self._address, self._start, self._end = memoryview(b""), 0, 0, 0
        self._began, self.seconds = time.perf_counter(), 0.0

    def add(self, job: Job, slot: int, place: int, read: Read | None) -> int:
        """Decode a slot's file, now or in `finish`. Return its bytes, or 0 if it is left out."""
        if read is None or (plain := self._source.plain) is None:
            return self._add_now(job, slot, place)
        memory, (start, end, height, width, components, xmp_start, xmp_end) = read
        if not plain.accepts(content := memory[start:end], height, width, components, xmp_start, xmp_end):
            return self._add_now(job, slot, place)
        scale, reduced = 0, None
        if height * width > LARGE_PHOTO:
            factor, scale = self._shrink(height, width), self._scale
            height, width = height // factor, width // factor
            reduced = (height, width) if factor > 1 else None
        room = self._room(height * width * plain.channels)
        self._waiting.append((content, reduced, room, slot, len(self._found)))
        self._found += self._address + self._start, height, width, scale, place
        return len(room)

    def _add_now(self, job: Job, slot: int, place: int) -> int:
        """A file of any kind, or what stands in for a bad one."""
        pixels = None
        try:
            if not self._guard.stop.is_set():
                pixels = self._decode(job.indices.item(slot))
        except UnreadableImageError:
            pass  # The guard will meet it again.
        if pixels is None and (pixels := self._guard.read(job, slot, self._decode)) is None:
            self._left_out = True
            return 0
        channels = self._source.channels
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (channels,) or not pixels.flags.c_contiguous:
            raise ValueError(f"A decoder must give contiguous bytes with {channels} channel(s).")
        self._holds.append(pixels)
        height, width, _ = pixels.shape
        large = height * width * self._factor**2 > LARGE_PHOTO
        self._found += address(pixels), height, width, self._scale * large, place
        return pixels.size

    def finish(self, job: Job, entries: Ints) -> bool:
        """Enter each image at its place, and say whether any was left out."""
        if self._guard.stop.is_set():
            raise Cancelled
        failed, plain = [], self._source.plain or Plain()
        for content, reduced, room, slot, start in self._waiting:
            try:
                plain.decode(content, reduced, room)
            except FAULTS:  # The slower way forgives more, and words the errors.
                failed.append(start)
                self._add_now(job, slot, self._found[start + 4])
        for start in reversed(failed):
            del self._found[start : start + 5]
        self._waiting, self.seconds = [], time.perf_counter() - self._began
        found = np.array(self._found, np.int64).reshape(-1, 5)
        entries[found[:, 4], :PLANAR], entries[found[:, 4], SCALE] = found[:, :PLANAR], found[:, 3]
        return self._left_out

    def _decode(self, index: int) -> NDArray[np.uint8]:
        path, self._factor = self._source.paths[index if self._rows is None else self._rows.item(index)], 1
        if self._reduction and self._source.decode_reduced:
            return self._source.decode_reduced(path, self._room, self._shrink)
        return self._source.decode(path, self._room)

    def _shrink(self, height: int, width: int) -> int:
        self._factor = self._reduction.factor(height, width) if self._reduction else 1
        return self._factor

    def _room(self, size: int) -> memoryview:
        """Laid out as in the scratch file, which can then be written straight from here."""
        first = self._end + -self._end % PAGE
        if first + size > len(self._block):
            lease, start = self._buffers.take(max(size + 2 * PAGE, LARGE))
            self._holds.append(lease)
            self._block, self._address, first = lease.data[-start % PAGE : -PAGE], start + -start % PAGE, 0
        self._start, self._end = first, first + size
        return self._block[first : first + size]
