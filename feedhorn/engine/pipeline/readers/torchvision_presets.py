"""What `Weights.transforms()` returns, as the ordinary steps that do the same."""

import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from feedhorn.engine.pipeline.readers.meaning import Meaning, Role, Step
from feedhorn.engine.pipeline.readers.registry import only_attributes, understands

_COMMON = "resize_size", "interpolation", "antialias", "mean", "std"


def _to_floats() -> list[Step]:
    # Unlike v1's, this PILToTensor lets a tensor through, as the presets do.
    return [v2.PILToTensor(), v1.ConvertImageDtype(torch.float32)]


def _resize(step: Step) -> Step:
    return v1.Resize(step.resize_size, step.interpolation, antialias=step.antialias)


def _classification(step: Step) -> list[Step]:
    only_attributes(step, "crop_size", *_COMMON)
    return [_resize(step), v1.CenterCrop(step.crop_size), *_to_floats(), v1.Normalize(step.mean, step.std)]


def _segmentation(step: Step) -> list[Step]:
    only_attributes(step, *_COMMON)
    resize = [_resize(step)] if isinstance(step.resize_size, list) else []
    return [*resize, *_to_floats(), v1.Normalize(step.mean, step.std)]


def _detection(step: Step) -> list[Step]:
    only_attributes(step)
    return _to_floats()


for _name, _parts in {
    "ImageClassification": _classification,
    "SemanticSegmentation": _segmentation,
    "ObjectDetection": _detection,
}.items():
    understands(
        Meaning(Role.CONTAINER, parts=_parts, opens=lambda step: True), f"torchvision.transforms._presets.{_name}"
    )
