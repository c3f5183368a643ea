"""Decoding the files of one tile.

Each decoding empties the processor's caches, so Python that runs between two of them is several times slower than
usual, and holds the GIL meanwhile. Whatever can wait is therefore done for the whole tile at the end.
"""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets import UnreadableImageError
from feedhorn.datasets.jpeg import Reduction
from feedhorn.engine.cache.pixel_file import PAGE
from feedhorn.engine.cache.store import PLANAR, SCALE, scale_of
from feedhorn.engine.cpu.buffers import Buffers, address
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.loader.bad_samples import Guard
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.sources.files import Files

# Only the part of a block that is written takes memory.
_BLOCK = 64 << 20


class Decoder:
    """It keeps alive the pixels that it has decoded, in memory that is used again afterwards."""

    def __init__(
        self, source: Files, rows: Ints | None, reduction: Reduction | None, guard: Guard, buffers: Buffers
    ) -> None:
        self._source, self._rows, self._reduction, self._guard, self._buffers = source, rows, reduction, guard, buffers
        self._decoded: list[tuple[int, NDArray[np.uint8], int]] = []
        self._leases: list[object] = []
        self._free, self._factor = memoryview(b""), 1
        self._began, self.seconds = time.perf_counter(), 0.0

    def add(self, job: Job, slot: int, place: int, path: str) -> int:
        """Decode a slot's file, or what stands in for a bad one. Return its bytes, or 0 if it is left out."""
        pixels = None
        try:
            if not self._guard.stop.is_set():
                pixels = self._decode(path)
        except UnreadableImageError:
            pass  # The guard will meet it again.
        if pixels is None and (pixels := self._guard.read(job, slot, self._decode_index)) is None:
            return 0
        self._decoded.append((place, pixels, self._factor))
        return pixels.size

    def finish(self, entries: Ints) -> None:
        """Enter each image at its place."""
        self.seconds = time.perf_counter() - self._began
        channels, reducible = self._source.channels, self._source.decode_reduced is not None
        found: list[Any] = []
        for place, pixels, factor in self._decoded:
            if pixels.dtype != np.uint8 or pixels.shape[2:] != (channels,) or not pixels.flags.c_contiguous:
                raise ValueError(f"A decoder must give contiguous bytes with {channels} channel(s).")
            height, width, _ = pixels.shape
            large = reducible and Reduction.concerns(height * factor, width * factor)
            found.append((address(pixels), height, width, large, place))
        *shapes, large_ones, places = np.array(found, np.int64).reshape(-1, 5).T
        entries[places, :PLANAR] = np.transpose(shapes)
        entries[places, SCALE] = large_ones * scale_of(self._reduction)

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
            lease, start = self._buffers.take(max(size + PAGE, _BLOCK))
            self._leases.append(lease)
            self._free = lease.data[-start % PAGE :]
        room, self._free = self._free[:size], self._free[size + -size % PAGE :]
        return room
