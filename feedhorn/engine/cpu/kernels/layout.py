"""The rows of images that follow one another in new memory."""

from feedhorn.engine.cpu.kernels.bounds import each, kernel
from feedhorn.engine.cpu.kernels.table import (
    ACCESS,
    ADDRESS,
    COLUMNS,
    HEIGHT,
    HIGH,
    LOW,
    OWNED,
    PLANE,
    ROW,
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
