"""Datasets of image files, and the splits that were found together."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from feedhorn.datasets.account import Account
from feedhorn.datasets.albumentations_calls import call_transform
from feedhorn.datasets.array_dataset import Transform
from feedhorn.datasets.decode import decode_image, load_image, reading
from feedhorn.datasets.deep_images import ValueRange, checked_range
from feedhorn.datasets.paths import PathList, composed, natural_order, path_order
from feedhorn.datasets.stores.protocol import ByteStore
from feedhorn.datasets.stores.urls import is_url
from feedhorn.datasets.tables.table_rows import Rows
from feedhorn.datasets.tasks import Extras, Task, as_labels, as_targets, extras_at, sample_value

Loader = Callable[[str], Any]
SPLITS = ("train", "val", "test", "predict")


class ImageFiles(Dataset[tuple[Any, ...]]):
    """Files and their labels, with torchvision's attributes. An item is `(PIL image, label)`, each transformed.

    Without a `loader`, files are read by `load_image` with the attributes `channels`, `max_side` and `value_range`.
    """

    value_range: ValueRange | None = None
    store: ByteStore | None = None  # where the bytes are, if the paths are not files
    account: Account | None = None
    positions: NDArray[np.int64] | None = None  # each file's place in the list or the table that it came from
    rows: Rows | None = None  # what else that says of them
    task: Task = "multiclass"
    extra_columns: Extras = {}  # with any, an item ends in a dict of its own values

    def __init__(
        self,
        paths: PathList,
        labels: Any,
        classes: Sequence[str],
        transform: Transform | None = None,
        target_transform: Transform | None = None,
        loader: Loader | None = None,
    ) -> None:
        self.paths, self.root = paths, paths.root
        self.item_labels = as_labels(labels, len(paths))
        self.classes = list(classes)
        self.class_to_idx = {name: index for index, name in enumerate(classes)}
        self.transform, self.target_transform, self.loader = transform, target_transform, loader
        self.channels = 3
        self.max_side: int | None = None

    @property
    def targets(self) -> np.ndarray:
        """torchvision's name for `item_labels`, the labels before `target_transform`."""
        return self.item_labels

    @targets.setter
    def targets(self, labels: Any) -> None:
        self.item_labels = as_targets(labels, len(self), self.task)

    @property
    def samples(self) -> Sequence[tuple[str, int]]:
        """The `(path, label)` pairs."""
        return _Samples(self.paths, self.item_labels)

    @samples.setter
    def samples(self, samples: Sequence[tuple[str, int]]) -> None:
        self.paths = PathList.of([path if is_url(path) else os.path.abspath(path) for path, _ in samples])
        self.positions, self.rows, self.extra_columns = None, None, {}
        self.targets = [label for _, label in samples]

    imgs = samples

    @property
    def decoding(self) -> dict[str, Any]:
        """`load_image`'s keywords. Their values name the disk cache's folder, so a later one is given only if set."""
        later = {} if self.value_range is None else {"value_range": checked_range(self.value_range)}
        return {"channels": self.channels, "max_side": self.max_side, **later}

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        path, label = self.paths[index], sample_value(self.item_labels, index)
        if self.store is not None:
            image = decode_image(path, self.store.read(path), **self.decoding)
        elif self.loader is None:
            image = load_image(path, **self.decoding)
        else:
            with reading(path):
                image = self.loader(path)
        return (
            image if self.transform is None else call_transform(self.transform, image),
            label if self.target_transform is None else self.target_transform(label),
            *extras_at(self.extra_columns, index),
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self)} images in {len(self.classes)} classes under {self.paths.root!r})"


@dataclass
class Layout:
    """The splits of one source. They share one class map, and the labels of `predict` are -1."""

    classes: list[str]
    train: ImageFiles
    val: ImageFiles | None = None
    test: ImageFiles | None = None
    predict: ImageFiles | None = None
    account: Account = field(default_factory=Account)

    def __post_init__(self) -> None:
        for files in self.splits.values():
            files.account = self.account

    @property
    def splits(self) -> dict[str, ImageFiles]:
        """Those that have files, by name."""
        return {name: files for name in SPLITS if (files := getattr(self, name))}

    def stored_in(self, store: ByteStore | None) -> "Layout":
        for files in self.splits.values():
            files.store = store
        return self


@dataclass(eq=False)
class _Samples(Sequence[tuple[str, int]]):
    """Pairs made on demand: a list of them would be several times the size of the dataset."""

    paths: PathList
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: Any) -> Any:
        pair = self.paths[index], self.labels[index].tolist()
        return list(zip(*pair, strict=True)) if isinstance(index, slice) else pair

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


def labelled(label_of: dict[str, int], classes: Sequence[str]) -> ImageFiles | None:
    """Return a split for these absolute paths, ordered by path, or None if there are none."""
    ordered = sorted(label_of, key=path_order)
    return ImageFiles(PathList.of(ordered), [label_of[path] for path in ordered], classes) if ordered else None


def unlabelled(paths: Iterable[str], classes: Sequence[str]) -> ImageFiles | None:
    """Return the predict split for these absolute paths, in natural order, or None if there are none."""
    ordered = sorted(paths, key=natural_order)
    return ImageFiles(PathList.of(ordered), np.full(len(ordered), -1), classes) if ordered else None


def class_names(classes: Iterable[Any]) -> list[str]:
    """Check a user's `classes` argument."""
    names = [composed(str(name)) for name in classes]
    if isinstance(classes, str) or not names or len(set(names)) < len(names):
        raise ValueError(f"classes must be a list of distinct names, got {classes!r}.")
    return names
