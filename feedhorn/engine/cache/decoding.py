"""Decoding the files of one tile.

Each decoding empties the processor's caches, so Python that runs between two of them is several times slower than
usual, and holds the GIL meanwhile. Plain JPEGs are therefore all read first, then all inspected, and then all decoded.
"""

import time
from collections import deque
from collections.abc import Iterator
from operator import length_hint

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets.jpeg import FAULTS, LARGE_PHOTO, Reduction
from feedhorn.engine.cache.pixel_file import PAGE
from feedhorn.engine.cache.plain_jpegs import PlainJpegs
from feedhorn.engine.cache.store import scale_of
from feedhorn.engine.cpu.buffers import LARGE, Buffers, address
from feedhorn.engine.cpu.kernels.entries import PLANAR, SCALE, give_rooms
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.loader.bad_samples import Cancelled, Guard
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.sources.files import Files


class Decoder:
    """It keeps alive the pixels that it has decoded, in memory that is used again afterwards."""

    def __init__(
        self, source: Files, rows: Ints | None, reduction: Reduction | None, guard: Guard, buffers: Buffers
    ) -> None:
        self._source, self._rows, self._reduction, self._guard, self._buffers = source, rows, reduction, guard, buffers
        self._found: list[int] = []  # For each image that `add` has decoded: address, height, width, `SCALE`, place.
        self._scale = scale_of(reduction) if source.decode_reduced else 0
        self._left_out = False
        self._holds: list[object] = []
        self._free, self._factor = memoryview(b""), 1
        self._began, self.seconds = time.perf_counter(), 0.0

    def add(self, job: Job, slot: int, place: int) -> int:
        """Decode a slot's file, of any kind, or what stands in for it. Return its bytes, or 0 if it is left out."""
        if (pixels := self._guard.read(job, slot, self._decode)) is None:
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

    def finish(self, job: Job, slots: Ints, entries: Ints, jpegs: PlainJpegs, size: int) -> bool:
        """Decode the tile's plain JPEGs, and complete its entries. Say whether any image was left out.

        `size` is the bytes of all its images.
        """
        if self._guard.stop.is_set():
            raise Cancelled
        if jpegs and (plain := self._source.plain):
            room = self._room(size + PAGE * len(entries))
            places, starts, ends = give_rooms(entries, plain.channels, np.asarray(room), PAGE).tolist()
            contents, heights, widths = jpegs.take(len(places))
            rooms = list(map(room.__getitem__, map(slice, starts, ends)))
            # The slower way forgives more, and words the errors.
            for place in _failures(places, plain.decoded(contents, heights, widths, rooms)):
                entries[place, : SCALE + 1] = 0
                self.add(job, slots.item(place), place)
        self.seconds = time.perf_counter() - self._began
        if self._found:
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
        if size > len(self._free):
            lease, start = self._buffers.take(max(size + 2 * PAGE, LARGE))
            self._holds.append(lease)
            self._free = lease.data[-start % PAGE : -PAGE]
        room, self._free = self._free[:size], self._free[size + -size % PAGE :]
        return room


def _failures(places: list[int], decoded: Iterator[object]) -> list[int]:
    """Run a decoding for each place, and return those where it has met a flaw."""
    failed, left = [], iter(places)
    while length_hint(left):
        try:
            deque(zip(left, decoded, strict=False), 0)
        except FAULTS:
            failed.append(places[-1 - length_hint(left)])
    return failed
