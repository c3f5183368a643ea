"""Rows of numbers, as scikit-learn keeps them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from feedhorn.datamodules.lightning.base_class import DataModule
from feedhorn.engine.loader.data_loader import DataLoader


class SklearnDataset(Dataset[tuple[Any, Any]]):
    """An item is `(x, y)` in float32, except that a `y` of int32 or int64 stays as it is."""

    def __init__(
        self, X: Any, y: Any, x_transform: Callable | None = None, y_transform: Callable | None = None
    ) -> None:
        self.data, self.labels = _rows(X, y)
        self.data_transform, self.labels_transform = x_transform, y_transform

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        x, y = self.data[index].astype(np.float32), self.labels[index]
        y = y.astype(y.dtype if y.dtype in (np.int32, np.int64) else np.float32)
        return (
            self.data_transform(x) if self.data_transform else x,
            self.labels_transform(y) if self.labels_transform else y,
        )


def _rows(X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    X, y = np.asarray(X), np.asarray(y)
    if not (X.ndim and y.ndim) or len(X) != len(y):
        raise ValueError(f"X and y must be dense arrays with a row for each sample; got shapes {X.shape}, {y.shape}.")
    if y.dtype.kind not in "biuf":
        raise TypeError(f"y must hold numbers; got {y.dtype}. Encode class names first, as LabelEncoder does.")
    return X, y


class SklearnDataModule(DataModule):
    """Batches of `[x, y]` from two arrays. The splits are made at once, and are those of pl_bolts.

    Args:
        val_split: The fraction of `X` that validates, unless `x_val` and `y_val` are given.
        test_split: The same for testing.
        random_state: Fixes the split.
        shuffle: Whether to shuffle the rows before they are divided, and training in every epoch.
        drop_last: Whether to drop a short last batch of training.
    """

    name = "sklearn"

    def __init__(
        self,
        X: Any,
        y: Any,
        x_val: Any = None,
        y_val: Any = None,
        x_test: Any = None,
        y_test: Any = None,
        val_split: float = 0.2,
        test_split: float = 0.1,
        num_workers: int = 0,
        random_state: int | np.random.RandomState | None = 1234,
        shuffle: bool = True,
        batch_size: int = 16,
        pin_memory: bool = True,
        drop_last: bool = False,
    ) -> None:
        super().__init__()
        self.num_workers, self.batch_size, self.shuffle = num_workers, batch_size, shuffle
        self.pin_memory, self.drop_last = pin_memory, drop_last
        given = [None if pair[0] is None is pair[1] else _rows(*pair) for pair in ((x_val, y_val), (x_test, y_test))]
        val_split, test_split = 0 if given[0] else val_split, 0 if given[1] else test_split
        if min(val_split, test_split) < 0 or (held_out := val_split + test_split) >= 1:
            raise ValueError(f"{val_split=} and {test_split=} must be fractions that leave something to train on.")
        X, y = _rows(X, y)
        if shuffle:
            if not isinstance(random_state, np.random.RandomState):
                random_state = np.random.RandomState(random_state)
            order = random_state.permutation(len(X))
            X, y = X[order], y[order]
        end = math.floor(len(X) * held_out)
        middle = int(val_split / held_out * end) if end else 0
        val, test = given[0] or (X[:middle], y[:middle]), given[1] or (X[middle:end], y[middle:end])
        self._init_datasets(X[end:], y[end:], *val, *test)

    def _init_datasets(self, x: Any, y: Any, x_val: Any, y_val: Any, x_test: Any, y_test: Any) -> None:
        self.train_dataset = SklearnDataset(x, y)
        self.val_dataset = SklearnDataset(x_val, y_val)
        self.test_dataset = SklearnDataset(x_test, y_test)

    def train_dataloader(self) -> DataLoader:
        return self._loader(self.train_dataset, shuffle=self.shuffle, drop_last=self.drop_last)

    def val_dataloader(self) -> DataLoader:
        return self._loader(self.val_dataset)

    def test_dataloader(self) -> DataLoader:
        return self._loader(self.test_dataset)

    def predict_dataloader(self) -> DataLoader:
        return self._loader(self.test_dataset)

    def _loader(self, dataset: SklearnDataset, **options: Any) -> DataLoader:
        pin = self.pin_memory and torch.cuda.is_available()
        # Lightning cannot rebuild a loader for predicting if its batch size was given by position.
        return DataLoader(dataset, batch_size=self.batch_size, num_workers=self.num_workers, pin_memory=pin, **options)
