"""Choosing a box of random area and shape in each image."""

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import array, each, kernel
from feedhorn.engine.cpu.kernels.table import Floats, Ints

TRIES = 10


def _enough(areas: Floats, limits: Ints, fractions: Floats, *_: float) -> bool:
    return fractions.shape[1] == len(areas)


@kernel(areas=each(), limits=each(2), fractions=array(2 * TRIES, None), needs=_enough, nogil=False)
def first_that_fits(
    areas: Floats, limits: Ints, fractions: Floats, small: float, large: float, tall: float, wide: float, least: int
) -> tuple[Ints, NDArray[np.bool_]]:
    """Each image's first try with at least `least` pixels and no side over its limits, and whether there was one.

    A try takes from `small` to `large` of the area, with a width-to-height ratio from `tall` to `wide`.
    """
    boxes, found = np.empty((len(areas), 2), np.int64), np.empty(len(areas), np.bool_)
    for i in range(len(areas)):
        # Where none fits, the first is tried again and kept.
        for attempt in range(TRIES + 1):
            area = (small + (large - small) * fractions[attempt % TRIES, i]) * areas[i]
            ratio = tall * np.exp(np.log(wide / tall) * fractions[TRIES + attempt % TRIES, i])
            height, width = np.rint(np.sqrt(area / ratio)), np.rint(np.sqrt(area * ratio))
            boxes[i, 0], boxes[i, 1] = height, width
            found[i] = height <= limits[i, 0] and width <= limits[i, 1] and height * width >= least
            if found[i]:
                break
    return boxes, found
