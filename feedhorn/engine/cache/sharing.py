"""State that threads share, and forked workers too where that is asked for."""

import math
import mmap
import multiprocessing
import sys
import threading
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

    def held(self) -> "_Holding":
        """A context, which gives whether the lock was got."""
        return _Holding(self)


class _Holding:
    __slots__ = "_got", "_owner"

    def __init__(self, owner: ForkLock) -> None:
        self._owner = owner

    def __enter__(self) -> bool:
        owner = self._owner
        self._got = bool(owner._lock.acquire(True, 0 if owner._stuck else _PATIENCE))
        owner._stuck = not self._got
        return self._got

    def __exit__(self, *_: object) -> None:
        if self._got:
            self._owner._lock.release()
