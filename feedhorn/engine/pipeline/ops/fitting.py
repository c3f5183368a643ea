"""Bringing images of any size to one size, as timm does it."""

from dataclasses import dataclass

import numpy as np

from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.geometry import pad_where_needed


@dataclass(frozen=True)
class PadEvenly(Op):
    """Pad an image that is smaller than `size`, half on each side."""

    size: tuple[int, int]
    fill: tuple[int, ...]
    mode: str
    cacheable = True

    def apply(self, images: Images) -> None:
        missing = np.maximum(self.size - images.sizes, 0)
        pad_where_needed(images, missing // 2, (missing + 1) // 2, self.fill, self.mode)
