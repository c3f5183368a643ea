"""Getting a job's images into tables, with the plan's cacheable steps applied."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from feedhorn.engine.cache.memory import Store
from feedhorn.engine.cpu.buffers import Buffers, address
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.table import ADDRESS, SIZE, SLOT, Ints
from feedhorn.engine.loader.bad_samples import Guard
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.sources.arrays import Arrays
from feedhorn.engine.sources.files import Files

# A tile ends at this many bytes, so that a batch of very large photos is never in memory at once.
_TILE_BYTES = 64 << 20
# Decoded pixels that no cache has taken are dropped sooner, while the allocator and the processor still have them warm.
_LOOSE_BYTES = 8 << 20


def _prepare(images: Images, ops: Sequence[Op]) -> None:
    for op in ops:
        op.apply(images)


@dataclass
class ArrayTiles:
    source: Arrays
    rows: Ints
    ops: Sequence[Op]
    buffers: Buffers

    def __call__(self, job: Job) -> Iterator[Images]:
        pixels = self.source.pixels
        images = Images.of_rows(pixels, self.rows[job.indices], self.buffers)
        job.cost += len(images) * pixels[0].size
        _prepare(images, self.ops)
        yield images


@dataclass
class FileTiles:
    """Yields tiles in the order of their slots."""

    source: Files
    rows: Ints
    ops: Sequence[Op]
    buffers: Buffers
    store: Store | None
    guard: Guard
    copied: bool  # Whether each image becomes an object for the user's code, which makes it loose again.

    def __call__(self, job: Job) -> Iterator[Images]:
        count, channels = len(job.indices), self.source.channels
        entries = self.store.find(self.rows[job.indices]) if self.store else np.zeros((count, 4), np.int64)
        limit = _LOOSE_BYTES if self.copied else _TILE_BYTES
        if entries[:, 0].all() and entries[:, 1] @ entries[:, 2] * channels <= limit:
            yield self._tile(job, entries, np.arange(count), {})
            return
        slots: list[int] = []
        loose: dict[int, np.ndarray] = {}
        total = held = 0
        for slot, (start, height, width, _) in enumerate(entries.tolist()):
            if not start and (pixels := self.guard.read(job, slot, self._decode)) is not None:
                start, (height, width, _) = address(pixels), pixels.shape
                entry, row = (start, height, width, 0), int(self.rows[job.indices[slot]])
                if not (self.store and not self.ops and (start := self.store.put(row, entry, pixels.size))):
                    start, loose[slot], held = entry[0], pixels, held + pixels.size
                entries[slot] = start, height, width, 0
            if start:
                slots.append(slot)
                total += height * width * channels
            if slots and (total > limit or held > _LOOSE_BYTES or slot == count - 1):
                yield self._tile(job, entries[slots], np.array(slots), loose)
                slots, loose, total, held = [], {}, 0, 0

    def _decode(self, index: int) -> np.ndarray:
        row = int(self.rows[index])
        room = partial(self.store.room, row) if self.store and not self.ops else None
        return self.source.decode(self.source.paths[row], room)

    def _tile(self, job: Job, entries: Ints, slots: Ints, loose: dict[int, np.ndarray]) -> Images:
        channels, prepared = self.source.channels, entries[:, 3] == 1
        job.cost += int(entries[:, 1] @ entries[:, 2]) * channels
        images = Images.of_entries(entries, slots, channels, (self.store, loose), self.buffers)
        if self.ops:
            images.change(~prepared, _prepare, self.ops)
            if self.store and loose:
                self._keep(self.store, job, images, loose)
        return images

    def _keep(self, store: Store, job: Job, images: Images, loose: dict[int, np.ndarray]) -> None:
        """Cache each new image as decoded or as prepared, whichever is smaller."""
        images.change(np.isin(images.slots, list(loose)), Images.own)
        for values in images.table.tolist():
            if (pixels := loose.get(values[SLOT])) is not None:
                row, (height, width) = int(self.rows[job.indices[values[SLOT]]]), values[SIZE]
                if (size := height * width * images.channels) <= pixels.size:
                    store.put(row, (values[ADDRESS], height, width, 1), size)
                else:
                    store.put(row, (address(pixels), len(pixels), pixels.shape[1], 0), pixels.size)
