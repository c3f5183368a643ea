"""The cache's second tier: a file with no name, which the system deletes however the process ends."""

import logging
import operator
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import accumulate
from pathlib import Path

from feedhorn.datasets.stores.per_process import PerProcess
from feedhorn.engine.cache.budgets import KEEP_FREE, Budget, free_space
from feedhorn.engine.cache.memory import leading
from feedhorn.engine.cache.pixel_file import PAGE, PixelFile
from feedhorn.engine.cache.sharing import zeros
from feedhorn.engine.cpu.buffers import Buffers, memory_at
from feedhorn.engine.cpu.kernels.copying import copy_all
from feedhorn.engine.machine import most_threads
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
        self._buffers, self._most_writes = Buffers(spare=2), min(_MOST_WRITES, 1 + most_threads())
        self._writers, self._writes = PerProcess[ThreadPoolExecutor](), PerProcess[set[Future[None]]]()
        budget.add(self)

    @property
    def used(self) -> int:
        return int(self._used[0])

    @property
    def busy(self) -> bool:
        return len(self._writes.get(set)) >= self._most_writes

    def wait(self) -> None:
        wait(self._writes.get(set).copy())

    def reserve(self, sizes: list[int]) -> list[int]:
        """Offsets for the first of these images, as far as they fit. The caller holds the lock."""
        lengths = leading([size + -size % PAGE for size in sizes], 0 if self._stopped[0] else self.budget.left)
        *offsets, end = accumulate(lengths, initial=PAGE + self.used)
        self._used[0] = end - PAGE
        return offsets

    def write(
        self, offsets: list[int], addresses: list[int], sizes: list[int], holds: object, written: Callable[[], None]
    ) -> None:
        """Start to copy images to the offsets that `reserve` gave. Any `holds` keeps them alive and unchanged."""
        start, total = addresses[0], offsets[-1] - offsets[0] + sizes[-1] + -sizes[-1] % PAGE
        if holds is None or start % PAGE or len(set(map(operator.sub, addresses, offsets))) > 1:
            holds, start = self._buffers.take(total + PAGE)
            start += -start % PAGE
            copy_all([start + offset - offsets[0] for offset in offsets], addresses, sizes)

        def finish(_: object) -> None:
            try:
                if free_space(self.folder) < KEEP_FREE + total:
                    raise OSError("the disk is nearly full")
                if os.pwrite(self.file.unbuffered, memory_at(start, total), offsets[0]) < total:
                    raise OSError("the disk is full")
            except OSError as error:
                self._stop(error)
            else:
                written()

        try:
            write = self._writers.get(lambda: ThreadPoolExecutor(_MOST_WRITES, "pixel-cache")).submit(finish, holds)
        except RuntimeError as error:
            self._stop(error)
        else:
            (unfinished := self._writes.get(set)).add(write)
            write.add_done_callback(unfinished.discard)

    def _stop(self, error: Exception) -> None:
        if not self._stopped[0]:
            self._stopped[0] = 1
            log.warning("The pixel cache in %s stops growing: %s.", printable(self.folder), printable(error))
