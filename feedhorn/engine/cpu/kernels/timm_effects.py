"""The arithmetic that only timm's steps need."""

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import each, kernel, reads, writes
from feedhorn.engine.cpu.kernels.jit import pointer
from feedhorn.engine.cpu.kernels.table import ADDRESS, HEIGHT, PLANE, ROW, STEP, WIDTH, Ints


@kernel(images=writes(), amounts=each())
def lift_shadows(images: Ints, channels: int, amounts: NDArray[np.uint8]) -> None:
    """Add an amount of at most 128 to each level below 128."""
    for i in range(len(images)):
        pixels, amount = pointer(images[i, ADDRESS], None), amounts[i]
        for x in range(channels * images[i, PLANE]):
            pixels[x] = np.uint8(pixels[x] + amount) if pixels[x] < np.uint8(128) else pixels[x]


def _fits(target: Ints, channels: int, colours: NDArray[np.float32]) -> bool:
    return colours.shape[1] == channels and bool((target[:, STEP] == colours.itemsize).all())


@kernel(target=writes(planar=False, type_of="colours"), colours=each(None), needs=_fits)
def fill_each(target: Ints, channels: int, colours: NDArray[np.float32]) -> None:
    """Fill each float image with a colour of its own."""
    for i in range(len(target)):
        for channel in range(channels):
            for y in range(target[i, HEIGHT]):
                row = pointer(target[i, ADDRESS] + channel * target[i, PLANE] + y * target[i, ROW], colours)
                row_colour = colours[i, channel]
                for x in range(target[i, WIDTH]):
                    row[x] = row_colour


@kernel(images=writes(), others=reads(like="images"), shares=each())
def blend(images: Ints, others: Ints, channels: int, shares: NDArray[np.float32], rounds: bool) -> None:
    """Move each image a share of the way to another, as `Image.blend` does. Unless it `rounds`, levels are cut down."""
    half = np.float32(0.5 * rounds)
    for i in range(len(images)):
        pixels, other, share = pointer(images[i, ADDRESS], None), pointer(others[i, ADDRESS], None), shares[i]
        for x in range(channels * images[i, PLANE]):
            level = np.float32(pixels[x])
            pixels[x] = np.uint8(np.int32(level + share * (np.float32(other[x]) - level) + half))
