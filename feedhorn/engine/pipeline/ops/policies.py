"""TrivialAugmentWide, RandAugment and AutoAugment: rounds of named operations, on the other steps' kernels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from feedhorn.engine.cpu.draws import Draws
from feedhorn.engine.cpu.image_table import Images
from feedhorn.engine.cpu.kernels import colour
from feedhorn.engine.cpu.kernels.table import Floats, Ints
from feedhorn.engine.pipeline.ops import affine
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.colour import enhance, remap, sharpen

# In groups that share a kernel. Those before Posterize take a random sign.
NAMES = (
    *("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"),
    *("Brightness", "Contrast", "Color"),
    "Sharpness",
    *("Posterize", "Solarize", "AutoContrast", "Equalize"),
    *("Invert", "Identity"),
)
_TRANSLATE_X, _ROTATE, _BRIGHTNESS, _SHARPNESS, _POSTERIZE, _SOLARIZE, _INVERT, IDENTITY = map(
    NAMES.index, ("TranslateX", "Rotate", "Brightness", "Sharpness", "Posterize", "Solarize", "Invert", "Identity")
)
_AFFINE_ROWS = np.array([affine.SHEAR_X, affine.SHEAR_Y, affine.SHIFT_X, affine.SHIFT_Y, affine.ANGLE])


@dataclass(frozen=True, eq=False)
class Policy(Op):
    """`entries` is (rounds, choices, 3): an operation, its probability and its magnitude bin."""

    entries: Floats
    one_choice: bool  # AutoAugment keeps its choice through all rounds.
    magnitudes: Callable[[int, int], Floats]  # (operations, bins), for an image's height and width.
    warp: affine.Warp

    def draw(self, rng: Draws, sizes: Ints) -> tuple[Ints, Floats]:
        rounds, count, _ = self.entries.shape
        picks, chances, signs = rng.uniform(3 * rounds).reshape(3, rounds, len(sizes))
        choices = ((picks[:1] if self.one_choice else picks) * count).astype(np.int64)
        chosen = self.entries[np.arange(rounds)[:, None], choices]
        names = np.where(chances < chosen[..., 1], chosen[..., 0], IDENTITY).astype(np.int64)
        distinct, which = np.unique(sizes[:, 0] << 32 | sizes[:, 1], return_inverse=True)
        tables = np.array([self.magnitudes(*divmod(size, 1 << 32)) for size in distinct.tolist()])
        amounts = tables[which, names, chosen[..., 2].astype(np.int64)]
        return names, np.where((names < _POSTERIZE) & (signs < 0.5), -amounts, amounts)

    def apply(self, images: Images, rounds: Ints, magnitudes: Floats) -> None:
        for names, amounts in zip(rounds, magnitudes, strict=True):
            chosen = names <= _ROTATE
            images.change(chosen, self._move, names[chosen], amounts[chosen])
            chosen = (names >= _BRIGHTNESS) & (names < _SHARPNESS)
            steps = names[chosen, None] - _BRIGHTNESS
            # Exact, because a later Posterize, Solarize or Equalize can turn one level into many.
            images.change(chosen, partial(enhance, exact=True), steps, 1 + amounts[chosen, None], self.warp.tensor)
            chosen = names == _SHARPNESS
            images.change(chosen, sharpen, 1 + amounts[chosen], self.warp.tensor)
            # Inverting is solarising from the threshold 0, which is its magnitude.
            curves = np.where(names == _INVERT, _SOLARIZE, names) - _POSTERIZE
            for curve in (colour.POSTERIZE, colour.SOLARIZE, colour.AUTOCONTRAST, colour.EQUALIZE):
                chosen = curves == curve
                images.change(chosen, remap, curve, amounts[chosen], self.warp.tensor)

    def _move(self, images: Images, names: Ints, amounts: Floats) -> None:
        shears = names < _TRANSLATE_X
        values = np.where(
            shears, np.degrees(np.arctan(amounts)), np.where(names == _ROTATE, -amounts, np.trunc(amounts))
        )
        parameters = np.zeros((6, len(images)))
        parameters[affine.SCALE] = 1
        parameters[_AFFINE_ROWS[names], np.arange(len(images))] = values
        # Shears keep the top left corner still.
        self.warp.apply(images, parameters, images.sizes[:, ::-1] / 2 * ~shears[:, None])
