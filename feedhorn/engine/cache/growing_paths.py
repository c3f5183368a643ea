"""Paths that become known one by one, as a user's Dataset asks for them."""

import mmap
import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedhorn.engine.cache.sharing import ForkLock
from feedhorn.engine.cpu.kernels.table import Ints

# A sample may read several files. Room that is not used takes no memory.
_FILES_FOR_EACH, _LEAST_FILES, _BYTES_FOR_EACH = 4, 1 << 16, 160


class GrowingPaths(Sequence[str]):
    """Gives each path a row, which is the same in every thread and in every process forked after this was made.

    The first `capacity` paths are listed in shared memory. Later ones get rows from `capacity` on, which mean something
    only in their own process and are never cached.
    """

    def __init__(self, expected: int) -> None:
        self.capacity = max(expected * _FILES_FOR_EACH, _LEAST_FILES)
        self._text = mmap.mmap(-1, 8 + self.capacity * _BYTES_FOR_EACH)
        self._length = np.frombuffer(self._text, np.int64, 1)  # Of the text after it, where a zero ends each path.
        self._lock, self._read = ForkLock(), 0
        self._thread_locks: dict[int, threading.Lock] = {}
        self._rows: dict[str, int] = {}
        self._shared: list[str] = []
        self._private: list[str] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return GrowingPaths, (self.capacity // _FILES_FOR_EACH,)

    def __len__(self) -> int:
        return self.capacity + len(self._private) if self._private else len(self._shared)

    def __getitem__(self, row: Any) -> Any:
        if row >= self.capacity:
            return self._private[row - self.capacity]
        if row >= len(self._shared):
            self._add([])
        return self._shared[row]

    def rows(self, paths: Sequence[str]) -> Ints:
        """The rows of these absolute paths."""
        if new := [path for path in paths if path not in self._rows]:
            self._add(new)
        return np.array([self._rows[path] for path in paths], np.int64)

    def _add(self, paths: Sequence[str]) -> None:
        with self._thread_locks.setdefault(os.getpid(), threading.Lock()), self._lock.held() as held:
            self._catch_up()
            for path in paths:
                if path in self._rows:
                    continue
                text, start = os.fsencode(path) + b"\0", 8 + self._read
                fits = len(self._shared) < self.capacity and start + len(text) <= len(self._text)
                if held and fits and "\0" not in path:
                    self._text[start : start + len(text)] = text
                    self._shared.append(path)
                    self._rows[path] = len(self._shared) - 1
                    self._length[0] = self._read = self._read + len(text)
                else:
                    self._private.append(path)
                    self._rows[path] = self.capacity + len(self._private) - 1

    def _catch_up(self) -> None:
        """Take in what other processes have listed."""
        start, self._read = self._read, int(self._length[0])
        for path in os.fsdecode(self._text[8 + start : 8 + self._read]).split("\0")[:-1]:
            self._shared.append(path)
            self._rows[path] = len(self._shared) - 1
