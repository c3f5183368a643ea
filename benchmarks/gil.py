"""How long the GIL is held.

A timer interrupts the calling thread thousands of times a second, and a compiled handler notes whether the GIL is held
just then. Python 3.11 shows that for every thread. Later versions show it only for the calling one, so they leave out
the thread that writes the scratch file. Nothing else may run.
"""

import ctypes
import signal
import sys
import time
from collections.abc import Callable

import numba
import numpy as np

from feedhorn.engine.cpu.kernels.jit import pointer

_INTERVAL = 0.00023
_holder = (
    numba.types.ExternalFunction("_PyThreadState_UncheckedGet", numba.intp())
    if sys.version_info < (3, 12)
    else numba.types.ExternalFunction("PyGILState_Check", numba.int32())
)
_clock = numba.types.ExternalFunction("clock_gettime", numba.int32(numba.int32, numba.intp))


def seconds_held(work: Callable[[], object]) -> float:
    # The clock's seconds and nanoseconds, the time of the last sample, and the time with the GIL.
    state, like, monotonic = np.zeros(4, np.int64), np.zeros(1, np.int64), time.CLOCK_MONOTONIC
    where = state.ctypes.data

    @numba.cfunc(numba.void(numba.int32))
    def sample(_: int) -> None:
        _clock(monotonic, where)
        values = pointer(where, like)
        now = values[0] * 1_000_000_000 + values[1]
        # A page fault or a system call delays the signal, so a sample stands for all the time since the last.
        values[3] += (now - values[2]) * (_holder() != 0)
        values[2] = now

    ctypes.CDLL(None).signal(signal.SIGALRM, ctypes.c_void_p(sample.address))
    state[2] = time.clock_gettime_ns(monotonic)
    signal.setitimer(signal.ITIMER_REAL, _INTERVAL, _INTERVAL)
    try:
        work()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
    return int(state[3]) / 1e9
