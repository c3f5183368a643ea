"""KITTI's road scenes, for semantic segmentation."""

import os
from typing import Any

from torchvision.datasets import Cityscapes
from torchvision.transforms import v2

from feedhorn.datamodules.attributes import Refused, Transform
from feedhorn.datamodules.segmentation_datamodule import SegmentationDataModule
from feedhorn.datasets.annotations.mask_layout import Pairs
from feedhorn.datasets.kitti_dataset import IGNORE_INDEX, VALID_LABELS, kitti_pairs, kitti_values

_CLASSES = [label.name for label in Cityscapes.classes if label.id in VALID_LABELS]


class KittiDataModule(SegmentationDataModule):
    """`training/image_2` and `training/semantic`, in Cityscapes' 19 classes. Other pixels are 250.

    By default the images are stretched to 376 by 1242, and normalised.

    Args:
        data_dir: The unzipped `data_semantics.zip`; the working directory by default.
    """

    name = "kitti"
    _default_transforms = Refused()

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
        return v2.Normalize([0.35675976, 0.37380189, 0.3764753], [0.32064945, 0.32098866, 0.32325324])

    def default_transforms(self) -> Transform:
        return v2.Compose([v2.Resize(self.dims[1:]), *self._finishing()])

    def _class_names(self) -> list[str]:
        return list(vars(self)["classes"] or super()._class_names())

    def _pairs(self) -> Pairs:
        return kitti_pairs(self._root(), self.on_error != "raise")
