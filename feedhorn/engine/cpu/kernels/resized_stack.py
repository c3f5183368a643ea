"""A bilinear resize that ends a pipeline, written straight into its batch while the pixels are still in the cache."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels import resample
from feedhorn.engine.cpu.kernels.bounds import each, kernel, per_channel, reads
from feedhorn.engine.cpu.kernels.jit import helper, inlined
from feedhorn.engine.cpu.kernels.lanes import fence
from feedhorn.engine.cpu.kernels.mixing import MIXING, Singles, write_pair
from feedhorn.engine.cpu.kernels.move import bytes_or_floats, stack_rows
from feedhorn.engine.cpu.kernels.resample import BILINEAR, FULL, KEPT, LONGEST, SOURCE, START, _taps_fit
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, PLANE, ROW, SPARE_BYTES, STEP, WIDTH, Ints

# Small images are resized several at a time, up to this many bytes.
_GROUP_BYTES = 128 << 10

# These are compiled once for both uses. The kernels here check what they pass, as `bounds` does for Python.
_resize_taps, _filter_images = resample.resize_taps.compiled, resample.filter_images.compiled


@helper
def _is_a_resize_to(axes: Ints, height: int, width: int) -> bool:
    fits, changes = 0 < height < LONGEST and 0 < width < LONGEST, False
    for i in range(len(axes)):
        fits &= axes[i, 0, KEPT] == height and axes[i, 1, KEPT] == width
        for axis in range(2):
            lengths = axes[i, axis]
            fits &= 0 <= lengths[START] < LONGEST and 0 < lengths[SOURCE] < LONGEST and 0 < lengths[FULL] < LONGEST
            changes |= lengths[SOURCE] != lengths[FULL]
    return fits and changes


@helper
def _room(count: int, channels: int, height: int, width: int) -> tuple[Ints, NDArray[np.uint8]]:
    """A table of planar images, and their memory. Mention that after the table's last use, or Numba frees it early."""
    size = channels * height * width + SPARE_BYTES
    table, memory = np.empty((count, STEP + 1), np.int64), np.empty(count * size, np.uint8)
    for i in range(count):
        table[i, ADDRESS], table[i, HEIGHT], table[i, WIDTH] = np.int64(memory.ctypes.data) + i * size, height, width
        table[i, PLANE], table[i, ROW], table[i, STEP] = height * width, width, 1
    return table, memory


@inlined
def _resize(source: Ints, axes: Ints, target: Ints, channels: int) -> bool:
    down, across = np.empty((len(axes), 5), np.int64), np.empty((len(axes), 5), np.int64)
    for i in range(len(axes)):
        for column in range(5):
            down[i, column], across[i, column] = axes[i, 0, column], axes[i, 1, column]
    # As constants, these would have the callees compiled again.
    method, exact = np.int64(BILINEAR), np.bool_(False)
    ys, y_weights = _resize_taps(method, down)
    xs, x_weights = _resize_taps(method, across)
    fits = _taps_fit(source, target, channels, ys, y_weights, xs, x_weights, exact)
    if fits:
        _filter_images(source, target, channels, ys, y_weights, xs, x_weights, exact)
    return fits


@kernel(
    source=reads(planar=False),
    axes=each(2, 5),
    batch=each(None, None, None),
    scale=per_channel(),
    offset=per_channel(),
    needs=bytes_or_floats,
)
def resize_and_stack(source: Ints, axes: Ints, batch: NDArray[Any], scale: NDArray[Any], offset: NDArray[Any]) -> bool:
    """Do what `resize_taps`, `filter_images` and `stack` would. False means that those must be called instead."""
    count, channels, height, width = batch.shape
    if channels != len(scale) or not _is_a_resize_to(axes, height, width):
        return False
    group = min(max(_GROUP_BYTES // (channels * height * width), 1), count)
    resized, memory = _room(group, channels, height, width)
    for first in range(0, count, group):
        end = min(first + group, count)
        if not _resize(source[first:end], axes[first:end], resized[: end - first], channels):
            return False
        stack_rows(resized[: end - first], scale, offset, batch[first:end], batch.size * batch.itemsize)
    memory[0] = 0
    return True


@kernel(source=reads(planar=False), axes=each(2, 5), **MIXING)
def resize_and_mix(
    source: Ints,
    axes: Ints,
    scale: Singles,
    offset: Singles,
    batch: Singles,
    rings: Ints,
    boxes: Ints,
    weights: Singles,
) -> bool:
    """As `resize_and_stack`, with `write_mixed` in place of `stack`."""
    _, channels, height, width = batch.shape
    if not _is_a_resize_to(axes, height, width):
        return False
    # A ring's first image is kept for its last, and the others take turns in two more places.
    resized, memory = _room(3, channels, height, width)
    for ring in rings:
        slot = 0
        for place in range(len(ring) + 1):
            before, slot = slot, 1 + place % 2 if 0 < place < len(ring) else 0
            if place < len(ring):
                i = ring[place]
                if not _resize(source[i : i + 1], axes[i : i + 1], resized[slot : slot + 1], channels):
                    return False
            if place:
                i = ring[place - 1]
                write_pair(
                    resized[before, ADDRESS], resized[slot, ADDRESS], scale, offset, batch[i], boxes[i], weights[i]
                )
    fence()
    memory[0] = 0
    return True
