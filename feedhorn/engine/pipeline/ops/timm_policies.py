"""timm's RandAugment and AutoAugment: rounds of operations with continuous magnitudes, on the other steps' kernels."""

from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np

from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import Images, Sampler
from feedhorn.engine.cpu.kernels import colour, jitter
from feedhorn.engine.cpu.kernels.sliding import slide_rows
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.cpu.kernels.timm_effects import lift_shadows
from feedhorn.engine.cpu.kernels.warp import CUBIC
from feedhorn.engine.pipeline.ops.affine import Warp
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.colour import enhance, remap, sharpen
from feedhorn.engine.pipeline.ops.pillow_blur import pillow_blur


class Effect(IntEnum):
    """Named as timm's functions are. The warps come first."""

    SHEAR_X = 0
    SHEAR_Y = 1
    TRANSLATE_X_ABS = 2
    TRANSLATE_Y_ABS = 3
    TRANSLATE_X_REL = 4
    TRANSLATE_Y_REL = 5
    ROTATE = 6
    BRIGHTNESS = 7
    CONTRAST = 8
    COLOR = 9
    SHARPNESS = 10
    POSTERIZE = 11
    SOLARIZE = 12
    AUTO_CONTRAST = 13
    EQUALIZE = 14
    SOLARIZE_ADD = 15
    GAUSSIAN_BLUR = 16
    NOTHING = 17
    # These are drawn, and then applied as one of the above.
    INVERT = 18
    DESATURATE = 19
    GAUSSIAN_BLUR_RAND = 20


class Scale(NamedTuple):
    """How a magnitude from 0 to 10 becomes an effect's amount: `start + sign * magnitude / 10 * span`, clipped."""

    span: float = 0
    start: float = 0
    sign: int = 1  # 0 for a random one.
    whole: bool = False  # Whether the product is cut to a whole number.
    least: float = -np.inf
    most: float = np.inf


class Entry(NamedTuple):
    """One operation of a policy. An infinite deviation draws the magnitude uniformly, from 0 up to `magnitude`."""

    effect: Effect = Effect.NOTHING
    p: float = 0
    magnitude: float = 0
    deviation: float = 0
    ceiling: float = 10
    scale: Scale = Scale()


# Where in a warp's matrix the amount of each shear and translation goes.
_MATRIX_PLACES = np.array([1, 3, 2, 5, 2, 5])
# Which of `_samplers` each effect needs, if any.
_WARP_KINDS = np.array([0, 1, 0, 1, 0, 1, 2, *[-1] * (Effect.NOTHING - Effect.ROTATE)])
_STEPS = np.array([jitter.BRIGHTNESS, jitter.CONTRAST, jitter.SATURATION])
_CURVES = {
    Effect.POSTERIZE: colour.POSTERIZE,
    Effect.SOLARIZE: colour.SOLARIZE,
    Effect.AUTO_CONTRAST: colour.AUTOCONTRAST,
    Effect.EQUALIZE: colour.EQUALIZE,
}


def normal(rng: Draws, count: int) -> Floats:
    """(count, N) standard normal numbers, by Box and Muller's method."""
    radii, angles = np.split(rng.uniform(2 * count), 2)
    return np.sqrt(-2 * np.log1p(-radii)) * np.cos(2 * np.pi * angles)


class Operations:
    """A policy's operations, and the warps that they choose among. Parameters have a row for each round."""

    def __init__(self, entries: list[Entry], warps: tuple[Warp, ...]) -> None:
        self._columns = np.array([(*entry[:-1], *entry.scale) for entry in entries], float).T.copy()
        self._warps = warps

    def __len__(self) -> int:
        return self._columns.shape[1]

    def draw(self, rng: Draws, choices: Ints) -> tuple[Ints, Floats, Ints]:
        """The effect, its amount and its warp, for the operations that were chosen."""
        effects, p, magnitude, deviation, ceiling, span, start, sign, whole, least, most = self._columns[:, choices]
        chance, share, coin, method, radius = rng.uniform(5 * len(choices)).reshape(5, *choices.shape)
        spread = np.where(
            np.isinf(deviation), magnitude * (share - 1), np.nan_to_num(deviation, posinf=0) * normal(rng, len(choices))
        )
        amounts = (magnitude + spread).clip(0, ceiling) / 10 * span
        sign = np.where(sign == 0, np.where(coin < 0.5, -1, 1), sign)
        amounts = (start + sign * np.where(whole, np.floor(amounts), amounts)).clip(least, most)
        effects = np.where(chance < p, effects, Effect.NOTHING).astype(np.int64)
        for drawn, applied, amount in (
            (Effect.INVERT, Effect.SOLARIZE, np.zeros_like(amounts)),
            (Effect.DESATURATE, Effect.COLOR, (1 - amounts).clip(0, 1)),
            (Effect.GAUSSIAN_BLUR_RAND, Effect.GAUSSIAN_BLUR, 0.1 + (2 * amounts - 0.1) * radius),
        ):
            chosen = effects == drawn
            effects[chosen], amounts[chosen] = applied, amount[chosen]
        return effects, amounts, (method * len(self._warps)).astype(np.int64)

    def apply(self, images: Images, rounds: Ints, magnitudes: Floats, warps: Ints) -> None:
        for effects, amounts, methods in zip(rounds, magnitudes, warps, strict=True):
            for number, warp in enumerate(self._warps):
                for kind, sampler in enumerate(_samplers(warp)):
                    chosen = (_WARP_KINDS[effects] == kind) & (methods == number)
                    images.change(chosen, _move, sampler, effects[chosen], amounts[chosen])
            chosen = (effects >= Effect.BRIGHTNESS) & (effects <= Effect.COLOR)
            steps = _STEPS[effects[chosen, None] - Effect.BRIGHTNESS]
            # Exact, because a later operation can turn one level into many.
            images.change(chosen, partial(enhance, exact=True), steps, amounts[chosen, None], False)
            for effect in range(Effect.SHARPNESS, Effect.NOTHING):
                chosen = effects == effect
                images.change(chosen, _recolour, effect, amounts[chosen])


