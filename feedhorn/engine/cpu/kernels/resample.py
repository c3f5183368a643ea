"""Every resize.

As in Pillow, the horizontal pass comes first and is rounded to bytes. It runs on strips of 32 rows, transposed, so that
both passes are the same vector operation and the result comes out planar.
"""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import each, kernel, reads, writes
from feedhorn.engine.cpu.kernels.jit import compiled, helper, pointer
from feedhorn.engine.cpu.kernels.lanes import prefetch
from feedhorn.engine.cpu.kernels.strips import (
    BLOCK,
    LANES,
    MOST_NARROW_TAPS,
    WEIGHT_BITS,
    columns_to_rows,
    filter_rows,
    narrow,
    rows_to_columns,
    weighted_sums,
)
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, PLANE, ROW, STEP, WIDTH, Ints

BILINEAR, BICUBIC, NEAREST_PILLOW, NEAREST_TORCH, NEAREST_EXACT_TORCH = range(5)
# Has the taps of `BICUBIC`, but always resizes across first.
BICUBIC_TORCH = -1
# The columns of a row of `axes`: the input's length, the whole output's, the start and length of the part that is
# wanted, and 1 if that part is to be flipped.
SOURCE, FULL, START, KEPT, FLIPPED = range(5)
LONGEST = 1 << 30
_ONE = 1 << WEIGHT_BITS

Weights = NDArray[np.int32]


def lengths_fit(method: int, axes: Ints) -> bool:
    return bool((axes >= (1, 1, 0, 1, 0)).all() and axes.max(initial=0) < LONGEST)


@kernel(axes=each(5), needs=lengths_fit)
def resize_taps(method: int, axes: Ints) -> tuple[Ints, Weights]:
    """Weights along one axis, for each image.

    The result is, for each image, the number of taps and then each output's first input; and each output's weights.
    """
    reach = 2.0 if method == BICUBIC else 1.0
    longest = widest = most = 1
    for i in range(len(axes)):
        taps = math.ceil(2 * reach * max(axes[i, SOURCE] / axes[i, FULL], 1.0))
        longest, widest, most = max(longest, axes[i, KEPT]), max(widest, taps), max(most, taps * axes[i, KEPT])
    firsts = np.empty((len(axes), 1 + longest), np.int64)
    weights = np.empty((len(axes), most), np.int32)
    exact = np.empty(widest, np.float64)
    for i in range(len(axes)):
        size, start, count = axes[i, SOURCE], axes[i, START], axes[i, KEPT]
        scale, flipped = size / axes[i, FULL], axes[i, FLIPPED]
        if method >= NEAREST_PILLOW:
            firsts[i, 0] = 1
            position = scale * 0.5
            shift = np.float32(0.5 if method == NEAREST_EXACT_TORCH else 0.0)
            for x in range(start + count):
                if x >= start:
                    # Each library's own arithmetic decides the ties.
                    nearest = position if method == NEAREST_PILLOW else (np.float32(x) + shift) * np.float32(scale)
                    firsts[i, start + count - x if flipped else 1 + x - start] = min(int(nearest), size - 1)
                    weights[i, x - start] = _ONE
                position += scale
            continue
        stretch = max(scale, 1.0)
        support = stretch * reach
        shrink = 1.0 / stretch
        taps = firsts[i, 0] = min(math.ceil(2 * support), size)
        for x in range(count):
            centre = ((count - 1 - x if flipped else x) + start + 0.5) * scale
            first = firsts[i, 1 + x] = min(max(int(centre - support + 0.5), 0), size - taps)
            total = 0.0
            for tap in range(taps):
                t = abs((tap + first - centre + 0.5) * shrink)
                if method == BILINEAR:
                    weight = 1.0 - t if t < 1.0 else 0.0
                elif t < 1.0:
                    weight = (1.5 * t - 2.5) * t * t + 1
                else:
                    weight = (((t - 5) * t + 8) * t - 4) * -0.5 if t < 2.0 else 0.0
                exact[tap] = weight
                total += weight
            for tap in range(taps):
                weights[i, x * taps + tap] = int(exact[tap] / total * _ONE + math.copysign(0.5, exact[tap]))
    return firsts, weights


@helper
def _transpose_strip(rows: Ints, offset: int, length: int, target: int) -> None:
    if length >= BLOCK:
        for x in range(0, length, BLOCK):
            # The last block overlaps the one before it, so that nothing is read beyond the image.
            start = min(x, length - BLOCK)
            rows_to_columns(np.int64(rows.ctypes.data), offset + start, target + start * LANES)
    else:
        for lane in range(LANES):
            row, column = pointer(rows[lane] + offset, None), pointer(target + lane, None)
            for x in range(length):
                column[x * LANES] = row[x]


@helper
def _axis_fits(firsts: Ints, weights: Weights, i: int, size: int, count: int) -> bool:
    if count >= firsts.shape[1] or not 0 < firsts[i, 0] <= size or firsts[i, 0] * count > weights.shape[1]:
        return False
    low, high = min(firsts[i, 1], firsts[i, count]), max(firsts[i, 1], firsts[i, count])
    fits = (low >= 0) & (high <= size - firsts[i, 0])
    for x in range(count):
        fits &= (low <= firsts[i, 1 + x]) & (firsts[i, 1 + x] <= high)
    return fits


