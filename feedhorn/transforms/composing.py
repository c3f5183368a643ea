"""The steps that feedhorn puts into a pipeline that it derives from the user's."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import Compose, v2

from feedhorn.datasets.albumentations_calls import call_transform


class Steps(Compose):
    """A `Compose` that also takes Albumentations' steps."""

    def __call__(self, image: Any) -> Any:
        for step in self.transforms:
            image = call_transform(step, image)
        return image


class CenterCropOrPad(v2.Transform):
    """`CenterCrop`, but an image that is too small is padded as `Pad` would do it with `fill` and `padding_mode`."""

    def __init__(self, size: Sequence[int], fill: Any = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        self.size, self.fill, self.padding_mode = tuple(size), fill, padding_mode

    def forward(self, *inputs: Any) -> Any:
        sample = inputs if len(inputs) > 1 else inputs[0]
        down, across = np.maximum(np.subtract(self.size, v2.query_size(_leaves(sample))), 0).tolist()
        if down or across:
            borders = [across // 2, down // 2, (across + 1) // 2, (down + 1) // 2]
            sample = v2.Pad(borders, self.fill, self.padding_mode)(sample)
        return v2.CenterCrop(self.size)(sample)


class CheckUnitRange(v2.Transform):
    """Refuse floats that the user's own code has scaled in a way that a `DataPreprocessor` cannot follow."""

    def forward(self, *inputs: Any) -> Any:
        sample = inputs if len(inputs) > 1 else inputs[0]
        images = (part for part in _leaves(sample) if type(part) in (torch.Tensor, tv_tensors.Image, np.ndarray))
        image = next(images, None)
        floats = image is not None and "float" in str(image.dtype) and image.ndim > 1
        # Noise and overshoot leave the range a little. A normalisation leaves it by much.
        if floats and image is not None and not -0.5 < image.min() <= image.max() < 1.5:
            raise ValueError(
                f"The transforms give values from {image.min():.3g} to {image.max():.3g}, but the preprocessor takes "
                "uint8, or floats from 0 to 1. Take the normalising out of your own code, or pass preprocessor=None."
            )
        return sample


def _leaves(sample: Any) -> list[Any]:
    parts = sample.values() if isinstance(sample, dict) else sample if isinstance(sample, list | tuple) else None
    return [sample] if parts is None else [leaf for part in parts for leaf in _leaves(part)]
