"""Whether steps that have worked on an image could fail on it with other draws."""

from collections.abc import Iterable, Iterator

from feedhorn.engine.pipeline.ops import albumentations_geometry as opencv
from feedhorn.engine.pipeline.ops import fitting, geometry, rescaling
from feedhorn.engine.pipeline.ops.albumentations_colour import Holes
from feedhorn.engine.pipeline.ops.albumentations_warps import GridDistortion
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.choice import Choice, Shuffle
from feedhorn.engine.pipeline.ops.colour import GaussianBlur

# Only a step with a size of its own can fail on an image whose sides are this long.
ROOMY = 16

_CROPS = geometry.RandomCrop, geometry.AnchoredCrop, opencv.Window
_TO_SIZE = *_CROPS, geometry.CenterCrop, geometry.RandomResizedCrop, opencv.ScaleTo, opencv.CropAndScale
_DRAW_A_SIZE = (
    *(rescaling.ScaleJitter, rescaling.RandomShortestSize, rescaling.RandomResize),
    *(fitting.JitteredResize, opencv.RandomScale),
)
_MAY_SHRINK = (
    *(*_DRAW_A_SIZE, fitting.ResizeKeepRatio, fitting.RandomCropOrPad, fitting.Trim),
    *(geometry.Resize, rescaling.FitInto, opencv.ScaleToFit),
)
_PADS = geometry.Pad, geometry.PadToFit, fitting.PadEvenly, rescaling.PadAfter, opencv.PadTo, opencv.RandomPadTo


def may_fail_by_chance(ops: Iterable[Op], side: int) -> bool:
    """`side` is the image's shorter one. Where there is doubt, the answer is yes."""
    varies = False  # Whether the size depends on a draw. `side` stays the least that it can be.
    for op, optional in _opened(ops, False):
        if (varies or optional or isinstance(op, (Holes, *_DRAW_A_SIZE))) and side < _side_needed(op):
            return True
        if isinstance(op, _TO_SIZE) or (isinstance(op, geometry.Resize) and op.max_size is None):
            side = min(*op.size, side) if optional else min(op.size)
            varies = optional or (varies and len(op.size) == 1)
        elif isinstance(op, _MAY_SHRINK):
            side, varies = 1, varies or optional or isinstance(op, _DRAW_A_SIZE)
        else:
            varies |= isinstance(op, rescaling.ZoomOut | opencv.Symmetry) or (optional and isinstance(op, _PADS))
    return False


def _opened(ops: Iterable[Op], optional: bool) -> Iterator[tuple[Op, bool]]:
    for op in ops:
        if isinstance(op, Choice | Shuffle):
            inner = [each for branch in op.branches for each in branch]
            # Twice, so that each step of a shuffle is also seen after the others.
            yield from _opened(inner * (2 if isinstance(op, Shuffle) else 1), True)
        else:
            yield op, optional


def _side_needed(op: Op) -> float:
    if isinstance(op, _CROPS):
        return max(op.size) + max(getattr(op, "corner", None) or [0])
    if isinstance(op, GaussianBlur):
        return max(op.radii) + 1
    if isinstance(op, Holes):
        return max(low for low, _ in op.sides)
    if isinstance(op, GridDistortion):
        return op.cells
    if isinstance(op, fitting.Trim):
        return 2 * op.border + 1
    return ROOMY if isinstance(op, _DRAW_A_SIZE) else 0
