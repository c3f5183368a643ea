from typing import Any

import numpy as np
from torchvision import transforms

from feedhorn.datamodules.attributes import Transform
from feedhorn.datamodules.vision_datamodule import DatasetsDataModule
from feedhorn.datasets import ArrayDataset
from feedhorn.explore.statistics import Statistics, moments


class TensorDataModule(DatasetsDataModule):
    """Images that are already in memory, on the fast path.

    Args:
        images: uint8, as (N, C, H, W), (N, H, W, C) or (N, H, W); a tensor or an array.
        labels: N class indices. Without them every label is -1.
        test_images: The test split, in the same form. It is also what gets predicted.
        test_labels: Its labels. Without them there is a predict split, and no test split.
        channels_last: Settles a shape that reads both ways.
    """

    name = "tensors"

    def __init__(
        self,
        images: Any,
        labels: Any = None,
        test_images: Any = None,
        test_labels: Any = None,
        *,
        channels_last: bool | None = None,
        **kwargs: Any,
    ) -> None:
        train = ArrayDataset(images, labels, channels_last=channels_last)
        other = None if test_images is None else ArrayDataset(test_images, test_labels, channels_last=channels_last)
        super().__init__(train, None, None if test_labels is None else other, other, **kwargs)
        self.dims = tuple(train.images.shape[1:])

    def normalization(self) -> Transform:
        """The mean and deviation of the training split."""
        dataset = self._given["train"]
        pixels, rows = dataset.images.numpy(), np.sort(self._divide(dataset).train)
        parts = np.array_split(rows, min(len(rows), 1 + len(rows) * pixels[0].size // 2**22))
        mean, std = Statistics.of(np.sum([moments(pixels[part]) for part in parts], axis=0))
        # Rounding leaves a constant channel a deviation that is not quite 0.
        return transforms.Normalize(mean, [value if value > 1e-6 else 1.0 for value in std])

    def _how_to_get(self, split: str) -> str:
        return "Raise val_split." if split == "val" else "Pass test_images, and test_labels to test on them."
