"""The entries of a pixel cache's index: one row for each file, which threads and forked workers read with no lock.

A position is cleared before its entry changes and set afterwards, so one that stays proves the entry whole.
"""

import numpy as np

from feedhorn.engine.cpu.kernels.bounds import KernelError, array, each, kernel
from feedhorn.engine.cpu.kernels.lanes import fence
from feedhorn.engine.cpu.kernels.system_calls import Bytes
from feedhorn.engine.cpu.kernels.table import Ints

# The first five columns are those of `Images.of_entries`.
POSITION = 0  # An address, or an offset in a file. 0 where there are no pixels.
HEIGHT = 1
WIDTH = 2
PLANAR = 3  # 1 once the plan's cacheable steps are applied. Otherwise the pixels are interleaved, as decoded.
FILE = 4  # 0 for an address, or a number in `Store.files`.
SCALE = 5  # For a photo so large that its pixels depend on the pipeline, `scale_of` its reduction. Otherwise 0.
CHECKED = 9  # The round of checks in which the stamp was taken.
STAMP = slice(SCALE + 1, CHECKED)
COLUMNS = 10


@kernel(index=array(None, COLUMNS), rows=array(None), nogil=False)
def entries_at(index: Ints, rows: Ints, scale: int, current: int) -> tuple[Ints, int]:
    """Copies of some entries, and how many of them were not checked in the `current` round.

    One that is changing, or was decoded for another `scale`, gets no position. A row beyond the index is all zeros.
    """
    entries, due = np.empty((len(rows), COLUMNS), np.int64), 0
    for i in range(len(rows)):
        entries[i, POSITION] = index[rows[i], POSITION] if 0 <= rows[i] < len(index) else 0
    fence()
    for i in range(len(rows)):
        for column in range(POSITION + 1, COLUMNS):
            entries[i, column] = index[rows[i], column] if 0 <= rows[i] < len(index) else 0
    fence()
    for i in range(len(rows)):
        if 0 <= rows[i] < len(index):
            suits = entries[i, SCALE] == 0 or entries[i, SCALE] == scale
            entries[i, POSITION] *= suits and entries[i, POSITION] == index[rows[i], POSITION]
            due += entries[i, CHECKED] != current
    return entries, due


@kernel(index=array(None, COLUMNS), rows=each(), entries=each(COLUMNS), nogil=False)
def publish(index: Ints, rows: Ints, entries: Ints) -> None:
    """Enter pixels, unless their file's stamp has changed since they were read. One writer at a time."""
    for i in range(len(rows)):
        row, current = rows[i], True
        if not 0 <= row < len(index):
            raise KernelError("publish was stopped: a row is outside its index.")
        for column in range(SCALE + 1, CHECKED):
            current &= index[row, column] == entries[i, column]
        if current:
            index[row, POSITION] = 0
            fence()
            for column in range(POSITION + 1, SCALE + 1):
                index[row, column] = entries[i, column]
            fence()
            index[row, POSITION] = entries[i, POSITION]


@kernel(entries=array(None, COLUMNS), room=array(None), nogil=False)
def give_rooms(entries: Ints, channels: int, room: Bytes, page: int) -> Ints:
    """Give each entry that has a size and no position whole pages of `room`.

    Return three rows: those entries' places, and where their pixels start and end in `room`.
    """
    given, count, start = np.empty((3, len(entries)), np.int64), 0, 0
    for i in range(len(entries)):
        size = entries[i, HEIGHT] * entries[i, WIDTH] * channels
        if size > 0 and not entries[i, POSITION]:
            if size > len(room) - start:
                raise KernelError("give_rooms was stopped: its images do not fit in their room.")
            entries[i, POSITION] = np.int64(room.ctypes.data) + start
            given[0, count], given[1, count], given[2, count] = i, start, start + size
            count, start = count + 1, start + size + -size % page
    return given[:, :count]
