"""Normalisations, recipes and multi-view pipelines made of plain torchvision steps, and the device preprocessor."""

from feedhorn.transforms.cover import ResizeToCover
from feedhorn.transforms.dataset_normalizations import (
    cifar10_normalization,
    cifar100_normalization,
    emnist_normalization,
    imagenet_normalization,
    inverse_normalization,
    mnist_normalization,
    stl10_normalization,
)
from feedhorn.transforms.letterbox import Letterbox
from feedhorn.transforms.multi_view import MultiView
from feedhorn.transforms.preprocessor import DataPreprocessor
from feedhorn.transforms.recipes import center_crop, pad_crop, random_resized_crop
from feedhorn.transforms.self_supervised.simclr_transforms import (
    SimCLREvalDataTransform,
    SimCLRFinetuneTransform,
    SimCLRTrainDataTransform,
)
from feedhorn.transforms.self_supervised.swav_transforms import (
    SwAVEvalDataTransform,
    SwAVFinetuneTransform,
    SwAVTrainDataTransform,
)

__all__ = [
    "DataPreprocessor",
    "Letterbox",
    "MultiView",
    "ResizeToCover",
    "SimCLREvalDataTransform",
    "SimCLRFinetuneTransform",
    "SimCLRTrainDataTransform",
    "SwAVEvalDataTransform",
    "SwAVFinetuneTransform",
    "SwAVTrainDataTransform",
    "center_crop",
    "cifar10_normalization",
    "cifar100_normalization",
    "emnist_normalization",
    "imagenet_normalization",
    "inverse_normalization",
    "mnist_normalization",
    "pad_crop",
    "random_resized_crop",
    "stl10_normalization",
]
