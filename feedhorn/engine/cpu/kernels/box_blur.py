"""Pillow's Gaussian blur, in place on contiguous planar images: three box filters across, then three down."""

import numpy as np
from numpy import uint8, uint16, uint32

from feedhorn.engine.cpu.kernels.bounds import each, kernel, writes
from feedhorn.engine.cpu.kernels.jit import helper, pointer
from feedhorn.engine.cpu.kernels.lanes import Code, Lanes, traced
from feedhorn.engine.cpu.kernels.strips import LANES
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, WIDTH, Ints

WEIGHT_BITS = 24
# A box is added up in 16 bits.
LARGEST_RADIUS = 127


@traced
def _box_run(code: Code, source: Lanes, target: Lanes, step: Lanes, radius: Lanes, inner: Lanes, outer: Lanes) -> None:
    """32 pixels, each from those within `radius` steps of it, and from the two just beyond them."""

    def pair(distance: Lanes) -> Lanes:
        before, after = (code.load(place, LANES).to(uint16) for place in (source - distance, source + distance))
        return before + after

    (box,) = code.add_up(radius, [code.load(source, LANES).to(uint16)], lambda tap: [pair((tap + 1) * step)])
    total = box.to(uint32) * inner + pair((radius + 1) * step).to(uint32) * outer + (1 << WEIGHT_BITS - 1)
    (total >> WEIGHT_BITS).to(uint8).store(target)


@traced
def _move_run(code: Code, source: Lanes, target: Lanes, left: Lanes) -> None:
    code.load(source, LANES).store_first(target, left)


@helper
def _copy_rows(source: int, source_pitch: int, target: int, target_pitch: int, rows: int, width: int) -> None:
    for y in range(rows):
        for x in range(0, width, LANES):
            _move_run(source + y * source_pitch + x, target + y * target_pitch + x, width - x)


def _radii_fit(images: Ints, channels: int, boxes: Ints) -> bool:
    return bool(((boxes[:, 0] >= 0) & (boxes[:, 0] <= LARGEST_RADIUS)).all())


@kernel(images=writes(overrun=31), boxes=each(3), needs=_radii_fit)
def box_blur(images: Ints, channels: int, boxes: Ints) -> None:
    """A box is its radius, the weight of each pixel in it, and the weight of the next one on either side."""
    half = 0
    for i in range(len(images)):
        margin = boxes[i, 0] + 1
        half = max(half, (images[i, HEIGHT] + 2 * margin) * (images[i, WIDTH] + 2 * margin) + 2 * LANES)
    scratch = np.zeros(2 * half, np.uint8)
    for i in range(len(images)):
        height, width, radius, inner, outer = images[i, HEIGHT], images[i, WIDTH], boxes[i, 0], boxes[i, 1], boxes[i, 2]
        margin = radius + 1
        pitch = width + 2 * margin
        for channel in range(channels):
            plane = images[i, ADDRESS] + channel * height * width
            # Two copies of the plane take turns. With their margins, each is filtered as one long row.
            source = np.int64(scratch.ctypes.data) + margin * pitch + margin
            target = source + half
            _copy_rows(plane, width, source, pitch, height, width)
            for turn in range(6):
                if turn < 3:
                    for y in range(height):
                        row = pointer(source + y * pitch - margin, None)
                        first, last = row[margin], row[margin + width - 1]
                        for x in range(margin):
                            row[x], row[margin + width + x] = first, last
                else:
                    _copy_rows(source, 0, source - margin * pitch, pitch, margin, width)
                    _copy_rows(source + (height - 1) * pitch, 0, source + height * pitch, pitch, margin, width)
                step, length = 1 if turn < 3 else pitch, (height - 1) * pitch + width
                # The usual radii get loops of their own, in which the box is unrolled.
                if radius == 0:
                    for x in range(0, length, LANES):
                        _box_run(source + x, target + x, step, 0, inner, outer)
                elif radius == 1:
                    for x in range(0, length, LANES):
                        _box_run(source + x, target + x, step, 1, inner, outer)
                else:
                    for x in range(0, length, LANES):
                        _box_run(source + x, target + x, step, radius, inner, outer)
                source, target = target, source
            _copy_rows(source, pitch, plane, width, height, width)
    # Numba frees an array after its last mention, and addresses do not count.
    scratch[:1] = 0
