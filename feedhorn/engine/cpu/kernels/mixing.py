"""Weighted sums of whole images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import KernelError, array, each, kernel, per_channel, reads, writes
from feedhorn.engine.cpu.kernels.jit import helper, pointer
from feedhorn.engine.cpu.kernels.lanes import Code, Lanes, fence, traced
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, PLANE, WIDTH, Ints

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


@helper
def write_pair(
    own: int, other: int, scale: Singles, offset: Singles, image: Singles, box: Ints, shares: Singles
) -> None:
    """Write one image of a batch from two contiguous planar ones of its size. A `fence` must follow."""
    channels, height, width = image.shape
    target = np.int64(image.ctypes.data)
    for channel in range(channels):
        for y in range(height):
            right = box[3] if box[0] <= y < box[2] else 0
            _write_row(own, other, target, width, box[1], right, scale[channel], offset[channel], shares[0], shares[1])
            own, other, target = own + width, other + width, target + 4 * width


def _rings_fit(*arguments: Any) -> bool:
    *_, scale, _, batch, rings, _, _ = arguments
    each_once = sorted(rings.ravel().tolist()) == list(range(len(batch)))
    return batch.shape[1] == len(scale) and batch.shape[3] >= BLOCK and each_once


# The declarations of a kernel that writes a mixed batch.
MIXING: dict[str, Any] = {
    "scale": per_channel(),
    "offset": per_channel(),
    "batch": each(None, None, None),
    "rings": array(None, None),
    "boxes": each(4),
    "weights": each(2),
    "needs": _rings_fit,
}


@kernel(source=reads(), **MIXING)
def write_mixed(
    source: Ints, scale: Singles, offset: Singles, batch: Singles, rings: Ints, boxes: Ints, weights: Singles
) -> None:
    """Write what `move.stack` and then `mix_in_place` would, in one pass."""
    for i in range(len(source)):
        if source[i, HEIGHT] != batch.shape[2] or source[i, WIDTH] != batch.shape[3]:
            raise KernelError("write_mixed was stopped: its images differ in size from its batch.")
    for ring in rings:
        for place, i in enumerate(ring):
            other = source[ring[(place + 1) % len(ring)], ADDRESS]
            write_pair(source[i, ADDRESS], other, scale, offset, batch[i], boxes[i], weights[i])
    fence()
