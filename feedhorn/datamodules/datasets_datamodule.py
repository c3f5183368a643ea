"""Datamodules over datasets and arrays that already exist."""

from typing import Any

import numpy as np
from torch.utils.data import IterableDataset, Subset
from torchvision import transforms

from feedhorn.datamodules.sampling import known_labels
from feedhorn.datamodules.settings import SPLITS, derived
from feedhorn.datamodules.transforming import Transform
from feedhorn.datamodules.vision_datamodule import VisionDataModule
from feedhorn.datasets import ArrayDataset
from feedhorn.engine.loader.streams import Stream
from feedhorn.engine.pipeline.evaluation_recipe import without_augmentation
from feedhorn.engine.sources.known_datasets import is_known
from feedhorn.engine.sources.wrappers import Transformed, unwrap, with_transform
from feedhorn.explore.statistics import Statistics, moments


class DatasetsDataModule(VisionDataModule):
    """What `VisionDataModule.from_datasets` returns. A split's transform applies after the dataset's own.

    Args:
        sharded_streams: Whether the iterable datasets give each rank its own items.
    """

    def __init__(
        self,
        train: Any = None,
        val: Any = None,
        test: Any = None,
        predict: Any = None,
        *,
        sharded_streams: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.sharded_streams = sharded_streams
        self._given = dict(zip(SPLITS, (train, val, test, test if predict is None else predict), strict=True))
        for split, dataset in self._given.items():
            indexable = hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")
            if not (dataset is None or indexable or isinstance(dataset, IterableDataset)):
                raise TypeError(
                    f"{split} must be a map-style or an iterable torch dataset; got {type(dataset).__name__}."
                )
        if all(dataset is None for dataset in self._given.values()):
            raise ValueError("Pass at least one of train, val, test and predict.")

    @derived
    def classes(self) -> list[str]:
        dataset = next(dataset for dataset in self._given.values() if dataset is not None)
        names = getattr(dataset if isinstance(dataset, IterableDataset) else unwrap(dataset)[0], "classes", None)
        return list(names or map(str, range(int(known_labels(dataset, "classes").max()) + 1)))

    def prepare_data(self) -> None:
        """There is nothing to fetch."""

    def _divides(self) -> bool:
        """Whether validation is a part of `train`."""
        train = self._given["train"]
        divisible = train is not None and not isinstance(train, IterableDataset)
        return divisible and (self._given["val"] is None or bool(self.num_folds))

    def _holds_out(self) -> bool:
        return super()._holds_out() if self._divides() else self._given["val"] is not None

    def _make_dataset(self, split: str) -> Any:
        train, dataset = self._given["train"], self._given[split]
        if split in SPLITS[:2] and self._divides():
            base = unwrap(train)[0]
            if split == "val" and is_known(base) and base.transform is not None:
                train = with_transform(train, without_augmentation(base.transform))
            return self._split_dataset(self._transformed(train, split), train=split == "train")
        return None if dataset is None else self._transformed(dataset, split)

    def _transformed(self, dataset: Any, split: str) -> Any:
        stream = isinstance(dataset, IterableDataset)
        base: Any = None if stream else unwrap(dataset)[0]
        if is_known(base) and base.transform is None:
            return with_transform(dataset, self._transform(split))
        transform = self._given_transform(split)
        if transform is None and (self.normalize or self.augment or self.train_transforms is not None):
            raise ValueError(
                f"What the {split} dataset's items are is not known, so normalize, augment and train_transforms "
                f"cannot stand in for its own transforms: pass {split}_transforms."
            )
        if is_known(base) and transform is not None:
            both = transforms.Compose([base.transform, transform])
            return with_transform(dataset, self._leave_to_preprocessor(both))
        transform = transform and self._leave_to_preprocessor(transform)
        if stream:
            return Stream(dataset, transform, self.sharded_streams)
        # A Subset of all: one dataset may serve two splits, and each needs an identity of its own.
        return Subset(dataset, range(len(dataset))) if transform is None else Transformed(dataset, transform)

    def _how_to_get(self, split: str) -> str:
        return f"Pass {split}= to from_datasets."


class TensorDataModule(DatasetsDataModule):
    """Images that are already in memory, on the fast path.

    Args:
        images: uint8, as (N, C, H, W), (N, H, W, C) or (N, H, W); a tensor or an array.
        labels: N class indices. Without them every label is -1.
        test_images: The test split, in the same form. It is also what gets predicted.
        test_labels: Its labels. Without them there is a predict split, and no test split.
        channels_last: Settles a shape that reads both ways.
    """

    name = "tensors"

    def __init__(
        self,
        images: Any,
        labels: Any = None,
        test_images: Any = None,
        test_labels: Any = None,
        *,
        channels_last: bool | None = None,
        **kwargs: Any,
    ) -> None:
        train = ArrayDataset(images, labels, channels_last=channels_last)
        other = None if test_images is None else ArrayDataset(test_images, test_labels, channels_last=channels_last)
        super().__init__(train, None, None if test_labels is None else other, other, **kwargs)
        self.dims = tuple(train.images.shape[1:])

    def normalization(self) -> Transform:
        """The mean and deviation of the training split."""
        dataset = self._given["train"]
        pixels, rows = dataset.images.numpy(), np.sort(self._divide(dataset).train)
        parts = np.array_split(rows, min(len(rows), 1 + len(rows) * pixels[0].size // 2**22))
        mean, std = Statistics.of(np.sum([moments(pixels[part]) for part in parts], axis=0))
        # Rounding leaves a constant channel a deviation that is not quite 0.
        return transforms.Normalize(mean, [value if value > 1e-6 else 1.0 for value in std])

    def _how_to_get(self, split: str) -> str:
        return "Raise val_split." if split == "val" else "Pass test_images, and test_labels to test on them."
