"""Colour steps, in place on contiguous planar images.

Pillow and torchvision's tensor code round differently, so the kernels take `tensor` to say which one to follow.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32

from feedhorn.engine.kernels.jit import helper, kernel, pointer
from feedhorn.engine.kernels.table import ADDRESS, HEIGHT, PLANE, WIDTH, Floats, Ints

BRIGHTNESS, CONTRAST, SATURATION, HUE, NOTHING = range(5)
POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE = range(4)


@helper
def _clip(value: Any, high: Any) -> Any:
    value = value if value > f32(0) else f32(0)
    return value if value < high else high


@helper
def _blend(base: Any, value: Any, factor: Any) -> Any:
    return np.uint8(np.int32(_clip(f32(base) + factor * (f32(value) - f32(base)), f32(255))))


@helper
def _luma(red: Any, green: Any, blue: Any, tensor: bool) -> Any:
    # Pillow's 16-bit weights: the sum is exact in float32.
    red_weight, rounding = (f32(0.2989), f32(0)) if tensor else (f32(19595 / 65536), f32(0.5))
    return np.floor(f32(red) * red_weight + f32(green) * f32(38470 / 65536) + f32(blue) * f32(7471 / 65536) + rounding)


@helper
def _from_hue(sector: Any, value: Any, chroma: Any, rounding: Any) -> Any:
    sector = sector - f32(6) if sector >= f32(6) else sector
    return np.uint8(np.int32(value - chroma * _clip(f32(2) - abs(sector - f32(2)), f32(1)) + rounding))


@helper
def _shift_hue(reds: Any, greens: Any, blues: Any, count: int, shift: float, tensor: bool) -> None:
    # Pillow keeps hue and saturation in a byte each, and its hue wraps at 256.
    turn, period = (f32(shift % 1.0 * 255), f32(255)) if tensor else (f32(int(shift * 255) % 256), f32(256))
    for i in range(count):
        red, green, blue = f32(reds[i]), f32(greens[i]), f32(blues[i])
        high, low = (red, green) if red > green else (green, red)
        high, low = high if high > blue else blue, low if low < blue else blue
        chroma = high - low
        rise = green - blue if red == high else blue - red if green == high else red - green
        sector = f32(0) if red == high else f32(2) if green == high else f32(4)
        hue = (sector * chroma + rise) * f32(42.5) / (chroma if chroma > f32(1) else f32(1))
        hue = hue + f32(255) if hue < f32(0) else hue
        coarse = np.floor(chroma * f32(255) / (high if high > f32(1) else f32(1))) * high * f32(1 / 255)
        hue, chroma = (hue + turn, chroma) if tensor else (np.floor(hue) + turn, coarse)
        sector = (hue - period if hue >= period else hue) * f32(6 / 255)
        rounding = high * f32(0.999 / 255) if tensor else f32(0.5)
        chroma = chroma * f32(255.999 / 255) if tensor else chroma
        reds[i] = _from_hue(sector + f32(5), high, chroma, rounding)
        greens[i] = _from_hue(sector + f32(3), high, chroma, rounding)
        blues[i] = _from_hue(sector + f32(1), high, chroma, rounding)


@kernel
def enhance(images: Ints, channels: int, steps: Ints, factors: Floats, tensor: bool) -> None:
    """Apply each image's own sequence of brightness, contrast, saturation and hue steps. Saturation 0 is grey."""
    for i in range(len(images)):
        start, count = images[i, ADDRESS], images[i, PLANE]
        reds, greens, blues = pointer(start, None), pointer(start + count, None), pointer(start + 2 * count, None)
        for j in range(steps.shape[1]):
            step, factor = steps[i, j], f32(factors[i, j])
            if step == BRIGHTNESS or step == CONTRAST:  # noqa: SIM109
                total: Any = 0
                if step == CONTRAST and channels == 3:
                    for x in range(count):
                        total += np.int32(_luma(reds[x], greens[x], blues[x], tensor))
                elif step == CONTRAST:
                    for x in range(count):
                        total += np.int32(reds[x])
                base = f32(total / count if tensor else int(total / count + 0.5))
                for x in range(channels * count):
                    reds[x] = _blend(base, reds[x], factor)
            elif step == SATURATION and channels == 3:
                for x in range(count):
                    red, green, blue = reds[x], greens[x], blues[x]
                    grey = _luma(red, green, blue, tensor)
                    reds[x] = _blend(grey, red, factor)
                    greens[x] = _blend(grey, green, factor)
                    blues[x] = _blend(grey, blue, factor)
            elif step == HUE and channels == 3:
                _shift_hue(reds, greens, blues, count, factors[i, j], tensor)


@kernel
def remap(images: Ints, channels: int, curve: int, amounts: Floats) -> None:
    """Pass each plane through a tone curve. The amount is the bits to keep, or the threshold to invert from."""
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
                levels[level] = min(255, int(below / share if curve == EQUALIZE else level * scale - low * scale))
                below += counts[level]
            for x in range(count):
                plane[x] = levels[plane[x]]


@kernel
def sharpen(source: Ints, target: Ints, channels: int, factors: Floats) -> None:
    """Blend each image with its 3 by 3 smoothing. `target` starts as a copy of `source`, and keeps its border."""
    for i in range(len(source)):
        height, width, factor = source[i, HEIGHT], source[i, WIDTH], f32(factors[i])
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
                    result[x] = _blend(smooth, row[x], factor)
