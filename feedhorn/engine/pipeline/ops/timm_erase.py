"""timm's RandomErasing: several boxes that share the area, and a mode in which each box has one random colour."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.cpu.kernels.timm_effects import fill_each
from feedhorn.engine.pipeline.ops.erase import Erase
from feedhorn.engine.pipeline.ops.geometry import corners_within, try_boxes
from feedhorn.engine.pipeline.ops.timm_policies import normal


@dataclass(frozen=True)
class EraseBoxes(Erase):
    """Each parameter has a first axis for the boxes. For a flat colour, `seeds` are each channel's normal draw."""

    counts: tuple[int, int]
    flat_channels: int  # The channels of a flat random colour, or 0 for a constant or for noise in every pixel.

    def draw(self, rng: Draws, sizes: Ints) -> tuple[NDArray[np.bool_], Ints, Ints, Floats]:
        chance, share = rng.uniform(2)
        counts = self.counts[0] + (share * (self.counts[1] - self.counts[0] + 1)).astype(np.int64)
        # A box's share of the area is drawn as if the image were that much smaller.
        shrunk = sizes / np.stack([counts, np.ones_like(counts)], axis=1)
        rounds = []
        for number in range(self.counts[1]):
            boxes, found = try_boxes(rng, shrunk, self.scale, self.ratio, limits=sizes - 1, least=0)
            seeds = normal(rng, self.flat_channels).T if self.flat_channels else rng.uniform(1)[0]
            corners = corners_within(sizes - boxes, rng.uniform(2))
            rounds.append((found & (chance < self.p) & (number < counts), corners, boxes, seeds))
        chosen, corners, boxes, seeds = map(np.array, zip(*rounds, strict=True))
        return chosen, corners, boxes, seeds

    def apply(self, images: Images, chosen: NDArray[np.bool_], corners: Ints, boxes: Ints, seeds: Floats) -> None:
        for parameters in zip(chosen, corners, boxes, seeds, strict=True):
            super().apply(images, *parameters)

    def _erase(self, images: Images, corners: Ints, boxes: Ints, seeds: Floats) -> None:
        if not (self.flat_channels and self.deviation):
            super()._erase(images, corners, boxes, seeds)
            return
        inside = images.own().borrow()
        inside.crop(corners, boxes)
        fill_each(inside, images.channels, (seeds * self.deviation + self.value).astype(np.float32))
