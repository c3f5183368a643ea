"""Datasets side by side."""

from typing import Any

from torch.utils.data import Dataset


class ConcatDataset(Dataset[tuple[Any, ...]]):
    """pl_bolts' class, not torch's: an item is a tuple with one item of each dataset, and the shorter ones repeat."""

    def __init__(self, *datasets: Any) -> None:
        self.datasets = datasets

    def __len__(self) -> int:
        return max(map(len, self.datasets))

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        row = range(len(self))[index]
        return tuple(dataset[row % len(dataset)] for dataset in self.datasets)
