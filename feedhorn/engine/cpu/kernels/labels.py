"""Moving masks, whose values are never mixed. A mask is a plain (H, W) array of any whole type."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels.bounds import array, kernel
from feedhorn.engine.cpu.kernels.jit import helper
from feedhorn.engine.cpu.kernels.table import Floats, Ints

BORDERS = ("constant", "edge", "symmetric", "reflect", "wrap")
_CONSTANT, _EDGE, _SYMMETRIC, _REFLECT, _WRAP = range(5)


def _places_fit(mask: NDArray[Any], rows: Ints, columns: Ints, fill: int, target: NDArray[Any]) -> bool:
    fits = target.shape == (len(rows), len(columns)) and mask.size > 0 and target.size > 0
    return bool(fits and rows.max() < mask.shape[0] and columns.max() < mask.shape[1])


@kernel(mask=array(None, None), rows=array(None), columns=array(None), target=array(None, None), needs=_places_fit)
def gather(mask: NDArray[Any], rows: Ints, columns: Ints, fill: int, target: NDArray[Any]) -> None:
    """Write these rows and columns of a mask. A negative one is `fill`."""
    outside, places = np.flatnonzero(columns < 0), np.maximum(columns, 0).astype(np.uint32)
    line = np.empty(len(places), mask.dtype)
    for y in range(len(rows)):
        if rows[y] < 0:
            line[:] = fill
        elif y == 0 or rows[y] != rows[y - 1]:
            source = mask[rows[y]]
            for x in range(len(places)):
                line[x] = source[places[x]]
            for place in outside:
                line[place] = fill
        result = target[y]
        for x in range(len(line)):
            result[x] = line[x]


@helper
def _inside(place: float, length: int, border: int) -> int:
    """The pixel that stands for a place along one side, or -1 for the fill."""
    if 0 <= place < length:
        return int(place)
    if border == _CONSTANT or not abs(place) < 1e15:
        return -1
    if border == _EDGE or length == 1:
        return 0 if place < 0 else length - 1
    period = length if border == _WRAP else 2 * length - 2 * (border == _REFLECT)
    pixel = math.floor(place) % period
    return pixel if pixel < length else period - pixel - (border == _SYMMETRIC)


def _has_pixels(mask: NDArray[Any], *_: object) -> bool:
    return mask.size > 0


@kernel(mask=array(None, None), matrix=array(3, 3), target=array(None, None), needs=_has_pixels)
def warp(mask: NDArray[Any], matrix: Floats, border: int, fill: int, target: NDArray[Any]) -> None:
    """`matrix` takes the centre of a pixel of the target, as (x, y, 1), to its place in the mask."""
    (a, b, c), (d, e, f), (g, h, i) = matrix[0], matrix[1], matrix[2]
    flat = g == 0 and h == 0 and i == 1
    for y in range(target.shape[0]):
        for x in range(target.shape[1]):
            u, v = a * (x + 0.5) + (b * (y + 0.5) + c), d * (x + 0.5) + (e * (y + 0.5) + f)
            if not flat:
                depth = g * (x + 0.5) + h * (y + 0.5) + i
                u, v = u / depth, v / depth
            column, row = _inside(u, mask.shape[1], border), _inside(v, mask.shape[0], border)
            target[y, x] = fill if column < 0 or row < 0 else mask[np.uint64(row), np.uint64(column)]
