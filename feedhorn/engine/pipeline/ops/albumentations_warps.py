"""Albumentations' affine steps and distortions."""

import math
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from feedhorn.engine.cpu.draws import Draws, between
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.opencv_warp import Singles, banded_product
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.pipeline.ops.albumentations_geometry import Sampling, whole_numbers
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.geometry import Range

# NumPy's names for OpenCV's borders, in the order of their numbers.
BORDERS = ("constant", "edge", "symmetric", "wrap", "reflect")

_IDENTITY = np.array([[1.0, 0, 0, 0, 1, 0]])


@dataclass(frozen=True)
class Affine(Op):
    """Scale, rotate and shear about the centre, and then move by whole pixels. Pairs of ranges are for x and y."""

    sampling: Sampling
    degrees: Range
    scales: tuple[Range, ...] = ((1, 1),)  # One range keeps the proportions.
    shears: tuple[Range, ...] = ((0, 0), (0, 0))
    moves: tuple[Range, ...] = ((0, 0), (0, 0))
    in_pixels: bool = False  # Or `moves` are shares of the sides.
    balanced: bool = False  # Whether shrinking is as likely as growing.

    def _scale(self, bounds: Range, fractions: Floats) -> Floats:
        if not self.balanced:
            return between(bounds, fractions)
        low, high = min(bounds[0], 1), max(bounds[1], 1)
        return np.interp(fractions, (0, 0.5, 1), (low, 1, high)) if low < 1 < high else between((low, high), fractions)

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Floats]:
        """(N, 2, 3) maps from the source to the result, both measured from their centres."""
        fractions = rng.uniform(7)
        angles = np.radians(between(self.degrees, fractions[0]))
        scales = np.array(list(map(self._scale, self.scales, fractions[1:3])))
        slant_x, slant_y = -np.tan(np.radians(list(map(between, self.shears, fractions[3:5]))))
        if self.in_pixels:
            moves = np.array([whole_numbers((int(a), int(b)), fractions[5 + i]) for i, (a, b) in enumerate(self.moves)])
        else:
            moves = np.trunc(list(map(between, self.moves, fractions[5:])) * sizes.T[::-1])
        top, bottom = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]) * scales
        linear = np.array([top + slant_x * bottom, slant_y * top + bottom])
        return (np.concatenate([linear, moves[:, None]], axis=1).transpose(2, 0, 1),)

    def apply(self, images: Images, maps: Floats) -> None:
        (a, b, x), (c, d, y) = maps.transpose(1, 2, 0)
        determinants, centres = a * d - b * c, images.sizes.T[::-1] / 2
        images.require(determinants != 0, "An affine step must not flatten the image to a line")
        inverse = np.array([[d, -b], [-c, a]]) / determinants
        offsets = centres - (inverse * (centres + (x, y))).sum(axis=1)  # noqa: RUF005
        matrices = np.concatenate([inverse, offsets[:, None]], axis=1).reshape(6, -1).T
        images.warp(matrices, self.sampling.write, mode=BORDERS[self.sampling.border])


@dataclass(frozen=True)
class Distortion(Op):
    """A step that moves each pixel by its own amount. Masks and boxes cannot follow it."""

    sampling: Sampling

    def shifts(self, height: int, width: int, parameters: Floats) -> Singles:
        """(2, H, W): how far along x and y each pixel of the result lies from its source."""
        raise NotImplementedError

    def apply(self, images: Images, parameters: Floats) -> None:
        if images.overlay is not None:
            raise NotImplementedError(f"Masks and boxes cannot follow a fused {type(self).__name__}.")
        result = images.own().blank(images.sizes)
        for i, (height, width) in enumerate(images.sizes.tolist()):
            shifts = self.shifts(height, width, parameters[i])
            self.sampling.write(images.select([i]), result.select([i]), _IDENTITY, shifts)
        images.become(result)


