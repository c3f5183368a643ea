"""How long the calling thread holds the GIL.

A timer interrupts the thread thousands of times a second, and a compiled handler notes whether it holds the GIL just
then. The work must all be on that thread, and nothing else may run.
"""

import ctypes
import signal
from collections.abc import Callable
from time import perf_counter

import numba
import numpy as np

_INTERVAL = 0.00023


def seconds_held(work: Callable[[], object]) -> float:
    counts = np.zeros(2, np.int64)
    where = counts.ctypes.data
    holds = numba.types.ExternalFunction("PyGILState_Check", numba.int32())
    as_pointer = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_int64), ctypes.c_int64, ctypes.c_int64, ctypes.c_size_t)
    same = as_pointer(ctypes.cast(ctypes.CDLL(None).memmove, ctypes.c_void_p).value)  # Moves nothing; gives a pointer.

    @numba.cfunc(numba.void(numba.int32))
    def sample(_: int) -> None:
        same(where, where, 0)[holds()] += 1

    ctypes.CDLL(None).signal(signal.SIGALRM, ctypes.c_void_p(sample.address))
    signal.setitimer(signal.ITIMER_REAL, _INTERVAL, _INTERVAL)
    start = perf_counter()
    try:
        work()
    finally:
        seconds = perf_counter() - start
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
    return float(seconds * counts[1] / counts.sum())
