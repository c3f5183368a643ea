"""The one way from a source to a job's image tables, with the plan's cacheable steps applied."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from feedhorn.datasets.jpeg import Reduction
from feedhorn.engine.cache.decoding import Decoder
from feedhorn.engine.cache.pixel_cache import PixelCache
from feedhorn.engine.cache.plain_jpegs import PlainJpegs
from feedhorn.engine.cache.reduction import reduction_for
from feedhorn.engine.cache.store import Store, sizes_of
from feedhorn.engine.cpu.buffers import Buffers
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.bounds import readable_table
from feedhorn.engine.cpu.kernels.entries import COLUMNS, FILE, PLANAR, POSITION, SCALE
from feedhorn.engine.cpu.kernels.table import ADDRESS, Ints
from feedhorn.engine.loader.bad_samples import Guard
from feedhorn.engine.loader.threads import Threads
from feedhorn.engine.loader.work_units import Job
from feedhorn.engine.pipeline.fusion_plan import Plan
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.sources.arrays import Arrays
from feedhorn.engine.sources.files import Files

# A tile ends at this many bytes, so that a batch of very large photos is never in memory at once.
_TILE_BYTES = 112 << 20
# Those that are decoded or read for it take memory of their own, which is worth it only to share Python's cost for a
# tile among many images. So they end it at the first figure, or at the second for each image if that is more.
_LOOSE_BYTES, _LOOSE_EACH = 24 << 20, 7 << 17
# It ends at this many that become objects for the user's code.
_COPIED_BYTES = 8 << 20
# An image that the cacheable steps would enlarge is cached without them. A few such are quickly prepared.
_MOSTLY = 7 / 8
_WHOLE = slice(None)


class Tiles(Protocol):
    def __call__(self, job: Job, part: slice = _WHOLE) -> Iterator[Images]:
        """Yield the images of some consecutive slots, in order. Threads may take different parts of a job at once."""

    def expect(self, job: Job) -> object:
        """Start to fetch the job's uncached files from their store. They are dropped with the result."""
        return None

    def at_hand(self, job: Job, at_once: int, threads: Threads) -> Images | None:
        """All of a long job's images, if all are cached and ready. They are used `at_once` at a time."""
        return None

    def checking(self, job: Job) -> Callable[[], None] | None:
        """Slow work, if there is any, that a long job would otherwise have to wait for."""
        return None


def tiles_for(
    source: Arrays | Files,
    rows: Ints | None,
    plan: Plan,
    buffers: Buffers,
    guard: Guard,
    cache: PixelCache | None,
    name: Hashable,
    *,
    forks: bool = False,
    local_ranks: int = 1,
) -> Tiles:
    """Get ready for an epoch.

    Args:
        rows: The source's row for each of a job's indices. None where the indices are rows.
        name: Tells this source from the others that are read through `cache`.
        forks: Whether forked workers will read, so that what they add to the cache must be shared.
    """
    if isinstance(source, Arrays):
        return _ArrayTiles(source, rows, plan.cached, buffers)
    store, reduction = None, reduction_for(plan) if source.decode_reduced else None
    if cache:
        count = max(len(source), guard.size) if rows is None else len(rows)
        store = cache.store(name, source, recipe_of(source, plan), reduction, count, forks, local_ranks)
    return _FileTiles(source, rows, plan.cached, buffers, store, guard, reduction, plan.per_sample)


def recipe_of(source: Files, plan: Plan) -> str:
    return f"{source.recipe}, then {plan.cached}"


def prepare(images: Images, ops: Sequence[Op]) -> None:
    for op in ops:
        op.apply(images)


@dataclass
class _ArrayTiles(Tiles):
    source: Arrays
    rows: Ints | None
    ops: Sequence[Op]
    buffers: Buffers

    def __call__(self, job: Job, part: slice = _WHOLE) -> Iterator[Images]:
        pixels, indices = self.source.pixels, job.indices[part]
        images = Images.of_rows(pixels, indices if self.rows is None else self.rows[indices], self.buffers)
        if part.start:
            images.slots[:] += part.start
        job.cost += len(images) * pixels[0].size
        prepare(images, self.ops)
        yield images


