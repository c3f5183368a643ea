"""The pixel cache: decoded files, kept in memory or on disk."""

import ctypes
import mmap
import multiprocessing
import os
import threading
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cache.disk import DiskStore
from feedhorn.engine.cpu.buffers import address, memory_at, memory_file
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.machine import available_memory

# Where an image's bytes are (0 for nowhere), its height and width, and 1 if the plan's cacheable steps have been
# applied, which leaves it planar. Otherwise it is interleaved, as decoded.
Entry = tuple[int, int, int, int]

_BLOCK = 64 << 20


class Store(Protocol):
    """Addresses stay valid for as long as the store is alive."""

    def refresh(self) -> None:
        """Called before each epoch."""

    def find(self, rows: Ints) -> Ints:
        """An `Entry` for each of these files."""

    def room(self, row: int, size: int) -> memoryview | None:
        """Memory to decode this file into, which `put` then need not copy."""

    def put(self, row: int, entry: Entry, size: int) -> int:
        """Keep a copy of `size` bytes if there is room. Return an address that may stand for the original's, or 0."""


class _Budget:
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.counters: dict[Hashable, Ints] = {}

    def allows(self, size: int) -> bool:
        return sum(int(counter[0]) for counter in list(self.counters.values())) + size <= self.limit


class MemoryStore:
    """Fills until the budget is spent, and never evicts: under shuffling, no choice of images beats another."""

    def __init__(self, count: int, budget: _Budget, forks: bool) -> None:
        self._budget = budget
        # Private memory gets huge pages, and fills faster; but what forked workers add to it would be lost.
        size = 8 * (4 * count + 3)
        state = np.frombuffer(mmap.mmap(-1, size), np.int64) if forks else np.zeros(size // 8, np.int64)
        self.used, self._free, self._entries = state[:1], state[1:3], state[3:].reshape(count, 4)
        self._lock = multiprocessing.get_context("fork").Lock() if forks else threading.Lock()
        self._blocks: list[Any] = []
        self._rooms: dict[int, int] = {}
        self._file: int | None = None
        if forks:
            self._file = memory_file(self)
            os.ftruncate(self._file, budget.limit + 1)
            self._add(np.frombuffer(mmap.mmap(self._file, 0), np.uint8))

    def _add(self, block: NDArray[np.uint8]) -> None:
        self._blocks.append(block)
        self._free[:] = address(block), len(block)

    def refresh(self) -> None:
        pass

    def find(self, rows: Ints) -> Ints:
        # The address is written last and read first, so an entry is never seen half made.
        addresses = self._entries[rows, 0]
        entries = self._entries[rows]
        entries[:, 0] = addresses
        return entries

    def _reserve(self, size: int) -> int:
        # A killed worker, or a thread that a fork left behind, may hold the lock for ever.
        if not self._budget.allows(size) or not self._lock.acquire(timeout=0.05):
            return 0
        try:
            if not self._budget.allows(size):
                return 0
            if size > self._free[1]:
                self._add(np.empty(max(size, _BLOCK), np.uint8))
            start, room = self._free.tolist()
            self._free[:] = start + size, room - size
            self.used[0] += size
            return int(start)
        finally:
            self._lock.release()

    def room(self, row: int, size: int) -> memoryview | None:
        # A file that fails to decode stays in `_rooms`, so it is not given room again in every epoch.
        if self._file is not None or row in self._rooms or self._entries[row, 0] or not (start := self._reserve(size)):
            return None
        self._rooms[row] = start
        return memory_at(start, size)

    def put(self, row: int, entry: Entry, size: int) -> int:
        if self._entries[row, 0]:
            return 0
        if (start := entry[0]) == self._rooms.get(row):
            self._rooms.pop(row, None)
        elif not (start := self._reserve(size)):
            return 0
        elif self._file is None:
            ctypes.memmove(start, entry[0], size)
        # Written through the file, shared pages are neither cleared nor mapped one by one first.
        elif os.pwrite(self._file, memory_at(entry[0], size), start - address(self._blocks[0])) < size:
            return 0
        self._entries[row, 1:] = entry[1:]
        self._entries[row, 0] = start
        return start if self._file is None else 0


class PixelCache:
    """A datamodule's stores, one for each split. Those in memory share a quarter of what is available.

    Args:
        folder: Where to keep the pixels on disk; None keeps them in memory.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self._budget: _Budget | None = None
        self._stores: dict[Hashable, tuple[Sequence[str], Hashable, Store]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return PixelCache, (self.folder,)

    def store(self, split: str, paths: Sequence[str], recipe: str, forks: bool, local_ranks: int) -> Store:
        """The split's store for these files as `recipe` reads them. It replaces any earlier one."""
        kept = self._stores.get(split)
        if kept and kept[0] == paths and kept[1] == (recipe, forks):
            return kept[2]
        store: Store
        if self.folder is not None:
            store = DiskStore(self.folder, paths, recipe)
        else:
            self._budget = self._budget or _Budget(available_memory() // 4 // local_ranks)
            store = MemoryStore(len(paths), self._budget, forks)
            self._budget.counters[split] = store.used
        self._stores[split] = paths, (recipe, forks), store
        return store
