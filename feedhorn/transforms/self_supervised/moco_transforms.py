"""MoCo v2's augmentations (Chen et al., 2020), with pl_bolts' names. Each gives the pair `(query, key)`."""

from collections.abc import Callable, Sequence

import torch
from PIL import Image, ImageFilter
from torchvision import transforms as T

from feedhorn.transforms.dataset_normalizations import (
    cifar10_normalization,
    imagenet_normalization,
    stl10_normalization,
)
from feedhorn.transforms.multi_view import MultiView
from feedhorn.transforms.self_supervised.steps import color_jitter


class GaussianBlur:
    """Pillow's blur, with a deviation drawn from the range `sigma`."""

    def __init__(self, sigma: Sequence[float] = (0.1, 2.0)) -> None:
        self.sigma = sigma

    def __call__(self, image: Image.Image) -> Image.Image:
        least, greatest = self.sigma
        return image.filter(ImageFilter.GaussianBlur(least + (greatest - least) * torch.rand(()).item()))


class MoCoTrainTransforms(MultiView):
    """Two draws of `train_transform`, a distorted crop. `normalize` is a function that returns the last step."""

    container = tuple

    def __init__(self, size: int, normalize: Callable[[], Callable]) -> None:
        crop = T.RandomResizedCrop(size, (0.2, 1.0))
        colour = [T.RandomApply([color_jitter(0.5)], p=0.8), T.RandomGrayscale(p=0.2), T.RandomApply([GaussianBlur()])]
        self.train_transform = T.Compose([crop, *colour, T.RandomHorizontalFlip(), T.ToTensor(), normalize()])

    @property
    def views(self) -> list[Callable]:
        return [self.train_transform] * 2


class _CentreTwice(MultiView):
    container = tuple

    def __init__(self, size: int, margin: int, normalize: Callable) -> None:
        self.test_transform = T.Compose([T.Resize(size + margin), T.CenterCrop(size), T.ToTensor(), normalize])

    @property
    def views(self) -> list[Callable]:
        return [self.test_transform] * 2


class MoCo2TrainCIFAR10Transforms(MoCoTrainTransforms):
    def __init__(self, size: int = 32) -> None:
        super().__init__(size, cifar10_normalization)


class MoCo2TrainSTL10Transforms(MoCoTrainTransforms):
    def __init__(self, size: int = 64) -> None:
        super().__init__(size, stl10_normalization)


class MoCo2TrainImagenetTransforms(MoCoTrainTransforms):
    def __init__(self, size: int = 224) -> None:
        super().__init__(size, imagenet_normalization)


class MoCo2EvalCIFAR10Transforms(_CentreTwice):
    def __init__(self, size: int = 32) -> None:
        super().__init__(size, 12, cifar10_normalization())


class MoCo2EvalSTL10Transforms(_CentreTwice):
    def __init__(self, size: int = 64) -> None:
        super().__init__(size, 11, stl10_normalization())


class MoCo2EvalImagenetTransforms(_CentreTwice):
    def __init__(self, size: int = 128) -> None:
        super().__init__(size, 32, imagenet_normalization())
