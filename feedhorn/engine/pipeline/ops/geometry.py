"""Resizes, crops, pads and flips. Sizes and corners are (height, width) and (top, left)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.boxes import TRIES, first_that_fits, resized_crops
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.pipeline.ops.base import Op

Range = tuple[float, float]


def corners_within(slack: Ints, fractions: Floats) -> Ints:
    """(N, 2) corners, uniform from 0 to `slack`, from (2, N) fractions."""
    return (fractions.T * (slack + 1)).astype(np.int64)


def try_boxes(
    rng: Draws, sizes: Ints, scale: Range, ratio: Range, limits: Ints, least: int
) -> tuple[Ints, NDArray[np.bool_]]:
    """torchvision's ten tries at a box of random area and width-to-height ratio. Return sizes, and which were found."""
    return first_that_fits(sizes.astype(float), limits, rng.uniform(2 * TRIES), *map(float, (*scale, *ratio)), least)


def pad_where_needed(images: Images, before: Ints, after: Ints, fill: tuple[int, ...], mode: str) -> None:
    if after.any():
        chosen = after.any(axis=1)
        images.change(chosen, Images.pad, np.hstack([before, after])[chosen], fill, mode)


@dataclass(frozen=True)
class Pad(Op):
    borders: tuple[int, ...]  # Top, left, bottom, right.
    fill: tuple[int, ...]
    mode: str
    cacheable = True

    def apply(self, images: Images) -> None:
        images.pad(np.full((len(images), 4), self.borders, np.int64), self.fill, self.mode)


@dataclass(frozen=True)
class Resize(Op):
    size: tuple[int, ...]  # The shorter side, both sides, or nothing where `max_size` alone decides.
    max_size: int | None
    method: int
    cacheable = True

    def apply(self, images: Images) -> None:
        if len(self.size) == 2:
            images.resize((self.size[0], self.size[1]), self.method)
            return
        sizes = images.sizes
        if self.size:
            sizes = sizes * self.size[0] // sizes.min(axis=1, keepdims=True)
        if self.max_size is not None:
            longest = sizes.max(axis=1, keepdims=True)
            sizes = np.where((longest > self.max_size) | (not self.size), sizes * self.max_size // longest, sizes)
            images.require(sizes.min(axis=1) > 0, f"Resize(max_size={self.max_size}) must leave a pixel on each side")
        images.resize(sizes, self.method)


@dataclass(frozen=True)
class CenterCrop(Op):
    size: tuple[int, int]
    cacheable = True

    def apply(self, images: Images) -> None:
        missing = np.maximum(self.size - images.sizes, 0)
        pad_where_needed(images, missing // 2, (missing + 1) // 2, (0,), "constant")
        images.crop(np.rint((images.sizes - self.size) / 2).astype(np.int64), self.size)


@dataclass(frozen=True)
class AnchoredCrop(Op):
    size: tuple[int, int]
    anchor: tuple[float, float]  # From 0, at the top or the left, to 1.

    def apply(self, images: Images) -> None:
        slack = images.sizes - self.size
        images.require((slack >= 0).all(axis=1), f"The crop needs at least {self.size[0]} by {self.size[1]} pixels")
        images.crop(np.rint(slack * self.anchor).astype(np.int64), self.size)


@dataclass(frozen=True)
class PadToFit(Op):
    """RandomCrop's `pad_if_needed`: what is missing is added on both sides."""

    size: tuple[int, int]
    borders: tuple[int, ...]  # v2 pads once, with these added; v1 has applied them already.
    fill: tuple[int, ...]
    mode: str
    cacheable = True

    def apply(self, images: Images) -> None:
        before, after = np.array(self.borders[:2]), np.array(self.borders[2:])
        missing = np.maximum(self.size - images.sizes - before - after, 0)
        if any(self.borders):
            images.pad(np.hstack([missing + before, missing + after]), self.fill, self.mode)
        else:
            pad_where_needed(images, missing, missing, self.fill, self.mode)


@dataclass(frozen=True)
class RandomCrop(Op):
    size: tuple[int, int]

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints]:
        return (corners_within(sizes - self.size, rng.uniform(2)),)

    def apply(self, images: Images, corners: Ints) -> None:
        sizes = images.sizes
        images.require(
            (sizes[:, 0] >= self.size[0]) & (sizes[:, 1] >= self.size[1]),
            f"RandomCrop needs at least {self.size[0]} by {self.size[1]} pixels, or pad_if_needed=True",
        )
        images.crop(corners, self.size)


@dataclass(frozen=True)
class ReflectedShift(Op):
    reach: int

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints]:
        return (corners_within(np.full_like(sizes, 2 * self.reach), rng.uniform(2)),)

    def apply(self, images: Images, corners: Ints) -> None:
        sizes = images.sizes.copy()
        images.pad(np.full((len(images), 4), self.reach, np.int64), (0,), "reflect")
        images.crop(corners, sizes)


@dataclass(frozen=True)
class RandomResizedCrop(Op):
    size: tuple[int, int]
    scale: Range
    ratio: Range
    method: int

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints, Ints]:
        return resized_crops(sizes, rng.uniform(2 * TRIES), rng.uniform(2), *map(float, (*self.scale, *self.ratio)))

    def apply(self, images: Images, corners: Ints, boxes: Ints) -> None:
        if np.count_nonzero(boxes) < boxes.size:
            images.require(boxes.all(axis=1), f"RandomResizedCrop needs room for a ratio in {self.ratio}")
        images.crop(corners, boxes)
        images.resize(self.size, self.method)


@dataclass(frozen=True)
class Flip(Op):
    p: float
    vertical: bool

    def draw(self, rng: Draws, sizes: Ints) -> tuple[NDArray[np.bool_]]:
        return (rng.uniform(1)[0] < self.p,)

    def apply(self, images: Images, chosen: NDArray[np.bool_]) -> None:
        images.flip(chosen, self.vertical)
