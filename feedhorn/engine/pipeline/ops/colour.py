"""Steps that change values and leave the geometry alone."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps

from feedhorn.engine.cpu.draws import Draws, between
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels import blur, colour, jitter
from feedhorn.engine.cpu.kernels.table import OWNED, PLANE, Floats, Ints
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.geometry import Range

# Every enhancement of Pillow's is a blend, which some versions round and others cut down. Tensors are always cut down.
BLEND_ROUNDS = Image.blend(Image.new("L", (1, 1), 0), Image.new("L", (1, 1), 1), 0.75).getpixel((0, 0)) == 1
# In floats, as some versions work it out, 25 * (255 / 25) is less than 255.
_AUTOCONTRAST_IS_EXACT = ImageOps.autocontrast(Image.frombytes("L", (2, 1), bytes([0, 25]))).getpixel((1, 0)) == 255


def enhance(images: Images, steps: Ints, factors: Floats, tensor: bool, exact: bool = False) -> None:
    """`steps` and `factors` have a row for each image."""
    jitter.enhance(images.own(), images.channels, steps, factors, tensor, exact, BLEND_ROUNDS and not tensor)


def remap(images: Images, curve: int, amounts: Floats, tensor: bool) -> None:
    # torch compares a threshold in single precision.
    amounts = amounts.astype(np.float32).astype(np.float64) if tensor else amounts
    colour.remap(images.own(), images.channels, curve, amounts, _AUTOCONTRAST_IS_EXACT and not tensor)


def sharpen(images: Images, factors: Floats, tensor: bool) -> None:
    source, result = images.own(), images.copy()
    colour.sharpen(source, result, images.channels, factors, BLEND_ROUNDS and not tensor)
    images.become(result)


@dataclass(frozen=True)
class ColorJitter(Op):
    ranges: tuple[Range | None, ...]  # Brightness, contrast, saturation and hue.
    tensor: bool

    def __post_init__(self) -> None:
        if not self.tensor and any(bounds and bounds[1] * 256 > 1 << 31 for bounds in self.ranges):
            raise ValueError("a factor so large that Pillow's result depends on the processor")

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints, Floats]:
        fractions = rng.uniform(8)
        factors = np.array([between(bounds or (0, 0), fractions[step]) for step, bounds in enumerate(self.ranges)])
        steps = np.array([step if bounds else jitter.NOTHING for step, bounds in enumerate(self.ranges)], np.int64)
        order = fractions[4:].T.argsort(axis=1)
        return steps[order], factors[order, np.arange(len(sizes))[:, None]]

    def apply(self, images: Images, steps: Ints, factors: Floats) -> None:
        enhance(images, steps, factors, self.tensor)


@dataclass(frozen=True)
class Grayscale(Op):
    channels: int
    tensor: bool

    def apply(self, images: Images) -> None:
        if images.channels == 3:
            shape = len(images), 1
            enhance(images, np.full(shape, jitter.SATURATION, np.int64), np.zeros(shape), self.tensor)
        elif self.channels == 3:
            images.table[:, [PLANE, OWNED]] = 0
        images.channels = self.channels


@dataclass(frozen=True)
class Solarize(Op):
    threshold: float
    tensor: bool

    def apply(self, images: Images) -> None:
        remap(images, colour.SOLARIZE, np.full(len(images), self.threshold, np.float64), self.tensor)


@dataclass(frozen=True)
class Curve(Op):
    """A tone curve of `kernels.colour`, with a whole amount."""

    curve: int
    tensor: bool
    amount: int = 0

    def apply(self, images: Images) -> None:
        remap(images, self.curve, np.full(len(images), self.amount, np.float64), self.tensor)


@dataclass(frozen=True)
class Sharpness(Op):
    factor: float
    tensor: bool

    def apply(self, images: Images) -> None:
        sharpen(images, np.full(len(images), self.factor), self.tensor)


@dataclass(frozen=True)
class GaussianBlur(Op):
    radii: tuple[int, int]  # Vertical, horizontal.
    sigma: Range

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Floats]:
        return (between(self.sigma, rng.uniform(1)[0]),)

    def apply(self, images: Images, sigmas: Floats) -> None:
        sizes = images.sizes
        images.require((sizes > self.radii).all(axis=1), f"GaussianBlur needs sides longer than its radii {self.radii}")
        source, result = images.own(), images.blank(sizes)
        blur.blur(source, result, images.channels, *self.radii, sigmas)
        images.become(result)
