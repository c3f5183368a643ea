import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torchvision import transforms

from feedhorn.datamodules.image_folder_datamodule import ImageFolderDataModule
from feedhorn.datamodules.splits import Split, last_of_each_class
from feedhorn.datamodules.transforming import Transform
from feedhorn.datasets import Layout


class ImagenetDataModule(ImageFolderDataModule):
    """ImageNet from `data_dir/{train,val}/<class>/`. Validation is held out of `train`, and `val` is the test set.

    As in pl_bolts, it normalises and augments unless told otherwise.

    Args:
        data_dir: The folder.
        num_imgs_per_val_class: How many training photos of each class to hold out. `val_split`, `test_split`,
            `num_folds` or `groups`, where given, decide the split in its place.
        image_size: The side that the default transforms give.
    """

    name = "imagenet"

    def __init__(
        self,
        data_dir: str | os.PathLike,
        num_imgs_per_val_class: int = 50,
        image_size: int = 224,
        num_workers: int | None = None,
        batch_size: int = 32,
        *,
        val_split: int | float = 0,
        normalize: bool = True,
        augment: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            data_dir,
            val_split,
            image_size=image_size,
            num_workers=num_workers,
            batch_size=batch_size,
            normalize=normalize,
            augment=augment,
            **kwargs,
        )
        self.num_imgs_per_val_class = num_imgs_per_val_class

    @property
    def num_samples(self) -> int:
        """The length of the training split."""
        return len(self._ready("train"))

    def default_transforms(self) -> Transform:
        steps: Any = super().default_transforms()
        steps.transforms[0] = transforms.Resize(max(self.dims[1:]) + 32)
        return steps

    def _scan(self, classes: Sequence[str] | None) -> Layout:
        found = super()._scan(classes)
        return replace(found, val=None, test=found.val)

    def _divide(self, dataset: Any, validate: bool = True, **more: Any) -> Split:
        if self.num_folds or self.groups or self.test_split or self.val_split:
            return super()._divide(dataset)
        return last_of_each_class(dataset.item_labels, int(self.seed), self.num_imgs_per_val_class)
