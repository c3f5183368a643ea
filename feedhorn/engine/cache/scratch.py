"""The cache's second tier: a file with no name, which the system deletes however the process ends."""

import ctypes
import logging
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np

from feedhorn.engine.cache.budgets import KEEP_FREE, Budget, free_space
from feedhorn.engine.cache.memory import leading
from feedhorn.engine.cache.pixel_file import PAGE, PixelFile, whole_pages
from feedhorn.engine.cache.sharing import zeros
from feedhorn.engine.cpu.buffers import Buffers, memory_at
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.text import printable

# Tiles on their way to the disk. With more, the disk is slower than the decoders, and must not hold them back.
_MOST_WRITES = 6

log = logging.getLogger("feedhorn")


class Scratch:
    """Images start on pages of their own, and are written behind the decoders, round the system's cache."""

    def __init__(self, folder: Path, budget: Budget, forks: bool) -> None:
        self.folder, self.budget = folder, budget
        state = zeros((2,), forks)
        self._used, self._stopped = state[:1], state[1:]
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(prefix="feedhorn-", dir=folder) as stream:
            self.file = PixelFile(os.dup(stream.fileno()), f"in {folder}")
        self._buffers = Buffers(spare=2)
        self._writes: list[threading.Thread] = []
        budget.add(self)

    @property
    def used(self) -> int:
        return int(self._used[0])

    @property
    def busy(self) -> bool:
        return sum(write.is_alive() for write in self._writes) >= _MOST_WRITES

    def wait(self) -> None:
        for write in list(self._writes):
            write.join()

    def reserve(self, sizes: Ints) -> Ints:
        """Offsets for the first of these images, as far as they fit. The caller holds the lock."""
        self._writes = [write for write in self._writes if write.is_alive()]
        lengths = leading(whole_pages(sizes), 0 if self._stopped[0] else self.budget.left)
        offsets = PAGE + self.used + lengths.cumsum() - lengths
        self._used += lengths.sum()
        return offsets

    def write(self, offsets: Ints, addresses: Ints, sizes: Ints, holds: object, written: Callable[[], None]) -> None:
        """Start to copy images to the offsets that `reserve` gave. Any `holds` keeps them alive and unchanged."""
        places, start = offsets - offsets[0], int(addresses[0])
        total = int(places[-1] + whole_pages(sizes[-1:])[0])
        if holds is None or start % PAGE or (addresses - start != places).any():
            holds, start = self._buffers.take(total + PAGE)
            start += -start % PAGE
            for place, source, size in np.stack([places, addresses, sizes], axis=1).tolist():
                ctypes.memmove(start + place, source, size)

        def finish(_: object) -> None:
            try:
                if free_space(self.folder) < KEEP_FREE + total:
                    raise OSError("the disk is nearly full")
                if os.pwrite(self.file.unbuffered, memory_at(start, total), int(offsets[0])) < total:
                    raise OSError("the disk is full")
            except OSError as error:
                self._stop(error)
            else:
                written()

        write = threading.Thread(target=finish, args=(holds,), name="pixel-cache", daemon=False)
        try:
            write.start()
        except RuntimeError as error:
            self._stop(error)
        else:
            self._writes.append(write)

    def _stop(self, error: Exception) -> None:
        if not self._stopped[0]:
            self._stopped[0] = 1
            log.warning("The pixel cache in %s stops growing: %s.", printable(self.folder), printable(error))
