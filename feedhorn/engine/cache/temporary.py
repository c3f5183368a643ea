"""The cache that ends with the process: memory first, and then a scratch file."""

import logging
import math
import os
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedhorn.datasets.jpeg import Reduction
from feedhorn.engine.cache.budgets import KEEP_FREE, Budget, free_space
from feedhorn.engine.cache.memory import Memory, leading
from feedhorn.engine.cache.scratch import Scratch
from feedhorn.engine.cache.sharing import zeros
from feedhorn.engine.cache.store import Decoded, Store, scale_of, sizes_of
from feedhorn.engine.cpu.kernels.entries import FILE, PLANAR, POSITION, SCALE
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.machine import memory_share
from feedhorn.engine.sources.files import Files
from feedhorn.text import printable

_MEMORY_FILE, _SCRATCH_FILE = 1, 2
# The disk is judged by about this many of its latest images.
_SAMPLE = 1024
# Bytes a second. Most machines fill fresh memory several times as fast as this.
_USUAL_FILLING = 1e9
# Memory is judged by at least this many bytes, and by about the latest eight times as many.
_TRIAL = 8 << 20

log = logging.getLogger("feedhorn")


def _add(totals: Any, amounts: tuple[float, ...], most: float = math.inf) -> None:
    """Older amounts fade, once the first total has passed `most`."""
    kept = most / totals[0] if totals[0] > most else 1.0
    for place, amount in enumerate(amounts):
        totals[place] = totals[place] * kept + amount


class Pace:
    """What each way to the pixels costs on this machine. Threads may lose an update, which does no harm."""

    def __init__(self, forks: bool) -> None:
        state: Any = zeros((8,), forks, np.float64).data  # A memoryview is quicker than an array, for single numbers.
        self._decoded, self._read, self._filling, self._slow = state[:3], state[3:5], state[5:7], state[7:]

    def decoded(self, count: int, size: int, seconds: float) -> None:
        _add(self._decoded, (count, size, seconds))

    def filled(self, size: int, seconds: float) -> None:
        _add(self._filling, (size, seconds), 8 * _TRIAL)

    def read(self, count: int, seconds: float) -> None:
        _add(self._read, (count, seconds), 2 * _SAMPLE)

    @property
    def mean_size(self) -> float:
        return float(self._decoded[1] / max(self._decoded[0], 1))

    @property
    def knows_memory(self) -> bool:
        return self._filling[0] >= _TRIAL

    @property
    def memory_is_slow(self) -> bool:
        """Some virtual machines take longer to hand out a fresh page than it takes to decode the pixels on it."""
        size, seconds = self._filling
        return self.knows_memory and seconds > size / _USUAL_FILLING

    @property
    def disk_was_slow(self) -> bool:
        return bool(self._slow[0])

    def disk_is_slow(self) -> bool:
        """Whether decoding again is quicker. Each yes lowers the estimate, so that the disk is tried now and then."""
        (reads, reading), (decodes, _, decoding) = self._read.tolist(), self._decoded.tolist()
        if slow := reads >= _SAMPLE and reading * decodes > decoding * reads:
            self._read[1] *= 0.95
            self._slow[0] = 1
        return slow


class _Tile(NamedTuple):
    """What `keep` was given. Its bookkeeping uses lists, which for one tile are quicker than arrays."""

    rows: Ints
    entries: Ints
    sizes: list[int]
    decoder: Decoded | None

    def at(self, places: list[int]) -> tuple[Ints, Ints]:
        if places == list(range(len(places))):
            return self.rows[: len(places)], self.entries[: len(places)].copy()
        return self.rows[places], self.entries[places]


