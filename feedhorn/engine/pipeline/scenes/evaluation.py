"""What evaluation does with whole scenes, given what training does."""

import sys

from torchvision import tv_tensors
from torchvision.transforms import v2

from feedhorn.datasets.albumentations_calls import takes_keywords
from feedhorn.engine.pipeline.evaluation_recipe import UnknownRecipe
from feedhorn.engine.pipeline.flattening import flatten, step_name
from feedhorn.engine.pipeline.readers.meaning import NotUnderstood, Role, Step
from feedhorn.engine.pipeline.readers.registry import meaning_of
from feedhorn.engine.pipeline.understanding import in_evaluation, joined, role_of, roles
from feedhorn.text import printable
from feedhorn.transforms import Letterbox

_CENTRE_CROPS = ("CenterCrop", "CenterCropOrPad")
_IN_PROPORTION = (
    *("RandomShortestSize", "RandomResize", "ScaleJitter", "RandomZoomOut", "RandomIoUCrop"),
    *("LongestMaxSize", "SmallestMaxSize", "RandomScale"),
)


def letterbox(size: int | tuple[int, int], ignore_index: int) -> Letterbox:
    return Letterbox(size, {tv_tensors.Mask: ignore_index, "others": 0} if ignore_index else 0)


def whole_scene_recipe(train: Step, ignore_index: int) -> Step:
    """`train` without its chance. A random crop gives way to the whole image, scaled into the crop's size."""
    steps, found = flatten(train), list[Step]()
    try:
        for step in steps:
            fixed = in_evaluation(step)
            if not fixed or fixed[-1] is step or step_name(fixed[-1]) not in _CENTRE_CROPS:
                found += fixed
            elif any(meaning.resizes for one in [*found, *fixed] if (meaning := meaning_of(one))):
                found = [one for one in found if role_of(one) is not Role.SIZE] + _fitted(fixed[-1], ignore_index)
            else:
                raise NotUnderstood(step, "it crops at the files' own scale, at which whole images may not fit a batch")
    except NotUnderstood as cause:
        raise UnknownRecipe(
            f"The evaluation transforms cannot be derived from the training transforms, because of the step "
            f"{printable(step_name(cause.step))}: {cause.why}. Pass val_transforms, with training's normalisation."
        ) from None
    return joined(train, found)


def _fitted(crop: Step, ignore_index: int) -> list[Step]:
    if not takes_keywords(crop):
        return [letterbox(tuple(crop.size), ignore_index)]
    library, size = sys.modules["albumentations"], (crop.height, crop.width)
    return [
        library.LongestMaxSize(max_size=None, max_size_hw=size),
        library.PadIfNeeded(*size, position="top_left", fill_mask=ignore_index),
    ]


def sizes_differ(pipeline: Step) -> bool:
    """Whether the size of a result is known to depend on the image's, or on chance."""
    try:
        sizing = [step for step in flatten(pipeline) if Role.SIZE in roles(step)]
    except NotUnderstood:
        return False
    if not sizing or step_name(sizing[-1]) in _IN_PROPORTION:
        return True
    return isinstance(sizing[-1], v2.Resize) and len(sizing[-1].size or ()) < 2
