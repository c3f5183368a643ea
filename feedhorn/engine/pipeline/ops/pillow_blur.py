"""Pillow's `ImageFilter.GaussianBlur`, which is made of box filters and differs from torchvision's true Gaussian."""

from dataclasses import dataclass

import numpy as np

from feedhorn.engine.cpu.draws import Draws, between
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.box_blur import WEIGHT_BITS, box_blur
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.geometry import Range

# The kernel's time grows with the deviation, and Pillow's does not.
LARGEST_SIGMA = 32


def pillow_blur(images: Images, sigmas: Floats) -> None:
    """Each of the three passes is the extended box of Gwosdek et al. (2011), in single precision as Pillow has it."""
    variance = np.square(sigmas.astype(np.float32)) / np.float32(3)
    whole = np.floor((np.sqrt(12 * variance.astype(float) + 1).astype(np.float32) - 1) / 2)
    part = (2 * whole + 1) * (whole * (whole + 1) - 3 * variance) / (6 * (variance - (whole + 1) ** 2))
    reach = whole + part
    radius, inner = reach.astype(np.int64), (np.float32(1 << WEIGHT_BITS) / (2 * reach + 1)).astype(np.int64)
    outer = ((1 << WEIGHT_BITS) - (2 * radius + 1) * inner) // 2
    box_blur(images.own(), images.channels, np.stack([radius, inner, outer], axis=1))


@dataclass(frozen=True)
class PillowBlur(Op):
    sigma: Range

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Floats]:
        return (between(self.sigma, rng.uniform(1)[0]),)

    def apply(self, images: Images, sigmas: Floats) -> None:
        pillow_blur(images, sigmas)
