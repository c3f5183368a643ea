"""Reading the pixels that a table points at in files.

On Linux many reads are handed to the system at once, through its asynchronous interface. A disk serves those
faster than single ones, and the thread can work meanwhile.
"""

import ctypes
import errno
import platform
import time

import numpy as np
from numba import types

from feedhorn.engine.cpu.kernels.bounds import KernelError, array, each, kernel
from feedhorn.engine.cpu.kernels.jit import helper, pointer
from feedhorn.engine.cpu.kernels.system_calls import Bytes, pread
from feedhorn.engine.cpu.kernels.table import (
    ACCESS,
    ADDRESS,
    COLUMNS,
    HEIGHT,
    HIGH,
    LOW,
    PLANE,
    READABLE,
    ROW,
    STEP,
    WIDTH,
    Ints,
)

# A table of files has a row for each file's number: its descriptor, the boundary on which its reads start and end, and
# 1 if it is on a disk. A number with no file has a row of zeros.
DESCRIPTOR, BOUNDARY, ON_DISK = range(3)
# A span is one read: its start in memory, its offset in the file, its length, the least that will do, and the file.
START, OFFSET, LENGTH, LEAST, FILE = range(5)
# A tally has the reads under way and those that fell short, and then the number and the nanoseconds of a disk's.
UNDER_WAY, SHORT, READS, TIME = range(4)
# The reads that one queue holds.
DEPTH = 32

# The C library has no functions for these calls, and their numbers depend on the processor.
_NUMBERS = {"x86_64": (206, 207, 208, 209), "aarch64": (0, 1, 4, 2)}
_SETUP, _DESTROY, _GET_EVENTS, _SUBMIT = _NUMBERS.get(platform.machine(), (-1,) * 4)
_MONOTONIC, _INTERRUPTED = getattr(time, "CLOCK_MONOTONIC", 0), errno.EINTR
_system_call = types.ExternalFunction("syscall", types.intp(*[types.intp] * 6))
_errno_address = types.ExternalFunction("__errno_location", types.intp())
_clock = types.ExternalFunction("clock_gettime", types.int32(types.int32, types.intp))


def open_queue() -> int:
    """Where the system gives no queue, this is 0, and files are read one span at a time."""
    queue = ctypes.c_long()
    ctypes.CDLL(None).syscall(ctypes.c_long(_SETUP), ctypes.c_long(DEPTH), ctypes.byref(queue))
    return queue.value


def close_queue(queue: int) -> None:
    """This waits for the reads that are under way."""
    ctypes.CDLL(None).syscall(ctypes.c_long(_DESTROY), ctypes.c_long(queue))


@helper
def place_rows(table: Ints, channels: int, files: Ints, memory: Bytes) -> tuple[int, Ints]:
    """Point the rows whose pixels are in files at room in `memory` for what they show, as far as it goes.

    Return how many leading rows are in no file now, and the spans that must be read for them.
    """
    spans, count, start, used = np.empty((len(table), FILE + 1), np.int64), 0, np.int64(memory.ctypes.data), 0
    for i in range(len(table)):
        row, file = table[i], -table[i, ACCESS]
        if file <= 0:
            continue
        if file >= len(files) or files[file, BOUNDARY] <= 0:
            return i, spans[:count]
        page, low, high = files[file, BOUNDARY], row[ADDRESS], row[ADDRESS]
        for reach in row[ROW] * (row[HEIGHT] - 1), row[STEP] * (row[WIDTH] - 1), row[PLANE] * (channels - 1):
            low, high = low + min(reach, 0), high + max(reach, 0)
        # A view that strays from its image is refused by the check before each kernel.
        low = min(max(low, row[LOW]), row[HIGH])
        high = min(max(high + 1, low), row[HIGH])
        offset, used = low - low % page, used + -(start + used) % page
        length = high - offset + (offset - high) % page
        if used + length > len(memory):
            return i, spans[:count]
        shift, span = start + used - offset, spans[count]
        row[ADDRESS], row[LOW], row[HIGH], row[ACCESS] = row[ADDRESS] + shift, low + shift, high + shift, READABLE
        span[START], span[OFFSET], span[LENGTH], span[LEAST], span[FILE] = used, offset, length, high - offset, file
        used, count = used + length, count + 1
    return len(table), spans[:count]