@partial(compiled, nogil=False)
def _taps_fit(
    source: Ints, target: Ints, channels: int, ys: Ints, y_weights: Weights, xs: Ints, x_weights: Weights, exact: bool
) -> bool:
    """Whether the source is planar or interleaved, and each output's taps lie in it, between those of the two ends."""
    fits = True
    for i in range(len(source)):
        fits &= (source[i, STEP] == 1) | ((source[i, STEP] == channels) & (source[i, PLANE] == 1))
        fits &= _axis_fits(ys, y_weights, i, source[i, HEIGHT], target[i, HEIGHT])
        fits &= _axis_fits(xs, x_weights, i, source[i, WIDTH], target[i, WIDTH])
    return fits


@kernel(
    source=reads(planar=False),
    target=writes(overrun=31),
    ys=each(None),
    y_weights=each(None),
    xs=each(None),
    x_weights=each(None),
    needs=_taps_fit,
)
def filter_images(
    source: Ints, target: Ints, channels: int, ys: Ints, y_weights: Weights, xs: Ints, x_weights: Weights, exact: bool
) -> None:
    """Filter planar or interleaved images into planar ones.

    Negative weights need `exact`, which is Pillow's arithmetic. Otherwise short filters are summed in 16 bits: the
    first pass errs only downwards and the second only upwards, so the result stays within one level of the exact one.
    """
    rows, starts = np.empty(LANES, np.int64), np.empty(ys.shape[1], np.int64)
    needed = 0
    for i in range(len(source)):
        pitch = channels * target[i, WIDTH] + 2 * LANES
        needed = max(needed, pitch * (source[i, HEIGHT] + 2 * LANES) + channels * source[i, WIDTH] * LANES + 64)
    scratch, narrowed = np.empty(needed, np.uint8), np.empty(x_weights.shape[1] + y_weights.shape[1], np.int32)

    for i in range(len(source)):
        height, width, step = target[i, HEIGHT], target[i, WIDTH], source[i, STEP]
        y_taps, x_taps = ys[i, 0], xs[i, 0]
        top, bottom = min(ys[i, 1], ys[i, height]), max(ys[i, 1], ys[i, height]) + y_taps
        left, span = min(xs[i, 1], xs[i, width]), abs(xs[i, width] - xs[i, 1]) + x_taps
        pitch = (channels * width + 2 * LANES - 1) // LANES * LANES
        columns = (np.int64(scratch.ctypes.data) + 63) // 64 * 64
        filtered = columns + channels * span * LANES
        middle = filtered + pitch * LANES
        padded, pace = (width + LANES - 1) // LANES * LANES, LANES * source[i, ROW]
        runs, plane = (channels, span) if step == 1 else (1, 1)
        x_table = np.int64(x_weights.ctypes.data) + i * x_weights.strides[0]
        y_table = np.int64(y_weights.ctypes.data) + i * y_weights.strides[0]
        x_slack = y_slack = -1
        if not exact and max(x_taps, y_taps) <= MOST_NARROW_TAPS:
            x_slack, y_slack, start = 0, 2 * y_taps, np.int64(narrowed.ctypes.data)
            narrow(x_table, width * x_taps, start, narrowed)
            narrow(y_table, height * y_taps, start + x_weights.shape[1] * 4, narrowed)
            x_table, y_table = start, start + x_weights.shape[1] * 4

        for strip in range(top, bottom, LANES):
            row = source[i, ADDRESS] + strip * source[i, ROW] + left * step
            for lane in range(LANES):
                rows[lane] = row
                row += source[i, ROW] if strip + lane + 1 < bottom else 0
            for run in range(runs):
                _transpose_strip(rows, run * source[i, PLANE], span * step, columns + run * span * LANES)
            # Rows of a crop are too short for the processor to see coming: fetch the next strip meanwhile.
            lines = (span * step // 64 + 2) * LANES // padded + 1 if step > 1 and strip + LANES < bottom else 0
            for x in range(width):
                ahead = rows[x & LANES - 1] + pace + x // LANES * lines * 64
                for line in range(lines):
                    prefetch(ahead + line * 64)
                start, weights = columns + (xs[i, 1 + x] - left) * step * LANES, x_table + 4 * x * x_taps
                result = filtered + x * LANES
                weighted_sums(
                    start, plane * LANES, step * LANES, weights, x_taps, result, width * LANES, channels, x_slack
                )
            for x in range(0, channels * width, BLOCK):
                columns_to_rows(filtered + x * LANES, middle + (strip - top) * pitch + x, pitch)

        for y in range(height):
            starts[y] = (ys[i, 1 + y] - top) * pitch
        end = target[i, ADDRESS]
        filter_rows(middle, starts, width, pitch, y_table, 4 * y_taps, y_taps, y_slack, end, channels, height, width)
    # Numba frees an array after its last mention, and addresses do not count.
    scratch[0] = rows[0] + narrowed[0]
