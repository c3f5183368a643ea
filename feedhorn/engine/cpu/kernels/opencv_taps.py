"""The weights of OpenCV's resizes, for `resample.filter_images`. Only the average over areas is antialiased."""

import math

import numpy as np

from feedhorn.engine.cpu.kernels.bounds import each, kernel
from feedhorn.engine.cpu.kernels.resample import FLIPPED, FULL, KEPT, SOURCE, START, Weights, lengths_fit
from feedhorn.engine.cpu.kernels.strips import WEIGHT_BITS
from feedhorn.engine.cpu.kernels.table import Ints

# Apart from the methods of `resample`. AREA_START is what OpenCV makes of AREA where either side grows.
METHODS = NEAREST, LINEAR, AREA, AREA_START = range(16, 20)


@kernel(axes=each(5), needs=lengths_fit)
def resize_taps(method: int, axes: Ints) -> tuple[Ints, Weights]:
    """As `resample.resize_taps`."""
    firsts = np.empty((len(axes), 1 + axes[:, KEPT].max()), np.int64)
    for i in range(len(axes)):
        taps = math.ceil(axes[i, SOURCE] / axes[i, FULL]) + 1 if method == AREA else 1 if method == NEAREST else 2
        firsts[i, 0] = min(taps, axes[i, SOURCE])
    weights = np.empty((len(axes), (firsts[:, 0] * axes[:, KEPT]).max()), np.int32)
    for i in range(len(axes)):
        size, start, count, taps = axes[i, SOURCE], axes[i, START], axes[i, KEPT], firsts[i, 0]
        # OpenCV's own arithmetic decides the ties.
        growth = axes[i, FULL] / size
        scale = 1 / growth
        for x in range(count):
            place = start + (count - 1 - x if axes[i, FLIPPED] else x)
            # Each method averages the source over a stretch, and for most of them it is one pixel long.
            low, length = place * scale, scale if method == AREA else 1.0
            if method == NEAREST:
                low = np.floor(low)
            elif method == LINEAR:
                low += (scale - 1) / 2
            elif method == AREA_START:
                low = np.floor(low) + max(np.float32(place + 1 - (np.floor(low) + 1) * growth), 0.0) % 1.0  # type: ignore[operator]
            low = max(min(low, size - length), 0.0)
            first = firsts[i, 1 + x] = min(int(low), size - taps)
            for tap in range(taps):
                overlap = max(min(low + length, first + tap + 1) - max(low, first + tap), 0.0)
                weights[i, x * taps + tap] = int(overlap / length * (1 << WEIGHT_BITS) + 0.5)
    return firsts, weights
