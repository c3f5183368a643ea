"""Memory that is used again once nobody holds it: filling fresh pages costs more than most transforms do."""

import ctypes
import os
import weakref
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.table import SPARE_BYTES

# Room to align the start, and for kernels that write whole vectors past the last pixel.
_SLACK = 64 + SPARE_BYTES
# NumPy asks for such pages, but only the aligned ones among them are given.
_HUGE_PAGE = 2 << 20
# Below this the allocator recycles memory by itself.
_SMALL = 1 << 16
# A size for work whose needs vary, so that one block serves it all. Only the part that is written takes memory.
LARGE = 128 << 20
# One type serves all sizes: ctypes takes long to make a new one.
_ANY_BYTES = ctypes.c_char * (1 << 40)


def address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def memory_at(start: int, size: int) -> memoryview:
    """The bytes at an address, with no copy."""
    return memoryview(_ANY_BYTES.from_address(start)).cast("B")[:size]


def memory_file(owner: object) -> int:
    """On Linux, the descriptor of a file in memory, which forked workers share. It is closed with `owner`."""
    # conda builds Python without `os.memfd_create`. The flag is close-on-exec.
    file = int(ctypes.CDLL(None, use_errno=True).memfd_create(b"feedhorn", 1))
    if file < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    weakref.finalize(owner, os.close, file)
    return file


class Buffers:
    """A pool that keeps up to `spare` idle blocks of each size. Safe in any thread, with no lock."""

    def __init__(self, spare: int = 4) -> None:
        self._idle: defaultdict[int, list[tuple[memoryview, int]]] = defaultdict(list)
        self._lent: dict[int, tuple[weakref.ref[Any], int, tuple[memoryview, int]]] = {}
        self._wanted: set[int] = set()
        pool = weakref.ref(self)

        def give_back(lease: weakref.ref[Any]) -> None:
            if buffers := pool():
                _, capacity, block = buffers._lent.pop(id(lease))
                if len(idle := buffers._idle[capacity]) < spare:
                    idle.append(block)

        self._give_back = give_back

    def take(self, size: int) -> tuple[NDArray[np.uint8], int]:
        """Return at least `size` bytes, and their address. They come back when the last view of them is gone."""
        if size < _SMALL:
            return (small := np.empty(size + _SLACK, np.uint8)), address(small)
        self._wanted.add(capacity := 1 << (size - 1).bit_length())
        try:
            block = self._idle[capacity].pop()
        except IndexError:
            alignment = _HUGE_PAGE if capacity >= _HUGE_PAGE else 64
            raw = np.empty(capacity + alignment + _SLACK, np.uint8)
            aligned = raw[-address(raw) % alignment :][: capacity + _SLACK]
            block = aligned.data, address(aligned)
        # Over a memoryview, the lease becomes the base of every view that NumPy makes from it.
        lease = np.frombuffer(block[0], np.uint8)
        watcher = weakref.ref(lease, self._give_back)
        self._lent[id(watcher)] = watcher, capacity, block
        return lease, block[1]

    def trim(self) -> None:
        """Free the idle blocks of each size that has not been asked for since the last call."""
        wanted, self._wanted = self._wanted, set()
        for capacity in set(self._idle) - wanted:
            self._idle[capacity].clear()
