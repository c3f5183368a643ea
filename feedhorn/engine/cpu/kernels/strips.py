"""The vector steps of a separable filter: transposing strips of 32 rows, and adding up runs of 32 bytes."""

from typing import Any

from numpy import int32, int64, uint8, uint16

from feedhorn.engine.cpu.kernels.jit import helper, pointer
from feedhorn.engine.cpu.kernels.lanes import Code, Lanes, traced

LANES = 32
BLOCK = 16
# Pillow's fixed-point precision, which makes an exact resize equal to Pillow's.
WEIGHT_BITS = 22
# A 16-bit sum of this many is out by less than a fifth of a level.
MOST_NARROW_TAPS = 24


def _transpose_halves(vectors: list[Lanes]) -> list[Lanes]:
    """Transpose the two 16 by 16 blocks that lie side by side in 16 vectors: four rounds of interleaving."""
    low = [half + i + other for half in (0, BLOCK) for i in range(8) for other in (0, LANES)]
    high = [lane + 8 for lane in low]
    for _ in range(4):
        vectors = [vectors[i].pick(lanes, vectors[i + 8]) for i in range(8) for lanes in (low, high)]
    return vectors


@traced
def rows_to_columns(code: Code, rows: Lanes, offset: Lanes, target: Lanes) -> None:
    """Read 16 bytes at `offset` in each of 32 rows, and write them as 16 columns of 32 bytes.

    `rows` is the address of the rows' addresses.
    """
    halves = [code.load(code.load(rows + 8 * i, 1, int64) + offset, BLOCK) for i in range(LANES)]
    for i, column in enumerate(
        _transpose_halves([halves[i].pick(range(LANES), halves[i + BLOCK]) for i in range(BLOCK)])
    ):
        column.store(target + i * LANES)


@traced
def columns_to_rows(code: Code, source: Lanes, target: Lanes, pitch: Lanes) -> None:
    """Read 16 columns of 32 bytes, and write them as 16 bytes in each of 32 rows, `pitch` apart."""
    for i, pair in enumerate(_transpose_halves([code.load(source + i * LANES, LANES) for i in range(BLOCK)])):
        for half in (0, BLOCK):
            pair.pick(range(half, half + BLOCK)).store(target + pitch * (i + half))


@traced
def _exact_sum(code: Code, source: Lanes, pitch: Lanes, weights: Lanes, taps: Lanes, target: Lanes) -> None:
    def terms(tap: Lanes) -> list[Lanes]:
        return [code.load(source + tap * pitch, LANES).to(int32) * code.load(weights + 4 * tap, 1, int32)]

    (total,) = code.add_up(taps, [code.constant([1 << (WEIGHT_BITS - 1)] * LANES, int32)], terms)
    (total >> WEIGHT_BITS).clip_to(uint8).store(target)


@traced
def _narrow_sums(
    code: Code,
    source: Lanes,
    plane: Lanes,
    pitch: Lanes,
    weights: Lanes,
    taps: Lanes,
    target: Lanes,
    target_plane: Lanes,
    channels: int,
    slack: Lanes,
) -> None:
    # Odd and even bytes are summed apart, each in the upper half of a 16-bit lane: none has to change lanes.
    def terms(tap: Lanes) -> list[Lanes]:
        weight = code.load(weights + 4 * tap, 1, int32).pick([0] * (LANES // 4)).view(uint16)
        runs = [code.load(source + tap * pitch + plane * channel, LANES // 2, uint16) for channel in range(channels)]
        return [half.times_high(weight) for run in runs for half in (run << 8, run & 0xFF00)]

    sums = code.add_up(taps, [code.constant([128] * (LANES // 2), uint16) + slack] * (2 * channels), terms)
    for channel in range(channels):
        (sums[2 * channel] >> 8 | sums[2 * channel + 1] & 0xFF00).store(target + target_plane * channel)


@helper
def narrow(weights: Any, count: int, target: Any, like: Any) -> None:
    """Cut int32 weights, none negative, to 16 bits, each stored twice so that one load fills a vector with it."""
    wide, result = pointer(weights, like), pointer(target, like)
    for i in range(count):
        result[i] = min(int32(wide[i] >> WEIGHT_BITS - 16), int32(0xFFFF)) * 0x10001


@helper
def weighted_sums(
    source: int,
    plane: int,
    pitch: int,
    weights: Any,
    taps: int,
    target: int,
    target_plane: int,
    channels: int,
    slack: int,
) -> None:
    """In each channel, add up `taps` runs of 32 bytes, `pitch` apart, each times its weight, and write 32 bytes.

    A negative `slack` asks for exact sums. Otherwise the weights are `narrow`, each tap loses up to a 128th of a level,
    and `slack` 256ths are added.
    """
    if slack < 0:
        for channel in range(channels):
            _exact_sum(source + channel * plane, pitch, weights, taps, target + channel * target_plane)
    elif channels == 3:
        _narrow_sums(source, plane, pitch, weights, taps, target, target_plane, 3, slack)
    else:
        _narrow_sums(source, plane, pitch, weights, taps, target, target_plane, 1, slack)


@helper
def filter_rows(
    source: Any,
    starts: Any,
    plane: int,
    pitch: int,
    weights: Any,
    weights_pitch: int,
    taps: int,
    slack: int,
    target: Any,
    channels: int,
    height: int,
    width: int,
) -> None:
    """Write a contiguous planar image. Its row y is the `weighted_sums` from `source + starts[y]` on."""
    # A row's last run overlaps the one before it. Narrower rows spill into the next, so they are written in order.
    together = channels if width >= LANES else 1
    for channel in range(0, channels, together):
        for y in range(height):
            start, result = source + starts[y] + channel * plane, target + (channel * height + y) * width
            for run in range(0, width, LANES):
                x, own = max(min(run, width - LANES), 0), weights + y * weights_pitch
                weighted_sums(start + x, plane, pitch, own, taps, result + x, height * width, together, slack)
