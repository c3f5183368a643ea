"""What a dataset is made of, where its `__getitem__` is one that we know."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision import datasets, get_image_backend
from torchvision.datasets.folder import default_loader, pil_loader

from feedhorn.datasets import ArrayDataset, ImageFiles, load_array
from feedhorn.datasets.array_dataset import as_labels
from feedhorn.datasets.decode import reading
from feedhorn.datasets.jpeg import Room
from feedhorn.engine.kernels.table import Ints


@dataclass(frozen=True)
class Arrays:
    pixels: NDArray[np.uint8]  # (N, C, H, W), with any strides.
    labels: Ints

    @property
    def channels(self) -> int:
        return int(self.pixels.shape[1])


@dataclass(frozen=True)
class Files:
    paths: Sequence[str]
    labels: Ints
    channels: int
    decode: Callable[[str, Room | None], NDArray[np.uint8]]  # To a contiguous (H, W, C) array.
    recipe: str  # Everything but the file that decides the pixels.


def unwrap(dataset: Any) -> tuple[Any, Ints]:
    """The dataset under any plain Subsets, and each sample's row in it."""
    if type(dataset) is not Subset:
        return dataset, np.arange(len(dataset), dtype=np.int64)
    inner, rows = unwrap(dataset.dataset)
    indices = dataset.indices
    # Indexing checks the bounds, which no kernel will.
    return inner, rows[indices.numpy() if isinstance(indices, Tensor) else np.fromiter(indices, np.int64, len(indices))]


def reads_like(dataset: Any, *known: Any) -> bool:
    getter = getattr(type(dataset), "__getitem__", None)
    return any(getter is other.__getitem__ for other in known) and not hasattr(dataset, "__getitems__")


def is_known(dataset: Any) -> bool:
    """Whether an item is `dataset.transform` of a PIL image, and a label."""
    return reads_like(dataset, ArrayDataset, ImageFiles, datasets.CIFAR10, datasets.MNIST, datasets.DatasetFolder)


def describe(dataset: Any) -> Arrays | Files | str:
    """What the engine can read in place of the dataset's `__getitem__`, or the reason why it cannot."""
    if not is_known(dataset):
        return f"{type(dataset).__name__} has a __getitem__ of its own"
    if dataset.transform is None:
        return "the dataset has no transform"
    if isinstance(dataset, ArrayDataset):
        return Arrays(dataset.images.numpy(), dataset.item_labels)
    if isinstance(dataset, ImageFiles):
        if dataset.loader is not None:
            return "files are read by your own loader"
        settings = dataset.channels, dataset.max_side
        recipe = f"load_image{settings} under {dataset.paths.root}"
        return Files(
            dataset.paths,
            dataset.item_labels,
            settings[0],
            lambda path, room: load_array(path, *settings, room),
            recipe,
        )
    try:
        return _describe_torchvision(dataset)
    except (TypeError, ValueError) as error:
        return str(error)


def _describe_torchvision(dataset: Any) -> Arrays | Files:
    labels = _torchvision_labels(dataset)
    if not isinstance(dataset, datasets.DatasetFolder):
        return Arrays(ArrayDataset(dataset.data, channels_last=True).images.numpy(), labels)
    if dataset.loader not in (default_loader, pil_loader) or get_image_backend() != "PIL":
        raise ValueError("files are read by your own loader")
    paths = tuple(str(path) for path, _ in dataset.samples)
    return Files(paths, labels, 3, _as_torchvision_reads, f"torchvision under {dataset.root}")


def _torchvision_labels(dataset: Any) -> Ints:
    folder = isinstance(dataset, datasets.DatasetFolder)
    return as_labels([label for _, label in dataset.samples] if folder else dataset.targets, len(dataset))


def _as_torchvision_reads(path: str, room: Room | None) -> NDArray[np.uint8]:
    """Its loader ignores EXIF orientation and transparency, and the fast path keeps that meaning."""
    with reading(path):
        return np.asarray(pil_loader(path))


def path_of(dataset: Any, row: int) -> str | None:
    if isinstance(dataset, ImageFiles):
        return str(dataset.paths[row]) if row < len(dataset.paths) else None
    return str(dataset.samples[row][0]) if reads_like(dataset, datasets.DatasetFolder) else None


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
            labels = _torchvision_labels(base)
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
