"""A bilinear resize that ends a pipeline, written straight into its batch while the pixels are still in the cache."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels import resample
from feedhorn.engine.cpu.kernels.bounds import each, kernel, late, per_channel, reads, streams
from feedhorn.engine.cpu.kernels.jit import helper, inlined
from feedhorn.engine.cpu.kernels.lanes import fence
from feedhorn.engine.cpu.kernels.mixing import MIXING, Singles, write_pair
from feedhorn.engine.cpu.kernels.move import bytes_or_floats, stack_rows
from feedhorn.engine.cpu.kernels.reading import DEPTH, READS, SHORT, TIME, finish_reads, place_rows, start_reads
from feedhorn.engine.cpu.kernels.resample import BILINEAR, FULL, KEPT, LONGEST, SOURCE, START, _taps_fit
from feedhorn.engine.cpu.kernels.system_calls import Bytes
from feedhorn.engine.cpu.kernels.table import ADDRESS, COLUMNS, HEIGHT, PLANE, ROW, SPARE_BYTES, STEP, WIDTH, Ints

# Small images are resized several at a time, up to this many bytes.
_GROUP_BYTES = 128 << 10
_READ_TOGETHER = DEPTH // 2

Values = NDArray[Any]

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


@inlined
def _write(source: Ints, axes: Ints, scale: Values, offset: Values, batch: Values, total: int) -> bool:
    count, channels, height, width = batch.shape
    group = max(min(_GROUP_BYTES // (channels * height * width), count), 1)
    resized, memory = _room(group, channels, height, width)
    for first in range(0, count, group):
        end = min(first + group, count)
        if not _resize(source[first:end], axes[first:end], resized[: end - first], channels):
            return False
        stack_rows(resized[: end - first], scale, offset, batch[first:end], total)
    memory[0] = 0
    return True


@helper
def _suit(axes: Ints, channels: int, batch: Values) -> bool:
    count, planes, height, width = batch.shape
    return count == len(axes) and planes == channels and _is_a_resize_to(axes, height, width)


@helper
def _rows(table: Ints, first: int, count: int) -> Ints:
    """A copy. A bound table is read-only, and for that type the callees would be compiled again."""
    rows = np.empty((count, COLUMNS), np.int64)
    for i in range(count):
        for column in range(COLUMNS):
            rows[i, column] = table[first + i, column]
    return rows


_STACKING: dict[str, Any] = {"axes": each(2, 5), "scale": per_channel(), "offset": per_channel(), "batch": late()}


@kernel(source=reads(planar=False), needs=bytes_or_floats, **_STACKING)
def resize_and_stack(source: Ints, axes: Ints, scale: Values, offset: Values, first: int, batch: Values) -> bool:
    """Do what `resize_taps`, `filter_images` and `stack` would. False means that those must be called instead."""
    axes = axes[first : first + len(batch)]
    if first < 0 or not _suit(axes, len(scale), batch):
        return False
    return _write(_rows(source, first, len(batch)), axes, scale, offset, batch, batch.size * batch.itemsize)


@kernel(source=streams(), needs=bytes_or_floats, memory=late(), files=late(), **_STACKING)
def read_resize_and_stack(
    source: Ints,
    axes: Ints,
    scale: Values,
    offset: Values,
    first: int,
    batch: Values,
    memory: Bytes,
    files: Ints,
    queue: int,
) -> tuple[bool, int, int]:
    """`read_spans` and `resize_and_stack` in one. A few images are read into one half of `memory` while those in the
    other half are resized."""
    axes, tally = axes[first : first + len(batch)], np.zeros(TIME + 1, np.int64)
    if first < 0 or not _suit(axes, len(scale), batch):
        return False, 0, 0
    rows, total = _rows(source, first, len(batch)), batch.size * batch.itemsize
    room, other = memory[: len(memory) // 2], memory[len(memory) // 2 :]
    written, read, well = 0, 0, True
    for i in range(len(rows)):
        well &= rows[i, STEP] > 0  # `_write` refuses a mirrored image, so the reads would be wasted.
    while well and written < len(batch):
        placed, spans = place_rows(rows[read : read + _READ_TOGETHER], len(scale), files, room)
        start_reads(spans, files, room, queue, tally)
        well = _write(rows[written:read], axes[written:read], scale, offset, batch[written:read], total)
        finish_reads(queue, tally)
        written, read, room, other = read, read + placed, other, room
        well &= tally[SHORT] == 0 and (placed > 0 or read == len(batch))
    return well, tally[READS], tally[TIME]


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
