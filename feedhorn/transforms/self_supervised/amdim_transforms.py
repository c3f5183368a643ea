"""AMDIM's augmentations (Bachman et al., 2019), with pl_bolts' names. Training gives two views, and evaluation one."""

from collections.abc import Callable
from typing import Any

from torchvision import transforms as T

from feedhorn.transforms.composing import Steps
from feedhorn.transforms.dataset_normalizations import (
    cifar10_normalization,
    imagenet_normalization,
    stl10_normalization,
)
from feedhorn.transforms.multi_view import MultiView
from feedhorn.transforms.self_supervised.ssl_transforms import RandomTranslateWithReflect

_BICUBIC = T.InterpolationMode.BICUBIC


class FlipThen:
    """`flip_lr`, and then `transforms` for each view, so that the views are mirrored together or not at all."""

    _flips, _two_views = True, False

    def __init__(self, steps: list[Callable]) -> None:
        self.flip_lr, self.transforms = T.RandomHorizontalFlip(), T.Compose(steps)

    @property
    def steps(self) -> list[Callable]:
        views = MultiView(self.transforms, 2)
        views.container = tuple
        return [*([self.flip_lr] if self._flips else []), views if self._two_views else self.transforms]

    def __call__(self, image: Any) -> Any:
        return Steps(self.steps)(image)


def _distorted(geometry: Callable, hue: float, normalize: Callable) -> list[Callable]:
    jitter = T.RandomApply([T.ColorJitter(0.4, 0.4, 0.4, hue)], p=0.8)
    return [geometry, jitter, T.RandomGrayscale(p=0.25), T.ToTensor(), normalize]


def _crop(height: int) -> Callable:
    return T.RandomResizedCrop(height, (0.3, 1.0), (0.7, 1.4), _BICUBIC)


def _centre(height: int, margin: int, normalize: Callable) -> list[Callable]:
    return [T.Resize(height + margin, _BICUBIC), T.CenterCrop(height), T.ToTensor(), normalize]


class AMDIMTrainTransformsCIFAR10(FlipThen):
    """Two shifted and distorted views."""

    _two_views = True

    def __init__(self) -> None:
        shift = T.RandomApply([RandomTranslateWithReflect(4)], p=0.8)
        super().__init__(_distorted(shift, 0.2, cifar10_normalization()))


class AMDIMEvalTransformsCIFAR10(FlipThen):
    """The image, flipped at random."""

    def __init__(self) -> None:
        super().__init__([T.ToTensor(), cifar10_normalization()])


class AMDIMTrainTransformsSTL10(FlipThen):
    """Two distorted crops."""

    _two_views = True

    def __init__(self, height: int = 64) -> None:
        super().__init__(_distorted(_crop(height), 0.2, stl10_normalization()))


class AMDIMEvalTransformsSTL10(FlipThen):
    """A centre crop, flipped at random."""

    def __init__(self, height: int = 64) -> None:
        super().__init__(_centre(height, 6, stl10_normalization()))


class AMDIMTrainTransformsImageNet128(FlipThen):
    """Two distorted crops."""

    _two_views = True

    def __init__(self, height: int = 128) -> None:
        super().__init__(_distorted(_crop(height), 0.1, imagenet_normalization()))


class AMDIMEvalTransformsImageNet128(FlipThen):
    """A centre crop, flipped at random."""

    def __init__(self, height: int = 128) -> None:
        super().__init__(_centre(height, 18, imagenet_normalization()))
