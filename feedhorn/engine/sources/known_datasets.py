"""The datasets whose `__getitem__` we know, each as a source."""

from typing import Any

from torchvision import datasets

from feedhorn.datasets import ArrayDataset, ImageFiles
from feedhorn.datasets.annotations import SceneFiles
from feedhorn.datasets.tasks import as_labels
from feedhorn.engine.cpu.kernels.table import Ints
from feedhorn.engine.sources import files, scenes
from feedhorn.engine.sources.arrays import Arrays
from feedhorn.engine.sources.protocol import NoSource, Source
from feedhorn.engine.sources.targets import Targets


def reads_like(dataset: object, *known: Any) -> bool:
    getter = getattr(type(dataset), "__getitem__", None)
    return any(getter is other.__getitem__ for other in known) and not hasattr(dataset, "__getitems__")


def is_known(dataset: object) -> bool:
    """Whether an item is `dataset.transform` of a PIL image, and then its targets."""
    return reads_like(dataset, ArrayDataset, ImageFiles, datasets.CIFAR10, datasets.MNIST, datasets.DatasetFolder)


def read_source(dataset: Any) -> Source:
    """The source behind a dataset that is no wrapper. Raises `NoSource`."""
    if reads_like(dataset, SceneFiles) and dataset.adapt and dataset.transform is not None:
        return scenes.from_scene_files(dataset)
    if not is_known(dataset):
        raise NoSource(f"{type(dataset).__name__} has a __getitem__ of its own")
    if dataset.transform is None:
        raise NoSource("the dataset has no transform")
    if isinstance(dataset, ArrayDataset):
        return Arrays(dataset.images[: len(dataset)].numpy(), Targets(dataset.item_labels, dataset.extra_columns))
    if isinstance(dataset, ImageFiles):
        return files.from_image_files(dataset, Targets(dataset.item_labels, dataset.extra_columns))
    try:
        targets = Targets(torchvision_labels(dataset))
        if isinstance(dataset, datasets.DatasetFolder):
            return files.from_torchvision(dataset, targets)
        return Arrays(ArrayDataset(dataset.data, channels_last=True).images.numpy(), targets)
    except (TypeError, ValueError) as error:
        raise NoSource(str(error)) from error


def source_of(dataset: object) -> Source | None:
    try:
        return read_source(dataset)
    except NoSource:
        return None


def torchvision_labels(dataset: Any) -> Ints:
    folder = isinstance(dataset, datasets.DatasetFolder)
    return as_labels([label for _, label in dataset.samples] if folder else dataset.targets, len(dataset))


def path_of(dataset: Any, row: int) -> str | None:
    if isinstance(dataset, ImageFiles):
        return str(dataset.paths[row]) if row < len(dataset.paths) else None
    return str(dataset.samples[row][0]) if reads_like(dataset, datasets.DatasetFolder) else None
