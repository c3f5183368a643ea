"""A system call for each of many images, with the GIL released once. Linux only."""

import os
from collections.abc import Sequence

import numpy as np
from numba import types
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import array, kernel
from feedhorn.engine.cpu.kernels.jit import helper
from feedhorn.engine.cpu.kernels.table import Ints

# Unlike `stat`, it fills the same structure on every processor.
_statx = types.ExternalFunction("statx", types.int32(types.int32, types.intp, types.int32, types.uint32, types.intp))
pread = types.ExternalFunction("pread", types.intp(types.int32, types.intp, types.intp, types.int64))
_openat = types.ExternalFunction("openat", types.int32(types.int32, types.intp, types.int32, types.int32))
_close = types.ExternalFunction("close", types.int32(types.int32))
_READING = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0)
_WORKING_DIRECTORY, _BASIC_FIELDS = -100, 0x7FF
# Places in `struct statx`, in words of 8 bytes. A time is its seconds, and then its nanoseconds in half a word.
_WORDS, _SIZE, _CHANGED, _MODIFIED = 32, 5, 12, 14


def names_of(paths: Sequence[str]) -> NDArray[np.uint8]:
    """Paths as the kernels here take them: each ends in a zero byte."""
    return np.frombuffer(os.fsencode("\0".join(paths) + "\0"), np.uint8)


@helper
def _end_of(names: NDArray[np.uint8], start: int) -> int:
    while start < len(names) and names[start]:
        start += 1
    return start


@kernel(names=array(None))
def file_status(names: NDArray[np.uint8], count: int) -> Ints:
    """For `count` paths: the size, and the modification and change times in nanoseconds.

    All three are -1 where the call fails.
    """
    result, status = np.empty((count, 3), np.int64), np.empty(_WORDS, np.int64)
    end = -1
    for i in range(count):
        start, end = end + 1, _end_of(names, end + 1)
        path, answer = np.intp(names.ctypes.data) + start, np.intp(status.ctypes.data)
        if end >= len(names) or _statx(_WORKING_DIRECTORY, path, 0, _BASIC_FIELDS, answer):
            result[i, 0] = result[i, 1] = result[i, 2] = -1
            continue
        result[i, 0] = status[_SIZE]
        result[i, 1] = status[_MODIFIED] * 1_000_000_000 + (status[_MODIFIED + 1] & 0xFFFFFFFF)
        result[i, 2] = status[_CHANGED] * 1_000_000_000 + (status[_CHANGED + 1] & 0xFFFFFFFF)
    return result


@kernel(names=array(None), memory=array(None))
def read_files(names: NDArray[np.uint8], count: int, memory: NDArray[np.uint8], enough: int) -> Ints:
    """Read up to `count` files one after another into `memory`, until it has `enough` bytes. Return where each ends.

    A file that cannot be read is empty, and one that does not fit is cut short.
    """
    ends, end, used = np.empty(count, np.int64), -1, 0
    for i in range(count):
        start, end = end + 1, _end_of(names, end + 1)
        path = np.intp(names.ctypes.data) + start
        descriptor = _openat(_WORKING_DIRECTORY, path, _READING, 0) if end < len(names) else -1
        if descriptor >= 0:
            used += max(pread(descriptor, np.intp(memory.ctypes.data) + used, len(memory) - used, 0), 0)
            _close(descriptor)
        ends[i] = used
        if used >= enough:
            return ends[: i + 1]
    return ends
