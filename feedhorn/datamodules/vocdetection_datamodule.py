"""Pascal VOC's twenty kinds of object."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader
from torchvision.datasets.voc import DATASET_YEAR_DICT
from torchvision.transforms import v2

from feedhorn.datamodules.argument_rules import one_of, optional
from feedhorn.datamodules.attributes import Transform
from feedhorn.datamodules.detection_datamodule import DetectionDataModule
from feedhorn.datasets.annotations.box_layout import with_background
from feedhorn.datasets.archives import extract
from feedhorn.datasets.download import fetch, find_copy, sources
from feedhorn.datasets.storage import absolute, locked, scratch
from feedhorn.engine.pipeline.scenes.checks import with_boxes
from feedhorn.engine.pipeline.scenes.joint import ImageAlone, Joint
from feedhorn.engine.sources.wrappers import unwrap, with_transform

CLASSES = (
    "__background__", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa", "train", "tvmonitor",
)  # fmt: skip


class Compose:
    """Functions of `(image, target)` in order, and then one of the image alone."""

    def __init__(self, transforms: list[Callable], image_transforms: Callable | None = None) -> None:
        self.transforms, self.image_transforms = transforms, image_transforms

    def __call__(self, image: Any, target: Any) -> tuple[Any, Any]:
        for step in self.transforms:
            image, target = step(image, target)
        return self.image_transforms(image) if self.image_transforms else image, target


class VOCDetectionDataModule(DetectionDataModule):
    """One year's `train` and `val` lists, kept where torchvision keeps them. Images keep their sizes by default.

    Args:
        data_dir: Where the download is kept; the working directory by default.
        year: From "2007" to "2012".
        target_transforms: Takes each target's dict, after the split's transforms.
        image_size: A size for the default transforms to scale and pad to.
    """

    name = "vocdetection"
    _RULES = {
        **DetectionDataModule._RULES,
        "year": one_of(*map(str, range(2007, 2013))),
        "image_size": optional(DetectionDataModule._RULES["image_size"]),
    }

    def __init__(
        self,
        data_dir: str | os.PathLike | None = None,
        year: str = "2012",
        num_workers: int = 0,
        normalize: bool = False,
        batch_size: int = 16,
        shuffle: bool = True,
        pin_memory: bool | None = None,
        drop_last: bool = False,
        train_transforms: Callable | None = None,
        val_transforms: Callable | None = None,
        test_transforms: Callable | None = None,
        target_transforms: Callable | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            data_dir or os.getcwd(),
            num_workers=num_workers,
            normalize=normalize,
            batch_size=batch_size,
            shuffle=shuffle,
            pin_memory=pin_memory,
            drop_last=drop_last,
            train_transforms=train_transforms,
            val_transforms=val_transforms,
            test_transforms=test_transforms,
            **{"image_size": None, "classes": list(CLASSES[1:]), "format": "voc", **kwargs},
        )
        self.year, self.target_transforms = year, target_transforms

    def train_dataloader(self, image_transforms: Callable | None = None) -> DataLoader:
        """`image_transforms` takes each image alone, after the split's transforms."""
        return self._then(image_transforms, "train") if image_transforms else super().train_dataloader()

    def val_dataloader(self, image_transforms: Callable | None = None) -> Any:
        return self._then(image_transforms, "val") if image_transforms else super().val_dataloader()

    def _then(self, image_transforms: Transform, split: str) -> DataLoader:
        if self._preprocessor is not None:
            raise ValueError(f"With preprocessor=, put the steps of image_transforms in {split}_transforms.")
        dataset = self._needed(split)
        both = v2.Compose([unwrap(dataset)[0].transform, ImageAlone(image_transforms)])
        return self._loader(self._checked(with_transform(dataset, both)), split, split == "train" and self.shuffle)

    def _adapter(self, files: Any) -> Callable[[Transform], Joint]:
        return partial(with_boxes, target_step=self.target_transforms)

    def default_transforms(self) -> Transform:
        return super().default_transforms() if self.image_size else v2.Compose(self._finishing())

    def prepare_data(self) -> None:
        """Download and unpack the year's archive, unless its folder is there."""
        folder, listing = self._root(), DATASET_YEAR_DICT[self.year]
        if folder.exists():
            return
        (host, _, name), home = listing["url"].rpartition("/"), absolute(self.data_dir)
        with locked(folder), scratch(folder) as staging:
            if not folder.exists():
                archive = find_copy(name, listing["md5"], [home])
                extract(archive or fetch(sources("VOC", [host]), home / name, listing["md5"]), staging)
                (staging / listing["base_dir"]).rename(folder)

    def _class_names(self) -> list[str]:
        return with_background(vars(self)["classes"] or CLASSES)

    def _root(self) -> Path:
        return absolute(self.data_dir) / str(DATASET_YEAR_DICT[self.year]["base_dir"])
