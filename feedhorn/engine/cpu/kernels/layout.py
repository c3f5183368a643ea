"""Filling in the rows of image tables."""

import numpy as np

from feedhorn.engine.cpu.kernels.bounds import KernelError, array, each, kernel
from feedhorn.engine.cpu.kernels.table import (
    ACCESS,
    ADDRESS,
    COLUMNS,
    HEIGHT,
    HIGH,
    LOW,
    OWNED,
    PLANE,
    READABLE,
    ROW,
    SLOT,
    STEP,
    WIDTH,
    Ints,
)


@kernel(table=each(COLUMNS), sizes=each(2), nogil=False)
def lay_out(table: Ints, sizes: Ints, channels: int, itemsize: int, start: int, size: int, access: int) -> None:
    """Fill in all but the slots. Whatever `sizes` holds, no row's bounds leave the `size` bytes from `start` on."""
    end = start
    for i in range(len(table)):
        table[i, ADDRESS], table[i, LOW] = end, max(end, start)
        table[i, HEIGHT], table[i, WIDTH] = sizes[i, 0], sizes[i, 1]
        table[i, STEP], table[i, ROW] = itemsize, itemsize * sizes[i, 1]
        table[i, PLANE] = table[i, ROW] * sizes[i, 0]
        end += table[i, PLANE] * channels
        table[i, HIGH], table[i, OWNED], table[i, ACCESS] = min(end, start + size), 1, access


@kernel(entries=each(None), slots=each(), nogil=False)
def table_of(entries: Ints, slots: Ints, channels: int) -> Ints:
    """The table for `Images.of_entries`."""
    table = np.empty((len(entries) if entries.shape[1] > 3 else 0, COLUMNS), np.int64)
    for i in range(len(table)):
        start, height, width, planar = entries[i, 0], entries[i, 1], entries[i, 2], entries[i, 3]
        table[i, ADDRESS], table[i, HEIGHT], table[i, WIDTH], table[i, SLOT] = start, height, width, slots[i]
        table[i, PLANE], table[i, STEP] = height * width if planar else 1, 1 if planar else channels
        table[i, ROW], table[i, LOW], table[i, HIGH] = table[i, STEP] * width, start, start + height * width * channels
        table[i, ACCESS], table[i, OWNED] = -entries[i, 4] if entries.shape[1] > 4 else READABLE, 0
    return table


@kernel(table=each(None), nogil=False)
def measure(table: Ints, height: int, width: int) -> tuple[int, int, int]:
    """Given the columns of the sizes: the common height and width, or -1 twice, and the sum of the areas."""
    sizes = table[:, height : width + 1 : width - height]
    if sizes.shape[1] != 2:
        raise KernelError("measure was stopped: its table lacks those columns.")
    alike, pixels = len(sizes) > 0, 0
    for i in range(len(sizes)):
        alike &= sizes[i, 0] == sizes[0, 0] and sizes[i, 1] == sizes[0, 1]
        pixels += sizes[i, 0] * sizes[i, 1]
    return (sizes[0, 0], sizes[0, 1], pixels) if alike else (-1, -1, pixels)


@kernel(first=array(COLUMNS), rows=array(None), nogil=False)
def rows_like(first: Ints, rows: Ints, pitch: int) -> Ints:
    """The table of some images of an array, given the row of its first image and the bytes from one to the next."""
    table = np.empty((len(rows), COLUMNS), np.int64)
    for i in range(len(rows)):
        for column in range(COLUMNS):
            table[i, column] = first[column]
        table[i, ADDRESS], table[i, SLOT] = first[ADDRESS] + rows[i] * pitch, i
    return table
