"""The Gaussian blur of contiguous planar images, with reflected edges."""

import math

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import each, kernel, reads, writes
from feedhorn.engine.cpu.kernels.jit import helper, pointer
from feedhorn.engine.cpu.kernels.lanes import Code, Lanes, traced
from feedhorn.engine.cpu.kernels.strips import LANES, MOST_NARROW_TAPS, WEIGHT_BITS, filter_rows, narrow
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, SIZE, WIDTH, Floats, Ints

# Beyond this many deviations a Gaussian holds less than a tenth of a grey level.
_REACH = 3.6


@helper
def _bell(sigma: float, reach: int, weights: NDArray[np.int32], narrowed: bool) -> int:
    """Fill in the weights, and return the slack that evens out what their sums lose."""
    total, taps, start = 0.0, 2 * reach + 1, np.int64(weights.ctypes.data)
    for distance in range(-reach, reach + 1):
        total += math.exp(-0.5 * (distance / sigma) ** 2)
    for distance in range(-reach, reach + 1):
        weights[reach + distance] = int(math.exp(-0.5 * (distance / sigma) ** 2) / total * (1 << WEIGHT_BITS) + 0.5)
    if not narrowed:
        return -1
    narrow(start, taps, start, weights)
    return 3 * taps // 4


@traced
def _copy_run(code: Code, source: Lanes, target: Lanes) -> None:
    code.load(source, LANES).store(target)


def _radii_fit(source: Ints, target: Ints, channels: int, y_radius: int, x_radius: int, sigmas: Floats) -> bool:
    return bool(min(y_radius, x_radius) >= 0 and (source[:, SIZE] > (y_radius, x_radius)).all() and (sigmas >= 0).all())


@kernel(source=reads(overrun=31), target=writes(like="source", overrun=31), sigmas=each(), needs=_radii_fit)
def blur(source: Ints, target: Ints, channels: int, y_radius: int, x_radius: int, sigmas: Floats) -> None:
    tallest, widest = 0, 0
    for i in range(len(source)):
        tallest, widest = max(tallest, source[i, HEIGHT]), max(widest, source[i, WIDTH])
    half = channels * (tallest + 2 * y_radius) * (widest + 2 * x_radius) + 2 * LANES
    scratch, rows = np.empty(2 * half, np.uint8), np.empty(tallest + 2 * y_radius, np.int64)
    weights = np.empty(2 * max(y_radius, x_radius) + 1, np.int32)
    padded, table = np.int64(scratch.ctypes.data), np.int64(weights.ctypes.data)

    for i in range(len(source)):
        height, width, reach = source[i, HEIGHT], source[i, WIDTH], int(min(_REACH * sigmas[i] + 0.5, half))
        above, left = min(y_radius, reach), min(x_radius, reach)
        pitch, taller, narrowed = width + 2 * left, height + 2 * above, 2 * max(above, left) < MOST_NARROW_TAPS
        for y in range(channels * height):
            start, end = source[i, ADDRESS] + y * width, padded + y * pitch + left
            for x in range(0, width, LANES):
                _copy_run(start + x, end + x)
            row, copy = pointer(start, None), pointer(end - left, None)
            for x in range(left):
                copy[x], copy[left + width + x] = row[left - x], row[width - 2 - x]

        for y in range(taller):
            rows[y] = (height - 1 - abs(height - 1 - abs(y - above))) * pitch
        slack = _bell(sigmas[i], left, weights, narrowed)
        filter_rows(
            padded, rows, height * pitch, 1, table, 0, 2 * left + 1, slack, padded + half, channels, taller, width
        )

        for y in range(height):
            rows[y] = y * width
        slack, end = _bell(sigmas[i], above, weights, narrowed), target[i, ADDRESS]
        filter_rows(
            padded + half, rows, taller * width, width, table, 0, 2 * above + 1, slack, end, channels, height, width
        )
    # Numba frees an array after its last mention, and addresses do not count.
    scratch[0] = weights[0]
