"""Bringing images of any size to one size, as timm does it."""

from dataclasses import dataclass

import numpy as np

from feedhorn.engine.cpu.draws import Draws, between
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.geometry import Range, corners_within, pad_where_needed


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


@dataclass(frozen=True)
class RandomCropOrPad(Op):
    """A window at a random place: within the image along a side that is long enough, and round it along another."""

    size: tuple[int, int]
    fill: tuple[int, ...]
    mode: str

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints]:
        slack = sizes - self.size
        return (np.sign(slack) * corners_within(abs(slack), rng.uniform(2)),)

    def apply(self, images: Images, corners: Ints) -> None:
        borders = np.maximum(np.hstack([-corners, corners + self.size - images.sizes]), 0)
        chosen = borders.any(axis=1)
        images.change(chosen, Images.pad, borders[chosen], self.fill, self.mode)
        images.crop(np.maximum(corners, 0), self.size)


@dataclass(frozen=True)
class Trim(Op):
    border: int
    cacheable = True

    def apply(self, images: Images) -> None:
        sizes = images.sizes - 2 * self.border
        images.require(sizes.min(axis=1) > 0, f"TrimBorder({self.border}) must leave a pixel")
        images.crop(np.full_like(sizes, self.border), sizes)


@dataclass(frozen=True)
class ResizeKeepRatio(Op):
    """Scale an image to cover `size` where `longest` is 0, to fit within it where that is 1, or in between."""

    size: tuple[int, int]
    longest: float
    method: int
    cacheable = True

    def apply(self, images: Images, sizes: Ints | None = None) -> None:
        sizes = self._scaled(images.sizes, np.ones(2)) if sizes is None else sizes
        images.require(sizes.min(axis=1) > 0, "ResizeKeepRatio must leave a pixel on each side")
        images.resize(sizes, self.method)

    def _scaled(self, sizes: Ints, factors: Floats) -> Ints:
        ratios = sizes / self.size
        ratio = ratios.max(axis=1) * self.longest + ratios.min(axis=1) * (1 - self.longest)
        return np.rint(sizes * factors / ratio[:, None]).astype(np.int64)


@dataclass(frozen=True)
class JitteredResize(ResizeKeepRatio):
    """The same, and then by chance at another scale, and by chance at another aspect ratio."""

    scale_p: float
    scale: Range
    of_area: bool  # Whether `scale` is the share of the area that a crop to `size` would keep.
    aspect_p: float
    aspect: Range
    cacheable = False

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints]:
        scale_chance, scale, aspect_chance, aspect = rng.uniform(4)
        scale = np.where(scale_chance < self.scale_p, between(self.scale, scale) ** (-0.5 if self.of_area else 1), 1)
        aspect = self.aspect[0] * (self.aspect[1] / self.aspect[0]) ** aspect
        stretch = np.where(aspect_chance < self.aspect_p, np.sqrt(aspect), 1)
        return (self._scaled(sizes, np.stack([scale / stretch, scale * stretch], axis=1)),)
