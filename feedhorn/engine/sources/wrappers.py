"""Datasets that are made of other datasets. This is the one place that looks through them."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, IterableDataset, Subset, TensorDataset
from torchvision import datasets

from feedhorn.datasets import ArrayDataset, ImageFiles
from feedhorn.datasets.tasks import as_labels
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.sources.known_datasets import torchvision_labels
from feedhorn.engine.sources.whole_samples import transform_item

# A list of indices may be edited between epochs. Comparing it with a copy is ten times as quick as converting it.
_lists: WeakKeyDictionary[Subset[Any], tuple[list[int] | None, Ints]] = WeakKeyDictionary()


def unwrap(dataset: Any) -> tuple[Any, Ints]:
    """The dataset under any plain Subsets, and each sample's row in it."""
    if type(dataset) is not Subset:
        return dataset, np.arange(len(dataset), dtype=np.int64)
    inner, rows = unwrap(dataset.dataset)
    # Indexing checks the bounds, which no kernel will.
    return inner, rows[_indices_of(dataset)]


def _indices_of(subset: Subset[Any]) -> Ints:
    indices = subset.indices
    if isinstance(indices, Tensor):
        return indices.numpy()
    known = _lists.get(subset)
    if known is None or type(indices) is not list or known[0] != indices:
        known = _lists[subset] = (
            indices.copy() if type(indices) is list else None,
            np.fromiter(indices, np.int64, len(indices)),
        )
    return known[1]


def labels_of(dataset: Any) -> np.ndarray | None:
    """Every sample's label, before any `target_transform` and with no image decoded; None where it is not on record."""
    base, rows = unwrap(dataset)
    try:
        if isinstance(base, Transformed):
            labels = labels_of(base.dataset)
        elif isinstance(base, ConcatDataset):
            parts = [found for part in base.datasets if (found := labels_of(part)) is not None]
            labels = np.concatenate(parts) if len(parts) == len(base.datasets) else None
        elif isinstance(base, ArrayDataset | ImageFiles) and base.task != "multiclass":
            labels = base.item_labels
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


@dataclass(eq=False)
class Stream(IterableDataset[Any]):
    """An iterable dataset, a transform for each item's first part, and whether it gives each rank its own items."""

    dataset: Any
    transform: Callable[[Any], Any] | None = None
    sharded: bool = False

    def __iter__(self) -> Iterator[Any]:
        return (item if self.transform is None else transform_item(item, self.transform) for item in self.dataset)


def parts(dataset: Any) -> Iterator[Any]:
    """A dataset and all that it wraps, the outermost first."""
    yield dataset
    if isinstance(dataset, Subset | Transformed | Stream):
        yield from parts(dataset.dataset)
    elif isinstance(dataset, ConcatDataset | Zipped):
        yield from (part for inner in dataset.datasets for part in parts(inner))


def rebuilt(dataset: Any, change: Callable[[Any], Any]) -> Any:
    """The same samples, with `change(part)` for each part that may have a transform. The dataset is left as it is."""
    if type(dataset) is Subset:
        return Subset(rebuilt(dataset.dataset, change), dataset.indices)
    if type(dataset) is ConcatDataset:
        return ConcatDataset([rebuilt(part, change) for part in dataset.datasets])
    if isinstance(dataset, Transformed):
        return change(replace(dataset, dataset=rebuilt(dataset.dataset, change)))
    return change(dataset)


def with_transform(dataset: Any, transform: Any) -> Any:
    """The same samples with `transform` in place of the dataset's own. The dataset is left as it is."""
    if type(dataset) is Subset:
        return Subset(with_transform(dataset.dataset, transform), dataset.indices)
    twin = copy.copy(dataset)
    twin.transform = transform
    return twin
