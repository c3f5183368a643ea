"""The cache's first tier. It never evicts: under shuffling, no choice of images beats another."""

import os
from bisect import bisect
from contextlib import suppress
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cache.budgets import Budget
from feedhorn.engine.cache.pixel_file import PAGE, PixelFile
from feedhorn.engine.cache.sharing import zeros
from feedhorn.engine.cpu.buffers import address, memory_at, memory_file
from feedhorn.engine.cpu.kernels.copying import copy_all


def leading(sizes: list[int], room: int) -> list[int]:
    """As many of the first sizes as fit together."""
    return sizes if sum(sizes) <= room else sizes[: bisect(list(accumulate(sizes)), room)]


class Memory:
    """Private blocks, or with `forks` a file in memory, which forked workers share and need not map page by page."""

    def __init__(self, budget: Budget, forks: bool) -> None:
        self.budget, self._used = budget, zeros((1,), forks)
        self.file = PixelFile(os.dup(memory_file(self)), "in memory") if forks else None
        self._blocks: list[NDArray[np.uint8]] = []
        budget.add(self)

    @property
    def used(self) -> int:
        return int(self._used[0])

    def reserve(self, sizes: list[int]) -> list[int]:
        """Positions for the first of these images, as far as they fit. The caller holds the lock."""
        total = sum(sizes := leading(sizes, self.budget.left))
        try:
            start = PAGE + self.used if self.file or not total else self._allocate(total)
        except MemoryError:
            return []
        self._used[0] = self.used + total
        return list(accumulate(sizes, initial=start))[:-1]

    def _allocate(self, size: int) -> int:
        self._blocks.append(np.empty(size, np.uint8))
        return address(self._blocks[-1])

    def write(self, positions: list[int], addresses: list[int], sizes: list[int]) -> int:
        """Copy images to their positions, and return how many are there."""
        if self.file is None:
            copy_all(positions, addresses, sizes)
            return len(sizes)
        done = 0
        with suppress(OSError):
            for position, start, size in zip(positions, addresses, sizes, strict=True):
                if os.pwrite(self.file.descriptor, memory_at(start, size), position) < size:
                    break
                done += 1
        return done