@kernel(table=each(COLUMNS), files=array(None, 3), memory=array(None), nogil=False)
def place_reads(table: Ints, channels: int, files: Ints, memory: Bytes) -> Ints:
    """The spans of `place_rows`. A row that finds no room stays in its file, so kernels refuse it."""
    return place_rows(table, channels, files, memory)[1]


@kernel(table=each(COLUMNS), nogil=False)
def unread_bytes(table: Ints) -> int:
    """The whole size of the images that are in files."""
    total = 0
    for row in table:
        total += (row[HIGH] - row[LOW]) * (row[ACCESS] < 0)
    return total


@helper
def _now() -> int:
    parts = np.empty(2, np.int64)
    _clock(_MONOTONIC, np.intp(parts.ctypes.data))
    return parts[0] * 1_000_000_000 + parts[1]


@helper
def _read(span: Ints, files: Ints, start: np.int64, tally: Ints) -> None:
    tally[SHORT] += pread(files[span[FILE], DESCRIPTOR], start + span[START], span[LENGTH], span[OFFSET]) < span[LEAST]


@helper
def start_reads(spans: Ints, files: Ints, memory: Bytes, queue: int, tally: Ints) -> None:
    """Begin up to `DEPTH` reads. Nothing may use or free `memory` before `finish_reads` or `close_queue`."""
    start, count = np.int64(memory.ctypes.data), 0
    # A request is a `struct iocb`. The system gets their addresses, under which are the places of their spans.
    requests, addresses = np.zeros((len(spans), 8), np.int64), np.empty((2, len(spans)), np.int64)
    for i in range(len(spans)):
        span, request = spans[i], requests[count]
        outside = min(span[START], span[LENGTH]) < 0 or span[LENGTH] > len(memory) - span[START]
        if outside or not 0 <= span[FILE] < len(files):
            raise KernelError("A read was stopped: its span reaches outside its memory, or names no file.")
        if not files[span[FILE], ON_DISK]:
            _read(span, files, start, tally)
            continue
        request[0], request[2] = span[LEAST], files[span[FILE], DESCRIPTOR] << 32
        request[3], request[4], request[5] = start + span[START], span[LENGTH], span[OFFSET]
        addresses[0, count], addresses[1, count] = np.int64(request.ctypes.data), i
        count += 1
    began, taken = _now(), 0
    if queue and count:
        taken = max(_system_call(_SUBMIT, queue, count, np.intp(addresses.ctypes.data), 0, 0), 0)
    for refused in range(taken, count):
        _read(spans[addresses[1, refused]], files, start, tally)
    tally[UNDER_WAY], tally[READS], tally[TIME] = taken, tally[READS] + count, tally[TIME] + _now() - began
    requests[:, 0] = 0  # Numba would otherwise free them before the system has seen them.


@helper
def finish_reads(queue: int, tally: Ints) -> None:
    # An event has its request's first word, and in the third the bytes that were read.
    events, began = np.empty((tally[UNDER_WAY], 4), np.int64), _now()
    while tally[UNDER_WAY]:
        count = _system_call(_GET_EVENTS, queue, tally[UNDER_WAY], tally[UNDER_WAY], np.intp(events.ctypes.data), 0)
        if count < 0 and pointer(_errno_address(), None)[0] != _INTERRUPTED:
            raise OSError("The system lost track of the pixel cache's reads.")
        for i in range(count):
            tally[SHORT] += events[i, 2] < events[i, 0]
            tally[UNDER_WAY] -= 1
    tally[TIME] += _now() - began


@kernel(spans=array(None, FILE + 1), memory=array(None), files=array(None, 3))
def read_spans(spans: Ints, memory: Bytes, files: Ints, queue: int) -> tuple[bool, int, int]:
    """Return whether every span was read, and the `READS` and `TIME` of the tally."""
    tally = np.zeros(TIME + 1, np.int64)
    for first in range(0, len(spans), DEPTH):
        start_reads(spans[first : first + DEPTH], files, memory, queue, tally)
        finish_reads(queue, tally)
    return tally[SHORT] == 0, tally[READS], tally[TIME]