@dataclass(frozen=True)
class OpticalDistortion(Distortion):
    strength: Range
    fisheye: bool

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Floats]:
        return (between(self.strength, rng.uniform(1).T),)

    def shifts(self, height: int, width: int, parameters: Floats) -> Singles:
        # OpenCV's camera measures the result from half a pixel before the source's centre.
        half = 0 if self.fisheye else 0.5
        x, y = (np.arange(length, dtype=np.float32) + (half - length / 2) for length in (width, height))
        y = y[:, None]
        x_unit, y_unit = (math.hypot(width, height) / 2,) * 2 if self.fisheye else (width, height)
        squares = (x / x_unit) ** 2 + (y / y_unit) ** 2
        growth = float(parameters[0]) * (squares if self.fisheye else squares * (1 + squares))
        return np.stack([x * growth + half, y * growth + half])


@dataclass(frozen=True)
class GridDistortion(Distortion):
    cells: int
    stretch: Range
    normalised: bool

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Floats]:
        """(N, 2, cells + 1): how each column and row of cells is stretched. The last one takes what is left over."""
        return (1 + between(self.stretch, rng.uniform(2 * self.cells + 2).T.reshape(len(sizes), 2, -1)),)

    def apply(self, images: Images, parameters: Floats) -> None:
        images.require(images.sizes.min(axis=1) >= self.cells, f"GridDistortion needs sides of at least {self.cells}")
        super().apply(images, parameters)

    def _along(self, length: int, stretches: Floats) -> Singles:
        cell, pixels = length // self.cells, np.arange(length)
        counts = np.minimum(length - cell * np.arange(self.cells + 1), cell)
        spans = stretches * (counts if self.normalised else cell)
        if self.normalised:
            spans *= length / spans.sum()
        # Each cell's first and last pixels lie on its edges. Pixels beyond the last cell come from 0.
        own, covered = np.minimum(pixels // cell, self.cells), pixels < counts.sum()
        places = (spans.cumsum() - spans)[own] + spans[own] * (pixels % cell) / np.maximum(counts[own] - 1, 1)
        return (places * covered - pixels).astype(np.float32)

    def shifts(self, height: int, width: int, parameters: Floats) -> Singles:
        return np.stack(np.meshgrid(self._along(width, parameters[0]), self._along(height, parameters[1]), copy=False))


@lru_cache(maxsize=64)
def _blurring(length: int, sigma: float) -> Singles:
    """(length, cells): what a Gaussian blur with repeated edges takes from the noise of each cell, in deviations.

    The blur sees little more of white noise than its sums over cells a third of `sigma` wide, so only those are drawn.
    The first and last pixels, which are repeated outwards, are cells of their own.
    """
    cuts = np.unique(np.r_[0, np.arange(1, length, max(int(sigma / 3), 1)), length - 1, length])
    reach = (round(8 * sigma + 1) | 1) // 2
    bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    below = np.r_[0, bell.cumsum() / bell.sum()][(cuts - np.arange(length)[:, None] + reach).clip(0, len(bell))]
    below[:, 0], below[:, -1] = 0, 1
    return (np.diff(below) / np.sqrt(np.diff(cuts))).astype(np.float32)


@dataclass(frozen=True)
class ElasticDistortion(Distortion):
    """Shifts that are blurred noise. As in the library, the fields for x and y are blurred as one tall image."""

    alpha: float
    sigma: float
    fields: int

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Floats]:
        return (rng.uniform(2).T,)

    def shifts(self, height: int, width: int, parameters: Floats) -> Singles:
        down, across = _blurring(self.fields * height, self.sigma), _blurring(width, self.sigma)
        generator = np.random.default_rng(int(parameters[0] * (1 << 53)))
        noise = generator.standard_normal((across.shape[1], down.shape[1]), np.float32)
        # The library divides its noise by the largest of all its values, which is drawn here from its distribution.
        beyond = -math.expm1(math.log(max(parameters[1], 1e-300)) / (self.fields * height * width)) / 2
        largest = max(-NormalDist().inv_cdf(beyond), 1e-6)
        shifts = banded_product(down, banded_product(across, noise * np.float32(self.alpha / largest)).T)
        return np.broadcast_to(shifts.reshape(self.fields, height, width), (2, height, width))
