"""A system call for each of many images, with the GIL released once. Linux only."""

import os
from typing import Any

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
_LONGEST_PATH = 4096
_JPEG_ENDINGS = int.from_bytes(b".jpg"), int.from_bytes(b"jpeg")
_LOWER_CASE = 0x20202020

Bytes = NDArray[np.uint8]
# Files are named by a `prefix` that they share, and by `starts` in a `text`, where a zero byte ends each name.
_NAMES: dict[str, Any] = {"prefix": array(None), "text": array(None), "starts": array(None)}


@helper
def _spell(prefix: Bytes, text: Bytes, start: int, path: Bytes) -> int:
    """Write a path, and return its length. One that has no end or does not fit is left empty, and names no file."""
    for length in range(len(path)):
        place = start + length - len(prefix)
        if start < 0 or place >= len(text):
            break
        path[length] = prefix[length] if length < len(prefix) else text[place]
        if not path[length]:
            return length
    path[0] = 0
    return 0


@kernel(**_NAMES)
def file_status(prefix: Bytes, text: Bytes, starts: Ints) -> Ints:
    """For each file: the size, and the modification and change times in nanoseconds.

    All three are -1 where the call fails.
    """
    result, status = np.empty((len(starts), 3), np.int64), np.empty(_WORDS, np.int64)
    path = np.empty(_LONGEST_PATH, np.uint8)
    for i in range(len(starts)):
        _spell(prefix, text, starts[i], path)
        if _statx(_WORKING_DIRECTORY, np.intp(path.ctypes.data), 0, _BASIC_FIELDS, np.intp(status.ctypes.data)):
            result[i, 0] = result[i, 1] = result[i, 2] = -1
            continue
        result[i, 0] = status[_SIZE]
        result[i, 1] = status[_MODIFIED] * 1_000_000_000 + (status[_MODIFIED + 1] & 0xFFFFFFFF)
        result[i, 2] = status[_CHANGED] * 1_000_000_000 + (status[_CHANGED + 1] & 0xFFFFFFFF)
    return result


@kernel(memory=array(None), **_NAMES)
def read_jpegs(prefix: Bytes, text: Bytes, starts: Ints, memory: Bytes, enough: int) -> Ints:
    """Read files one after another into `memory`, until it has `enough` bytes. Return where each ends.

    A file is empty if it cannot be read or is not named like a JPEG. One that does not fit is cut short.
    """
    ends, path, used = np.empty(len(starts), np.int64), np.empty(_LONGEST_PATH, np.uint8), 0
    for i in range(len(starts)):
        length, ending, descriptor = _spell(prefix, text, starts[i], path), 0, -1
        for place in range(max(length - 4, 0), length):
            ending = ending << 8 | path[place]
        if ending | _LOWER_CASE == _JPEG_ENDINGS[0] or ending | _LOWER_CASE == _JPEG_ENDINGS[1]:
            descriptor = _openat(_WORKING_DIRECTORY, np.intp(path.ctypes.data), _READING, 0)
        if descriptor >= 0:
            used += max(pread(descriptor, np.intp(memory.ctypes.data) + used, len(memory) - used, 0), 0)
            _close(descriptor)
        ends[i] = used
        if used >= enough:
            return ends[: i + 1]
    return ends
