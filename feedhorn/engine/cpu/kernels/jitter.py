"""Brightness, contrast, saturation and hue, in place on contiguous planar images.

Pillow and torchvision's tensor code round differently, so the kernel takes `tensor` to say which one to follow.
"""

from numpy import float32, int16, int32, uint8, uint16

from feedhorn.engine.cpu.kernels.bounds import each, kernel, writes
from feedhorn.engine.cpu.kernels.lanes import Code, Lanes, traced
from feedhorn.engine.cpu.kernels.table import ADDRESS, PLANE, Floats, Ints

BRIGHTNESS, CONTRAST, SATURATION, HUE, NOTHING = range(5)

_RUN = 32
_LARGEST_NARROW_FACTOR = 3.99
# A sixth of the colour circle. Sixteen times as much is a whole, to 16 bits.
_SECTOR = 4095


def _read(code: Code, start: Lanes, plane: Lanes) -> list[Lanes]:
    return [code.load(start + plane * channel, _RUN).to(int16) for channel in range(3)]


def _write(code: Code, planes: list[Lanes], start: Lanes, plane: Lanes, left: Lanes) -> None:
    for channel, levels in enumerate(planes):
        levels.clip_to(uint8).store_first(start + plane * channel, left)


def _blend(base: Lanes, levels: Lanes, factor: Lanes, half: Lanes, exact: bool) -> Lanes:
    """`base + (levels - base) * factor + half`, rounded down. In 16 bits, the odd pixel is a level out."""
    if exact:
        return ((levels.to(float32) - base) * factor + base + half).to(int32)
    # In 16ths of a level. The factor is rounded up, so that a whole product is not cut to the number below.
    scaled = (levels - base << 7).times_high((factor * 8192 + 0.999).to(int16))
    return scaled + (base.to(int16) << 4) + (half * 16).to(int16) >> 4


def _luma(colours: list[Lanes], tensor: Lanes) -> Lanes:
    """Pillow's 16-bit weights, taken a byte at a time so that the sum is exact. torchvision has less red."""
    red, green, blue = (colour.to(uint16) for colour in colours)
    fine = red * (139 - 6 * tensor) + green * 70 + blue * 47
    return (red * 76 + green * 150 + blue * 29 + (fine >> 8) + (128 - 128 * tensor) >> 8).to(int16)


@traced
def _grey_total(code: Code, start: Lanes, plane: Lanes, left: Lanes, tensor: Lanes) -> Lanes:
    return code.first(left, _RUN).choose(_luma(_read(code, start, plane), tensor).to(uint8), 0).to(int32).total()


@traced
def _scale_about(code: Code, start: Lanes, left: Lanes, base: Lanes, factor: Lanes, half: Lanes, exact: bool) -> None:
    _blend(base, code.load(start, _RUN).to(int16), factor, half, exact).clip_to(uint8).store_first(start, left)


@traced
def _saturate(
    code: Code, start: Lanes, plane: Lanes, left: Lanes, factor: Lanes, half: Lanes, tensor: Lanes, exact: bool
) -> None:
    colours = _read(code, start, plane)
    grey = _luma(colours, tensor)
    _write(code, [_blend(grey, levels, factor, half, exact) for levels in colours], start, plane, left)


def _quotient(top: Lanes, factor: float, bottom: Lanes) -> Lanes:
    return (top.to(float32) * factor / bottom.at_least(1).to(float32)).to(int32).clip_to(int16)


@traced
def _shift_hue(code: Code, start: Lanes, plane: Lanes, left: Lanes, turn: Lanes, tensor: bool) -> None:
    red, green, blue = _read(code, start, plane)
    high = red.at_least(green).at_least(blue)
    chroma = high - red.at_most(green).at_most(blue)
    # The hue in sectors, times the chroma.
    hue = red.equals(high).choose(
        green - blue, green.equals(high).choose(blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    hue = (hue < 0).choose(hue + 6 * chroma, hue)
    # `top` and `depth` are the highest level and its distance from the lowest, in 256ths.
    if tensor:
        hue = _quotient(hue, _SECTOR, chroma) - (6 * _SECTOR - turn)
        hue = (hue < 0).choose(hue + 6 * _SECTOR, hue)
        top, depth = high.to(uint16) * 257, chroma.to(uint16) * 257
    else:
        # Pillow keeps hue and saturation in a byte each, and its hue wraps at 256.
        hue = (_quotient(hue, 42.5, chroma) + turn << 8).to(uint16).times_high(6 * _SECTOR * 256 // 255).to(int16)
        depth = _quotient(chroma, 255, high).to(uint16) * high
        top, depth = (high.to(uint16) << 8) + 128, depth + (depth >> 8) + 1
    dips = 2 * _SECTOR - abs(hue - 3 * _SECTOR), abs(hue - 2 * _SECTOR) - _SECTOR, abs(hue - 4 * _SECTOR) - _SECTOR
    shares = (dip.at_least(0).at_most(_SECTOR).to(uint16) << 4 for dip in dips)
    _write(code, [top - depth.times_high(share) >> 8 for share in shares], start, plane, left)


def _paired(images: Ints, channels: int, steps: Ints, factors: Floats, *_: object) -> bool:
    return steps.shape == factors.shape


@kernel(images=writes(overrun=31), steps=each(None), factors=each(None), needs=_paired)
def enhance(images: Ints, channels: int, steps: Ints, factors: Floats, tensor: bool, exact: bool, rounds: bool) -> None:
    """Apply each image's own sequence of steps. Saturation 0 is grey. Unless it `rounds`, a blend is cut down."""
    half = 0.5 * rounds
    for i in range(len(images)):
        start, count = images[i, ADDRESS], images[i, PLANE]
        for j in range(steps.shape[1]):
            # A million times any difference is clipped already, and stays within 32 bits.
            step, amount = steps[i, j], min(factors[i, j], 1e6)
            # A tensor's contrast turns about a mean that is no whole level.
            wide = exact or amount > _LARGEST_NARROW_FACTOR or (tensor and step == CONTRAST)
            if step == BRIGHTNESS or step == CONTRAST:  # noqa: SIM109
                total = 0
                for x in range(0, count if step == CONTRAST else 0, _RUN):
                    # Every weighting of three equal planes is that plane, in Pillow's rounding.
                    total += _grey_total(start + x, count * (channels == 3), count - x, int(tensor and channels == 3))
                base = total / count if tensor else int(total / count + 0.5)
                for x in range(0, channels * count, _RUN):
                    if wide:
                        _scale_about(start + x, channels * count - x, base, amount, half, True)
                    else:
                        _scale_about(start + x, channels * count - x, base, amount, half, False)
            elif step == SATURATION and channels == 3:
                for x in range(0, count, _RUN):
                    if wide:
                        _saturate(start + x, count, count - x, amount, half, int(tensor), True)
                    else:
                        _saturate(start + x, count, count - x, amount, half, int(tensor), False)
            elif step == HUE and channels == 3:
                turn = int(amount % 1.0 * 6 * _SECTOR + 0.5) if tensor else int(amount * 255) % 256
                for x in range(0, count, _RUN):
                    if tensor:
                        _shift_hue(start + x, count, count - x, turn, True)
                    else:
                        _shift_hue(start + x, count, count - x, turn, False)
