"""CIFAR-10, and a small part of it for quick trials."""

import os
import pickle
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from feedhorn.datasets.archives import extract
from feedhorn.datasets.array_dataset import Transform
from feedhorn.datasets.base_dataset import LightDataset
from feedhorn.datasets.storage import StrPath, locked
from feedhorn.text import printable

_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
# A subclass that overrides one of these fetches in its own way, so the checksum in `FILES` does not hold for it.
_FETCHING = ("FILE_NAME", "download", "_download_from_url", "_extract_archive_save_torch")


class CIFAR10(LightDataset):
    """60,000 colour images of 32 by 32 pixels in ten classes. `data` is flat, (N, 3072), as in pl_bolts."""

    DATASET_NAME = "CIFAR10"
    BASE_URL = "https://www.cs.toronto.edu/~kriz/"
    FILES = {"cifar-10-python.tar.gz": "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce"}
    ADOPT_FROM = (".", "CIFAR10")
    classes: tuple[str, ...] = _CLASSES

    # What subclasses written for pl_bolts override.
    FILE_NAME = "cifar-10-python.tar.gz"
    TRAIN_FILE_NAME, TEST_FILE_NAME = "training.pt", "test.pt"
    labels: Collection[int] = range(10)
    relabel = False  # Whether an item's label is its position in `labels`.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "FILE_NAME" in vars(cls) and cls.classes is _CLASSES and cls.FILE_NAME not in CIFAR10.FILES:
            cls.classes = ()  # Another archive has other classes.

    def parse(self, folder: Path, train: bool) -> tuple[Tensor, Tensor]:
        names = [f"data_batch_{number}" for number in range(1, 6)] if train else ["test_batch"]
        rows, labels = zip(*(self._unpickle(str(folder / "cifar-10-batches-py"), name) for name in names), strict=True)
        return torch.cat(rows), torch.cat(labels)

    def prepare_data(self, download: bool) -> None:
        """Make the two cache files, unless they are there."""
        if self._check_exists(self.cached_folder_path, tuple(self._cache_names().values())):
            return
        if not self._overrides(*_FETCHING):
            return self._prepare(download)
        folder = os.path.dirname(self.cached_folder_path)
        if download:
            self.download(folder)
        self._extract_archive_save_torch(folder)

    def download(self, data_folder: str) -> None:
        if not self._check_exists(data_folder, self.FILE_NAME):
            self._download_from_url(str(self.BASE_URL), data_folder, self.FILE_NAME)

    @classmethod
    def _check_exists(cls, data_folder: StrPath, file_names: str | Sequence[str]) -> bool:
        names = [file_names] if isinstance(file_names, str) else file_names
        return all(Path(data_folder, name).is_file() for name in names)

    def _unpickle(self, path_folder: str, file_name: str) -> tuple[Tensor, Tensor]:
        return read_batch(Path(path_folder, file_name), "labels")

    def _extract_archive_save_torch(self, download_path: str) -> None:
        extract(Path(download_path, self.FILE_NAME), Path(download_path))
        self._save(self._parse_missing(Path(download_path)))

    def _overrides(self, *names: str) -> bool:
        own = [vars(cls) for cls in type(self).__mro__ if not cls.__module__.startswith("feedhorn.")]
        return "FILE_NAME" in vars(self) or any(name in found for found in own for name in names)

    def _open(self, download: bool) -> tuple[Tensor, Tensor]:
        if self._overrides("prepare_data", *_FETCHING):
            os.makedirs(self.cached_folder_path, exist_ok=True)
            with locked(Path(self.cached_folder_path + ".subclass")):
                self.prepare_data(download)
                # Not mapped, since such a subclass may write its files again for the next instance.
                data, targets = torch.load(self._cache_file, weights_only=True)
        else:
            data, targets = super()._open(download)
        self.classes = self.classes or tuple(map(str, range(max(int(targets.max()), *self.labels) + 1)))
        if self.relabel:
            self.classes = tuple(self.classes[label] for label in self.labels)
        return data, targets

    def _cache_names(self) -> dict[Any, str]:
        return {True: self.TRAIN_FILE_NAME, False: self.TEST_FILE_NAME}

    def _relabel(self, targets: np.ndarray) -> np.ndarray:
        if not self.relabel:
            return targets
        matches = targets[..., None] == np.array(list(self.labels))
        if not matches.any(-1).all():
            raise ValueError(
                f"targets must be among labels={self.labels} unless relabel=False, got {np.unique(targets)}."
            )
        return matches.argmax(-1)

    def _as_images(self, data: Any) -> Tensor:
        return super()._as_images(data.reshape(len(data), 3, 32, 32) if np.ndim(data) == 2 else data)


class TrialCIFAR10(CIFAR10):
    """The first `num_samples` images of each of `labels`, in their original order.

    `targets` keeps CIFAR-10's ids. With `relabel`, an item's label is its position in `labels`.
    """

    def __init__(
        self,
        data_dir: StrPath = ".",
        train: bool = True,
        transform: Transform | None = None,
        download: bool = True,
        num_samples: int = 100,
        labels: Sequence[int] | None = (1, 5, 8),
        relabel: bool = True,
    ) -> None:
        self.labels = list(range(10) if labels is None else labels)
        if not self.labels or len(set(self.labels) & set(range(10))) < len(self.labels):
            raise ValueError(f"labels must be distinct numbers from 0 to 9, got {labels!r}.")
        if num_samples < 1:
            raise ValueError(f"num_samples must be at least 1, got {num_samples!r}.")
        self.num_samples, self.relabel = num_samples, relabel
        super().__init__(data_dir, train, transform, download)
        self.data, self.targets = self._prepare_subset(self.data, self.targets, num_samples, self.labels)


class _ArrayUnpickler(pickle.Unpickler):
    """Builds NumPy arrays and plain containers, and runs nothing else."""

    ALLOWED = {
        "_reconstruct": np.empty(0).__reduce__()[0],
        "ndarray": np.ndarray,
        "dtype": lambda code, *_: np.dtype(code, copy=True),  # NumPy warns about the flags that Python 2 wrote
    }

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # bytes, in a batch that Python 3 saved again
            return lambda text, _: text.encode("latin1")
        if module.partition(".")[0] != "numpy" or name not in self.ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return self.ALLOWED[name]


def read_batch(file: Path, label_key: str) -> tuple[Tensor, Tensor]:
    """Return the rows (N, 3072) and the labels of one of CIFAR's pickles."""
    with open(file, "rb") as stream:
        try:
            batch = _ArrayUnpickler(stream, encoding="latin1").load()
            batch = {key.decode() if isinstance(key, bytes) else key: value for key, value in dict(batch).items()}
            return torch.tensor(batch["data"]), torch.tensor(batch[label_key])
        except (pickle.UnpicklingError, EOFError, KeyError, TypeError) as error:
            raise ValueError(printable(f"{file} is not a CIFAR batch: {error}")) from error
