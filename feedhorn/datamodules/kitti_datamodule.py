"""KITTI's road scenes, for semantic segmentation."""

import os
from typing import Any

import numpy as np
from torchvision import transforms
from torchvision.datasets import Cityscapes
from torchvision.transforms import v2

from feedhorn.datamodules.attributes import Transform, overrides
from feedhorn.datamodules.segmentation_datamodule import SegmentationDataModule
from feedhorn.datamodules.vision_datamodule import VisionDataModule
from feedhorn.datasets.annotations.mask_layout import Pairs
from feedhorn.datasets.kitti_dataset import IGNORE_INDEX, VALID_LABELS, kitti_pairs, kitti_values
from feedhorn.engine.pipeline.scenes.joint import ImageAlone
from feedhorn.transforms.composing import Steps

_CLASSES = [label.name for label in Cityscapes.classes if label.id in VALID_LABELS]


def _split(name: str) -> property:
    """pl_bolts' name for a split's dataset, which is there before any `setup`."""
    return property(lambda dm: dm._ready(name), lambda dm, dataset: setattr(dm, f"dataset_{name}", dataset))


class KittiDataModule(SegmentationDataModule):
    """`training/image_2` and `training/semantic`, in Cityscapes' 19 classes. Other pixels are 250.

    By default the images are stretched to 376 by 1242, and normalised.

    Args:
        data_dir: The unzipped `data_semantics.zip`; the working directory by default.
    """

    name = "kitti"
    trainset, valset, testset = _split("train"), _split("val"), _split("test")

    def __init__(
        self,
        data_dir: str | os.PathLike | None = None,
        val_split: int | float = 0.2,
        test_split: int | float = 0.1,
        num_workers: int = 0,
        batch_size: int = 32,
        seed: int = 42,
        shuffle: bool = True,
        pin_memory: bool | None = None,
        drop_last: bool = False,
        **kwargs: Any,
    ) -> None:
        own: dict[str, Any] = {
            "image_size": (376, 1242),
            "normalize": True,
            "classes": _CLASSES,
            "ignore_index": IGNORE_INDEX,
        } | kwargs
        own.setdefault("mask_values", kitti_values(VALID_LABELS, own["ignore_index"]))
        own |= {"batch_size": batch_size, "shuffle": shuffle, "pin_memory": pin_memory, "drop_last": drop_last}
        super().__init__(data_dir or os.getcwd(), val_split, num_workers, test_split=test_split, seed=seed, **own)

    def normalization(self) -> Transform:
        return transforms.Normalize([0.35675976, 0.37380189, 0.3764753], [0.32064945, 0.32098866, 0.32325324])

    def default_transforms(self) -> Transform:
        if overrides(self, "_default_transforms", KittiDataModule):
            return v2.Compose([v2.Resize(self.dims[1:]), ImageAlone(Steps([np.array, self._default_transforms()]))])
        return v2.Compose([v2.Resize(self.dims[1:]), *self._finishing()])

    def _default_transforms(self) -> Transform:
        """pl_bolts' default for the stretched image alone, which it takes as an array."""
        return VisionDataModule.default_transforms(self)

    def _class_names(self) -> list[str]:
        return list(vars(self)["classes"] or super()._class_names())

    def _pairs(self) -> Pairs:
        return kitti_pairs(self._root(), self.on_error != "raise")
