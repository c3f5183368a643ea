"""Albumentations' resizes, crops, pads and turns. Sizes and corners are (height, width) and (top, left)."""

from dataclasses import dataclass

import numpy as np

from feedhorn.engine.cpu.draws import Draws, between
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels import opencv_taps, opencv_warp
from feedhorn.engine.cpu.kernels.opencv_warp import Singles
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.pipeline.ops import geometry
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.geometry import Range, corners_within

Pair = tuple[int, int]

_NO_SHIFTS = np.zeros((2, 0, 0), np.float32)


def whole_numbers(bounds: tuple[int | Ints, int | Ints], fractions: Floats) -> Ints:
    """Uniform between both bounds, which are included."""
    return bounds[0] + ((bounds[1] - bounds[0] + 1) * fractions).astype(np.int64)


@dataclass(frozen=True)
class Sampling:
    """How OpenCV warps: a method and a border of `kernels.opencv_warp`."""

    method: int
    border: int
    fill: tuple[int, ...]

    def write(self, source: Images, target: Images, matrices: Floats, shifts: Singles = _NO_SHIFTS) -> None:
        source.require(opencv_warp.fits(source.sizes), "A warp takes up to 500 megapixels")
        fill = np.full(source.channels, self.fill, np.uint8)
        opencv_warp.sample(source, target, matrices, shifts, fill, self.method, self.border)


def _resize(images: Images, sizes: Ints, method: int | None) -> None:
    if method is not None:
        images.resize(sizes, method)
        return
    # Unlike the two passes of a resize, a warp does not clip overshoot half way.
    matrices, result = np.zeros((len(images), 6)), images.blank(sizes)
    matrices[:, [4, 0]] = images.sizes / sizes
    Sampling(opencv_warp.CUBIC, opencv_warp.REPLICATE, (0,)).write(images.own(), result, matrices)
    images.become(result)
    if images.overlay is not None:
        images.overlay.resize(images.slots, images.sizes)


@dataclass(frozen=True)
class Scaling:
    """How OpenCV resizes."""

    method: int | None  # One of `kernels.opencv_taps`, or None for cubic.
    area: bool  # Whether an image that shrinks is averaged over areas instead.

    def apply(self, images: Images, size: Ints | Pair) -> None:
        before = images.sizes
        sizes = np.full_like(before, size)
        if not self.area and self.method != opencv_taps.AREA:
            _resize(images, sizes, self.method)
            return
        areas, grown = (sizes < before).any(axis=1) | (self.method == opencv_taps.AREA), (sizes > before).any(axis=1)
        groups = (~areas, self.method), (areas & ~grown, opencv_taps.AREA), (areas & grown, opencv_taps.AREA_START)
        for chosen, method in groups:
            images.change(chosen, _resize, sizes[chosen], method)


@dataclass(frozen=True)
class ScaleTo(Op):
    size: Pair
    scaling: Scaling
    cacheable = True

    def apply(self, images: Images) -> None:
        self.scaling.apply(images, self.size)


@dataclass(frozen=True)
class ScaleToFit(Op):
    """Keep the proportions, and just cover a box or just fit inside it. A side of None sets no limit."""

    box: tuple[int | None, ...]
    cover: bool
    scaling: Scaling
    cacheable = True

    def apply(self, images: Images) -> None:
        sizes = images.sizes
        factors = (np.nanmax if self.cover else np.nanmin)(np.array(self.box, float) / sizes, axis=1, keepdims=True)
        self.scaling.apply(images, np.maximum(np.rint(sizes * factors), 1).astype(np.int64))


@dataclass(frozen=True)
class RandomScale(Op):
    change: Range
    scaling: Scaling

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Floats]:
        return (between(self.change, rng.uniform(1)[0]) + 1,)

    def apply(self, images: Images, factors: Floats) -> None:
        sizes = (images.sizes * factors[:, None]).astype(np.int64)
        images.require(sizes.min(axis=1) > 0, "RandomScale must leave a pixel on each side")
        self.scaling.apply(images, sizes)


