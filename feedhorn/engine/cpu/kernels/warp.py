"""Warps of contiguous planar images. A matrix maps the centre of an output pixel to its place in the source.

An affine matrix has six numbers. A projection has two more, and divides the place by `m[6] * x + m[7] * y + 1`.
"""

import math

import numpy as np
from numpy import float32, int32, uint8
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import each, kernel, per_channel, reads, writes
from feedhorn.engine.cpu.kernels.jit import helper, pointer
from feedhorn.engine.cpu.kernels.lanes import Code, Lanes, traced
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, PLANE, WIDTH, Floats, Ints

# Pillow cuts off at the image's edge; torchvision's tensor code fades to black, and then, if given one, to the fill.
LINEAR, CUBIC, LINEAR_TENSOR, LINEAR_TENSOR_FILLED = range(4)
_RUN = 8


@kernel(source=reads(), target=writes(like="source"), matrices=each(6), fill=per_channel())
def warp_nearest(source: Ints, target: Ints, matrices: Floats, fill: NDArray[np.uint8], bits: int) -> None:
    """Positions are fixed-point numbers with `bits` places: Pillow's 16 give Pillow's ties."""
    one = float(1 << bits)
    for i in range(len(source)):
        height, width, count, m = source[i, HEIGHT], source[i, WIDTH], source[i, PLANE], matrices[i]
        pixels, result = pointer(source[i, ADDRESS], None), pointer(target[i, ADDRESS], None)
        dx, dy = math.floor(m[0] * one + 0.5), math.floor(m[3] * one + 0.5)
        for y in range(height):
            u = math.floor((m[2] + m[0] * 0.5 + m[1] * 0.5) * one + 0.5) + y * math.floor(m[1] * one + 0.5)
            v = math.floor((m[5] + m[3] * 0.5 + m[4] * 0.5) * one + 0.5) + y * math.floor(m[4] * one + 0.5)
            for x in range(y * width, (y + 1) * width):
                column, row = u >> bits, v >> bits
                if 0 <= column < width and 0 <= row < height:
                    start = row * width + column
                    result[x] = pixels[start]
                    if len(fill) == 3:
                        result[count + x] = pixels[count + start]
                        result[2 * count + x] = pixels[2 * count + start]
                else:
                    for channel in range(len(fill)):
                        result[channel * count + x] = fill[channel]
                u += dx
                v += dy


def _interpolate(values: list[Lanes], t: Lanes) -> Lanes:
    """Between the middle two of two or four values."""
    if len(values) == 2:
        return values[0] + (values[1] - values[0]) * t
    a, b, c, d = values
    return b + t * (c - a + t * (2 * (a - b) + c - d + t * (b - a - c + d)))


