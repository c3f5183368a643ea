"""A system call for each of many images, with the GIL released once. Linux only."""

import numpy as np
from numba import types
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import array, kernel
from feedhorn.engine.cpu.kernels.table import Ints

# Unlike `stat`, it fills the same structure on every processor.
_statx = types.ExternalFunction("statx", types.int32(types.int32, types.intp, types.int32, types.uint32, types.intp))
_pread = types.ExternalFunction("pread", types.intp(types.int32, types.intp, types.intp, types.int64))
_WORKING_DIRECTORY, _BASIC_FIELDS = -100, 0x7FF
# Places in `struct statx`, in words of 8 bytes. A time is its seconds, and then its nanoseconds in half a word.
_WORDS, _SIZE, _CHANGED, _MODIFIED = 32, 5, 12, 14


@kernel(names=array(None))
def file_status(names: NDArray[np.uint8], count: int) -> Ints:
    """For `count` paths that each end in a zero byte: the size, and the modification and change times in nanoseconds.

    All three are -1 where the call fails.
    """
    result, status = np.empty((count, 3), np.int64), np.empty(_WORDS, np.int64)
    end = -1
    for i in range(count):
        start = end = end + 1
        while end < len(names) and names[end]:
            end += 1
        path, answer = np.intp(names.ctypes.data) + start, np.intp(status.ctypes.data)
        if end >= len(names) or _statx(_WORKING_DIRECTORY, path, 0, _BASIC_FIELDS, answer):
            result[i, 0] = result[i, 1] = result[i, 2] = -1
            continue
        result[i, 0] = status[_SIZE]
        result[i, 1] = status[_MODIFIED] * 1_000_000_000 + (status[_MODIFIED + 1] & 0xFFFFFFFF)
        result[i, 2] = status[_CHANGED] * 1_000_000_000 + (status[_CHANGED + 1] & 0xFFFFFFFF)
    return result


def _inside(memory: NDArray[np.uint8], spans: Ints, _: int) -> bool:
    return bool(spans.min() >= 0 and (spans[:, 0] + spans[:, 2]).max() <= len(memory))


@kernel(memory=array(None), spans=array(None, 4), needs=_inside)
def read_spans(memory: NDArray[np.uint8], spans: Ints, descriptor: int) -> int:
    """Read parts of a file into `memory`, and return how many were read before one fell short.

    A span is its start in `memory`, its offset in the file, its length, and the least that will do.
    """
    for i in range(len(spans)):
        if _pread(descriptor, np.intp(memory.ctypes.data) + spans[i, 0], spans[i, 2], spans[i, 1]) < spans[i, 3]:
            return i
    return len(spans)
