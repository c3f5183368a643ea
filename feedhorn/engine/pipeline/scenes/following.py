"""What each fused step does to masks and boxes, beyond the geometry that the image table reports by itself.

A step that is not named here, and is not known to leave pixels in place, runs as written.
"""

import inspect
from dataclasses import dataclass, replace
from typing import Any

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from feedhorn.datasets.albumentations_calls import is_albumentations
from feedhorn.engine.cpu.kernels import opencv_taps, resample
from feedhorn.engine.pipeline.fused_steps import Program
from feedhorn.engine.pipeline.ops.base import Op
from feedhorn.engine.pipeline.ops.targets import ClipBoxes, FilterBoxes, ImageOnly, MaskRule
from feedhorn.engine.pipeline.readers.meaning import Role, Step
from feedhorn.engine.pipeline.readers.step_arguments import Unfusable
from feedhorn.engine.pipeline.scenes.checks import mask_fill
from feedhorn.engine.pipeline.understanding import role_of
from feedhorn.transforms.letterbox import Letterbox

_V2_RESIZES = (v2.Resize, v2.ScaleJitter, v2.RandomShortestSize, v2.RandomResize)
_V2_MOVES = (
    *_V2_RESIZES,
    *(v2.RandomResizedCrop, v2.RandomCrop, v2.RandomIoUCrop, v2.Pad, v2.RandomZoomOut, Letterbox),
    *(v2.RandomHorizontalFlip, v2.RandomVerticalFlip, v2.RandomRotation, v2.RandomAffine, v2.RandomPerspective),
)
_ALBUMENTATIONS_MOVES = {
    *("Resize", "SmallestMaxSize", "LongestMaxSize", "RandomScale", "RandomResizedCrop", "RandomSizedCrop"),
    *("RandomCrop", "CenterCrop", "Crop", "Pad", "PadIfNeeded", "Affine", "ShiftScaleRotate", "Rotate"),
    *("HorizontalFlip", "VerticalFlip", "Transpose", "RandomRotate90", "D4", "SquareSymmetry"),
}
# Older releases resize every mask by the plain nearest pixel.
_V2_HAS_EXACT_MASKS = "interpolation" in inspect.signature(functional.resize_mask).parameters


def _moves(step: Step, also: tuple[type, ...] = ()) -> bool:
    """Whether a step moves the targets itself, as the image table does. Raises for one that does anything else."""
    known = type(step).__name__ in _ALBUMENTATIONS_MOVES if is_albumentations(step) else type(step) in _V2_MOVES + also
    if known and not getattr(step, "expand", False):
        return True
    if role_of(step) in (Role.SIZE, Role.GEOMETRY, Role.VIEWS, None):
        raise Unfusable("no kernel does this to masks or boxes")
    if isinstance(step, v2.ToDtype) and isinstance(step.dtype, dict):
        kinds = {tv_tensors.Mask: (None, torch.int64), tv_tensors.BoundingBoxes: (None, torch.float32)}
        if any(step.dtype.get(kind, step.dtype.get("others")) not in plain for kind, plain in kinds.items()):
            raise Unfusable("it changes the type of masks or boxes")
    return False


def _in_place(step: Step, before: Program, after: Program) -> Program:
    own = after.ops[len(before.ops) :]
    if not own or role_of(step) is not Role.COLOUR or isinstance(step, v2.SanitizeBoundingBoxes):
        return after
    return replace(after, ops=(*before.ops, ImageOnly(own)))


def _also_changes_targets(step: Step) -> bool:
    """Albumentations' dropouts leave pixels in place, but may blank masks and drop boxes."""
    return role_of(step) is Role.COLOUR and hasattr(step, "apply_to_mask")


@dataclass(frozen=True)
class FollowingMasks:
    def __call__(self, step: Step, before: Program, after: Program) -> Program:
        if _also_changes_targets(step) and getattr(step, "fill_mask", 0) is not None:
            raise Unfusable("it changes masks too")
        if not _moves(step, also=(v2.CenterCrop,)):
            return _in_place(step, before, after)
        rule = MaskRule(self._nearest(step), int(mask_fill(step)))
        return replace(after, ops=(*before.ops, rule, *after.ops[len(before.ops) :]))

    def _nearest(self, step: Step) -> int:
        if is_albumentations(step):
            if getattr(step, "mask_interpolation", 0) != 0:
                raise Unfusable(f"mask_interpolation={step.mask_interpolation}")
            return opencv_taps.NEAREST
        asked = step.interpolation if isinstance(step, _V2_RESIZES) and _V2_HAS_EXACT_MASKS else None
        exact = isinstance(step, Letterbox) or getattr(asked, "value", asked) == "nearest-exact"
        return resample.NEAREST_EXACT_TORCH if exact else resample.NEAREST_TORCH


@dataclass(frozen=True)
class FollowingBoxes:
    # torchvision clips boxes after a step that moves them. Albumentations filters them after every step.
    after_each: FilterBoxes | None = None

    @classmethod
    def of(cls, params: Any) -> "FollowingBoxes":
        """For Albumentations' `BboxParams`."""
        limits = "min_width", "min_height", "min_area", "min_visibility", "max_accept_ratio"
        unknown = set(vars(params)) - {*limits, "format", "label_fields", "clip", "filter_invalid_bboxes"}
        if unknown != {"check_each_transform"} or not params.check_each_transform:
            raise Unfusable("its bbox_params have check_each_transform=False, or an argument that is not known")
        return cls(FilterBoxes(*(getattr(params, name) for name in limits)))

    def __call__(self, step: Step, before: Program, after: Program) -> Program:
        if _also_changes_targets(step):
            raise Unfusable("it may drop boxes")
        # torchvision's CenterCrop is left out: where it pads, its boxes are a pixel off its image.
        ops: list[Op] = [ClipBoxes()] if _moves(step) else []
        padding = getattr(step, "padding_mode", "constant") != "constant" or getattr(step, "border_mode", 0) in (2, 4)
        if ops and (padding or getattr(step, "rotate_method", "largest_box") != "largest_box"):
            raise Unfusable("boxes are fused only with constant padding, and as the largest box around their corners")
        after = _in_place(step, before, after)
        return replace(after, ops=(*after.ops, *([self.after_each] if self.after_each else ops)))
