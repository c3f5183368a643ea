"""The sizes and times of many files, with the GIL released once. Linux only."""

import numpy as np
from numba import types
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import array, kernel
from feedhorn.engine.cpu.kernels.table import Ints

# Unlike `stat`, it fills the same structure on every processor.
_statx = types.ExternalFunction("statx", types.int32(types.int32, types.intp, types.int32, types.uint32, types.intp))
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
