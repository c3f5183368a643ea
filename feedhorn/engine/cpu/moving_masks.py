"""The masks on a table of images."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.kernels import labels, opencv_taps, resample
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.cpu.overlay import homographies


@dataclass
class Mask:
    """Which rows and columns of `pixels` make the mask so far. -1 is padding. Only a warp has to write anything."""

    pixels: NDArray[Any]
    axes: list[Ints]
    holds: object  # Whatever keeps `pixels` alive.
    fill: int = 0

    @property
    def size(self) -> tuple[int, int]:
        return len(self.axes[0]), len(self.axes[1])

    def write(self, target: NDArray[Any]) -> NDArray[Any]:
        labels.gather(self.pixels, *self.axes, self.fill, target)
        return target

    def written(self) -> NDArray[Any]:
        return self.write(np.empty(self.size, self.pixels.dtype))

    def become(self, pixels: NDArray[Any]) -> None:
        self.pixels, self.axes = pixels, [np.arange(side) for side in pixels.shape]


class MovingMasks:
    """An `Overlay`. Each step first says how its library picks the nearest pixel, and what it pads with."""

    nearest = resample.NEAREST_TORCH
    fill = 0

    def __init__(self, masks: Mapping[int, NDArray[Any]], holds: object) -> None:
        self.masks = {slot: Mask(one, [np.arange(side) for side in one.shape], holds) for slot, one in masks.items()}

    def _each(self, slots: Ints, *columns: NDArray[Any]) -> Iterator[Any]:
        return zip(map(self.masks.__getitem__, slots.tolist()), *(one.tolist() for one in columns), strict=True)

    def crop(self, slots: Ints, corners: Ints, sizes: Ints) -> None:
        for mask, (top, left), (bottom, right) in self._each(slots, corners, corners + sizes):
            mask.axes = [mask.axes[0][top:bottom], mask.axes[1][left:right]]

    def flip(self, slots: Ints, vertical: bool) -> None:
        for (mask,) in self._each(slots):
            mask.axes[not vertical] = mask.axes[not vertical][::-1]

    def transpose(self, slots: Ints) -> None:
        for (mask,) in self._each(slots):
            mask.pixels, mask.axes = mask.pixels.T, mask.axes[::-1]

    def resize(self, slots: Ints, sizes: Ints) -> None:
        masks = [mask for (mask,) in self._each(slots)]
        before, after = np.array([mask.size for mask in masks]).ravel(), sizes.ravel()
        taps = opencv_taps.resize_taps if self.nearest in opencv_taps.METHODS else resample.resize_taps
        picks, _ = taps(self.nearest, np.stack([before, after, 0 * after, after, 0 * after], axis=1))
        for number, length in enumerate(after.tolist()):
            axes = masks[number // 2].axes
            axes[number % 2] = axes[number % 2][picks[number, 1 : 1 + length]]

    def pad(self, slots: Ints, borders: Ints, mode: Any) -> None:
        for mask, (top, left, bottom, right) in self._each(slots, borders):
            if mode == "constant" and mask.fill != self.fill:
                if min(axis.min() for axis in mask.axes) < 0:
                    mask.become(mask.written())
                mask.fill = self.fill
            mask.axes = [
                np.concatenate([np.full(before, -1), axis, np.full(after, -1)])
                if mode == "constant"
                else np.pad(axis, (before, after), mode)
                for axis, before, after in zip(mask.axes, (top, left), (bottom, right), strict=True)
            ]

    def warp(self, slots: Ints, matrices: Floats, sizes: Ints, mode: str = "constant") -> None:
        for (mask, size), matrix in zip(self._each(slots, sizes), homographies(matrices), strict=True):
            target = np.empty(size, mask.pixels.dtype)
            labels.warp(mask.written(), matrix, labels.BORDERS.index(mode), self.fill, target)
            mask.become(target)
