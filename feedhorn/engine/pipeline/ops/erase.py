"""RandomErasing, on bytes or on the finished floats."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray

from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels import hashing, move
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.geometry import Range, corners_within, try_boxes


@cache
def _normal_quantiles() -> NDArray[np.float32]:
    return torch.special.ndtri((torch.arange(65536, dtype=torch.float64) + 0.5) / 65536).float().numpy()


@dataclass(frozen=True)
class Erase(Op):
    p: float
    scale: Range
    ratio: Range  # Width to height, the inverse of torchvision's.
    value: tuple[float, ...]
    deviation: tuple[float, ...] | None  # Of normal noise around the value.
    floats: bool

    def rescaled(self, scale: Floats, offset: Floats) -> "Erase":
        """The same step, moved behind a normalisation."""
        deviation = self.deviation and tuple(scale * self.deviation)
        return replace(self, value=tuple(scale * self.value + offset), deviation=deviation)

    def draw(self, rng: Draws, sizes: Ints) -> tuple[NDArray[np.bool_], Ints, Ints, Floats]:
        boxes, found = try_boxes(rng, sizes, self.scale, self.ratio, limits=sizes - 1, least=0)
        fractions = rng.uniform(4)
        return found & (fractions[2] < self.p), corners_within(sizes - boxes, fractions[:2]), boxes, fractions[3]

    def apply(self, images: Images, chosen: NDArray[np.bool_], corners: Ints, boxes: Ints, seeds: Floats) -> None:
        images.change(chosen, self._erase, corners[chosen], boxes[chosen], seeds[chosen])

    def _erase(self, images: Images, corners: Ints, boxes: Ints, seeds: Floats) -> None:
        images.own()
        inside = images.borrow()
        inside.crop(corners, boxes)
        value = np.full(images.channels, self.value, np.float32 if self.floats else np.uint8)
        if self.deviation is None:
            move.fill(inside, value)
        else:
            deviation = np.full(images.channels, self.deviation, np.float32)
            hashing.fill_noise(inside, seeds, _normal_quantiles(), deviation, value.astype(np.float32))
