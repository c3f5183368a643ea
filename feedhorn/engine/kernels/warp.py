"""Affine warps of contiguous planar images. A matrix maps the centre of an output pixel to its place in the source."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.kernels.jit import helper, kernel, pointer
from feedhorn.engine.kernels.table import ADDRESS, HEIGHT, PLANE, WIDTH, Floats, Ints

# Pillow cuts off at the image's edge; torchvision's tensor code fades to black, and then, if given one, to the fill.
LINEAR, CUBIC, LINEAR_TENSOR, LINEAR_TENSOR_FILLED = range(4)


@kernel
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


@helper
def _cubic(a: float, b: float, c: float, d: float, t: float) -> float:
    return b + t * (c - a + t * (2 * (a - b) + c - d + t * (b - a - c + d)))


@helper
def _cubic_row(plane: Any, row: int, height: int, width: int, left: int, t: float) -> float:
    start, last = min(max(row, 0), height - 1) * width, width - 1
    a, b = float(plane[start + max(left - 1, 0)]), float(plane[start + max(left, 0)])
    return _cubic(a, b, float(plane[start + min(left + 1, last)]), float(plane[start + min(left + 2, last)]), t)


@kernel
def warp_smooth(source: Ints, target: Ints, matrices: Floats, fill: NDArray[np.uint8], method: int) -> None:
    margin = 0.5 if method >= LINEAR_TENSOR else 0.0
    for i in range(len(source)):
        height, width, count, m = source[i, HEIGHT], source[i, WIDTH], source[i, PLANE], matrices[i]
        result = pointer(target[i, ADDRESS], None)
        for y in range(height):
            for x in range(width):
                u = m[0] * (x + 0.5) + m[1] * (y + 0.5) + m[2]
                v = m[3] * (x + 0.5) + m[4] * (y + 0.5) + m[5]
                if not (-margin <= u < width + margin and -margin <= v < height + margin):
                    for channel in range(len(fill)):
                        result[channel * count + y * width + x] = fill[channel]
                    continue
                left, top = math.floor(u - 0.5), math.floor(v - 0.5)
                s, t = u - 0.5 - left, v - 0.5 - top
                x0, x1 = max(left, 0), min(left + 1, width - 1)
                y0, y1 = max(top, 0) * width, min(top + 1, height - 1) * width
                across = s if left < 0 else 1 - s if left == width - 1 else 1.0
                covered = across * (t if top < 0 else 1 - t if top == height - 1 else 1.0)
                for channel in range(len(fill)):
                    plane = pointer(source[i, ADDRESS] + channel * count, None)
                    if method == CUBIC:
                        value = _cubic(
                            _cubic_row(plane, top - 1, height, width, left, s),
                            _cubic_row(plane, top, height, width, left, s),
                            _cubic_row(plane, top + 1, height, width, left, s),
                            _cubic_row(plane, top + 2, height, width, left, s),
                            t,
                        )
                        value = 0.0 if value < 0 else 255.0 if value > 255 else value
                    else:
                        upper = plane[y0 + x0] + (float(plane[y0 + x1]) - plane[y0 + x0]) * s
                        lower = plane[y1 + x0] + (float(plane[y1 + x1]) - plane[y1 + x0]) * s
                        value = upper + (lower - upper) * t
                    if method == LINEAR_TENSOR:
                        value = value * covered + 0.5
                    elif method == LINEAR_TENSOR_FILLED:
                        value = (value * covered - fill[channel]) * covered + fill[channel] + 0.5
                    result[channel * count + y * width + x] = int(value)
