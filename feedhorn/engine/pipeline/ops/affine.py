"""Rotations, translations, scales and shears."""

from dataclasses import dataclass

import numpy as np

from feedhorn.engine.cpu.draws import Draws, between
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels import warp
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.geometry import Range

# The rows of a (6, N) array of parameters. Angles are in degrees, clockwise.
ANGLE, SHIFT_X, SHIFT_Y, SCALE, SHEAR_X, SHEAR_Y = range(6)


@dataclass(frozen=True)
class Warp:
    """How a warp samples: a method of `kernels.warp`, or None for the nearest pixel."""

    method: int | None
    fill: tuple[int, ...]
    tensor: bool

    def apply(self, images: Images, parameters: Floats, centres: Floats) -> None:
        """Warp each image about its centre (x, y)."""
        angle, shear_x, shear_y = np.radians(parameters[[ANGLE, SHEAR_X, SHEAR_Y]])
        # The first column of the forward map, then the inverse of the whole.
        across, down = np.cos(angle - shear_y) / np.cos(shear_y), np.sin(angle - shear_y) / np.cos(shear_y)
        slant = np.tan(shear_x)
        inverse = np.array([[np.cos(angle) - down * slant, across * slant + np.sin(angle)], [-down, across]])
        inverse /= parameters[SCALE]
        moved = centres.T + parameters[[SHIFT_X, SHIFT_Y]]
        offsets = centres.T - (inverse * moved).sum(axis=1)
        matrices = np.concatenate([inverse, offsets[:, None]], axis=1).reshape(6, -1).T.copy()
        images.warp(matrices, self.sample)

    def sample(self, source: Images, result: Images, matrices: Floats) -> None:
        fill = np.full(source.channels, self.fill, np.uint8)
        if self.method is None:
            warp.warp_nearest(source, result, matrices, fill, 32 if self.tensor else 16)
        else:
            warp.warp_smooth(source, result, matrices, fill, self.method)


@dataclass(frozen=True)
class RandomAffine(Op):
    warp: Warp
    degrees: Range
    center: tuple[float, ...] | None
    translate: tuple[float, ...] = (0, 0)
    scale: Range = (1, 1)
    shear_x: Range = (0, 0)
    shear_y: Range = (0, 0)

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Floats]:
        ranges = self.degrees, (-1, 1), (-1, 1), self.scale, self.shear_x, self.shear_y
        parameters = np.array([between(bounds, row) for bounds, row in zip(ranges, rng.uniform(6), strict=True)])
        shifts = [SHIFT_X, SHIFT_Y]
        parameters[shifts] = np.rint(parameters[shifts] * (sizes[:, ::-1] * self.translate).T)
        return (parameters,)

    def apply(self, images: Images, parameters: Floats) -> None:
        centres = images.sizes[:, ::-1] / 2
        if self.center is not None:
            centres[:] = self.center
        self.warp.apply(images, parameters, centres)