def _axis(positions: Lanes, size: Lanes, taps: int, margin: Lanes) -> tuple[list[Lanes], Lanes, Lanes, Lanes]:
    """The pixels that are read, the fraction between them, the share that the image covers, and whether it is hit."""
    end = size.to(float32)
    hit = (positions >= 0 - margin) & (positions < end + margin)
    shifted = (positions + 0.5).at_least(0).at_most(end + 1)
    after = shifted.to(int32)
    places = [(after + (tap - taps // 2)).at_least(0).at_most(size - 1) for tap in range(taps)]
    return places, shifted - after, shifted.at_most(end + 1 - shifted).at_most(1), hit


@traced
def _run(
    code: Code,
    source: Lanes,
    target: Lanes,
    height: Lanes,
    width: Lanes,
    left: Lanes,
    u: Lanes,
    v: Lanes,
    du: Lanes,
    dv: Lanes,
    w: Lanes,
    dw: Lanes,
    fill: Lanes,
    channels: Lanes,
    method: Lanes,
    taps: int,
    projects: bool,
) -> None:
    """Write the next 8 pixels of a row. The first is at (u, v, w) in the source, and each is (du, dv, dw) further."""
    steps, faded = code.constant(range(_RUN), float32), method >= LINEAR_TENSOR
    margin = faded.to(float32) * 0.5
    xs, ys = steps * du + u, steps * dv + v
    if projects:
        xs, ys = xs / (steps * dw + w), ys / (steps * dw + w)
    columns, s, across, hit_column = _axis(xs, width, taps, margin)
    rows, t, down, hit_row = _axis(ys, height, taps, margin)
    covered, starts = across * down, [row * width + columns[0] for row in rows]
    for channel in code.each(channels):
        plane, outside = channel * height * width, code.load(fill + channel, 1).to(float32)
        # A row's taps are among the four bytes from its first one on.
        words = [code.gather(source + plane, start, int32) for start in starts]
        lines = [[(word >> (column - columns[0] << 3) & 255).to(float32) for column in columns] for word in words]
        value = _interpolate([_interpolate(line, s) for line in lines], t)
        dimmed = value * covered
        dimmed = method.equals(LINEAR_TENSOR_FILLED).choose((dimmed - outside) * covered + outside, dimmed)
        result = (hit_column & hit_row).choose(faded.choose(dimmed + 0.5, value), outside)
        result.to(int32).clip_to(uint8).store_first(target + plane, left)


@helper
def _smooth(source: Ints, target: Ints, matrices: Floats, fill: NDArray[np.uint8], method: int, projects: bool) -> None:
    colour, channels = np.int64(fill.ctypes.data), len(fill)
    for i in range(len(source)):
        start, height, width, m = source[i, ADDRESS], source[i, HEIGHT], source[i, WIDTH], matrices[i]
        du, dv, dw, down = m[0], m[3], m[6] if projects else 0.0, m[7] if projects else 0.0
        for y in range(height):
            for x in range(0, width, _RUN):
                u = du * (x + 0.5) + m[1] * (y + 0.5) + m[2]
                v = dv * (x + 0.5) + m[4] * (y + 0.5) + m[5]
                w = dw * (x + 0.5) + down * (y + 0.5) + 1
                end, left = target[i, ADDRESS] + y * width + x, width - x
                if method == CUBIC:
                    _run(start, end, height, width, left, u, v, du, dv, w, dw, colour, channels, method, 4, projects)
                else:
                    _run(start, end, height, width, left, u, v, du, dv, w, dw, colour, channels, method, 2, projects)


@kernel(source=reads(overrun=3), target=writes(like="source", overrun=_RUN), matrices=each(6), fill=per_channel())
def warp_smooth(source: Ints, target: Ints, matrices: Floats, fill: NDArray[np.uint8], method: int) -> None:
    _smooth(source, target, matrices, fill, method, False)


@kernel(source=reads(overrun=3), target=writes(like="source", overrun=_RUN), matrices=each(8), fill=per_channel())
def project_smooth(source: Ints, target: Ints, matrices: Floats, fill: NDArray[np.uint8], method: int) -> None:
    _smooth(source, target, matrices, fill, method, True)


@kernel(source=reads(), target=writes(like="source"), matrices=each(8), fill=per_channel())
def project_nearest(source: Ints, target: Ints, matrices: Floats, fill: NDArray[np.uint8]) -> None:
    for i in range(len(source)):
        height, width, count, m = source[i, HEIGHT], source[i, WIDTH], source[i, PLANE], matrices[i]
        pixels, result = pointer(source[i, ADDRESS], None), pointer(target[i, ADDRESS], None)
        for y in range(height):
            for x in range(width):
                w = m[6] * (x + 0.5) + m[7] * (y + 0.5) + 1
                u = (m[0] * (x + 0.5) + m[1] * (y + 0.5) + m[2]) / w
                v = (m[3] * (x + 0.5) + m[4] * (y + 0.5) + m[5]) / w
                start = int(v) * width + int(u) if 0 <= u < width and 0 <= v < height else -1
                for channel in range(len(fill)):
                    plane = channel * count
                    result[plane + y * width + x] = pixels[plane + start] if start >= 0 else fill[channel]
