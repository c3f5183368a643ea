"""Swapping the rows and columns of contiguous planar images."""

import numpy as np

from feedhorn.engine.cpu.kernels.bounds import kernel, reads, writes
from feedhorn.engine.cpu.kernels.lanes import Code, Lanes, traced
from feedhorn.engine.cpu.kernels.strips import BLOCK, LANES, rows_to_columns
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, PLANE, SIZE, WIDTH, Ints

# The least height and width.
SMALLEST = LANES, BLOCK


@traced
def _spread(code: Code, columns: Lanes, target: Lanes, pitch: Lanes) -> None:
    for column in range(BLOCK):
        code.load(columns + column * LANES, LANES).store(target + pitch * column)


def _blocks_fit(source: Ints, target: Ints, channels: int) -> bool:
    return bool(((source[:, SIZE] >= SMALLEST) & (source[:, SIZE] == target[:, SIZE][:, ::-1])).all())


@kernel(source=reads(), target=writes(), needs=_blocks_fit)
def transpose(source: Ints, target: Ints, channels: int) -> None:
    rows, columns = np.empty(LANES, np.int64), np.empty(BLOCK * LANES, np.uint8)
    for i in range(len(source)):
        height, width = source[i, HEIGHT], source[i, WIDTH]
        for plane in range(0, channels * source[i, PLANE], source[i, PLANE]):
            for strip in range(0, height, LANES):
                # The last blocks overlap those before them, so that nothing beyond the image is touched.
                y = min(strip, height - LANES)
                for lane in range(LANES):
                    rows[lane] = source[i, ADDRESS] + plane + (y + lane) * width
                for block in range(0, width, BLOCK):
                    x = min(block, width - BLOCK)
                    rows_to_columns(np.int64(rows.ctypes.data), x, np.int64(columns.ctypes.data))
                    _spread(np.int64(columns.ctypes.data), target[i, ADDRESS] + plane + x * height + y, height)
    # Numba frees an array after its last mention, and addresses do not count.
    columns[0] = rows[0]
