"""Reading and inspecting a job's JPEGs many at a time, by kernels."""

import sys
from collections.abc import Iterator
from itertools import chain, compress, count, repeat
from typing import Any

from feedhorn.datasets.jpeg import LARGE_PHOTO, Plain, Reduction, xmp_turns
from feedhorn.engine.cache.names import names_at
from feedhorn.engine.cache.store import scale_of
from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.kernels.entries import HEIGHT, SCALE, WIDTH
from feedhorn.engine.cpu.kernels.jpeg_frames import frames_of
from feedhorn.engine.cpu.kernels.system_calls import read_jpegs
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.sources.files import Files

# Files are read until they have this many bytes, in a block that leaves room for a large last one.
_READ_BYTES, _READ_ROOM = 16 << 20, 32 << 20


class PlainJpegs:
    """The files that need nothing but decoding. They wait here, in order, from when they are read until `take`."""

    def __init__(self, source: Files, reduction: Reduction | None, buffers: Buffers) -> None:
        self._source, self._reduction, self._buffers = source, reduction, buffers
        # Their contents, and the heights and widths of those that are to be decoded at a reduced scale, or else 0.
        self._waiting: tuple[list[Any], ...] = [], [], []

    def __bool__(self) -> bool:
        return bool(self._waiting[0])

    def sizes(self, rows: Ints, entries: Ints, places: Ints) -> Iterator[int]:
        """For each of these places, the bytes of a plain JPEG, whose entry gets its size and scale, or else 0."""
        if self._source.plain is None or sys.platform != "linux":
            return repeat(0)
        return chain.from_iterable(self._runs(self._source.plain, rows[places], entries, places))

    def take(self, number: int) -> list[list[Any]]:
        """The first three arguments of `Plain.decoded`, for the next ones."""
        taken = [column[:number] for column in self._waiting]
        for column in self._waiting:
            del column[:number]
        return taken

    def _runs(self, plain: Plain, rows: Ints, entries: Ints, places: Ints) -> Iterator[list[int]]:
        prefix, text, starts = names_at(self._source.paths, rows)
        while len(starts):
            memory, _ = self._buffers.take(_READ_ROOM)
            ends = read_jpegs(prefix, text, starts, memory, _READ_BYTES)
            frames = frames_of(memory, ends, plain.upright, *plain.limits())
            own, places, starts, bounds = places[: len(ends)], places[len(ends) :], starts[len(ends) :], ends.tolist()
            entries[own, HEIGHT : WIDTH + 1] = frames[:2].T
            sizes, xmp_starts, xmp_ends = frames[2:].tolist()
            contents = list(map(memory.data.__getitem__, map(slice, [0, *bounds], bounds)))
            for number in compress(count(), xmp_ends):
                if xmp_turns(contents[number], xmp_starts[number], xmp_ends[number]):
                    sizes[number] = entries[own[number], HEIGHT] = entries[own[number], WIDTH] = 0
            heights, widths = [0] * len(sizes), [0] * len(sizes)
            for number in compress(count(), map((LARGE_PHOTO * plain.channels).__lt__, sizes)):
                sizes[number], heights[number], widths[number] = self._large(entries[own[number]])
            found: tuple[list[Any], ...] = contents, heights, widths
            for column, values in zip(self._waiting, found, strict=True):
                column += compress(values, sizes)
            del memory, contents, found
            yield sizes

    def _large(self, entry: Ints) -> tuple[int, int, int]:
        height, width = entry.item(HEIGHT), entry.item(WIDTH)
        factor = self._reduction.factor(height, width) if self._reduction else 1
        entry[HEIGHT], entry[WIDTH] = height, width = height // factor, width // factor
        entry[SCALE] = scale_of(self._reduction) if self._source.decode_reduced else 0
        return height * width * self._source.channels, height * (factor > 1), width * (factor > 1)
