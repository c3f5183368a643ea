"""The index that every kind of cache keeps: where each file's pixels are, and which version of it they show."""

import os
from abc import ABC, abstractmethod
from typing import Protocol

import numpy as np

from feedhorn.datasets.jpeg import Reduction
from feedhorn.engine.cache.growing_paths import GrowingPaths
from feedhorn.engine.cache.pixel_file import PixelFiles
from feedhorn.engine.cache.sharing import ForkLock, zeros
from feedhorn.engine.cache.stamps import stamps_of
from feedhorn.engine.cpu.kernels.entries import CHECKED, COLUMNS, HEIGHT, POSITION, STAMP, WIDTH, entries_at, publish
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.sources.files import Files


class Decoded(Protocol):
    """What has decoded some images. While it lives, they stay as they were decoded."""

    seconds: float


def scale_of(reduction: Reduction | None) -> int:
    return 1 if reduction is None else reduction.side << 40 | min(reduction.area, (1 << 40) - 1)


def sizes_of(entries: Ints, channels: int) -> Ints:
    return entries[:, HEIGHT] * entries[:, WIDTH] * channels


class Store(ABC):
    """The pixels of one list of files. Addresses and files stay valid for as long as the store is alive."""

    def __init__(self, source: Files, forks: bool) -> None:
        self.source, self.forks, self._owner = source, forks, os.getpid()
        self.files = PixelFiles()
        paths = source.paths
        self._table = zeros((paths.capacity if isinstance(paths, GrowingPaths) else len(paths), COLUMNS), forks)
        # The round of checks, the entries that can serve no more, and the files that have been asked for.
        self._round, self._dead, self._served = zeros((3, 1), forks)
        self._lock = ForkLock(forks)
        self.recheck()

    @property
    def served(self) -> int:
        return int(self._served[0])

    def recheck(self) -> None:
        """Have each file's stamp taken again when it is next asked for."""
        self._round += 1

    @abstractmethod
    def begin(self, reduction: Reduction | None, count: int) -> bool:
        """Get ready for an epoch over `count` of the files. False means that a new store would serve it better."""

    @abstractmethod
    def keep(self, rows: Ints, entries: Ints, reduction: Reduction | None, decoder: Decoded | None) -> None:
        """Copy pixels, as far as there is room. The stamps are those that `find` gave."""

    def find(self, rows: Ints, reduction: Reduction | None) -> Ints:
        """An entry for each of these files."""
        entries, due = entries_at(self._table, rows, scale := scale_of(reduction), self._round.item())
        if due:
            self.check(self.due(rows[rows < len(self._table)]))
            entries, _ = entries_at(self._table, rows, scale, 0)
        return entries

    def holds(self, rows: Ints) -> bool:
        """Whether all these files have had pixels here. They may have been edited since."""
        return bool(rows.max() < len(self._table) and self._table[rows, POSITION].all())

    def due(self, rows: Ints) -> Ints:
        """Those of these files whose stamps must be taken before their pixels are used."""
        return rows[self._table[rows, CHECKED] != self._round]

    def wants_moved(self) -> int:
        """The number of a file whose images should be given to `keep` again as they are read, or -1."""
        return -1

    def check(self, rows: Ints) -> None:
        # A stamp is taken before its file is read, so pixels are never older than their stamp says.
        current, stamps = int(self._round[0]), stamps_of(self.source.paths, rows, self.source.store)
        with self._lock.held():
            edited = rows[(self._table[rows, STAMP] != stamps).any(axis=1)]
            self._dead += np.count_nonzero(self._table[edited, POSITION])
            self._table[edited, POSITION] = 0
            self._table[rows, STAMP] = stamps
            self._table[rows, CHECKED] = current

    def _publish(self, rows: Ints, entries: Ints) -> None:
        with self._lock.held() as held:
            if held:
                publish(self._table, rows, entries)
