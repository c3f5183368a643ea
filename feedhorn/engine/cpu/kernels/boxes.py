"""Choosing a box of random area and shape in each image."""

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import array, each, kernel
from feedhorn.engine.cpu.kernels.jit import helper
from feedhorn.engine.cpu.kernels.table import Floats, Ints

TRIES = 10


def _enough(sizes: Ints, limits: Ints, fractions: Floats, *_: float) -> bool:
    return fractions.shape[1] == len(sizes)


@helper
def _try(
    area: float, limits: Ints, fractions: Floats, small: float, large: float, tall: float, wide: float, least: int
) -> tuple[float, float, bool]:
    # Where none fits, the first is tried again and kept.
    for attempt in range(TRIES + 1):
        part = (small + (large - small) * fractions[attempt % TRIES]) * area
        ratio = tall * np.exp(np.log(wide / tall) * fractions[TRIES + attempt % TRIES])
        height, width = np.rint(np.sqrt(part / ratio)), np.rint(np.sqrt(part * ratio))
        if height <= limits[0] and width <= limits[1] and height * width >= least:
            return height, width, True
    return height, width, False


@kernel(sizes=each(2), limits=each(2), fractions=array(2 * TRIES, None), needs=_enough, nogil=False)
def first_that_fits(
    sizes: Floats, limits: Ints, fractions: Floats, small: float, large: float, tall: float, wide: float, least: int
) -> tuple[Ints, NDArray[np.bool_]]:
    """Each image's first try with at least `least` pixels and no side over its limits, and whether there was one.

    A try takes from `small` to `large` of the area, with a width-to-height ratio from `tall` to `wide`.
    """
    boxes, found = np.empty((len(sizes), 2), np.int64), np.empty(len(sizes), np.bool_)
    for i in range(len(sizes)):
        area = sizes[i, 0] * sizes[i, 1]
        boxes[i, 0], boxes[i, 1], found[i] = _try(area, limits[i], fractions[:, i], small, large, tall, wide, least)
    return boxes, found


def _enough_for_corners(sizes: Ints, fractions: Floats, places: Floats, *_: float) -> bool:
    return fractions.shape[1] == places.shape[1] == len(sizes)


@kernel(sizes=each(2), fractions=array(2 * TRIES, None), places=array(2, None), needs=_enough_for_corners, nogil=False)
def resized_crops(
    sizes: Ints, fractions: Floats, places: Floats, small: float, large: float, tall: float, wide: float
) -> tuple[Ints, Ints]:
    """The corners and sizes of `RandomResizedCrop`'s boxes."""
    corners, boxes = np.empty((len(sizes), 2), np.int64), np.empty((len(sizes), 2), np.int64)
    for i in range(len(sizes)):
        height, width = sizes[i, 0], sizes[i, 1]
        area = np.float64(height * width)
        boxes[i, 0], boxes[i, 1], found = _try(area, sizes[i], fractions[:, i], small, large, tall, wide, 1)
        if not found:
            # The largest central box whose ratio is allowed.
            boxes[i, 0] = min(height, np.rint(width * (1 / min(tall, wide))))
            boxes[i, 1] = min(width, np.rint(height * max(tall, wide)))
        for axis in range(2):
            slack = sizes[i, axis] - boxes[i, axis]
            corners[i, axis] = np.int64(places[axis, i] * (slack + 1)) if found else slack // 2
    return corners, boxes
