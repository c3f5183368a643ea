"""Albumentations' changes of colour, in place on contiguous planar images."""

import numpy as np
from numpy import float32, int32, uint8
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import each, kernel, reads, writes
from feedhorn.engine.cpu.kernels.jit import pointer
from feedhorn.engine.cpu.kernels.lanes import Code, Lanes, traced
from feedhorn.engine.cpu.kernels.table import ADDRESS, PLANE, Floats, Ints

_RUN = 16
# OpenCV's hue has this many steps to a sixth of the colour circle.
_SECTOR = 30


@traced
def _line_run(code: Code, start: Lanes, left: Lanes, factor: Lanes, offset: Lanes) -> None:
    levels = code.load(start, _RUN).to(float32) * factor + offset
    levels.at_least(0).at_most(255).to(int32).to(uint8).store_first(start, left)


@kernel(images=writes(overrun=_RUN - 1), factors=each(), offsets=each(3))
def scale_and_shift(images: Ints, channels: int, factors: Floats, offsets: Floats) -> None:
    """`level * factor + offset`, clipped and rounded down, with an offset for each of up to three channels."""
    for i in range(len(images)):
        count = images[i, PLANE]
        for channel in range(channels):
            start, factor, offset = images[i, ADDRESS] + channel * count, factors[i], offsets[i, channel % 3]
            for x in range(0, count, _RUN):
                _line_run(start + x, count - x, factor, offset)


@kernel(images=reads())
def mean_levels(images: Ints, channels: int) -> Floats:
    means = np.empty(len(images))
    for i in range(len(images)):
        levels, count, total = pointer(images[i, ADDRESS], None), channels * images[i, PLANE], 0
        for x in range(count):
            total += levels[x]
        means[i] = total / count
    return means


@kernel(images=writes(), tables=each(256))
def look_up(images: Ints, channels: int, tables: NDArray[np.uint8]) -> None:
    """Replace each level by its entry in the image's row of (N, 256) tables."""
    for i in range(len(images)):
        levels, table = pointer(images[i, ADDRESS], None), tables[i]
        for x in range(channels * images[i, PLANE]):
            levels[x] = table[levels[x]]


def _quotient(top: Lanes, factor: int, bottom: Lanes) -> Lanes:
    """`top * factor / bottom` as OpenCV rounds it: through a reciprocal with 12 binary places."""
    divisor = bottom.at_least(1).to(float32)
    return top * ((divisor * 0.5 + (factor << 12)) / divisor).to(int32) + 2048 >> 12


@traced
def _hsv_run(code: Code, start: Lanes, plane: Lanes, left: Lanes, turn: Lanes, richer: Lanes, lighter: Lanes) -> None:
    red, green, blue = (code.load(start + plane * channel, _RUN).to(int32) for channel in range(3))
    high = red.at_least(green).at_least(blue)
    chroma = high - red.at_most(green).at_most(blue)
    sectors = green.equals(high).choose(blue - red + 2 * chroma, red - green + 4 * chroma)
    hue = _quotient(red.equals(high).choose(green - blue, sectors), _SECTOR, chroma) + turn
    hue = (hue < 0).choose(hue + 6 * _SECTOR, (hue >= 6 * _SECTOR).choose(hue - 6 * _SECTOR, hue))
    # Grey stays grey.
    saturation = (chroma > 0).choose((_quotient(chroma, 255, high) + richer).at_least(0).at_most(255), 0)
    value = (high + lighter).at_least(0).at_most(255).to(float32)
    depth = value * saturation * (1 / (255 * _SECTOR))
    dips = 2 * _SECTOR - abs(hue - 3 * _SECTOR), abs(hue - 2 * _SECTOR) - _SECTOR, abs(hue - 4 * _SECTOR) - _SECTOR
    for channel, dip in enumerate(dips):
        level = value + 1e-4 - depth * dip.at_least(0).at_most(_SECTOR)
        level.to(int32).to(uint8).store_first(start + plane * channel, left)


@kernel(images=writes(overrun=_RUN - 1, channels=3), shifts=each(3))
def shift_hsv(images: Ints, shifts: Ints) -> None:
    """Add (N, 3) whole steps to the hue, saturation and value of RGB images."""
    for i in range(len(images)):
        start, count, turn = images[i, ADDRESS], images[i, PLANE], shifts[i, 0] % (6 * _SECTOR)
        for x in range(0, count, _RUN):
            _hsv_run(start + x, count, count - x, turn, shifts[i, 1], shifts[i, 2])
