"""Warps that sample as OpenCV's do: the border takes part in the interpolation, and results are rounded.

Each image is first packed, four bytes to a pixel, inside a frame that continues it. A position is then folded into the
frame, so that no single tap has to be checked.
"""

import numpy as np
from numpy import float32, int32, int64, uint8
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import array, each, kernel, per_channel, reads, writes
from feedhorn.engine.cpu.kernels.jit import helper, pointer
from feedhorn.engine.cpu.kernels.lanes import Code, Lanes, traced
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, PLANE, SIZE, WIDTH, Floats, Ints

# These have OpenCV's numbers.
NEAREST, LINEAR, CUBIC = range(3)
CONSTANT, REPLICATE, REFLECT, WRAP, REFLECT_101 = range(5)

_RUN = 16
_FRAME = 4

Singles = NDArray[np.float32]


@helper
def _period(size: int, border: int) -> int:
    return size if border == WRAP else 2 * size if border == REFLECT else max(2 * size - 2, 1)


@helper
def _inside(position: int, size: int, border: int) -> int:
    """The pixel that a place in the frame repeats."""
    if border <= REPLICATE:
        return min(max(position, 0), size - 1)
    period = _period(size, border)
    position %= period
    return position if position < size else period - position - (border == REFLECT)


@helper
def _frame(image: Ints, fill: NDArray[np.uint8], border: int, framed: NDArray[np.int32]) -> None:
    height, width, last = image[HEIGHT], image[WIDTH], len(fill) - 1
    colour = int32(fill[0]) | int32(fill[last // 2]) << 8 | int32(fill[last]) << 16
    for y in range(-_FRAME, height + _FRAME):
        row = pointer(int64(framed.ctypes.data) + 4 * ((y + _FRAME) * (width + 2 * _FRAME) + _FRAME), framed)
        start = image[ADDRESS] + _inside(y, height, border) * width
        red, green = pointer(start, None), pointer(start + last // 2 * image[PLANE], None)
        blue = pointer(start + last * image[PLANE], None)
        if border == CONSTANT and not 0 <= y < height:
            for x in range(width):
                row[x] = colour
        else:
            for x in range(width):
                row[x] = int32(red[x]) | int32(green[x]) << 8 | int32(blue[x]) << 16
        for distance in range(_FRAME):
            for x in (-1 - distance, width + distance):
                row[x] = colour if border == CONSTANT else row[_inside(x, width, border)]


@helper
def _fold(positions: Singles, count: int, size: int, method: int, border: int) -> None:
    """Move positions to where the framed image looks the same."""
    if method == NEAREST:
        for x in range(count):
            positions[x] = np.rint(positions[x])
    if border > REPLICATE:
        period, shift = float32(_period(size, border)), float32(0.5 * (border == REFLECT))
        turn = period if border == WRAP else period / float32(2)
        for x in range(count):
            place = positions[x] + shift
            place -= np.floor(place / period) * period
            positions[x] = (period - place if place > turn else place) - shift


def _axis(positions: Lanes, size: Lanes) -> tuple[Lanes, Lanes]:
    """The framed image's pixel before each position, and the distance from it. Even a NaN stays in the frame."""
    places = (positions + _FRAME).at_least(_FRAME - 2).at_most(size + (_FRAME + 1))
    whole = places.to(int32)
    return whole, places - whole


def _interpolate(values: list[Lanes], t: Lanes) -> Lanes:
    """At one value, or between the middle two of two or four."""
    if len(values) < 4:
        return values[0] if len(values) == 1 else values[0] + (values[1] - values[0]) * t
    a, b, c, d = values
    return b + (c - b) * t * t * (3 - 2 * t) + 0.75 * t * (1 - t) * ((c - a) * (1 - t) + (b - d) * t)


@traced
def _sample_run(
    code: Code,
    framed: Lanes,
    height: Lanes,
    width: Lanes,
    us: Lanes,
    vs: Lanes,
    target: Lanes,
    plane: Lanes,
    channels: Lanes,
    left: Lanes,
    taps: int,
) -> None:
    column, s = _axis(code.load(us, _RUN, float32), width)
    row, t = _axis(code.load(vs, _RUN, float32), height)
    pitch, before = 4 * (width + 2 * _FRAME), (taps - 1) // 2
    offsets, lines = (row - before) * pitch + (column - before) * 4, []
    for y in range(taps):
        pairs = [code.gather(framed + pitch * y + 4 * x, offsets, int64).view(int32) for x in range(0, taps, 2)]
        lines.append([pair.pick(range(odd, 2 * _RUN, 2)) for pair in pairs for odd in (0, 1)][:taps])
    for channel in code.each(channels):
        across = [_interpolate([(word >> 8 * channel & 255).to(float32) for word in line], s) for line in lines]
        (_interpolate(across, t) + 0.5).to(int32).clip_to(uint8).store_first(target + plane * channel, left)


@helper
def _sample_row(
    framed: int64, source: Ints, target: Ints, y: int, us: int64, vs: int64, channels: int, method: int
) -> None:
    height, width, plane, length = source[HEIGHT], source[WIDTH], target[PLANE], target[WIDTH]
    for x in range(0, length, _RUN):
        u, v, end = us + 4 * x, vs + 4 * x, target[ADDRESS] + y * length + x
        if method == LINEAR:
            _sample_run(framed, height, width, u, v, end, plane, channels, length - x, 2)
        elif method == NEAREST:
            _sample_run(framed, height, width, u, v, end, plane, channels, length - x, 1)
        else:
            _sample_run(framed, height, width, u, v, end, plane, channels, length - x, 4)


def _is_packable(source: Ints, target: Ints, matrices: Floats, shifts: Singles, fill: Ints, *_: int) -> bool:
    """Three channels fit in a word, and offsets and positions in 32 bits."""
    return len(fill) in (1, 3) and bool(fits(source[:, SIZE]).all())


def fits(sizes: Ints) -> NDArray[np.bool_]:
    return ((sizes + 2 * _FRAME).prod(axis=1) < 1 << 29) & (sizes.max(axis=1) < 1 << 22)


@kernel(
    source=reads(),
    target=writes(overrun=_RUN - 1),
    matrices=each(6),
    shifts=array(2, None, None),
    fill=per_channel(),
    needs=_is_packable,
)
def sample(
    source: Ints, target: Ints, matrices: Floats, shifts: Singles, fill: NDArray[np.uint8], method: int, border: int
) -> None:
    """Warp contiguous planar images.

    A matrix maps the centre of an output pixel to its place in the source. `shifts` are (2, H, W) distances along x
    and y that are added to those places. H and W may be 0.
    """
    for i in range(len(source)):
        height, width, m = target[i, HEIGHT], target[i, WIDTH], matrices[i]
        framed = np.empty((source[i, HEIGHT] + 2 * _FRAME) * (source[i, WIDTH] + 2 * _FRAME), int32)
        us, vs, xs = np.zeros(width + _RUN, float32), np.zeros(width + _RUN, float32), np.arange(width).astype(float32)
        _frame(source[i], fill, border, framed)
        du, dv = float32(m[0]), float32(m[3])
        for y in range(height):
            u = float32(m[0] * 0.5 + m[1] * (y + 0.5) + m[2] - 0.5)
            v = float32(m[3] * 0.5 + m[4] * (y + 0.5) + m[5] - 0.5)
            for x in range(width):
                us[x], vs[x] = u + du * xs[x], v + dv * xs[x]
            if y < shifts.shape[1]:
                for x in range(min(width, shifts.shape[2])):
                    us[x] += shifts[0, y, x]
                    vs[x] += shifts[1, y, x]
            _fold(us, width, source[i, WIDTH], method, border)
            _fold(vs, width, source[i, HEIGHT], method, border)
            u_row, v_row = int64(us.ctypes.data), int64(vs.ctypes.data)
            _sample_row(int64(framed.ctypes.data), source[i], target[i], y, u_row, v_row, len(fill), method)
        # Numba frees an array after its last mention, and addresses do not count.
        framed[0] = us[0] + vs[0]


@kernel(weights=array(None, None), values=array(None, None))
def banded_product(weights: Singles, values: Singles) -> Singles:
    """`weights @ values`, where most weights are zero. Unlike BLAS, it starts no threads."""
    result = np.zeros((len(weights), values.shape[1]), float32)
    for y in range(len(weights)):
        row = result[y]
        for k in range(min(weights.shape[1], len(values))):
            weight, term = weights[y, k], values[k]
            if weight != 0:
                for x in range(len(row)):
                    row[x] += weight * term[x]
    return result
