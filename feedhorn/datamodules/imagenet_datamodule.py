import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from numbers import Integral
from typing import Any

from torchvision import transforms

from feedhorn.datamodules.attributes import Transform, derived, overrides
from feedhorn.datamodules.image_folder_datamodule import ImageFolderDataModule
from feedhorn.datamodules.splits import Split, last_of_each_class
from feedhorn.datasets import Layout
from feedhorn.datasets.imagenet_files import imagenet_folder, kaggle_val_labels
from feedhorn.engine.pipeline.evaluation_recipe import augmented


def _meta_dir_may_be_left_out(init: Callable[..., None]) -> Callable[..., None]:
    """A number in its place is the next argument."""

    @wraps(init)
    def with_meta_dir(self: Any, *args: Any, **kwargs: Any) -> None:
        left_out = len(args) > 1 and isinstance(args[1], Integral)
        init(self, *args[:1], *[None] * left_out, *args[1:], **kwargs)

    return with_meta_dir


class ImagenetDataModule(ImageFolderDataModule):
    """ImageNet from `data_dir/{train,val}/<class>/`. Validation is held out of `train`, and `val` is the test set.

    Kaggle's copy works too, with its flat `val`. As in pl_bolts, it normalises and augments unless told otherwise.

    Args:
        data_dir: The folder.
        meta_dir: Not used, since no `meta.bin` is needed.
        num_imgs_per_val_class: How many training photos of each class to hold out. `val_split`, `test_split`,
            `num_folds` or `groups`, where given, decide the split in its place.
        image_size: The side that the default transforms give.
    """

    name = "imagenet"

    @_meta_dir_may_be_left_out
    def __init__(
        self,
        data_dir: str | os.PathLike,
        meta_dir: str | os.PathLike | None = None,
        num_imgs_per_val_class: int = 50,
        image_size: int = 224,
        num_workers: int | None = 0,
        batch_size: int = 32,
        shuffle: bool = True,
        pin_memory: bool | None = None,
        drop_last: bool = False,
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
            shuffle=shuffle,
            pin_memory=pin_memory,
            drop_last=drop_last,
            normalize=normalize,
            augment=augment,
            **kwargs,
        )
        self.meta_dir, self.num_imgs_per_val_class = meta_dir, num_imgs_per_val_class

    @derived
    def num_samples(self) -> int:
        """The length of the training split."""
        return len(self._ready("train"))

    def default_transforms(self) -> Transform:
        steps: Any = super().default_transforms()
        steps.transforms[0] = transforms.Resize(max(self.dims[1:]) + 32)
        return steps

    def train_transform(self) -> Transform:
        """pl_bolts' name for the training recipe. A subclass's is used unless `train_transforms` is given."""
        default = self.default_transforms()
        return augmented(default, self.augmentations()) if self.augment else default

    def val_transform(self) -> Transform:
        """Likewise for the other splits."""
        return self.default_transforms()

    def _given_transform(self, split: str) -> Transform | None:
        if (given := super()._given_transform(split)) is not None:
            return given
        own_training = overrides(self, "train_transform", ImagenetDataModule)
        if split == "train":
            return self.train_transform() if own_training else None
        # As in pl_bolts, evaluation does not follow an overridden `train_transform`.
        own_evaluation = overrides(self, "val_transform", ImagenetDataModule)
        as_written = own_evaluation or (own_training and self.train_transforms is None)
        return self.val_transform() if as_written else None

    def _root(self) -> Any:
        return imagenet_folder(self.data_dir)

    def _scan(self, classes: Sequence[str] | None, **more: Any) -> Layout:
        found = super()._scan(classes, val_labels=kaggle_val_labels(self._root()))
        return replace(found, val=None, test=found.val)

    def _divide(self, dataset: Any, validate: bool = True, **more: Any) -> Split:
        if self.num_folds or self.groups or self.test_split or self.val_split:
            return super()._divide(dataset)
        return self._held_out_by_class(dataset)

    def _held_out_by_class(self, dataset: Any) -> Split:
        return last_of_each_class(dataset.item_labels, int(self.seed), self.num_imgs_per_val_class)
