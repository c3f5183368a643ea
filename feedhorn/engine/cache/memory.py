"""The cache's first tier. It never evicts: under shuffling, no choice of images beats another."""

import ctypes
import os
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cache.budgets import Budget
from feedhorn.engine.cache.pixel_file import PAGE, PixelFile
from feedhorn.engine.cache.sharing import zeros
from feedhorn.engine.cpu.buffers import address, memory_at, memory_file
from feedhorn.engine.cpu.kernels.table import Ints

_BLOCK = 64 << 20


def leading(sizes: Ints, room: int) -> Ints:
    """As many of the first sizes as fit together."""
    return sizes[: np.searchsorted(sizes.cumsum(), room, "right")]


class Memory:
    """Private blocks, or with `forks` a file in memory, which forked workers share and need not map page by page."""

    def __init__(self, budget: Budget, forks: bool) -> None:
        self.budget, self._used = budget, zeros((1,), forks)
        self.file = PixelFile(os.dup(memory_file(self)), "in memory", direct=False) if forks else None
        self._blocks: list[NDArray[np.uint8]] = []
        self._next = self._end = 0
        budget.add(self)

    @property
    def used(self) -> int:
        return int(self._used[0])

    def reserve(self, sizes: Ints) -> Ints:
        """Positions for the first of these images, as far as they fit. The caller holds the lock."""
        positions = []
        with suppress(MemoryError):
            for size in leading(sizes, self.budget.left).tolist():
                positions.append(PAGE + self.used if self.file else self._allocate(size))
                self._used += size
        return np.array(positions, np.int64)

    def _allocate(self, size: int) -> int:
        if self._next + size > self._end:
            self._blocks.append(np.empty(max(size, min(_BLOCK, self.budget.left)), np.uint8))
            self._next = address(self._blocks[-1])
            self._end = self._next + len(self._blocks[-1])
        self._next += size
        return self._next - size

    def write(self, positions: Ints, addresses: Ints, sizes: Ints) -> int:
        """Copy images to their positions, and return how many are there."""
        done = 0
        with suppress(OSError):
            for position, start, size in zip(positions.tolist(), addresses.tolist(), sizes.tolist(), strict=False):
                if self.file is None:
                    ctypes.memmove(position, start, size)
                elif os.pwrite(self.file.descriptor, memory_at(start, size), position) < size:
                    break
                done += 1
        return done
