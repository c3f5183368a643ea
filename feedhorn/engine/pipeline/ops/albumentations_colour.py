"""Albumentations' steps that change values and leave the geometry alone."""

from dataclasses import dataclass, replace

import numpy as np

from feedhorn.engine.cpu.draws import Draws, between
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels import colour, jitter, move, opencv_colour
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.pipeline.ops import colour as torchvision_colour
from feedhorn.engine.pipeline.ops.albumentations_geometry import Pair, whole_numbers
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.geometry import Range, pad_where_needed

# A Gaussian this wide is a box.
_FLAT = 1e9


@dataclass(frozen=True)
class Uniform(Op):
    """A step whose parameters are one number from each range."""

    ranges: tuple[Range, ...]

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Floats, ...]:
        return tuple(map(between, self.ranges, rng.uniform(len(self.ranges))))


def _scale_and_shift(images: Images, factors: Floats | float, *offsets: Floats | float) -> None:
    """One offset for all channels, or one for each."""
    zeros = np.zeros((len(images), 3))
    opencv_colour.scale_and_shift(images.own(), images.channels, zeros[:, 0] + factors, zeros + np.array(offsets).T)


def _shift_hsv(images: Images, hues: Floats, saturations: Floats, values: Floats) -> None:
    if images.channels == 1:
        _scale_and_shift(images, 1, np.trunc(values))
        return
    shifts = np.stack([np.floor(hues), saturations, values], axis=1).clip(-1e9, 1e9).astype(np.int64)
    # The way through HSV changes levels, so it is taken even for less than a step, but not for nothing.
    chosen = (hues != 0) | (saturations != 0) | (values != 0)
    images.change(chosen, lambda part: opencv_colour.shift_hsv(part.own(), shifts[chosen]))


@dataclass(frozen=True)
class BrightnessContrast(Uniform):
    by_max: bool  # Whether brightness is a share of white, or of the image's mean.

    def apply(self, images: Images, brightness: Floats, contrast: Floats) -> None:
        unit = 255 if self.by_max else opencv_colour.mean_levels(images.own(), images.channels)
        _scale_and_shift(images, 1 + contrast, brightness * unit)


@dataclass(frozen=True)
class HueSaturationValue(Uniform):
    def apply(self, images: Images, hues: Floats, saturations: Floats, values: Floats) -> None:
        _shift_hsv(images, hues, saturations, values)


@dataclass(frozen=True)
class ShiftChannels(Uniform):
    def apply(self, images: Images, *shares: Floats) -> None:
        _scale_and_shift(images, 1, *np.trunc(np.multiply(shares, 255)))


@dataclass(frozen=True)
class Gamma(Uniform):
    def apply(self, images: Images, percentages: Floats) -> None:
        tables = (np.arange(256) * (1 / 255)) ** (percentages[:, None] / 100) * 255
        opencv_colour.look_up(images.own(), images.channels, tables.astype(np.uint8))


@dataclass(frozen=True)
class Solarize(Uniform):
    def apply(self, images: Images, thresholds: Floats) -> None:
        torchvision_colour.remap(images, colour.SOLARIZE, thresholds * 255, False)


@dataclass(frozen=True)
class Invert(Op):
    def apply(self, images: Images) -> None:
        _scale_and_shift(images, -1, 255)


@dataclass(frozen=True)
class Jitter(Op):
    """ColorJitter: torchvision's, but for the hue, which is OpenCV's."""

    ranges: tuple[Range, ...]

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints, Floats]:
        return torchvision_colour.ColorJitter(self.ranges, False).draw(rng, sizes)

    def apply(self, images: Images, steps: Ints, factors: Floats) -> None:
        hue, zeros = steps == jitter.HUE, np.zeros(len(images))
        late = hue.cumsum(axis=1) > 0
        torchvision_colour.enhance(images, np.where(late, jitter.NOTHING, steps), factors, True, exact=True)
        _shift_hsv(images, 180 * factors[hue], zeros, zeros)
        torchvision_colour.enhance(images, np.where(late & ~hue, steps, jitter.NOTHING), factors, True, exact=True)


def _blur(images: Images, radius: int, sigmas: Floats) -> None:
    # The kernel reflects an image only once, so a small one is padded meanwhile. Its masks are not to hear of that.
    part, margins = images.select(slice(None)), np.where(images.sizes > radius, 0, radius)
    sizes, part.overlay = part.sizes, None
    pad_where_needed(part, margins, margins, (0,), "reflect")
    torchvision_colour.GaussianBlur((radius, radius), (0, 0)).apply(part, sigmas)
    if margins.any():
        part.crop(margins, sizes)
    images.become(part)


@dataclass(frozen=True)
class Blur(Op):
    """A Gaussian of some width, where 0 lets the deviation decide. With no deviations, a box of some radius."""

    sizes: Pair
    sigma: Range | None

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints, Floats]:
        fractions = rng.uniform(2)
        drawn = whole_numbers(self.sizes, fractions[0])
        if self.sigma is None:
            return drawn, np.full(len(sizes), _FLAT)
        sigmas = np.maximum(between(self.sigma, fractions[1]), 1e-3)
        return np.where(drawn == 0, (sigmas * 3.5).astype(np.int64), drawn // 2), sigmas

    def apply(self, images: Images, radii: Ints, sigmas: Floats) -> None:
        for radius in np.unique(radii[radii > 0]).tolist():
            chosen = radii == radius
            images.change(chosen, _blur, radius, sigmas[chosen])


@dataclass(frozen=True)
class Holes(Op):
    """CoarseDropout, on bytes or on the finished floats."""

    p: float
    counts: Pair
    sides: tuple[Range, Range]  # In pixels if the heights reach 1, and otherwise as shares of the image's sides.
    value: tuple[float, ...]
    floats: bool

    def rescaled(self, scale: Floats, offset: Floats) -> "Holes":
        """The same step, moved behind a normalisation."""
        return replace(self, value=tuple(scale * self.value + offset))

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints, Ints, Ints]:
        """How many holes each image has, and (N, most, 2) corners and sizes, of which it uses the first."""
        chance, number = rng.uniform(2)
        lengths, places = rng.uniform(4 * self.counts[1]).reshape(2, 2, self.counts[1], -1).transpose(0, 3, 2, 1)
        (low, high), room = np.transpose(self.sides), sizes[:, None]
        if high[0] >= 1:
            boxes = whole_numbers((low.astype(np.int64), np.minimum(high, room).astype(np.int64)), lengths)
            boxes = np.maximum(boxes, low.astype(np.int64))
        else:
            boxes = (room * between((low, high), lengths)).astype(np.int64)
        return whole_numbers(self.counts, number) * (chance < self.p), whole_numbers((0, room - boxes), places), boxes

    def apply(self, images: Images, counts: Ints, corners: Ints, boxes: Ints) -> None:
        used = np.arange(self.counts[1]) < counts[:, None]
        fits = (boxes <= images.sizes[:, None]).all(axis=2) | ~used
        images.require(fits.all(axis=1), f"CoarseDropout needs room for holes of {self.sides[0]} by {self.sides[1]}")
        chosen = counts > 0
        images.change(chosen, self._fill, counts[chosen], corners[used], boxes[used])

    def _fill(self, images: Images, counts: Ints, corners: Ints, boxes: Ints) -> None:
        holes = images.own().borrow().select(np.repeat(np.arange(len(images)), counts))
        holes.crop(corners, boxes)
        move.fill(holes, np.full(images.channels, self.value, np.float32 if self.floats else np.uint8))
