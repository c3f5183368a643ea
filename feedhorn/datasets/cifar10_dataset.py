"""CIFAR-10, and a small part of it for quick trials."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from feedhorn.datasets.array_dataset import Transform
from feedhorn.datasets.base_dataset import LightDataset
from feedhorn.datasets.storage import StrPath
from feedhorn.text import printable

_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


class CIFAR10(LightDataset):
    """60,000 colour images of 32 by 32 pixels in ten classes. `data` is flat, (N, 3072), as in pl_bolts."""

    DATASET_NAME = "CIFAR10"
    BASE_URL = "https://www.cs.toronto.edu/~kriz/"
    FILES = {"cifar-10-python.tar.gz": "6d958be074577803d12ecdefd02955f39262c83c16fe9348329d7fe0b5c001ce"}
    ADOPT_FROM = (".", "CIFAR10")
    classes: tuple[str, ...] = _CLASSES

    def parse(self, folder: Path, train: bool) -> tuple[Tensor, Tensor]:
        names = [f"data_batch_{number}" for number in range(1, 6)] if train else ["test_batch"]
        rows, labels = zip(
            *(read_batch(folder / "cifar-10-batches-py" / name, "labels") for name in names), strict=True
        )
        return torch.cat(rows), torch.cat(labels)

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
        keep = torch.cat([torch.where(self.targets == label)[0][:num_samples] for label in self.labels]).sort().values
        self.data, self.targets = self.data[keep], self.targets[keep]
        if relabel:
            self.classes = tuple(self.classes[label] for label in self.labels)

    def _relabel(self, targets: np.ndarray) -> np.ndarray:
        if not self.relabel:
            return targets
        matches = targets[..., None] == np.array(self.labels)
        if not matches.any(-1).all():
            raise ValueError(
                f"targets must be among labels={self.labels} unless relabel=False, got {np.unique(targets)}."
            )
        return matches.argmax(-1)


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
            return torch.tensor(batch["data"]), torch.tensor(batch[label_key])
        except (pickle.UnpicklingError, EOFError, KeyError) as error:
            raise ValueError(printable(f"{file} is not a CIFAR batch: {error}")) from error
