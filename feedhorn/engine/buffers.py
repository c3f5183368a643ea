"""Memory that is used again once nobody holds it: filling fresh pages costs more than most transforms do."""

import weakref
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Room to align the start, and for kernels that write whole vectors past the last pixel.
_SLACK = 128
# Below this the allocator recycles memory by itself.
_SMALL = 1 << 16


def address(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


class Buffers:
    """A pool that keeps up to `spare` idle blocks of each size. Safe in any thread, with no lock."""

    def __init__(self, spare: int = 4) -> None:
        self._spare = spare
        self._idle: defaultdict[int, list[memoryview]] = defaultdict(list)

    def take(self, size: int) -> NDArray[np.uint8]:
        """Return at least `size` bytes. They go back to the pool when the last array or tensor over them is gone."""
        if size < _SMALL:
            return np.empty(size + _SLACK, np.uint8)
        capacity = 1 << (size - 1).bit_length()
        idle = self._idle[capacity]
        try:
            block = idle.pop()
        except IndexError:
            raw = np.empty(capacity + _SLACK, np.uint8)
            block = raw[-address(raw) % 64 :].data
        # Over a memoryview, the lease becomes the base of every view that NumPy makes from it.
        lease = np.frombuffer(block, np.uint8)
        weakref.finalize(lease, _give_back, weakref.ref(self), capacity, block).atexit = False
        return lease


def _give_back(pool: "weakref.ref[Buffers]", capacity: int, block: memoryview) -> None:
    if (buffers := pool()) and len(idle := buffers._idle[capacity]) < buffers._spare:
        idle.append(block)
