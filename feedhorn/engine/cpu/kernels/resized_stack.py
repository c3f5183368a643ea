"""A bilinear resize that ends a pipeline, written straight into its batch while the pixels are still in the cache."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels import resample
from feedhorn.engine.cpu.kernels.bounds import each, kernel, per_channel, reads
from feedhorn.engine.cpu.kernels.jit import helper
from feedhorn.engine.cpu.kernels.move import bytes_or_floats, stack_rows
from feedhorn.engine.cpu.kernels.resample import BILINEAR, FULL, KEPT, LONGEST, SOURCE, START
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, PLANE, ROW, SPARE_BYTES, STEP, WIDTH, Ints

# Small images are resized several at a time, up to this many bytes.
_GROUP_BYTES = 128 << 10

_resize_taps, _filter_images = helper(resample.resize_taps.function), helper(resample.filter_images.function)
_taps_fit = helper(resample.taps_fit)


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
    fits, changes = 0 < height < LONGEST and 0 < width < LONGEST, False
    for i in range(count):
        for axis in range(2):
            lengths = axes[i, axis]
            fits &= lengths[KEPT] == batch.shape[2 + axis] and 0 <= lengths[START] < LONGEST
            fits &= 0 < lengths[SOURCE] < LONGEST and 0 < lengths[FULL] < LONGEST
            changes |= lengths[SOURCE] != lengths[FULL]
    if not (fits and changes):
        return False

    size = channels * height * width
    group = min(max(_GROUP_BYTES // size, 1), count)
    scratch, resized = np.empty(group * size + SPARE_BYTES, np.uint8), np.empty((group, STEP + 1), np.int64)
    for i in range(group):
        resized[i, ADDRESS], resized[i, HEIGHT], resized[i, WIDTH] = (
            np.int64(scratch.ctypes.data) + i * size,
            height,
            width,
        )
        resized[i, PLANE], resized[i, ROW], resized[i, STEP] = height * width, width, 1
    for first in range(0, count, group):
        end = min(first + group, count)
        some, middle = source[first:end], resized[: end - first]
        ys, y_weights = _resize_taps(BILINEAR, axes[first:end, 0])
        xs, x_weights = _resize_taps(BILINEAR, axes[first:end, 1])
        if not _taps_fit(some, middle, channels, ys, y_weights, xs, x_weights, False):
            return False
        _filter_images(some, middle, channels, ys, y_weights, xs, x_weights, False)
        stack_rows(middle, scale, offset, batch[first:end], batch.size * batch.itemsize)
    # Numba frees an array after its last mention, and addresses do not count.
    scratch[0] = 0
    return True
