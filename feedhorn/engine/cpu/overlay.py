"""What lies on images and moves with them: masks and boxes."""

from typing import Protocol

import numpy as np

from feedhorn.engine.cpu.kernels.table import Floats, Ints


class Overlay(Protocol):
    """Told of every change of geometry, once, for the images in `slots`. Each array has a row for each slot.

    Sizes and corners are (height, width) and (top, left).
    """

    def crop(self, slots: Ints, corners: Ints, sizes: Ints) -> None: ...

    def flip(self, slots: Ints, vertical: bool) -> None: ...

    def transpose(self, slots: Ints) -> None: ...

    def resize(self, slots: Ints, sizes: Ints) -> None: ...

    def pad(self, slots: Ints, borders: Ints, mode: str) -> None:
        """`borders` are top, left, bottom and right. `mode` is one of `numpy.pad`'s."""

    def warp(self, slots: Ints, matrices: Floats, sizes: Ints, mode: str = "constant") -> None:
        """A row of six, or of eight with perspective, takes a place in the result to its place in the source."""


def homographies(matrices: Floats) -> Floats:
    """(N, 3, 3) from the rows of a warp."""
    count, given = matrices.shape
    return np.hstack([matrices, np.zeros((count, 8 - given)), np.ones((count, 1))]).reshape(count, 3, 3)
