"""Datasets that are made of other datasets. This is the one place that looks through them."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision import datasets

from feedhorn.datasets.array_dataset import as_labels
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.sources.known_datasets import torchvision_labels


def unwrap(dataset: Any) -> tuple[Any, Ints]:
    """The dataset under any plain Subsets, and each sample's row in it."""
    if type(dataset) is not Subset:
        return dataset, np.arange(len(dataset), dtype=np.int64)
    inner, rows = unwrap(dataset.dataset)
    indices = dataset.indices
    # Indexing checks the bounds, which no kernel will.
    return inner, rows[indices.numpy() if isinstance(indices, Tensor) else np.fromiter(indices, np.int64, len(indices))]


def labels_of(dataset: Any) -> Ints | None:
    """Every sample's class, before any `target_transform` and with no image decoded; None where it is not on record."""
    base, rows = unwrap(dataset)
    try:
        if isinstance(base, Transformed):
            labels = labels_of(base.dataset)
        elif isinstance(base, ConcatDataset):
            parts = [found for part in base.datasets if (found := labels_of(part)) is not None]
            labels = np.concatenate(parts) if len(parts) == len(base.datasets) else None
        elif isinstance(base, TensorDataset):
            labels = as_labels(base.tensors[1], len(base))
        elif isinstance(base, datasets.DatasetFolder):
            labels = torchvision_labels(base)
        else:
            names = [name for name in ("item_labels", "targets", "labels", "_labels") if hasattr(base, name)]
            labels = as_labels(getattr(base, names[0]), len(base))
    except (IndexError, TypeError, ValueError):
        return None
    return None if labels is None else labels[rows]


@dataclass(eq=False)
class Transformed:
    """A dataset of any kind with a transform on each item's first part."""

    dataset: Any
    transform: Callable[[Any], Any]

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return transform_item(self.dataset[index], self.transform)


@dataclass(eq=False)
class Zipped:
    """Datasets of one length, side by side. A batch is a list of one batch from each."""

    datasets: Sequence[Any]

    def __len__(self) -> int:
        return len(self.datasets[0])

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(dataset[index] for dataset in self.datasets)


def transform_item(item: Any, transform: Callable[[Any], Any]) -> Any:
    return (transform(item[0]), *item[1:]) if isinstance(item, tuple | list) else transform(item)


def with_transform(dataset: Any, transform: Any) -> Any:
    """The same samples with `transform` in place of the dataset's own. The dataset is left as it is."""
    if type(dataset) is Subset:
        return Subset(with_transform(dataset.dataset, transform), dataset.indices)
    twin = copy.copy(dataset)
    twin.transform = transform
    return twin