@dataclass
class _FileTiles(Tiles):
    source: Files
    rows: Ints | None
    ops: Sequence[Op]
    buffers: Buffers
    store: Store | None
    guard: Guard
    reduction: Reduction | None
    copied: bool  # Whether each image becomes an object for the user's code, which makes it loose again.

    def _rows_of(self, indices: Ints) -> Ints:
        return indices.astype(np.int64) if self.rows is None else self.rows[indices]

    def _find(self, indices: Ints) -> tuple[Ints, Ints]:
        rows = self._rows_of(indices)
        if self.store is None:
            return rows, np.zeros((len(rows), COLUMNS), np.int64)
        return rows, self.store.find(rows, self.reduction)

    def expect(self, job: Job) -> object:
        return None if self.source.store is None else self._expect(*self._find(job.indices))

    def _expect(self, rows: Ints, entries: Ints) -> object:
        if self.source.store is None:
            return None
        return self.source.store.expect(self.source.paths_at(rows[entries[:, POSITION] == 0]))

    def checking(self, job: Job) -> Callable[[], None] | None:
        rows = self._rows_of(job.indices)
        if self.store is None or not len(due := self.store.due(rows)):
            return None
        return partial(self.store.check, due)

    def at_hand(self, job: Job, at_once: int, threads: Threads) -> Images | None:
        rows = self._rows_of(job.indices)
        if self.store is None or not self.store.holds(rows):
            return None
        if len(due := self.store.due(rows)):
            check = self.store.check
            threads.share(lambda part: check(due[part]), len(due), threads.number)
        entries = self.store.find(rows, self.reduction)
        sizes = sizes_of(entries, self.source.channels)
        unread = int(sizes @ (entries[:, FILE] > 0))
        if not entries[:, POSITION].all() or unread * at_once > _TILE_BYTES * len(rows):
            return None
        moving = (entries[:, FILE] == self.store.wants_moved()).any()
        if moving or (self.ops and entries[:, PLANAR].mean() < _MOSTLY):
            return None
        return self._tile(job, rows, entries, np.arange(len(rows)), None, int(sizes.sum()))

    def __call__(self, job: Job, part: slice = _WHOLE) -> Iterator[Images]:
        slots, asked = np.arange(*part.indices(len(job.indices))), job.indices[part].copy()
        rows, entries = self._find(asked)
        _ticket = self._expect(rows, entries)
        new, limit = entries[:, POSITION] == 0, _COPIED_BYTES if self.copied else _TILE_BYTES
        places, sizes = new.nonzero()[0], sizes_of(entries, self.source.channels).tolist()
        if not len(places) and sum(sizes) <= limit:
            yield self._tile(job, rows, entries, slots, None, sum(sizes))
            return
        entries[places, : SCALE + 1] = 0
        jpegs = PlainJpegs(self.source, self.reduction, self.buffers)
        plain_sizes = jpegs.sizes(rows, entries, places)
        waiting = zip(new.tolist(), sizes, entries[:, FILE].tolist(), strict=True)
        end = 0
        while (first := end) < len(slots):
            decoder, total, loose = Decoder(self.source, self.rows, self.reduction, self.guard, self.buffers), 0, 0
            for missing, size, unread in waiting:
                if missing:
                    size = next(plain_sizes) or decoder.add(job, slots.item(end), end - first)
                total, end = total + size, end + 1
                loose += size if missing or unread else 0
                if total > limit or _LOOSE_BYTES < loose > _LOOSE_EACH * (end - first):
                    break
            if not decoder.finish(job, slots[first:end], entries[first:end], jpegs, total):
                chosen: slice | Ints = slice(first, end)
            elif not len(chosen := first + np.flatnonzero(entries[first:end, POSITION])):
                continue
            images = self._tile(job, rows[chosen], entries[chosen], slots[chosen], decoder, total)
            if self.store and len(places):
                # A replacement has no stamp from before it was read. It is cached in its own turn.
                fresh = new[chosen] & (job.indices[slots[chosen]] == asked[chosen]) if job.bad else new[chosen]
                if count := np.count_nonzero(fresh):
                    which = _WHOLE if count == len(fresh) else fresh
                    kept = self._smaller(images, fresh, entries[chosen][which])
                    self.store.keep(rows[chosen][which], kept, self.reduction, decoder)
            del decoder
            yield images
            del images

    def _tile(self, job: Job, rows: Ints, entries: Ints, slots: Ints, decoded: object, size: int) -> Images:
        channels, store = self.source.channels, self.store
        job.cost += size
        images = Images.of_entries(entries, slots, channels, (store, decoded), self.buffers)
        if store is not None and np.count_nonzero(entries[:, FILE]):
            images.unread = store.files
            if np.count_nonzero(moving := entries[:, FILE] == store.wants_moved()):
                read = entries[moving]
                read[:, POSITION], read[:, FILE] = readable_table(images)[moving, ADDRESS], 0
                store.keep(rows[moving], read, self.reduction, None)
        if self.ops:
            images.change(entries[:, PLANAR] == 0, prepare, self.ops)
        return images

    def _smaller(self, images: Images, fresh: NDArray[np.bool_], decoded: Ints) -> Ints:
        """The entries of new images, as decoded or after the cacheable steps, whichever is smaller."""
        if not self.ops:
            return decoded
        images.change(fresh, Images.own)
        prepared = decoded.copy()
        prepared[:, :PLANAR], prepared[:, PLANAR] = readable_table(images)[fresh, :PLANAR], 1
        return np.where((sizes_of(prepared, 1) <= sizes_of(decoded, 1))[:, None], prepared, decoded)
