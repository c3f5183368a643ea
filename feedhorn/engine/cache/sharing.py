"""State that threads share, and forked workers too where that is asked for."""

import math
import mmap
import multiprocessing
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

_PATIENCE = 2.0


def zeros(shape: tuple[int, ...], forks: bool, dtype: type = np.int64) -> NDArray[Any]:
    """An array of 8-byte numbers, which takes memory only as it is written."""
    if not forks:
        return np.zeros(shape, dtype)
    count = math.prod(shape)
    return np.frombuffer(mmap.mmap(-1, 8 * count + 8), dtype, count).reshape(shape)


class ForkLock:
    """A lock that is given up on: a killed worker, or a thread that a fork left behind, may hold it for ever."""

    def __init__(self, forks: bool = sys.platform != "win32") -> None:
        self._lock: Any = multiprocessing.get_context("fork").Lock() if forks else threading.Lock()
        self._stuck = False

    @contextmanager
    def held(self) -> Iterator[bool]:
        """Yields whether the lock was got."""
        got = self._lock.acquire(timeout=0 if self._stuck else _PATIENCE)
        self._stuck = not got
        try:
            yield got
        finally:
            if got:
                self._lock.release()
