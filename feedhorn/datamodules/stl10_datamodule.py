import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Subset

from feedhorn.datamodules.attributes import Transform
from feedhorn.datamodules.identity import fingerprint
from feedhorn.datamodules.splits import share_size, split_indices
from feedhorn.datamodules.vision_datamodule import VisionDataModule
from feedhorn.datasets import STL10
from feedhorn.engine.sources.wrappers import Zipped
from feedhorn.transforms import stl10_normalization


class STL10DataModule(VisionDataModule):
    """STL-10. The plain training and validation loaders give its unlabelled images; the test loader is labelled.

    As in pl_bolts, it normalises unless told otherwise.

    Args:
        unlabeled_val_split: How much of the 100,000 unlabelled images to hold out. It is this module's `val_split`.
        train_val_split: How much of the 5,000 labelled training images to hold out.
    """

    name = "stl10"
    dataset_cls = STL10
    dims = (3, 96, 96)

    def __init__(
        self,
        data_dir: str | os.PathLike | None = None,
        unlabeled_val_split: int | float = 5000,
        train_val_split: int | float = 500,
        num_workers: int | None = 0,
        batch_size: int = 32,
        seed: int = 42,
        *args: Any,
        normalize: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_dir, unlabeled_val_split, num_workers, normalize, batch_size, seed, *args, **kwargs)
        self.train_val_split = train_val_split

    @property
    def unlabeled_val_split(self) -> int | float:
        return self.val_split

    @unlabeled_val_split.setter
    def unlabeled_val_split(self, share: int | float) -> None:
        self.val_split = share

    def _arguments(self) -> dict[str, Any]:
        given = super()._arguments()
        return {"unlabeled_val_split": given.pop("val_split"), **given}

    def _fingerprints(self, splits: Iterable[str]) -> dict[str, str]:
        found = super()._fingerprints(split for split in splits if split != "labeled")
        return found | ({"labeled": fingerprint(self._labeled("train"))} if "train" in found else {})

    @property
    def num_unlabeled_samples(self) -> int:
        return self._get_splits(100_000)[0]

    @property
    def num_labeled_samples(self) -> int:
        return 5000 - share_size("train_val_split", self.train_val_split, 5000)

    def normalization(self) -> Transform:
        return stl10_normalization()

    def default_transforms(self) -> Transform:
        return self._default_transforms()

    def _default_transforms(self) -> Transform:
        """pl_bolts' name for it in this class."""
        return super().default_transforms()

    def prepare_data(self) -> None:
        for part in ("unlabeled", "train", "test"):
            self.dataset_cls(self.data_dir, part, download=True)

    def _part(self, part: str, split: str) -> Any:
        return self.dataset_cls(self.data_dir, part, self._transform(split), download=False)

    def _make_dataset(self, split: str) -> Any:
        if split in ("test", "predict"):
            return self._part("test", split)
        return self._split_dataset(self._part("unlabeled", split), train=split == "train")

    def _labeled(self, split: str) -> Subset[Any]:
        dataset = self._part("train", split)
        held_out = share_size("train_val_split", self.train_val_split, len(dataset))
        labels = dataset.item_labels if self.stratify else None
        parts = split_indices(len(dataset), int(self.seed), held_out, folds=self._folds(), labels=labels)
        if not len(indices := getattr(parts, split)):
            raise ValueError("There are no labelled validation samples. Raise train_val_split.")
        return Subset(dataset, indices.tolist())

    def _mixed(self, split: str) -> Any:
        sides = self._needed(split), self._labeled(split)
        positions = np.arange(max(map(len, sides)))
        return Zipped([Subset(side, (positions % len(side)).tolist()) for side in sides])

    def train_dataloader_labeled(self) -> DataLoader:
        return self._loader(self._labeled("train"), "train", self.shuffle)

    def val_dataloader_labeled(self) -> DataLoader:
        return self._loader(self._labeled("val"), "val", False)

    def train_dataloader_mixed(self) -> DataLoader:
        """Batches of `[[unlabelled images, -1], [labelled images, labels]]`. The shorter side repeats."""
        return self._loader(self._mixed("train"), "train", self.shuffle)

    def val_dataloader_mixed(self) -> DataLoader:
        return self._loader(self._mixed("val"), "val", False)
