"""Tone curves and sharpening, on contiguous planar images."""

import numpy as np
from numpy import float32 as f32

from feedhorn.engine.cpu.kernels.bounds import each, kernel, reads, writes
from feedhorn.engine.cpu.kernels.jit import pointer
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, PLANE, WIDTH, Floats, Ints

POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE = range(4)


@kernel(images=writes(), amounts=each())
def remap(images: Ints, channels: int, curve: int, amounts: Floats, exact: bool) -> None:
    """Pass each plane through a tone curve. The amount is the bits to keep, or the threshold to invert from.

    Unless it is `exact`, autocontrast works in floats, and may cut a whole level down to the one below.
    """
    levels, counts = np.empty(256, np.uint8), np.empty(256, np.int64)
    for i in range(len(images)):
        count = images[i, PLANE]
        for channel in range(channels):
            plane = pointer(images[i, ADDRESS] + channel * count, None)
            if curve == POSTERIZE:
                mask = np.uint8(256 - (256 >> int(amounts[i])))
                for x in range(count):
                    plane[x] &= mask
                continue
            if curve == SOLARIZE:
                threshold = f32(np.ceil(amounts[i]))
                for x in range(count):
                    plane[x] = plane[x] if f32(plane[x]) < threshold else np.uint8(255 - plane[x])
                continue
            for level in range(256):
                counts[level] = 0
            for x in range(count):
                counts[plane[x]] += 1
            low, high = 0, 255
            while counts[low] == 0:
                low += 1
            while counts[high] == 0:
                high -= 1
            share = (count - counts[high]) // 255
            if low == high or (curve == EQUALIZE and share == 0):
                continue
            scale, below = 255.0 / (high - low), share // 2
            for level in range(low, high + 1):
                stretched = (level - low) * 255 / (high - low) if exact else level * scale - low * scale
                levels[level] = min(255, int(below / share if curve == EQUALIZE else stretched))
                below += counts[level]
            for x in range(count):
                plane[x] = levels[plane[x]]


@kernel(source=reads(), target=writes(like="source"), factors=each())
def sharpen(source: Ints, target: Ints, channels: int, factors: Floats, rounds: bool) -> None:
    """Blend each image with its 3 by 3 smoothing. `target` starts as a copy of `source`, and keeps its border."""
    half = f32(0.5 * rounds)
    for i in range(len(source)):
        height, width, factor = source[i, HEIGHT], source[i, WIDTH], f32(min(factors[i], 1e6))
        for channel in range(channels):
            for y in range(1, height - 1):
                offset = (channel * height + y) * width
                start = source[i, ADDRESS] + offset
                above, row, below = pointer(start - width, None), pointer(start, None), pointer(start + width, None)
                result = pointer(target[i, ADDRESS] + offset, None)
                for x in range(1, width - 1):
                    total = above[x - 1] + above[x] + above[x + 1] + row[x - 1] + row[x + 1]
                    total += below[x - 1] + below[x] + below[x + 1]
                    smooth = np.floor((f32(np.int32(total)) + f32(5) * f32(row[x])) * f32(1 / 13) + f32(0.5))
                    value = smooth + factor * (f32(row[x]) - smooth) + half
                    result[x] = np.uint8(min(max(np.int32(value), np.int32(0)), np.int32(255)))
