"""Copying, converting, filling and padding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import KernelError, each, kernel, late, per_channel, reads, writes
from feedhorn.engine.cpu.kernels.jit import helper, pointer
from feedhorn.engine.cpu.kernels.lanes import Code, Lanes, fence, traced
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, PLANE, ROW, SIZE, STEP, WIDTH, Ints

EDGE, REFLECT, SYMMETRIC = range(3)
PAD_MODES = {"constant": None, "edge": EDGE, "reflect": REFLECT, "symmetric": SYMMETRIC}
BLOCK = 16
# More floats than this would only push other data out of the caches on their way to memory.
_STREAMED_BYTES = 8 << 20


@traced
def _convert_row(
    code: Code,
    source: Lanes,
    step: int,
    target: Lanes,
    width: Lanes,
    scale: Lanes,
    offset: Lanes,
    mask: Lanes,
    ahead: Lanes,
) -> None:
    """Read 16 bytes or more, `step` apart. Write them as they are or, if `scale` is a float, scaled and shifted."""
    places = [lane * step for lane in range(BLOCK)]
    for block in code.each((width + (BLOCK - 1)) / BLOCK):
        code.prefetch(ahead + block * BLOCK)
        # The last block overlaps the one before it, so that nothing beyond the row is touched.
        x = (block * BLOCK).at_most(width - BLOCK)
        run = code.load(source + x * step + min(places), max(places) - min(places) + 1)
        values, end = run.pick(place - min(places) for place in places), target + x * scale.kind.itemsize
        if scale.kind.kind == "f":
            (values.to(scale.kind) * scale + offset).stream(end, mask)
        else:
            values.store(end)


@helper
def _convert(source: Ints, target: Ints, scale: NDArray[Any], offset: NDArray[Any], total: int) -> None:
    """`total` is how many bytes are written before any of them is read."""
    size, mask = scale.itemsize, 0 if total > _STREAMED_BYTES else -1
    for i in range(len(source)):
        height, width = source[i, HEIGHT], source[i, WIDTH]
        row, step, target_row, target_step = source[i, ROW], source[i, STEP], target[i, ROW], target[i, STEP]
        # A small image is over before the processor has seen it coming: fetch a later one meanwhile.
        ahead = source[min(i + 2, len(source) - 1), ADDRESS]
        if row == width * step and target_row == width * target_step:
            height, width = 1, height * width
        blocks = target_step == size and width >= BLOCK and (abs(step) == 1 or abs(step) == 3)
        for channel in range(len(scale)):
            start = source[i, ADDRESS] + channel * source[i, PLANE]
            end = target[i, ADDRESS] + channel * target[i, PLANE]
            times, plus = scale[channel], offset[channel]
            for _ in range(height):
                if not blocks:
                    for x in range(width):
                        pointer(end + x * target_step, scale)[0] = pointer(start + x * step, None)[0] * times + plus
                elif step == 1:
                    _convert_row(start, 1, end, width, times, plus, mask, ahead)
                elif step == -1:
                    _convert_row(start, -1, end, width, times, plus, mask, ahead)
                elif step == 3:
                    _convert_row(start, 3, end, width, times, plus, mask, ahead)
                else:
                    _convert_row(start, -3, end, width, times, plus, mask, ahead)
                start, end, ahead = start + row, end + target_row, ahead + width
    fence()


def bytes_or_floats(*arguments: Any) -> bool:
    *_, scale, offset = arguments
    return bool(scale.dtype.char in "Bf" and scale.dtype == offset.dtype)


@kernel(
    source=reads(planar=False),
    target=writes(planar=False, like="source", type_of="scale"),
    scale=per_channel(),
    offset=per_channel(),
    needs=bytes_or_floats,
)
def convert(source: Ints, target: Ints, scale: NDArray[Any], offset: NDArray[Any]) -> None:
    """Write `source * scale + offset`, channel by channel. Bytes are copied as they are."""
    total = 0
    for i in range(len(source)):
        total += source[i, HEIGHT] * source[i, WIDTH] * scale.itemsize * len(scale)
    _convert(source, target, scale, offset, total)


@helper
def stack_rows(source: Ints, scale: NDArray[Any], offset: NDArray[Any], batch: NDArray[Any], total: int) -> None:
    count, channels, height, width = batch.shape
    if len(source) != count or channels != len(scale) or batch.itemsize != scale.itemsize:
        raise KernelError("stack was stopped: its batch has another length, channel count or type than its images.")
    target = np.empty((count, STEP + 1), np.int64)
    for i in range(count):
        if source[i, HEIGHT] != height or source[i, WIDTH] != width:
            raise KernelError("stack was stopped: its images differ in size from its batch.")
        target[i, ADDRESS] = np.int64(batch.ctypes.data) + i * batch.strides[0]
        target[i, PLANE], target[i, ROW], target[i, STEP] = batch.strides[1:]
    _convert(source, target, scale, offset, total)


@kernel(source=reads(planar=False), scale=per_channel(), offset=per_channel(), batch=late(), needs=bytes_or_floats)
def stack(source: Ints, scale: NDArray[Any], offset: NDArray[Any], first: int, batch: NDArray[Any]) -> None:
    """As `convert`, from image number `first` on, into an (N, C, H, W) array."""
    stack_rows(source[first : first + len(batch)], scale, offset, batch, batch.size * batch.itemsize)


def _adjacent(target: Ints, values: NDArray[Any]) -> bool:
    return bool((target[:, STEP] == values.itemsize).all())


@kernel(target=writes(planar=False, type_of="values"), values=per_channel(), needs=_adjacent)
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


def _borders_fit(target: Ints, channels: int, borders: Ints, mode: int) -> bool:
    return bool((borders >= 0).all() and (borders[:, :2] < target[:, SIZE] - borders[:, 2:]).all())


@kernel(target=writes(), borders=each(4), needs=_borders_fit)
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
