"""What a JPEG's markers say. The engine also compiles this, so it uses only numbers, indexing and loops."""

from typing import Any

_FRAME, _LAST_PLAIN_FRAME, _PIXELS, _METADATA = 0xC0, 0xC2, 0xDA, 0xE1
# Each component's sampling factors, as one number: grey, 4:4:4, 4:2:2, 4:2:0 and 4:4:0.
_PLAIN_SAMPLING = 0x11, 0x22, 0x111111, 0x211111, 0x221111, 0x121111
_EXIF, _INTEL, _MOTOROLA, _ORIENTATION, _SHORT = 0x45786966, 0x4949, 0x4D4D, 0x0112, 3


def number(data: Any, at: int, length: int, backwards: bool) -> int:
    value = 0
    for byte in range(length):
        value = value << 8 | data[at + (length - 1 - byte if backwards else byte)]
    return value


def may_turn(data: Any, start: int, end: int) -> bool:
    """Whether this EXIF block has an orientation, or cannot be understood."""
    order = number(data, start, 2, False) if start + 8 <= end else 0
    backwards = order == _INTEL
    if not (backwards or order == _MOTOROLA):
        return True
    table = start + number(data, start + 4, 4, backwards) + 2
    last = table + 12 * number(data, table - 2, 2, backwards) if table <= end else table
    turns = last > end
    for entry in range(table, table if turns else last, 12):
        if number(data, entry, 2, backwards) == _ORIENTATION:
            one_short = number(data, entry + 2, 2, backwards) == _SHORT and number(data, entry + 4, 4, backwards) == 1
            turns |= not one_short or number(data, entry + 8, 2, backwards) > 1
    return turns


def frame_of(data: Any, upright: bool) -> tuple[int, int, int, int, int]:
    """A plain JPEG's height, width and components, and the start and end of any XMP. For other bytes, all are 0.

    With `upright`, a JPEG that its EXIF may turn is not plain.
    """

    height = width = components = xmp_start = xmp_end = 0
    at = 2 if len(data) > 2 and data[0] == 0xFF and data[1] == 0xD8 else len(data)
    while at + 4 <= len(data) and data[at] == 0xFF:
        marker, end = data[at + 1], at + 2 + number(data, at + 2, 2, False)
        if marker == _PIXELS:
            return height, width, components, xmp_start, xmp_end
        if marker == 0xFF or end > len(data):
            break
        if marker <= _LAST_PLAIN_FRAME:
            if marker < _FRAME or end < at + 10 or data[at + 4] != 8:
                break
            height, width, components = (
                number(data, at + 5, 2, False),
                number(data, at + 7, 2, False),
                number(data, at + 9, 1, False),
            )
            sampling = 0
            for place in range(at + 11, min(end, at + 23), 3):
                sampling = sampling << 8 | data[place]
            if end != at + 10 + 3 * components or sampling not in _PLAIN_SAMPLING:
                break
        elif marker == _METADATA and upright:
            if end < at + 10 or number(data, at + 4, 4, False) != _EXIF or number(data, at + 8, 2, False):
                xmp_start, xmp_end = xmp_start or at, end
            elif may_turn(data, at + 10, end):
                break
        at = end
    return 0, 0, 0, 0, 0


def is_within(height: int, width: int, components: int, channels: int, longest: int, most: int) -> bool:
    """Whether such a frame decodes straight to `channels`, with no side over `longest` and at most `most` pixels."""
    straight = channels == 3 or channels == components == 1
    return straight and 0 < height * width <= most and max(height, width) <= longest