@dataclass(frozen=True)
class CropAndScale(Op):
    size: Pair
    scaling: Scaling

    def apply(self, images: Images, corners: Ints, boxes: Ints) -> None:
        images.require(boxes.min(axis=1) > 0, "A random crop must leave a pixel on each side")
        images.crop(corners, boxes)
        self.scaling.apply(images, self.size)


@dataclass(frozen=True)
class ScaledCropByArea(CropAndScale):
    """RandomResizedCrop, whose boxes have torchvision's distribution."""

    scale: Range
    ratio: Range

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints, Ints]:
        return geometry.RandomResizedCrop(self.size, self.scale, self.ratio, opencv_taps.LINEAR).draw(rng, sizes)


@dataclass(frozen=True)
class ScaledCropByHeight(CropAndScale):
    """RandomSizedCrop."""

    heights: Pair
    ratio: float

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints, Ints]:
        fractions = rng.uniform(3)
        heights = whole_numbers(self.heights, fractions[2])
        boxes = np.minimum(np.stack([heights, (heights * self.ratio).astype(np.int64)], axis=1), sizes)
        return corners_within(sizes - boxes, fractions[:2]), boxes


@dataclass(frozen=True)
class Window(Op):
    """A crop at a corner or, for None, in the middle. Unlike torchvision's, the middle is rounded down."""

    size: Pair
    corner: Pair | None
    cacheable = True

    def apply(self, images: Images) -> None:
        slack = images.sizes - self.size
        height, width = np.add(self.size, self.corner or 0)
        images.require(
            (slack >= (self.corner or 0)).all(axis=1),
            f"The crop needs at least {height} by {width} pixels, or pad_if_needed=True",
        )
        images.crop(slack // 2 if self.corner is None else np.full_like(slack, self.corner), self.size)


@dataclass(frozen=True)
class _PadTo(Op):
    """Pad each side to a least length, and then to a multiple."""

    least: Pair
    multiple: Pair
    fill: tuple[int, ...]
    mode: str

    def missing(self, sizes: Ints) -> Ints:
        least = np.maximum(sizes, self.least)
        return least + -least % np.array(self.multiple) - sizes

    def pad(self, images: Images, before: Ints) -> None:
        borders = np.hstack([before, self.missing(images.sizes) - before])
        chosen = borders.any(axis=1)
        images.change(chosen, Images.pad, borders[chosen], self.fill, self.mode)


@dataclass(frozen=True)
class PadTo(_PadTo):
    shares: Range  # Of what is missing, the parts that go above and on the left.
    cacheable = True

    def apply(self, images: Images) -> None:
        self.pad(images, (self.missing(images.sizes) * self.shares).astype(np.int64))


@dataclass(frozen=True)
class RandomPadTo(_PadTo):
    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints]:
        return (corners_within(self.missing(sizes), rng.uniform(2)),)

    def apply(self, images: Images, before: Ints) -> None:
        self.pad(images, before)


# The symmetries of a square, as bits: a transposition, and then the flips.
TRANSPOSED, UPSIDE_DOWN, MIRRORED = 1, 2, 4
QUARTER_TURNS = (0, TRANSPOSED | UPSIDE_DOWN, UPSIDE_DOWN | MIRRORED, TRANSPOSED | MIRRORED)


@dataclass(frozen=True)
class Symmetry(Op):
    """With probability `p`, one of some symmetries."""

    symmetries: tuple[int, ...]
    p: float

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints]:
        chance, fractions = rng.uniform(2)
        return (np.array(self.symmetries)[(fractions * len(self.symmetries)).astype(np.int64)] * (chance < self.p),)

    def apply(self, images: Images, symmetries: Ints) -> None:
        if any(symmetry & TRANSPOSED for symmetry in self.symmetries):
            images.transpose(symmetries & TRANSPOSED > 0)
        for bit in UPSIDE_DOWN, MIRRORED:
            if any(symmetry & bit for symmetry in self.symmetries):
                images.flip(symmetries & bit > 0, vertical=bit == UPSIDE_DOWN)