def _samplers(warp: Warp) -> tuple[Sampler, ...]:
    """For a warp that slides rows, one that slides columns, and a rotation."""
    if warp.method is None:
        return (warp.sample,) * 3

    def across(source: Images, result: Images, matrices: Floats) -> None:
        slide_rows(source, result, matrices[:, 1:3], np.array(warp.fill, np.uint8), warp.method == CUBIC)

    def down(source: Images, result: Images, matrices: Floats) -> None:
        turned, everyone = source.borrow(), np.ones(len(source), bool)
        turned.transpose(everyone)
        slid = turned.blank(turned.sizes)
        across(turned.own(), slid, matrices[:, [4, 3, 5]])
        slid.transpose(everyone)
        slid.copy_into(result)

    return across, down, warp.sample


def _move(images: Images, sampler: Sampler, effects: Ints, amounts: Floats) -> None:
    heights, widths = images.sizes.T
    turns = effects == Effect.ROTATE
    angles = np.radians(np.where(turns, amounts, 0))
    cos, sin, x, y = np.cos(angles), np.sin(angles), widths / 2, heights / 2
    matrices = np.stack([cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y], axis=1)
    units = np.where(effects == Effect.TRANSLATE_X_REL, widths, np.where(effects == Effect.TRANSLATE_Y_REL, heights, 1))
    matrices[~turns, _MATRIX_PLACES[effects[~turns]]] = (amounts * units)[~turns]
    images.warp(matrices, sampler)


def _recolour(images: Images, effect: Effect, amounts: Floats) -> None:
    if effect == Effect.SHARPNESS:
        sharpen(images, amounts, tensor=False)
    elif effect == Effect.SOLARIZE_ADD:
        lift_shadows(images.own(), images.channels, amounts.astype(np.uint8))
    elif effect == Effect.GAUSSIAN_BLUR:
        pillow_blur(images, amounts)
    else:
        remap(images, _CURVES[effect], amounts.clip(0, 8 if effect == Effect.POSTERIZE else 256), tensor=False)


@dataclass(frozen=True, eq=False)
class _Policy(Op):
    operations: Operations

    def apply(self, images: Images, effects: Ints, amounts: Floats, warps: Ints) -> None:
        self.operations.apply(images, effects, amounts, warps)


@dataclass(frozen=True, eq=False)
class RandAugment(_Policy):
    """With weights, no operation is chosen twice."""

    rounds: int
    weights: Floats | None

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints, Floats, Ints]:
        if self.weights is None:
            choices = (rng.uniform(self.rounds) * len(self.operations)).astype(np.int64)
        else:
            # The operations in the order in which exponential clocks ring, each at the rate of its weight.
            rates = self.weights[:, None] / -np.log(rng.uniform(len(self.operations)).clip(1e-300))
            choices = np.argsort(-rates, axis=0)[: self.rounds]
        return self.operations.draw(rng, choices)


@dataclass(frozen=True, eq=False)
class AutoAugment(_Policy):
    """One sequence of `rounds` operations for each image. The sequences follow one another in `operations`."""

    rounds: int

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints, Floats, Ints]:
        sequences = (rng.uniform(1) * (len(self.operations) // self.rounds)).astype(np.int64)
        return self.operations.draw(rng, sequences * self.rounds + np.arange(self.rounds)[:, None])
