"""STL-10."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from feedhorn.datasets.array_dataset import Transform
from feedhorn.datasets.base_dataset import LightDataset
from feedhorn.datasets.storage import StrPath


class STL10(LightDataset):
    """Colour images of 96 by 96 pixels: 5,000 in "train", 8,000 in "test" and 100,000 in "unlabeled" (label -1)."""

    DATASET_NAME = "STL10"
    BASE_URL = "http://ai.stanford.edu/~acoates/stl10/"
    FILES = {"stl10_binary.tar.gz": "f31fd99273a1acb8609c8db427cebb1de3f71de77758cdc0e22956e1289b9866"}
    ADOPT_FROM = (".",)
    classes = ("airplane", "bird", "car", "cat", "deer", "dog", "horse", "monkey", "ship", "truck")

    def __init__(
        self, data_dir: StrPath = ".", split: str = "train", transform: Transform | None = None, download: bool = True
    ) -> None:
        if split not in self._cache_names():
            raise ValueError(f"split must be one of {list(self._cache_names())}, got {split!r}.")
        self.split = split
        super().__init__(data_dir, split != "test", transform, download)

    def parse(self, folder: Path, split: Any) -> tuple[Tensor, Tensor]:
        prefix = folder / "stl10_binary" / split
        # Mapped, and transposed by strides alone, so that the 2.7 GB are never all in memory.
        columns = np.memmap(f"{prefix}_X.bin", np.uint8, "c").reshape(-1, 3, 96, 96)
        images = torch.from_numpy(columns).transpose(2, 3)
        if split == "unlabeled":
            return images, torch.full((len(images),), -1)
        return images, torch.from_numpy(np.fromfile(f"{prefix}_y.bin", np.uint8)).long() - 1

    @property
    def _part(self) -> str:
        return self.split

    def _cache_names(self) -> dict[Any, str]:
        return {"train": "training.pt", "test": "test.pt", "unlabeled": "unlabeled.pt"}
