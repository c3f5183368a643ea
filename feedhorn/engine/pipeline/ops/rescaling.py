"""The changes of scale that detection and segmentation train with. Sizes are (height, width)."""

from dataclasses import dataclass

import numpy as np

from feedhorn.engine.cpu.draws import Draws, between
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.geometry import Range, pad_where_needed


@dataclass(frozen=True)
class FitInto(Op):
    """The first half of `Letterbox`."""

    size: tuple[int, int]
    method: int
    cacheable = True

    def apply(self, images: Images) -> None:
        scales = (self.size / images.sizes).min(axis=1, keepdims=True)
        images.resize(np.maximum(np.rint(images.sizes * scales), 1).astype(np.int64), self.method)


@dataclass(frozen=True)
class PadAfter(Op):
    size: tuple[int, int]
    fill: tuple[int, ...]

    def apply(self, images: Images) -> None:
        missing = self.size - images.sizes
        pad_where_needed(images, 0 * missing, missing, self.fill, "constant")


@dataclass(frozen=True)
class ZoomOut(Op):
    sides: Range
    fill: tuple[int, ...]

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints]:
        fractions = rng.uniform(3)
        added = (sizes * between(self.sides, fractions[0])[:, None]).astype(np.int64) - sizes
        before = (added * fractions[1:].T).astype(np.int64)
        return (np.hstack([before, added - before]),)

    def apply(self, images: Images, borders: Ints) -> None:
        images.pad(borders, self.fill, "constant")


@dataclass(frozen=True)
class _RandomSize(Op):
    method: int

    def apply(self, images: Images, sizes: Ints) -> None:
        images.require(sizes.min(axis=1) > 0, f"{type(self).__name__} must leave a pixel on each side")
        images.resize(sizes, self.method)


@dataclass(frozen=True)
class ScaleJitter(_RandomSize):
    size: tuple[int, int]
    scale: Range

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints]:
        # In single precision, as torchvision does it: where the scale is fixed, that decides the last pixel.
        fits = (self.size / sizes).min(axis=1).astype(np.float32)
        scales = fits * between(self.scale, rng.uniform(1)[0]).astype(np.float32)
        return ((sizes.astype(np.float32) * scales[:, None]).astype(np.int64),)


@dataclass(frozen=True)
class RandomShortestSize(_RandomSize):
    shorter: tuple[int, ...]
    longest: float

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints]:
        shorter = np.array(self.shorter)[(rng.uniform(1)[0] * len(self.shorter)).astype(np.int64)]
        scales = np.minimum(shorter / sizes.min(axis=1), self.longest / sizes.max(axis=1))
        return ((sizes * scales[:, None]).astype(np.int64),)


@dataclass(frozen=True)
class RandomResize(_RandomSize):
    shorter: tuple[int, int]  # The upper bound is left out.

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints]:
        shorter = between(self.shorter, rng.uniform(1)[0]).astype(np.int64)
        return (sizes * shorter[:, None] // sizes.min(axis=1, keepdims=True),)