class TemporaryStore(Store):
    def __init__(
        self, source: Files, forks: bool, memory: Budget, scratch: tuple[Path, Budget] | None, local_ranks: int
    ) -> None:
        super().__init__(source, forks)
        self.memory, self.scratch, self._pace = Memory(memory, forks), None, Pace(forks)
        self._local_ranks, self._count, self._scale = local_ranks, 0, 0
        if self.memory.file:
            self.files.add(_MEMORY_FILE, self.memory.file, direct=False, on_disk=False)
        try:
            if scratch:
                self.scratch = Scratch(*scratch, forks)
                self.files.add(_SCRATCH_FILE, self.scratch.file)
                self.files.timed = self._pace.read
        except OSError as error:
            log.warning("The pixel cache has no scratch file, and stays in memory: %s.", printable(error))

    @property
    def _writable(self) -> bool:
        """A fork that was not planned for would hand out the same parts of the scratch file as its parent."""
        return self.forks or os.getpid() == self._owner

    @property
    def is_short_of_memory(self) -> bool:
        """Whether it has been through an epoch, and has no room for more."""
        return self.served >= self._count and self.memory.budget.left < 2 * self._pace.mean_size

    def begin(self, reduction: Reduction | None, count: int) -> bool:
        self._count = count
        if self.scratch and self.scratch.used and self._writable:
            self.scratch.wait()
            # The system's cache costs processor time, which only a slow disk repays.
            if self._pace.disk_was_slow:
                fits = self.scratch.used <= memory_share(self._local_ranks) // 2
                self.files.add(_SCRATCH_FILE, self.scratch.file, direct=not fits)
            if free_space(self.scratch.folder) < KEEP_FREE // 2:
                return False  # Something else has filled the disk, and needs the room more.
        if self._scale != scale_of(reduction):
            self._scale, scales = scale_of(reduction), self._table[: len(self.source.paths), SCALE]
            self._dead += np.count_nonzero((scales != 0) & (scales != self._scale))
        return self._writable and 2 * int(self._dead[0]) <= count

    def find(self, rows: Ints, reduction: Reduction | None) -> Ints:
        self._served += len(rows)
        entries = super().find(rows, reduction)
        if self.source.store is None and self._pace.disk_is_slow():
            entries[entries[:, FILE] == _SCRATCH_FILE, POSITION] = 0
        return entries

    def keep(self, rows: Ints, entries: Ints, reduction: Reduction | None, decoder: Decoded | None) -> None:
        sizes = sizes_of(entries, self.source.channels).tolist()
        if decoder is not None:
            self._pace.decoded(len(rows), sum(sizes), decoder.seconds)
        if not self._writable:
            return
        positions, files = super().find(rows, reduction).T[: FILE + 1 : FILE].tolist()
        # A sampler may give a file twice.
        listed = len(self._table)
        places = {row: place for place, row in enumerate(rows.tolist()) if row < listed}.values()
        new = [place for place in places if not positions[place]]
        passed_over = [place for place in places if positions[place] and files[place] == _SCRATCH_FILE]
        tile = _Tile(rows, entries, sizes, decoder)
        if not self._pace.knows_memory:
            trial = len(leading([sizes[place] for place in new], _TRIAL)) + 1
            new = self._to_memory(tile, new[:trial]) + new[trial:]
        # Slow memory would hold up the decoders. It is filled when the images are read again, if they are.
        if self._pace.memory_is_slow:
            new = self._to_scratch(tile, new)
        if new:
            self._to_scratch(tile, self._to_memory(tile, new))
        if passed_over:
            self._to_memory(tile, passed_over)

    def wants_moved(self) -> int:
        # A set that needs the disk anyway gains too little from slow memory to wait for it.
        size, budget = self._pace.mean_size, self.memory.budget
        worthwhile = not self._pace.memory_is_slow or size * self._count <= budget.limit
        return _SCRATCH_FILE if self._writable and worthwhile and budget.left > 4 * size else -1

    def _reserve(self, tier: Memory | Scratch, tile: _Tile, chosen: list[int]) -> tuple[list[int], list[int]]:
        """Positions for as many of the chosen images as the tier has room for, and their sizes."""
        sizes = [tile.sizes[place] for place in chosen]
        with self._lock.held() as held:
            positions = tier.reserve(sizes) if held else []
        return positions, sizes[: len(positions)]

    def _to_memory(self, tile: _Tile, chosen: list[int]) -> list[int]:
        """Return the images that it has not taken."""
        positions, sizes = self._reserve(self.memory, tile, chosen) if chosen else ([], [])
        if not positions:
            return chosen
        rows, placed = tile.at(chosen[: len(positions)])
        began = time.thread_time()
        done = self.memory.write(positions, placed[:, POSITION].tolist(), sizes)
        self._pace.filled(sum(sizes), time.thread_time() - began)
        placed[:, POSITION], placed[:, FILE] = positions, _MEMORY_FILE if self.forks else 0
        self._publish(rows[:done], placed[:done])
        return chosen[done:]

    def _to_scratch(self, tile: _Tile, chosen: list[int]) -> list[int]:
        """Return the images that it has not taken."""
        if self.scratch is None or not chosen:
            return chosen
        if self.scratch.busy:
            if self.source.store is None:
                return chosen  # A later epoch will add them.
            self.scratch.wait()  # Fetching them again would cost more.
        offsets, sizes = self._reserve(self.scratch, tile, chosen)
        if offsets:
            rows, placed = tile.at(chosen[: len(offsets)])
            addresses = placed[:, POSITION].tolist()
            placed[:, POSITION], placed[:, FILE] = offsets, _SCRATCH_FILE
            # Later steps change prepared pixels in place.
            holds = None if np.count_nonzero(placed[:, PLANAR]) else tile.decoder
            self.scratch.write(offsets, addresses, sizes, holds, partial(self._publish, rows, placed))
        return chosen[len(offsets) :]
