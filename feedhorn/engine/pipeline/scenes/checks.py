"""Refusing, before training, a pipeline that would leave masks or boxes behind or spoil them."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from torch import nn
from torchvision import tv_tensors
from torchvision.transforms import v2

from feedhorn.datasets.albumentations_calls import is_albumentations, takes_keywords
from feedhorn.engine.pipeline.flattening import flatten, library_of, step_name
from feedhorn.engine.pipeline.readers.meaning import NotUnderstood, Role, Step
from feedhorn.engine.pipeline.readers.registry import MISREAD, meaning_of
from feedhorn.engine.pipeline.scenes.joint import Calling, ImageAlone, WithBoxes, WithMask
from feedhorn.engine.pipeline.understanding import in_evaluation, moves_pixels, roles, seen_through
from feedhorn.text import printable

_FOR_CLASSES = (
    *(v2.AutoAugment, v2.RandAugment, v2.TrivialAugmentWide, v2.AugMix),
    *(v2.FiveCrop, v2.TenCrop, v2.MixUp, v2.CutMix),
)
_OPENCV_NEAREST = (0, 6)
_JOINTLY = "Use torchvision.transforms.v2 throughout, one Albumentations Compose, or a function of (image, target)"


def with_mask(pipeline: Step, classes: int, ignore_index: int) -> WithMask:
    joint = WithMask(pipeline, _calling(pipeline, "masks"), classes, ignore_index)
    for step in all_steps(pipeline):
        if is_albumentations(step):
            mixes = (getattr(step, "mask_interpolation", None) or 0) not in _OPENCV_NEAREST
            if mixes or getattr(step, "area_for_downscale", None) == "image_mask":
                raise _refusal(step, "would blend the classes of a mask. Leave masks to the default, the nearest pixel")
        fill, advice = mask_fill(step), f"fill={{tv_tensors.Mask: {ignore_index}, 'others': 0}}"
        if not (isinstance(fill, int | float) and joint.allows(fill)):
            advice = f"fill_mask={ignore_index}" if is_albumentations(step) else advice
            raise _refusal(
                step, f"would fill masks with {fill}, which is neither a class nor ignored. Give it {advice}"
            )
    return joint


def with_mask_apart(pipeline: Step, target_step: Step, classes: int, ignore_index: int) -> WithMask:
    """As in pl_bolts' Cityscapes: one transform takes the image, and another the mask."""
    for transform in (pipeline, target_step):
        with suppress(NotUnderstood):  # Code of the user's own may give both the same draws.
            roles(transform)
            for step in seen_through(transform):
                fixed = in_evaluation(step)
                if roles(step) & {Role.SIZE, Role.GEOMETRY} and not (len(fixed) == 1 and fixed[0] is step):
                    raise _refusal(step, f"draws for the image and its mask apart, so they would not match. {_JOINTLY}")
    return WithMask(pipeline, "image", classes, ignore_index, target_step=target_step)


def takes_the_image_alone(pipeline: Step) -> bool:
    return not takes_keywords(pipeline) and not all(map(_takes_a_pair, all_steps(pipeline)))


def with_boxes(pipeline: Step, target_step: Step = None) -> WithBoxes:
    calling = _calling(pipeline, "boxes")
    if calling == "keywords" and "bboxes" not in getattr(pipeline, "processors", ()):
        if moves_pixels(pipeline) is not False:
            raise _refusal(pipeline, 'cannot move boxes. Use A.Compose([...], bbox_params=A.BboxParams("pascal_voc"))')
        calling = "image"
    steps = list(all_steps(pipeline))
    for step in steps:
        if isinstance(step, v2.RandomIoUCrop) and max(step.options) < 1:
            raise _refusal(step, "would try for ever on an image with no box. Add 1.0 to its sampler_options")
    for step in [step for step in steps if isinstance(step, v2.ConvertBoundingBoxFormat)][-1:]:
        if not is_xyxy(step.format):
            raise _refusal(step, "leaves boxes that are not XYXY. Convert them in batch_transform, or in the model")
    return WithBoxes(pipeline, calling, target_step=target_step)


def is_xyxy(form: Any) -> bool:
    return str(getattr(form, "name", form)).upper() == "XYXY"


def mask_fill(step: Step) -> Any:
    """What a step pads masks with, or 0 if it never does."""
    if is_albumentations(step):
        return getattr(step, "fill_mask", None) or 0
    fills = getattr(step, "_fill", {}) if isinstance(step, v2.Transform) else {}
    return fills.get(tv_tensors.Mask, fills.get("others")) or 0


def all_steps(step: Step) -> Iterator[Step]:
    yield step
    with suppress(*MISREAD):
        for part in meaning.parts(step) if (meaning := meaning_of(step)) else ():
            yield from all_steps(part)


def _calling(pipeline: Step, targets: str) -> Calling:
    if takes_keywords(pipeline):
        return "keywords"
    if single := next((step for step in all_steps(pipeline) if not _takes_a_pair(step)), None):
        if moves_pixels(pipeline) is False:
            return "image"
        raise _refusal(single, f"takes the image alone, so it cannot move the {targets}. {_JOINTLY}")
    bare = False
    for step in flatten(pipeline):
        if inner := next((one for one in all_steps(step) if isinstance(one, _FOR_CLASSES)), None):
            raise _refusal(inner, f"is for classification, and cannot move the {targets}. Take it out")
        if isinstance(step, ImageAlone) and (inner := next(filter(moves_pixels, flatten(step.transform)), None)):
            raise _refusal(inner, f"is given the image alone, so it cannot move the {targets}. {_JOINTLY}")
        if bare and moves_pixels(step):
            raise _refusal(step, f"cannot move the {targets} after ToPureTensor. Put ToPureTensor last")
        bare |= isinstance(step, v2.ToPureTensor)
    return "pair"


def _takes_a_pair(step: Step) -> bool:
    if isinstance(step, v2.Transform):
        return True
    if library_of(step) not in (None, "feedhorn") or is_albumentations(step):
        return False
    try:
        inspect.signature(step.forward if isinstance(step, nn.Module) else step).bind(None, None)
    except TypeError:
        return False
    except ValueError:  # It has no signature to go by.
        pass
    return True


def _refusal(step: Step, what: str) -> ValueError:
    return ValueError(f"{printable(step_name(step))} {what}.")
