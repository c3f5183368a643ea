"""Cityscapes' street scenes."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torchvision import transforms
from torchvision.datasets import Cityscapes

from feedhorn.datamodules.argument_rules import one_of
from feedhorn.datamodules.attributes import Transform, overrides
from feedhorn.datamodules.segmentation_datamodule import SegmentationDataModule
from feedhorn.datamodules.vision_datamodule import VisionDataModule
from feedhorn.datasets import Layout
from feedhorn.datasets.annotations import SegmentationFiles, mask_layout
from feedhorn.datasets.annotations.mask_layout import Pairs, listed_pairs
from feedhorn.datasets.annotations.pairing import files_in
from feedhorn.datasets.walk import Folder, open_folder
from feedhorn.engine.pipeline.scenes.checks import takes_the_image_alone, with_mask_apart
from feedhorn.engine.pipeline.scenes.joint import Joint
from feedhorn.engine.pipeline.understanding import moves_pixels

_LABELS = [label for label in Cityscapes.classes if label.id >= 0]
_SIZE = 1024, 2048
_EXPECTED = "Download leftImg8bit and gtFine (or gtCoarse) from cityscapes-dataset.com, and unzip both into data_dir."


class CityscapesDataModule(SegmentationDataModule):
    """`leftImg8bit/` and `gtFine/` or `gtCoarse/`, which need an account to download. Images are normalised by default.

    Args:
        data_dir: The folder that holds them.
        quality_mode: "fine" or "coarse".
        target_type: "semantic" gives each pixel one of the 34 label ids. "instance" gives the same, except that the
            pixels of a person or a vehicle are 1000 times its label id plus its own number.
        target_transforms: Takes each mask as a PIL image. The split's transforms then take the image alone.
        train_ids: With "semantic", give the 19 classes of the benchmark, and ignore the others.
    """

    name = "Cityscapes"
    extra_args: dict[str, Any] = {}  # Subclasses written for pl_bolts pass these to the datasets that they make.
    _RULES = {
        **SegmentationDataModule._RULES,
        "quality_mode": one_of("fine", "coarse"),
        "target_type": one_of("instance", "semantic"),
        "train_ids": one_of(True, False),
    }
    _READING = (*SegmentationDataModule._READING, "quality_mode", "target_type", "train_ids")

    def __init__(
        self,
        data_dir: str | os.PathLike,
        quality_mode: str = "fine",
        target_type: str = "instance",
        num_workers: int = 0,
        batch_size: int = 32,
        seed: int = 42,
        shuffle: bool = True,
        pin_memory: bool | None = None,
        drop_last: bool = False,
        train_transforms: Callable | None = None,
        val_transforms: Callable | None = None,
        test_transforms: Callable | None = None,
        target_transforms: Callable | None = None,
        *,
        train_ids: bool = False,
        **kwargs: Any,
    ) -> None:
        loading = {"num_workers": num_workers, "batch_size": batch_size, "seed": seed, "shuffle": shuffle}
        super().__init__(data_dir, **{"image_size": _SIZE, "normalize": True, **loading, **kwargs})
        self.pin_memory, self.drop_last = pin_memory, drop_last
        self.train_transforms, self.val_transforms, self.test_transforms = (
            train_transforms,
            val_transforms,
            test_transforms,
        )
        self.target_transforms = target_transforms
        self.quality_mode, self.target_type, self.train_ids = quality_mode, target_type, train_ids

    def normalization(self) -> Transform:
        return transforms.Normalize([0.28689554, 0.32513303, 0.28389177], [0.18696375, 0.19017339, 0.18720214])

    def default_transforms(self) -> Transform:
        own = self._has_target_transforms() or overrides(self, "_default_transforms", CityscapesDataModule)
        resized = tuple(np.broadcast_to(self.image_size, 2)) != _SIZE
        if own and resized and not overrides(self, "_default_transforms", CityscapesDataModule):
            raise ValueError(
                "image_size would resize the masks, which have transforms of their own. Leave it out, and resize in "
                "train_transforms, val_transforms and target_transforms."
            )
        return self._default_transforms() if own else super().default_transforms()

    def _default_transforms(self) -> Transform:
        """pl_bolts' default for the image alone."""
        return VisionDataModule.default_transforms(self)

    def _default_target_transforms(self) -> Transform:
        """The same for the mask alone."""
        return _as_classes

    def _has_target_transforms(self) -> bool:
        return self.target_transforms is not None or overrides(self, "_default_target_transforms", CityscapesDataModule)

    def _goes_apart(self, pipeline: Transform) -> bool:
        """Whether the image and the mask each go through transforms of their own, as in pl_bolts."""
        may_move = takes_the_image_alone(pipeline) and moves_pixels(pipeline) is not False
        return may_move or self._has_target_transforms()

    def _recipe(self, split: str) -> "partial[Transform]":
        if self._goes_apart(self._given_transform("train") or self.default_transforms()):
            return VisionDataModule._recipe(self, split)
        return super()._recipe(split)

    def _adapter(self, files: SegmentationFiles) -> Callable[[Transform], Joint]:
        if not self._goes_apart(files.transform):
            return super()._adapter(files)
        step, coding = self.target_transforms or self._default_target_transforms(), files.coding
        return partial(with_mask_apart, target_step=step, classes=coding.limit, ignore_index=coding.ignore_index)

    def _class_names(self) -> list[str]:
        if vars(self)["classes"] or self.mask_values:
            return super()._class_names()
        return [label.name for label in _LABELS if not (self.train_ids and label.ignore_in_eval)]

    def _pairs(self) -> Pairs:
        root, quality = open_folder(self._root(), _EXPECTED), f"gt{self.quality_mode.title()}"
        ending, found = f"_{quality}_{'instance' if self.target_type == 'instance' else 'label'}Ids.png", Pairs()
        for split in ("train", "val", "test"):
            home, masks = os.path.join(root, "leftImg8bit", split), os.path.join(root, quality, split)
            if split == "train" or os.path.isdir(masks):
                images = list(files_in(Folder(open_folder(home, _EXPECTED))))
                names = (os.path.relpath(image, home).rpartition("_leftImg8bit")[0] for image in images)
                found[split] = listed_pairs(images, [os.path.join(masks, name + ending) for name in names])["train"]
        return found

    def _scan(self, classes: Sequence[str] | None, **_: Any) -> Layout:
        instances = self.target_type == "instance"
        if instances and (self.train_ids or self.mask_values):
            raise ValueError('train_ids and mask_values renumber classes, so they need target_type="semantic".')
        if self.mask_values:
            return super()._scan(classes)
        ignored = int(self.ignore_index)
        values = {
            one.id: (ignored if one.ignore_in_eval else one.train_id) if self.train_ids else one.id for one in _LABELS
        }
        values |= {number: number // 1000 for number in range(24_000, 34_000) if instances}
        layout = mask_layout(self._pairs(), classes or self._class_names(), ignored, values, self.orientation)
        for files in (layout.train, layout.val, layout.test):
            if instances and isinstance(files, SegmentationFiles):  # Classes are counted by label, and masks keep ids.
                files.coding = replace(files.coding, labels={number: number for number in values})
        return layout


def _as_classes(mask: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(mask, np.int64))
