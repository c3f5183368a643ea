"""Smooth warps that only slide each row sideways. A whole row then shares its weights, and nothing is gathered."""

import math

import numpy as np
from numpy import float32, int32, uint8
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import each, kernel, per_channel, reads, writes
from feedhorn.engine.cpu.kernels.jit import pointer
from feedhorn.engine.cpu.kernels.lanes import Code, Lanes, traced
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, WIDTH, Floats, Ints

_RUN = 16
# The taps reach two pixels beyond either end of a row.
_MARGIN = 2


@traced
def _slide_run(code: Code, source: Lanes, target: Lanes, left: Lanes, before: Lanes, after: Lanes, last: Lanes) -> None:
    # As differences from the nearest pixel on the left, so that a flat row keeps its level exactly.
    a, b, c, d = (code.load(source + tap, _RUN).to(float32) for tap in range(4))
    (b + ((a - b) * before + (c - b) * after + (d - b) * last)).to(int32).clip_to(uint8).store_first(target, left)


def _finite(source: Ints, target: Ints, slides: Floats, *_: object) -> bool:
    return bool(np.isfinite(slides).all())


@kernel(source=reads(), target=writes(like="source", overrun=_RUN), slides=each(2), fill=per_channel(), needs=_finite)
def slide_rows(source: Ints, target: Ints, slides: Floats, fill: NDArray[np.uint8], cubic: bool) -> None:
    """The pixel at (x, y) comes from `x + slope * y + shift`, as in Pillow. `slides` holds the slope and the shift."""
    for i in range(len(source)):
        height, width = source[i, HEIGHT], source[i, WIDTH]
        # A plane with its edge pixels repeated beside each row.
        pitch = width + 2 * _MARGIN
        padded = np.zeros(height * pitch + _RUN, np.uint8)
        for channel in range(len(fill)):
            for y in range(height):
                row = pointer(source[i, ADDRESS] + (channel * height + y) * width, None)
                copy = pointer(np.int64(padded.ctypes.data) + y * pitch, None)
                for x in range(width):
                    copy[_MARGIN + x] = row[x]
                for x in range(_MARGIN):
                    copy[x], copy[_MARGIN + width + x] = row[0], row[width - 1]
            for y in range(height):
                shift = min(max(slides[i, 0] * (y + 0.5) + slides[i, 1], -width - 1.0), width + 1.0)
                whole = math.floor(shift)
                t = shift - whole
                before, after, last = (
                    (-t * (1 - t) ** 2, t + t * t * (1 - t), t * t * (t - 1)) if cubic else (0.0, t, 0.0)
                )
                # The pixels whose centres land within the row.
                nearest = whole + (t >= 0.5)
                first, stop = min(max(-nearest, 0), width), max(min(width - nearest, width), 0)
                end = target[i, ADDRESS] + (channel * height + y) * width
                result, colour = pointer(end, None), fill[channel]
                for x in range(width):
                    result[x] = colour
                start = np.int64(padded.ctypes.data) + y * pitch + _MARGIN + whole - 1
                for x in range(first, stop, _RUN):
                    _slide_run(start + x, end + x, stop - x, before, after, last)
        # Numba frees an array after its last mention, and addresses do not count.
        padded[0] = 0
