"""Weighted sums of whole images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import array, each, kernel, per_channel, reads, writes
from feedhorn.engine.cpu.kernels.jit import helper, pointer
from feedhorn.engine.cpu.kernels.lanes import Code, Lanes, fence, traced
from feedhorn.engine.cpu.kernels.table import ADDRESS, PLANE, SIZE, Ints

Singles = NDArray[np.float32]
BLOCK = 16


@kernel(source=reads(), totals=writes(like="source", type_of="weights"), weights=each())
def add_weighted(source: Ints, totals: Ints, channels: int, weights: Singles, first: bool) -> None:
    """Add each image times its weight to its total, which the `first` starts."""
    for i in range(len(source)):
        pixels, total, weight = pointer(source[i, ADDRESS], None), pointer(totals[i, ADDRESS], weights), weights[i]
        for x in range(channels * source[i, PLANE]):
            total[x] = np.float32(pixels[x]) * weight + (np.float32(0) if first else total[x])


@kernel(totals=reads(type_of="like"), target=writes(like="totals"), like=array(None))
def cut_to_bytes(totals: Ints, target: Ints, channels: int, like: Singles) -> None:
    for i in range(len(target)):
        total, pixels = pointer(totals[i, ADDRESS], like), pointer(target[i, ADDRESS], None)
        for x in range(channels * target[i, PLANE]):
            pixels[x] = np.uint8(min(np.int32(total[x]), np.int32(255)))


@helper
def _mix_box(target: Any, source: Any, images: Singles, box: Ints, kept: np.float32, taken: np.float32) -> None:
    _, channels, height, width = images.shape
    rows, run = box[2] - box[0], box[3] - box[1]
    if run == width:
        rows, run = 1, rows * width
    for channel in range(channels):
        for y in range(box[0], box[0] + rows):
            offset = 4 * ((channel * height + y) * width + box[1])
            own, other = pointer(target + offset, images), pointer(source + offset, images)
            if kept == 0:
                for x in range(run):
                    own[x] = other[x]
            else:
                for x in range(run):
                    own[x] = own[x] * kept + other[x] * taken


def _within_the_batch(images: Singles, rings: Ints, boxes: Ints, weights: Singles) -> bool:
    ordered = (boxes[:, :2] >= 0) & (boxes[:, :2] <= boxes[:, 2:]) & (boxes[:, 2:] <= images.shape[2:])
    return bool(ordered.all() and rings.size and rings.min() >= 0 and rings.max() < len(images))


@kernel(images=each(None, None, None), rings=array(None, None), boxes=each(4), weights=each(2), needs=_within_the_batch)
def mix_in_place(images: Singles, rings: Ints, boxes: Ints, weights: Singles) -> None:
    """Within its box (top, left, bottom, right), mix each image with the next in its ring, as that one was before.

    An image's weights are its own share and the other's. With no share of its own, it takes a plain copy.
    """
    start, size = np.int64(images.ctypes.data), 4 * images.shape[1] * images.shape[2] * images.shape[3]
    scratch = np.empty(size + 1, np.uint8)
    saved = np.int64(scratch.ctypes.data)
    for ring in range(len(rings)):
        last = rings.shape[1] - 1
        _mix_box(saved, start + size * rings[ring, 0], images, boxes[rings[ring, last]], np.float32(0), np.float32(1))
        for place in range(last + 1):
            i, other = rings[ring, place], saved if place == last else start + size * rings[ring, place + 1]
            _mix_box(start + size * i, other, images, boxes[i], weights[i, 0], weights[i, 1])
    # Numba frees an array after its last mention, and addresses do not count.
    scratch[size] = 0


@traced
def _write_row(
    code: Code,
    own: Lanes,
    other: Lanes,
    target: Lanes,
    width: Lanes,
    left: Lanes,
    right: Lanes,
    scale: Lanes,
    offset: Lanes,
    kept: Lanes,
    taken: Lanes,
) -> None:
    for block in code.each((width + (BLOCK - 1)) / BLOCK):
        # The last block overlaps the one before it, so that nothing beyond the row is touched.
        x = (block * BLOCK).at_most(width - BLOCK)
        first, second = (code.load(row + x, BLOCK).to(np.float32) * scale + offset for row in (own, other))
        places = code.constant(range(BLOCK), np.int32) + x
        mixed = ((places >= left) & (places < right)).choose(first * kept + second * taken, first)
        mixed.stream(target + x * 4, code.constant([0], np.int64))


def _fills_the_batch(source: Ints, scale: Singles, offset: Singles, batch: Singles, partners: Ints, *_: object) -> bool:
    fits = batch.shape[1] == len(scale) and batch.shape[3] >= BLOCK and (source[:, SIZE] == batch.shape[2:]).all()
    return bool(fits and partners.min() >= 0 and partners.max() < len(source))


@kernel(
    source=reads(),
    scale=per_channel(),
    offset=per_channel(),
    batch=each(None, None, None),
    partners=each(),
    boxes=each(4),
    weights=each(2),
    needs=_fills_the_batch,
)
def write_mixed(
    source: Ints, scale: Singles, offset: Singles, batch: Singles, partners: Ints, boxes: Ints, weights: Singles
) -> None:
    """Write what `move.stack` and then `mix_in_place` would, in one pass."""
    _, channels, height, width = batch.shape
    for i in range(len(source)):
        own, other, target = source[i, ADDRESS], source[partners[i], ADDRESS], np.int64(batch[i].ctypes.data)
        kept, taken, left = weights[i, 0], weights[i, 1], boxes[i, 1]
        for channel in range(channels):
            for y in range(height):
                right = boxes[i, 3] if boxes[i, 0] <= y < boxes[i, 2] else 0
                _write_row(own, other, target, width, left, right, scale[channel], offset[channel], kept, taken)
                own, other, target = own + width, other + width, target + 4 * width
    fence()
