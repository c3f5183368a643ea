"""Copying, converting, filling and padding."""

from typing import Any

from numpy.typing import NDArray

from feedhorn.engine.kernels.jit import helper, kernel, pointer
from feedhorn.engine.kernels.table import ADDRESS, HEIGHT, PLANE, ROW, STEP, WIDTH, Ints

EDGE, REFLECT, SYMMETRIC = range(3)


@helper
def _convert_row(source: Any, step: int, target: Any, target_step: int, width: int, scale: Any, offset: Any) -> None:
    for x in range(width):
        target[x * target_step] = source[x * step] * scale + offset


@kernel
def convert(source: Ints, target: Ints, scale: NDArray[Any], offset: NDArray[Any]) -> None:
    """Write `source * scale + offset`, channel by channel. The source is bytes; the target has the type of `scale`."""
    for i in range(len(source)):
        height, width = source[i, HEIGHT], source[i, WIDTH]
        row, step, target_row, target_step = source[i, ROW], source[i, STEP], target[i, ROW], target[i, STEP]
        if row == width * step and target_row == width * target_step:
            height, width = 1, height * width
        dense = target_step == scale.itemsize
        for channel in range(len(scale)):
            start = source[i, ADDRESS] + channel * source[i, PLANE]
            target_start = target[i, ADDRESS] + channel * target[i, PLANE]
            times, plus = scale[channel], offset[channel]
            for y in range(height):
                pixels, result = pointer(start + y * row, None), pointer(target_start + y * target_row, scale)
                # A constant step is what lets each of these loops be vectorised.
                if dense and step == 1:
                    _convert_row(pixels, 1, result, 1, width, times, plus)
                elif dense and step == -1:
                    _convert_row(pixels, -1, result, 1, width, times, plus)
                elif dense and step == 3:
                    _convert_row(pixels, 3, result, 1, width, times, plus)
                else:
                    _convert_row(pixels, step, result, target_step // scale.itemsize, width, times, plus)


@kernel
def fill(target: Ints, values: NDArray[Any]) -> None:
    """Set each plane of planar images to its value."""
    for i in range(len(target)):
        height, width = target[i, HEIGHT], target[i, WIDTH]
        if target[i, ROW] == width * values.itemsize:
            height, width = 1, height * width
        for channel in range(len(values)):
            value = values[channel]
            for y in range(height):
                row = pointer(target[i, ADDRESS] + channel * target[i, PLANE] + y * target[i, ROW], values)
                for x in range(width):
                    row[x] = value


@helper
def _mirror(position: int, size: int, mode: int) -> int:
    if mode == EDGE or size == 1:
        return min(max(position, 0), size - 1)
    period = 2 * size - (2 if mode == REFLECT else 0)
    position %= period
    return position if position < size else period - position - (0 if mode == REFLECT else 1)


@kernel
def extend_edges(target: Ints, channels: int, borders: Ints, mode: int) -> None:
    """Fill the borders (top, left, bottom, right) of contiguous planar images from the pixels inside them."""
    for i in range(len(target)):
        height, width, top, left = target[i, HEIGHT], target[i, WIDTH], borders[i, 0], borders[i, 1]
        inner_height, inner_width = height - top - borders[i, 2], width - left - borders[i, 3]
        for channel in range(channels):
            plane = pointer(target[i, ADDRESS] + channel * target[i, PLANE], None)
            for border in range(width - inner_width):
                x = border if border < left else border + inner_width
                inner = left + _mirror(x - left, inner_width, mode)
                for y in range(top, top + inner_height):
                    plane[y * width + x] = plane[y * width + inner]
            for border in range(height - inner_height):
                y = border if border < top else border + inner_height
                inner = top + _mirror(y - top, inner_height, mode)
                for x in range(width):
                    plane[y * width + x] = plane[inner * width + x]
