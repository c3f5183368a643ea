"""Deriving one pipeline from another, so that the model gets the same kind of input from both."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedhorn.engine.pipeline.flattening import flatten, is_multi_view, step_name
from feedhorn.transforms.dataset_normalizations import inverse_normalization
from feedhorn.transforms.multi_view import MultiView
from feedhorn.transforms.preprocessor import DataPreprocessor

_CONVERSIONS = {"ToTensor", "PILToTensor", "ToImage", "ToDtype", "ConvertImageDtype", "ToPureTensor", "ToPILImage"}
_FINISHING = _CONVERSIONS | {"Normalize", "LinearTransformation"}
_GEOMETRY = {"Resize", "CenterCrop", "Pad", "RandomCrop", "RandomResizedCrop"}
# torchvision's, but what comes out of them cannot be told from their arguments.
_UNREADABLE = {"Lambda", "FiveCrop", "TenCrop", "ScaleJitter", "RandomShortestSize", "RandomResize", "RandomZoomOut"}


def kind(step: Any) -> str | None:
    """A torchvision step's name, or None where its effect on the size and the scale cannot be read."""
    name = type(step).__name__
    if not type(step).__module__.startswith("torchvision.") or name in _UNREADABLE:
        return None
    inner = {kind(part) for branch in getattr(step, "transforms", ()) for part in flatten(branch)}
    return None if None in inner or inner & (_GEOMETRY | _FINISHING) else name


def _scale_is_readable(steps: Sequence[Any]) -> bool:
    kinds = [kind(step) for step in steps]
    first = next((place for place, name in enumerate(kinds) if name in _CONVERSIONS), None)
    return "Normalize" in kinds or (first is not None and None not in kinds[first:])


def _without_chance(step: Any) -> list[Any]:
    name, api = kind(step), v2 if isinstance(step, v2.Transform) else v1
    if name == "RandomResizedCrop":
        resize = api.Resize(max(step.size), step.interpolation, antialias=step.antialias)
        return [resize, api.CenterCrop(step.size)]
    if name == "RandomCrop":
        return [api.CenterCrop(step.size)]
    return [step] if name in _GEOMETRY | _FINISHING | {"Grayscale", "RGB"} else []


def evaluation_recipe(default: Any, train: Any) -> tuple[Any, bool]:
    """`default`, with the geometry and the finishing steps of `train` where those can be read.

    Also returns whether the scale of the values could be read.
    """
    steps, own = flatten(train), flatten(default)
    if steps and is_multi_view(steps[-1]):
        steps = steps[:-1] + flatten(steps[-1].views[0])
    if not _scale_is_readable(own) or None in {kind(step) for step in own[_conversion(own) :]}:
        return default, False
    readable = _scale_is_readable(steps)
    kept = [part for step in steps for part in _without_chance(step)]
    has_geometry = any(kind(step) in _GEOMETRY for step in kept) or None not in map(kind, steps)
    head = [step for step in own[: _conversion(own)] if not (has_geometry and kind(step) in _GEOMETRY)]
    if not readable:
        kept = [step for step in kept if kind(step) not in _FINISHING] + own[_conversion(own) :]
    elif _conversion(kept) == len(kept):
        kept.insert(next(place for place, step in enumerate(kept) if kind(step) == "Normalize"), v1.ToTensor())
    # Code of the user's between the conversion and the Normalize may have changed the scale that it was made for.
    between = takewhile(lambda name: name != "Normalize", map(kind, steps[_conversion(steps) :]))
    return v1.Compose(head + kept), readable and None not in between


def without_augmentation(transform: Any) -> Any:
    """`transform` with its random steps centred or left out, or as it is if it has a step that cannot be read."""
    steps = flatten(transform)
    return transform if None in map(kind, steps) else v1.Compose([part for s in steps for part in _without_chance(s)])


def _conversion(steps: Sequence[Any]) -> int:
    return next((place for place, step in enumerate(steps) if kind(step) in _CONVERSIONS), len(steps))


def augmented(default: Any, augmentations: Sequence[Any]) -> v1.Compose:
    """`default`, with `augmentations` in place of its own resizing and cropping unless they merely shift the image."""
    steps = flatten(default)
    if any(kind(step) in ("Resize", "RandomResizedCrop") for step in augmentations):
        steps = [step for step in steps if kind(step) not in _GEOMETRY]
    return v1.Compose([*augmentations, *steps])


class Unnormalized(v1.Compose):
    """A pipeline that leaves normalising to a `DataPreprocessor`."""


def normalizes(transform: Any) -> bool:
    if isinstance(transform, Unnormalized):
        return False
    steps = flatten(transform)
    views = [view for step in steps if is_multi_view(step) for view in step.views]
    return "Normalize" in map(kind, steps) or any(map(normalizes, views))


def for_preprocessor(transform: Any, preprocessor: DataPreprocessor, as_bytes: bool) -> Unnormalized:
    """`transform` less its normalisation, and ending in uint8 where that loses nothing and `as_bytes` allows it."""
    if isinstance(transform, Unnormalized):
        return transform
    steps = flatten(transform)
    if steps and is_multi_view(steps[-1]):
        views = [for_preprocessor(view, preprocessor, as_bytes) for view in steps[-1].views]
        return Unnormalized([*steps[:-1], MultiView(views)])
    normalizations = [step for step in steps if kind(step) == "Normalize"]
    if not _scale_is_readable(steps) or len(normalizations) > 1:
        raise ValueError(
            f"With preprocessor=, it must be clear how the transforms ({', '.join(map(step_name, steps))}) scale their "
            "values. End them in ToTensor(), or give them one Normalize with the preprocessor's statistics."
        )
    for step in normalizations:
        if not (_same(step.mean, preprocessor.mean) and _same(step.std, preprocessor.std)):
            raise ValueError(
                f"The transforms have {step}, but the preprocessor is {preprocessor}. "
                "Give both the same statistics, or leave the normalising to one of them."
            )
        steps = steps[:-1] if step is steps[-1] else [*steps, inverse_normalization(step)]
    if any(kind(step) == "ToDtype" and not step.scale for step in steps):
        raise ValueError("The preprocessor takes floats as 0 to 1: give ToDtype scale=True.")
    return Unnormalized(_ending_in_bytes(steps) if as_bytes else steps)


def _same(values: Any, expected: Tensor) -> bool:
    found = torch.as_tensor(values, dtype=torch.float32).reshape(-1, 1, 1)
    return len({len(found), len(expected)} - {1}) <= 1 and torch.allclose(found, expected.float().cpu(), atol=1e-6)


def _ending_in_bytes(steps: list[Any]) -> list[Callable[[Any], Any]]:
    *head, last = [step for step in steps if kind(step) != "ToPureTensor"]
    if kind(last) == "ToTensor":
        # Unlike PILToTensor, ToImage also takes the arrays that ToTensor takes.
        return [*head, v2.ToImage(), v2.ToPureTensor()]
    return head if kind(last) in ("ToDtype", "ConvertImageDtype") and head else steps
