"""Memory between two pages that nothing may touch, so that a stray read or write ends the process at once."""

import ctypes
import itertools
import mmap

import llvmlite.binding
import numpy as np
from numba.core.registry import cpu_target
from numba.core.runtime import _nrt_python, rtsys

from feedhorn.engine.cpu.buffers import address
from feedhorn.engine.cpu.kernels.table import SPARE_BYTES

_turns = itertools.cycle([True, True, False, True, False])


def guarded(size):
    """`size` bytes, hard against the page after them or, in turn, the one before. They are unmapped when dropped."""
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, inner + 2 * mmap.PAGESIZE)
    start = address(np.frombuffer(memory, np.uint8))
    for page in (start, start + mmap.PAGESIZE + inner):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(page), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return np.frombuffer(memory, np.uint8, size, mmap.PAGESIZE + (inner - size) * next(_turns))


def guarded_copy(pixels):
    copy = guarded(pixels.size).reshape(pixels.shape)
    copy[:] = pixels
    return copy


def take(_, size):
    """Stands in for `Buffers.take`, with no more spare bytes than kernels are promised."""
    memory = guarded(size + SPARE_BYTES)
    return memory, address(memory)


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint)
def _allocate(size, _):
    memory = guarded(max(size, 1))
    guard_scratch.allocations += 1
    return _nrt_python.meminfo_new(address(memory), memory)


def guard_scratch():
    """Guard every array that a kernel allocates, for good. It holds for the kernels that have not run yet."""
    rtsys.initialize(cpu_target.target_context)
    llvmlite.binding.add_symbol("NRT_MemInfo_alloc_aligned", ctypes.cast(_allocate, ctypes.c_void_p).value)


guard_scratch.allocations = 0
