"""Albumentations pipelines of the kinds that win competitions, each in the adapter that torch's datasets need."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np


class Adapter:
    def __init__(self, pipeline: Any) -> None:
        self.pipeline = pipeline

    def __call__(self, image: Any) -> Any:
        return self.pipeline(image=np.array(image))["image"]


def _recipe(steps: Callable[[Any], list[Any]]) -> Callable[[], Adapter]:
    def build() -> Adapter:
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
        import albumentations
        import cv2

        # Forked workers inherit this. With a thread pool in each, they would fight over the cores.
        cv2.setNumThreads(1)
        finish = albumentations.Normalize(), albumentations.ToTensorV2()
        return Adapter(albumentations.Compose([*steps(albumentations), *finish]))

    return build


@_recipe
def crop(A: Any) -> list[Any]:
    return [A.RandomResizedCrop((224, 224)), A.HorizontalFlip()]


@_recipe
def usual(A: Any) -> list[Any]:
    warp = A.Affine(scale=(0.9, 1.1), translate_percent=(-0.06, 0.06), rotate=(-45, 45))
    colour = A.HueSaturationValue(), A.RandomBrightnessContrast()
    return [A.RandomResizedCrop((256, 256)), A.D4(), warp, *colour, A.CoarseDropout()]


@_recipe
def heavy(A: Any) -> list[Any]:
    """No kernel does the first OneOf, or CLAHE."""
    noise = A.OneOf([A.GaussNoise(), A.GaussianBlur(), A.MedianBlur(), A.MotionBlur()], p=0.7)
    distortion = A.OneOf([A.ElasticTransform(), A.GridDistortion(), A.OpticalDistortion()], p=0.7)
    last = A.CLAHE(p=0.7), A.HueSaturationValue(), A.Rotate(20), A.CoarseDropout()
    return [A.Resize(256, 256), A.D4(), A.RandomBrightnessContrast(), noise, distortion, *last]
