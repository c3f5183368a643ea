"""SSD's distortion of colours."""

from dataclasses import dataclass

import numpy as np

from feedhorn.engine.cpu.draws import Draws, between
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels.jitter import BRIGHTNESS, CONTRAST, HUE, NOTHING, SATURATION
from feedhorn.engine.cpu.kernels.table import ADDRESS, PLANE, Floats, Ints
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.colour import enhance
from feedhorn.engine.pipeline.ops.geometry import Range

_ORDERS = np.array([[BRIGHTNESS, CONTRAST, SATURATION, HUE], [BRIGHTNESS, SATURATION, HUE, CONTRAST]])


@dataclass(frozen=True)
class PhotometricDistort(Op):
    """Each of four adjustments with probability `p`, contrast second or last, then perhaps a shuffle of channels."""

    ranges: tuple[Range, ...]  # Brightness, contrast, saturation and hue.
    p: float
    tensor: bool

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints, Floats, Ints]:
        amounts, chances, (late, shuffled), places = np.split(rng.uniform(13), [4, 8, 10])
        order = _ORDERS[(late < 0.5).astype(np.int64)]
        factors = np.take_along_axis(np.array(list(map(between, self.ranges, amounts))).T, order, axis=1)
        steps = np.where(np.take_along_axis(chances.T, order, axis=1) < self.p, order, NOTHING)
        return steps, factors, np.where((shuffled < self.p)[:, None], places.T.argsort(axis=1), range(3))

    def apply(self, images: Images, steps: Ints, factors: Floats, channels: Ints) -> None:
        enhance(images, steps, factors, self.tensor)
        if images.channels == 3:
            shuffled = (channels != range(3)).any(axis=1)
            images.change(shuffled, _reorder, channels[shuffled])


def _reorder(images: Images, channels: Ints) -> None:
    result = images.blank(images.sizes)
    for channel in range(3):
        _plane(images, channels[:, channel]).copy_into(_plane(result, channel))
    images.become(result)


def _plane(images: Images, channels: Ints | int) -> Images:
    plane = images.borrow()
    plane.table[:, ADDRESS] += plane.table[:, PLANE] * channels
    plane.channels = 1
    return plane
